"""Data that a pod keeps on its node, and that does not follow it to another."""

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot


def claims_host_volume(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether one of its claims is bound to a hostPath or local volume."""
    for name in pod.claims:
        claim = snapshot.storage.claims.get((pod.namespace, name))
        volume = claim and snapshot.storage.volumes.get(claim.volume)
        if volume and volume.on_host:
            return True
    return False


def may_claim_host_volume(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it has claims, and they or their volumes could not be listed."""
    return bool(pod.claims) and not {"PersistentVolumeClaim", "PersistentVolume"} <= snapshot.kinds


def has_host_data(snapshot: Snapshot, pod: Pod) -> bool:
    """An emptyDir does not count, since it does not outlast its pod."""
    return pod.shape.volumes.writes_host_path or claims_host_volume(snapshot, pod)
