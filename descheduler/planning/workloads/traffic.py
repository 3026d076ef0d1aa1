"""Which pods are taken out of their Services before an eviction, and when that would do harm."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.model.selectors import Selector
from descheduler.model.snapshot import Budget
from descheduler.planning.workloads.budgets import budgets_for, pods_under
from descheduler.planning.workloads.cilium import why_cilium_resets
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


def can_be_evicted_unready(cluster: Cluster, pod: Pod) -> bool:
    """A budget that needs no pod at all lets an unready pod go only while it has a Ready one."""
    return all(
        budget.desired or budget.always_allow_unready or healthy_pods(cluster, budget) > 1
        for budget in budgets_for(cluster, pod)
    )


def traffic_stop_obstacle(cluster: Cluster, pod: Pod, *, others_stopped: Collection[str]) -> str:
    """Why the pod must serve, or "". `others_stopped` are uids, of pods that may still look Ready."""

    def is_other(other: Pod) -> bool:
        return other.uid != pod.uid and other.uid not in others_stopped

    for service in services_of(cluster, pod):
        if not any(map(is_other, _ready_pods(cluster, pod.namespace, service.selector))):
            return f"the Service {service.name} has no other ready endpoint"
    for budget in budgets_for(cluster, pod):
        # Its status follows a change of readiness only a moment later, so the pods are counted here.
        if sum(map(is_other, _ready_pods(cluster, pod.namespace, budget.selector))) < budget.desired:
            return f"PodDisruptionBudget {budget.name} has no Ready pod to spare"
    return ""


def budget_behind(cluster: Cluster, pod: Pod) -> str:
    """The name of a budget whose status still counts a pod that is not Ready, or "".

    The eviction of an unready pod takes nothing from a budget, so others could spend the same disruption again.
    """
    return next((each.name for each in budgets_for(cluster, pod) if each.healthy > healthy_pods(cluster, each)), "")


def healthy_pods(cluster: Cluster, budget: Budget) -> int:
    return len(_ready_pods(cluster, budget.namespace, budget.selector))


def has_stopped_pod(cluster: Cluster, budget: Budget) -> bool:
    return any(pod.traffic_stopped for pod in pods_under(cluster, budget))


def _ready_pods(cluster: Cluster, namespace: str, selector: Selector | None) -> list[Pod]:
    return cluster.until_observed(
        ("ready pods", namespace, selector),
        lambda: [pod for pod in _selected(cluster, namespace, selector) if pod.ready],
    )


def _selected(cluster: Cluster, namespace: str, selector: Selector | None) -> Iterator[Pod]:
    slots = [] if selector is None else cluster.index.selected(namespace, selector).tolist()
    return map(cluster.pods.__getitem__, slots)
