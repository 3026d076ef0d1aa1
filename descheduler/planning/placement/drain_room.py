"""The room that the pods of a drain need. If another took it, they would stay Pending, or a node would be bought."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from descheduler.model.pod import Pod
from descheduler.planning.placement.scheduler_queue import attempt_for, hardest_first, kind_of
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.health import replaced_at_once
from descheduler.simulation.cluster.cluster import PODS, SCORED_CPU, SCORED_MEMORY, Cluster
from descheduler.simulation.cluster.nodes import Mask, Values
from descheduler.simulation.scheduler import filters

_MOST_KINDS = 100  # of the hardest to place, since each costs a pass of the filters


class Contender(NamedTuple):
    pod: Pod
    nodes: Mask  # on any of which its replacement may land


class DrainRoom:
    """A place is room for one pod on a node that it fits. A pod is short of them if the others could take them all.

    The arrays have a row for each kind of pod.
    """

    def __init__(self, planning: PlanningState) -> None:
        self._cluster, self._nodes = cluster, nodes = planning.cluster, planning.cluster.nodes
        pods, kinds = _pods_to_place(planning), dict[Hashable, list[Pod]]()
        for pod in sorted(pods, key=hardest_first):  # a spread admits other nodes for each replica
            kinds.setdefault((kind_of(pod), pod.node if pod.shape.spread else ""), []).append(pod)
        self._kinds = list(kinds.values())[:_MOST_KINDS]
        self._row = {pod.uid: row for row, kind in enumerate(self._kinds) for pod in kind}
        self._total, self._held_before = sum(_requests_of(cluster, pod) for pod in pods), cluster.held.sum(axis=1)
        self._requests = np.zeros((len(self._kinds), len(cluster.allocatable)))
        self._has_place = np.zeros((len(self._kinds), len(nodes)), bool)
        self._places, free = np.zeros(len(self._kinds)), cluster.allocatable - cluster.requested
        for row, (pod, *_) in enumerate(self._kinds):
            self._requests[row] = _requests_of(cluster, pod)
            self._has_place[row] = filters.feasible(attempt_for(planning, pod)) & ~nodes.doomed
            self._places[row] = self._places_in(free, row)
        self._node_counts = self._has_place.sum(axis=1)

    def is_about(self, cluster: Cluster) -> bool:
        """False once a node has changed, or the cluster was built anew. No other method may be called then."""
        return cluster.nodes is self._nodes

    def nodes_closed_to(self, pod: Pod) -> Mask:
        """Those with a place for a pod that would be short of places after this move, and the ones planned before."""
        planned = self._cluster.held.sum(axis=1) - self._held_before
        is_short = self._is_short(self._total + planned + _requests_of(self._cluster, pod))
        return np.asarray(self._has_place[is_short].any(axis=0))

    def contender(self, pod: Pod, expected: Iterable[str] | None) -> Contender:
        """Without a forecast, it may land wherever it has a place."""
        if expected is not None:
            return Contender(pod, self._nodes.named(expected))
        return Contender(pod, self._has_place[self._row[pod.uid]] if pod.uid in self._row else self._nodes.all)

    def pods_ahead_of(self, contender: Contender) -> list[Pod]:
        """Those that are short of places and need one of its nodes, if the pod would have a place after them."""
        is_ahead = self._is_short(self._total) & self._has_place[:, contender.nodes].any(axis=1)
        if (own := self._row.get(contender.pod.uid)) is not None:
            taken = np.ceil(_ratio(self._requests, self._requests[own]).max(axis=1))
            has_another_node = (self._has_place[own] & ~self._has_place).any(axis=1)
            is_ahead &= (self._places < self._places[own]) & (has_another_node | (taken < self._places[own]))
        return [other for row in np.flatnonzero(is_ahead).tolist() for other in self._kinds[row]]

    def would_lose_a_place(self, uids: Iterable[str], *, to: Iterable[Contender]) -> bool:
        """Whether these pods would, to others. Each of the others counts on all the nodes on which it may land."""
        before = self._cluster.allocatable - self._cluster.requested
        after = before.copy()
        for pod, nodes in to:
            after[:, nodes] -= _requests_of(self._cluster, pod)[:, None]
        needed = Counter(self._row[uid] for uid in uids)
        return any(self._places_in(after, row) < min(self._places_in(before, row), needed[row]) for row in needed)

    def _places_in(self, free: Values, row: int) -> float:
        requests = self._requests[row]
        on_each_node = np.maximum(free[requests > 0], 0) // requests[requests > 0, None]
        return float(on_each_node.min(axis=0)[self._has_place[row]].sum())

    def _is_short(self, rivals: Values | int) -> Mask:
        """However small, each rival may spoil a place, but on each node only one more than its requests fill."""
        ratio = _ratio(rivals, self._requests)
        count, ratio[:, PODS] = ratio[:, PODS].copy(), 0
        filled = ratio.max(axis=1)
        is_short: Mask = self._places < np.maximum(filled, np.minimum(count, filled + self._node_counts))
        return is_short


def _pods_to_place(planning: PlanningState) -> list[Pod]:
    cluster, nodes = planning.cluster, planning.cluster.nodes
    doomed = (nodes.names[node] for node in np.flatnonzero(nodes.doomed).tolist())
    drained = {*planning.drained, *(name for name in doomed if cluster.snapshot.nodes[name].drained_by)}
    return [
        pod
        for node in np.flatnonzero(nodes.named(drained)).tolist()
        for pod in cluster.pods_on(node)
        if pod.owner and not (pod.fixed or pod.finished)
        if cluster.where[pod.slot] == node or _awaits_replacement(cluster, pod)
    ]


def _awaits_replacement(cluster: Cluster, pod: Pod) -> bool:
    """Its owner makes that only once it has stopped."""
    is_stopping = pod.terminating and cluster.terminating_on[pod.slot] != cluster.nowhere
    return bool(is_stopping) and not replaced_at_once(pod)


def _requests_of(cluster: Cluster, pod: Pod) -> Values:
    requests = cluster.vector(cluster.replacement(pod).demand).copy()
    requests[[SCORED_CPU, SCORED_MEMORY]] = 0
    return requests


def _ratio(amounts: Values | int, requests: Values) -> Values:
    """Zero for a resource that is not requested."""
    ratio: Values = amounts / np.where(requests > 0, requests, np.inf)
    return ratio
