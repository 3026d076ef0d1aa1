"""What planning keeps, to save time, must give the answers that it would work out afresh."""

import json
import math
import random

import numpy as np
import pytest

from descheduler import Strategy
from descheduler.analysis.explain.trace import PlanInputs, PlanTrace
from descheduler.planning.counts import CycleCounts
from descheduler.planning.placement.no_fit_cache import NoFitCache
from descheduler.planning.planner import MOST_PODS_PLANNED_TWICE, Planner
from descheduler.policy.loader import parse_policy
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler import filters, scores
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.feasible import FeasibleNodes, Scan
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.landing import Landing
from descheduler.simulation.scheduler.profile import SchedulerProfile, Schedulers
from descheduler.simulation.scheduler.resource_scores import BALANCE, FIT, resource_scores_of
from descheduler.testing import NOW, deployment, node, plan, pod, policy, replicas
from tests.specs import HOST, ZONE, apart, ballast, held, mounts, moves, spread, taints, volume, why
from tests.unit.objects import snapshot_of
from tests.unit.worlds import random_objects, random_policy

PROFILE = SchedulerProfile()
NO_ROOM = [node("old", taints=["old"]), node("full"), ballast("full", 4000)]


def named(cluster, name):
    return next(each for each in cluster.pods if each.name == name)


def shuffle(cluster, rng, count):
    for moved in rng.sample(
        [each for each in cluster.pods if cluster.terminating_on[each.slot] == cluster.nowhere], count
    ):
        cluster.evict(moved)
        cluster.bind(moved, rng.randrange(len(cluster.nodes)))


@pytest.mark.parametrize("count", [1, 3, 150])
@pytest.mark.parametrize("others", [True, False])
def test_scores_and_room_follow_moves_and_their_undoing(count, others):
    rng, names = random.Random(count), [f"n{number}" for number in range(12)]
    pods = [pod(f"p{number}", rng.choice(names), rng.choice([50, 100, 200])) for number in range(320)]
    cluster = Cluster(snapshot_of(*(node(name, 6000) for name in names), *pods, pod("z", None, 1500)))
    everywhere = FeasibleNodes(cluster.nodes, np.arange(len(names)))

    def check():
        attempt = SchedulingCycle(cluster, named(cluster, "z"), PROFILE, others=others)
        afresh = sum(scores.weighted(attempt, everywhere, frozenset({FIT, BALANCE})).values())
        assert resource_scores_of(attempt).totals(attempt).tolist() == afresh.tolist()
        used = (cluster.held if others else cluster.requested)[0]
        assert filters.feasible(attempt).tolist() == (used + 1500 <= 6000).tolist()
        return afresh.tolist()

    at_first = check()
    with cluster.journal.trial():
        shuffle(cluster, rng, count)
        assert check() != at_first
    assert check() == at_first


def test_a_change_is_not_lost_behind_many_others():
    small = [pod(f"small-{number}", "c", 1) for number in range(100)]
    cluster = Cluster(snapshot_of(*map(node, "abcd"), pod("large", "a", 3000), *small, pod("z", None, 1500)))
    attempt = SchedulingCycle(cluster, named(cluster, "z"), PROFILE, others=False)
    a, b, *_ = resource_scores_of(attempt).totals(attempt).tolist()
    for moved in cluster.pods[:-1]:
        cluster.evict(moved)
        cluster.bind(moved, cluster.home(moved) + 1)
    assert a < b
    assert resource_scores_of(attempt).totals(attempt).tolist()[:2] == [b, a]


def test_a_node_that_a_plan_fills_takes_no_more():
    report = plan(taints(), [node("old", taints=["old"]), node("new", 2000), *replicas("web", ["old"] * 5)])
    assert len(moves(report)) == 4
    assert why(report, "web-4") == "its replacement would stay Pending: insufficient cpu (1 node)"


