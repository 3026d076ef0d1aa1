"""Each difference between Kubernetes versions, on both sides of the version that brought it."""

import numpy as np
import pytest

from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.versions import version_of
from descheduler.simulation.scheduler import scores
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.feasible import FeasibleNodes
from descheduler.simulation.scheduler.profile import SchedulerProfile
from descheduler.testing import node, plan, pod, replicas
from tests.specs import ZONE, ballast, held, mounts, moves, taints, thing, volume, why
from tests.unit.objects import snapshot_of, under

OLD = node("old", taints=["old"])


def leaving(version, *objects):
    return plan(taints(), under(version, OLD, *objects))


def asking(name="main", **requests):
    return {"name": name, "image": "web:1", "resources": {"requests": requests}}


def score(plugin, version, *objects):
    cluster = Cluster(snapshot_of(*under(version, *objects)))
    values = plugin(
        SchedulingCycle(cluster, cluster.pods[-1], SchedulerProfile()),
        FeasibleNodes(cluster.nodes, np.arange(len(cluster.nodes))),
    )
    return None if values is None else values.tolist()


def test_the_stated_version_comes_before_the_newest_kubelet():
    snapshot = snapshot_of(*under("v1.9.9", node("a")), *under("v1.33.1-gke.100", node("b")), *under("?", node("c")))
    assert str(version_of(snapshot)) == "1.33"
    snapshot.version = "v1.36.2+k3s1"
    assert str(version_of(snapshot)) == "1.36"
    assert str(version_of(snapshot_of(node("a")))) == "1.34"


def test_a_newer_version_is_warned_of():
    assert [text for text in leaving("v1.38.0", node("b")).warnings if "1.38" in text and "1.37" in text]
    assert not [text for text in leaving("v1.37.0", node("b")).warnings if "1.37" in text]


@pytest.mark.parametrize(("version", "winner"), [("v1.35.4", "b"), ("v1.36.0", "a"), ("v1.99.0", "a")])
def test_from_1_36_the_change_in_balance_is_scored(version, winner):
    loads = [
        ballast("a", 0, containers=[asking(cpu="5500m", memory="3000Mi")]),
        ballast("b", 0, containers=[asking(cpu="1500m", memory="21000Mi")]),
    ]
    report = leaving(version, node("a", 10000), node("b", 10000), *loads, pod("web", "old"))
    assert moves(report) == {"web": winner}


@pytest.mark.parametrize(("version", "expected"), [("v1.32.0", [75, 100]), ("v1.33.0", None)])
def test_up_to_1_32_a_pod_without_requests_is_scored_for_balance(version, expected):
    objects = [
        node("a"),
        node("b"),
        ballast("a", 0, containers=[asking(cpu="2")]),
        pod("web", None, containers=[asking()]),
    ]
    assert score(scores.balanced_allocation, version, *objects) == expected


@pytest.mark.parametrize(("version", "expected"), [("v1.35.0", None), ("v1.36.0", [100, 0]), ("v1.37.0", [49, 0])])
def test_image_volumes_score_from_1_36(version, expected):
    holder = node("a")
    holder["status"]["images"] = [{"names": ["model:1"], "sizeBytes": 2000 << 20}]
    server = pod("web", None, volumes=[{"name": "model", "image": {"reference": "model:1"}}])
    assert score(scores.image_locality, version, holder, node("b"), server) == expected


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        (
            "RestartAllContainersOnContainerExits",
            {"initContainers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]},
        ),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [{"volumeMounts": [{"bindMountOptions": ["noexec"]}]}]}),
    ],
)
def test_from_1_36_a_node_must_declare_the_features_that_the_pod_needs(feature, spec):
    able = node("able")
    able["status"]["declaredFeatures"] = [feature]
    objects = [able, ballast("able", 2000), node("plain"), pod("web", "old", **spec)]
    assert moves(leaving("v1.36.0", *objects)) == {"web": "able"}
    assert moves(leaving("v1.35.0", *objects)) == {"web": "plain"}


@pytest.mark.parametrize(("version", "winner"), [("v1.31.0", "meshed"), ("v1.32.0", "plain")])
def test_from_1_32_running_sidecars_make_a_node_look_fuller(version, winner):
    sidecar = asking("proxy", cpu="1", memory="4000Mi") | {"restartPolicy": "Always"}
    loads = [ballast("meshed", 1000, initContainers=[sidecar]), ballast("plain", 1500)]
    assert moves(leaving(version, node("meshed"), node("plain"), *loads, pod("web", "old"))) == {"web": winner}


