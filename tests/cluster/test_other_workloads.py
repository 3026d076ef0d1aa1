"""Clean-up without a kubelet, machines, affinity and a profile's dry run, against the real control plane."""

from descheduler.testing import node, pod, policy
from tests.cluster.plane import wait_for
from tests.cluster.proxy import refusal
from tests.specs import beside, taints

EVACUATING = 'admission webhook "x" denied the request: Eviction triggered evacuation of VMI'


def test_pods_stuck_on_a_dead_node_or_on_none_are_removed(stage):
    stage.nodes("only", node("dead", ready=False))
    stage.app("web", ["only"])
    stage.app("huge", [None], 9000)
    stage.kubelets.never_start.add("stuck")
    stuck = pod("stuck", "dead", namespace=stage.namespace, owner=None)
    stuck["metadata"] = {"name": "stuck", "labels": {"app": "stuck"}, "finalizers": ["example.test/no-kubelet"]}
    stuck["metadata"]["annotations"] = {"descheduler.alpha.kubernetes.io/evict": ""}
    stage.plane.call("POST", f"{stage.core}/pods", stuck)
    try:
        run = stage.run(policy({"pacing": {"waveTimeout": "10m"}}, PodLifeTime={"states": ["Pending"]}))
    finally:
        stage.plane.call("PATCH", f"{stage.core}/pods/stuck", {"metadata": {"finalizers": None}})
    assert sorted(stage.evictions()) == [("huge-0", 201), ("stuck", 201)]
    assert {row["pod"]: row["node"] for row in run.report["evictions"]} == {"huge-0": "", "stuck": "dead"}


def test_a_machine_is_asked_despite_its_own_budget(stage, proxy):
    stage.nodes(node("old", taints=["old"]), "new")
    notes = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}
    stage.app("vm", ["old"], kind=None, annotations=notes, restartPolicy="Never")
    owner = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": "vm", "uid": "vm"}
    stage.plane.call(
        "PATCH", f"{stage.core}/pods/vm-0", {"metadata": {"ownerReferences": [owner | {"controller": True}]}}
    )
    spec = {"selector": {"matchLabels": {"app": "vm"}}, "minAvailable": 1}
    stage.plane.call("POST", stage.budgets, {"metadata": {"name": "its-own"}, "spec": spec})
    wait_for("its status", lambda: stage.plane.call("GET", f"{stage.budgets}/its-own")["status"]["currentHealthy"])
    proxy.inject("vm-0/eviction", refusal(429, EVACUATING))
    (row,) = stage.run(taints(), kubeconfig=proxy.kubeconfig).report["evictions"]
    assert (row["outcome"], row["expectedNodes"], row["downtime"]) == ("InBackground", ["new"], False)


def test_a_pod_follows_its_partner_while_a_profile_in_dry_run_only_reports(stage):
    stage.nodes(node("old", taints=["old"]), "a", "b")
    stage.app("cache", ["b"])
    stage.app("web", ["a"], affinity=beside("cache"))
    stage.app("legacy", ["old"])
    rules = policy(RemovePodsViolatingInterPodAffinity={})
    rules["profiles"].append(taints()["profiles"][0] | {"name": "trial", "dryRun": True})
    run = stage.run(rules)
    assert stage.evictions() == [("web-0", 201)] and stage.placement("web") == ["b"]
    assert [row["pod"] for row in run.report["dryRunEvictions"]] == ["legacy-0"]
