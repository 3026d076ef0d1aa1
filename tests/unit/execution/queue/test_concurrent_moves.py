"""Which moves run side by side, and which wait for the last one."""

import pytest

from descheduler.execution import commands
from descheduler.testing import budget, deployment, node
from tests.specs import ballast, taints
from tests.unit.execution.scenarios import deployments
from tests.unit.rig import Rig

OLD, NEW = node("old", 64000, taints=["old"]), [node("new", 64000), ballast("new", 100)]


def send_times(rig):
    times = []
    rig.before = lambda command: times.append(rig.now) if isinstance(command, commands.Evict) else None
    return times


@pytest.mark.parametrize(("nodes", "waits"), [(NEW, False), ([*NEW, node("twin", 64000), ballast("twin", 100)], True)])
def test_a_move_waits_for_the_last_ones_binding_only_if_its_node_is_not_known(nodes, waits):
    rig = Rig([OLD, *nodes, *deployments("web", 2, ["old", "old"])])
    times, schedule = send_times(rig), rig.schedule
    rig.schedule = lambda new: rig.after(1.5, lambda: schedule(new))
    rig.run(taints())
    assert (times[1] - times[0] > 1.5) == waits


def test_a_replacement_that_is_not_bound_yet_holds_its_room():
    small = [node("small", 1200), ballast("small", 100), node("large", 64000), ballast("large", 60000)]
    rig = Rig([OLD, *small, *deployment("a", ["old", "large"], 700), *deployment("b", ["old", "large"], 700)])
    schedule = rig.schedule
    rig.schedule = lambda new: rig.after(1.5, lambda: schedule(new))
    record = rig.run(taints({"placement": {"direct": True}}))
    assert [result.planned.expected for result in record.evictions] == [("small",), ("large",)]


def test_moves_under_one_budget_wait_until_the_watch_has_shown_the_last():
    rig = Rig([OLD, *NEW, *deployment("web", ["old"] * 8, 100), budget("web", 1, 8)])
    watch = rig.on_change
    rig.on_change = lambda item, deleted: rig.after(1, lambda: watch(item, deleted))
    rig.run(taints())
    assert (len(rig.evicted), rig.refused) == (8, [])


def test_the_workload_with_the_most_waves_starts_first_so_that_the_others_move_meanwhile():
    rig = Rig([OLD, *NEW, *deployments("app", 3, ["old", "new"]), *deployment("web", ["old"] * 3, 100)])
    rig.run(taints())
    assert [move.pod.name for move in rig.plan.evictions][:2] == ["app0-0", "app1-0"]
    assert rig.evicted[:2] == ["web-0", "app0-0"] and len(rig.evicted) == 6


def test_pods_that_fit_anywhere_do_not_go_ahead_and_take_the_only_node_of_another():
    ssd = {"nodeSelector": {"disk": "ssd"}}
    nodes = [node("ssd", 4100, labels={"disk": "ssd"}), ballast("ssd", 10), node("big", 32000), ballast("big", 14000)]
    picky = [item for number in range(3) for item in deployment(f"db{number}", ["old", "big"], 1000, **ssd)]
    others = [item for number in range(2) for item in deployment(f"web{number}", ["old", "old"], 1000)]
    rig = Rig([OLD, *nodes, *picky, *others])
    rig.run(taints())
    assert rig.evicted[:3] == ["db0-0", "db1-0", "db2-0"] and len(rig.evicted) == 7


def test_no_pod_goes_ahead_of_one_with_a_lower_priority():
    low, high = deployments("app", 2, ["old", "new"]), deployment("web", ["old"] * 3, 100, priority=1000)
    rig = Rig([OLD, *NEW, *low, *high])
    rig.run(taints())
    assert rig.evicted[:2] == ["app0-0", "app1-0"] and len(rig.evicted) == 5
