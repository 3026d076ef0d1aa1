"""The scheduler's queue: the pod that it would schedule next, the Pending ones ahead of it, and preemption."""

from collections.abc import Hashable

import numpy as np

from descheduler.model.pod import Pod
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.health import replaced_at_once
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Indexes, Mask, some
from descheduler.simulation.scheduler import filters
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.unknowns import unjudgeable


def attempt_for(planning: PlanningState, pod: Pod, *, surge: bool = False) -> SchedulingCycle:
    """Of the pod's replacement, or of the pod itself if it is Pending."""
    lingers = replaced_at_once(pod) and planning.settings.grace_period_seconds != 0 and not pod.terminating
    profile = planning.schedulers[pod.shape.scheduler]
    startable = (
        planning.startable.checks(pod, allow_unknown=planning.settings.placement.allow_unknown) if pod.node else ()
    )
    return SchedulingCycle(
        planning.cluster, pod, profile, own=lingers and bool(pod.node), released=surge, startable=startable
    )


def assume_pending(planning: PlanningState) -> None:
    """Pods that wait for a node and fit one will take that room before any replacement does."""
    cluster, hopeless = planning.cluster, set()
    for pod in sorted(cluster.waiting.values(), key=lambda pod: (-pod.priority, pod.created, pod.key)):
        if cluster.where[pod.slot] != cluster.nowhere:
            continue
        kind = kind_of(pod)
        if pod.shape.gated or pod.status.nominated or kind in hopeless or unjudgeable(cluster, pod):
            continue
        forecast = Forecast(attempt_for(planning, pod))
        if forecast.certain.any():
            cluster.bind(pod, int(forecast.landing(cluster.nodes.all).nodes()[0]))
        else:
            hopeless.add(kind)


def could_preempt(planning: PlanningState, pod: Pod) -> bool:
    if not pod.shape.preempts or not some(weaker := _nodes_with_weaker_pods(planning.cluster, pod.priority)):
        return False
    return some(weaker & filters.feasible(attempt_for(planning, pod), filters.IGNORE_PODS))


def _nodes_with_weaker_pods(cluster: Cluster, priority: int) -> Mask:
    """Where a pod of lower priority runs, or is planned to."""

    def find_slots() -> Indexes:
        return np.array([pod.slot for pod in cluster.pods if pod.priority < priority and pod.active], np.intp)

    def find_nodes() -> Mask:
        slots = cluster.until_observed(("weaker pods", priority), find_slots)
        found = np.zeros(cluster.nowhere + 1, bool)
        found[cluster.where[slots]] = found[cluster.terminating_on[slots]] = True
        return found[:-1]

    return cluster.until_moved(("nodes with weaker pods", priority), find_nodes)


def claimant_of_room(planning: PlanningState, pod: Pod) -> Pod | None:
    """A Pending pod that is ahead in the scheduler's queue, and fits where this one is once it has gone."""
    cluster, home = planning.cluster, planning.cluster.home(pod)
    ahead = {
        kind_of(other): other
        for other in cluster.waiting.values()
        if cluster.where[other.slot] == cluster.nowhere and other.priority >= pod.priority and not other.shape.gated
    }
    with cluster.journal.trial():
        cluster.vanish([pod])
        return next((other for other in ahead.values() if filters.feasible(attempt_for(planning, other))[home]), None)


def kind_of(pod: Pod) -> Hashable:
    """Pods of one kind fit the same nodes. A twin in another namespace has other claims and other neighbours."""
    return pod.namespace, pod.shape, id(pod.labels), pod.claims


def hardest_first(pod: Pod) -> tuple[int, bool, int, int, str]:
    shape, demand = pod.shape, pod.shape.demand
    is_free = not (pod.claims or shape.rules.required or shape.rules.selector.requirements)
    return -pod.priority, is_free, -demand.of("cpu"), -demand.of("memory"), pod.key
