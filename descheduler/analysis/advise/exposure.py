"""What a plain kubectl drain of any one node would take down, and what would block it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Budget
from descheduler.planning.workloads.budgets import Budgets, stays_spent
from descheduler.planning.workloads.costs import is_task
from descheduler.planning.workloads.endpoints import Endpoints, endpoints_of
from descheduler.planning.workloads.health import health, is_starting
from descheduler.planning.workloads.machines import migrates_live
from descheduler.planning.workloads.members import is_member
from descheduler.planning.workloads.operators import manager_of
from descheduler.planning.workloads.owners import is_node_agent
from descheduler.planning.workloads.peers import has_available_peer
from descheduler.planning.workloads.systems import groups_of
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

Replicas = list[Pod]  # of one workload and with the same labels, so that their budgets and Services are the same


class Exposure(NamedTuple):
    """One pod stands for all the replicas that are like it."""

    down: dict[Workload, list[Pod]]
    blocking: dict[Workload, list[Pod]]


def exposure_of(cluster: Cluster, now: float) -> Exposure:
    found = Exposure(defaultdict(list), defaultdict(list))
    others: list[Replicas] = []  # their workload stays up, but one of their Services may not
    budgeted = {budget.namespace for budget in cluster.snapshot.budgets.values()}
    under_budgets: list[Replicas] = []
    for workload, pods in cluster.index.workloads.items():
        groups = _alike(cluster, pods)
        if workload.namespace in budgeted:
            under_budgets += groups
        if pods[0].fixed:  # a drain leaves these alone, though they count in a budget
            continue
        serving = [ready for group in groups if (ready := [pod for pod in group if pod.ready and pod.node])]
        if _goes_down(cluster, serving, now):
            found.down[workload] += [group[0] for group in serving]
        elif workload.namespace in cluster.snapshot.services:
            others += serving
    for pod in _last_endpoints(cluster, others):
        found.down[cluster.workload(pod)].append(pod)
    for pod in _kept_for_good(cluster, under_budgets):
        found.blocking[cluster.workload(pod)].append(pod)
    return found


def _last_endpoints(cluster: Cluster, serving: list[Replicas]) -> Iterator[Pod]:
    endpoints: dict[tuple[Endpoints, str], list[Replicas]] = defaultdict(list)  # by Service and node
    for group in filter(_is_on_one_node, serving):
        for service in endpoints_of(cluster, group[0]):
            endpoints[service, group[0].node].append(group)
    for (service, _), groups in endpoints.items():
        if sum(map(len, groups)) >= service.ready and _may_go_at_once(cluster, groups):
            yield from (group[0] for group in groups)


def _alike(cluster: Cluster, pods: list[Pod]) -> list[Replicas]:
    """Without the machines that answer an eviction with a live migration, and the pods that are leaving anyway."""
    groups: dict[int, Replicas] = {}
    for pod in pods:
        if pod.active and not (pod.annotations and (pod.released or migrates_live(cluster, pod))):
            groups.setdefault(id(pod.labels), []).append(pod)  # replicas share their labels
    return list(groups.values())


def _is_on_one_node(pods: list[Pod]) -> bool:
    return pods[0].node == pods[-1].node and len({pod.node for pod in pods}) == 1


def _goes_down(cluster: Cluster, serving: list[Replicas], now: float) -> bool:
    if not (serving := [group for group in serving if group[0].is_machine or not is_task(cluster, group[0])]):
        return False
    pod = serving[0][0]
    if groups := groups_of(cluster, pod):
        return cluster.until_observed((groups.name, "exposed"), groups.has_all_groups_on_a_node)
    if health(cluster, pod).is_warming(now):
        available = [[each for each in group if not is_starting(cluster, each, now)] for group in serving]
        serving = list(filter(None, available)) or serving
    if not (_is_on_one_node([each for group in serving for each in group]) and _may_go_at_once(cluster, serving)):
        return False
    return not (is_node_agent(cluster, pod) or has_available_peer(cluster, pod, now))


def _may_go_at_once(cluster: Cluster, groups: list[Replicas]) -> bool:
    """Whether their budgets let the last one go before a replacement of the first is Ready."""
    asked: dict[str, int] = {}
    for group in groups:
        budgets = Budgets(cluster, group[0])
        for budget in budgets:
            asked[budget.name] = asked.get(budget.name, 0) + len(group)
            if len(budgets) > 1 or asked[budget.name] > budgets.spare(budget):
                return False
    return True


def _kept_for_good(cluster: Cluster, groups: list[Replicas]) -> Iterator[Pod]:
    """The pods whose eviction would be refused however long the drain waited."""
    spent: dict[Budget, list[Pod]] = defaultdict(list)
    for group in groups:
        budgets = Budgets(cluster, group[0])
        if len(budgets) > 1:
            yield from [pod for pod in group if _is_put_to_budgets(pod)][:1]
        for budget in budgets:
            if not budgets.spare(budget):
                spent[budget] += group
    for budget, pods in spent.items():
        if stays_spent(cluster, budget, pods):
            kept = (pod for pod in pods if _is_put_to_budgets(pod) and Budgets(cluster, pod).charges(budget))
            alike = {(cluster.workload(pod), id(pod.labels), pod.ready): pod for pod in kept}
            yield from (pod for pod in alike.values() if not _is_left_to_operator(cluster, pod, budget))


def _is_left_to_operator(cluster: Cluster, pod: Pod, budget: Budget) -> bool:
    """It may lift the budget, unless nothing could take the pod's place."""
    manager = manager_of(cluster, pod, budget)
    if manager is None or manager.is_guess or not manager.action:
        return False
    has_others = health(cluster, pod).replicas > 1 or budget.healthy > 1
    return manager.is_expected or (has_others and is_member(cluster, pod)) or is_node_agent(cluster, pod)


def _is_put_to_budgets(pod: Pod) -> bool:
    return bool(pod.node) and pod.active and pod.status.phase != "Pending" and not pod.fixed
