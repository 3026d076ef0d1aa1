"""The writes of a surge, and of its undo. The chart's admission policy allows exactly these.

A release and its undo are one patch each, so the old pod has a controller at every moment.
"""

from descheduler.errors import ClusterError
from descheduler.kube.client import Client, Unanswered
from descheduler.kube.evictions import classify
from descheduler.kube.lookups import items_of
from descheduler.kube.patches import Json, annotations_of, controller_of, patch_pod, write_pod
from descheduler.kube.readiness import is_ready, is_terminating
from descheduler.model.answer import Answer, Result
from descheduler.model.owners import REPLICA_SET, Owner
from descheduler.model.pod import DAEMON_SET_POD, DELETION_COST, DO_NOT_DISRUPT, SURGE, TEMPLATE_HASH, Pod
from descheduler.model.surge import LOWEST_DELETION_COST, SurgeMark

_ADDED_BY_A_RELEASE = (DAEMON_SET_POD, DO_NOT_DISRUPT)


def release(client: Client, pod: Pod, mark: SurgeMark) -> Answer:
    """Makes the Deployment the pod's controller in the place of its ReplicaSet, and says how to undo that."""
    took_effect = False

    def change(current: Json) -> Json | None:
        nonlocal took_effect
        took_effect = annotations_of(current).get(SURGE) == mark.text
        if took_effect or is_terminating(current) or controller_of(current).get("uid") != mark.replica_set_uid:
            return None
        owners = [*_other_owners(current, mark), _controller_reference(mark.deployment_owner)]
        return {"metadata": {"annotations": {SURGE: mark.text, **mark.annotations}, "ownerReferences": owners}}

    try:
        reply = patch_pod(client, pod, change)
    except Unanswered as error:
        return Answer(Result.UNCERTAIN, str(error))
    if reply is None and took_effect:  # an earlier try, whose answer was lost
        return Answer(Result.ACCEPTED)
    if reply is None:
        return Answer(Result.REPLACED, "it is no longer a running pod of its ReplicaSet")
    answer = classify(reply)
    return answer._replace(message=reply.message) if answer.result == Result.FORBIDDEN else answer


def give_back(client: Client, pod: Pod, mark: SurgeMark, *, only_if_ready: bool = False) -> bool:
    """Whether the pod is back in its ReplicaSet, without our marks. Raises ClusterError."""
    is_back = False

    def change(current: Json, *, blocks: bool) -> Json | None:
        nonlocal is_back
        controller = controller_of(current)
        is_own = controller.get("uid") == mark.replica_set_uid
        is_back = is_own and SURGE not in annotations_of(current)
        if is_terminating(current) or SURGE not in annotations_of(current) or (only_if_ready and not is_ready(current)):
            return None
        if not is_own:
            blocking = {"blockOwnerDeletion": True} if blocks else {}
            controller = _controller_reference(mark.replica_set_owner) | blocking
        added = [
            key for key in _ADDED_BY_A_RELEASE if annotations_of(current).get(key, "") == mark.annotations.get(key)
        ]
        return {
            "metadata": {
                "annotations": dict.fromkeys((SURGE, *added)),
                "labels": {TEMPLATE_HASH: mark.hash},  # a release by 0.1.0 has removed it
                "ownerReferences": [*_other_owners(current, mark), controller],
            }
        }

    try:
        return write_pod(client, pod, lambda current: change(current, blocks=True)) or is_back
    except ClusterError as error:
        # OwnerReferencesPermissionEnforcement, as on OpenShift, asks for a right to the ReplicaSet's finalizers.
        if error.status != 403 or "blockOwnerDeletion" not in str(error):
            raise
        return write_pod(client, pod, lambda current: change(current, blocks=False)) or is_back


def restore_deletion_cost(client: Client, pod: Pod) -> None:
    def change(current: Json) -> Json | None:
        ours = annotations_of(current).get(DELETION_COST) == LOWEST_DELETION_COST
        return {"metadata": {"annotations": {DELETION_COST: None}}} if ours and not is_terminating(current) else None

    write_pod(client, pod, change)


def has_replica_set(client: Client, pod: Pod, mark: SurgeMark) -> bool:
    """The watch may lag, and the garbage collector deletes a pod whose only owner has gone. We may only list."""
    query = {"fieldSelector": f"metadata.name={mark.replica_set}"}
    found = items_of(client, REPLICA_SET.kind, pod.namespace, query, throttled=False)
    return any(each["metadata"]["uid"] == mark.replica_set_uid and not is_terminating(each) for each in found)


def make_cheapest(client: Client, pod: Pod, *, may_be_ready: bool) -> bool:
    """A ReplicaSet with a pod too many deletes the one that costs least. False if the pod has become Ready unasked.

    We could not put back a cost that its owner has set. So that stays on a pod which goes first for not being Ready.
    """
    has_become_ready = False

    def change(current: Json) -> Json | None:
        nonlocal has_become_ready
        has_become_ready = is_ready(current) and not may_be_ready
        if has_become_ready or (DELETION_COST in annotations_of(current) and not is_ready(current)):
            return None
        return {"metadata": {"annotations": {DELETION_COST: LOWEST_DELETION_COST}}}

    write_pod(client, pod, change)
    return not has_become_ready


def _controller_reference(owner: Owner) -> Json:
    return {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
    }


def _other_owners(current: Json, mark: SurgeMark) -> list[Json]:
    owners = current["metadata"].get("ownerReferences") or ()
    return [owner for owner in owners if owner["uid"] not in (mark.deployment_uid, mark.replica_set_uid)]
