"""The scheduler's queue: the pod that it would schedule next, the Pending ones ahead of it, and preemption."""

from collections.abc import Hashable

import numpy as np

from descheduler.model.pod import Pod
from descheduler.planning.health import replaced_at_once
from descheduler.planning.scene import Scene
from descheduler.simulation import filters
from descheduler.simulation.attempt import Attempt
from descheduler.simulation.forecast import Forecast
from descheduler.simulation.nodes import Values
from descheduler.simulation.unknowns import unjudgeable


def attempt_for(scene: Scene, pod: Pod, *, surge: bool = False) -> Attempt:
    """Of the pod's replacement, or of the pod itself if it is Pending."""
    lingers = replaced_at_once(pod) and scene.settings.grace_period_seconds != 0 and not pod.terminating
    profile = scene.schedulers[pod.shape.scheduler]
    return Attempt(scene.cluster, pod, profile, own=lingers and bool(pod.node), released=surge)


def book_pending(scene: Scene) -> None:
    """Pods that wait for a node and fit one will take that room before any replacement does."""
    cluster, hopeless = scene.cluster, set()
    for pod in sorted(cluster.waiting.values(), key=lambda pod: (-pod.priority, pod.created, pod.key)):
        kind = _kind_of(pod)
        if pod.shape.gated or pod.status.nominated or kind in hopeless or unjudgeable(cluster, pod):
            continue
        forecast = Forecast(attempt_for(scene, pod))
        if forecast.certain.any():
            cluster.bind(pod, int(forecast.landing(cluster.nodes.all).nodes()[0]))
        else:
            hopeless.add(kind)


def could_preempt(scene: Scene, pod: Pod) -> bool:
    cluster = scene.cluster

    def lowest() -> Values:
        on_nodes = map(cluster.pods_on, range(len(cluster.nodes)))
        return np.array([min((p.priority for p in pods if p.active), default=np.inf) for pods in on_nodes])

    weaker = cluster.cached("lowest priority", lowest) < pod.priority
    if not (pod.shape.preempts and weaker.any()):
        return False
    return bool((weaker & filters.feasible(attempt_for(scene, pod), filters.IGNORE_PODS)).any())


def claimant_of_room(scene: Scene, pod: Pod) -> Pod | None:
    """A Pending pod that is ahead in the scheduler's queue, and fits where this one is once it has gone."""
    cluster, home = scene.cluster, scene.cluster.home(pod)
    ahead = {
        _kind_of(other): other
        for other in cluster.waiting.values()
        if cluster.where[other.slot] == cluster.nowhere and other.priority >= pod.priority and not other.shape.gated
    }
    with cluster.journal.trial():
        cluster.vanish([pod])
        return next((other for other in ahead.values() if filters.feasible(attempt_for(scene, other))[home]), None)


def _kind_of(pod: Pod) -> Hashable:
    """Pods of one kind fit the same nodes. A twin in another namespace has other claims and other neighbours."""
    return pod.namespace, pod.shape, id(pod.labels), pod.claims
