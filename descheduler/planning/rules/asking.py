"""When a drain asks for an eviction that a budget will refuse. Only a real request starts some operators' moves."""

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Budget
from descheduler.planning.rules.drain_pacing import arrivals_for
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.operators import Manager, manager_of, pods_under

_UNSEEN = Manager("")  # nothing shows that there is one, so nothing is expected of it


def operator_to_ask(planning: PlanningState, pod: Pod, spent: Budget) -> Manager | None:
    manager = manager_of(planning.cluster, pod, spent)
    if (manager is None or not manager.action) and not planning.rules.asks_any_budget:
        return None
    return None if planning.once(spent, lambda: _will_refill(planning, spent)) else manager or _UNSEEN


def _will_refill(planning: PlanningState, budget: Budget) -> bool:
    """It only waits for a pod, or for its own status. The move is then made in the usual way."""
    cluster = planning.cluster
    pods = pods_under(cluster, budget)
    if budget.healthy < sum(pod.ready for pod in pods):
        return True
    if any(pod.key in planning.stops.pods or pod.released for pod in pods):
        return True
    return any(arrivals_for(planning, pod).total for pod in {cluster.workload(pod): pod for pod in pods}.values())
