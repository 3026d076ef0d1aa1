"""Snapshot files: those that `descheduler snapshot` writes, and the output of `kubectl get -o json|yaml`."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import IO, Any

import msgspec

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder, decode, outline
from descheduler.decoding.documents import Reader, encoding_of
from descheduler.decoding.jsonlist import MAX_OBJECT_BYTES, Envelope, split
from descheduler.errors import InputError
from descheduler.model.snapshot import Snapshot

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 4 << 30
MAX_PACKING_RATIO = 500  # lists of near-identical pods reach about 100; a gzip bomb, 1,000
_MAX_YAML_OBJECT_BYTES = 4 << 20
_CHUNK = 1 << 18


class _Kind(wire.Wire):
    kind: str = ""


class _Header(_Kind):
    version: int = FORMAT_VERSION
    taken_at: datetime | None = None
    kinds: list[str] | None = None
    warnings: list[str] | None = None
    doubted_nodes: list[str] | None = None
    doubted_namespaces: list[str] | None = None


class _Page(wire.Wire):
    more: str | None = msgspec.field(name="continue", default=None)


class _Paged(wire.Wire):
    metadata: _Page | None = None


_kind_of = msgspec.json.Decoder(_Kind).decode


def read_snapshot(path: str) -> Snapshot:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return _Loader().load(_objects(_text(file)))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"snapshot {path}: the gzip data is damaged or cut off ({error})") from None
    except OSError as error:
        raise InputError(f"cannot read the snapshot {path}: {error.strerror}") from None
    except MALFORMED as error:
        raise InputError(f"snapshot {path}: {error}") from None


class _Loader:
    def __init__(self) -> None:
        self.builder = SnapshotBuilder()
        self.count = 0

    def load(self, objects: Iterable[bytes]) -> Snapshot:
        self._read(objects)
        snapshot = self.builder.finish()
        if not snapshot.kinds:
            raise ValueError("it holds no Kubernetes objects; make one with `descheduler snapshot`")
        for first, second in pairwise(snapshot.pods):
            if first.name == second.name and first.namespace == second.namespace:
                raise ValueError(f"Pod {first.key} is in it twice")
        return snapshot

    def _read(self, objects: Iterable[bytes]) -> None:
        # Items of a typed list carry no kind, and the list's own may come last. They wait in packed form.
        waiting: list[bytes] = []
        packer = b""
        for raw in objects:
            kind = self._kind(raw)
            if not isinstance(raw, Envelope):
                if kind:
                    self._add(kind, raw)
                    continue
                packer += b"," * bool(packer) + raw
            if len(packer) > _CHUNK or (packer and isinstance(raw, Envelope)):
                waiting.append(zlib.compress(b"[%s]" % packer, 1))
                packer = b""
            if isinstance(raw, Envelope):
                self._close(kind, raw, waiting)
                waiting = []

    def _kind(self, raw: bytes) -> str:
        try:
            return _kind_of(raw).kind
        except MALFORMED as error:
            raise ValueError(f"after item {self.count}: {error}") from None

    def _close(self, kind: str, raw: bytes, waiting: list[bytes]) -> None:
        snapshot, item_kind = self.builder.snapshot, kind.removesuffix("List")
        if not kind or (waiting and not item_kind):
            raise ValueError("an object has no kind; is this the output of `kubectl get -o json`?")
        for item in split(map(zlib.decompress, waiting)):
            if not isinstance(item, Envelope):
                self._add(item_kind, item)
        if kind == "Snapshot":
            header = msgspec.json.decode(raw, type=_Header)
            if header.version > FORMAT_VERSION:
                raise ValueError(f"it has format version {header.version}; this release reads up to {FORMAT_VERSION}")
            snapshot.taken_at = header.taken_at.timestamp() if header.taken_at else None
            snapshot.kinds.update(header.kinds or ())
            snapshot.warnings += header.warnings or ()
            snapshot.doubted_nodes.update(header.doubted_nodes or ())
            snapshot.doubted_namespaces.update(header.doubted_namespaces or ())
        elif item_kind == kind:
            self._add(kind, raw)
        elif (page := msgspec.json.decode(raw, type=_Paged).metadata) and page.more:
            raise ValueError(f"the {kind} is only one page of a longer list")
        elif item_kind in wire.KINDS:
            snapshot.kinds.add(item_kind)

    def _add(self, kind: str, raw: bytes) -> None:
        self.count += 1
        if kind.endswith("List") and kind.removesuffix("List") in ("", *wire.KINDS):
            self._read(split([raw]))
        if kind not in wire.KINDS:
            return
        try:
            decoded = decode(kind, raw)
            if not decoded.metadata.name:
                raise ValueError("it has no metadata.name")
            self.builder.add(kind, decoded)
        except MALFORMED as error:
            namespace, name, _ = outline(raw)
            raise ValueError(f"item {self.count}, {kind} {namespace}{'/' * bool(namespace)}{name}: {error}") from None
        self.builder.snapshot.kinds.add(kind)


class _Counted:
    """Reads on from chunks, and counts what it has handed out."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()
        self.count = 0
        self.limit = float("inf")

    def read(self, size: int = -1, /) -> bytes:
        while not (data := self._current.read(size)) and (chunk := next(self._chunks, None)) is not None:
            self._current = io.BytesIO(chunk)
        self.count += len(data)
        if self.count > self.limit:
            raise ValueError(f"one object is larger than {_MAX_YAML_OBJECT_BYTES >> 20} MiB")
        return data

    def seek(self, offset: int, /) -> int:
        raise io.UnsupportedOperation


