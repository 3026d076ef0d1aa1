"""Replacements that could not be created."""

import pytest

from descheduler.testing import deployment, node, plan, pod, replicas
from tests.specs import (
    held,
    moves,
    taints,
    why,
)
from tests.unit.planning.manners import changed, quota

NODES = [node("old", taints=["old"]), node("new")]


def in_class(*names):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": list(names)}]}


@pytest.mark.parametrize(
    ("limit", "moved"),
    [
        (quota({"requests.cpu": "1"}, {"requests.cpu": "1"}), True),  # the old pod gives its share back
        (quota({"requests.cpu": "900m"}, {"requests.cpu": "1"}), False),
        (quota({"memory": "1Gi"}, {"memory": "4000Mi"}), False),
        (quota({"count/pods": "1"}, {"count/pods": "2"}), False),
        (quota({"limits.cpu": "100"}, {}), False),  # it states no limit
        (quota({"services": "0", "requests.nvidia.com/gpu": "0"}, {"services": "3"}), True),
        (quota({"pods": "0"}, {"pods": "2"}, scopes=["BestEffort"]), True),
        (quota({"pods": "0"}, {"pods": "2"}, scopes=["NotBestEffort", "NotTerminating"]), False),
        (quota({"pods": "0"}, {"pods": "2"}, scopes=["Terminating"]), True),
        (quota({"pods": "0"}, {"pods": "2"}, scopes=["CrossNamespacePodAffinity"]), True),
        (quota({"pods": "0"}, {"pods": "2"}, scopeSelector=in_class("gold")), False),
        (quota({"pods": "0"}, {"pods": "2"}, scopeSelector=in_class("silver")), True),
    ],
)
def test_a_pod_stays_if_a_quota_would_refuse_its_replacement(limit, moved):
    report = plan(taints(), [*NODES, *replicas("web", ["old", "new"], priorityClassName="gold"), limit])
    assert list(moves(report)) == ["web-0"] if moved else "ResourceQuota tight" in why(report, "web-0")


def test_replacements_that_grow_use_the_quota_up():
    grown = pod("web", None, 900)["spec"]
    web = changed(deployment("web", ["old"] * 2), "ReplicaSet", template={"spec": grown})
    report = plan(taints(), [*NODES, *web, quota({"cpu": "1500m"}, {"cpu": "1"})])
    assert (list(moves(report)), held(report)) == (["web-0"], {"web-1": "ReplacementRefused"})


def test_a_replica_that_its_controller_failed_to_create_counts_as_down():
    web = changed(deployment("web", ["old"] * 2), "ReplicaSet", replicas=3)
    assert set(held(plan(taints(), [*NODES, *web])).values()) == {"Pacing"}
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "forbidden"}
    web[1]["status"]["conditions"] = [failure]
    assert why(plan(taints(), [*NODES, *web]), "web-0").endswith("cannot create pods: FailedCreate: forbidden")
