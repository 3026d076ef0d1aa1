"""The simulated cluster: where each pod is, and what each node has left."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from descheduler.model.pace import UNHURRIED, Pace
from descheduler.model.pod import VPA_UPDATES, Demand, Pod, Shape
from descheduler.model.selectors import Selector
from descheduler.model.snapshot import Snapshot
from descheduler.model.usage import METRICS_API
from descheduler.simulation.cluster.device_catalog import Catalog
from descheduler.simulation.cluster.devices import DeviceTable, Places
from descheduler.simulation.cluster.journal import Journal
from descheduler.simulation.cluster.load import Load
from descheduler.simulation.cluster.nodes import Indexes, NodeTable, Values, frozen
from descheduler.simulation.cluster.pods import PodIndex, Workload
from descheduler.simulation.cluster.versions import behaviour_of

T = TypeVar("T")
CPU, MEMORY, PODS, SCORED_CPU, SCORED_MEMORY = range(5)  # rows of the resource matrices; other resources follow
STAYING, WITH_TERMINATING = range(2)  # the two matrices of `Cluster.used`
_ABSENT: Any = object()
_CHANGES_KEPT = 256
_MOST_KEPT_UNTIL_A_MOVE = 128
_MANY_PODS = 256  # fewer are counted so quickly that keeping the counts would save nothing


class Cluster:
    """An evicted pod keeps its room while it terminates, so a slot has two places: `where` and `terminating_on`.

    Both hold node indexes, or `nowhere`. A pod that a surge has released counts as terminating.
    The matrices have a row for each resource and a column for each node. All arrays are read-only views.
    """

    def __init__(self, snapshot: Snapshot, *, min_ready_floor: int = 0) -> None:
        self.snapshot = snapshot
        self.min_ready_floor = min_ready_floor  # under each owner's minReadySeconds
        self.paces: Mapping[Workload, Pace] = {}  # of those that a drain's deadline hurries
        self.pods = snapshot.pods
        self.behaviour = behaviour_of(snapshot)
        self.index = PodIndex(snapshot, counts_sidecar_ports=self.behaviour.counts_sidecar_ports)
        self.workload = self.index.workload
        self.journal = Journal()
        self._devices: DeviceTable | None = None
        self._load: Load | None = None
        self._resources = names = _resources_of(snapshot)
        self.rows = {name: names.index(name) for name in names}
        self._set_nodes()
        self.vector = lru_cache(4096)(self._vector)
        self.replacement = lru_cache(64)(self._replacement)  # one move asks for it many times
        self.waiting = {pod.slot: pod for pod in self.pods if not pod.node and pod.active}
        self.nominated = {slot: pod for slot, pod in self.waiting.items() if pod.status.nominated}
        self.observed: dict[Workload, Any] = {}  # what is derived from a workload's pods, until one of them changes
        self.until_admission: dict[Hashable, Any] = {}  # what is derived from `index`, until a pod joins that
        self.changes = 0  # grows whenever a pod's place is set
        self._changed_nodes: deque[int] = deque(maxlen=_CHANGES_KEPT)
        self._until_moved: dict[Hashable, Any] = {}
        self._until_observed: dict[Hashable, Any] = {}
        self._assumed_node: dict[int, Demand] = {}
        self._cache: dict[Hashable, Any] = {}
        self._by_kinds: dict[tuple[str, ...], dict[Hashable, Any]] = {}
        self._on_node: list[list[Pod]] = [[] for _ in range(self.nowhere + 1)]

        position, kinds, nowhere = self.nodes.index.get, dict[Demand, int](), self.nowhere
        homes, kind_by_slot, leaving = [], [], []
        shape = status = None
        for slot, pod in enumerate(self.pods):
            if pod.shape is not shape or pod.status is not status:  # replicas are neighbours
                shape, status, finished = pod.shape, pod.status, pod.finished
                its_kind = kinds.setdefault(self.holds(pod), len(kinds))
            node = position(pod.node, nowhere)
            self._on_node[node].append(pod)
            homes.append(nowhere if finished else node)
            kind_by_slot.append(its_kind)
            if (pod.terminating or pod.annotations) and _is_leaving(pod):
                leaving.append(slot)
        places, kind = np.array(homes, np.intp), np.array(kind_by_slot, np.intp)
        where, terminating_on = places.copy(), np.full_like(places, self.nowhere)
        where[leaving], terminating_on[leaving] = self.nowhere, places[leaving]
        self._set_places(where, terminating_on)

        table = np.array([self._vector(demand) for demand in kinds]).reshape(len(kinds), len(names)).T
        used = [[np.bincount(at, row[kind], self.nowhere + 1)[:-1] for row in table] for at in (self.where, places)]
        self._set_used(np.array(used, float))

        self.has_devices = bool(snapshot.devices.classes or snapshot.devices.slices)
        if self.has_devices:
            self.devices.load(snapshot, self.places)

    @property
    def devices(self) -> DeviceTable:
        if self._devices is None:
            backed = self.behaviour.devices_back_extended_resources
            catalog = Catalog(self.snapshot, self.nodes, back_extended_resources=backed)
            self._devices = DeviceTable(catalog, self.nodes, self.journal)
        return self._devices

    def load(self, now: float) -> Load | None:
        """Measured use, which follows every move from here on. None without readings from the metrics API."""
        if (usage := self.snapshot.usage.get(METRICS_API)) is None:
            return None
        if self._load is None or self._load.usage is not usage:
            self._load = Load(usage, self.nodes, self.pods, self.where, self.snapshot.taken_at or now)
        return self._load

    def holds(self, pod: Pod) -> Demand:
        """What the pod takes up on its node."""
        status = pod.status
        if status.held_in_total and self.behaviour.resizes_in_total:
            return status.held_in_total
        return status.held or pod.shape.demand

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """For what is derived from nodes and specs, and so outlives any move. A live run adds pods, and keeps it."""
        found: T = self._cache.get(key, _ABSENT)
        if found is _ABSENT:
            found = self._cache[key] = build()
        return found

    def from_kinds(self, kinds: tuple[str, ...], key: Hashable, build: Callable[[], T]) -> T:
        """Like `cached`, for what is costly and reads only objects of those kinds. Changes to others leave it."""
        kept: dict[Hashable, T] = self._by_kinds.setdefault(kinds, {})
        if key not in kept:
            kept[key] = build()
        return kept[key]

    def until_observed(self, key: Hashable, build: Callable[[], T]) -> T:
        """For what is derived from the pods as they were read. No move changes it, and any news of a live pod does."""
        found: T | None = self._until_observed.get(key)
        if found is None:
            found = self._until_observed[key] = build()
        return found

    def until_moved(self, key: Hashable, build: Callable[[], T]) -> T:
        """For what is derived from where the pods are. It serves a run of refusals, in which nothing changes."""
        found: T | None = self._until_moved.get(key)
        if found is None:
            found = build()
            if len(self._until_moved) >= _MOST_KEPT_UNTIL_A_MOVE:
                self._until_moved.clear()
            self._until_moved[key] = found
        return found

    def changed_since(self, changes: int) -> set[int] | None:
        """The nodes that have gained or lost a pod since `changes` had that value; None if that is too long ago."""
        if self.changes - changes > _CHANGES_KEPT:
            return None
        return set(islice(self._changed_nodes, self.changes - changes)) - {self.nowhere}

    def tally(self, slots: Indexes, domain_of: Indexes, size: int) -> Indexes:
        """How many of those pods stay in each of `size` domains, and last how many in none. The array is the caller's.

        `domain_of` has an entry for each node and one for `nowhere`. Neither array may ever change.
        """
        if len(slots) < _MANY_PODS:
            return np.bincount(domain_of[self.where[slots]], minlength=size + 1)

        def build() -> tuple[Indexes, object]:
            counts = np.bincount(domain_of.take(self.where.take(slots)), minlength=size + 1)
            return counts, (slots, domain_of)  # while they live, no other arrays take their ids

        return self.until_moved(("tally", id(slots), id(domain_of)), build)[0].copy()

    def pods_on(self, node: int) -> list[Pod]:
        """The pods that the snapshot saw bound there, in any phase, whatever the plan has done with them."""
        return self._on_node[node]

    def selected(self, namespace: str, selector: Selector | None) -> Iterator[Pod]:
        """The pods that the selector matches, in any phase."""
        return map(self.pods.__getitem__, self.index.selected(namespace, selector).data)

    def ready_pods(self, namespace: str, selector: Selector | None) -> frozenset[str]:
        """The keys of those that the selector matches, as observed."""

        def find() -> frozenset[str]:
            return frozenset(pod.key for pod in self.selected(namespace, selector) if pod.ready)

        return self.until_observed(("ready pods", namespace, selector), find)

    def home(self, pod: Pod) -> int:
        return self.nodes.index.get(pod.node, self.nowhere)

    def requested_of(self, resource: str, at_start: bool = False) -> Values:
        """On each node, by the pods that stay. A resource that no node offers reads as zero."""
        requested = self.requested_at_start if at_start else self.requested
        return requested[self.rows[resource]] if resource in self.rows else np.zeros(self.nowhere)

    def allocatable_of(self, resource: str) -> Values:
        return self.allocatable[self.rows[resource]] if resource in self.rows else np.zeros(self.nowhere)

    def equivalence_key(self, pod: Pod) -> Hashable:
        """Equal for replicas that differ only in name, node and age. It holds until a pod moves or changes."""
        shared_parts = id(pod.labels), id(pod.annotations), id(pod.owners), id(pod.shape), id(pod.status)
        return self.workload(pod), shared_parts, pod.terminating, pod.claims, pod.device_uses

    def pace(self, pod: Pod) -> Pace:
        return self.paces.get(self.workload(pod), UNHURRIED) if self.paces else UNHURRIED

    def set_paces(self, paces: Mapping[Workload, Pace]) -> None:
        for workload, _ in self.paces.items() ^ paces.items():
            self.observed.pop(workload, None)
        self.paces = paces

    def siblings(self, pod: Pod) -> list[Pod]:
        """Every pod of its workload, itself included."""
        return self.index.workloads.get(self.workload(pod), [])

    def _replacement(self, pod: Pod) -> Shape:
        """The live spec, which admission has completed, corrected by the template that the next pod comes from."""
        controller, shape = self.snapshot.controller_of(pod), pod.shape
        if controller is None or not pod.node:
            return shape
        if controller.demand != shape.demand:
            # An in-place resize is lost with the pod, but a webhook's is applied again: the larger is safe for both.
            own, template = shape.demand, controller.demand
            grown = {name: value for name, value in template.requests if value > own.of(name)}
            if VPA_UPDATES in pod.annotations:
                grown = {name: value for name, value in grown.items() if name not in ("cpu", "memory")}
            if grown:
                scored = (grown.get("cpu", own.scored[0]), grown.get("memory", own.scored[1]))
                shape = replace(
                    shape, demand=Demand(tuple(sorted((dict(own.requests) | grown).items())), scored, scored)
                )
        live, wanted = shape.rules, controller.rules
        if (wanted.required or wanted.selector.requirements) and wanted is not live:
            by_key = {r.key: r for r in (*live.selector.requirements, *wanted.selector.requirements)}
            selector, required = Selector(tuple(sorted(by_key.values()))), wanted.required or live.required
            if (selector, required) != (live.selector, live.required):
                shape = replace(shape, rules=replace(live, selector=selector, required=required))
        return shape

    def evict(self, pod: Pod) -> None:
        """The pod starts to terminate: it stops counting for spread, but keeps its room."""
        node = int(self.where[pod.slot])
        self._put(pod, self.nowhere, node)

    def bind(self, pod: Pod, node: int) -> None:
        """Books the pod's replacement, or the pod itself if it is Pending."""
        self.journal.set(self._assumed_node, pod.slot, self.replacement(pod).demand)
        if self.has_devices:
            self.devices.promise(pod, node, self.places)
        self._put(pod, node, int(self.terminating_on[pod.slot]))

    def depart(self, pods: Iterable[Pod]) -> None:
        """Evicted pods have stopped. Their replacements stay where they were put."""
        for pod in pods:
            self._put(pod, int(self.where[pod.slot]), self.nowhere)

    def vanish(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._put(pod, self.nowhere, self.nowhere)

    def assume_serving(self, pod: Pod, serving: Pod) -> None:
        """For a trial: the pod is as `serving`, a copy from before its traffic was stopped. No place changes."""

        def set_status(source: Pod) -> None:
            pod.status, pod.times = source.status, source.times
            self._until_observed.clear()
            self.observed.pop(self.workload(pod), None)

        self.journal.record(partial(set_status, replace(pod)))
        set_status(serving)

    def observe(self, pod: Pod, fresh: Pod) -> None:
        """Follows a live pod whose labels and shape are unchanged. Not for use inside a trial."""
        self.forget(pod)
        if fresh.node != pod.node:
            self._on_node[self.home(fresh)].append(pod)
        pod.follow(fresh)
        self.replacement.cache_clear()
        self._settle(pod)

    def admit(self, pod: Pod) -> None:
        pod.slot = len(self.pods)
        self.pods.append(pod)
        if pod.slot == len(self.where):
            spare = np.full(len(self.where) // 8 + 16, self.nowhere)
            self._set_places(np.concatenate((self.where, spare)), np.concatenate((self.terminating_on, spare)))
        self.index.add(pod)
        self.until_admission.clear()
        self._until_observed.clear()
        self.observed.pop(self.workload(pod), None)
        self._on_node[self.home(pod)].append(pod)
        self._settle(pod)

    def forget(self, pod: Pod) -> None:
        self.vanish([pod])
        self.waiting.pop(pod.slot, None)
        self.nominated.pop(pod.slot, None)
        self._until_observed.clear()
        self.observed.pop(self.workload(pod), None)

    def forget_derived(self, kind: str) -> None:
        """After a change to an object of that kind, which is not a pod."""
        for kept in (self._cache, self.observed, self.until_admission, self._until_observed, self._until_moved):
            kept.clear()
        self._by_kinds = {kinds: kept for kinds, kept in self._by_kinds.items() if kind not in kinds}
        self.replacement.cache_clear()

    def follow_nodes(self) -> bool:
        """Takes in the snapshot's nodes as they are now, without a walk over the pods. Not for use inside a trial.

        False if that is not enough, and a new Cluster must be built.
        """
        snapshot, old_names = self.snapshot, self.nodes.names
        if self.has_devices or (self._resources, self.behaviour) != (_resources_of(snapshot), behaviour_of(snapshot)):
            return False
        self._set_nodes()
        self.forget_derived("Node")
        self.changes += _CHANGES_KEPT + 1
        new_index = np.array([self.nodes.index.get(name, self.nowhere) for name in (*old_names, "")], np.intp)
        used = np.zeros((*self._used.shape[:2], self.nowhere + 1))
        used[:, :, new_index[:-1]] = self._used
        self._set_places(new_index[self.where], new_index[self.terminating_on])
        self._set_used(used[:, :, :-1].copy())
        by_old_index, without_node = self._on_node, list[Pod]()
        self._on_node = [[] for _ in range(self.nowhere + 1)]
        for node, pods in zip(new_index.tolist(), by_old_index, strict=True):
            if node == self.nowhere:
                without_node += pods
            else:
                self._on_node[node] = pods
        for pod in dict.fromkeys(without_node):
            if (node := self.home(pod)) == self.nowhere:
                self._on_node[node].append(pod)
            elif pod not in self._on_node[node]:  # the watch of pods can be ahead of that of nodes
                self._on_node[node].append(pod)
                self._settle(pod)
        return True

    def _set_nodes(self) -> None:
        self.nodes = NodeTable(self.snapshot.nodes)
        self.nowhere = len(self.nodes)
        self._devices = self._load = None
        allocatable = [[node.allocatable.get(name, 0) for node in self.nodes] for name in self._resources]
        self.allocatable: Values = frozen(np.array(allocatable, float))
        self.steered = self.nodes.where(lambda node: node.steered_until is not None)

    def _set_used(self, used: Values) -> None:
        self._used = used
        self.used: Values = frozen(used)
        self.requested: Values = self.used[STAYING]
        self.held: Values = self.used[WITH_TERMINATING]
        # No node has less left of a resource, even beside its terminating pods. It only ever falls.
        self._least_free = (self.allocatable - self.held).min(axis=1, initial=np.inf)
        self.least_free: Values = frozen(self._least_free)
        self.requested_at_start: Values = frozen(self.requested.copy())
        self.held_at_start: Values = frozen(self.held.copy())

    def _set_places(self, where: Indexes, terminating_on: Indexes) -> None:
        self._where, self._terminating_on = where, terminating_on
        self.where: Indexes = frozen(where)
        self.terminating_on: Indexes = frozen(terminating_on)
        self.places = Places(self.where, self.terminating_on)
        self.terminating_count = int((terminating_on != self.nowhere).sum())

    def _settle(self, pod: Pod) -> None:
        node = self.nowhere if pod.finished else self.home(pod)
        self._put(pod, *((self.nowhere, node) if _is_leaving(pod) else (node, self.nowhere)))
        if self.has_devices and pod.device_uses:
            self.devices.notice(pod, self.places)
        if not pod.node and pod.active:
            self.waiting[pod.slot] = pod
            if pod.status.nominated:
                self.nominated[pod.slot] = pod

    def _put(self, pod: Pod, where: int, terminating_on: int) -> None:
        self.journal.record(Cluster._swap, self, pod, self._where.item(pod.slot), self._terminating_on.item(pod.slot))
        self._swap(pod, where, terminating_on)

    def _swap(self, pod: Pod, where: int, terminating_on: int) -> None:
        was, was_terminating_on, nowhere = self._where.item(pod.slot), self._terminating_on.item(pod.slot), self.nowhere
        self._where[pod.slot], self._terminating_on[pod.slot] = where, terminating_on
        if self._load and was != where:
            self._load.follow(pod, was, where)
        holds = self.vector(self.holds(pod))
        staying = self.vector(assumed) if (assumed := self._assumed_node.get(pod.slot)) else holds
        is_eviction = was != nowhere and (where, terminating_on, was_terminating_on) == (nowhere, was, nowhere)
        if is_eviction and staying is holds:  # its node holds as much as before
            self._used[STAYING, :, was] -= holds
        else:
            self._shift(self._used, staying, was, where)
            self._shift(self._used[WITH_TERMINATING], holds, was_terminating_on, terminating_on)
        self.terminating_count += (terminating_on != nowhere) - (was_terminating_on != nowhere)
        changed = {was, where, was_terminating_on, terminating_on}
        self._changed_nodes.extendleft(changed)
        self.changes += len(changed)
        self._until_moved.clear()

    def _shift(self, matrices: Values, amounts: Values, source: int, destination: int) -> None:
        if source == destination:
            return
        if source != self.nowhere:
            matrices[..., source] -= amounts
        if destination != self.nowhere:
            matrices[..., destination] += amounts
            free = self.allocatable[:, destination] - self.held[:, destination]
            np.minimum(self._least_free, free, out=self._least_free)

    def _vector(self, demand: Demand) -> Values:
        vector = np.zeros(len(self.allocatable))
        for name, value in demand.requests:
            if name in self.rows:
                vector[self.rows[name]] = value
        scored = demand.scored
        if demand.scored_without_sidecars and not self.behaviour.scores_running_sidecars:
            scored = demand.scored_without_sidecars
        vector[PODS], vector[SCORED_CPU], vector[SCORED_MEMORY] = 1, *scored
        return frozen(vector)


def _resources_of(snapshot: Snapshot) -> list[str]:
    """The resource of each row of the matrices."""
    offered = {name for node in snapshot.nodes.values() for name in node.allocatable}
    return ["cpu", "memory", "pods", "cpu", "memory", *sorted(offered - {"cpu", "memory", "pods"})]


def _is_leaving(pod: Pod) -> bool:
    return pod.terminating or pod.released
