"""The workloads of a whole cluster whose Ready proves too little, whether or not a plan moves them today."""

from descheduler.analysis.readiness import Caveat, Caveats, is_probed
from descheduler.model.pod import Pod
from descheduler.planning.rules.surge import surge_obstacle
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.costs import means_downtime


def caveats_of_cluster(planning: PlanningState) -> list[Caveat]:
    """Ask before planning, which changes the cluster."""
    caveats = Caveats(planning.cluster.snapshot)
    for workload, pods in planning.cluster.index.workloads.items():
        last: Pod | None = None
        for pod in pods:
            if last and pod.shape is last.shape and pod.labels is last.labels:  # replicas are neighbours
                continue
            if pod.ready and not pod.fixed:
                caveats.add(workload, pod, awaited=not is_probed(pod) and _would_surge(planning, pod))
                last = pod
    return caveats.found()


def _would_surge(planning: PlanningState, pod: Pod) -> bool:
    """Under the advised `surge: WhenNeeded`."""
    cluster = planning.cluster
    is_needed = means_downtime(cluster, pod, planning.now) or Budgets(cluster, pod).needs_an_extra_pod()
    return is_needed and not surge_obstacle(planning, pod)
