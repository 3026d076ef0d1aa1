"""Workflows, gangs, operators' pods and virtual machines: which may move, and why the others stay."""

import pytest

from descheduler.testing import budget, node, plan, pod, policy, replicas
from tests.specs import EVICT, LOW, STEER, ballast, held, mounts, moves, taints, thing, too_old, volume, why

RETIRED = [node("a", taints=["old"]), node("b")]
HOST_PATH = [{"name": "dev", "hostPath": {"path": "/dev"}}]
NOTE = "descheduler.alpha.kubernetes.io/"


def owned(made, version, kind, *, controller=True):
    made["metadata"]["ownerReferences"][0] |= {"apiVersion": version, "kind": kind, "controller": controller}
    return made


def custom(name="it", on="a", **more):
    return owned(pod(name, on, **more), "example.test/v1", "Thing")


@pytest.mark.parametrize(
    ("made", "code", "said"),
    [
        (custom(restartPolicy="Never"), "NoReplacement", "restartPolicy Never"),
        (custom(restartPolicy="OnFailure"), "NoReplacement", "its Thing may not start it again"),
        (owned(pod("it", "a", restartPolicy="Never"), "batch.volcano.sh/v1alpha1", "Job"), "NoReplacement", "once"),
        (owned(pod("it", "a"), "v1", "ConfigMap"), "NoReplacement", "makes no pods"),
        (owned(pod("it", "a"), "example.test/v1", "Thing", controller=False), "NoReplacement", "no controller"),
        (pod("it", "a", annotations={"scheduling.k8s.io/group-name": "g"}), "PodGroup", "group-name"),
        (pod("it", "a", labels={"leaderworkerset.sigs.k8s.io/group-key": "g"}), "PodGroup", "group-key"),
        (pod("it", "a", labels={"jobset.sigs.k8s.io/jobset-name": "g"}), "PodGroup", "jobset-name"),
        (pod("it", "a", schedulingGroup={"podGroupName": "g"}), "PodGroup", "schedulingGroup"),
        (custom(labels={"example.test/node": "a"}), "BoundToNode", "example.test/node"),
        (custom(app="agent-a"), "BoundToNode", "named after"),
        (custom(app="agent-a-x7k"), "BoundToNode", "named after"),
        (custom(volumes=HOST_PATH), "BoundToNode", "hostPath"),
        (pod("it", "a", schedulerName="fargate-scheduler"), "BoundToNode", "made for it"),
        (pod("it", "a", evictionResponders=[{"name": "example.test/x"}]), "OptedOut", "evictionResponders"),
    ],
)
def test_a_pod_that_an_eviction_would_not_move_stays_unless_it_is_annotated(made, code, said):
    rules = taints(evictLocalStoragePods=True)
    report = plan(rules, [*RETIRED, made, pod("web", "a")])
    assert (moves(report), held(report)) == ({"web": "b"}, {"it": code})
    assert said in why(report, "it")
    willing = made | {"metadata": made["metadata"] | {"annotations": made["metadata"]["annotations"] | {EVICT: ""}}}
    assert moves(plan(rules, [*RETIRED, willing])) == {"it": "b"}


@pytest.mark.parametrize("controller", [True, False])
def test_replicas_of_an_operator_move(controller):
    members = [owned(each, "example.test/v1", "Cluster", controller=controller) for each in replicas("db", "ab")]
    assert moves(plan(taints(), RETIRED + members)) == {"db-0": "b"}


def test_a_pod_that_asks_to_finish_stays():
    asking = pod("it", "a", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "on-completion"})
    assert "on-completion" in why(plan(taints(), [*RETIRED, asking]), "it")


def test_a_removal_still_takes_what_the_policy_names():
    full = [node("f", 500, taints=["fargate"], allocatable={"pods": "1"}), node("b", 500)]
    pods = [custom("step", "b", restartPolicy="Never"), pod("dns", "f", schedulerName="fargate-scheduler")]
    assert sorted(moves(plan(too_old(), full + pods))) == ["dns", "step"]


