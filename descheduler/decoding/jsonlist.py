"""Splits a stream of JSON documents into the elements of their `items`, holding only a chunk at a time."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

MAX_DEPTH = 200
MAX_OBJECT_BYTES = 32 << 20  # etcd refuses objects above 1.5 MiB
_ITEMS = re.compile(rb'"items"\s*:\s*\Z')
_SPACE = b" \t\r\n"
_OPEN_LIST, _OPEN, _CLOSE, _QUOTE, _BACKSLASH = b'[{}"\\'


class Envelope(bytes):
    """A whole document, with its `items` emptied. It follows its items."""


def _shifted(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Each bit, moved on to the next byte's place."""
    moved = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> 63
    return moved


class _Scanner:
    """Finds the brackets of the outer three levels. It works on one bit for each byte, 64 at a time."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self.escaped = False
        # Used again for each chunk: fresh memory of that size comes from the kernel, page by page.
        self._data, self._flags = np.empty(0, np.uint8), np.empty(0, bool)

    def brackets(self, chunk: bytes) -> list[tuple[int, int]]:
        """Position and level: 1 for a document's own, 2 for `items`, 3 for an item's; negative when closing."""
        if self.escaped:
            chunk = b"_" + chunk[1:]
        data, quoted = self._quotes(chunk)
        # A running XOR of the quotes marks what lies inside strings: first within each word, then across them.
        for step in (1, 2, 4, 8, 16, 32):
            quoted ^= quoted << step
        ends = quoted >> 63
        quoted ^= -(np.bitwise_xor.accumulate(ends) ^ ends ^ self.in_string)
        self.in_string = bool(quoted[-1] >> 63)
        data |= 0x20  # maps [ and ] onto { and }
        opening, closing = (self._places_of(byte, data) & ~quoted for byte in (_OPEN, _CLOSE))
        opened, closed = np.bitwise_count(opening).astype(np.intp), np.bitwise_count(closing).astype(np.intp)
        after = (opened - closed).cumsum() + self.depth
        self.depth = int(after[-1])
        # Most words lie deep inside an item, and their counts are all that matters.
        words = ((after - opened < 3) | (after + closed > MAX_DEPTH)).nonzero()[0]
        bits = np.unpackbits((opening | closing).take(words).view(np.uint8), bitorder="little")
        found = bits.view(bool).nonzero()[0]
        if not len(found):
            return []
        word_of = found >> 6
        marks = words.take(word_of) * 64 + (found & 63)
        steps = (_OPEN + _CLOSE) // 2 - data.take(marks).astype(np.intp)  # 1 where one opens, -1 where one closes
        passed_over = after.take(words) - (opened - closed).take(words).cumsum()
        depths = steps.cumsum() + passed_over.take(word_of)
        if depths.max() > MAX_DEPTH:
            raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
        if depths.min() < 0:
            raise ValueError("a closing bracket has no opening one")
        levels = np.maximum(depths, depths - steps)
        outer = (levels <= 3).nonzero()[0]
        return list(zip(marks[outer].tolist(), (levels[outer] * steps[outer]).tolist(), strict=True))

    def expect_closed(self, items: int) -> None:
        if self.depth or self.in_string:
            raise ValueError(f"cut off after item {items}")

    def _quotes(self, chunk: bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint64]]:
        """The chunk in whole words, and its quotes that are not escaped."""
        data = self._padded(chunk)
        if _BACKSLASH not in chunk:
            self.escaped = False
            return data, self._places_of(_QUOTE, data)
        escapes = self._places_of(_BACKSLASH, data)
        if (escapes & _shifted(escapes)).any():  # rare: an escaped backslash escapes nothing
            data = self._padded(chunk.replace(b"\\\\", b"__"))
            escapes = self._places_of(_BACKSLASH, data)
        self.escaped = bool(data[len(chunk) - 1] == _BACKSLASH)
        return data, self._places_of(_QUOTE, data) & ~_shifted(escapes)

    def _padded(self, chunk: bytes) -> NDArray[np.uint8]:
        size = len(chunk) + -len(chunk) % 64
        if size > len(self._data):
            self._data, self._flags = np.empty(size, np.uint8), np.empty(size, bool)
        self._data[: len(chunk)], self._data[len(chunk) : size] = np.frombuffer(chunk, np.uint8), 0
        return self._data[:size]

    def _places_of(self, byte: int, data: NDArray[np.uint8]) -> NDArray[np.uint64]:
        return np.packbits(np.equal(data, byte, out=self._flags[: len(data)]), bitorder="little").view("<u8")


def split(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields each item, then its document's Envelope. Raises ValueError if the stream is malformed or cut off."""
    scanner, envelope, pending = _Scanner(), bytearray(), b""
    item_level = 0  # not 0 while inside a list of items
    count = 0
    for chunk in filter(None, chunks):
        offset, start, pending = len(pending), 0, pending + chunk
        for position, level in scanner.brackets(chunk):
            position += offset
            if not item_level and abs(level) < 3:
                envelope += pending[start:position]
                start = position
                if level == 1:
                    _expect_nothing(envelope)
                    envelope.clear()
                if pending[position] == _OPEN_LIST and (level == 1 or _ITEMS.search(envelope[-200:])):
                    envelope += b"["
                    item_level, start, count = level + 1, position + 1, 0
            elif level == -item_level:
                yield pending[start : position + 1]
                start, count = position + 1, count + 1
            elif level in (item_level, 1 - item_level):  # an item begins, or the list ends
                expected = b"," if count and level > 0 else b""
                if pending[start:position].strip(_SPACE) != expected or pending[position] not in b"{]":
                    raise ValueError(f"the list is malformed after item {count}")
                start, item_level = position, max(level, 0)
            if level == -1:  # the document ends, which may have been a bare list
                yield Envelope(b'{"kind":"List"}' if envelope == b"[" else envelope + b"}")
                envelope, start = bytearray(), position + 1
        pending = pending[start:]
        _expect_within_limit(len(pending) + len(envelope))
    scanner.expect_closed(count)
    _expect_nothing(pending)


def _expect_within_limit(size: int) -> None:
    if size > MAX_OBJECT_BYTES:
        raise ValueError(f"one object is larger than {MAX_OBJECT_BYTES >> 20} MiB")


def _expect_nothing(between: bytes | bytearray) -> None:
    if text := between.replace(b"---", b"").strip(_SPACE):  # YAML's separator may stand between JSON documents
        raise ValueError(f"unexpected text {bytes(text[:30])!r} outside any document")