def _text(file: IO[bytes]) -> Iterator[bytes]:
    """The content as UTF-8, whatever its packing and encoding."""
    head = file.read(2)
    packed = _Counted(chain([head], iter(lambda: file.read(_CHUNK), b"")))
    source = gzip.GzipFile(fileobj=packed, mode="rb") if head == b"\x1f\x8b" else packed
    first = source.read(2)
    decoder, total = codecs.getincrementaldecoder(encoding_of(first))(), 0
    for chunk in chain([first], iter(lambda: source.read(_CHUNK), b"")):
        total += len(chunk)
        if total > min(MAX_UNPACKED_BYTES, MAX_OBJECT_BYTES + MAX_PACKING_RATIO * packed.count):
            raise ValueError(
                f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_PACKING_RATIO} times its size"
            )
        yield decoder.decode(chunk).encode()
    decoder.decode(b"", final=True)


def _objects(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = next((chunk for chunk in chunks if chunk.strip()), b"")
    chunks = chain([head], chunks)
    if head.lstrip()[:1] in (b"{", b"["):
        yield from split(chunks)
        return
    source = _Counted(chunks)
    source.limit = room = _MAX_YAML_OBJECT_BYTES
    for value in Reader(source).read(unpack=True):
        source.limit = source.count + room
        if isinstance(value, tuple):
            yield msgspec.json.encode(value[0], enc_hook=str)
        elif value is not None:
            yield Envelope(msgspec.json.encode(value if isinstance(value, dict) else {}, enc_hook=str))


class SnapshotWriter(SnapshotBuilder):
    """Also keeps each object in its trimmed form, packed, so that nothing is written unless all was read."""

    keeps_objects = True

    def __init__(self) -> None:
        super().__init__()
        self._packer = zlib.compressobj(1)
        self._packed: list[bytes] = []
        self._separator = b"\n"

    def add(self, kind: str, raw: wire.Object) -> None:
        raw.kind = kind
        line = msgspec.json.encode(raw)
        super().add(kind, raw)
        if packed := self._packer.compress(self._separator + line):
            self._packed.append(packed)
        self._separator = b",\n"

    def write(self, out: IO[bytes]) -> None:
        snapshot = self.snapshot
        header: dict[str, Any] = {
            "kind": "Snapshot",
            "version": FORMAT_VERSION,
            "takenAt": datetime.fromtimestamp(snapshot.taken_at or 0, UTC),
            "kinds": sorted(snapshot.kinds),
            "warnings": snapshot.warnings,
            "doubtedNodes": sorted(snapshot.doubted_nodes),
            "doubtedNamespaces": sorted(snapshot.doubted_namespaces),
        }
        out.write(msgspec.json.encode(header)[:-1] + b',"items":[')
        unpacker = zlib.decompressobj()
        for packed in (*self._packed, self._packer.flush()):
            out.write(unpacker.decompress(packed))
        out.write(b"\n]}\n")
