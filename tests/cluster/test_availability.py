"""A move has succeeded only when its replacement is available. A failure is named, and stops the damage."""

import pytest

from descheduler.testing import node
from tests.cluster.plane import wait_for
from tests.cluster.proxy import kill_after
from tests.cluster.statuses import CRASH, MESSAGES, NO_IMAGE
from tests.specs import taints

QUICK = {"pacing": {"waveTimeout": "2s"}}
RBAC = "/apis/rbac.authorization.k8s.io/v1"
# A role for plain evictions: an API group, its resources and the verbs.
SMALL_ROLE = [
    ("", "nodes", "list watch"),
    ("", "pods", "get list watch"),
    ("policy", "poddisruptionbudgets", "get list watch"),
    ("", "namespaces services replicationcontrollers persistentvolumeclaims persistentvolumes", "list watch"),
    ("apps", "replicasets statefulsets", "list watch"),
    ("batch", "jobs", "list watch"),
    ("storage.k8s.io", "storageclasses csinodes volumeattachments", "list watch"),
    ("", "pods/eviction", "create"),
    ("events.k8s.io", "events", "create"),
]


def failure_events(stage):
    events = [event for event in stage.events() if event["reason"] == "ReplacementFailed"]
    assert {event["type"] for event in events} == {"Warning"}
    assert sum(move.outcome == "Failed" and bool(move.cause) for move in stage.told_by_events().moves) == len(events)
    return {event["regarding"]["name"]: event["note"] for event in events}


def test_a_crash_and_a_missing_image_are_named_and_stop_only_their_workloads(stage):
    fates = {"crashes": CRASH, "pulls": NO_IMAGE}
    for app in (*fates, "sound"):
        stage.nodes(node(f"{app}-old", taints=["old"], labels={"pool": app}), node(f"{app}-new", labels={"pool": app}))
        stage.app(app, [f"{app}-old"] * 2, nodeSelector={"pool": app})
    stage.kubelets.fates |= fates
    run = stage.run(taints() | {"pacing": {"waveTimeout": "10s"}}, code=1)  # a pull fails only when the wait ends
    assert sorted(run.evicted) == ["crashes-0", "pulls-0", "sound-0", "sound-1"]
    assert run.held == {"crashes-1": "Backoff", "pulls-1": "Backoff"} and stage.went_down() == set()
    for app, fate in fates.items():
        words = f"{fate}: {MESSAGES[fate]}"
        assert (run.rows[app]["outcome"], run.rows[app]["cause"]) == ("Failed", words)
        assert words in failure_events(stage)[app]


def test_refused_creation_is_named_for_a_replica_set_and_a_stateful_set(stage):
    stage.nodes(node("old", taints=["old"]), "new")
    stage.prove("new")
    stage.app("web", ["old"] * 2)
    stage.app("db", ["old"] * 2, kind="StatefulSet")
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    stage.plane.call("PATCH", stage.core, {"metadata": {"labels": labels}})
    run = stage.run(taints(), code=1)
    assert sorted(run.rows) == ["db", "web"] and len(run.evicted) == 2 and stage.went_down() == set()
    for app, row in run.rows.items():
        assert row["cause"].startswith("FailedCreate") and "violates PodSecurity" in row["cause"]
        assert "violates PodSecurity" in failure_events(stage)[app]
    stage.run(taints())  # with no state, the missing replicas alone hold it back
    assert len(stage.evictions()) == 2


def test_a_node_that_fails_pods_costs_two_spare_ones_and_is_avoided_by_later_runs(stage):
    stage.nodes(node("old", 8000, taints=["old"]), node("broken", 8000))
    stage.app("alone", ["old"], 100)
    for app in ("one", "two", "three"):
        stage.app(app, ["old"] * 2, 100)
    stage.kubelets.fates["broken"] = CRASH
    first = stage.run(taints(), stage.state_flag, code=1)
    assert len(first.rows) == len(first.evicted) == 2 and "alone" not in first.rows
    second = stage.run(taints(), stage.state_flag)
    assert second.evicted == [] and second.held["alone-0"] == "Backoff"
    assert "broken" in next(skip["detail"] for skip in second.report["skipped"] if skip["pod"] == "alone-0")
    assert stage.went_down() == set()


