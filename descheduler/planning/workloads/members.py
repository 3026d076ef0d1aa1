"""Members: pods with an identity or data of their own, so that the loss of a second may stop them all."""

from descheduler.model.owners import DEPLOYMENT, STATEFUL_SET, Owner
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot


def is_member(snapshot: Snapshot, pod: Pod) -> bool:
    owner = pod.owner
    if owner is None or pod.shape.restart_policy != "Always":
        return False
    if owner.type is STATEFUL_SET or (owner.is_custom and not pod.fixed):
        return True
    if not (pod.claims or pod.shape.host_paths) or pod.fixed:
        return False
    claims = (snapshot.storage.claims.get((pod.namespace, name)) for name in pod.claims)
    has_own_disk = any(claim and (claim.single_node or claim.single_pod) for claim in claims)
    return has_own_disk or (pod.shape.host_paths and custom_owner(snapshot, pod) is not None)


def custom_owner(snapshot: Snapshot, pod: Pod) -> Owner | None:
    """The first custom resource up its chain of owners. Its own owners cannot be read."""
    owner = pod.owner
    if controller := snapshot.controller_of(pod):
        owner = controller.parent
    if owner and owner.type is DEPLOYMENT and (deployment := snapshot.deployments.get((pod.namespace, owner.name))):
        owner = deployment.parent
    return owner if owner and owner.is_custom else None
