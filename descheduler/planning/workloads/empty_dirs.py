"""Data in an emptyDir that no other pod has, and that is lost with its pod."""

from descheduler.model.owners import STATEFUL_SET
from descheduler.model.pod import EVICT, SAFE_TO_EVICT, SAFE_TO_EVICT_VOLUMES, Pod
from descheduler.planning.workloads.costs import runs_to_completion
from descheduler.planning.workloads.health import health
from descheduler.simulation.cluster.cluster import Cluster


def lost_volumes(cluster: Cluster, pod: Pod) -> tuple[str, ...]:
    """Those of an only replica or a StatefulSet's pod. Interchangeable replicas can keep only scratch data in one."""
    if not (pod.shape.volumes.data_dirs and pod.active) or pod.status.phase == "Pending":
        return ()
    if runs_to_completion(pod) or pod.is_machine or pod.fixed:  # the first is judged as lost work
        return ()
    has_own_data = pod.owned_by(STATEFUL_SET.kind) or health(cluster, pod).replicas <= 1
    return pod.shape.volumes.data_dirs if has_own_data else ()


def volumes_to_keep(cluster: Cluster, pod: Pod) -> list[str]:
    """The lost volumes, without those that the pod's annotations give up."""
    if EVICT in pod.annotations or pod.annotations.get(SAFE_TO_EVICT) == "true":
        return []
    given_up = [name.strip() for name in pod.annotations.get(SAFE_TO_EVICT_VOLUMES, "").split(",")]
    return [name for name in lost_volumes(cluster, pod) if name not in given_up]
