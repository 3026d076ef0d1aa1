"""When the drain of each node began. All its holds count their time from then, since its drainer does too."""

from descheduler.execution.cache import ClusterCache
from descheduler.model.pace import Deadline
from descheduler.planning.config.drains import Drains

QUIET_SECONDS = 90.0  # without an eviction; the next one belongs to a new drain
_NOTICE_SECONDS = 120.0  # for how long pods that become Ready on an urgent node are looked for
_SCAN_SECONDS = 5.0


class NodeDeadlines:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self.drains = cache, Drains()
        self._began: dict[str, float] = {}
        self._active_at: dict[str, float] = {}
        self._urgent: dict[str, float] = {}  # when each taint was seen
        self._next_scan = 0.0
        self.changed: set[str] = set()  # the nodes to look at again

    def is_draining(self, name: str) -> bool:
        return (node := self._cache.snapshot.nodes.get(name)) is not None and self.drains.is_draining(node)

    def is_urgent(self, name: str) -> bool:
        return name in self._urgent

    def note_activity(self, name: str, now: float) -> float:
        """Returns when the node's drain began."""
        if now > self._active_at.get(name, 0) + QUIET_SECONDS:
            self._began[name] = now
        self._active_at[name] = now
        return self._began[name]

    def resume(self, name: str, since: float, now: float) -> None:
        """From a hold of the process before us."""
        self._began[name], self._active_at[name] = min(self._began.get(name, since), since), now
        if self.drains.is_urgent(self._cache.snapshot.nodes[name]):
            self._urgent[name] = self._began[name]

    def of(self, name: str, *, since: float | None = None) -> Deadline:
        """`since` is for a hold from an earlier drain."""
        began = self._began.get(name, 0) if since is None else since
        if (node := self._cache.snapshot.nodes.get(name)) is None:
            return Deadline(began)
        return self.drains.deadline(node, since=began, urgent_since=self._urgent.get(name))

    def follow(self, now: float) -> list[str]:
        """Returns the urgent nodes whose pods are due to be looked at."""
        for name in self.changed:
            if not self.is_draining(name):
                self._began.pop(name, None)
                self._active_at.pop(name, None)
            if not ((node := self._cache.snapshot.nodes.get(name)) and self.drains.is_urgent(node)):
                self._urgent.pop(name, None)
            elif name not in self._urgent:
                self._urgent[name], self._next_scan = now, 0
        self.changed = set()
        if now < self._next_scan:
            return []
        self._next_scan = now + _SCAN_SECONDS
        return [name for name, at in self._urgent.items() if now < at + _NOTICE_SECONDS]
