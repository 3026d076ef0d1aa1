"""Pods that are read from protobuf."""

import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from google.protobuf import descriptor_pb2

from descheduler.decoding import protobuf
from descheduler.decoding.builder import SnapshotBuilder
from descheduler.model.pod import EVICT
from descheduler.testing import pod
from tests.unit.decoding.messages import field, from_protobuf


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
