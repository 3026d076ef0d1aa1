"""Budgets that an operator manages. Such a budget guards data, and the operator lifts it when that is safe."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Budget
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.members import custom_owner, is_member
from descheduler.planning.workloads.owners import is_node_agent
from descheduler.planning.workloads.products import OPERATORS, Lifts, Operator
from descheduler.simulation.cluster.cluster import Cluster

_UNKNOWN_ACTION = "may lift it or move the pod, after a cordon or an eviction request"


class Manager(NamedTuple):
    """Of one budget, and what it does for one pod that the budget keeps."""

    name: str
    action: str = ""  # none: waiting for it is of no use
    is_expected: bool = False  # it is known to do that in such a cluster
    is_guess: bool = False  # the budget may as well be its user's own
    successor: Pod | None = None  # the standby that it gives the pod's role to

    def __str__(self) -> str:
        return f"{self.name} {'probably ' * self.is_guess}manages it" + (f", and {self.action}" if self.action else "")


def manager_of(cluster: Cluster, pod: Pod, budget: Budget) -> Manager | None:
    owner = custom_owner(cluster.snapshot, pod)
    for known in OPERATORS:
        if owner and owner.group == known.owner_group and fnmatchcase(budget.name, known.budget):
            return _known(cluster, pod, budget, known)
    if budget.manager:
        return Manager(budget.manager, _UNKNOWN_ACTION)
    is_agent = is_node_agent(cluster, pod)
    may_act = is_agent or (is_member(cluster, pod) and health(cluster, pod).replicas > 1)
    # Many operators leave their budgets without an owner. A user seldom writes one of the kinds below.
    if not may_act or budget.is_applied or budget.desired < budget.healthy:
        return None
    selected = pods_under(cluster, budget)
    never_allows = budget.never or budget.desired >= max(len(selected), health(cluster, pod).replicas)
    is_for_a_role = selected == [pod] and budget.desired == 1 and health(cluster, pod).ready > 1
    if owner and (never_allows or is_agent):
        return Manager(f"the operator of {owner.kind} {owner.name}", _UNKNOWN_ACTION, is_guess=not is_agent)
    return Manager("an operator", "may give its role to another member", is_guess=True) if is_for_a_role else None


def pods_under(cluster: Cluster, budget: Budget) -> list[Pod]:
    """Without those that have finished."""
    space, selector = budget.namespace, budget.selector
    key = ("unfinished pods", space, selector)
    return cluster.until_observed(key, lambda: [pod for pod in cluster.selected(space, selector) if not pod.finished])


def has_an_operator(cluster: Cluster, pod: Pod) -> bool:
    """One that may move the pod itself, after it has refused the eviction. Only a member is worth that."""
    return is_member(cluster, pod) and custom_owner(cluster.snapshot, pod) is not None


def _known(cluster: Cluster, pod: Pod, budget: Budget, known: Operator) -> Manager:
    if known.lifts is Lifts.IF_STANDBY:
        nodes = cluster.snapshot.nodes
        others = [each for each in cluster.siblings(pod) if each.active and each is not pod]
        elsewhere = (each for each in others if each.ready and each.node in nodes and each.node != pod.node)
        standby = next((each for each in elsewhere if not nodes[each.node].cordoned), None)
        return Manager(known.name, known.action if others else "", standby is not None, successor=standby)
    if known.lifts is Lifts.IF_SAME_NODE:
        pods = pods_under(cluster, budget)
        away = (each for each in pods if not each.ready or cluster.where[each.slot] != cluster.home(each))
        return Manager(known.name, known.action, all(each.node in ("", pod.node) for each in away))
    return Manager(known.name, known.action, known.lifts is Lifts.AFTER_CORDON)
