"""What is decoded from each kind."""

import pytest

from descheduler.model.pod import TEMPLATE_HASH
from descheduler.model.selectors import Requirement
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.testing import node, pod
from tests.specs import thing
from tests.unit.objects import snapshot_of

HASH = {TEMPLATE_HASH: "abc"}


@pytest.mark.parametrize(
    ("strategy", "surge"),
    [
        (None, 3),
        ({"rollingUpdate": {"maxSurge": "1%"}}, 1),
        ({"rollingUpdate": {"maxSurge": "0%"}}, 0),
        ({"rollingUpdate": {"maxSurge": 0}}, 0),
        ({"type": "Recreate"}, 0),
    ],
)
def test_max_surge_is_resolved_in_pods(strategy, surge):
    snapshot = snapshot_of(thing("Deployment", "web", spec={"replicas": 9, "strategy": strategy}))
    assert snapshot.deployments["default", "web"].max_surge == surge


@pytest.mark.parametrize(("seen", "updated", "rolling"), [(2, 3, False), (1, 3, True), (2, 2, True)])
def test_a_deployment_rolls_while_a_change_is_unseen_or_old_pods_remain(seen, updated, rolling):
    status = {"observedGeneration": seen, "replicas": 3, "updatedReplicas": updated}
    snapshot = snapshot_of(thing("Deployment", "web", metadata={"generation": 2}, status=status))
    assert snapshot.deployments["default", "web"].rolling == rolling


def test_a_quota_counts_cpu_in_millicores_and_has_all_its_scopes():
    selector = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    spec = {"hard": {"pods": "9"}, "scopes": ["NotTerminating"], "scopeSelector": selector}
    status = {"hard": {"limits.cpu": "2", "pods": "5"}, "used": {"limits.cpu": "500m"}}
    (quota,) = snapshot_of(thing("ResourceQuota", "team", spec=spec, status=status)).quotas["default"]
    assert (quota.hard, quota.used) == ({"limits.cpu": 2000, "pods": 5}, {"limits.cpu": 500})
    assert quota.scopes == (Requirement("NotTerminating", "Exists"), Requirement("PriorityClass", "In", ("high",)))


def test_limits_are_counted_as_a_quota_counts_them():
    def limited(cpu, **more):
        return {"resources": {"limits": {"cpu": cpu}}, **more}

    init = [limited("200m", restartPolicy="Always"), limited("2")]
    made = pod("web", "a", containers=[limited("1")], initContainers=init, overhead={"cpu": "10m", "memory": "1Mi"})
    assert snapshot_of(made).pods[0].shape.limits == (("cpu", 2210),)


@pytest.mark.parametrize(
    ("taint", "doomed"),
    [("DeletionCandidateOfClusterAutoscaler:PreferNoSchedule", True), ("karpenter.sh/disrupted", True), ("old", False)],
)
def test_an_autoscalers_mark_dooms_a_node(taint, doomed):
    assert Cluster(snapshot_of(node("a", taints=[taint]))).nodes.doomed.tolist() == [doomed]
