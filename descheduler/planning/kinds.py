"""Which kinds of object planning needs, and what it assumes without each."""

from collections.abc import Iterator

from descheduler.model.owners import (
    ANNOTATION_ONLY_KINDS,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    READABLE_KINDS,
    REPLICA_SET,
)
from descheduler.model.snapshot import Snapshot
from descheduler.planning.policy import Policy

_BUDGET = "PodDisruptionBudget"
_NO_MOVES_UNSEEN = "their no-moves annotations are not seen"
# What planning does when it knows nothing of a kind.
ASSUMPTIONS = {
    _BUDGET: "no budget is taken into account",
    "Namespace": f"namespaces are selected by name alone, and {_NO_MOVES_UNSEEN}",
    **dict.fromkeys(READABLE_KINDS, f"replica counts and templates are taken from the pods, and {_NO_MOVES_UNSEEN}"),
    **dict.fromkeys(ANNOTATION_ONLY_KINDS, _NO_MOVES_UNSEEN),
    JOB.kind: "Job pods are not moved",
    "Service": "a Service's last endpoint is not seen, and default spreading is forecast from owners alone",
    DEPLOYMENT.kind: f"no pod can surge, and {_NO_MOVES_UNSEEN}",
    "ResourceQuota": "no quota is taken into account",
    "PersistentVolumeClaim": "pods with volumes stay",
    "PersistentVolume": "pods with volumes stay",
    "StorageClass": "pods that need a new volume stay",
    "CSINode": "attach limits are not checked",
    "VolumeAttachment": "attach limits count only the volumes of pods",
}
_STORAGE_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode", "VolumeAttachment")


def kinds_needed(policy: Policy | None, snapshot: Snapshot) -> Iterator[str]:
    """Beyond nodes and pods, which the snapshot must hold already. Without a policy: all that any might need.

    Whether a kind is needed may depend on those before it, so read each as it comes.
    """
    if policy and policy.settings.drains.guard:  # it may be asked about a pod that does not exist yet
        always = [kind for kind in ASSUMPTIONS if kind not in (*ANNOTATION_ONLY_KINDS, _BUDGET)]
        yield from always
        yield from (kind for kind in kinds_needed(policy.without_guard(), snapshot) if kind not in always)
        return
    steps = policy.steps if policy else ()
    checked = policy is None or policy.settings.placement.checked
    owners: set[str] = set()
    volumes = has_surges = False
    previous = None
    for pod in snapshot.pods:
        if previous is None or pod.shape is not previous.shape or pod.owners is not previous.owners or pod.claims:
            owners.update(owner.kind for owner in pod.owners if owner.type.makes_pods)
            volumes = volumes or bool(pod.claims or pod.shape.volumes.ephemeral)
            has_surges = has_surges or pod.released
            previous = pod
    if has_surges:  # a released pod does not name its ReplicaSet
        owners.add(REPLICA_SET.kind)
    yield from (kind for kind in READABLE_KINDS if kind in owners)
    yield "Namespace"
    if policy is None or any(
        step.evictor.priority_threshold and step.evictor.priority_threshold.name for step in steps
    ):
        yield "PriorityClass"
    yield "Service"  # any eviction may take a last endpoint
    surges = policy is None or (policy.settings.pacing.surge != "Never" and not policy.no_surge)
    heeds_no_moves = policy is None or (bool(steps) and policy.rules.heeds_protections)
    if REPLICA_SET.kind in owners and (surges or heeds_no_moves or has_surges):
        yield DEPLOYMENT.kind
    if heeds_no_moves:
        yield from _kinds_for_no_moves(policy, snapshot, owners)
    yield "ResourceQuota"
    if volumes:
        yield from _STORAGE_KINDS if checked else _STORAGE_KINDS[:2]  # a volume may be local storage
    yield _BUDGET  # last, so that it is the freshest


def _kinds_for_no_moves(policy: Policy | None, snapshot: Snapshot, owners: set[str]) -> Iterator[str]:
    may_evict_daemons = policy is None or any("DaemonSetPods" not in step.evictor.protections for step in policy.steps)
    if DAEMON_SET.kind in owners and may_evict_daemons:
        yield DAEMON_SET.kind
    parents = (each.parent for each in snapshot.controllers.values() if each.parent)
    if JOB.kind in owners and any(parent.type is CRON_JOB for parent in parents):
        yield CRON_JOB.kind
