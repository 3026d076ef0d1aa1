"""Which pods can surge: keep serving, released from their ReplicaSet, until their replacement is available."""

from functools import partial

from descheduler.model.owners import DEPLOYMENT, REPLICATING_KINDS
from descheduler.model.pod import TEMPLATE_HASH, Pod
from descheduler.model.selectors import Labels, Selector, SelectorIndex
from descheduler.model.snapshot import Controller, Deployment
from descheduler.planning.rules.quotas import quota_obstacle
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import budgets_selecting
from descheduler.planning.workloads.endpoints import sole_service
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.overlap import overlap_obstacle
from descheduler.simulation.cluster.cluster import Cluster


def deployment_of(cluster: Cluster, pod: Pod) -> Deployment | None:
    replica_set = cluster.snapshot.controller_of(pod)
    parent = replica_set.parent if replica_set else None
    if parent is None or parent.type is not DEPLOYMENT:
        return None
    return cluster.snapshot.deployments.get((pod.namespace, parent.name))


def surge_obstacle(planning: PlanningState, pod: Pod) -> str | None:
    """Why the pod and its replacement cannot run side by side, placement aside."""
    cluster = planning.cluster
    return (
        _kind_obstacle(cluster, pod)
        or planning.no_surge
        or _owner_obstacle(cluster, pod)
        or _volume_obstacle(cluster, pod)
        or overlap_obstacle(cluster, pod)
        or _role_obstacle(cluster, pod)
        or _selector_obstacle(cluster, pod)
        or quota_obstacle(planning, pod, beside=True)
    )


def _kind_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    kind = cluster.workload(pod).kind
    return None if kind == DEPLOYMENT.kind else f"only a Deployment's pods can, and its workload is a {kind}"


def _owner_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    deployment, replica_set = deployment_of(cluster, pod), cluster.snapshot.controller_of(pod)
    if deployment is None or replica_set is None:
        return "its Deployment or its ReplicaSet could not be read"
    if deployment.recreate:
        return "its Deployment's strategy is Recreate"
    if not deployment.max_surge:
        return "its Deployment's maxSurge is 0"
    if deployment.paused:
        return "its Deployment is paused"
    if deployment.rolling or health(cluster, pod).rolling:
        return "its Deployment is in the middle of a rollout"
    if TEMPLATE_HASH not in pod.labels or not (replica_set.selector and replica_set.selector.names(TEMPLATE_HASH)):
        return f"its ReplicaSet does not select on {TEMPLATE_HASH}"
    return None


def _volume_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    if pod.shape.inline_disks:
        return "it mounts a disk that two pods cannot hold"
    for name in pod.claims:
        claim = cluster.snapshot.storage.claims.get((pod.namespace, name))
        if claim is None:
            return f"its claim {name} could not be read"
        if claim.single_pod or claim.single_node:
            return f"two pods on two nodes cannot hold its claim {name}"
    return None


def _role_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    """A label that sets one replica apart, such as a leader's, is not in the template, so a new pod lacks it too."""
    if health(cluster, pod).ready > 1 and (service := sole_service(cluster, pod)):
        return f"the Service {service} selects no other replica, and would not select its replacement"
    return None


def _selector_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    """Without the hash label the pod must keep its traffic, its budget and its network rules, and find no new owner."""
    bare = {key: value for key, value in pod.labels.items() if key != TEMPLATE_HASH}
    budgets = budgets_selecting(cluster, pod.namespace, pod.labels)
    for budget in budgets:
        if budget.never:
            return f"PodDisruptionBudget {budget.name} has maxUnavailable: 0"
    if budgets != budgets_selecting(cluster, pod.namespace, bare):
        return f"a PodDisruptionBudget selects on {TEMPLATE_HASH}"
    hash_services = cluster.from_kinds(("Service",), "hash services", partial(_hash_services, cluster))
    for name, selector in hash_services.get(pod.namespace, ()):
        if _tells_apart(selector, pod.labels, bare):
            return f"the Service {name} selects on {TEMPLATE_HASH}"
    for policy in cluster.snapshot.hash_policies:
        if (policy.anywhere or policy.namespace == pod.namespace) and _tells_apart(policy.selector, pod.labels, bare):
            return f"the NetworkPolicy {policy.namespace}/{policy.name} selects on {TEMPLATE_HASH}"
    adopters = cluster.from_kinds(REPLICATING_KINDS, "adopters", partial(_adopters, cluster))
    for adopter in adopters.matching(pod.namespace, bare):
        return f"the {adopter.kind} {adopter.name} would adopt it"
    return None


def _tells_apart(selector: Selector, labels: Labels, bare: Labels) -> bool:
    return selector.matches(labels) != selector.matches(bare)


def _hash_services(cluster: Cluster) -> dict[str, list[tuple[str, Selector]]]:
    return {
        namespace: [(service.name, service.selector) for service in services if service.selector.names(TEMPLATE_HASH)]
        for namespace, services in cluster.snapshot.services.items()
    }


def _adopters(cluster: Cluster) -> SelectorIndex[Controller]:
    index: SelectorIndex[Controller] = SelectorIndex()
    for controller in cluster.snapshot.controllers.values():
        if controller.type.adopts_any_pod and controller.selector and not controller.selector.names(TEMPLATE_HASH):
            index.add(controller.namespace, controller.selector, controller)
    return index
