"""A PodList in Kubernetes' protobuf encoding, which the API server sends several times faster than JSON.

Each pod is parsed twice, in C: once for what is its own, and once for what its replicas share. The shared part,
written out again, is the key to a model pod; only the first pod with a key takes the slow road through `wire`.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from sys import intern
from typing import Any, NamedTuple

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder
from descheduler.decoding.jsonlist import MAX_OBJECT_BYTES
from descheduler.model.pod import Pod

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_MODELS_KEPT = 256  # a list comes in name order, so replicas are neighbours
_ANNOTATIONS = frozenset(field.encode_name for field in msgspec.structs.fields(wire.Annotations))

# Fields are `jsonName=number:Type`, numbered as in k8s.io/api. The default type is a string, `*` repeats it,
# and `!` marks what differs between replicas. A field named `_` is inlined in JSON.
_SCHEMA = {
    "Pod": "metadata=1:Meta spec=2:Spec status=3:Status",
    "Meta": "name=1! namespace=3 uid=5! creationTimestamp=8:Time! deletionTimestamp=9:Time labels=11:Entry* "
    "annotations=12:Entry*! ownerReferences=13:Owner*",
    "Owner": "kind=1 name=3 uid=4 apiVersion=5 controller=6:bool",
    "Spec": "volumes=1:Volume* containers=2:Container* nodeSelector=7:Entry* nodeName=10! hostNetwork=11:bool "
    "affinity=18:Affinity schedulerName=19 initContainers=20:Container* tolerations=22:Toleration* priority=25:int32 "
    "preemptionPolicy=31 overhead=32:Amount* topologySpreadConstraints=33:Spread* schedulingGates=38:Named* "
    "resourceClaims=39:Present* resources=40:Resources restartPolicy=3 activeDeadlineSeconds=5:int64 "
    "priorityClassName=24 workloadRef=42:Present schedulingGroup=43:Present evictionResponders=44:Present*",
    "Named": "name=1",
    "Container": "name=1 image=2 ports=6:Port* resources=8:Resources restartPolicy=24",
    "Port": "hostPort=2:int32 containerPort=3:int32 protocol=4 hostIP=5",
    "Resources": "limits=1:Amount* requests=2:Amount*",
    "Volume": "name=1! _=2:Source",
    "Source": "hostPath=1:Present emptyDir=2:Present gcePersistentDisk=3:Present awsElasticBlockStore=4:Present "
    "iscsi=8:Present persistentVolumeClaim=10:Claim rbd=11:Present azureDisk=22:Present ephemeral=29:Ephemeral",
    "Claim": "claimName=1",
    "Ephemeral": "volumeClaimTemplate=1:ClaimTemplate",
    "ClaimTemplate": "spec=2:ClaimSpec",
    "ClaimSpec": "storageClassName=5",
    "Affinity": "nodeAffinity=1:NodeAffinity podAffinity=2:PodAffinity podAntiAffinity=3:PodAffinity",
    "NodeAffinity": f"{wire.REQUIRED}=1:NodeSelector {wire.PREFERRED}=2:Preference*",
    "NodeSelector": "nodeSelectorTerms=1:NodeTerm*",
    "NodeTerm": "matchExpressions=1:Requirement* matchFields=2:Requirement*",
    "Preference": "weight=1:int32 preference=2:NodeTerm",
    "PodAffinity": f"{wire.REQUIRED}=1:PodTerm* {wire.PREFERRED}=2:WeightedPodTerm*",
    "PodTerm": "labelSelector=1:Selector namespaces=2* topologyKey=3 namespaceSelector=4:Selector matchLabelKeys=5* "
    "mismatchLabelKeys=6*",
    "WeightedPodTerm": "weight=1:int32 podAffinityTerm=2:PodTerm",
    "Selector": "matchLabels=1:Entry* matchExpressions=2:Requirement*",
    "Requirement": "key=1 operator=2 values=3*",
    "Toleration": "key=1 operator=2 value=3 effect=4",
    "Spread": "maxSkew=1:int32 topologyKey=2 whenUnsatisfiable=3 labelSelector=4:Selector minDomains=5:int32 "
    "nodeAffinityPolicy=6 nodeTaintsPolicy=7 matchLabelKeys=8*",
    "Status": "phase=1 conditions=2:Condition* reason=4 startTime=7:Time! containerStatuses=8:ContainerStatus* "
    "initContainerStatuses=10:ContainerStatus* nominatedNodeName=11 ephemeralContainerStatuses=13:ContainerStatus*",
    "Condition": "type=1 status=2 lastTransitionTime=4:Time! reason=5",
    "ContainerStatus": "name=1 state=2:State restartCount=5:int32 allocatedResources=10:Amount* resources=11:Resources",
    "State": "waiting=1:Waiting terminated=3:Terminated",
    "Waiting": "reason=1",
    "Terminated": "exitCode=1:int32 reason=3",
    "Entry": "key=1 value=2",
    "Amount": "key=1 value=2:Quantity",
    "Quantity": "text=1",
    "Time": "seconds=1:int64",
    "Present": "",
    "ListMeta": "resourceVersion=2 more=3",
    "TypeMeta": "kind=2",
}


class _Field(NamedTuple):
    name: str
    number: int
    type: str
    repeated: bool
    own: bool


def _field(text: str) -> _Field:
    name, _, rest = text.rstrip("*!").partition("=")
    number, _, kind = rest.partition(":")
    return _Field(name, int(number), kind or "string", "*" in text, "!" in text)


_FIELDS = {message: {field.number: field for field in map(_field, text.split())} for message, text in _SCHEMA.items()}


def _holds_own(field: _Field) -> bool:
    return (
        field.own or field.type in ("Meta", "Spec", "Status", "Condition") or field.name in ("key", "value", "seconds")
    )


def _classes(wanted: Callable[[_Field], bool]) -> dict[str, Any]:
    file, proto = descriptor_pb2.FileDescriptorProto(name="pods.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _FIELDS.items():
        described = file.message_type.add(name=message)
        for field in filter(wanted, fields.values()):
            label = proto.LABEL_REPEATED if field.repeated else proto.LABEL_OPTIONAL
            added = described.field.add(name=field.name, number=field.number, label=label)
            if field.type in _FIELDS:
                added.type, added.type_name = proto.TYPE_MESSAGE, f".{field.type}"
            else:
                added.type = getattr(proto, f"TYPE_{field.type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {message: message_factory.GetMessageClass(pool.FindMessageTypeByName(message)) for message in _FIELDS}


_WHOLE = _classes(lambda _: True)
_parse_own = _classes(_holds_own)["Pod"].FromString
_parse_shared = _classes(lambda field: not field.own)["Pod"].FromString


def _plain(message: Any, kind: str) -> dict[str, Any]:
    """The message as its JSON form would decode."""
    result: dict[str, Any] = {}
    fields = _FIELDS[kind]
    for descriptor, value in message.ListFields():
        name, _, kind, repeated, _ = fields[descriptor.number]
        if kind not in _FIELDS:
            result[name] = value[:] if repeated else value
        elif kind == "Entry":
            result[name] = {entry.key: entry.value for entry in value[:]}
        elif kind == "Amount":
            result[name] = {entry.key: entry.value.text for entry in value[:]}
        elif kind == "Time":
            result[name] = datetime.fromtimestamp(value.seconds, UTC) if value.seconds else None
        elif name == "_":
            result |= _plain(value, kind)
        else:
            result[name] = [_plain(each, kind) for each in value[:]] if repeated else _plain(value, kind)
    return result


class _Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._data, self._at = iter(chunks), b"", 0
        self.position = 0

    def take(self, size: int) -> bytes:
        if size > MAX_OBJECT_BYTES:
            raise ValueError("one object is too large")
        while self._at + size > len(self._data):
            if not (chunk := next(self._chunks, b"")):
                raise ValueError("cut off")
            self._data, self._at = self._data[self._at :] + chunk, 0
        self._at, self.position = self._at + size, self.position + size
        return self._data[self._at - size : self._at]

    def number(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a length is malformed")

    def fields(self, size: float) -> Iterator[tuple[int, int]]:
        """Number and length of each field, all of which are length-delimited here. The caller takes the content."""
        end = self.position + size
        while self.position < end:
            head = self._data[self._at : self._at + 3]
            if len(head) == 3 and head[0] < 0x80 <= head[1] and head[2] < 0x80:  # the usual pod: under 16 KiB
                self._at, self.position = self._at + 3, self.position + 3
                yield head[0] >> 3, head[1] & 0x7F | head[2] << 7
            else:
                yield self.number() >> 3, self.number()


def read_pods(chunks: Iterable[bytes], builder: SnapshotBuilder) -> str:
    """Adds the pods to the builder, and returns the list's resourceVersion. Raises ValueError unless it is whole."""
    stream, models = _Stream(chunks), dict[bytes, Pod]()
    kind = meta = None
    try:
        if stream.take(len(_MAGIC)) != _MAGIC:
            raise ValueError("it is not Kubernetes' protobuf")
        for number, size in stream.fields(float("inf")):  # the envelope: 1 is the kind, 2 the list
            if number == 2:
                break
            kind = _WHOLE["TypeMeta"].FromString(stream.take(size)).kind
        for number, length in stream.fields(size):
            if number == 2:
                _add(stream.take(length), builder, models)
            else:
                meta = _WHOLE["ListMeta"].FromString(stream.take(length))
    except DecodeError as error:
        raise ValueError(str(error)) from None
    if kind != "PodList" or meta is None or meta.more:
        raise ValueError("it is not a whole PodList")
    return str(meta.resourceVersion)


