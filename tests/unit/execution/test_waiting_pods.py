"""Pods that had to wait, and what lets them go."""

import pytest

from descheduler.execution import events
from descheduler.testing import budget, deployment, node, policy
from tests.specs import ballast, taints
from tests.unit.execution.scenarios import deployments, taint
from tests.unit.rig import Rig

OLD, NEW = node("old", 64000, taints=["old"]), [node("new", 64000), ballast("new", 100)]


def follow_changes(rig, seconds, first):
    """As a periodic process under pacing.onChange does. Returns why each plan was made."""
    causes, end = [], rig.now + seconds
    while rig.now < end:
        rig.step_for(0.1)
        if cause := rig.executor.triggers.take_due(rig.now):
            causes.append(cause)
            rig.submit(supersedes=True, limits_of=first)
    return causes


def slow_drain(*more, start_up=20, rules=None):
    """The first of four replicas has left a tainted node, and each replacement takes its time."""
    rig = Rig([OLD, *NEW, *deployment("web", ["old"] * 4), *more])
    rig.fate = lambda _: [(start_up, "Ready")]
    rig.start(rules or taints())
    first = rig.submit(supersedes=True)
    rig.step_for(2)
    assert rig.evicted == ["web-0"]
    return rig, first


def test_a_harmless_change_neither_stops_a_drain_nor_calls_for_a_second_plan():
    rig, first = slow_drain()
    rig.on_change(node("unrelated", cordoned=True), False)
    assert follow_changes(rig, 100, first) == ["the node unrelated was added"]
    assert [result.pod.name for result in first.record.evictions] == ["web-0", "web-1", "web-2", "web-3"]


def test_a_newer_plan_under_other_settings_keeps_nothing_of_the_older_one():
    rig, first = slow_drain()
    rig.submit(taints({"maxNoOfPodsToEvictTotal": 2}), supersedes=True, limits_of=first)
    assert [(skip.pod.name, str(skip.refusal.code)) for skip in first.record.dropped] == [
        (f"web-{number}", "Deferred") for number in (1, 2, 3)
    ]


def test_a_drain_goes_on_when_a_replacement_comes_up_after_the_wave_timeout():
    rig, first = slow_drain(rules=taints({"pacing": {"waveTimeout": "5s"}}))
    causes = follow_changes(rig, 300, first)
    assert rig.evicted == ["web-0", "web-1", "web-2", "web-3"]
    assert causes == [f"the pod default/web-{number} had to wait, and may be able to move now" for number in (1, 2, 3)]


def held_by_a_starting_replica():
    rig = Rig([node("spot"), *NEW, *deployment("web", ["spot", "new", "new"]), budget("web", 1, 3)])
    rig.fate = lambda _: [(20, "Ready")]
    rig.misplace = lambda _: "new"
    rig.start(taints())
    rig.delete("web-2")
    taint(rig, "spot")
    rig.step_for(2)
    return rig


def test_a_tainted_pod_moves_as_soon_as_its_budget_allows_and_no_plan_is_made_meanwhile():
    rig = held_by_a_starting_replica()
    first = rig.submit(supersedes=True)
    assert [skip.pod.name for skip in rig.plan.skipped] == ["web-0"]
    assert (follow_changes(rig, 15, first), rig.evicted) == ([], [])
    assert (len(follow_changes(rig, 10, first)), rig.evicted) == (1, ["web-0"])


def test_an_obstacle_that_passes_while_the_plan_is_made_calls_for_another():
    rig = held_by_a_starting_replica()
    first = rig.submit(supersedes=True, while_planning=lambda: rig.step_for(30))
    assert rig.plan.evictions == []
    assert (len(follow_changes(rig, 3, first)), rig.evicted) == (1, ["web-0"])


def test_a_drain_that_an_outage_broke_off_goes_on_when_the_watches_are_back():
    rig = Rig([OLD, *NEW, *deployment("web", ["old", "new"])])
    rig.start(taints())
    first = rig.submit(supersedes=True)
    rig.tell(events.Watching(is_current=False))
    rig.tell(events.BrokenOff("the cluster could not be watched"))
    assert (follow_changes(rig, 30, first), rig.evicted) == ([], [])
    rig.tell(events.Watching(is_current=True))
    assert (len(follow_changes(rig, 3, first)), rig.evicted) == (1, ["web-0"])


def test_a_tainted_pod_moves_when_another_workloads_slow_move_makes_room_under_max_in_flight():
    rig = Rig([OLD, *NEW, *deployments("web", 2, ["old", "new"])])
    rig.fate = lambda _: [(30, "Ready")]
    rig.start(taints({"pacing": {"waveTimeout": "5s", "maxInFlight": 1}}))
    first = rig.submit(supersedes=True)
    assert (follow_changes(rig, 25, first), rig.evicted, first.ended) == ([], ["web0-0"], True)
    assert (len(follow_changes(rig, 10, first)), rig.evicted) == (1, ["web0-0", "web1-0"])


def test_a_move_for_balance_that_had_to_wait_is_left_to_the_next_tick():
    rig = Rig([node("crowded"), *NEW, *deployment("web", ["crowded"] * 3)])
    rig.fate, rig.misplace = lambda _: [(20, "Ready")], lambda _: "crowded"
    rig.start(policy(RemoveDuplicates={}))
    rig.delete("web-2")
    rig.step_for(2)
    first = rig.submit(supersedes=True)
    assert "Pacing" in {str(skip.refusal.code) for skip in rig.plan.skipped}
    assert (follow_changes(rig, 60, first), rig.evicted) == ([], [])


LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 30}, "evictionLimits": {"node": 1}}
PACK = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 90}, "maxNodesPerCycle": 1}


@pytest.mark.parametrize(
    ("objects", "rules"),
    [
        ([node("hot", 800), node("idle", 64000), *deployments("web", 6, ["hot"])], policy(LowNodeUtilization=LOW)),
        (
            [
                *map(node, "abc"),
                node("full"),
                ballast("full", 2000),
                *(x for on in "abc" for x in deployments(on, 1, [on])),
            ],
            policy({"placement": {"scoringStrategy": "MostAllocated"}}, ConsolidateNodes=PACK),
        ),
    ],
    ids=["evictionLimits.node", "maxNodesPerCycle"],
)
def test_cycles_between_two_ticks_share_a_strategys_own_limit(objects, rules):
    rig = Rig(objects)
    rig.start(rules)
    first = rig.submit()
    rig.step_for(60)
    assert len(rig.evicted) == 1
    rig.submit(limits_of=first)
    assert rig.plan.evictions == []
    rig.submit()
    assert len(rig.plan.evictions) == 1