@pytest.mark.parametrize("end", ["kill", pytest.param("timeout", marks=pytest.mark.trial)])
def test_a_workload_that_was_taken_down_counts_until_it_is_back(stage, proxy, end):
    stage.nodes(node("old", taints=["old"]), "new")
    stage.prove("new")
    for app in "abc":
        stage.app(app, ["old"])
    stage.kubelets.never_start.add("a")
    runs = []
    if end == "kill":
        proxy.inject("POST .*/eviction", kill_after(runs), times=1)
    runs.append(stage.start(taints(QUICK), stage.state_flag, kubeconfig=proxy.kubeconfig))
    assert runs[0].code == (-9 if end == "kill" else 0)
    second = stage.run(taints(), stage.state_flag)
    assert (second.evicted, second.held) == ([], {"b-0": "Downtime", "c-0": "Downtime"})
    stage.kubelets.never_start.clear()
    stage.settle()
    assert stage.run(taints(), stage.state_flag).evicted == ["b-0", "c-0"]
    assert stage.kubelets.most_down[stage.namespace] == 1


def test_a_slow_starter_that_fails_later_is_reported_by_the_next_run_and_only_once(drain):
    drain.kubelets.never_start.add("web")
    first = drain.run(taints(QUICK), drain.state_flag)
    assert first.evicted == ["web-0"] and "is still starting" in first.warnings
    (starter,) = [item for item in drain.pods("web") if item["spec"]["nodeName"] != "old"]
    drain.kubelets.set_status(starter, CRASH)
    second = drain.run(taints(), drain.state_flag, code=1)
    assert second.evicted == [] and starter["metadata"]["name"] in second.warnings and CRASH in second.warnings
    assert CRASH in failure_events(drain)["web"]
    assert drain.run(taints(), drain.state_flag).held == {"web-1": "Backoff", "web-2": "Backoff"}


@pytest.mark.trial
def test_a_pod_that_is_ready_and_crashes_within_min_ready_seconds_is_a_failure(stage):
    stage.nodes("old")
    stage.deployment("web", 4, more={"minReadySeconds": 4})
    stage.rolled_out()
    stage.nodes("new")
    stage.taint("old")
    run = stage.start(taints())

    def ready_replacement():
        running = (item for item in stage.pods("web") if item["status"]["phase"] == "Running")
        return next((item for item in running if item["spec"]["nodeName"] == "new"), None)

    stage.kubelets.set_status(wait_for("the replacement", ready_replacement), CRASH)
    assert (run.code, len(run.evicted), run.rows["web"]["outcome"]) == (1, 1, "Failed")


@pytest.mark.trial
def test_a_full_quota_lets_a_pod_move_and_an_overdrawn_one_does_not(stage, more_controllers):
    def limit_pods_to(count):
        path = f"{stage.core}/resourcequotas"
        stage.plane.call("DELETE", path)
        stage.plane.call("POST", path, {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": count}}})
        wait_for("the quota's status", lambda: stage.plane.items(path)[0]["status"].get("used") == {"pods": "2"})

    stage.nodes(node("old", taints=["old"]), "new")
    stage.app("web", ["old"] * 2)
    limit_pods_to("1")
    assert stage.run(taints()).held == {"web-0": "ReplacementRefused", "web-1": "ReplacementRefused"}
    limit_pods_to("2")
    assert stage.run(taints()).evicted == ["web-0", "web-1"]
    assert stage.placement("web") == ["new", "new"] and stage.went_down() == set()


def test_under_a_small_role_the_run_goes_on_and_says_what_it_cannot_do(stage):
    user = stage.namespace
    rules = [
        {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
        for group, resources, verbs in SMALL_ROLE
    ]
    binding = {"roleRef": {"kind": "ClusterRole", "name": user}, "subjects": [{"kind": "User", "name": user}]}
    stage.plane.call("POST", f"{RBAC}/clusterroles", {"metadata": {"name": user}, "rules": rules})
    stage.plane.call("POST", f"{RBAC}/clusterrolebindings", {"metadata": {"name": user}, **binding})
    kubeconfig = stage.plane.kubeconfig(user, {"token": stage.plane.tokens["descheduler"], "as": user})
    stage.nodes("old")
    stage.deployment("web")
    stage.app("db", ["old"] * 2, kind="StatefulSet")
    stage.rolled_out()
    stage.nodes("new")
    stage.taint("old")
    wishes = taints({"pacing": {"surge": "WhenNeeded"}, "placement": {"direct": True}})
    run = stage.run(wishes, kubeconfig=kubeconfig)
    assert (stage.placement("web"), stage.placement("db")) == (["new"], ["new", "new"])
    assert (run.rows["web"]["surge"], run.rows["web"]["downtime"]) == (False, True)
    for words in ("pacing.surge is off", "placement.direct is off", "resourcequotas"):
        assert words in run.warnings
    assert "missing permission: list events" in run.log
    assert {entry["responseStatus"]["code"] for entry in stage.writes()} == {201}
