"""The guard, and the executor under it, beside systems and machines."""

import pytest

from descheduler.testing import deployment, plan
from tests.operated import hot_plugged, machine, owned, selecting
from tests.specs import held, service_for, too_old
from tests.unit.execution.guard.scenarios import NODES, SPOT, drain, guarded

DISK = [{"name": "disk", "hostPath": {"path": "/data"}}]


def two_shards(replicas_on):
    objects = []
    for app in ("leader", "follower"):
        top, *rest = deployment(app, replicas_on, volumes=DISK)
        objects += [owned(top, "Store", "s"), *rest, selecting(service_for(app), app=app)]
    return objects


def test_the_parts_of_a_system_take_turns():
    rig = guarded(*two_shards(["old", "new"]))
    fewest = []
    rig.before = lambda _: fewest.append(sum(pod.ready for pod in rig.cache.with_pods().pods))
    assert drain(rig).is_done and min(fewest) == 3


def test_they_stop_taking_turns_before_the_node_is_lost():
    rig = guarded(*two_shards(["old", "new"]))
    rig.fate = lambda _: [(110, "Ready")]
    drainer = drain(rig, taint=SPOT)
    assert drainer.is_done and rig.now - drainer.began < 90


@pytest.mark.parametrize(("seconds", "is_held"), [(200, True), (340, False)])
def test_a_hot_plugged_disk_waits_for_its_machine_until_the_deadline(seconds, is_held):
    rig = guarded(*machine("old"), *hot_plugged("old"))
    rig.change_node("old", unschedulable=True)
    for _ in range(seconds // 20):
        rig.step_for(20)
        answer = rig.executor.guard.answer("default", "disk", rig.now)
    assert (answer.code == 429) == is_held


def test_no_policy_removes_a_hot_plugged_disk():
    assert held(plan(too_old(), [*NODES, *machine("old"), *hot_plugged("old")]))["disk"] == "BoundToNode"
