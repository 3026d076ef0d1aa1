"""Protections, and the selectors that narrow sources and destinations."""

from typing import get_args

import pytest

from descheduler.errors import InputError
from descheduler.planning.config import evictor
from descheduler.testing import ago, node, plan, pod
from tests.specs import EVICT, held, mounts, moves, taints, thing, too_old, volume

NODES = [node("a", 64000), node("b", 64000)]
DRAIN = [node("a", 64000, taints=["old"]), node("b", 64000)]
SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
FAILED = {"status": {"phase": "Failed"}}
RELUCTANT = {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}


def lifted(name):
    return {"podProtections": {"defaultDisabled": [name]}}


def added(name, **more):
    return {"podProtections": {"extraEnabled": [name], **more}}


def classes(name):
    return added("PodsWithPVC", config={"PodsWithPVC": {"protectedStorageClasses": [{"name": name}]}})


@pytest.mark.parametrize(
    ("traits", "keeps", "releases"),
    [
        (SCRATCH, {}, lifted("PodsWithLocalStorage")),
        (SCRATCH, {}, {"evictLocalStoragePods": True}),
        ({"owner": "DaemonSet"}, {}, lifted("DaemonSetPods")),
        ({"priority": 2_000_000_000}, {}, {"evictSystemCriticalPods": True}),
        ({"owner": None, **FAILED}, {}, lifted("FailedBarePods")),
        ({"volumes": mounts("data")}, {"ignorePvcPods": True}, {}),
        ({"volumes": mounts("data")}, classes("fast"), classes("slow")),
        ({"ready": False, "resourceClaims": [{}]}, added("PodsWithResourceClaims"), {}),
        ({}, {"ignorePodsWithoutPDB": True}, {}),
        ({"owner": "StatefulSet"}, added("StatefulSetPods"), {}),
        ({}, added("SingleReplicaPods"), {}),
        ({"priority": 10}, {"priorityThreshold": {"value": 10}}, {"priorityThreshold": {"value": 11}}),
        ({"priority": 10}, {"priorityThreshold": {"name": "ten"}, "evictSystemCriticalPods": True}, {}),
        ({}, {"labelSelector": {"matchLabels": {"app": "db"}}}, {"labelSelector": {"matchLabels": {"app": "web"}}}),
        (
            {},
            {"namespaceLabelSelector": {"matchLabels": {"team": "x"}}},
            {"namespaceLabelSelector": {"matchLabels": {"team": "y"}}},
        ),
        ({}, {"minReplicas": 2}, {"minReplicas": 1}),
        ({"age": 600}, {"minPodAge": "10m1s"}, {"minPodAge": "10m"}),
        (RELUCTANT, {"noEvictionPolicy": "Mandatory"}, {"noEvictionPolicy": "Preferred"}),
    ],
)
def test_each_protection_and_its_release(traits, keeps, releases):
    others = [
        *volume("data", storage_class="fast"),
        thing("PriorityClass", "ten", value=10),
        thing("Namespace", "default", metadata={"labels": {"team": "y"}}),
    ]
    objects = [*NODES, *others, pod("web", "a", **traits)]
    assert held(plan(too_old(**keeps), objects)) == {"web": "Protected"}
    assert list(moves(plan(too_old(**releases), objects))) == ["web"]


def test_the_evict_annotation_works_both_ways_but_never_on_a_terminating_pod():
    leaving = pod("leaving", "a", annotations={EVICT: "true"})
    leaving["metadata"]["deletionTimestamp"] = ago(0)
    mirror = pod("mirror", "a", annotations={"kubernetes.io/config.mirror": "x"})
    pods = [
        pod("bare", "a", owner=None),
        pod("willing", "a", owner=None, annotations={EVICT: ""}),
        pod("no", "a", annotations={EVICT: "false"}),
    ]
    assert list(moves(plan(too_old(), [*NODES, *pods, leaving, mirror]))) == ["willing"]


def test_an_unknown_priority_class_stops_the_run():
    with pytest.raises(InputError, match="'nope' was not found"):
        plan(too_old(priorityThreshold={"name": "nope"}), NODES)


def test_the_evictors_node_selector_narrows_destinations():
    objects = [*DRAIN, node("c", 1000, labels={"pool": "x"}), pod("web", "a")]
    assert held(plan(taints(nodeFit=True, nodeSelector="pool=x"), objects)) == {"web": "SchedulerWouldNotHelp"}


def test_the_policys_node_selector_narrows_sources():
    nodes = [node("a", labels={"x": "1"}), node("b", labels={"x": "2"}), node("c")]
    pods = [pod(f"on-{name}", name) for name in "abc"]
    assert list(moves(plan(too_old({"nodeSelector": "x"}), nodes + pods))) == ["on-a", "on-b"]
    assert list(moves(plan(too_old({"nodeSelector": "x=1"}), nodes + pods))) == ["on-a"]


@pytest.mark.parametrize("name", get_args(evictor._OffByDefault))
def test_every_protection_that_a_policy_may_add_is_applied(name):
    assert name in evictor.DefaultEvictor(pod_protections=evictor.Protections(extra_enabled=(name,))).protections
