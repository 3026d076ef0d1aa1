"""Which pods of a workload are on their way to being available, so that waiting for them helps."""

from collections import Counter
from typing import NamedTuple

from descheduler.model.owners import DEPLOYMENT
from descheduler.model.pod import Pod
from descheduler.planning.workloads.health import STARTING_SECONDS, health, is_starting, replaced_at_once
from descheduler.simulation.cluster.cluster import Cluster

_STOP_SECONDS = 60  # past its grace period; a pod that is still there has a finalizer, or a node that has gone silent
_UNKNOWN_START = 10.0


class Arrivals(NamedTuple):
    by_owner: Counter[str]  # pods that are starting, and those that their owner is about to make
    is_stuck: bool  # another pod is not Ready, and not on its way either

    @property
    def total(self) -> int:
        return self.by_owner.total()


def arrivals_of(cluster: Cluster, pod: Pod, now: float, *, patience: float) -> Arrivals:
    """Of the pod's workload. One that is older than `patience`, and has not become Ready, is not counted on."""
    workload, state = cluster.workload(pod), health(cluster, pod)
    if state.available(now) >= state.replicas and not state.rolling:
        return Arrivals(Counter(), is_stuck=False)
    deployment = cluster.snapshot.deployments.get((pod.namespace, workload.name))
    has_stalled = workload.kind == DEPLOYMENT.kind and deployment is not None and deployment.stalled
    own, coming, is_stuck, is_refused = _owner_name(pod), Counter[str](), False, False
    for other in (each for each in cluster.siblings(pod) if not each.released):
        if other.terminating:
            is_refused |= not replaced_at_once(other) and not is_stopping(other, now)
        elif other.finished:
            continue
        elif other.ready or other.is_in_traffic_stop(now):
            coming[_owner_name(other)] += not other.ready or is_starting(cluster, other, now)
        elif _is_on_its_way(cluster, other, now, patience) and (
            _owner_name(other) == own or not (has_stalled or other.unschedulable)
        ):
            coming[_owner_name(other)] += 1
        else:
            is_stuck = True
    controller = cluster.snapshot.controller_of(pod)
    if not (is_refused or (controller and controller.create_failure) or (state.ordered and is_stuck)):
        coming[own] += max(state.replicas - sum(state.by_owner.values()), 0)
    return Arrivals(coming, is_stuck=is_stuck)


def is_stopping(pod: Pod, now: float) -> bool:
    """It is terminating, and can be expected to go."""
    return pod.terminating and now < pod.grace_ends + _STOP_SECONDS


def start_seconds(cluster: Cluster, pod: Pod) -> float:
    """How long the newest Ready pod of its workload took to start. A later change of Ready hides that."""
    ready = [(each.created, each.changed_at("Ready")) for each in cluster.siblings(pod) if each.ready]
    starts = [(created, at - created) for created, at in ready if at and 0 <= at - created < STARTING_SECONDS]
    return max(starts)[1] if starts else _UNKNOWN_START


def _is_on_its_way(cluster: Cluster, pod: Pod, now: float, patience: float) -> bool:
    has_crashed = any(container.restarts for container in pod.status.of_containers())
    return is_starting(cluster, pod, now) and now < pod.created + patience and not has_crashed


def _owner_name(pod: Pod) -> str:
    return pod.owner.name if pod.owner else ""
