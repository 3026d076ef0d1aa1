"""The devices as one axis, and which of them a pod asks for."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from descheduler.model.devices import DEVICE_KINDS, ClaimUse, Device, DeviceClaim, DeviceId, DeviceRequest, DeviceSlice
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.simulation.cluster.nodes import Indexes, Mask, NodeTable

MAX_DISTINCT_REQUESTS = 8  # of one pod; every subset of them is checked
MAX_TOTAL_COST = 2_000_000_000  # of all selectors on all devices: about 200,000 evaluations of plain ones


class NotSimulated(Exception):
    """Says why a pod's devices cannot be forecast."""


class Need(NamedTuple):
    """So many devices out of those that match."""

    matching: Mask
    number: int


class Catalog:
    """The devices of each pool's newest generation, in the order in which the scheduler tries them."""

    def __init__(self, snapshot: Snapshot, nodes: NodeTable, *, back_extended_resources: bool) -> None:
        self._snapshot, self._nodes, self._back_extended = snapshot, nodes, back_extended_resources
        self._entries = [
            (piece, device, whole) for piece, whole in _current(snapshot.devices.slices) for device in piece.devices
        ]
        self.position = {
            DeviceId(piece.driver, piece.pool, device.name): position
            for position, (piece, device, _) in enumerate(self._entries)
        }
        self.node: Indexes = np.array(
            [nodes.index.get(piece.node, len(nodes)) for piece, _, _ in self._entries], np.intp
        )
        self._selected: dict[tuple[str, ...], Mask | str] = {}  # or why the selectors fail
        self._matching: dict[tuple[str, ...], Mask | str] = {}
        self._spent = 0
        self._templates: dict[tuple[str, str], DeviceClaim] = {}  # a claim that each template has made
        for pod in snapshot.pods if snapshot.devices.claims else ():
            for use in pod.device_uses:
                if use.template and (claim := self.claim(pod, use)):
                    self._templates.setdefault((pod.namespace, use.template), claim)

    def __len__(self) -> int:
        return len(self._entries)

    def claim(self, pod: Pod, use: ClaimUse) -> DeviceClaim | None:
        return self._snapshot.devices.claims.get((pod.namespace, use.claim))

    def backs(self, pod: Pod, resource: str) -> bool:
        """Whether devices stand for that resource on a node that does not offer it itself."""
        enabled = self._back_extended or _has_extended_claim(pod)
        return enabled and "/" in resource and self._snapshot.devices.class_behind(resource) is not None

    def needs(self, pod: Pod) -> list[Need]:
        """What the pod's replacement will ask for. Raises NotSimulated."""
        backed = [(name, count) for name, count in pod.shape.demand.requests if self.backs(pod, name)]
        if not (pod.device_uses or backed):
            return []
        if unread := [kind for kind in DEVICE_KINDS if kind not in self._snapshot.kinds]:
            raise NotSimulated(f"it claims devices, and the objects of kind {unread[0]} could not be read")
        if _has_extended_claim(pod) and not backed:
            raise NotSimulated("no DeviceClass stands for its extended resource any more")
        counts: dict[tuple[str, ...], int] = {}
        for request in self._requests(pod):
            selectors = self._class_selectors(request.device_class) + request.selectors
            counts[selectors] = counts.get(selectors, 0) + request.count
        if len(counts) + len(backed) > MAX_DISTINCT_REQUESTS:
            raise NotSimulated(f"it makes more than {MAX_DISTINCT_REQUESTS} different requests for devices")
        return [Need(self._usable(selectors), count) for selectors, count in counts.items()]

    def extended_needs(self, pod: Pod) -> dict[str, Need]:
        """What each of its extended resources comes to, where devices stand for it. Raises NotSimulated."""
        devices = self._snapshot.devices
        return {
            name: Need(self._usable(behind.selectors), count)
            for name, count in pod.shape.demand.requests
            if self.backs(pod, name) and (behind := devices.class_behind(name))
        }

    def _requests(self, pod: Pod) -> Iterator[DeviceRequest]:
        for use in pod.device_uses:
            if use.origin == "named":
                raise NotSimulated(f"it names the ResourceClaim {use.claim}, which keeps its devices while in use")
            if use.origin == "template":
                own = self.claim(pod, use)
                claim = own or self._templates.get((pod.namespace, use.template))
                if claim is None:
                    raise NotSimulated("it claims devices, and its ResourceClaim was not found")
                if claim.unsupported:
                    raise NotSimulated(f"its device claim uses {claim.unsupported}, which is not simulated")
                if own and own.allocated and not pod.node:
                    raise NotSimulated("its devices are allocated already")
                yield from claim.requests

    def _class_selectors(self, name: str) -> tuple[str, ...]:
        if name not in self._snapshot.devices.classes:
            raise NotSimulated(f"its DeviceClass {name} does not exist")
        return self._snapshot.devices.classes[name].selectors

    def _usable(self, selectors: tuple[str, ...]) -> Mask:
        """The devices that meet the selectors, provided that all of those are simulated."""
        if selectors not in self._matching:
            matching = self._select(selectors)
            if not isinstance(matching, str):
                oddities = (_oddity(*self._entries[position]) for position in np.flatnonzero(matching).tolist())
                matching = next(filter(None, oddities), matching)
            self._matching[selectors] = matching
        found = self._matching[selectors]
        if isinstance(found, str):
            raise NotSimulated(found)
        return found

    def _select(self, selectors: tuple[str, ...]) -> Mask | str:
        """As in the scheduler, a selector sees only the devices that passed those before it."""
        passed: Mask | str = np.ones(len(self), bool)
        for length, expression in enumerate(selectors, 1):
            if isinstance(passed, str):
                break
            if selectors[:length] not in self._selected:
                self._selected[selectors[:length]] = self._narrow(passed, expression)
            passed = self._selected[selectors[:length]]
        return passed

    def _narrow(self, among: Mask, expression: str) -> Mask | str:
        try:
            from descheduler.simulation.cluster.cel import SelectorError, cost_of, evaluate
        except ModuleNotFoundError:
            return "its device selector needs the library cel-expr-python, which has no build for Python 3.15 or later"

        candidates = [self._entries[position] for position in np.flatnonzero(among).tolist()]
        distinct = tuple(dict.fromkeys((piece.driver, device.traits) for piece, device, _ in candidates))
        try:
            cost = cost_of(expression) * len(distinct)
            if self._spent + cost > MAX_TOTAL_COST:
                return "the cluster's device selectors cost too much to evaluate them all"
            self._spent += cost
            verdicts = dict(zip(distinct, evaluate(expression, distinct), strict=True))
        except SelectorError as error:
            return f"its device selector cannot be evaluated: {error}"
        passed = among.copy()
        passed[among] = [verdicts[piece.driver, device.traits] for piece, device, _ in candidates]
        return passed


def _has_extended_claim(pod: Pod) -> bool:
    return any(use.origin == "extended resource" for use in pod.device_uses)


def _current(slices: list[DeviceSlice]) -> Iterator[tuple[DeviceSlice, bool]]:
    """Each slice of its pool's newest generation, and whether that generation is all there."""
    for _, group in groupby(sorted(slices, key=attrgetter("driver", "pool", "name")), attrgetter("driver", "pool")):
        pool = list(group)
        generation = max(piece.generation for piece in pool)
        newest = [piece for piece in pool if piece.generation == generation]
        for piece in newest:
            yield piece, len(newest) >= piece.pool_size


def _oddity(piece: DeviceSlice, device: Device, whole_pool: bool) -> str:
    if device.unsupported:
        what = device.unsupported
    elif not piece.node:
        what = "does not belong to one node"
    elif not whole_pool:
        what = "is in a pool with slices missing"
    else:
        return ""
    return f"it may be given the device {piece.pool}/{device.name}, and a device that {what} is not simulated"
