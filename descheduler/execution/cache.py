"""The cluster as the watches show it, for as long as the process lives."""

import gc
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder, put_in_order
from descheduler.decoding.entries import Name, copy_of, entry_of, names_of, remove_entry
from descheduler.model.devices import DEVICE_KINDS
from descheduler.model.node import Node
from descheduler.model.owners import REPLICA_SET, Owner
from descheduler.model.pace import Deadline, Pace
from descheduler.model.pod import DELETION_COST, GONE, LANDING_GATE, NOMINATED, SURGE, Pod
from descheduler.model.snapshot import Controller, Snapshot
from descheduler.model.surge import LOWEST_DELETION_COST
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

_CONFIRMED = ("uid", "terminating", "ready", "labels", "annotations")
_CHANGES_BETWEEN_SWEEPS = 2000  # at least; a sweep frees deleted pods, and the parts that they shared


class PodUpdate(NamedTuple):
    pod: Pod
    new: bool


class NodeUpdate(NamedTuple):
    old: Node | None
    new: Node | None


class ClusterCache:
    """Owns the live Snapshot. The simulated Cluster on top of it is built when it is asked for."""

    def __init__(self, builder: SnapshotBuilder) -> None:
        self._builder, self.snapshot = builder, builder.snapshot
        self._pods = {pod.uid: pod for pod in self.snapshot.pods}
        self._cluster: Cluster | None = None
        self._have_nodes_changed = False  # since the Cluster last took them in
        self._uids: dict[str, dict[str, str]] | None = None  # by namespace and name, once that has been asked for
        self._stand_ins: dict[str, Pod] = {}  # by uid; they belong to the Cluster
        self._changes_since_sweep = self._min_ready_floor = 0
        self.deadlines: Mapping[str, Deadline] = {}  # by node, of the drains that are under way
        self.paces: Mapping[Workload, Pace] = {}
        self.is_current = False  # every watch has caught up. Until then, nothing is judged or started.
        self.steered = {name for name, node in self.snapshot.nodes.items() if node.steered_until is not None}
        self.marked = {pod.uid for pod in self.snapshot.pods if has_our_marks(pod)}
        self.intending = {pod.uid for pod in self.snapshot.pods if pod.stop_intent}  # to have their traffic stopped
        self.reserved: set[str] = set()  # uids of the Pending pods that hold a nomination of ours

    # Reading

    def cluster(self) -> Cluster:
        if self._cluster and self._have_nodes_changed and not self._cluster.follow_nodes():
            self.release_cluster()
        self._have_nodes_changed = False
        if self._cluster is None:
            if len(self._pods) > 10_000:
                gc.collect()  # a Cluster holds reference cycles, and a large one must not linger beside the next
            self.snapshot.pods = list(self._pods.values())
            self._cluster = Cluster(put_in_order(self.snapshot), min_ready_floor=self._min_ready_floor)
            self._cluster.set_paces(self.paces)
        return self._cluster

    def keep_cluster(self) -> None:
        """Builds it ahead of need, since that takes most of a second for the largest clusters."""
        if self._cluster is None and self.is_current:
            self.cluster()
        self._index_names()

    def set_min_ready_floor(self, seconds: int) -> None:
        """A plan does without it, so that a pod which is seconds from being available is waited for and not skipped."""
        if seconds != self._min_ready_floor:
            self._min_ready_floor = seconds
            self.release_cluster()

    def set_paces(self, paces: Mapping[Workload, Pace]) -> None:
        self.paces = paces
        if self._cluster:
            self._cluster.set_paces(paces)

    def release_cluster(self) -> None:
        """Without one, a change costs less to follow, and deleted pods are freed."""
        if self._cluster or self.snapshot.pods:
            self._cluster, self.snapshot.pods, self._stand_ins = None, [], {}

    def with_pods(self) -> Snapshot:
        """For a short look. It shares all its parts with the cache."""
        return replace(self.snapshot, pods=list(self._pods.values()))

    def copy(self) -> Snapshot:
        """For a plan on another thread, which puts it in order once it has let others use the cache again."""
        self._builder.count_images(self._pods.values())
        return copy_of(self.with_pods())

    def pod(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def named(self, namespace: str, name: str) -> Pod | None:
        return self._pods.get(self._index_names().get(namespace, {}).get(name, ""))

    @property
    def has_names(self) -> bool:
        """Whether `named` only reads."""
        return self._uids is not None

    def latest(self, pod: Pod) -> Pod:
        """A pod whose labels or spec change becomes a new object. One that has gone reads as terminating."""
        return self._pods.get(pod.uid) or replace(pod, terminating=True, status=GONE, slot=-1)

    def is_gone(self, pod: Pod) -> bool:
        return pod.uid not in self._pods

    def with_slot(self, pod: Pod) -> Pod:
        """The pod, or else a deleted copy of it that has a slot in the Cluster, where its replacement can be put."""
        cluster = self.cluster()
        if 0 <= pod.slot < len(cluster.pods) and cluster.pods[pod.slot] is pod:
            return pod
        if pod.uid not in self._stand_ins:
            self._stand_ins[pod.uid] = replace(pod, terminating=True, status=GONE)
            cluster.admit(self._stand_ins[pod.uid])
        return self._stand_ins[pod.uid]

    def controller(self, namespace: str, owner: Owner) -> Controller | None:
        found = self.snapshot.controllers.get((namespace, owner.kind, owner.name))
        return found if found and owner.type.readable and found.uid in ("", owner.uid) else None

    def agrees(self, pod: Pod, as_read: wire.Pod | None) -> bool:
        """Whether a direct read shows the pod as this cache does. The API server's own cache may lag."""
        try:
            fresh = as_read and self._builder.pods.pod(as_read)
        except MALFORMED:
            return False
        return fresh is not None and all(getattr(fresh, name) == getattr(self.latest(pod), name) for name in _CONFIRMED)

    def missing_from(self, kind: str, listed: set[str] | set[Name]) -> list[wire.Meta]:
        """The objects that a new list lacks. It names pods by their uids."""
        self._builder.forget_doubts(kind)
        if kind == "Pod":
            return [wire.Meta(uid=uid) for uid in self._pods.keys() - listed]
        return [wire.Meta(name, namespace) for namespace, name in names_of(self.snapshot, kind) - listed]

    # Following the watches. Each of these may raise one of MALFORMED.

    def apply_pod(self, raw: wire.Pod) -> PodUpdate | None:
        known, fresh = self._pods.get(raw.metadata.uid), self._builder.pods.pod(raw)
        self._count_change("Pod", raw.metadata)
        if known and ((known.terminating and not fresh.terminating) or (known.node and not fresh.node)):
            return None  # neither is ever taken back, so this is older than what we have
        self._note_marks(fresh)
        if known and _is_same_object(known, fresh):
            self._cluster.observe(known, fresh) if self._cluster else known.follow(fresh)
            return PodUpdate(known, new=False)
        if known:
            self._retire(known)
        self._pods[fresh.uid] = fresh
        if self._uids is not None:
            self._uids.setdefault(fresh.namespace, {})[fresh.name] = fresh.uid
        if self._cluster:
            self._cluster.admit(fresh)
        return PodUpdate(fresh, new=known is None)

    def delete_pod(self, meta: wire.Meta) -> PodUpdate | None:
        self._count_change("Pod", meta)
        self.marked.discard(meta.uid)
        self.intending.discard(meta.uid)
        self.reserved.discard(meta.uid)
        if (known := self._pods.pop(meta.uid, None)) is None:
            return None
        if self._uids and (names := self._uids.get(known.namespace, {})).get(known.name) == known.uid:
            del names[known.name]
            if not names:
                del self._uids[known.namespace]
        self._retire(known)
        return PodUpdate(known, new=False)

    def apply_node(self, raw: wire.Object, *, deleted: bool) -> NodeUpdate:
        name, nodes = raw.metadata.name, self.snapshot.nodes
        old = nodes.get(name)
        self._builder.remove_node(name) if deleted else self._builder.add("Node", raw)
        self._count_change("Node", raw.metadata)
        new = nodes.get(name)
        if not (old and new and replace(old, steered_until=new.steered_until) == new):
            self._have_nodes_changed = True
        self.steered.add(name) if new and new.steered_until is not None else self.steered.discard(name)
        return NodeUpdate(old, new)

    def apply(self, kind: str, raw: wire.Object, *, deleted: bool) -> None:
        """For every kind but pods and nodes."""
        name = Name(raw.metadata.namespace, raw.metadata.name)
        old = entry_of(self.snapshot, kind, name)
        remove_entry(self.snapshot, kind, name)
        try:
            if not deleted:
                self._builder.add(kind, raw)
        finally:
            if self._cluster and (new := entry_of(self.snapshot, kind, name)) != old:
                self._cluster.forget_derived(kind)
                if kind in DEVICE_KINDS:  # a Cluster is built around these
                    self.release_cluster()
                elif kind == "Namespace":
                    self._cluster.index.follow_namespaces()
                elif kind == REPLICA_SET.kind and not _has_same_parent(old, new):
                    self._cluster.index.follow_owner(*name)
        self._count_change(kind, raw.metadata)

    def doubt(self, kind: str, raw: bytes, error: Exception) -> None:
        self._builder.doubt(kind, raw, error)

    def adopt(self, planned_on: list[Pod]) -> None:
        """Makes a plan's copies the cache's own pods. A strategy's callback may know a pod by its identity."""
        for pod in planned_on:
            if (known := self._pods.get(pod.uid)) and _is_same_object(known, pod):
                pod.follow(known)
                self._pods[pod.uid] = pod
        self.release_cluster()

    def _index_names(self) -> dict[str, dict[str, str]]:
        if self._uids is None:
            uids: dict[str, dict[str, str]] = {}
            for pod in self._pods.values():
                uids.setdefault(pod.namespace, {})[pod.name] = pod.uid
            self._uids = uids
        return self._uids

    def _count_change(self, kind: str, meta: wire.Meta) -> None:
        self._builder.resolve_doubt(kind, meta)
        self._changes_since_sweep += 1
        if self._changes_since_sweep > max(_CHANGES_BETWEEN_SWEEPS, len(self._pods) // 8):
            self._changes_since_sweep = 0
            self._builder.forget_shared_parts()
            self.release_cluster()

    def _note_marks(self, pod: Pod) -> None:
        self.marked.add(pod.uid) if has_our_marks(pod) else self.marked.discard(pod.uid)
        self.intending.add(pod.uid) if pod.stop_intent else self.intending.discard(pod.uid)
        # To planning, a nominated pod has its room already; but the room that we reserve has yet to be made.
        if pod.status.nominated and pod.annotations.get(NOMINATED) == pod.status.nominated:
            self.reserved.add(pod.uid)
            pod.status = replace(pod.status, nominated="")
        else:
            self.reserved.discard(pod.uid)

    def _retire(self, pod: Pod) -> None:
        if self._cluster:
            self._cluster.forget(pod)
        pod.terminating, pod.status = True, GONE


def _is_same_object(known: Pod, fresh: Pod) -> bool:
    """A Cluster has indexed a pod by these."""
    return (known.labels, known.shape, known.owners) == (fresh.labels, fresh.shape, fresh.owners)


def has_our_marks(pod: Pod) -> bool:
    notes = pod.annotations
    annotated = notes and (SURGE in notes or NOMINATED in notes or notes.get(DELETION_COST) == LOWEST_DELETION_COST)
    return bool(annotated or LANDING_GATE in pod.shape.gates or pod.traffic_stopped) and not pod.terminating


def _has_same_parent(old: object, new: object) -> bool:
    return isinstance(old, Controller) and isinstance(new, Controller) and old.parent == new.parent
