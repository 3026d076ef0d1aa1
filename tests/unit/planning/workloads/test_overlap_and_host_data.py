"""An only replica surges only where two copies are safe, and data on a node is not left behind in silence."""

import io
import json

import pytest

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.decoding.saved import SnapshotWriter
from descheduler.model.addresses import CALICO_IPS, CALICO_MAC, MULTUS_NETWORKS
from descheduler.model.pod import OVERLAP
from descheduler.report.wording import headline, marks
from descheduler.testing import deployment, node, plan, pod
from tests.specs import held, mounts, moves, taints, thing, volume
from tests.unit.decoding.messages import field, from_protobuf
from tests.unit.policy.test_shipped_policies import shipped

NODES = [node("old", taints=["old"]), node("new")]
NFS = [{"name": "data", "nfs": {"server": "nas", "path": "/"}}]
HOST_PATH = [{"name": "data", "hostPath": {"path": "/srv"}}]


def verdicts(objects, surge="WhenNeeded"):
    """For each evicted pod: "surge", or why not."""
    report = plan(taints({"pacing": {"surge": surge}}, evictLocalStoragePods=True), [*NODES, *objects])
    return {row.pod: "surge" if row.surge else row.no_surge for row in report.evictions}


def mounting(*read_only):
    mounted = [[{"name": "data", "readOnly": each}] for each in read_only]
    return [{"name": f"c{number}", "volumeMounts": each} for number, each in enumerate(mounted)]


def on_host(source):
    claim = volume("data")[0]
    return [claim, thing("PersistentVolume", "data", spec={source: {"path": "/srv"}})]


@pytest.mark.parametrize("source", ["nfs", "cephfs", "azureFile", "glusterfs", "csi", "flexVolume"])
def test_an_only_writer_to_a_share_does_not_surge_and_a_reader_does(source):
    writer = deployment("writer", ["old"], volumes=[{"name": "data", source: {}}])
    reader = deployment("reader", ["old"], volumes=[{"name": "data", source: {"readOnly": True}}])
    found = verdicts([*writer, *reader])
    assert found["reader-0"] == "surge" and found["writer-0"].startswith("it writes to a shared volume")


@pytest.mark.parametrize("volumes", [NFS, HOST_PATH, mounts("data")])
def test_one_writable_mount_makes_a_writer(volumes):
    reader = deployment("reader", ["old"], volumes=volumes, containers=mounting(True, True))
    writer = deployment("writer", ["old"], volumes=volumes, containers=mounting(True), initContainers=mounting(False))
    found = verdicts([*reader, *writer, *volume("data", mode="ReadWriteMany")])
    assert found["reader-0"] == "surge" and found["writer-0"].startswith("it writes to")


def test_a_host_device_counts_even_when_mounted_read_only():
    stick = [{"name": "data", "hostPath": {"path": "/dev/ttyUSB0"}}]
    found = verdicts(deployment("hub", ["old"], volumes=stick, containers=mounting(True)))
    assert found["hub-0"].startswith("it uses a device of its node")


@pytest.mark.parametrize(
    ("key", "value", "fixed"),
    [
        (MULTUS_NETWORKS, '[{"name": "lan", "mac": "02:00:00:00:00:01"}]', True),
        (MULTUS_NETWORKS, '[{"name": "lan", "ips": ', True),
        (MULTUS_NETWORKS, '[{"name": "lan"}]', False),
        (MULTUS_NETWORKS, "lan,wan", False),
        (CALICO_IPS, '["192.0.2.1"]', True),
        (CALICO_MAC, "02:00:00:00:00:01", True),
        ("ovn.kubernetes.io/ip_address", "192.0.2.1", False),  # Kube-OVN writes it on every pod
    ],
)
def test_a_fixed_address_is_not_held_twice(key, value, fixed):
    found = verdicts(deployment("dns", ["old"], annotations={key: value}))
    assert found["dns-0"].startswith("it has a fixed IP or MAC address" if fixed else "surge")


