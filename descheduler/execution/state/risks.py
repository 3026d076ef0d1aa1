"""What a later run must know of an eviction, even if this one is killed right after it."""

from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove
from descheduler.planning.workloads.owners import may_be_replaced, newest_pod_time
from descheduler.simulation.cluster.cluster import Cluster


class Risks(NamedTuple):
    workload: str
    down_since: float | None  # it is left with no available pod
    newest_pod: float | None  # its owner cannot be read, so only a pod that is newer than this shows a replacement


def risks_of(cluster: Cluster, planned: PlannedMove, now: float) -> Risks | None:
    pod, workload = planned.pod, cluster.workload(planned.pod)
    if planned.surge or pod.owner is None:  # a pod without an owner never comes back, so it is not waited for
        return None
    unreplaced = unreplaced_risk(cluster, pod) if pod.ready_unless_stopped else None
    if not planned.downtime:
        return unreplaced
    return Risks(str(workload), down_since=round(now), newest_pod=unreplaced.newest_pod if unreplaced else None)


def unreplaced_risk(cluster: Cluster, pod: Pod) -> Risks | None:
    was_read = pod.owner is not None and pod.owner.type.readable and pod.owner.kind in cluster.snapshot.kinds
    if was_read or pod.fixed or pod.is_machine or not may_be_replaced(cluster, pod):
        return None
    workload = cluster.workload(pod)
    return Risks(str(workload), down_since=None, newest_pod=newest_pod_time(cluster, workload))
