"""Which pods of a workload are on their way to being available, so that waiting for them helps."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from descheduler.model.owners import DEPLOYMENT
from descheduler.model.pod import Pod
from descheduler.planning.workloads.health import STARTING_SECONDS, health, is_starting, replaced_at_once, replicas_of
from descheduler.planning.workloads.members import is_member
from descheduler.planning.workloads.pinning import why_pinned
from descheduler.simulation.cluster.cluster import Cluster

_STOP_SECONDS = 60  # past its grace period; a pod that is still there has a finalizer, or a node that has gone silent
_FIRST_STATUS_SECONDS = 3  # the kubelet sets Ready to False as it starts a pod, so a later change is a loss
_UNKNOWN_START = 10.0
_MAY_PASS = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")  # reasons for a container to wait
_LONG_LOOP = 6  # restarts; the kubelet's back-offs before them add up to STARTING_SECONDS


class Arrivals(NamedTuple):
    by_owner: Counter[str]  # pods that are starting, and those that their owner is about to make
    stuck: list[Pod]  # those that are not Ready, and not on their way either

    @property
    def total(self) -> int:
        return self.by_owner.total()


def arrivals_of(cluster: Cluster, pod: Pod, now: float, *, patience: float, unawaited: Container[str] = ()) -> Arrivals:
    """Of the pod's workload. One that is older than `patience`, and has not become Ready, is not counted on."""
    state = health(cluster, pod)
    if state.available(now) >= state.replicas and not state.rolling:
        return Arrivals(Counter(), [])
    siblings = [each for each in replicas_of(cluster, cluster.workload(pod)) if not each.released]
    coming, stuck = Counter[str](), list[Pod]()
    for other in (each for each in siblings if each.active):
        if other.uid in unawaited:
            stuck += [] if other.ready else [other]
        elif other.ready or other.is_in_traffic_stop(now):
            coming[_owner_name(other)] += not other.ready or is_starting(cluster, other, now)
        elif _is_on_its_way(cluster, other, now, patience) and not _is_of_a_stuck_rollout(cluster, other, pod):
            coming[_owner_name(other)] += 1
        else:
            stuck.append(other)
    missing = max(state.replicas - sum(state.by_owner.values()), 0)
    if state.ordered and stuck:
        first = min(map(_ordinal, stuck))
        missing = min(missing, first - sum(each.active and _ordinal(each) < first for each in siblings))
    missing -= sum(each.terminating and not (replaced_at_once(each) or is_stopping(each, now)) for each in siblings)
    if missing > 0 and not ((controller := cluster.snapshot.controller_of(pod)) and controller.create_failure):
        coming[_owner_name(pod)] += missing
    return Arrivals(coming, stuck)


def stuck_ahead_of(cluster: Cluster, pod: Pod, stuck: Iterable[Pod]) -> Pod | None:
    """An ordered StatefulSet recreates no pod while a lower ordinal is not Ready."""
    is_ordered = health(cluster, pod).ordered
    return next((each for each in stuck if is_ordered and _ordinal(each) < _ordinal(pod)), None)


def is_stopping(pod: Pod, now: float) -> bool:
    """It is terminating, and can be expected to go."""
    return pod.terminating and now < pod.grace_ends + _STOP_SECONDS


def is_recovering(cluster: Cluster, pod: Pod, now: float) -> bool:
    """A member that has not been Ready for a short while. It may be replaying its log, or joining the others again."""
    if pod.ready or not (pod.active and pod.node) or now - pod.unready_since >= STARTING_SECONDS:
        return False
    containers = pod.status.of_containers(init=True)
    is_hopeless = any(
        each.waiting not in _MAY_PASS or (each.waiting and each.restarts >= _LONG_LOOP) for each in containers
    )
    return not is_hopeless and is_member(cluster, pod)


def start_seconds(cluster: Cluster, pod: Pod) -> float:
    """How long the newest Ready pod of its workload took to start. A later change of Ready hides that."""
    ready = [(each.created, each.changed_at("Ready")) for each in cluster.siblings(pod) if each.ready]
    starts = [(created, at - created) for created, at in ready if at and 0 <= at - created < STARTING_SECONDS]
    return max(starts)[1] if starts else _UNKNOWN_START


def stop_seconds(cluster: Cluster, pod: Pod, now: float) -> float:
    """The least that a pod of its workload takes to stop, by its preStop sleep and by those that are stopping."""
    evicted_at = (each.changed_at("DisruptionTarget") for each in cluster.siblings(pod) if is_stopping(each, now))
    return max([pod.shape.longest_sleep, *(now - at for at in evicted_at if at)])


def _is_on_its_way(cluster: Cluster, pod: Pod, now: float, patience: float) -> bool:
    if is_recovering(cluster, pod, now):
        return True
    if not (is_starting(cluster, pod, now) and now < pod.created + patience):
        return False
    has_crashed = any(container.restarts for container in pod.status.of_containers())
    began = max(pod.created, pod.changed_at("PodScheduled") or 0, pod.started or 0)
    was_ready = (pod.changed_at("Ready") or 0) > began + _FIRST_STATUS_SECONDS
    return not (has_crashed or was_ready or (pod.unschedulable and why_pinned(cluster, pod)))


def _is_of_a_stuck_rollout(cluster: Cluster, new: Pod, old: Pod) -> bool:
    workload = cluster.workload(old)
    deployment = cluster.snapshot.deployments.get((old.namespace, workload.name))
    has_stalled = workload.kind == DEPLOYMENT.kind and deployment is not None and deployment.stalled
    return _owner_name(new) != _owner_name(old) and (has_stalled or new.unschedulable)


def _ordinal(pod: Pod) -> int:
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _owner_name(pod: Pod) -> str:
    return pod.owner.name if pod.owner else ""
