"""Members: pods with an identity or data of their own, so that the loss of a second may stop them all."""

from descheduler.model.owners import DEPLOYMENT, STATEFUL_SET, Owner
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.planning.workloads.products import STATELESS_KINDS
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.services import services_of


def is_member(cluster: Cluster, pod: Pod) -> bool:
    owner, snapshot = pod.owner, cluster.snapshot
    if owner is None or pod.fixed:
        return False
    if pod.shape.restart_policy != "Always":  # some operators restart their servers themselves
        is_operated = owner.is_custom and bool(owner.controller) and not pod.is_machine
        return is_operated and _has_own_disk(snapshot, pod) and _shares_a_service(cluster, pod)
    if (
        owner.type is STATEFUL_SET
        or (owner.is_custom and owner.kind not in STATELESS_KINDS)
        or _has_own_disk(snapshot, pod)
    ):
        return True
    return pod.shape.volumes.host_paths and not owner.is_custom and custom_owner(snapshot, pod) is not None


def custom_owner(snapshot: Snapshot, pod: Pod) -> Owner | None:
    """The first custom resource up its chain of owners. Its own owners cannot be read."""
    owner = pod.owner
    if controller := snapshot.controller_of(pod):
        owner = controller.parent
    if owner and owner.type is DEPLOYMENT and (deployment := snapshot.deployments.get((pod.namespace, owner.name))):
        owner = deployment.parent
    return owner if owner and owner.is_custom else None


def _has_own_disk(snapshot: Snapshot, pod: Pod) -> bool:
    claims = (snapshot.storage.claims.get((pod.namespace, name)) for name in pod.claims)
    return any(claim and (claim.single_node or claim.single_pod) for claim in claims)


def _shares_a_service(cluster: Cluster, pod: Pod) -> bool:
    selected = (cluster.selected(pod.namespace, service.selector) for service in services_of(cluster, pod))
    return any(other.uid != pod.uid and other.active for pods in selected for other in pods)
