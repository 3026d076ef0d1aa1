"""Whether a pod may go although nothing serves in its place."""

from descheduler.model.duration import format_time
from descheduler.planning.disruptions import Disruption, Move, is_allowed
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Remedy
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.costs import is_last_available
from descheduler.planning.workloads.machines import why_no_migration
from descheduler.planning.workloads.systems import groups_of


def against_downtime(planning: PlanningState, disruption: Disruption, *, service: str) -> Refusal | None:
    """`service` is one that would lose its last ready endpoint, if there is any."""
    cluster, pod, pacing = planning.cluster, disruption.pod, planning.settings.pacing
    workload = cluster.workload(pod)
    if pod.is_machine:
        detail = f"the machine would be shut down, or its eviction refused: {why_no_migration(cluster, pod)}"
    elif not is_last_available(cluster, pod, planning.now):
        if planning.rules.is_inevitable:  # its turn keeps the workload's other Services up
            return None
        detail = f"the Service {service} would be left with no ready endpoint"
    elif groups := groups_of(cluster, pod):
        detail = f"its group restarts as a whole, and {groups.name} has no other that is Ready"
    else:
        detail = f"{workload} would be left with no available pod"
    if not is_allowed(disruption, pacing.allow_downtime):
        return Refusal(Code.DOWNTIME, detail, Remedy.ALLOW_DOWNTIME)
    if pacing.max_workloads_down.zero:
        return Refusal(Code.DOWNTIME, detail, Remedy.ONE_WORKLOAD_DOWN)
    until = planning.cycle.resting.get(str(workload), 0)
    if isinstance(disruption, Move) and until > planning.now:
        return Refusal(Code.RESTING, f"{workload} was down for an earlier move, and rests until {format_time(until)}")
    return None
