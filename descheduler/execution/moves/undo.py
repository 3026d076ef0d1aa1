"""The undo of a surge. It is a disruption too: the ReplicaSet takes the old pod, and deletes another."""

from collections.abc import Iterable
from dataclasses import dataclass

from descheduler.model.pod import TEMPLATE_HASH, Pod
from descheduler.model.snapshot import Controller, Deployment, Snapshot
from descheduler.model.surge import CLOCK_SKEW, SurgeMark
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.endpoints import endpoints_of
from descheduler.planning.workloads.health import health
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.services import services_of

MOST_URGENT_TRIES = 5  # to end a surge that has gone wrong, before the run stops waiting for that


@dataclass
class Undo:
    """How far one has come."""

    reason: str
    is_unwanted: bool = False  # the ReplicaSet makes no replacement
    since: float | None = None
    urgent_tries: int = MOST_URGENT_TRIES
    traffic_stops: int = 0  # of the replacement
    is_sent: bool = False
    given_back_at: float | None = None

    @property
    def may_end_soon(self) -> bool:
        return bool(self.is_sent or self.given_back_at or self.urgent_tries)


def undo_obstacle(cluster: Cluster, old: Pod, mark: SurgeMark, stops: Stops, *, new: Pod | None, hopeless: bool) -> str:
    """Why giving the pod back would do harm, or "". `hopeless` says that no replacement is on its way any more."""
    replica_set, deployment = _replica_set_of(cluster, old, mark), deployment_of(cluster.snapshot, old, mark)
    if replica_set is None:
        return "it has no ReplicaSet to go back to"
    if old.finished:
        return "it has stopped for good"
    if deployment and not (deployment.replicas and (replica_set.wanted_pods or not deployment.recreate)):
        return ""  # its owner wants it gone, whether or not another pod serves
    if not replica_set.wanted_pods:
        return "its ReplicaSet is scaled to zero, and would delete it"
    deletes_a_pod = would_have_surplus(cluster, old, mark)
    if hopeless and not deletes_a_pod:
        return ""
    if (node := cluster.snapshot.nodes.get(old.node)) is None or not node.ready:
        return f"its node {old.node} is not Ready"
    if not (old.ready or hopeless):
        return "it is not Ready"
    return _deletion_obstacle(cluster, old, mark, stops, new=new) if deletes_a_pod else ""


def is_left_behind(cluster: Cluster, old: Pod, mark: SurgeMark) -> bool:
    """Whether a rollout has passed it by, and it has a Service or a budget that no new pod will ever satisfy.

    It could not be evicted then. Given back, it is deleted, as the rollout would have done.
    """
    replica_set = _replica_set_of(cluster, old, mark)
    others = [pod for pod in cluster.siblings(old) if pod.ready and pod.uid != old.uid]
    if (replica_set and replica_set.wanted_pods) or any(pod.labels.get(TEMPLATE_HASH) == mark.hash for pod in others):
        return False
    selectors = filter(None, (each.selector for each in (*services_of(cluster, old), *Budgets(cluster, old))))
    return any(not any(selector.matches(pod.labels) for pod in others) for selector in selectors)


def would_have_surplus(cluster: Cluster, old: Pod, mark: SurgeMark) -> bool:
    """Whether the ReplicaSet would have a pod too many, with the old one back."""
    replica_set = _replica_set_of(cluster, old, mark)
    return replica_set is not None and len(_pods_of_replica_set(cluster.siblings(old), mark)) >= replica_set.wanted_pods


def is_surplus(cluster: Cluster, pod: Pod) -> bool:
    """Whether the pod's ReplicaSet has a pod too many, and has yet to delete one."""
    owner = cluster.snapshot.controller_of(pod)
    return owner is not None and health(cluster, pod).by_owner.get(owner.name, 0) > owner.wanted_pods


def _deletion_obstacle(cluster: Cluster, old: Pod, mark: SurgeMark, stops: Stops, *, new: Pod | None) -> str:
    if new and (service := _service_only_of(cluster, new, old)):
        return f"its replacement has become the only endpoint of the Service {service}"
    if not all(pod.ready for pod in (old, *_pods_of_replica_set(cluster.siblings(old), mark))):
        return ""  # a ReplicaSet deletes a pod that is not Ready before any that is
    if (deployment := deployment_of(cluster.snapshot, old, mark)) and deployment.replicas < mark.available:
        return ""  # its owner has asked for fewer pods, and no budget stands in the way of that
    return Budgets(cluster, old, stops).against_losing_a_pod()


def _replica_set_of(cluster: Cluster, old: Pod, mark: SurgeMark) -> Controller | None:
    """The ReplicaSet that the mark names, if it is the Deployment's and would keep the pod."""
    found = cluster.snapshot.controllers.get((old.namespace, mark.replica_set_owner.kind, mark.replica_set))
    if not (found and found.uid == mark.replica_set_uid and found.parent and found.parent.uid == mark.deployment_uid):
        return None
    # The selector of one that is scaled to zero is not kept.
    selects = found.selector is None or found.selector.matches({**old.labels, TEMPLATE_HASH: mark.hash})
    return found if selects else None


def deployment_of(snapshot: Snapshot, old: Pod, mark: SurgeMark) -> Deployment | None:
    found = snapshot.deployments.get((old.namespace, mark.deployment))
    return found if found and found.uid == mark.deployment_uid else None


def replacement_among(pods: Iterable[Pod], mark: SurgeMark) -> Pod | None:
    """The ReplicaSet's newest pod, if that is younger than the surge."""
    young = (pod for pod in _pods_of_replica_set(pods, mark) if pod.created >= mark.since - CLOCK_SKEW)
    return max(young, key=lambda pod: (pod.created, not pod.ready), default=None)


def _pods_of_replica_set(pods: Iterable[Pod], mark: SurgeMark) -> list[Pod]:
    made = (pod for pod in pods if pod.active and pod.owner and pod.owner.uid == mark.replica_set_uid)
    return [pod for pod in made if not pod.released]


def _service_only_of(cluster: Cluster, new: Pod, old: Pod) -> str:
    """A Service whose only ready endpoint is the replacement, as after a failover."""
    shared = {service.name for service in services_of(cluster, old)} if old.ready else set()
    return next((e.service for e in endpoints_of(cluster, new) if e.ready <= 1 and e.service not in shared), "")