def test_a_pod_that_joins_the_cluster_is_seen_by_the_next_forecast():
    items = [node("a"), node("b"), pod("web", None), pod("db", "a", volumes=mounts("data")), *volume("data")]
    cluster = Cluster(snapshot_of(*items))
    web = named(cluster, "web")
    assert filters.feasible(SchedulingCycle(cluster, web, PROFILE)).tolist() == [True, True]
    assert len(cluster.index.users_of("default", "data")) == 1
    cluster.admit(snapshot_of(pod("loner", "b", affinity=apart("web"), volumes=mounts("data"))).pods[0])
    assert filters.feasible(SchedulingCycle(cluster, web, PROFILE)).tolist() == [True, False]
    assert len(cluster.index.users_of("default", "data")) == 2


def test_a_value_is_kept_until_a_pod_moves():
    seen = []

    class Counting(Strategy, frozen=True, kw_only=True):
        def plan(self, ctx):
            for each in list(ctx.pods()):
                seen.append(ctx.until_moved("turn", lambda: len(seen)))
                ctx.move(each, "asked")

    items = [node("a"), node("b"), pod("a-bare", "a", owner=None), *replicas("web", "aa")]
    plugins = {"Counting": Counting}
    assert list(moves(plan(policy(plugins=plugins, Counting={}), items, plugins=plugins))) == ["web-0"]
    assert seen[:3] == [0, 0, 2]  # a second plan follows, for the advice


@pytest.mark.parametrize("weight", [1, 163, 164, 255, 256, 10_000])
def test_a_great_weight_does_not_overflow(weight):
    cluster = Cluster(snapshot_of(node("busy"), node("idle"), ballast("busy", 3000), pod("new", None, 10)))
    profile = SchedulerProfile(weights={FIT: weight, "PodTopologySpread": weight})
    landing = Forecast(SchedulingCycle(cluster, named(cluster, "new"), profile)).landing(cluster.nodes.all)
    assert landing.nodes().tolist() == [cluster.nodes.index["idle"]]


