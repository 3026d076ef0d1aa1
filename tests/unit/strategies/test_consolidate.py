"""ConsolidateNodes, also against exhaustive search."""

import random
from itertools import combinations

import pytest

from descheduler.testing import node, plan, pod, policy
from tests.specs import CONSOLIDATE, STEER, ballast, held, moves
from tests.unit.strategies.packings import SPARSE, fit, layout
from tests.unit.worlds import apply


def consolidate(objects, top=STEER, **args):
    return plan(policy(top, ConsolidateNodes=CONSOLIDATE | args), objects)


def test_a_node_is_emptied_whole_or_not_at_all():
    report = consolidate([*SPARSE, ballast("q2", 10), pod("agent", "q1", 10, owner="DaemonSet")])
    assert moves(report) == {"one": "full"}
    assert held(report) == {"ballast-q2": "Protected", "two": "GroupIncomplete", "three": "GroupIncomplete"}


def test_consolidation_works_when_every_node_is_underused_and_reports_both_sides():
    report = consolidate([*map(node, "abc"), *(pod(f"on-{name}", name) for name in "abc")])
    assert moves(report) == {"on-b": "a", "on-c": "a"}
    assert "from 3 to 1" in report.notes[0] and "from 33% to 100%" in report.notes[0]
    assert [(group.node, group.taint_held_for) for group in report.groups] == [("b", 900), ("c", 900)]


@pytest.mark.parametrize(
    "args", [{"maxNodesPerCycle": 1}, {"minNodes": 2}, {"maxBlastRadius": "85%"}, {"targetThresholds": {"cpu": 70}}]
)
def test_each_limit_leaves_only_the_cheapest_node_emptied(args):
    assert moves(consolidate(SPARSE, **args)) == {"one": "full"}


@pytest.mark.parametrize(
    "mark", ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"]
)
def test_a_marked_node_is_kept(mark):
    marked = node("q1")
    marked["metadata"]["annotations"] = {mark: "true"}
    assert held(consolidate([node("full"), marked, *SPARSE[3:5]])) == {"one": "OptedOut"}


def test_pools_and_zones_are_respected():
    other_zone = [node("full"), node("q1", zone="b"), *SPARSE[3:5]]
    assert (moves(consolidate(other_zone)), moves(consolidate(other_zone, keepZones=False))) == ({}, {"one": "full"})
    other_pool = [node("full"), node("q1", labels={"karpenter.sh/nodepool": "spot"}), *SPARSE[3:5]]
    assert moves(consolidate(other_pool, keepZones=False)) == {}


def fewest_nodes(loads):
    """Any underused nodes may be emptied into the rest, up to 90%."""
    under = [i for i, load in enumerate(loads) if sum(load) <= 2000]
    for count in range(len(under), -1, -1):
        for gone in combinations(under, count):
            free = tuple(3600 - sum(load) for i, load in enumerate(loads) if i not in gone)
            if fit(tuple(sorted((size for i in gone for size in loads[i]), reverse=True)), free):
                return len(loads) - count
    raise AssertionError


def test_consolidation_against_exhaustive_search():
    gaps = []
    for seed in range(200):
        rng = random.Random(seed)
        loads, objects = layout(rng, rng.randint(3, 7), 400, 3000)
        for _ in range(8):
            if not (report := consolidate(objects, thresholds={"cpu": 50})).evictions:
                break
            assert max(row.after.cpu for row in report.nodes) <= 90
            objects = apply(report, objects)
        assert not report.evictions, f"seed {seed} does not come to rest"
        gaps.append(sum(row.before.cpu > 0 for row in report.nodes) - fewest_nodes(loads))
        assert gaps[-1] <= 1, f"seed {seed}"
    print(f"{sum(gap <= 0 for gap in gaps)} of {len(gaps)} end at the best")


def test_a_node_is_not_emptied_into_one_that_only_a_pending_pod_would_use():
    cluster = [node("quiet"), node("empty"), pod("web", "quiet"), pod("waiting", None, 3000)]
    report = plan(policy(STEER, ConsolidateNodes=CONSOLIDATE), cluster)
    assert (moves(report), held(report)) == ({}, {"web": "NoFit"})
