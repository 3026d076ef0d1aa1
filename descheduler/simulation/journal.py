"""Undo for the simulation and the gate, so that a group of moves is all or nothing."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Transaction:
    kept = False

    def keep(self) -> None:
        self.kept = True


class Journal:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._depth = 0

    def record(self, undo: Callable[[], object]) -> None:
        if self._depth:
            self._undo.append(undo)

    def set(self, mapping: MutableMapping[K, V], key: K, value: V) -> None:
        if key in mapping:
            old = mapping[key]
            self.record(lambda: mapping.__setitem__(key, old))
        else:
            self.record(lambda: mapping.pop(key))
        mapping[key] = value

    def add(self, counts: MutableMapping[K, int], key: K) -> None:
        self.set(counts, key, counts.get(key, 0) + 1)

    def append(self, items: list[V], item: V) -> None:
        items.append(item)
        self.record(items.pop)

    @contextmanager
    def trial(self) -> Iterator[Transaction]:
        """Undoes every change made inside, unless the transaction is kept."""
        mark, transaction = len(self._undo), Transaction()
        self._depth += 1
        try:
            yield transaction
        finally:
            self._depth -= 1
            while not transaction.kept and len(self._undo) > mark:
                self._undo.pop()()
            if not self._depth:
                self._undo.clear()
