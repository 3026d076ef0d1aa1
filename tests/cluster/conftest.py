import os

import pytest

from tests.cluster.endpoints import Endpoints
from tests.cluster.kubelets import Kubelets
from tests.cluster.plane import Plane, wait_for
from tests.cluster.proxy import Proxy
from tests.cluster.stage import Stage

PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("TRIALS"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("trial")])
        items[:] = [item for item in items if not item.get_closest_marker("trial")]


@pytest.fixture(scope="session")
def new_plane(tool, tmp_path_factory):
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        tool(name)
    return lambda *flags: Plane(tmp_path_factory.mktemp("plane"), *flags)


@pytest.fixture(scope="session")
def plane(new_plane):
    with new_plane() as plane:
        plane.start_controllers()
        plane.start_scheduler(
            [{"schedulerName": "default-scheduler"}, {"schedulerName": "packer", "pluginConfig": [PACKING]}]
        )
        yield plane


@pytest.fixture(scope="module")
def more_controllers(plane):
    """Only for the modules that ask, since the garbage collector would delete others' pods with made-up owners."""
    plane.start_controllers("endpointslice,garbagecollector,resourcequota", name="more-controllers")
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}
    path = "/api/v1/namespaces/default/configmaps"
    made = plane.call("POST", path, {"metadata": {"generateName": "garbage-", "ownerReferences": [owner]}})
    garbage = f"{path}/{made['metadata']['name']}"
    wait_for("the garbage collector", lambda: plane.call("GET", garbage, may_fail=True).get("code") == 404, 90)
    yield
    plane.stop("more-controllers")


@pytest.fixture(scope="session")
def kubelets(plane):
    kubelets = Kubelets(plane)
    yield kubelets
    kubelets.running = False


@pytest.fixture
def stage(plane, kubelets, tmp_path):
    stage = Stage(plane, kubelets, tmp_path)
    yield stage
    stage.clear()


@pytest.fixture
def endpoints(stage, more_controllers):
    with Endpoints(stage) as endpoints:
        yield endpoints


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
def drain(stage):
    """Three replicas on a node that has just been tainted, and room for them on two others."""
    stage.nodes("old", "new1", "new2")
    stage.app("web", ["old"] * 3)
    stage.taint("old")
    return stage
