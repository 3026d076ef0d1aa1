"""The disruptions that an autoscaler is about to use. Both read the budgets before they send an eviction."""

from collections import Counter

import numpy as np

from descheduler.model.node import TO_BE_DELETED, Node
from descheduler.model.snapshot import Budget
from descheduler.planning.disruptions import Disruption, mends_hard_rule
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets
from descheduler.simulation.cluster.cluster import Cluster

_STARTING_SECONDS = 8  # cluster-autoscaler reads them 5 s after its taint, and gives the drain up if one is spent


def kept_for_autoscaler(planning: PlanningState, disruption: Disruption, budget: Budget) -> int:
    """How many of the budget's disruptions the move must leave."""
    cluster = planning.cluster
    if not cluster.nodes.doomed.any():
        return 0
    by_node = cluster.until_observed("budgets on doomed nodes", lambda: _pods_on_doomed_nodes(cluster))
    found = by_node.get((budget.namespace, budget.name), Counter())
    others = [(cluster.snapshot.nodes[name], pods) for name, pods in found.items() if name != disruption.pod.node]
    if planning.rules.must_leave:
        return int(any(_is_starting_its_drain(node, planning.now) for node, _ in others))
    return sum(pods for node, pods in others if node.drained_by or not mends_hard_rule(disruption))


def _pods_on_doomed_nodes(cluster: Cluster) -> dict[tuple[str, str], Counter[str]]:
    """For each budget, its Ready pods by node."""
    found: dict[tuple[str, str], Counter[str]] = {}
    for node in np.flatnonzero(cluster.nodes.doomed).tolist():
        for pod in cluster.pods_on(node):
            for budget in Budgets(cluster, pod) if pod.ready and not pod.fixed else ():
                found.setdefault((budget.namespace, budget.name), Counter())[pod.node] += 1
    return found


def _is_starting_its_drain(node: Node, now: float) -> bool:
    since = (taint.value for taint in node.taints if taint.key == TO_BE_DELETED)
    return any(value.isdecimal() and abs(now - float(value)) < _STARTING_SECONDS for value in since)
