"""How a workload is doing, and how many pods it can spare at once."""

from bisect import bisect_right
from functools import partial

from msgspec import Struct

from descheduler.model.owners import DEPLOYMENT, JOB, REPLICA_SET, REPLICATING_KINDS
from descheduler.model.pod import GONE, Pod
from descheduler.model.snapshot import Controller
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

STARTING_SECONDS = 600  # a Deployment's default progress deadline
_STARTING_UP = ("", "ContainerCreating", "PodInitializing")  # any other reason for a container to wait is a fault


class Health(Struct, frozen=True, gc=False):
    """A workload as observed. A pod that a surge has released is no longer one of its pods."""

    replicas: int
    ready: int
    by_owner: dict[str, int]  # active pods
    rolling: bool
    ordered: bool
    pending: bool  # one of its pods waits for a node
    last_upset: float  # when the last of its unready pods became so; infinite while one is terminating or missing
    surging: bool
    has_tasks: bool  # pods that run once, and are none of its replicas
    min_ready_seconds: int
    unhurried_min_ready_seconds: int  # the same, unless a drain is short of time
    available_from: tuple[float, ...]  # of each Ready pod in rising order, if there is a minReadySeconds

    def available(self, now: float) -> int:
        """The pods that have been Ready for minReadySeconds."""
        return bisect_right(self.available_from, now) if self.available_from else self.ready

    def is_warming(self, now: float) -> bool:
        """One of its pods is Ready, and not yet available."""
        return self.available(now) < self.ready

    def is_long_broken(self, now: float) -> bool:
        """Each pod that it lacks has had the time to recover."""
        return not self.is_warming(now) and now - self.last_upset > STARTING_SECONDS


def replaced_at_once(pod: Pod) -> bool:
    """Whether the replacement is scheduled while the old pod still terminates."""
    return (owner := pod.owner) is not None and owner.type.replaces_at_once


def health(cluster: Cluster, pod: Pod) -> Health:
    """Of the pod's workload, as observed: planned evictions do not change it."""
    workload = cluster.workload(pod)
    return cluster.observed.get(workload) or health_of(cluster, workload)


def health_of(cluster: Cluster, workload: Workload) -> Health:
    found: Health | None = cluster.observed.get(workload)
    if found is None:
        found = cluster.observed[workload] = _health(cluster, workload)
    return found


def replicas_of(cluster: Cluster, workload: Workload) -> list[Pod]:
    """Its pods, without those that run once beside others that serve, as Flink's task managers do."""
    everyone = cluster.index.workloads.get(workload, ())
    if serving := [pod for pod in everyone if pod.shape.restart_policy == "Always" and pod.status is not GONE]:
        return serving
    pods = [pod for pod in everyone if pod.status is not GONE]
    return [pod for pod in pods if not pod.owned_by(DEPLOYMENT.kind)] if workload.kind == DEPLOYMENT.kind else pods


def trouble_of(pod: Pod) -> str:
    """What is wrong with the pod's containers, in the kubelet's words."""
    if pod.status.phase == "Failed":
        return pod.status.reason or "Failed"
    containers = pod.status.of_containers(init=True)
    for container in containers:
        if container.waiting not in _STARTING_UP:
            return container.waiting
    for container in containers:
        if container.exit_code:
            return container.terminated or "Error"
    return ""


def is_starting(cluster: Cluster, pod: Pod, now: float) -> bool:
    """It is on its way to being available, and an eviction would send it back to the start."""
    if pod.ready:
        seconds = health(cluster, pod).min_ready_seconds
        return seconds > 0 and now < (pod.changed_at("Ready") or 0) + seconds
    return pod.active and now - pod.created < STARTING_SECONDS and not trouble_of(pod)


def _health(cluster: Cluster, workload: Workload) -> Health:
    active: list[Pod] = []
    leaving: list[Pod] = []
    by_owner: dict[str, int] = {}
    surging = False
    everyone, pods = cluster.index.workloads.get(workload, ()), replicas_of(cluster, workload)
    for pod in pods:
        if pod.annotations and pod.released:
            surging = surging or pod.active
        elif pod.active:
            active.append(pod)
            if owner := pod.owner:
                by_owner[owner.name] = by_owner.get(owner.name, 0) + 1
        elif pod.node and not pod.finished:
            leaving.append(pod)
    controllers = cluster.from_kinds(REPLICATING_KINDS, "controllers", partial(_controllers, cluster)).get(workload, ())
    wanted = {c.name: c.replicas for c in controllers if c.replicas}
    unreplaced = [pod for pod in leaving if not replaced_at_once(pod) and workload.kind != JOB.kind]
    unready = [pod for pod in active if not pod.status.ready]
    replicas = sum(wanted.values()) or len(active) + len(unreplaced)
    min_ready, rolling, ordered = cluster.min_ready_floor, len(wanted.keys() | by_owner.keys()) > 1, False
    for controller in controllers:
        min_ready = max(min_ready, controller.min_ready_seconds)
        rolling, ordered = rolling or controller.rolling, ordered or controller.ordered
    unhurried = min_ready
    if workload in cluster.paces and not cluster.paces[workload].floor:
        min_ready = 0
    warming = [pod for pod in active if pod.status.ready] if min_ready else []
    incomplete = bool(leaving) or len(active) < replicas or any(pod.traffic_stopped for pod in unready)
    return Health(
        replicas=replicas,
        ready=len(active) - len(unready),
        by_owner=by_owner,
        rolling=rolling,
        ordered=ordered,
        pending=any(not pod.node for pod in unready),
        last_upset=float("inf") if incomplete else max([pod.unready_since for pod in unready], default=0),
        surging=surging,
        has_tasks=len(pods) < len(everyone) and any(pod.active for pod in set(everyone).difference(pods)),
        min_ready_seconds=min_ready,
        unhurried_min_ready_seconds=unhurried,
        available_from=tuple(sorted([(pod.changed_at("Ready") or 0) + min_ready for pod in warming])),
    )


def _controllers(cluster: Cluster) -> dict[Workload, list[Controller]]:
    grouped: dict[Workload, list[Controller]] = {}
    for controller in cluster.snapshot.controllers.values():
        if controller.replicas != 0 and controller.type.has_replicas:
            top = controller.parent if controller.type is REPLICA_SET and controller.parent else controller
            grouped.setdefault(Workload(controller.namespace, top.kind, top.name), []).append(controller)
    return grouped


def spare(state: Health, *, allowance: int, floor: int, urgent: bool, of_members: bool, now: float) -> int:
    """Available pods that one wave may take. `floor` of them always stay, and one does if there are two replicas."""
    available = state.available(now)
    unavailable = max(state.replicas - available, 0)
    room = allowance - unavailable
    if state.ordered:  # it recreates no pod while a lower ordinal is down
        room = min(room, 1 - unavailable)
    elif urgent and state.rolling and not of_members:  # a second member may be the end of their quorum
        room = 1
    elif urgent and room == 0 and state.is_long_broken(now):
        room = 1  # one replica that has long been broken must not block a hard rule for ever
    if state.replicas > 1:
        floor = max(floor, 1)
    return min(room, available - max(floor, 0))
