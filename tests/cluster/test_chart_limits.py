"""What no admission policy can confine. SECURITY.md lists these, and must change if one of them stops holding."""

from tests.cluster.charts import answer_to
from tests.cluster.kubelets import pod_path
from tests.cluster.plane import wait_for
from tests.cluster.test_chart_surge_writes import HASH, mark, state

pytest_plugins = ["tests.cluster.charts"]


def test_a_release_to_a_wrong_uid_has_the_pod_collected_past_its_budget(stage, more_controllers, current_account):
    stage.nodes("a")
    stage.deployment("web")
    stage.rolled_out()
    stage.budget("web", 0)
    (pod,) = stage.pods()
    meta, path = pod["metadata"], pod_path(pod)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta["name"]}}
    assert "disruption budget" in answer_to(stage.plane, current_account, f"{path}/eviction", eviction, "POST")

    (owner,) = meta["ownerReferences"]
    note = mark(hash=meta["labels"][HASH], replicaSet=owner["name"], replicaSetUid=owner["uid"], podUid=meta["uid"])
    absent = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "d", "controller": True}
    assert (
        answer_to(stage.plane, current_account, path, {"metadata": state(meta["labels"][HASH], note, absent)})
        == "allowed"
    )
    wait_for("the garbage collector", lambda: meta["name"] not in stage.names("web"))


def test_any_pod_can_get_the_lowest_cost_or_a_nomination_or_lose_its_field_managers(stage, current_account):
    spec = {"containers": [{"name": "main", "image": "x"}], "schedulerName": "none"}
    path = pod_path(stage.plane.call("POST", f"{stage.core}/pods", {"metadata": {"name": "bare"}, "spec": spec}))
    for target, change in (
        (path, {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-2147483629"}}}),
        (f"{path}/status", {"status": {"nominatedNodeName": "any"}}),
        (path, {"metadata": {"managedFields": [{}]}}),
    ):
        assert answer_to(stage.plane, current_account, target, change) == "allowed"
    assert "managedFields" not in stage.plane.call("GET", path)["metadata"]
