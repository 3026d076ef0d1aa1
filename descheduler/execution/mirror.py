"""A Cluster that follows the real one through watches, for as long as a plan is being carried out."""

import gc
import queue
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder, budget_of, decode, node_of
from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.lists import BrokenList, list_objects
from descheduler.kube.reader import Reading
from descheduler.kube.resources import RESOURCES
from descheduler.kube.watch import Change, Watch
from descheduler.model.pod import Pod, Status
from descheduler.model.snapshot import Budget
from descheduler.simulation.cluster import Cluster

GONE = Status("Succeeded")  # a deleted pod keeps its slot, and holds nothing
BLIND_SECONDS = 45.0  # how long an API server may take to come back
_MOST_RELISTS = 5


class Mirror:
    def __init__(self, client: Client, reading: Reading[SnapshotBuilder], on_new_pod: Callable[[Pod], None]) -> None:
        self._client, self._builder, self._on_new_pod = client, reading.builder, on_new_pod
        self.snapshot = reading.builder.snapshot
        self._pods = {pod.uid: pod for pod in self.snapshot.pods}
        self._cluster = Cluster(self.snapshot)
        self._stale = False  # the nodes have changed, so the Cluster must be built again
        self._changes: queue.Queue[Change] = queue.Queue()
        self._watches = {kind: Watch(client, kind, reading.versions[kind], self._changes) for kind in ("Node", "Pod")}
        self._last_sight = time.monotonic()
        self._relists = 0
        self.steered = {name for name, node in self.snapshot.nodes.items() if node.steered_until is not None}

    def close(self) -> None:
        for watch in self._watches.values():
            watch.close()

    @property
    def current(self) -> bool:
        return self._changes.empty() and all(watch.live for watch in self._watches.values())

    def cluster(self, *, fresh: bool = False) -> Cluster:
        if self._stale or fresh:
            del self._cluster
            gc.collect()  # a Cluster holds reference cycles, and a large one must not linger beside the next
            self._cluster, self._stale = Cluster(self._builder.finish()), False
        return self._cluster

    def pump(self, seconds: float) -> None:
        """Applies the changes that have come, waiting up to `seconds` for the first."""
        with suppress(queue.Empty):
            while True:
                kind, deleted, raw = self._changes.get(timeout=seconds)
                seconds = 0
                try:
                    self._apply(kind, decode(kind, raw), deleted)
                except MALFORMED as error:
                    self._builder.doubt(kind, raw, error)
        for kind, watch in self._watches.items():
            if watch.expired:
                self.relist(kind)
        if all(watch.live for watch in self._watches.values()):
            self._last_sight = time.monotonic()
        elif time.monotonic() - self._last_sight > BLIND_SECONDS:
            problem = next((watch.problem for watch in self._watches.values() if not watch.live), "")
            raise ClusterError(f"the cluster could not be watched for {BLIND_SECONDS:.0f}s: {problem}")

    def relist(self, kind: str) -> None:
        self._relists += 1
        if self._relists > _MOST_RELISTS:
            raise ClusterError(f"the watch of {RESOURCES[kind]} keeps expiring or falling behind")
        self._watches[kind].close()
        with self._changes.mutex:  # what the old watch queued is older than the new list
            self._changes.queue = type(self._changes.queue)(c for c in self._changes.queue if c.kind != kind)
        seen: set[str] = set()

        def take(kind: str, raw: wire.Object) -> None:
            seen.add(raw.metadata.uid if kind == "Pod" else raw.metadata.name)
            self._apply(kind, raw, False)

        try:
            version = list_objects(self._client, kind, self._builder, take)
        except BrokenList:
            return self.relist(kind)
        for key in (self._pods if kind == "Pod" else self.snapshot.nodes).keys() - seen:
            self._apply(kind, wire.Object(metadata=wire.Meta(name=key, uid=key)), True)
        self._watches[kind] = Watch(self._client, kind, version, self._changes)
        self._last_sight = time.monotonic()
        return None

    def confirms(self, pod: Pod) -> bool:
        """Whether a direct read agrees with this view of the pod. The first list may have come from a cache."""
        try:
            raw = msgspec.convert(self._client.get(RESOURCES["Pod"].path(pod.namespace, pod.name)), wire.Pod)
            fresh = self._builder.pods.pod(raw)
        except MALFORMED:
            return False
        except ClusterError as error:
            if error.status != 404:
                raise
            return False
        return all(
            getattr(fresh, name) == getattr(pod, name)
            for name in ("uid", "terminating", "ready", "labels", "annotations")
        )

    def refresh_budgets(self, budgets: Iterable[Budget]) -> None:
        for budget in budgets:
            key = (budget.namespace, budget.name)
            try:
                raw = self._client.get(RESOURCES["PodDisruptionBudget"].path(*key))
                self.snapshot.budgets[key] = budget_of(msgspec.convert(raw, wire.Budget))
            except MALFORMED:
                self.snapshot.doubted_namespaces.add(budget.namespace)
            except ClusterError as error:
                if error.status != 404:
                    raise
                self.snapshot.budgets.pop(key, None)

    def reload_budgets(self) -> None:
        fresh = SnapshotBuilder()
        list_objects(self._client, "PodDisruptionBudget", fresh, fresh.add)
        self.snapshot.budgets = fresh.snapshot.budgets
        self.snapshot.doubted_namespaces = fresh.snapshot.doubted_namespaces
        self._stale = True

    def _apply(self, kind: str, raw: wire.Object, deleted: bool) -> None:
        if kind == "Node":
            self._apply_node(raw.metadata.name, raw if isinstance(raw, wire.Node) and not deleted else None)
            return
        known = self._pods.get(raw.metadata.uid)
        fresh = self._builder.pods.pod(raw) if isinstance(raw, wire.Pod) and not deleted else None
        if known and fresh and (known.labels, known.shape, known.owners) == (fresh.labels, fresh.shape, fresh.owners):
            self._cluster.observe(known, fresh)
            return
        if known:
            self._cluster.forget(known)
            known.terminating, known.status = True, GONE
            del self._pods[known.uid]
        if fresh:
            self._pods[fresh.uid] = fresh
            self._cluster.admit(fresh)
            if not known:
                self._on_new_pod(fresh)

    def latest(self, pod: Pod) -> Pod:
        """A pod whose labels or spec change gets a new slot."""
        return self._pods.get(pod.uid, pod)

    def _apply_node(self, name: str, raw: wire.Node | None) -> None:
        nodes = self.snapshot.nodes
        old, new = nodes.get(name), node_of(raw) if raw else None
        self.steered.discard(name)
        if new is None:
            self._stale |= nodes.pop(name, None) is not None
            return
        self._stale |= old is None or replace(old, steered_until=new.steered_until) != new
        nodes[name] = new
        if new.steered_until is not None:
            self.steered.add(name)
