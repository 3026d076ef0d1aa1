"""What the loss of a pod costs its workload."""

from enum import IntEnum

from descheduler.model.owners import JOB
from descheduler.model.pod import Pod
from descheduler.planning.workloads.endpoints import sole_service
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.host_data import claims_host_volume
from descheduler.planning.workloads.machines import migrates_live
from descheduler.planning.workloads.members import is_member
from descheduler.planning.workloads.peers import has_available_peer
from descheduler.planning.workloads.systems import groups_of
from descheduler.simulation.cluster.cluster import Cluster


class Cost(IntEnum):
    """From low to high. Among pods that mend a fault equally, the cheapest goes."""

    NOTHING = 0  # it is not serving anyway
    SPARE = 1  # other replicas serve meanwhile, or it does itself, in a surge
    LOCAL_DATA = 2  # what its emptyDir, hostPath or local volume holds stays behind
    PROGRESS = 3  # a Job starts its work again
    DOWNTIME = 4


def runs_to_completion(pod: Pod) -> bool:
    return pod.shape.restart_policy != "Always" or pod.owned_by(JOB.kind)


def loses_work(pod: Pod) -> bool:
    """Whether it is on its way to completion, and a replacement would have to begin again."""
    return runs_to_completion(pod) and pod.active and pod.status.phase != "Pending" and not pod.is_machine


def means_downtime(cluster: Cluster, pod: Pod, now: float) -> bool:
    """Whether evicting the pod, without a surge, leaves its workload or a Service with no pod that serves."""
    if not pod.ready:
        return False
    if pod.annotations and pod.is_machine:
        return not migrates_live(cluster, pod)
    return is_last_available(cluster, pod, now) or bool(sole_service(cluster, pod))


def is_last_available(cluster: Cluster, pod: Pod, now: float) -> bool:
    if groups := groups_of(cluster, pod):
        return groups.whole == {groups.part_of(cluster, pod)}
    return is_last_of_workload(cluster, pod, now) and not has_available_peer(cluster, pod, now)


def is_last_of_workload(cluster: Cluster, pod: Pod, now: float) -> bool:
    return health(cluster, pod).available(now) <= 1 and not is_task(cluster, pod)


def is_task(cluster: Cluster, pod: Pod) -> bool:
    """It is no replica, whatever other pods its owner has."""
    return runs_to_completion(pod) and not is_member(cluster, pod)


def cost_of(cluster: Cluster, pod: Pod, *, downtime: bool) -> Cost:
    if downtime:
        return Cost.DOWNTIME
    if pod.owned_by(JOB.kind) and pod.active:
        return Cost.PROGRESS
    if not pod.ready:
        return Cost.NOTHING
    if pod.shape.restart_policy != "Always" and not pod.is_machine:
        return Cost.PROGRESS
    return (
        Cost.LOCAL_DATA if pod.shape.volumes.local_storage or claims_host_volume(cluster.snapshot, pod) else Cost.SPARE
    )