def test_a_sidecars_host_port_counts_from_1_34():
    sidecar = [{"restartPolicy": "Always", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    objects = [node("b"), ballast("b", 100, initContainers=sidecar), pod("web", "old", initContainers=sidecar)]
    assert moves(leaving("v1.33.0", *objects)) == {"web": "b"}
    assert "host port 80" in why(leaving("v1.34.0", *objects), "web")


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}


@pytest.mark.parametrize(
    ("asked", "granted", "status", "fits"),
    [("1", "3800m", {}, False), ("3800m", "1", {}, False), ("3800m", "1", INFEASIBLE, True), ("1", "1", {}, True)],
)
def test_a_pod_that_is_resized_as_a_whole_holds_the_larger_amount(asked, granted, status, fits):
    status = status | {"allocatedResources": {"cpu": granted}, "resources": {"requests": {"cpu": granted}}}
    resized = ballast("b", 0, containers=[asking()], resources={"requests": {"cpu": asked}}, status=status)
    assert bool(moves(leaving("v1.36.0", node("b"), resized, pod("web", "old")))) == fits


def test_from_1_37_containers_that_trade_resources_hold_only_their_total():
    granted = [{"name": name, "resources": {"requests": {"cpu": cpu}}} for name, cpu in (("x", "1"), ("y", "2"))]
    trading = ballast(
        "b", 0, containers=[asking("x", cpu="2"), asking("y", cpu="1")], status={"containerStatuses": granted}
    )
    assert held(leaving("v1.36.0", node("b"), trading, pod("web", "old"))) == {"web": "NoFit"}
    assert moves(leaving("v1.37.0", node("b"), trading, pod("web", "old"))) == {"web": "b"}


def test_zone_labels_that_binding_copied_do_not_part_siblings():
    pods = replicas("web", ["old", "b", "b"])
    for each, zone in zip(pods, "abb", strict=True):
        each["metadata"]["labels"][ZONE] = zone
    nodes = [node("b", 10000, zone="b"), node("c", 10000, zone="c"), ballast("c", 3000)]
    assert moves(leaving("v1.35.0", *nodes, *pods)) == {"web-0": "c"}


def csi_node(name, *drivers, limit=None):
    return thing(
        "CSINode", name, spec={"drivers": [{"name": each, "allocatable": {"count": limit}} for each in drivers]}
    )


DATABASE = [*volume("data"), pod("db", "old", volumes=mounts("data"))]
LACKING = [node("able"), node("lacking"), csi_node("able", "disk"), csi_node("lacking")]


@pytest.mark.parametrize("user", [DATABASE, [pod("db", "old", volumes=[{"name": "key", "csi": {"driver": "disk"}}])]])
def test_a_pod_stays_if_the_scheduler_would_pick_a_node_without_its_driver(user):
    assert moves(leaving("v1.34.0", *LACKING, ballast("lacking", 2000), *user)) == {"db": "able"}
    report = leaving("v1.34.0", *LACKING, ballast("able", 2000), *user)
    assert moves(report) == {} and "lacking" in why(report, "db")
    assert "CSI driver disk not installed" in why(leaving("v1.34.0", node("b"), csi_node("b"), *user), "db")


def test_from_1_37_a_driver_can_have_the_scheduler_avoid_such_a_node():
    driver = thing("CSIDriver", "disk", spec={"preventPodSchedulingIfMissing": True})
    objects = [*LACKING, ballast("able", 2000), driver, *DATABASE]
    assert moves(leaving("v1.37.0", *objects)) == {"db": "able"}
    assert moves(leaving("v1.36.0", *objects)) == {}


def test_a_new_volume_that_is_placed_by_capacity_has_no_forecast():
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "local"}}}}
    objects = [node("b"), thing("StorageClass", "local", provisioner="lvm"), pod("web", "old", volumes=[scratch])]
    assert moves(leaving("v1.37.0", *objects, thing("CSIDriver", "lvm"))) == {"web": "b"}
    tracking = thing("CSIDriver", "lvm", spec={"storageCapacity": True})
    assert "storage capacity" in why(leaving("v1.37.0", *objects, tracking), "web")


@pytest.mark.parametrize("attached", ["other", "data"])
def test_an_attachment_without_a_pod_takes_a_slot_from_1_32(attached):
    idle = thing("VolumeAttachment", "idle", spec={"nodeName": "b", "source": {"persistentVolumeName": attached}})
    objects = [node("b"), csi_node("b", "disk", limit=1), *volume("other"), idle, *DATABASE]
    assert moves(leaving("v1.31.0", *objects)) == {"db": "b"}
    assert "attach limit" in why(leaving("v1.32.0", *objects), "db")
