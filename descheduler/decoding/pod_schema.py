"""Parsers for several views of pods.proto. Each does in C, for many pods at once, what would be slow pod by pod."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

_COMPILED = Path(__file__).with_name("pods.binpb").read_bytes()
_PARTS_KEPT = 2048

# The fields that differ between replicas, and those through which they are reached.
_OWN = {
    "Meta.name",
    "Meta.uid",
    "Meta.creationTimestamp",
    "Meta.annotations",
    "Spec.nodeName",
    "Status.startTime",
    "Condition.lastTransitionTime",
}
_AROUND_OWN = {"PodList.items", "Pod.metadata", "Pod.spec", "Pod.status", "Status.conditions"}
_GENERATED = {"Volume.name", "Mount.name"}  # they differ too, and no pod needs its own
# The messages that hold such fields, or ones that pods.proto leaves out and that differ, such as a container's ID.
_VARYING = {
    *("Pod", "Meta", "Spec", "Container", "Volume", "Mount"),
    *("Status", "Condition", "ContainerStatus", "State", "Waiting", "Terminated"),
}


def _view(change: Callable[[str, Field], bool]) -> Callable[[str], Callable[[bytes], Any]]:
    """The parser of each message, once `change` has changed each field and said whether to keep it."""
    file = FileDescriptorSet.FromString(_COMPILED).file[0]
    for message in file.message_type:
        for field in message.field[:]:
            if not change(f"{message.name}.{field.name}", field):
                message.field.remove(field)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return cache(lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)).FromString)


def _leave_unparsed(field: Field) -> bool:
    if field.type == Field.TYPE_MESSAGE:
        field.type = Field.TYPE_BYTES
        field.ClearField("type_name")
    return True


def _as_columns(name: str, field: Field) -> bool:
    """Protobuf merges the occurrences of a single message, and joins those of a repeated field."""
    field.label = Field.LABEL_REPEATED if name in _OWN else Field.LABEL_OPTIONAL
    return _leave_unparsed(field) if name in _OWN else name in _AROUND_OWN


def _as_shared(name: str, field: Field) -> bool:
    if name == "Status.startTime":  # only whether it is there
        field.type_name = ".Present"
    elif name == "Meta.annotations":
        field.type_name = ".Key"
    elif name in _OWN:
        return False
    elif field.type_name[1:] not in _VARYING:
        _leave_unparsed(field)
    return True


def _as_key(name: str, field: Field) -> bool:
    return name not in _GENERATED and _as_shared(name, field)


# It parses one level, and leaves the messages in it as bytes.
shallow = _view(lambda _, field: _leave_unparsed(field))
_columns, _key, _shared = _view(_as_columns)("PodList"), _view(_as_key)("PodList"), _view(_as_shared)("Pod")
_TYPES = {
    message.name: {
        field.number: (field.name, field.type_name[1:], field.label == Field.LABEL_REPEATED) for field in message.field
    }
    for message in FileDescriptorSet.FromString(_COMPILED).file[0].message_type
}


def own_parts(pod_list: bytes) -> Any:
    """One pod, in which each field that differs between replicas lists the values of all the pods."""
    return _columns(pod_list).items


def keys(pod_list: bytes) -> list[bytes]:
    """One for each pod. Those of replicas are equal."""
    found: list[bytes] = shallow("PodList")(_without_unknown_fields(_key(pod_list))).items[:]
    return found


def shared_part(pod: bytes) -> dict[str, Any]:
    """As its JSON form would decode. Annotations have no values, and `startTime` is None if it is there."""
    plain: dict[str, Any] = _plain("Pod", _without_unknown_fields(_shared(pod)))
    return plain


def _without_unknown_fields(message: Any) -> bytes:
    message.DiscardUnknownFields()
    data: bytes = message.SerializeToString()
    return data


@lru_cache(_PARTS_KEPT)
def _plain(message_type: str, data: bytes) -> Any:
    """Different workloads have most of their parts in common, so the result is shared and must not be changed."""
    message = shallow(message_type)(data)
    if message_type == "Time":
        return datetime.fromtimestamp(message.seconds, UTC) if message.seconds else None
    if message_type == "Entry":
        return message.key, message.value
    if message_type == "Amount":
        return message.key, shallow("Quantity")(message.value).text
    result: dict[str, Any] = {}
    fields = _TYPES[message_type]
    for field, value in message.ListFields():
        name, kind, repeated = fields[field.number]
        if not kind:
            result[name] = value[:] if repeated else value  # a slice is one call into C, and iterating is many
        elif repeated:
            parts = [_plain(kind, each) for each in value[:]]
            result[name] = dict(parts) if kind in ("Entry", "Amount") else parts
        elif kind == "Source":
            result |= _plain(kind, value)
        else:
            result[name] = _plain(kind, value)
    return result


def forget_parts() -> None:
    _plain.cache_clear()
