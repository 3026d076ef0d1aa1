"""Changes that call for a plan."""

import pytest

from descheduler.execution import triggers
from descheduler.testing import node, pod
from tests.specs import taints
from tests.unit.execution.scenarios import change_node, taint
from tests.unit.rig import Rig


def plans_within(rig, seconds, each_tenth=lambda: None):
    causes, end = [], rig.now + seconds
    while rig.now < end:
        each_tenth()
        rig.pass_time(0.1)
        if cause := rig.executor.triggers.take_due(rig.now):
            rig.executor.triggers.planning()
            causes.append(cause)
    return causes


@pytest.fixture
def idle():
    rig = Rig([node("a"), node("b")])
    rig.start(taints())
    return rig


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rig: taint(rig, "a"), "the node a was tainted or cordoned"),
        (lambda rig: change_node(rig, "a", unschedulable=True), "the node a was tainted or cordoned"),
        (lambda rig: rig.on_change(node("a", labels={"pool": "x"}), False), "the node a has changed"),
        (lambda rig: rig.on_change(node("c"), False), "the node c was added"),
        (lambda rig: rig.add(pod("waiting", None)), "the pod default/waiting stays Pending"),
        (lambda rig: change_node(rig, "a"), None),
        (
            lambda rig: rig.on_change(
                node("a", taints=["descheduler.alpha.kubernetes.io/avoid-until=9:PreferNoSchedule"]), False
            ),
            None,
        ),
    ],
)
def test_a_change_calls_for_one_plan_within_seconds_and_our_own_taint_for_none(idle, change, cause):
    change(idle)
    assert plans_within(idle, 7) == ([cause] if cause else [])


def test_a_burst_is_gathered(idle):
    for number in range(50):
        idle.after(number / 50, lambda number=number: idle.on_change(node(f"n{number}"), False))
    assert len(plans_within(idle, 10)) == 1


def test_a_pod_that_stays_pending_for_ever_calls_for_three_plans(idle):
    idle.add(pod("waiting", None))
    assert len(plans_within(idle, 1000, lambda: idle.changed(idle.pods["waiting"]))) == len(triggers.PENDING_SECONDS)


def test_a_flapping_label_is_rationed_and_holds_up_no_taint(idle):
    def flap():
        idle.on_change(node("b", labels={"tick": str(round(idle.now * 10) % 10**6)}), False)

    assert len(plans_within(idle, 300, flap)) <= triggers.BURST + 300 / triggers.REFILL_SECONDS
    taint(idle, "a")
    assert "the node a was tainted or cordoned" in plans_within(idle, 1, flap)