def _add(data: bytes, builder: SnapshotBuilder, models: dict[bytes, Pod]) -> None:
    own, shared = _parse_own(data), _parse_shared(data)
    shared.DiscardUnknownFields()
    meta, status, node, key = own.metadata, own.status, intern(own.spec.nodeName), shared.SerializeToString()
    try:
        model = models.get(key)
        if model is None:
            if len(models) > _MODELS_KEPT:
                models.clear()
            raw = msgspec.convert(_plain(_WHOLE["Pod"].FromString(data), "Pod"), wire.Pod)
            model = models[key] = builder.pods.pod(raw)
        # A slice is one call into C, where iterating is one for each entry and ends in an exception.
        notes = {entry.key: entry.value for entry in meta.annotations[:] if entry.key in _ANNOTATIONS}
        moments = [meta.creationTimestamp.seconds, status.startTime.seconds]
        moments += [condition.lastTransitionTime.seconds for condition in status.conditions[:]]
        first = (model.namespace, meta.name, meta.uid, node, model.labels, builder.pods.labels(notes), model.owners)
        times = array("d", moments).tobytes()
        builder.snapshot.pods.append(Pod(*first, model.shape, model.status, model.claims, model.terminating, times))
    except (*MALFORMED, TypeError) as error:
        outline = {"metadata": {"namespace": shared.metadata.namespace, "name": meta.name}, "spec": {"nodeName": node}}
        builder.doubt("Pod", msgspec.json.encode(outline), error)
