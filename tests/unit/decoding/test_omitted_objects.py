"""What a snapshot leaves out to stay small, and what it must keep all the same."""

import json

import pytest

from descheduler.decoding.saved import read_snapshot
from descheduler.errors import InputError
from descheduler.model.pod import SURGE
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.testing import NOW, deployment, node, pod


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


def test_an_image_under_several_sets_of_names_has_all_its_holders(tmp_path):
    hosts = [node("a"), node("b")]
    hosts[0]["status"]["images"] = [{"names": ["web:1"], "sizeBytes": 1 << 29}]
    hosts[1]["status"]["images"] = [{"names": ["web@sha256:0", "web:1"], "sizeBytes": 1 << 30}]
    assert read(tmp_path, [*hosts, pod("web", "a")]).images == {"web:1": (1 << 30, ["a", "b"])}


def test_a_live_replica_set_keeps_its_template_among_old_ones(tmp_path):
    snapshot = read(tmp_path, [node("a"), old_revision("v1"), *deployment("web", ["a"], 750), old_revision("v2")])
    assert snapshot.controller_of(snapshot.pods[0]).demand.of("cpu") == 750


def test_a_custom_kind_that_borrows_a_name_is_passed_over_among_usual_objects(tmp_path):
    longhorn = {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "disk"}}
    assert list(read(tmp_path, [node("a"), longhorn, node("b"), {"kind": "Event"}, node("c")]).nodes) == ["a", "b", "c"]


def test_a_malformed_object_is_named_among_usual_objects(tmp_path):
    broken = pod("broken", "a")
    broken["spec"]["priority"] = "high"
    with pytest.raises(InputError, match=r"item 3, Pod default/broken: .*priority"):
        read(tmp_path, [node("a"), pod("sound", "a"), broken])


def test_neighbouring_replicas_keep_what_is_their_own(tmp_path):
    pods = [pod("web-0", "a", app="web"), pod("web-1", "a", app="web", age=60), pod("web-2", "a", 900, app="web")]
    pods.append(pod("web-3", "a", 900, app="web", ready=False))
    found = [
        (NOW - each.created, each.demand.of("cpu"), each.ready) for each in read(tmp_path, [node("a"), *pods]).pods
    ]
    assert found == [(86400, 500, True), (60, 500, True), (86400, 900, True), (86400, 900, False)]
