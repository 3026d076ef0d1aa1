"""When a drain asks for an eviction that a budget will refuse. Only a real request starts some operators' moves."""

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Budget
from descheduler.planning.rules.drain_pacing import arrivals_for
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.operators import Manager, manager_of


def operator_to_ask(planning: PlanningState, pod: Pod, budgets: Budgets, spent: Budget) -> Manager | None:
    """Not while the budget only waits for a pod, or for its own status. The move is then made in the usual way."""
    cluster, manager = planning.cluster, manager_of(planning.cluster, pod, spent)
    if manager is None or not manager.action:
        return None
    pods = [each for each in budgets.pods() if not each.finished]
    is_lagging = spent.healthy < sum(each.ready for each in pods)
    is_stopping = any(each.key in planning.stops.pods or each.released for each in pods)
    workloads = {cluster.workload(each): each for each in pods}
    is_arriving = any(arrivals_for(planning, each).total for each in workloads.values())
    return None if is_lagging or is_stopping or is_arriving else manager
