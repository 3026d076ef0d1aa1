"""Taints the nodes that would wrongly win. A taint carries its expiry, in case we are killed."""

import math
from collections.abc import Collection, Iterable

from descheduler.execution.commands import Command, KeepTainted, Taint, Untaint

_MARGIN_SECONDS = 5
_SIGHT_SECONDS = 0.3  # for the scheduler to see a taint


class SteeringTaints:
    """A taint stays from one move to the next, until a pod is to land on its node or no steered move is left."""

    def __init__(self) -> None:
        self._written: dict[str, int] = {}  # node, and the expiry that was set
        self._lifted: dict[str, float] = {}  # node, and until when the watch may still show it as tainted
        self._emptied: dict[str, int] = {}  # emptied node, and its taint's expiry
        self._unanswered: set[Command] = set()
        self._settled_at: float | None = 0  # None: it is counted from the last answer
        self.wanted: set[str] = set()

    @property
    def written(self) -> Collection[str]:
        return self._written.keys()

    @property
    def is_in_use(self) -> bool:
        return bool(self.wanted or self._written or self._unanswered)

    def tainted(self, seen: set[str]) -> set[str]:
        """The nodes that will be tainted when the next pod is scheduled, given those that the watch shows."""
        return (seen - self._written.keys() - self._lifted.keys()) | self._emptied.keys() | self.wanted

    def change(self, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> bool:
        """True if that calls for a write."""
        before = self.wanted
        self.wanted = (before | set(add)) - set(remove) - self._emptied.keys()
        return self.wanted != before

    def is_settled(self, now: float) -> bool:
        return self.wanted == self._written.keys() and self._settled_at is not None and now >= self._settled_at

    def keep_tainted(self, node: str, *, until: float) -> Command:
        self.wanted.discard(node)
        self._written.pop(node, None)
        self._emptied[node] = math.ceil(until)
        return KeepTainted(node, self._emptied[node])

    def hear(self, write: Command) -> None:
        self._unanswered.discard(write)

    def follow(self, *, clearing: set[str], keep: bool, wave_seconds: float, now: float) -> list[Command]:
        """`clearing` must be tainted in any case. With `keep`, the taints of earlier moves stay as well."""
        self._emptied = {node: until for node, until in self._emptied.items() if until > now}
        self._lifted = {node: until for node, until in self._lifted.items() if until > now}
        self.wanted = ((self.wanted if keep else set()) | clearing) - self._emptied.keys()
        expiry = math.ceil(now + wave_seconds + _MARGIN_SECONDS)
        commands = [self._lift(node, now) for node in sorted(self._written.keys() - self.wanted)]
        commands += [self._taint(node, expiry) for node in sorted(self.wanted - self._written.keys())]
        self._unanswered.update(commands)
        if self._unanswered:
            self._settled_at = None
        elif self._settled_at is None:
            self._settled_at = now + _SIGHT_SECONDS
        expiring = [node for node, until in self._written.items() if until < now + _MARGIN_SECONDS / 2]
        return commands + [self._taint(node, expiry) for node in sorted(expiring)]

    def close(self) -> list[Command]:
        self.wanted = set()
        return [self._lift(node, 0) for node in sorted(self._written)]

    def _taint(self, node: str, expiry: int) -> Command:
        self._written[node] = expiry
        self._lifted.pop(node, None)
        return Taint(node, expiry)

    def _lift(self, node: str, now: float) -> Command:
        self._lifted[node] = now + _MARGIN_SECONDS
        return Untaint(node, self._written.pop(node))
