"""Clusters and steps that the tests of the guard share."""

from descheduler.testing import NOW, ago, deployment, node, pod, policy
from tests.specs import service_for
from tests.unit.drainers import Drainer
from tests.unit.rig import Rig

NODES = [node("old", 64000), node("new", 64000)]
WEB = [*deployment("web", ["old"]), service_for("web")]
SPOT = "aws-node-termination-handler/spot-itn"


def rules(hold_for="5m", **top):
    top = {"pacing": {"trafficGrace": "3s"}, "drains": {"guard": True, "holdFor": hold_for}} | top
    return policy(top, RemovePodsViolatingInterPodAntiAffinity={})


def guarded(*objects, hold_for="5m", nodes=NODES, floor=0, **start):
    rig = Rig([*nodes, *objects])
    rig.start(rules(hold_for, pacing={"trafficGrace": "3s", "minReadySeconds": floor}), **start)
    rig.step_for(0.2)
    return rig


def drain(rig, *, seconds=400, **how):
    drainer, end = Drainer(rig, "old", **how), rig.now + seconds
    rig.step_until(lambda: drainer.is_done or rig.now > end)
    rig.step_for(1)
    return drainer


def recreate(rig, name, on="new"):
    """As a StatefulSet would. The new pod's uid is `second`."""
    new = pod(name, on, app=name.rpartition("-")[0], owner="StatefulSet", age=0)
    new["metadata"] |= {"uid": "second", "creationTimestamp": ago(NOW - rig.now)}
    rig.add(new)


def ends(rig):
    holds = rig.executor.take_standing_record(rig.now + 60).holds
    return {hold.pod.name: str(hold.end) for hold in holds}
