"""Placeholders: pods that hold spare room, and exist to be preempted. No other preemption is counted on."""

import re
from typing import NamedTuple

import numpy as np

from descheduler.model.pod import Pod
from descheduler.planning.placement.scheduler_queue import attempt_for
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Mask, some
from descheduler.simulation.cluster.services import services_of
from descheduler.simulation.scheduler import filters
from descheduler.simulation.scheduler.forecast import Forecast

# A queue's worker may have a low priority too, and nothing but a name tells the two apart.
_USUAL_NAMES = re.compile(r"\b(pause|placeholder|over-?provision|balloon|ballast|headroom|spare|capacity-?(res|buf))")
_SAMPLED_NODES = 100  # the scheduler looks at no fewer of the nodes on which it could preempt


class Preemption(NamedTuple):
    nodes: list[int]  # the scheduler takes one of these
    victims: tuple[Pod, ...]  # on the first


def is_placeholder(cluster: Cluster, pod: Pod) -> bool:
    """It ranks below every ordinary pod, is named as one, and shows no sign of serving or of keeping data."""
    shape, owner = pod.shape, pod.owner
    if pod.priority >= 0 or owner is None or not owner.type.makes_pods or pod.fixed or len(shape.images) != 1:
        return False
    has_data = pod.claims or shape.volumes.local_storage or shape.volumes.ephemeral
    if has_data or shape.has_readiness_probe or shape.host_ports or services_of(cluster, pod):
        return False
    names = " ".join((shape.images[0].rpartition("/")[2], cluster.workload(pod).name, shape.priority_class))
    return _USUAL_NAMES.search(names) is not None and not Budgets(cluster, pod)


def preemption_for(planning: PlanningState, pod: Pod, wanted: Mask, *, surge: bool) -> Preemption | None:
    """For a replacement that fits no node. None unless every victim is sure to be a placeholder on a wanted node."""
    cluster, profile = planning.cluster, planning.schedulers[pod.shape.scheduler]
    by_node: dict[int, list[Pod]] = {}
    for each in cluster.until_observed("placeholders", lambda: _placeholders(cluster)):
        # The scheduler also counts on the room of one that is terminating already.
        node = (cluster.terminating_on if each.terminating else cluster.where).item(each.slot)
        if each.priority < pod.priority and node != cluster.nowhere:
            by_node.setdefault(node, []).append(each)
    if not (by_node and pod.shape.preempts and profile.preempts):
        return None
    with cluster.journal.trial():
        cluster.vanish(each for pods in by_node.values() for each in pods)
        forecast = Forecast(attempt_for(planning, pod, surge=surge))
        if some(forecast.candidates & ~(wanted & forecast.certain)) or forecast.needs_own_room:
            return None
    nodes = [node for node in np.flatnonzero(forecast.candidates).tolist() if node in by_node]
    if not nodes or _may_take_others(planning, pod, max(each.priority for node in nodes for each in by_node[node])):
        return None
    victims = _victims(planning, pod, nodes[0], by_node[nodes[0]], surge=surge)
    return Preemption(nodes, victims) if victims else None


def _placeholders(cluster: Cluster) -> list[Pod]:
    return [pod for pod in cluster.pods if pod.priority < 0 and not pod.finished and is_placeholder(cluster, pod)]


def _may_take_others(planning: PlanningState, pod: Pod, highest: int) -> bool:
    """The scheduler prefers the victims of the lowest priority, among a sample of the nodes."""
    cluster = planning.cluster

    def find() -> list[Pod]:
        return [each for each in cluster.pods if each.priority < pod.priority and not is_placeholder(cluster, each)]

    possible = np.append(filters.feasible(attempt_for(planning, pod), filters.IGNORE_PODS), False)
    weaker = cluster.until_observed(("weaker than", pod.priority), find)
    others = [each for each in weaker if possible[cluster.where[each.slot]]]
    nodes = {cluster.where.item(each.slot) for each in others}
    return len(nodes) >= _SAMPLED_NODES or any(each.priority <= highest for each in others)


def _victims(planning: PlanningState, pod: Pod, node: int, there: list[Pod], *, surge: bool) -> tuple[Pod, ...]:
    """As the scheduler does, it spares one after another for as long as the pod fits: the highest and oldest first."""

    def fits_without(pods: list[Pod]) -> bool:
        with planning.cluster.journal.trial():
            planning.cluster.vanish(pods)
            return bool(filters.feasible(attempt_for(planning, pod, surge=surge))[node])

    victims = there if fits_without(there) else []
    for spared in sorted(victims, key=lambda each: (-each.priority, each.started or 0)):
        if fits_without(rest := [each for each in victims if each is not spared]):
            victims = rest
    return tuple(victims)
