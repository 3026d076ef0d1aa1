"""How a workload is doing, and how many pods it can spare at once."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Controller
from descheduler.simulation.cluster import Cluster
from descheduler.simulation.pods import Workload

STARTING_SECONDS = 600  # a Deployment's default progress deadline
_REPLACE_AT_ONCE = ("ReplicaSet", "ReplicationController")


class Health(NamedTuple):
    replicas: int
    ready: int
    by_owner: dict[str, int]  # active pods
    rolling: bool
    ordered: bool
    pending: bool  # one of its pods waits for a node
    last_upset: float  # when its newest unready pod was made; infinite while one is terminating


def replaced_at_once(pod: Pod) -> bool:
    """Whether the replacement is scheduled while the old pod still terminates."""
    return pod.owner is not None and pod.owner.kind in _REPLACE_AT_ONCE


def health(cluster: Cluster, pod: Pod) -> Health:
    """Of the pod's workload, as observed: planned evictions do not change it."""
    workload = cluster.workload(pod)
    if workload not in cluster.observed:
        cluster.observed[workload] = _health(cluster, workload)
    found: Health = cluster.observed[workload]
    return found


def _health(cluster: Cluster, workload: Workload) -> Health:
    pods = cluster.index.workloads.get(workload, [])
    active = [pod for pod in pods if pod.active]
    by_owner = Counter(pod.owner.name for pod in active if pod.owner)
    controllers = cluster.cached("controllers", partial(_controllers, cluster)).get(workload, [])
    wanted = {c.name: c.replicas for c in controllers if c.replicas}
    leaving = [pod for pod in pods if pod.terminating and not pod.finished and pod.node]
    unreplaced = sum(not replaced_at_once(pod) for pod in leaving) if workload.kind != "Job" else 0
    unready = [pod for pod in active if not pod.status.ready]
    return Health(
        replicas=sum(wanted.values()) or len(active) + unreplaced,
        ready=len(active) - len(unready),
        by_owner=by_owner,
        rolling=len(wanted.keys() | by_owner.keys()) > 1 or any(c.rolling for c in controllers),
        ordered=any(c.ordered for c in controllers),
        pending=any(not pod.node for pod in unready),
        last_upset=float("inf") if leaving else max((pod.created for pod in unready), default=0),
    )


def _controllers(cluster: Cluster) -> dict[Workload, list[Controller]]:
    grouped: dict[Workload, list[Controller]] = {}
    for controller in cluster.snapshot.controllers.values():
        if controller.replicas != 0:
            top = controller.parent if controller.kind == "ReplicaSet" and controller.parent else controller
            grouped.setdefault(Workload(controller.namespace, top.kind, top.name), []).append(controller)
    return grouped


def spare(state: Health, allowance: int, floor: int, *, urgent: bool, now: float) -> int:
    """Ready pods that one wave may take. `floor` of them always stay, and one does if there are two replicas."""
    unavailable = max(state.replicas - state.ready, 0)
    room = allowance - unavailable
    if state.ordered:  # it recreates no pod while a lower ordinal is down
        room = min(room, 1 - unavailable)
    elif urgent and state.rolling:
        room = 1
    elif urgent and room == 0 and now - state.last_upset > STARTING_SECONDS:
        room = 1  # one replica that has long been broken must not block a hard rule for ever
    if state.replicas > 1:
        floor = max(floor, 1)
    return min(room, state.ready - max(floor, 0))
