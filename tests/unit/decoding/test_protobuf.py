"""Pods that are read from protobuf."""

import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from google.protobuf import descriptor_pb2

from descheduler.decoding import protobuf
from descheduler.decoding.builder import SnapshotBuilder
from descheduler.kube.lists import list_pods_quickly
from descheduler.model.pod import DELETION_COST, EVICT
from descheduler.testing import pod
from tests.unit.decoding.messages import field, from_protobuf, pod_list, varint


def test_the_compiled_protobuf_schema_is_current(tmp_path):
    folder, fresh = Path(protobuf.__file__).parent, tmp_path / "pods.binpb"
    command = ["-m", "grpc_tools.protoc", f"-I{folder}", f"--descriptor_set_out={fresh}", "pods.proto"]
    subprocess.run([sys.executable, *command], check=True)
    parse = descriptor_pb2.FileDescriptorSet.FromString
    assert parse(fresh.read_bytes()) == parse((folder / "pods.binpb").read_bytes()), "run `make proto`"


@pytest.mark.parametrize(("declared", "kept"), [((), {}), (("example.test/lease", EVICT), {"example.test/lease": "7"})])
def test_declared_annotations_are_kept_from_json_and_protobuf(declared, kept):
    notes = {"example.test/lease": "7", "example.test/secret": "x", EVICT: ""}
    builder = SnapshotBuilder(declared)
    raw = builder.decode("Pod", msgspec.json.encode(pod("web", "a", annotations=notes)))
    assert b"secret" not in msgspec.json.encode(raw)
    builder.add("Pod", raw)
    entries = [field(12, field(1, key), field(2, value)) for key, value in notes.items()]
    pods = from_protobuf(builder, field(1, field(1, "other"), *entries))
    assert [each.annotations for each in pods] == [kept | {EVICT: ""}] * 2


def test_fields_newer_than_the_test_api_server_are_read_from_protobuf():
    container = field(2, field(25, field(1, "RestartAllContainers")), field(9, field(8, "noexec")))
    image = field(1, field(1, "model"), field(2, field(30, field(1, "model:1"))))
    cpu = field(1, "cpu"), field(2, field(1, "2"))
    spec = field(2, container, image, field(43), field(44), field(40, field(2, cpu[0], field(2, field(1, "1")))))
    status = field(3, field(18, field(2, "web-gpu")), field(19, *cpu))
    (web,) = from_protobuf(SnapshotBuilder(), field(1, field(1, "web")) + spec + status)
    assert web.shape.node_features == ("RestartAllContainersOnContainerExits", "VolumeBindMountOptions")
    assert (web.shape.volumes.images, web.gang) == (("model:1",), "field spec.schedulingGroup")
    assert web.shape.eviction_responders and web.shape.device_claims and web.device_uses[0].claim == "web-gpu"
    assert web.demand.of("cpu") == 2000


def moment(number, seconds):
    """A zero time is an empty message."""
    return field(number, b"\x08" + varint(seconds) if seconds else b"")


def written(number, rng):
    """A pod as kube-apiserver writes it, and what it holds. Few values, so that replicas recur."""
    created, started = 1000 + number, rng.choice([0, 2000 + number])
    changes = [rng.choice([0, 3000 + number + position]) for position in range(rng.choice([0, 2, 2]))]
    notes = {key: str(number) for key in ("a/other", DELETION_COST, EVICT, "z/other") if rng.random() < 0.7}
    name, node = f"pod-{number:03}", rng.choice(["", f"node-{number}"])
    unknown = field(17, "x" * rng.choice([0, 200, 20_000]))
    entries = [field(12, field(1, key), field(2, value)) for key, value in notes.items()]
    meta = field(1, field(1, name), field(5, f"uid-{number}"), moment(8, created), *entries, unknown)
    conditions = [field(2, field(1, f"Kind{position}"), moment(4, at)) for position, at in enumerate(changes)]
    status = field(3, *conditions, moment(7, started) if started else b"")
    kept = {key: value for key, value in notes.items() if "other" not in key}
    return meta + field(2, field(10, node)) + status, (name, f"uid-{number}", node, kept, created, started, changes)


def held_by(found):
    changes = [found.changed_at(kind) or 0 for kind, _, _ in found.status.conditions]
    return found.name, found.uid, found.node, found.annotations, found.created, found.started or 0, changes


def read(data, chunk_size=1 << 18):
    chunks, builder = (data[at : at + chunk_size] for at in range(0, len(data), chunk_size)), SnapshotBuilder()
    assert protobuf.read_pods(chunks, builder) == "7"
    return builder.snapshot


@pytest.mark.parametrize("chunk_size", [7, 333, 20_001, 1 << 20])
def test_each_pod_of_a_batch_gets_its_own_values_wherever_the_chunks_end(chunk_size):
    rng = random.Random(chunk_size)
    pods, expected = zip(*(written(number, rng) for number in range(60)), strict=True)
    assert tuple(map(held_by, read(pod_list(*pods), chunk_size).pods)) == expected


def test_a_pod_that_cannot_be_read_shifts_no_value_of_the_next():
    rng = random.Random(1)
    pods, expected = zip(*(written(number, rng) for number in range(8)), strict=True)
    bad_cpu = field(2, field(2, field(8, field(2, field(1, "cpu"), field(2, field(1, "lots"))))))
    snapshot = read(pod_list(*(each + bad_cpu * (number % 2) for number, each in enumerate(pods))))
    assert tuple(map(held_by, snapshot.pods)) == expected[::2]
    assert len(snapshot.warnings) == 4 and snapshot.doubted_nodes == {each[2] for each in expected[1::2]} - {""}


def test_a_list_that_is_cut_off_anywhere_is_an_error():
    rng = random.Random(5)
    data = pod_list(*(written(number, rng)[0] for number in range(3)))
    for length in {*range(min(len(data), 400)), *range(0, len(data), 997), len(data) - 1}:
        with pytest.raises(ValueError, match="cut off"):
            read(data[:length], 64)


def test_pods_without_the_empty_fields_that_kube_apiserver_writes_are_listed_again_as_json():
    usual, sparse = written(0, random.Random(1))[0], field(1, field(1, "no-uid"))
    data, items = pod_list(usual, sparse), [pod("web", "a")]
    answers = [
        ("application/vnd.kubernetes.protobuf", [data[: -len(sparse)], data[-len(sparse) :]]),
        ("application/json", [msgspec.json.encode({"kind": "PodList", "metadata": {}, "items": items})]),
    ]

    def answer(*_, **__):
        media_type, chunks = answers.pop(0)
        return SimpleNamespace(headers={"Content-Type": media_type}, chunks=chunks, close=list)

    client = SimpleNamespace(read=answer, chunks=lambda response, *_, **__: iter(response.chunks))
    list_pods_quickly(client, builder := SnapshotBuilder())
    assert [each.name for each in builder.snapshot.pods] == ["web"]
