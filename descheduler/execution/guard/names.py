"""A drainer asks again by name, and a StatefulSet gives that name to its new pod, which must not be evicted too."""

from collections.abc import Iterator

from descheduler.execution.cache import ClusterCache
from descheduler.execution.state.store import StateStore
from descheduler.model.pod import Pod
from descheduler.model.surge import CLOCK_SKEW
from descheduler.planning.config.drains import Drains
from descheduler.planning.drains.guard import RETRY_SECONDS


class HeldNames:
    """Any number of drainers may have been told to ask again, so each name is kept for a while, and in the state."""

    def __init__(self, cache: ClusterCache, store: StateStore) -> None:
        self._cache, self._store = cache, store
        self._held: dict[str, Pod] = {}  # by key

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.state.held_names)

    def note_asked(self, pod: Pod, now: float) -> None:
        if pod.owner and (pod.owner.type.reuses_pod_names or not pod.owner.type.readable):
            self._store.note_held_name(pod.key, now)
            self._held[pod.key] = pod

    def follow(self, drains: Drains, now: float) -> None:
        """Once the node is open again, its drainers have ended."""
        nodes = self._cache.snapshot.nodes
        for key, pod in list(self._held.items()):
            if not self.was_held(key, now) or (pod.node in nodes and not drains.is_draining(nodes[pod.node])):
                self.forget(key)

    def forget(self, key: str) -> None:
        self._store.forget_held_name(key)
        self._held.pop(key, None)

    def was_held(self, key: str, now: float) -> bool:
        return now < self._store.state.held_names.get(key, float("-inf")) + RETRY_SECONDS

    def has_come_back(self, pod: Pod) -> bool:
        old = self._held.get(pod.key)
        return old is not None and old.uid != pod.uid and old.node == pod.node

    def is_successor(self, pod: Pod) -> bool:
        return pod.created >= self._store.state.held_names[pod.key] - CLOCK_SKEW
