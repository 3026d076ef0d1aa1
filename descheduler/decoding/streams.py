"""From the bytes of a saved file to its objects as JSON, a chunk at a time, whatever the packing and the syntax."""

import gzip
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

import msgspec
import webencodings

from descheduler.decoding.documents import Item, Reader
from descheduler.decoding.jsonlist import MAX_OBJECT_BYTES, Envelope, split

MAX_UNPACKED_BYTES = 4 << 30
MAX_PACKING_RATIO = 500  # lists of near-identical pods reach about 100; a gzip bomb, 1,000
_MAX_YAML_OBJECT_BYTES = 4 << 20
_CHUNK = 1 << 17
_CHUNKS_PER_SCAN = 8  # the search for brackets has a high cost for each call
GZIP_MAGIC = b"\x1f\x8b"

# `kubectl cluster-info dump` prints each container's log between the lists.
_LOG_START = b"\n==== START logs for "
_LOG_HEADING = re.compile(re.escape(_LOG_START) + rb"(?P<container>[^\r\n]{1,900}) ====")
_LONGEST_HEADING = 1024
_DUMP_FAREWELL = re.compile(rb"\nCluster info dumped to standard output\s*\Z")


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def text_of(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """In UTF-8. As in kubectl, a byte that is no text becomes U+FFFD. Logs hold such bytes, and names cannot."""
    text, _ = webencodings.iter_decode(chunks, "utf-8")
    return (chunk.encode() for chunk in text)


def objects_of(text: Iterable[bytes]) -> Iterator[bytes]:
    """Each item of a list, then its document's Envelope. Raises ValueError if the text is malformed."""
    chunks = _without_logs(text)
    head = next((chunk for chunk in chunks if chunk.strip()), b"")
    chunks = chain([head], chunks)
    is_json = head.lstrip().startswith((b"{", b"["))
    return split(_batched(chunks)) if is_json else _yaml_objects(chunks, head=head.decode(errors="ignore"))


class ChunkFile:
    """Chunks as a file for gzip and the YAML parser. It counts what it hands out, and fails past `limit`."""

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


def unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(chunks, b"")
    packed = ChunkFile(chain([head], chunks))
    source = gzip.GzipFile(fileobj=packed, mode="rb") if head.startswith(GZIP_MAGIC) else packed
    total = 0
    for chunk in iter(lambda: source.read(_CHUNK), b""):
        total += len(chunk)
        check_unpacked_size(total, packed.count)
        yield chunk


def check_unpacked_size(size: int, packed_size: int) -> None:
    if size > min(MAX_UNPACKED_BYTES, MAX_OBJECT_BYTES + MAX_PACKING_RATIO * packed_size):
        raise ValueError(
            f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_PACKING_RATIO} times its size"
        )


def _without_logs(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A log may hold anything and need not end its last line, so only the marker with its own name ends it."""
    pending = b""
    container = b""  # whose log this is; empty outside a log
    for chunk in chunks:
        pending += chunk
        start = 0
        while True:
            if container:
                marker = b"==== END logs for %s ====" % container
                if (position := pending.find(marker, start)) < 0:
                    break
                container, start = b"", position + len(marker)
            else:
                position = pending.find(_LOG_START, start)  # many times faster than the pattern
                if position < 0 or not (heading := _LOG_HEADING.search(pending, position)):
                    break
                if between := pending[start : heading.start()].rstrip():
                    yield between
                container, start = heading["container"], heading.end()
        kept = max(start, len(pending) - _LONGEST_HEADING)  # a marker may lie across two chunks
        if not container:
            yield pending[start:kept]
        pending = pending[kept:]
    if container:
        raise ValueError(f"cut off in the logs of {container.decode()!r}")
    yield _DUMP_FAREWELL.sub(b"\n", pending)


def _batched(chunks: Iterator[bytes]) -> Iterator[bytes]:
    while batch := list(islice(chunks, _CHUNKS_PER_SCAN)):
        yield b"".join(batch)


def _yaml_objects(chunks: Iterator[bytes], *, head: str) -> Iterator[bytes]:
    source = ChunkFile(chunks)
    source.limit = _MAX_YAML_OBJECT_BYTES
    for value in Reader(source, head=head).read(unpack=True):
        source.limit = source.count + _MAX_YAML_OBJECT_BYTES
        if isinstance(value, Item):
            yield msgspec.json.encode(value.value, enc_hook=str)
        elif value is not None:
            yield Envelope(msgspec.json.encode(value if isinstance(value, dict) else {}, enc_hook=str))
