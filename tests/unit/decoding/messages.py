"""Protobuf messages, written by hand."""

from descheduler.decoding import protobuf


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number, *parts):
    """One length-delimited protobuf field."""
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(content)) + content


def as_written(pod):
    """With the fields that kube-apiserver writes even when they are empty. Protobuf merges them into the others."""
    return pod + field(1, field(5), field(8)) + field(2, field(10))


def pod_list(*pods):
    listed = field(2, field(1, field(2, "7")), *(field(2, each) for each in pods))
    return b"k8s\0" + field(1, field(2, "PodList")) + listed


def from_protobuf(builder, *pods):
    protobuf.read_pods([pod_list(*map(as_written, pods))], builder)
    return builder.finish().pods
