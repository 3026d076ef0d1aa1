"""A policy with none of our keys, on a real control plane: under the chart's role, and under the Go chart's."""

import pytest

from descheduler.model.pod import NO_MOVES
from descheduler.testing import policy
from tests.cluster.charts import account_token, answer_to
from tests.cluster.plane import wait_for
from tests.specs import LOW, taints

pytest_plugins = ["tests.cluster.charts"]
FROM_GO = {key: value for key, value in policy(LowNodeUtilization=LOW).items() if key != "pacing"}
RBAC = "/apis/rbac.authorization.k8s.io/v1"
READ = ["get", "list", "watch"]
GO_CHARTS_RULES = [
    {"apiGroups": [""], "resources": ["nodes", "namespaces", "pods", "persistentvolumeclaims"], "verbs": READ},
    {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": READ},
    {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]},
]


@pytest.fixture
def busy(stage, endpoints, release):
    """An only replica on a busy node. Returns the kubeconfig of the chart's account."""
    token = account_token(stage, release({"deschedulerPolicy": FROM_GO}))
    stage.nodes("old")
    stage.deployment("web", cpu=500)
    stage.app("ballast", ["old"], 1800, kind=None)
    stage.rolled_out()
    stage.kubelets.set_status(stage.pods("web")[0], age=3600)
    stage.nodes("new")
    stage.prove("new")
    endpoints.await_all()
    return stage.plane.kubeconfig("account", {"token": token})


def await_answer(stage, kubeconfig, wanted):
    probe = f"{stage.core}/pods/ballast-0?dryRun=All", {"metadata": {"labels": {"probe": "x"}}}
    wait_for(f"a patch to be {wanted}", lambda: wanted in answer_to(stage.plane, kubeconfig, *probe))


def test_under_the_charts_role_an_only_replica_surges_and_its_traffic_stops_first(stage, endpoints, busy):
    await_answer(stage, busy, "refused")
    run = stage.run(FROM_GO, kubeconfig=busy)
    assert [(row["surge"], row["stopsTraffic"], row["actualNode"]) for row in run.rows.values()] == [
        (True, True, "new")
    ]
    assert (run.warnings, endpoints.gaps()) == ("", set())
    stage.assert_tidy()


def test_under_the_go_charts_role_it_stays_and_the_plan_says_why(stage, busy):
    role = f"{RBAC}/clusterroles/descheduler"
    stage.plane.call("PATCH", role, {"rules": GO_CHARTS_RULES})
    await_answer(stage, busy, "cannot patch")
    run = stage.run(FROM_GO, kubeconfig=busy)
    (row,) = [each for each in run.report["skipped"] if each["pod"].startswith("web")]
    assert (run.evicted, row["code"]) == ([], "Downtime") and "patch pods" in row["detail"]


def test_no_moves_on_a_deployment_holds_until_it_is_removed_although_its_replica_set_keeps_a_copy(stage):
    def annotate(text):
        stage.plane.call("PATCH", f"{stage.apps}/deployments/web", {"metadata": {"annotations": {NO_MOVES: text}}})

    def copies():
        return [
            each["metadata"]["annotations"].get(NO_MOVES) for each in stage.plane.items(f"{stage.apps}/replicasets")
        ]

    stage.nodes("old")
    stage.deployment("web")
    stage.rolled_out()
    stage.nodes("new")
    stage.taint("old")
    annotate("@daily 24h")
    wait_for("the copy", lambda: copies() == ["@daily 24h"])
    assert list(stage.run(taints(), "--dry-run").held.values()) == ["OptedOut"]
    annotate(None)
    stage.rolled_out()
    assert (stage.run(taints(), "--dry-run").evicted, copies()) == (stage.names("web"), ["@daily 24h"])
