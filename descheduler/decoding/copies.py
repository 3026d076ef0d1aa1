"""Objects that saved files hold more than once: equal copies are one object, and of two versions the newer counts."""

from array import array

import msgspec
import numpy as np

from descheduler.decoding import wire

_encode = msgspec.json.Encoder(order="deterministic").encode


class Repeated(Exception):
    """An object came a second time."""


class NoCopies:
    """For the usual case, in which each object comes once. It keeps only a hash of each name.

    A collision merely sends the files the slower way, through Copies.
    """

    def __init__(self) -> None:
        self._names = array("q")
        self._next_check = 2

    def takes(self, kind: str, found: wire.Object) -> bool:
        meta = found.metadata
        self._names.append(hash((kind, meta.namespace or "default", meta.name)))
        if len(self._names) == self._next_check:  # at each doubling, so that copies cannot pile up
            self._next_check *= 2
            self.check()
        return True

    def check(self) -> None:
        names = np.sort(self._names)
        if (names[1:] == names[:-1]).any():
            raise Repeated


class _Copy(msgspec.Struct, gc=False):
    version: int | None  # its resourceVersion, which grows with each write
    content: int  # a hash of the fields that planning reads
    taken: bool = False


class Copies:
    """Says which copy of each object to take, while the files stream by. It keeps two numbers for each object.

    What was taken cannot be taken back. So when a newer version follows, `outdated` names the object, and the files
    must be read again after `rewind`.
    """

    def __init__(self) -> None:
        self._newest: dict[tuple[str, str], dict[str, _Copy]] = {}  # by kind and namespace, then by name
        self._cluster_uid = ""
        self.in_several_versions: set[str] = set()
        self.outdated: str | None = None

    def takes(self, kind: str, found: wire.Object) -> bool:
        """Raises ValueError for two versions of which neither is known to be the newer."""
        meta, copy = found.metadata, _copy_of(kind, found)
        if kind == "Namespace" and meta.name == "kube-system" and meta.uid:
            self._check_cluster(meta.uid)
        newest = self._newest.setdefault((kind, meta.namespace or "default"), {}).setdefault(meta.name, copy)
        if copy.content == newest.content:
            if copy.version is not None:
                newest.version = max(copy.version, newest.version or 0)
            is_first = not newest.taken
            newest.taken = True
            return is_first
        if copy.version is None or newest.version is None or copy.version == newest.version:
            raise ValueError("it is there in two versions, and no resourceVersion tells which is newer; keep one")
        name = describe(kind, meta.namespace, meta.name)
        self.in_several_versions.add(name)
        if copy.version > newest.version:
            newest.version, newest.content = copy.version, copy.content
            self.outdated = name
        return False

    def rewind(self) -> None:
        self.outdated = None
        for copies in self._newest.values():
            for copy in copies.values():
                copy.taken = False

    def _check_cluster(self, uid: str) -> None:
        """kube-system cannot be deleted, so its uid stands for the cluster."""
        if self._cluster_uid not in ("", uid):
            raise ValueError("it is there with two uids, so the files come from different clusters")
        self._cluster_uid = uid


def describe(kind: str, namespace: str, name: str) -> str:
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def _copy_of(kind: str, found: wire.Object) -> _Copy:
    meta = found.metadata
    version, meta.resource_version = meta.resource_version, ""
    found.kind = kind  # the items of a typed list carry none
    content = hash(_encode(found))
    meta.resource_version = version
    return _Copy(version=int(version) if version.isdecimal() else None, content=content)
