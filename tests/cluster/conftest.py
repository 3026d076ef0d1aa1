import pytest

from tests.cluster.kubelets import Kubelets
from tests.cluster.plane import Plane
from tests.cluster.proxy import Proxy
from tests.cluster.stage import Stage

PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}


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
