"""Which pods are taken out of their Services before an eviction, and when that would do harm."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.cilium import why_cilium_resets
from descheduler.planning.workloads.endpoints import guarded_services
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.services import services_of

_BALANCER = "a cloud load balancer sends straight to them, and takes no notice of a traffic stop"


class Traffic(NamedTuple):
    """What a traffic stop would do for one pod."""

    stops: bool = False  # it keeps requests from the pod, and does no harm
    unsaved: str = ""  # why some requests may reach the pod until it stops all the same


def traffic_of(cluster: Cluster, pod: Pod, *, seconds: float, grace_period: int | None) -> Traffic:
    """`seconds` is the traffic grace. `grace_period` is the one that is sent with the eviction."""
    waits = pod.shape.pre_stop_seconds
    if grace_period is not None:  # the kubelet ends a hook when that is over
        waits = min(waits, grace_period)
    if not seconds or waits >= seconds or not pod.ready or REQUEST_EVICT_ONLY in pod.annotations:
        return Traffic()
    if not cluster.pace(pod).grace:
        return Traffic()
    services = [service for service in services_of(cluster, pod) if not service.publishes_not_ready]
    if not services:
        return Traffic()
    if why := why_cilium_resets(cluster):
        return Traffic(unsaved=f"no traffic is stopped, since {why}")
    # A readiness gate shows that one of the Services is behind such a load balancer, and not which.
    balanced = sum(bool(service.cloud_balancer) for service in services) or int(pod.shape.is_aws_target)
    return Traffic(stops=len(services) > balanced, unsaved=_BALANCER if balanced else "")


def unsaved_traffic_warnings(cluster: Cluster, unsaved: Iterable[tuple[Pod, str]]) -> Iterator[str]:
    """One for each reason. Each pod comes with its `Traffic.unsaved`."""
    workloads: dict[str, set[str]] = {}
    for pod, why in unsaved:
        if why:
            workloads.setdefault(why, set()).add(str(cluster.workload(pod)))
    for why, names in workloads.items():
        whose = f"{min(names)} and {len(names) - 1:,} more" if len(names) > 1 else min(names)
        yield f"moving {whose} may lose requests, unless a preStop hook makes the pods wait: {why}"


def traffic_stop_obstacle(cluster: Cluster, pod: Pod, stops: Stops) -> str:
    """Why the pod must serve, or ""."""
    for service in guarded_services(cluster, pod):
        if cluster.ready_pods(pod.namespace, service.selector) <= {pod.key, *stops.pods}:
            return f"the Service {service.name} has no other ready endpoint"
    return Budgets(cluster, pod, stops).against_traffic_stop()
