"""Which pods can surge: keep serving, released from their ReplicaSet, until their replacement is available."""

from descheduler.model.owners import DEPLOYMENT
from descheduler.model.pod import TEMPLATE_HASH, Pod
from descheduler.model.snapshot import Deployment
from descheduler.planning.rules.quotas import quota_obstacle
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.endpoints import sole_service
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.overlap import overlap_obstacle
from descheduler.planning.workloads.pinning import why_pinned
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
    would_await_node = planning.rules.must_leave and planning.settings.placement.allow_pending
    return (
        _kind_obstacle(cluster, pod)
        or planning.no_surge
        or _owner_obstacle(cluster, pod)
        or _volume_obstacle(cluster, pod)
        or overlap_obstacle(cluster, pod)
        or _role_obstacle(cluster, pod)
        or (would_await_node and why_pinned(cluster, pod))
        or Budgets(cluster, pod).against_any_eviction()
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
    if health(cluster, pod).has_tasks:
        return "its Deployment also owns pods that run once, and a second copy would start their work again"
    if TEMPLATE_HASH not in pod.labels:
        return f"it has no label {TEMPLATE_HASH}, so its Deployment did not make its ReplicaSet"
    return None


def _volume_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    if pod.shape.volumes.inline_disks:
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
