"""Fixtures that render the Helm chart, and install it on the shared control plane.

Tests import helpers from here before they name it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import os
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml

from tests.cluster.plane import wait_for
from tests.specs import taints

CHART = "charts/descheduler"
SURGE_AND_DIRECT = {"deschedulerPolicy": taints({"pacing": {"surge": "WhenNeeded"}, "placement": {"direct": True}})}
_RBAC, _ADMISSION = "/apis/rbac.authorization.k8s.io/v1", "/apis/admissionregistration.k8s.io/v1"
_RIGHTS = {
    "ServiceAccount": "/api/v1/namespaces/kube-system/serviceaccounts",
    "ClusterRole": f"{_RBAC}/clusterroles",
    "ClusterRoleBinding": f"{_RBAC}/clusterrolebindings",
    "Role": f"{_RBAC}/namespaces/kube-system/roles",
    "RoleBinding": f"{_RBAC}/namespaces/kube-system/rolebindings",
    "ValidatingAdmissionPolicy": f"{_ADMISSION}/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": f"{_ADMISSION}/validatingadmissionpolicybindings",
}


@pytest.fixture
def helm(tool, tmp_path):
    def run(*arguments, values=None):
        (tmp_path / "values.json").write_text(json.dumps(values or {}))
        command = [tool("helm"), *map(str, arguments)]
        if values is not None:
            command += ["-f", tmp_path / "values.json"]
        homes = {f"HELM_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | homes | {"KUBECONFIG": os.devnull}, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout if arguments[0] == "template" else done.stdout + done.stderr

    return run


@pytest.fixture
def render(helm):
    def run(values, release="descheduler"):
        objects = filter(None, yaml.safe_load_all(helm("template", release, CHART, "-n", "ops", values=values)))
        return {(item["kind"], item["metadata"]["name"]): item for item in objects}

    return run


@pytest.fixture
def release(helm, stage):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    space = f"{stage.namespace}-ops"
    stage.plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space, "labels": labels}})
    where = ("-n", space, "--kubeconfig", stage.plane.admin_config)

    def install(values):
        assert "PodSecurity" not in helm("upgrade", "--install", "descheduler", CHART, *where, values=values)
        return space

    yield install
    helm("uninstall", "descheduler", *where)
    for path in ("/apis/batch/v1/namespaces/{}/cronjobs", "/apis/apps/v1/namespaces/{}/deployments"):
        assert stage.plane.items(path.format(space)) == []
    assert (
        stage.plane.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/descheduler", may_fail=True)["code"]
        == 404
    )
    stage.plane.call("DELETE", f"/apis/apps/v1/namespaces/{space}/replicasets")  # no garbage collector runs here
    wait_for(
        "its pods to go",
        lambda: not stage.plane.call("DELETE", f"/api/v1/namespaces/{space}/pods", {"gracePeriodSeconds": 0})["items"],
    )


def grants(objects):
    roles = [item for (kind, _), item in objects.items() if kind in ("Role", "ClusterRole")]
    return {
        (resource, verb)
        for role in roles
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def account_token(stage, space):
    return stage.plane.call("POST", f"/api/v1/namespaces/{space}/serviceaccounts/descheduler/token", {"spec": {}})[
        "status"
    ]["token"]


def answer_to(plane, kubeconfig, path, change, method="PATCH"):
    """Either "allowed", "refused" by a rule of the chart's admission policies, or the API server's message."""
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    connection = plane.connect()
    connection.request(method, path, json.dumps(change), plane.headers(method) | {"Authorization": f"Bearer {token}"})
    reply = connection.getresponse()
    message = json.load(reply).get("message", "")
    connection.close()
    if reply.status < 300:
        return "allowed"
    return "refused" if reply.status == 403 and "denied request" in message and "may " in message else message


@pytest.fixture
def current_account(stage, helm):
    """A kubeconfig with the rights that the chart gives for surge and direct, in kube-system."""
    text = helm("template", "descheduler", CHART, "-n", "kube-system", values=SURGE_AND_DIRECT)
    with _account(stage.plane, text) as kubeconfig:
        yield kubeconfig


@pytest.fixture
def guard_chart(stage, helm):
    """The `token` of an account with the rights that the chart gives a guard, and the chart's `objects` by kind."""
    values = {"kind": "Deployment", "deschedulerPolicy": {"drains": {"guard": True}}}
    text, objects = helm("template", "descheduler", CHART, "-n", "kube-system", values=values), {}
    for item in filter(None, yaml.safe_load_all(text)):
        objects.setdefault(item["kind"], []).append(item)
    with _account(stage.plane, text) as kubeconfig:
        yield SimpleNamespace(objects=objects, token=json.loads(kubeconfig.read_text())["users"][0]["user"]["token"])


@contextmanager
def _account(plane, manifests):
    rights = [item for item in yaml.safe_load_all(manifests) if item and item["kind"] in _RIGHTS]
    policies = [item["spec"] for item in rights if item["kind"] == "ValidatingAdmissionPolicy"]
    confined = {policy["matchConstraints"]["resourceRules"][0]["resources"][0] for policy in policies}
    # Neither probe can be scheduled or scheduled to.
    idle = {"containers": [{"name": "main", "image": "x"}], "schedulerName": "none"}
    probes = {
        "pods": ("/api/v1/namespaces/kube-system/pods", idle),
        "nodes": ("/api/v1/nodes", {"unschedulable": True}),
    }
    made = []

    def create(path, item):
        made.append(f"{path}/{plane.call('POST', path, item)['metadata']['name']}")

    def await_answer(kubeconfig, wanted):
        """The API server loads and drops policies about once a second."""
        for path, spec in (probes[resource] for resource in confined):
            plane.call("POST", path, {"metadata": {"name": "probe"}, "spec": spec})
            try:
                asked = (plane, kubeconfig, f"{path}/probe?dryRun=All", {"metadata": {"labels": {"probe": "x"}}})
                wait_for(f"a new label to be {wanted}", lambda asked=asked: answer_to(*asked) == wanted)
            finally:
                plane.call("DELETE", f"{path}/probe")

    try:
        for item in rights:
            create(_RIGHTS[item["kind"]], item)
        token = plane.call("POST", f"{_RIGHTS['ServiceAccount']}/descheduler/token", {"spec": {}})["status"]["token"]
        kubeconfig = plane.kubeconfig("account", {"token": token})
        await_answer(kubeconfig, "refused")
        yield kubeconfig
        # Otherwise the next test could take this policy for its own.
        for path in [path for path in made if path.startswith(_ADMISSION)]:
            plane.call("DELETE", path)
        await_answer(kubeconfig, "allowed")
    finally:
        for path in made:
            plane.call("DELETE", path, may_fail=True)
