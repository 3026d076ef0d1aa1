"""Whether the old pod of a surge can be evicted."""

from descheduler.execution.moves.undo import deployment_of
from descheduler.model.pod import Pod
from descheduler.model.surge import SurgeMark
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.health import health
from descheduler.simulation.cluster.cluster import Cluster


def eviction_obstacle(cluster: Cluster, old: Pod, mark: SurgeMark, stops: Stops, now: float, *, unserved: str) -> str:
    """What the eviction must wait for, or "". `unserved` is a Service that does not send to the replacement yet."""
    if old.finished:
        return ""
    needed = _pods_needed(cluster, old, mark)
    if lacks_pods(cluster, old, mark, now):
        return f"{needed} other pod(s) to be available"
    if needed and "Service" not in cluster.snapshot.kinds:
        return "the permission to list Services"
    if needed and unserved:
        return f"the Service {unserved} to send traffic to another pod"
    budgets = Budgets(cluster, old, stops)
    why = budgets.against_any_eviction() or budgets.against_losing_a_pod()
    return why and f"its eviction to be allowed ({why})"


def lacks_pods(cluster: Cluster, old: Pod, mark: SurgeMark, now: float) -> bool:
    """The pods of a deleted node stay Ready until the pod collector comes, about a minute later."""
    others = (pod for pod in cluster.siblings(old) if pod.ready and not pod.released)
    without_node = sum(pod.node not in cluster.snapshot.nodes for pod in others)
    return max(health(cluster, old).available(now) - without_node, 0) < _pods_needed(cluster, old, mark)


def _pods_needed(cluster: Cluster, old: Pod, mark: SurgeMark) -> int:
    """Whichever pod we took for the replacement, the workload must not end up with fewer than it had."""
    if not cluster.pace(old).surge:
        return 0
    needed = max(mark.available, 1) if old.ready_unless_stopped else 1
    deployment = deployment_of(cluster.snapshot, old, mark)
    return min(needed, deployment.replicas) if deployment else needed
