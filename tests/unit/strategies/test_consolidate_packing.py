"""ConsolidateNodes as a packer: which nodes it keeps, what it costs, and what it says when a limit stops it."""

import json
import random
from statistics import mean

import pytest

from descheduler.planning.counts import CycleCounts
from descheduler.planning.disruptions import Emptying
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, _snapshot, node, plan, pod, policy, replicas
from tests.specs import STEER, apart, ballast, held, moves, spread, why
from tests.unit.fleets import GPU, TYPE, Size, fleet, least_cost, packed, sized_node, sized_pod

DIRECT = {"placement": {"direct": True}}
ANY_NODE = {"thresholds": {"cpu": 100}, "keepZones": False}
PRICES = {"prices": {"perHour": {"dear": 2, "cheap": 1}}}


def consolidate(objects, top=DIRECT, **args):
    return plan(policy(top, ConsolidateNodes=ANY_NODE | args), objects)


def emptied(report):
    return sorted(group.node for group in report.groups)


@pytest.mark.parametrize("top", [DIRECT, STEER])
def test_the_large_node_is_kept_though_it_is_the_cheapest_to_empty(top):
    small = [each for name in "abc" for each in (node(name), *replicas(f"on-{name}", [name] * 2, 1500))]
    report = consolidate([node("large", 16000), pod("alone", "large"), *small], top)
    assert (emptied(report), set(moves(report).values())) == (["a", "b", "c"], {"large"})


def test_twelve_nodes_go_onto_three_with_the_fewest_moves():
    names = [f"n{number:02}" for number in range(12)]
    objects = [*map(node, names), *(pod(f"one-{number}", names[number % 12]) for number in range(24))]
    report = consolidate(objects, thresholds={"cpu": 50}, targetThresholds={"cpu": 100})
    assert (len(report.groups), len(report.evictions)) == (9, 18)
    assert not set(emptied(report)) & set(moves(report).values())


def test_between_equal_nodes_the_one_whose_move_means_downtime_is_kept():
    for only, spare in ("ab", "ba"):
        objects = [*map(node, "abc"), ballast("c", 3500), pod("db", only), *replicas("web", [spare, "c"])]
        assert moves(consolidate(objects)) == {"web-0": only}


def test_replicas_that_must_stay_apart_do():
    objects = [*map(node, "abcde"), *replicas("web", "abc", affinity=apart("web")), pod("x", "d"), pod("y", "e")]
    report = consolidate(objects)
    assert len(report.groups) == 2
    assert len({moves(report).get(f"web-{number}", home) for number, home in enumerate("abc")}) == 3


GPU_NODE = [sized_node("gpu", Size(8000, 64, 2)), sized_pod("train", "gpu", Size(3000, 8, 1), owner=None)]


def test_a_pod_does_not_take_the_cpu_that_a_free_gpu_needs():
    report = consolidate([*GPU_NODE, node("a"), pod("web", "a", 2500)])
    assert (moves(report), GPU in why(report, "web")) == ({}, True)
    assert moves(consolidate([*GPU_NODE, node("a"), pod("web", "a", 2000)])) == {"web": "gpu"}


def test_shares_of_a_device_reserve_no_cpu():
    shared = [sized_node("gpu", Size(8000, 64, 100)), GPU_NODE[1]]
    assert moves(consolidate([*shared, node("a"), pod("web", "a", 4000)])) == {"web": "gpu"}


def priced_pair(first, second):
    nodes = [node("a", labels={TYPE: first}), node("b", labels={TYPE: second})]
    return [*nodes, pod("one", "a", 100), pod("two", "a", 100), pod("three", "b", 100)]


def test_with_prices_the_dear_node_goes_though_it_takes_more_moves():
    assert emptied(consolidate(priced_pair("dear", "cheap"))) == ["b"]
    report = consolidate(priced_pair("dear", "cheap"), DIRECT | PRICES)
    assert (emptied(report), report.saving.per_hour, report.saving.per_month) == (["a"], 2, 1460)


def test_a_node_without_a_price_is_warned_of_and_not_taken_as_free():
    objects = [*priced_pair("unknown", "cheap"), node("full", labels={TYPE: "dear"}), ballast("full", 4000)]
    report = consolidate(objects, DIRECT | PRICES)
    assert emptied(report) == ["a"]
    assert any("such as a, have no price" in warning for warning in report.warnings)


