"""Pods whose eviction a webhook carries out in its own time, as KubeVirt does by migrating the machine."""

from descheduler.model.pod import EVICTION_IN_PROGRESS, REQUEST_EVICT_ONLY, Pod
from descheduler.planning.counts import Relocation
from descheduler.planning.placement.scheduler_queue import attempt_for
from descheduler.planning.state import PlanningState
from descheduler.simulation.scheduler.forecast import Forecast


def assume_leaving(planning: PlanningState) -> None:
    """A pod that is already leaving relieves its node, takes room on another, and counts against the limits."""
    cluster, cycle = planning.cluster, planning.cycle
    asked = [pod for pod in cluster.pods if pod.annotations and REQUEST_EVICT_ONLY in pod.annotations]
    passing = {relocation.pod.key for relocation in cycle.trail}
    for pod in sorted(asked, key=lambda pod: pod.key):
        leaving = EVICTION_IN_PROGRESS in pod.annotations or pod.key in cycle.evicted
        if not (leaving and pod.active and cluster.where[pod.slot] == cluster.home(pod) != cluster.nowhere):
            continue
        if not cycle.touched(pod):
            cycle.charge(cluster.journal, pod, cluster.workload(pod))
        destination = _migrate(planning, pod)
        if destination and pod.key not in passing:
            cycle.land(
                cluster.journal, cluster.workload(pod), Relocation(pod, source=pod.node, destination=destination)
            )


def _migrate(planning: PlanningState, pod: Pod) -> str:
    """Returns the node that it goes to. With none, the migration is stuck, and the pod stays where it is."""
    cluster = planning.cluster
    siblings = cluster.siblings(pod) if pod.is_machine else ()
    if target := next((other for other in siblings if other is not pod and other.active), None):
        node = int(cluster.where[target.slot])
        if node == cluster.nowhere:
            return ""
        cluster.evict(pod)
        return cluster.nodes.names[node]
    forecast = Forecast(attempt_for(planning, pod))
    if not forecast.certain.any():
        return ""
    node = int(forecast.landing(cluster.nodes.all).nodes()[0])
    cluster.evict(pod)
    cluster.bind(pod, node)
    return cluster.nodes.names[node]
