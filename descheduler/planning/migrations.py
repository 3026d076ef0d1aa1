"""Pods whose eviction a webhook carries out in its own time, as KubeVirt does by migrating the machine."""

from descheduler.model.pod import EVICTION_IN_PROGRESS, REQUEST_EVICT_ONLY, Pod
from descheduler.planning.health import health
from descheduler.planning.ledger import Passage
from descheduler.planning.queueing import attempt_for
from descheduler.planning.scene import Scene
from descheduler.simulation.forecast import Forecast


def is_under_way(scene: Scene, pod: Pod) -> bool:
    """During a migration a machine has two pods: the source and the target."""
    if REQUEST_EVICT_ONLY not in pod.annotations or not pod.active:
        return False
    if EVICTION_IN_PROGRESS in pod.annotations:
        return True
    return pod.migrates and sum(health(scene.cluster, pod).by_owner.values()) > 1


def book_leaving(scene: Scene) -> None:
    """A pod that is already leaving relieves its node, takes room on another, and counts against the limits."""
    cluster, ledger = scene.cluster, scene.ledger
    asked = [pod for pod in cluster.pods if pod.annotations and REQUEST_EVICT_ONLY in pod.annotations]
    passing = {passage.pod.key for passage in ledger.trail}
    for pod in sorted(asked, key=lambda pod: pod.key):
        leaving = EVICTION_IN_PROGRESS in pod.annotations or pod.key in ledger.evicted
        if not (leaving and pod.active and cluster.where[pod.slot] == cluster.home(pod) != cluster.nowhere):
            continue
        if not ledger.touched(pod):
            ledger.charge(cluster.journal, pod, cluster.workload(pod))
        destination = _send_off(scene, pod)
        if destination and pod.key not in passing:
            ledger.land(cluster.journal, cluster.workload(pod), Passage(pod, source=pod.node, destination=destination))


def _send_off(scene: Scene, pod: Pod) -> str:
    """Returns the node that it goes to. With none, the migration is stuck, and the pod stays where it is."""
    cluster = scene.cluster
    siblings = cluster.siblings(pod) if pod.migrates else ()
    if target := next((other for other in siblings if other is not pod and other.active), None):
        node = int(cluster.where[target.slot])
        if node == cluster.nowhere:
            return ""
        cluster.evict(pod)
        return cluster.nodes.names[node]
    forecast = Forecast(attempt_for(scene, pod))
    if not forecast.certain.any():
        return ""
    node = int(forecast.landing(cluster.nodes.all).nodes()[0])
    cluster.evict(pod)
    cluster.bind(pod, node)
    return cluster.nodes.names[node]
