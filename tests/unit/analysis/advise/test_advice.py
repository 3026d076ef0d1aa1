"""Each claim of `advise`, held against a count on the plain objects after its plan."""

import io
import os
import random
from collections import Counter, defaultdict

import pytest
import yaml

from descheduler.analysis.advise.advice import advise
from descheduler.cli.proposal import propose
from descheduler.report.advice import write_advice
from descheduler.report.terminal import Terminal
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, _snapshot, budget, deployment, node, plan, pod, policy, replicas
from tests.specs import ZONE, ballast, needs
from tests.unit.worlds import apply

SEEDS = range(int(os.environ.get("ADVICE_SEEDS", 40)))
LOAD = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
DIRECT = {"placement": {"direct": True}}


def advised(objects):
    return advise(_snapshot(objects), propose, Schedulers(), NOW)


def random_objects(rng):
    """With only such rules as `faults` can judge."""
    names = [f"n{number}" for number in range(rng.randint(3, 8))]
    objects = [
        node(name, zone=rng.choice("ab"), labels={"disk": rng.choice(["ssd", "hdd"])}, taints=["old"] * (name == "n1"))
        for name in names
    ]
    free = dict.fromkeys(names, 4000)
    for number in range(rng.randint(3, 10)):
        app, cpu, on = f"app{number}", rng.choice([100, 250, 500, 1000]), []
        for name in rng.choices(names, [1 / (i + 1) for i in range(len(names))], k=rng.choice([1, 2, 3, 5])):
            if free[name] >= cpu:
                free[name] -= cpu
                on.append(name)
        objects += deployment(app, on, cpu, **rng.choice([{}, {}, {"affinity": needs("disk", "ssd")}])) if on else []
        if on and rng.random() < 0.3:
            objects.append(budget(app, rng.randint(0, 1), len(on)))
    return objects


def faults(objects, *, idle, hot):
    nodes = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Node"}
    labels = {name: each["metadata"]["labels"] for name, each in nodes.items()}
    untainted = {name for name, each in nodes.items() if not each["spec"]["taints"]}
    found, used, apps = defaultdict(set), Counter(), defaultdict(list)
    for each in objects:
        if each["kind"] == "Pod":
            used[each["spec"]["nodeName"]] += int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1])
            apps[f"default/Deployment/{each['metadata']['labels']['app']}"].append(each["spec"])
        elif each["kind"] == "PodDisruptionBudget" and not each["status"]["disruptionsAllowed"]:
            found["BlockingBudgets"].add(f"default/{each['metadata']['name']}")
    pods = Counter(spec["nodeName"] for specs in apps.values() for spec in specs)
    load = {name: max(used[name] / 40, 100 * pods[name] / 110) for name in nodes}
    found["HotNodes"] = {name for name in nodes if load[name] > hot}
    found["IdleNodes"] = {name for name in untainted if load[name] <= idle}
    for app, specs in apps.items():
        on = Counter(spec["nodeName"] for spec in specs)
        allowed = {name for name in untainted if "affinity" not in specs[0] or labels[name]["disk"] == "ssd"}
        if len(specs) == 1:
            found["SingleReplicas"].add(app)
        elif len(on) == 1:
            found["AllOnOneNode"].add(app)
        elif len({labels[name][ZONE] for name in on}) == 1 < len({each[ZONE] for each in labels.values()}):
            found["AllInOneZone"].add(app)
        if set(on) - allowed:
            found["BrokenRules"].add(app)
        if len(on) > 1 and max(on.values()) > -(-len(specs) // max(len(allowed), 1)):
            found["CrowdedReplicas"].add(app)
    return found


def test_each_claim_equals_a_count_on_the_cluster_after_the_plan():
    seen = Counter()
    for seed in SEEDS:
        advice = advised(objects := random_objects(random.Random(seed)))
        report = plan(yaml.safe_load(advice.policy), objects)
        band = {"idle": advice.idle_percent, "hot": advice.hot_percent}
        before, after = faults(objects, **band), faults(apply(report, objects), **band)
        assert (advice.moves, advice.surged) == (len(report.evictions), sum(row.surge for row in report.evictions))
        claims = {str(each.fault): each for each in advice.findings if each.fault != "SpareNodes"}
        assert set(claims) == {kind for kind in (*before, *after) if before[kind] or after[kind]}, f"seed {seed}"
        for kind, claim in claims.items():
            was, now = before[kind], after[kind]
            assert (set(claim.subjects), set(claim.new_subjects)) == (was, now - was), f"seed {seed}: {kind}"
            counted = (len(was), len(now), len(now - was), max(len(was) - len(now), 0))
            assert (claim.count, claim.after, claim.new, claim.mended) == counted, f"seed {seed}: {kind}"
            seen.update({kind: 1, "new": claim.new, "mended": claim.mended})
    assert len(+seen) == 10, seen


def test_a_pending_pod_that_gets_room_counts_on_its_node_afterwards():
    advice = advised([*map(node, "abc"), ballast("c", 2500), *replicas("web", "abc", 1500), pod("big", None, 3000)])
    found = {str(each.fault): each for each in advice.findings}
    assert (found["PendingPods"].count, found["PendingPods"].after, advice.hot_percent) == (1, 0, 72)
    assert (found["HotNodes"].subjects, found["HotNodes"].new_subjects) == (["c"], ["a", "b"])  # 75% each


def test_a_pending_pod_that_fits_already_is_not_claimed_as_fixed():
    advice = advised([node("a"), node("b"), ballast("a", 500), ballast("b", 500), pod("late", None, 500)])
    assert "PendingPods" not in [str(each.fault) for each in advice.findings]


def test_a_node_that_a_hard_rule_makes_hot_cancels_the_one_that_was_fixed():
    advice = advised([node("a", taints=["old"]), node("b"), *deployment("web", "a", 2000)])
    hot = next(each for each in advice.findings if each.fault == "HotNodes")
    assert (hot.subjects, hot.new_subjects, hot.after, hot.mended) == (["a"], ["b"], 1, 0)
    write_advice(advice, Terminal(out := io.StringIO()))
    text = " ".join(out.getvalue().split())
    assert "takes this from 1 to 1 in 1 move (1 surged, none with downtime). New after its plan: b." in text


@pytest.mark.parametrize("top", [{}, DIRECT])
@pytest.mark.parametrize(("other", "moves"), [(1500, 1), (1600, 0), (2200, 1)])
def test_duplicates_are_not_parted_by_taking_a_node_over_the_target(top, other, moves):
    """The target is 2,000m. A node that is over it already is no reason to leave two replicas together."""
    objects = [node("a"), node("b"), ballast("a", 2500), ballast("b", other), *replicas("web", "aa", 500)]
    report = plan(policy(top, RemoveDuplicates={}, LowNodeUtilization=LOAD), objects)
    assert len(report.evictions) == moves
    assert moves or {(row.code, "over the target" in row.detail) for row in report.skipped} == {("WouldLoop", True)}
    assert len(plan(policy(top, RemoveDuplicates={}), objects).evictions) == 1


def test_a_duplicate_goes_to_the_node_that_stays_within_the_target():
    objects = [node("a"), node("small", 900), node("big", 16000), ballast("big", 7000), *replicas("web", "aa", 500)]
    report = plan(policy(DIRECT, RemoveDuplicates={}, LowNodeUtilization=LOAD), objects)
    assert [row.expected_nodes for row in report.evictions] == [("big",)]