def test_host_paths_can_be_protected_without_empty_dirs():
    rules = taints(podProtections={"defaultDisabled": ["PodsWithLocalStorage"], "extraEnabled": ["PodsWithHostPath"]})
    meshed = pod("meshed", "a", volumes=[{"name": "envoy", "emptyDir": {}}])
    report = plan(rules, [*RETIRED, meshed, pod("local", "a", volumes=HOST_PATH)])
    assert (moves(report), held(report)) == ({"meshed": "b"}, {"local": "Protected"})


def test_the_cheapest_pod_that_mends_the_node_goes():
    job = pod("a-job", "a", 1000, owner="Job", restartPolicy="Never")
    only = pod("an-only-replica", "a", 1000)
    cluster = [*(node(name, 10000) for name in "abc"), thing("Job", "a-job", spec={"backoffLimit": 6})]
    rules = policy(LowNodeUtilization=LOW)
    assert list(moves(plan(rules, [*cluster, ballast("a", 3000), job, only, *replicas("web", "ac", 1000)]))) == [
        "web-0"
    ]
    assert list(moves(plan(rules, [*cluster, ballast("a", 4000), job, only]))) == ["a-job"]


def machine(name, on, *, vm=None, leaving=False, cpu=2000):
    notes = {NOTE + "request-evict-only": ""} | ({NOTE + "eviction-in-progress": ""} if leaving else {})
    made = pod(name, on, cpu, app=vm, annotations=notes, restartPolicy="Never")
    return owned(made, "kubevirt.io/v1", "VirtualMachineInstance")


HOSTS = [node("a", 10000), node("b", 10000)]
BALANCE = policy({"pacing": {"allowDowntime": False}}, LowNodeUtilization=LOW)


def test_a_machine_is_migrated_without_downtime_and_despite_its_own_budget():
    machines = [machine(f"vm{i}", "a") for i in range(3)]
    report = plan(BALANCE, HOSTS + machines + [budget(f"vm{i}", 0, 1) for i in range(3)])
    assert moves(report) == {"vm0": "b"}


def test_a_budget_over_several_machines_holds():
    shared = budget("any", 0, 3)
    shared["spec"]["selector"] = {}
    report = plan(BALANCE, [*HOSTS, shared, *(machine(f"vm{i}", "a") for i in range(3))])
    assert set(held(report).values()) == {"DisruptionBudget"} and not report.evictions


@pytest.mark.parametrize("target", [[], [machine("vm0-target", "b", vm="vm0")]])
def test_a_machine_that_is_leaving_relieves_its_node_and_fills_another(target):
    machines = [machine("vm0", "a", leaving=True), machine("vm1", "a"), machine("vm2", "a"), *target]
    report = plan(BALANCE, HOSTS + machines)
    assert not report.evictions
    assert [row.after.cpu for row in report.nodes] == [40, 20]


def test_neither_pod_of_a_migration_is_asked_again():
    both = [machine("source", "a", vm="vm"), machine("target", "b", vm="vm")]
    assert held(plan(too_old(), HOSTS + both)) == {"source": "AlreadyEvicted", "target": "AlreadyEvicted"}


def test_a_machine_never_returns_to_its_node():
    assert moves(plan(too_old(), [*HOSTS, ballast("b", 5000), machine("vm", "a")])) == {"vm": "b"}
    assert held(plan(too_old(), [*HOSTS, ballast("b", 9000), machine("vm", "a")]))["vm"] == "NoFit"


def test_a_twin_in_another_namespace_takes_its_own_room():
    objects = [node("a", taints=["old"]), node("b", zone="b"), pod("web", "a", 3000)]
    for namespace, zone in (("first", "gone"), ("second", "b")):
        claim, disk = volume(f"disk-{namespace}", zone=zone)
        claim["metadata"] |= {"name": "data", "namespace": namespace}
        objects += [claim, disk, pod("db", None, 3000, namespace=namespace, volumes=mounts("data"))]
    assert held(plan(taints(), objects)) == {"web": "NoFit"}


def test_steering_beside_karpenter_is_warned_of():
    def warned(top, labels):
        return any("Karpenter" in text for text in plan(taints(top), [node("a", labels=labels), node("b")]).warnings)

    pool = {"karpenter.sh/nodepool": "general"}
    assert warned(STEER, pool) and not warned(None, pool) and not warned(STEER, {})
