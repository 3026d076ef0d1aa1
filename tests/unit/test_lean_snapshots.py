"""What a snapshot leaves out to stay small, and what it must keep all the same."""

import json

import pytest

from descheduler.decoding.saved import read_snapshot
from descheduler.model.pod import SURGE
from descheduler.simulation.cluster import Cluster
from descheduler.testing import deployment, node, pod


def read(tmp_path, items):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"kind": "List", "items": items}))
    return read_snapshot(str(path))


def old_revision(name, namespace="default"):
    replica_set = deployment("web", ["a"], namespace=namespace)[1]
    replica_set["metadata"] |= {"name": name, "uid": f"{name}-uid"}
    replica_set["spec"]["replicas"] = 0
    return replica_set


def replica_sets(snapshot):
    return sorted(name for _, _, name in snapshot.controllers)


@pytest.mark.parametrize("order", [list, reversed])
def test_an_old_replica_set_is_kept_only_while_it_owns_a_pod(tmp_path, order):
    items = [node("a"), *deployment("web", ["a"]), old_revision("v1"), old_revision("v2"), pod("late", "a", app="v2")]
    snapshot = read(tmp_path, list(order(items)))
    late = snapshot.pods[0]
    assert replica_sets(snapshot) == ["v2", "web"]
    assert snapshot.controller_of(late).uid == "v2-uid"
    assert str(Cluster(snapshot).workload(late)) == "default/Deployment/web"


def test_old_replica_sets_are_kept_where_a_surge_has_released_a_pod(tmp_path):
    released = pod("released", "a", owner=None, annotations={SURGE: "{}"})
    snapshot = read(tmp_path, [node("a"), old_revision("here"), old_revision("far", "other"), released])
    assert replica_sets(snapshot) == ["here"]


def test_only_the_images_that_pods_use_are_kept(tmp_path):
    host, untagged = node("a"), pod("tool", "a")
    names = [["web:1", "web@sha256:0"], ["web:0"], ["tool:latest"]]
    host["status"]["images"] = [{"names": each, "sizeBytes": 1 << 30} for each in names]
    untagged["spec"]["containers"][0]["image"] = "tool"
    snapshot = read(tmp_path, [host, pod("web", "a"), untagged])
    assert snapshot.images == {"web:1": (1 << 30, ["a"]), "tool:latest": (1 << 30, ["a"])}


@pytest.mark.parametrize("others", range(1, 6))
def test_a_copy_counts_once_wherever_it_stands(tmp_path, others):
    pods = [pod(f"web-{number}", "a") for number in range(others)]
    assert len(read(tmp_path, [node("a"), *pods, pods[0]]).pods) == others
