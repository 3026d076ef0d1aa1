"""The simulated cluster: where each pod is, and what each node has left."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from descheduler.model.pod import Demand, Pod, Shape
from descheduler.model.selectors import Selector
from descheduler.model.snapshot import Snapshot
from descheduler.simulation.catalog import Catalog
from descheduler.simulation.devices import DeviceTable, Places
from descheduler.simulation.journal import Journal
from descheduler.simulation.nodes import Indexes, NodeTable, Values, frozen
from descheduler.simulation.pods import PodIndex, Workload
from descheduler.simulation.versions import behaviour_of

T = TypeVar("T")
CPU, MEMORY, PODS, SCORED_CPU, SCORED_MEMORY = range(5)  # rows of the resource matrices; other resources follow


class Cluster:
    """An evicted pod keeps its room while it terminates, so each slot has two places: `where` and `ghost`.

    Both hold node indexes, or `nowhere`. A pod that a surge has released is a ghost too.
    The matrices have a row for each resource and a column for each node. All arrays are read-only views.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.pods = snapshot.pods
        self.nodes = NodeTable(snapshot.nodes)
        self.behaviour = behaviour_of(snapshot)
        self.index = PodIndex(snapshot, counts_sidecar_ports=self.behaviour.counts_sidecar_ports)
        self.journal = Journal()
        self.nowhere = len(self.nodes)
        extended = sorted({name for node in self.nodes for name in node.allocatable} - {"cpu", "memory", "pods"})
        names = ["cpu", "memory", "pods", "cpu", "memory", *extended]
        self.rows = {name: names.index(name) for name in names}
        allocatable = [[node.allocatable.get(name, 0) for node in self.nodes] for name in names]
        self.allocatable: Values = frozen(np.array(allocatable, float))
        self.vector = lru_cache(4096)(self._vector)
        self.steered = self.nodes.where(lambda node: node.steered_until is not None)
        self.waiting = {pod.slot: pod for pod in self.pods if not pod.node and pod.active}
        self.nominated = {slot: pod for slot, pod in self.waiting.items() if pod.status.nominated}
        self.observed: dict[Workload, Any] = {}  # what is derived from a workload's pods, until one of them changes
        self._booked: dict[int, Demand] = {}
        self._cache: dict[Hashable, Any] = {}
        self._on_node: list[list[Pod]] = [[] for _ in range(self.nowhere + 1)]

        count, position = len(self.pods), self.nodes.index.get
        places = np.fromiter((position(pod.node, self.nowhere) for pod in self.pods), np.intp, count)
        for pod in self.pods:
            self._on_node[position(pod.node, self.nowhere)].append(pod)
        places[np.fromiter((pod.finished for pod in self.pods), bool, count)] = self.nowhere
        leaving = np.fromiter(map(_is_leaving, self.pods), bool, count)
        self._set_places(np.where(leaving, self.nowhere, places), np.where(leaving, places, self.nowhere))
        self.ghosts = int((self.ghost != self.nowhere).sum())

        kinds: dict[Demand, int] = {}
        kind = np.fromiter((kinds.setdefault(self.holds(pod), len(kinds)) for pod in self.pods), np.intp, count)
        table = np.array([self._vector(demand) for demand in kinds]).reshape(len(kinds), len(names)).T
        self._requested, self._held = (
            np.array([np.bincount(at, row[kind], self.nowhere + 1)[:-1] for row in table], float)
            for at in (self.where, places)
        )
        self.requested: Values = frozen(self._requested)  # by the pods that stay
        self.held: Values = frozen(self._held)  # by those and the terminating ones
        self.requested_at_start: Values = frozen(self._requested.copy())
        self.held_at_start: Values = frozen(self._held.copy())

        self.has_devices = bool(snapshot.devices.classes or snapshot.devices.slices)
        if self.has_devices:
            self.devices.load(snapshot, self.places)

    @cached_property
    def devices(self) -> DeviceTable:
        backed = self.behaviour.devices_back_extended_resources
        return DeviceTable(Catalog(self.snapshot, self.nodes, back_extended_resources=backed), self.nodes, self.journal)

    def holds(self, pod: Pod) -> Demand:
        """What the pod takes up on its node."""
        if self.behaviour.resizes_in_total and pod.status.held_in_total:
            return pod.status.held_in_total
        return pod.demand

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """For what is derived from nodes and specs, and so outlives any move."""
        if key not in self._cache:
            self._cache[key] = build()
        found: T = self._cache[key]
        return found

    def pods_on(self, node: int) -> list[Pod]:
        """The pods that the snapshot saw bound there, in any phase, whatever the plan has done with them."""
        return self._on_node[node]

    def home(self, pod: Pod) -> int:
        return self.nodes.index.get(pod.node, self.nowhere)

    def requested_of(self, resource: str, at_start: bool = False) -> Values:
        """On each node, by the pods that stay. A resource that no node offers reads as zero."""
        requested = self.requested_at_start if at_start else self.requested
        return requested[self.rows[resource]] if resource in self.rows else np.zeros(self.nowhere)

    def allocatable_of(self, resource: str) -> Values:
        return self.allocatable[self.rows[resource]] if resource in self.rows else np.zeros(self.nowhere)

    def workload(self, pod: Pod) -> Workload:
        return self.index.workload(pod)

    def siblings(self, pod: Pod) -> list[Pod]:
        """Every pod of its workload, itself included."""
        return self.index.workloads.get(self.workload(pod), [])

    def replacement(self, pod: Pod) -> Shape:
        """The live spec, which admission has completed, corrected by the template that the next pod comes from."""
        controller, shape = self.snapshot.controller_of(pod), pod.shape
        if controller is None or not pod.node:
            return shape
        if controller.demand != shape.demand:
            # An in-place resize is lost with the pod, but a webhook's is applied again: the larger is safe for both.
            own, template = shape.demand, controller.demand
            grown = {name: value for name, value in template.requests if value > own.of(name)}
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
        self.journal.set(self._booked, pod.slot, self.replacement(pod).demand)
        if self.has_devices:
            self.devices.promise(pod, node, self.places)
        self._put(pod, node, int(self.ghost[pod.slot]))

    def vanish(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._put(pod, self.nowhere, self.nowhere)

    def observe(self, pod: Pod, fresh: Pod) -> None:
        """Follows a live pod whose labels and shape are unchanged. Not for use inside a trial."""
        self.forget(pod)
        if fresh.node != pod.node:
            self._on_node[self.home(fresh)].append(pod)
        pod.node, pod.status, pod.terminating = fresh.node, fresh.status, fresh.terminating
        pod.annotations, pod.times = fresh.annotations, fresh.times
        pod.device_uses = fresh.device_uses
        self._settle(pod)

    def admit(self, pod: Pod) -> None:
        pod.slot = len(self.pods)
        self.pods.append(pod)
        if pod.slot == len(self.where):
            spare = np.full(len(self.where) // 8 + 16, self.nowhere)
            self._set_places(np.concatenate((self.where, spare)), np.concatenate((self.ghost, spare)))
        self.index.add(pod)
        self.observed.pop(self.workload(pod), None)
        self._on_node[self.home(pod)].append(pod)
        self._settle(pod)

    def forget(self, pod: Pod) -> None:
        self.vanish([pod])
        self.waiting.pop(pod.slot, None)
        self.nominated.pop(pod.slot, None)
        self.observed.pop(self.workload(pod), None)

    def _set_places(self, where: Indexes, ghost: Indexes) -> None:
        self._where, self._ghost = where, ghost
        self.where: Indexes = frozen(where)
        self.ghost: Indexes = frozen(ghost)
        self.places = Places(self.where, self.ghost)

    def _settle(self, pod: Pod) -> None:
        node = self.nowhere if pod.finished else self.home(pod)
        self._put(pod, *((self.nowhere, node) if _is_leaving(pod) else (node, self.nowhere)))
        if self.has_devices and pod.device_uses:
            self.devices.notice(pod, self.places)
        if not pod.node and pod.active:
            self.waiting[pod.slot] = pod
            if pod.status.nominated:
                self.nominated[pod.slot] = pod

    def _put(self, pod: Pod, where: int, ghost: int) -> None:
        self.journal.record(Cluster._swap, self, pod, self._places_of(pod))
        self._swap(pod, (where, ghost))

    def _places_of(self, pod: Pod) -> tuple[int, int]:
        return int(self.where[pod.slot]), int(self.ghost[pod.slot])

    def _swap(self, pod: Pod, new: tuple[int, int]) -> None:
        for sign, (where, ghost) in ((-1, self._places_of(pod)), (1, new)):
            if where != self.nowhere:
                change = sign * self.vector(self._booked.get(pod.slot) or self.holds(pod))
                self._requested[:, where] += change
                self._held[:, where] += change
            if ghost != self.nowhere:
                self._held[:, ghost] += sign * self.vector(self.holds(pod))
                self.ghosts += sign
        self._where[pod.slot], self._ghost[pod.slot] = new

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


def _is_leaving(pod: Pod) -> bool:
    return pod.terminating or pod.released
