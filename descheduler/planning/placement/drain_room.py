"""The room that the pods of a drain need. If a move took it, they would stay Pending, or a node would be bought."""

import numpy as np

from descheduler.model.pod import Pod
from descheduler.planning.placement.scheduler_queue import attempt_for, hardest_first, kind_of
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.health import replaced_at_once
from descheduler.simulation.cluster.cluster import SCORED_CPU, SCORED_MEMORY, Cluster
from descheduler.simulation.cluster.nodes import Mask, Values
from descheduler.simulation.scheduler import filters

_MOST_KINDS = 100  # of the hardest to place, since each costs a pass of the filters


class DrainRoom:
    """Nobody knows in which order those pods will be scheduled, so each must have places left after all the others."""

    def __init__(self, planning: PlanningState) -> None:
        self._cluster = cluster = planning.cluster
        pods = sorted(_pods_to_place(planning), key=hardest_first)
        kinds = list({kind_of(pod): pod for pod in pods}.values())[:_MOST_KINDS]
        self._requests = np.array([_requests_of(cluster, pod) for pod in kinds])
        self._total = sum(_requests_of(cluster, pod) for pod in pods)
        self._held_before = cluster.held.sum(axis=1)
        free = np.maximum(cluster.allocatable - cluster.requested, 0)
        self._places = np.zeros((len(kinds), len(cluster.nodes)))  # how many pods of each kind each node has room for
        for places, pod, requests in zip(self._places, kinds, self._requests, strict=True):
            fitting = filters.feasible(attempt_for(planning, pod)) & ~cluster.nodes.doomed
            places[fitting] = (free[requests > 0] // requests[requests > 0, None]).min(axis=0)[fitting]

    def nodes_closed_to(self, pod: Pod) -> Mask:
        """Those with a place for a pod that would be short of places after this move, and the ones planned before."""
        cluster, requests = self._cluster, self._requests
        if not len(requests):
            return cluster.nodes.none
        rivals = self._total + (cluster.held.sum(axis=1) - self._held_before) + _requests_of(cluster, pod)
        places_taken = np.divide(rivals, requests, out=np.zeros_like(requests), where=requests > 0).max(axis=1)
        closed: Mask = self._places[self._places.sum(axis=1) < places_taken].any(axis=0)
        return closed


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