@pytest.mark.parametrize("key", ["ovn.kubernetes.io/ip_address", "lan.default.ovn.kubernetes.io/mac_address"])
def test_an_address_in_the_template_is_fixed(key):
    objects = deployment("dns", ["old"])
    objects[1]["spec"]["template"]["metadata"] = {"annotations": {key: "x"}}
    assert key in verdicts(objects)["dns-0"]


def test_replicas_that_run_side_by_side_surge_unless_their_owner_says_no():
    assert verdicts(deployment("web", ["old", "new"], volumes=NFS), "Always") == {"web-0": "surge"}
    forbidden = deployment("web", ["old", "new"], annotations={OVERLAP: "false"})
    assert verdicts(forbidden, "Always") == {"web-0": f'it is annotated {OVERLAP}: "false"'}


def test_overlap_true_lifts_only_what_is_possible_and_another_value_is_doubt():
    yes = {"annotations": {OVERLAP: "true"}}
    objects = [
        *deployment("share", ["old"], volumes=NFS, **yes),
        *deployment("disk", ["old"], volumes=mounts("data"), **yes),
        *deployment("typo", ["old"], annotations={OVERLAP: "no"}),
    ]
    found = verdicts([*objects, *volume("data")])
    assert (found["share-0"], found["disk-0"]) == ("surge", "two pods on two nodes cannot hold its claim data")
    assert "neither" in found["typo-0"]


def test_a_saved_snapshot_keeps_addresses_and_no_other_annotation():
    notes = {MULTUS_NETWORKS: json.dumps([{"ips": ["192.0.2.1"], "cni-args": {"token": "SECRET"}}]), "a": "SECRET"}
    objects, writer, out = deployment("dns", ["old"], annotations=notes), SnapshotWriter(), io.BytesIO()
    objects[1]["spec"]["template"]["metadata"] = {"annotations": notes}
    for item in objects:
        writer.add(item["kind"], writer.convert(item["kind"], item))
    writer.write(out)
    assert out.getvalue().count(b"192.0.2.1") == 2 and b"SECRET" not in out.getvalue()


def test_mounts_and_the_platform_are_read_from_protobuf():
    read_only = b"\x10\x01"
    container = field(2, field(2, "app:1"), field(14, "Never"), field(9, field(1, "zone"), read_only))
    volumes = field(1, field(1, "zone"), field(2, field(1, field(1, "/etc")))), field(1, field(2, field(7)))
    spec = field(2, container, *volumes, field(36, field(1, "linux")))
    shape = from_protobuf(SnapshotBuilder(), field(1, field(1, "web")) + spec)[0].shape
    assert (shape.volumes.host_paths, shape.volumes.writes_host_path, shape.volumes.writes_share) == (True, False, True)
    assert (shape.os, shape.never_pulled) == ("linux", ("app:1",))


@pytest.mark.parametrize("source", ["hostPath", "local"])
@pytest.mark.parametrize("check", ["Enforce", "Disabled"])
def test_a_claim_on_a_host_volume_is_local_storage(source, check):
    objects = [*NODES, pod("store", "old", volumes=mounts("data")), *on_host(source)]
    top = {"placement": {"check": check}}
    assert held(plan(taints(top), objects)) == {"store": "Protected"}
    lifted = plan(taints(top, evictLocalStoragePods=True), objects)
    assert "LEAVES-DATA" in marks(lifted.evictions[0]) and "1 with data left behind" in headline(lifted)


def test_the_default_policy_leaves_a_pod_with_its_host_directory():
    objects = [*NODES, *deployment("store", ["old"], volumes=HOST_PATH), *deployment("web", ["old"])]
    report = plan(shipped("default"), objects)
    assert (list(moves(report)), held(report)) == (["web-0"], {"store-0": "Protected"})
