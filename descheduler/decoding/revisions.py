"""A Deployment keeps ten old ReplicaSets by default. They outnumber all other owners, and most own nothing."""

import gzip
import io
from array import array
from collections.abc import Iterable, Iterator

import msgspec

from descheduler.decoding import wire
from descheduler.model.pod import SURGE, Pod

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(wire.Controller).decode


class OldRevisions:
    """Holds them as packed text, until the pods tell which of them matter."""

    def __init__(self) -> None:
        self._packed = io.BytesIO()
        self._lines = io.BufferedWriter(gzip.GzipFile(fileobj=self._packed, mode="wb", compresslevel=1), 1 << 16)
        self._names = array("q")  # hashes: a collision only keeps one ReplicaSet too many

    def set_aside(self, raw: wire.Object) -> bool:
        """False for any other ReplicaSet, which is left as it was."""
        if not (isinstance(raw, wire.Controller) and raw.spec.replicas == 0):
            return False
        meta = raw.metadata
        meta.labels = meta.creation_timestamp = raw.spec.selector = raw.spec.template = None
        self._names.append(hash((meta.namespace or "default", meta.name)))
        self._lines.write(_encode(raw) + b"\n")
        return True

    def needed_by(self, pods: Iterable[Pod]) -> Iterator[wire.Controller]:
        """Those that own a pod, or may have released one for a surge. Nothing can be set aside after this."""
        owners, surging = set[int](), set[str]()
        for pod in pods:
            for owner in pod.owners:
                owners.add(hash((pod.namespace, owner.name)))
            if SURGE in pod.annotations:
                surging.add(pod.namespace)
        self._lines.close()
        if not surging and owners.isdisjoint(self._names):
            return
        self._packed.seek(0)
        for name, line in zip(self._names, gzip.GzipFile(fileobj=self._packed, mode="rb"), strict=True):
            if name in owners or (surging and (_decode(line).metadata.namespace or "default") in surging):
                yield _decode(line)