@pytest.mark.parametrize("priced", [False, True])
def test_against_exhaustive_search(priced):
    gaps = []
    for seed in range(30):
        rng = random.Random(seed)
        start = fleet(rng, rng.randint(4, 8), 4)
        kept, moved = packed(start, DIRECT["placement"], priced=priced)
        assert len(moved) == len(set(moved)), f"seed {seed} moves a pod twice"
        gaps.append(start.cost(kept, priced=priced) / least_cost(start, priced=priced) - 1)
    assert mean(gaps) <= 0.05 and min(gaps) > -1e-9


BUSY_PAIR = [*map(node, "abc"), ballast("a", 2000), ballast("b", 2000), pod("web", "c")]


@pytest.mark.parametrize("args", [{"maxBlastRadius": 50}, {"targetThresholds": {"cpu": 55}}])
def test_the_limit_that_keeps_a_node_is_named(args):
    report = consolidate(BUSY_PAIR, thresholds={"cpu": 20}, **args)
    assert [(row.code, row.remedy) for row in report.skipped] == [("NodeLimit", *args)]


@pytest.mark.parametrize("args", [{"maxBlastRadius": 50}, {"minNodes": 2}])
def test_a_limit_is_named_even_if_every_node_that_it_keeps_receives_pods(args):
    report = consolidate([each for name in "abcd" for each in (node(name), pod(f"on-{name}", name))], **args)
    assert len(report.groups) == 2
    assert f"ConsolidateNodes: without {next(iter(args))}, 1 more node(s) could be emptied" in report.notes


@pytest.mark.parametrize("top", [DIRECT, STEER])
def test_a_soft_zone_spread_is_kept(top):
    nodes = [node("a"), node("b", zone="b"), node("c", zone="c"), ballast("a", 2000), ballast("b", 2000)]
    web = replicas("web", "abc", topologySpreadConstraints=[spread("web", hard=False)])
    assert held(consolidate(nodes + web, top, thresholds={"cpu": 20})) == {"web-2": "AgainstPreferences"}


def test_a_control_plane_is_not_emptied():
    master = node("master", labels={"node-role.kubernetes.io/control-plane": ""})
    objects = [master, node("worker"), pod("dns", "master"), *replicas("web", ["worker"] * 2)]
    assert emptied(consolidate(objects)) == ["worker"]


def test_high_utilization_leaves_a_marked_node_alone():
    marked = node("quiet")
    marked["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    objects = [marked, node("busy"), ballast("busy", 2000), pod("web", "quiet")]
    assert held(plan(policy(HighNodeUtilization={"thresholds": {"cpu": 20}}), objects)) == {"web": "OptedOut"}


def test_a_new_plan_in_mid_cycle_finishes_the_drain_that_is_half_done():
    rules = policy(DIRECT, ConsolidateNodes=ANY_NODE | {"maxNodesPerCycle": 1})
    loaded, cycle = parse_policy(json.dumps(rules)).policy, CycleCounts()
    others = [*map(node, "abc"), ballast("a", 1000), *(pod(f"c{number}", "c", 100) for number in range(3))]

    def planned(*pods):
        made = make_plan(_snapshot([*others, *pods]), loaded, Schedulers(), NOW, cycle)
        return [eviction.pod.name for eviction in made.evictions]

    assert planned(pod("first", "b"), pod("second", "b")) == ["first", "second"]
    cycle.closed["b"] = Emptying("empties b", "b", 0)
    assert planned(pod("first", "a"), pod("second", "b")) == ["second"]


def test_make_room_says_how_many_evictions_would_do():
    objects = [node("a"), node("b"), ballast("b", 1500), *(pod(f"a{number}", "a", 300) for number in range(8))]
    objects.append(pod("large", None, 3700))

    def make_room(most):
        return plan(policy(DIRECT, MakeRoomForPendingPods={"maxEvictionsPerPod": most}), objects)

    report = make_room(5)
    assert (moves(report), [row.remedy for row in report.skipped]) == ({}, ["maxEvictionsPerPod: 7"])
    assert "leaves 1 pod(s) Pending that 7 would place" in report.notes[0]
    assert (len(make_room(6).evictions), len(make_room(7).evictions)) == (0, 7)


def test_the_plan_counts_gpus_before_and_after():
    spent = [sized_node("spent", Size(8000, 64, 2)), sized_pod("infer", "spent", Size(3000, 8, 1))]
    report = consolidate([*GPU_NODE, *spent, pod("web", "spent", 2500), node("cpu"), ballast("cpu", 500)])
    (gpus,) = report.extended_resources
    assert moves(report) == {"infer": "gpu", "web": "cpu"}
    assert (gpus.allocatable, gpus.after.requested, gpus.before.stranded, gpus.after.stranded) == (4, 2, 1, 0)
