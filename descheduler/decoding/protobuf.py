"""A PodList in Kubernetes' protobuf encoding, which the API server sends more than twice as fast as JSON.

Pods are parsed in batches, in C: once for what is their own, and once for what replicas share. The shared part,
written out again, is the key to a model pod; only the first pod with a key is decoded in full, through `wire`.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from sys import intern
from typing import NamedTuple, cast

import msgspec
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from descheduler.decoding import pod_schema, wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder
from descheduler.decoding.jsonlist import MAX_OBJECT_BYTES
from descheduler.decoding.pod_schema import shallow
from descheduler.model.pod import Pod, pack_times

_MAGIC = b"k8s\0"
_MODELS_KEPT = 256  # a list comes in name order, so replicas are neighbours
_LONGEST_HEAD = 11  # a field's number and length


class UnusualEncoding(ValueError):
    """It leaves out empty fields that kube-apiserver writes, so a batch's values cannot be told apart by pod."""


class _Model(NamedTuple):
    """What the pods with one key have in common, and how many values of their own each has."""

    pod: Pod | Exception  # or why it cannot be read
    namespace: str
    has_started: bool
    conditions: int
    annotations: int
    kept_annotations: list[int]  # positions among those


def _head(data: bytes, at: int) -> tuple[int, int]:
    """Where the content of the field at that place starts and ends. All fields around the pods are length-delimited."""
    length = 0
    for position, byte in enumerate(data[at + 1 : at + _LONGEST_HEAD]):
        length |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return at + position + 2, at + position + 2 + length
    if len(data) >= at + _LONGEST_HEAD:
        raise ValueError("a length is malformed")
    return len(data) + 1, len(data) + 1


class _Stream:
    """Cuts the list between pods as it arrives; a protobuf library would need all of it in memory."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._data = iter(chunks), b""

    def take(self, size: int) -> bytes:
        self._fill(size)
        taken, self._data = self._data[:size], self._data[size:]
        return taken

    def open_field(self) -> tuple[int, int]:
        """The number and the length of the next field. The caller takes its content."""
        while (head := _head(self._data, 0))[0] > len(self._data):
            self._fill(len(self._data) + 1)
        return self.take(head[0])[0] >> 3, head[1] - head[0]

    def whole_fields(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes, in pieces that end between two fields."""
        while size:
            data, at, limit = self._data, 0, min(size, len(self._data))
            while at < limit:
                if at + 2 < limit and data[at + 2] < 0x80 <= data[at + 1]:  # the usual pod: under 16 KiB
                    end = at + 3 + (data[at + 1] & 0x7F | data[at + 2] << 7)
                else:
                    end = _head(data, at)[1]
                if end > limit:
                    break
                at = end
            if at:
                size -= at
                yield self.take(at)
            elif limit == size:
                raise ValueError("a length is malformed")
            else:
                self._fill(_head(data, 0)[1])

    def _fill(self, size: int) -> None:
        if size > MAX_OBJECT_BYTES:
            raise ValueError("one object is too large")
        while len(self._data) < size:
            if not (chunk := next(self._chunks, b"")):
                raise ValueError("cut off")
            self._data += chunk


def read_pods(chunks: Iterable[bytes], builder: SnapshotBuilder) -> str:
    """Adds the pods to the builder, and returns the list's resourceVersion. Raises ValueError unless it is whole."""
    stream, reader = _Stream(chunks), _Reader(builder)
    kind = meta = None
    try:
        if stream.take(len(_MAGIC)) != _MAGIC:
            raise ValueError("it is not Kubernetes' protobuf")
        while (field := stream.open_field())[0] != 2:  # the envelope: 1 is the kind, 2 the list
            kind = shallow("TypeMeta")(stream.take(field[1])).kind
        for batch in stream.whole_fields(field[1]):
            listed = shallow("PodList")(batch)
            if listed.HasField("metadata"):
                meta = shallow("ListMeta")(listed.metadata)
            reader.add(batch, listed.items)
    except DecodeError as error:
        raise ValueError(str(error)) from None
    finally:
        pod_schema.forget_parts()
    if kind != "PodList" or meta is None or getattr(meta, "continue"):
        raise ValueError("it is not a whole PodList")
    return str(meta.resourceVersion)


@lru_cache(256)
def _seconds(time: bytes) -> int:
    return int(shallow("Time")(time).seconds)


class _Reader:
    def __init__(self, builder: SnapshotBuilder) -> None:
        self._builder, self._models = builder, dict[bytes, _Model]()

    def add(self, batch: bytes, pods: list[bytes]) -> None:
        """`pods` are the items of the batch."""
        if len(self._models) > _MODELS_KEPT:
            self._models.clear()
        known = self._models.get
        models = [known(key) or self._model(key, pods[index]) for index, key in enumerate(pod_schema.keys(batch))]
        own = pod_schema.own_parts(batch)
        meta, status = own.metadata, own.status
        columns = meta.name[:], meta.uid[:], own.spec.nodeName[:], meta.creationTimestamp[:]
        changes, annotations = status.conditions.lastTransitionTime[:], meta.annotations[:]
        if {*map(len, columns)} != {len(models)} or len(changes) != sum([model.conditions for model in models]):
            raise UnusualEncoding
        started_at, changed_at = map(_seconds, status.startTime[:]), map(_seconds, changes)
        add, first_annotation = self._builder.snapshot.pods.append, 0
        for model, name, uid, node, created in zip(models, *columns, strict=True):
            pod, namespace, has_started, conditions, annotation_count, kept = model
            moments = [_seconds(created), next(started_at) if has_started else 0, *islice(changed_at, conditions)]
            if isinstance(pod, Pod):
                pod = replace(pod)
                pod.name, pod.uid, pod.node, pod.times = name, uid, intern(node), pack_times(moments)
                if kept:
                    entries = [shallow("Entry")(annotations[first_annotation + position]) for position in kept]
                    pod.annotations = self._builder.pods.labels({entry.key: entry.value for entry in entries})
                add(pod)
            else:
                outline = {"metadata": {"namespace": namespace, "name": name}, "spec": {"nodeName": node}}
                self._builder.doubt("Pod", msgspec.json.encode(outline), pod)
            first_annotation += annotation_count

    def _model(self, key: bytes, data: bytes) -> _Model:
        builder, plain = self._builder, pod_schema.shared_part(data)
        meta, status = dict(plain.get("metadata", {})), plain.get("status", {})
        annotations = list(meta.pop("annotations", ()))
        pod: Pod | Exception
        try:
            pod = builder.pods.pod(cast(wire.Pod, builder.convert("Pod", plain | {"metadata": meta})))
        except (*MALFORMED, TypeError) as error:
            pod = error
        model = self._models[key] = _Model(
            pod,
            namespace=meta.get("namespace", ""),
            has_started="startTime" in status,
            conditions=len(status.get("conditions", ())),
            annotations=len(annotations),
            kept_annotations=[position for position, name in enumerate(annotations) if name in builder.annotations],
        )
        return model
