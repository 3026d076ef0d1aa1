"""A replacement that is lost with its node says nothing against its workload, and no longer stands in for a pod."""

import pytest

from descheduler.execution import commands
from descheduler.testing import node
from tests.unit.drainers import Drainer
from tests.unit.execution.guard.scenarios import WEB, guarded

COLLECTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}]}
ENDS = {
    "shutdown": {"phase": "Failed", "reason": "Terminated"},
    "tidy shutdown": {"phase": "Succeeded", "reason": "Terminated"},
    "rejected in a shutdown": {"phase": "Failed", "reason": "NodeShutdown"},
    "collected": {"phase": "Failed", **COLLECTED},
}


def surging():
    """Returns the rig, the drainer and the replacement, which has just become Ready on `new`."""
    rig = guarded(*WEB, floor=10)
    drainer = Drainer(rig, "old")
    rig.step_until(lambda: rig.ready("web") == 2)
    rig.add_node(node("other", 64000))
    return rig, drainer, next(pod for pod in rig.pods.values() if pod["spec"]["nodeName"] == "new")


def end(rig, pod, status):
    pod["status"] = {"conditions": []} | status
    rig.changed(pod)
    rig.control("web")


@pytest.mark.parametrize("status", ENDS.values(), ids=ENDS)
def test_the_surge_goes_on_with_the_next_pod_of_its_replica_set(status):
    rig, drainer, new = surging()
    rig.change_node("new", unschedulable=True)
    end(rig, new, status)
    rig.step_for(20)
    assert drainer.is_done and rig.fewest["web"] == 1
    assert rig.sent(commands.GiveBack) == [] and rig.store.backoff() == {}


def test_a_replacement_that_its_kubelet_evicts_has_still_failed():
    rig, _, new = surging()
    end(rig, new, {"phase": "Failed", "reason": "Evicted"})
    rig.step_for(15)
    assert list(rig.store.backoff()) == ["default/Deployment/web"]


def test_one_on_a_silent_node_is_given_up_and_nothing_is_blamed():
    rig, drainer, _ = surging()
    rig.lose_node("new")
    rig.change_node("new", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])
    rig.step_for(60)
    assert drainer.is_done and rig.fewest["web"] == 1
    assert rig.store.backoff() == rig.store.state.suspects == {}
    assert not any(each.news is commands.News.SETBACK for each in rig.sent(commands.Announce))


def test_the_old_pod_outlasts_one_that_still_looks_ready_on_a_deleted_node():
    rig, drainer, new = surging()
    rig.delete_node("new")
    rig.step_for(50)
    assert "web-0" in rig.pods
    end(rig, new, ENDS["collected"])
    rig.step_for(20)
    assert drainer.is_done and rig.fewest["web"] == 1
