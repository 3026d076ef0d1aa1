"""How many ready endpoints the Services of a pod have. One may select part of a workload, or several workloads."""

from msgspec import Struct

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Service
from descheduler.planning.workloads.peers import is_own_address
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.services import services_of

_MOST_KEPT = 4096


class Endpoints(Struct, frozen=True, gc=False):
    """Of one Service, as observed: planned evictions do not change it."""

    namespace: str
    service: str
    ready: int  # without the pods that a surge has released, which are about to go


def endpoints_of(cluster: Cluster, pod: Pod) -> list[Endpoints]:
    """For each Service that has the pod as a ready endpoint."""
    if not pod.ready or pod.namespace not in cluster.snapshot.services:
        return []
    known: dict[tuple[str, int], list[Endpoints]] = cluster.until_observed("endpoints by labels", dict)
    key = pod.namespace, id(pod.labels)  # replicas share their labels
    if key not in known:
        if len(known) > _MOST_KEPT:
            known.clear()
        known[key] = [_endpoints(cluster, pod.namespace, service) for service in guarded_services(cluster, pod)]
    return known[key]


def guarded_services(cluster: Cluster, pod: Pod) -> list[Service]:
    """Those that must keep an endpoint. A member's own address is down whenever its budget lets it go."""
    return [
        service
        for service in services_of(cluster, pod)
        if _endpoints(cluster, pod.namespace, service).ready > 1 or not is_own_address(cluster, pod, service)
    ]


def sole_service(cluster: Cluster, pod: Pod) -> str:
    """The name of a Service whose only ready endpoint is the pod, or "" if there is none."""
    for endpoints in endpoints_of(cluster, pod):
        if endpoints.ready <= 1:
            return endpoints.service
    return ""


def _endpoints(cluster: Cluster, namespace: str, service: Service) -> Endpoints:
    known: dict[int, Endpoints] = cluster.until_observed("endpoints by Service", dict)
    if id(service) not in known:
        pods = cluster.selected(namespace, service.selector)
        ready = sum(pod.ready and not (pod.annotations and pod.released) for pod in pods)
        known[id(service)] = Endpoints(namespace, service.name, ready)
    return known[id(service)]
