"""`history` and `explain` for users who are no admins, after a real move."""

import json

from tests.cluster.plane import wait_for
from tests.specs import taints

pytest_plugins = ["tests.cluster.charts"]
RBAC = "/apis/rbac.authorization.k8s.io/v1"
# The part of the built-in role `view` that matters here. No controller aggregates that role on this control plane.
VIEW = {
    "": ["pods", "events", "services", "configmaps", "namespaces", "persistentvolumeclaims", "resourcequotas"],
    "apps": ["deployments", "replicasets", "statefulsets"],
    "batch": ["jobs"],
    "policy": ["poddisruptionbudgets"],
}


def asking_as(stage, group):
    user = {"token": stage.plane.tokens["admin"], "as": "dana", "as-groups": [group]}
    kubeconfig = stage.plane.kubeconfig(group.replace(":", "-"), user)  # a colon separates paths

    def ask(*words, code=0):
        run = stage.spawn(stage.command(*words, "-o", "json", "--client-connection-qps=-1", kubeconfig=kubeconfig))
        assert run.code == code
        return run.log if code else json.loads(run.output)

    return ask


def move_web(stage, *flags):
    """Moves the Deployment's pod from old to new, and returns the names of the old pod and the new one."""
    stage.nodes("old")
    stage.deployment("web")
    stage.rolled_out()
    (old,) = stage.names("web")
    stage.nodes("new")
    stage.taint("old")
    assert stage.run(taints(), *flags).evicted == [old]
    stage.rolled_out()
    return old, stage.names("web")[0]


def evictions(history):
    return [(row["pod"], row["node"], row["actualNode"]) for run in history["runs"] for row in run["evictions"]]


def test_with_rights_in_one_namespace_history_and_explain_answer_for_the_teams_deployment(stage):
    old, new = move_web(stage)
    stage.budget("web", 0)
    rules = [{"apiGroups": [group], "resources": kinds, "verbs": ["get", "list"]} for group, kinds in VIEW.items()]
    binding = {"roleRef": {"kind": "Role", "name": "view"}, "subjects": [{"kind": "Group", "name": "team"}]}
    for plural, body in (("roles", {"rules": rules}), ("rolebindings", binding)):
        stage.plane.call("POST", f"{RBAC}/namespaces/{stage.namespace}/{plural}", {"metadata": {"name": "view"}} | body)
    wait_for("the owner's Event", lambda: any(e["regarding"]["kind"] == "Deployment" for e in stage.events()))
    ask, where = asking_as(stage, "team"), ("-n", stage.namespace)

    history = ask("history", "deployment/web", *where)
    assert evictions(history) == [(old, "old", "new")] and history["fromEvents"]
    assert "no permission" in history["missing"][0] and history["runs"][0]["evictions"][0]["downtimeSeconds"] is None
    assert evictions(ask("history", f"{stage.namespace}/{old}")) == [(old, "old", "new")]
    assert f"did you mean {stage.namespace}/Deployment/web?" in ask("history", "deployment/wep", *where, code=1)

    found = ask("explain", "deployment/web", *where)
    (pod,) = found["pods"]
    assert (pod["pod"], pod["node"], pod["evicted"]) == (new, "new", None)
    assert pod["grounds"].startswith("DisruptionBudget: PodDisruptionBudget web")
    assert "list nodes" in "".join(found["missing"]) and found["missing"][0].startswith("the policy")
    assert f"evicted {old} from old to new" in ask("explain", old, *where)["notes"][0]
    assert "name your namespace with -n" in ask("explain", "deployment/web", code=1)


def test_the_charts_readers_get_whole_answers_and_can_do_nothing_else(stage, release):
    policy = {"profiles": taints()["profiles"]}
    space = release({"suspend": True, "deschedulerPolicy": policy, "readers": {"groups": ["on-call"]}})
    state = f"--state-configmap={space}/descheduler-state"
    old, new = move_web(stage, state)
    ask = asking_as(stage, "on-call")

    def only_in_events(history):  # other tests have left Events too
        return [row for row in history["onlyInEvents"] if row["namespace"] == stage.namespace]

    for subject in ("deployment/web", "node/old", "new", old, new):
        history = ask("history", subject, state)
        assert (evictions(history), only_in_events(history), history["missing"]) == ([(old, "old", "new")], [], [])
    assert "there is no node olde" in ask("history", "node/olde", state, code=1)
    found = ask("explain", new, state)
    assert (found["verdict"], found["missing"]) == ("It stays.", []) and "permission" not in str(found["warnings"])
    assert found["sources"][0] == f"the policy in the ConfigMap {space}/descheduler"
    assert [view["strategy"] for view in found["strategies"]] == ["RemovePodsViolatingNodeTaints"]
    # Whoever may list ConfigMaps needs no flag, since the labels lead to the installation.
    assert asking_as(stage, "system:masters")("explain", new)["sources"] == found["sources"]
    assert "--namespace" in found["notes"][-1]

    # A drain writes no state.
    stage.nodes("third")
    assert stage.spawn(stage.command("drain", "new", "--yes", "--min-ready-seconds=0", "--traffic-grace=0s")).code == 0
    for subject in ("deployment/web", "node/new", new):
        drained = only_in_events(ask("history", subject, state))
        assert [(row["pod"], row["node"], row["downtimeSeconds"]) for row in drained] == [(new, "new", None)]
    assert f"Drain evicted {new} from new" in ask("explain", new, state)["notes"][0]

    def may(group, verb, resource, **more):
        asked = {"groups": [group], "resourceAttributes": {"verb": verb, "resource": resource, **more}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return stage.plane.call("POST", path, {"spec": asked})["status"]["allowed"]

    saved = {"namespace": space, "name": "descheduler-state"}
    assert may("on-call", "get", "configmaps", **saved) and not may("others", "get", "configmaps", **saved)
    assert not may("on-call", "update", "configmaps", **saved) and not may("on-call", "list", "configmaps")
    assert not may("on-call", "list", "secrets") and not may("on-call", "create", "pods", subresource="eviction")
