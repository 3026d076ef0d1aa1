"""Which node a directed replacement gets, and which odds a move needs."""

import pytest

from descheduler.testing import node, plan, pod, policy, replicas
from tests.specs import (
    HOST,
    LOW,
    apart,
    ballast,
    held,
    moves,
    prefers,
    spread,
    taints,
)

NODES = [node("old", taints=["old"]), node("new")]
DIRECT = {"placement": {"direct": True}}


def lopsided(**spec):
    """The node a is just above the target."""
    return [node("a", 64000, labels={"disk": "ssd"}), ballast("a", 32000), pod("web", "a", **spec)]


def test_direct_chooses_a_node_that_the_scheduler_would_not_and_the_plan_says_what_it_would_allow():
    objects, packer = [*lopsided(), node("b")], {"placement": {"scoringStrategy": "MostAllocated"}}
    plain = plan(policy(packer, LowNodeUtilization=LOW), objects)
    assert held(plain)["web"] == "SchedulerWouldNotHelp"
    assert "placement.direct: true would allow 1 more move(s)" in plain.warnings
    (row,) = plan(
        policy({"placement": packer["placement"] | {"direct": True}}, LowNodeUtilization=LOW), objects
    ).evictions
    assert (row.direct, row.expected_nodes, row.steer_from) == (True, ("b",), ())


@pytest.mark.parametrize(
    "objects",
    [
        [*lopsided(), node("b", taints=["soft:PreferNoSchedule"])],
        [*lopsided(affinity=prefers("disk", "ssd")), node("b")],
        [*lopsided(affinity=apart("db", weight=100)), node("b"), pod("db", "b", 1, owner=None)],
        [
            *lopsided(topologySpreadConstraints=[spread("web", HOST, hard=False)]),
            node("b"),
            *(pod(f"twin{n}", "b", 1, app="web", owner=None) for n in range(3)),
        ],
    ],
    ids=["soft taint", "preferred node", "preferred neighbours", "soft spread"],
)
def test_direct_keeps_the_pods_soft_wishes(objects):
    assert held(plan(policy(DIRECT, LowNodeUtilization=LOW), objects))["web"] == "AgainstPreferences"


def test_a_hard_rule_outranks_a_wish_but_nothing_is_directed_onto_a_node_that_is_about_to_go():
    old, leaving = node("old", taints=["old"]), "DeletionCandidateOfClusterAutoscaler:PreferNoSchedule"
    objects = [old, node("doomed", 64000, taints=[leaving]), node("soft", taints=["soft:PreferNoSchedule"])]
    assert moves(plan(taints(DIRECT), [*objects, pod("web", "old")])) == {"web": "soft"}


def test_a_pod_that_the_webhook_skips_goes_by_the_forecast():
    (row,) = plan(taints(DIRECT), [*NODES, pod("dns", "old", namespace="kube-system")]).evictions
    assert not row.direct


@pytest.mark.parametrize(
    ("on", "placement", "moved"),
    [(["n001", "n299"], {}, True), (["n001"], {}, False), (["n001"], {"minChance": 60}, True),
     (["n001", "n299"], {"minChance": 70}, False)],
)  # fmt: skip
def test_a_move_without_downtime_needs_even_odds_and_others_nine_in_ten(on, placement, moved):
    """The sample of 144 holds one of the two idle nodes 65% of the time."""
    names = [f"n{number:03}" for number in range(300)]
    busy = [ballast(name, 1900 if name in on[1:] else 2000) for name in names if name not in ("n100", "n150")]
    objects = [*map(node, names), *busy, *replicas("web", on, 100)]
    assert bool(plan(policy({"placement": placement}, LowNodeUtilization=LOW), objects).evictions) == moved
