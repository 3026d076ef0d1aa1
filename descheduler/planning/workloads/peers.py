"""Members that have a controller or a Service each, and stand in for one another all the same."""

import re
from collections.abc import Iterator
from itertools import islice

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Budget, Service
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.members import custom_owner, is_member
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.services import services_of

_INDEX = re.compile(r"[0-9]+|-[a-z]$")
_MOST_TRIED = 64  # pods; a budget over a whole namespace would otherwise cost each of its pods a walk over all


def has_available_peer(cluster: Cluster, pod: Pod, now: float) -> bool:
    """In another workload. A budget, an owner or a Service alone proves nothing: each may cover unlike programs."""
    return any(
        _are_alike(cluster, pod, each) and health(cluster, each).available(now) for each in _related(cluster, pod)
    )


def is_own_address(cluster: Cluster, pod: Pod, service: Service) -> bool:
    """Whether a Service that selects only this pod is one of a set, with one for each member under a budget.

    Two such Services may as well be those of a primary and its standby.
    """
    if not is_member(cluster, pod):
        return False
    keys, found = _keys(service), 0
    for other in _under_its_budget(cluster, pod):
        if other.shape.images == pod.shape.images:
            alike = (each for each in services_of(cluster, other) if each is not service and _keys(each) == keys)
            found += any(cluster.ready_pods(pod.namespace, each.selector) <= {other.key} for each in alike)
    return found >= 2


def _are_alike(cluster: Cluster, pod: Pod, other: Pod) -> bool:
    """By their images, or during an upgrade by names that differ only in an index, such as mon-a and mon-b."""
    stems = {_INDEX.sub("", cluster.workload(each).name) for each in (pod, other)}
    return pod.shape.images == other.shape.images or len(stems) == 1


def _related(cluster: Cluster, pod: Pod) -> Iterator[Pod]:
    snapshot, workload = cluster.snapshot, cluster.workload(pod)
    is_a_member, services = is_member(cluster, pod), services_of(cluster, pod)
    for other in _under_its_budget(cluster, pod):
        if other.ready and (its := cluster.workload(other)) != workload and its.kind == workload.kind:
            shares_a_service = any(service.selector.matches(other.labels) for service in services)
            if shares_a_service or (is_a_member and is_member(cluster, other)):
                yield other
    if is_a_member and (owner := custom_owner(snapshot, pod)):
        for service in services:
            for other in islice(cluster.selected(pod.namespace, service.selector), _MOST_TRIED):
                if other.ready and cluster.workload(other) != workload and custom_owner(snapshot, other) == owner:
                    yield other


def _under_its_budget(cluster: Cluster, pod: Pod) -> Iterator[Pod]:
    budgets = Budgets(cluster, pod)
    if len(budgets) == 1 and _is_of_one_system(*budgets):
        yield from (other for other in islice(budgets.pods(), _MOST_TRIED) if other.active and other is not pod)


def _is_of_one_system(budget: Budget) -> bool:
    """It keeps some pod up, and it neither covers a whole namespace nor lists several apps."""
    anchors = budget.selector.anchors if budget.selector else ()
    return budget.desired > 0 and any(len(each.values or ()) == 1 for each in anchors)


def _keys(service: Service) -> list[str]:
    return [each.key for each in service.selector.requirements]
