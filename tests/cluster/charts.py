"""Fixtures that render the Helm chart, and install it on the shared control plane.

Tests import helpers from here before they name it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import os
import subprocess

import pytest
import yaml

from tests.cluster.plane import wait_for

CHART = "charts/descheduler"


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