@pytest.mark.parametrize("skew", [1, 5, 2**31 - 1])
def test_spread_points_over_hosts_and_zones(skew):
    soft = [spread("web", key, hard=False, maxSkew=skew) for key in (HOST, ZONE)]
    nodes = [node("a", zone="x"), node("b", zone="x"), node("c", zone="y"), node("unzoned", zone=None)]
    cluster = Cluster(snapshot_of(*nodes, *replicas("web", ["a", "a", "b", None], topologySpreadConstraints=soft)))
    points = scores.pod_topology_spread(
        SchedulingCycle(cluster, cluster.pods[-1], PROFILE), FeasibleNodes(cluster.nodes, np.arange(4))
    )
    raw = [round(host * math.log(5) + zone * math.log(4) + 2 * (skew - 1)) for host, zone in ((2, 3), (1, 3), (0, 0))]
    assert points.tolist() == [*(100 * (max(raw) + min(raw) - each) // max(raw) for each in raw), 0]


def test_twins_that_fit_nowhere_take_one_forecast(monkeypatch):
    forecast_for = []

    def counted(attempt):
        forecast_for.append(attempt.pod.name)
        return Forecast(attempt)

    monkeypatch.setattr("descheduler.planning.placement.placer.Forecast", counted)
    report = plan(taints(), [*NO_ROOM, *replicas("web", ["old"] * 3)])
    assert held(report) == dict.fromkeys(["web-0", "web-1", "web-2"], "NoFit")
    assert forecast_for == ["web-0", "web-0"]  # the second tries the remedy


def test_a_twin_is_still_held_for_its_age():
    items = [*NO_ROOM, pod("web-0", "old", app="web"), pod("web-1", "old", app="web", age=60)]
    assert held(plan(taints(minPodAge="1h"), items)) == {"web-0": "NoFit", "web-1": "Protected"}


def test_a_twin_is_still_held_while_it_starts():
    items = [*NO_ROOM, *deployment("web", ["old"] * 3), pod("web-3", "old", app="web", age=5)]
    items[-1]["metadata"]["labels"] = items[-2]["metadata"]["labels"]
    items[4]["spec"]["minReadySeconds"] = 60
    refused = held(plan(taints({"pacing": {"maxUnavailablePerWorkload": 2}}), items))
    assert (refused["web-2"], refused["web-3"]) == ("NoFit", "Starting")


def test_a_twin_with_another_goal_gets_its_own_answer():
    class ByName(Strategy, frozen=True, kw_only=True):
        def plan(self, ctx):
            for each, goal in zip(ctx.pods_on(ctx.nodes.index["old"]), ["full", "new"], strict=True):
                ctx.move(each, "asked", onto=goal)

    plugins = {"ByName": ByName}
    items = [*NO_ROOM, node("new"), *replicas("web", ["old"] * 2)]
    report = plan(policy(plugins=plugins, ByName={}), items, plugins=plugins)
    assert (held(report), moves(report)) == ({"web-0": "NoFit"}, {"web-1": "new"})


@pytest.mark.parametrize(
    "switch_off",
    [
        lambda patch: patch.setattr(NoFitCache, "refusal_for", lambda self, move: None),
        lambda patch: patch.setattr(Cluster, "equivalence_key", lambda self, pod: pod),
        lambda patch: patch.setattr(Landing, "is_the_same_with", lambda self, scan, totals: False),
    ],
    ids=["refusals of twins", "costs of twins", "the later landing"],
)
def test_no_short_cut_changes_a_plan(monkeypatch, switch_off):
    def decisions():
        for seed in range(200):
            rng = random.Random(seed)
            objects = random_objects(rng)
            report = plan(random_policy(rng), objects)
            yield report.evictions, report.skipped

    with_it = list(decisions())
    switch_off(monkeypatch)
    assert list(decisions()) == with_it


def test_a_sampled_landing_that_is_said_to_be_the_same_with_other_totals_is_so():
    nodes, rng, same = Cluster(snapshot_of(*(node(f"n{n}") for n in range(40)))).nodes, np.random.default_rng(1), 0
    for _ in range(300):
        scan = Scan(nodes, rng.random(40) < 0.9)
        totals = rng.integers(0, 12, scan.size).astype(np.int16)
        others = np.where(rng.random(scan.size) < 0.05, rng.integers(0, 12, scan.size), totals).astype(np.int16)
        terms = {"unacceptable": rng.random(scan.size) < 0.2, "sample": 10, "least_chance": 0.5}
        now, later = Landing(scan, totals, **terms), Landing(scan, others, **terms)
        if now.is_the_same_with(scan, others):
            same += 1
            assert (now.chance, now.nodes().tolist()) == (later.chance, later.nodes().tolist())
    assert 50 < same < 250


@pytest.mark.parametrize(("others", "plans"), [(0, 2), (MOST_PODS_PLANNED_TWICE, 1)])
def test_explain_plans_a_large_cluster_only_once(monkeypatch, others, plans):
    runs, run = [], Planner.run
    monkeypatch.setattr(Planner, "run", lambda self, **options: runs.append(self) or run(self, **options))
    # The webhook skips kube-system, and a constraint of its own spares the pod the default spread over hosts.
    items = replicas("dns", ["home"] * 2, 3000, namespace="kube-system", topologySpreadConstraints=[spread("dns")])
    items += [node("home", 64000), node("small"), *replicas("done", ["small"] * others, status={"phase": "Succeeded"})]
    rules = policy(RemoveDuplicates={})
    cluster = Cluster(snapshot_of(*items))
    dns = named(cluster, "dns-0")
    case = PlanInputs(cluster, parse_policy(json.dumps(rules)).policy, Schedulers(), CycleCounts(), NOW)
    (view,) = PlanTrace(case, watched={dns}).views(dns)
    assert (view.detail, view.remedy) == ("the scheduler would put it back", "placement.steer: true")
    assert len(runs) == plans
