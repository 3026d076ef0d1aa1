"""Whether a replacement that has a node has failed."""

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.planning.workloads.health import trouble_of

_LASTING = ("CrashLoopBackOff", "InvalidImageName", "ErrImageNeverPull")  # of an app container; waiting mends none
_NODE_SHUTDOWN = ("Terminated", "NodeShutdown")  # the kubelet's reasons, for a running pod and for one that it rejects
_NODE_DELETED = ("DisruptionTarget", "True", "DeletionByPodGC")
_MOST_RESTARTS = 2  # of a pod that waits for a sidecar or a database by exiting
_BLIP_SECONDS = 15  # a replacement that has succeeded may be unready this long


def failure_of(pod: Pod, *, lost_readiness: bool, wait_is_over: bool) -> str:
    """The kubelet's reason, or "".

    A registry that throttles, a Secret that comes late and an init container that retries are all part of a normal
    start. Such an error counts only if it is still there when the wait is over.
    """
    status = pod.status
    if pod.finished:  # a node that shuts down leaves its pods Succeeded
        return status.reason or ("Failed" if status.phase == "Failed" else "Completed")
    for container in status.of_containers():
        if container.waiting in _LASTING:
            return container.waiting
        if container.exit_code:
            return container.terminated or "Error"
        if container.restarts:
            return container.waiting or "Restarted"
    if lost_readiness:
        return next((why for kind, _, why in status.conditions if kind == "Ready" and why), "NotReady")
    if not wait_is_over or pod.ready:
        return ""
    # Between two crashes an init container runs, and shows no error.
    has_retried = any(each.restarts > 1 and each.exit_code != 0 for each in status.of_containers(init=True))
    return trouble_of(pod) or ("Restarted" if has_retried else "")


def keeps_crashing(pod: Pod) -> bool:
    return any(container.restarts > _MOST_RESTARTS for container in pod.status.of_containers())


def has_ended_with_its_node(pod: Pod) -> bool:
    return pod.finished and (pod.status.reason in _NODE_SHUTDOWN or _NODE_DELETED in pod.status.conditions)


def has_lost_its_node(snapshot: Snapshot, pod: Pod) -> bool:
    return (node := snapshot.nodes.get(pod.node)) is None or not node.ready


def fails_after_success(snapshot: Snapshot, pod: Pod, now: float, *, may_recover: bool) -> bool:
    """The loss of its node, and a later move, are not the replacement's fault."""
    if pod.terminating or pod.released or pod.traffic_stopped or has_lost_its_node(snapshot, pod):
        return False
    stays_unready = not pod.ready and now > (pod.changed_at("Ready") or 0) + _BLIP_SECONDS
    if may_recover and not (stays_unready or pod.finished or keeps_crashing(pod)):
        return False
    return bool(failure_of(pod, lost_readiness=stays_unready, wait_is_over=False))
