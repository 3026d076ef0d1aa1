"""What an eviction draws on. Moves that share an account must see one another's effect."""

from collections.abc import Hashable
from dataclasses import dataclass

from descheduler.execution.cache import ClusterCache
from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.systems import systems_of
from descheduler.simulation.cluster.services import services_of


@dataclass(frozen=True)
class Departures:
    """The account of a node that pods are leaving."""

    node: str


@dataclass(frozen=True)
class _Endpoints:
    """The account of a Service, which may select the pods of several workloads."""

    namespace: str
    service: str


def accounts_of(cache: ClusterCache, move: PlannedMove) -> list[Hashable]:
    accounts = accounts_of_pod(cache, move.pod)
    return [*accounts, move.group] if move.group else accounts


def accounts_of_pod(cache: ClusterCache, known: Pod) -> list[Hashable]:
    cluster, pod = cache.cluster(), cache.latest(known)
    accounts: list[Hashable] = [cluster.workload(pod)]
    accounts += [(budget.namespace, budget.name) for budget in Budgets(cluster, pod)]
    if pod.ready_unless_stopped:
        accounts += [_Endpoints(pod.namespace, service.name) for service in services_of(cluster, pod)]
    if cluster.pace(pod).turns:
        accounts += [system.name for system in systems_of(cluster, pod)]
    if cluster.snapshot.quotas.get(pod.namespace):
        accounts.append(pod.namespace)
    return accounts
