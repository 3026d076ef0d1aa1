"""Devices and the version, as they are read from a real API server and saved."""

import random

import pytest

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.decoding.saved import SnapshotWriter, read_snapshot
from descheduler.kube.client import Client
from descheduler.kube.lists import list_pods_quickly
from descheduler.kube.reader import read_cluster
from descheduler.model.devices import DEVICE_KINDS
from descheduler.model.version import find_version
from tests.cluster.plane import version_of, wait_for
from tests.cluster.random_cluster import RandomCluster


def fields(snapshot):
    return [[getattr(pod, name) for name in pod.__struct_fields__] for pod in snapshot.pods]


def test_devices_are_read_only_when_claimed_and_survive_protobuf_and_a_snapshot(new_plane, tmp_path):
    version = version_of("kube-apiserver")
    if find_version(version) < (1, 34):
        pytest.skip("resource.k8s.io/v1 came with Kubernetes 1.34")
    with new_plane("--feature-gates=ImageVolume=true") as plane:
        client = Client(str(plane.admin_config), qps=-1)
        assert read_cluster(client, None, SnapshotBuilder).builder.snapshot.kinds.isdisjoint(DEVICE_KINDS)

        RandomCluster(plane, random.Random(6), 6, devices=True, image_volumes=True)
        writer = read_cluster(client, None, SnapshotWriter).builder
        live = writer.snapshot
        assert any(claim.taken for claim in live.devices.claims.values())
        assert any(pod.shape.volumes.images for pod in live.pods)

        def from_protobuf():
            list_pods_quickly(client, builder := SnapshotBuilder())
            return fields(builder.finish())

        wait_for("equal pods", lambda: from_protobuf() == fields(live), 10)

    with (tmp_path / "cluster.json").open("wb") as file:
        writer.write(file)
    saved = read_snapshot(str(tmp_path / "cluster.json"))
    assert (saved.version, saved.devices, fields(saved)) == (version, live.devices, fields(live))
    assert saved.kinds.issuperset(DEVICE_KINDS)
