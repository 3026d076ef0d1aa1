"""Whether a pod that must leave its node, and was refused, is worth waiting for."""

from descheduler.model.pod import Pod, is_current_intent
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules
from descheduler.planning.workloads.arrivals import is_recovering, is_stopping
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.health import is_starting
from descheduler.planning.workloads.pinning import why_pinned
from descheduler.planning.workloads.systems import fellow_members
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.volumes import shares_single_node_claim


def why_waiting_is_useless(cluster: Cluster, pod: Pod, refusal: Refusal, rules: Rules) -> str:
    """Empty if someone could lift the refusal, as by adding a replica or a node."""
    has_no_place = refusal.code in (Code.NO_FIT, Code.FORECAST)
    if has_no_place and cluster.nodes.open_to(pod.shape.rules)[cluster.home(pod)]:
        return f"it tolerates the drain, and {refusal.detail}"
    if has_no_place and (why := why_pinned(cluster, pod)):
        return why
    is_final = not rules.asks_any_budget and Budgets(cluster, pod).against_any_eviction()
    if refusal.code not in rules.passing_codes or is_final:
        return refusal.detail
    return refusal.detail if has_no_place and pod.claims and shares_single_node_claim(cluster, pod) else ""


def recovering_beside(cluster: Cluster, pod: Pod, now: float) -> list[Pod]:
    """The members that the pod may be waiting for."""
    return [
        each for each in (*cluster.siblings(pod), *fellow_members(cluster, pod)) if is_recovering(cluster, each, now)
    ]


def is_settling(cluster: Cluster, pod: Pod, refusal: Refusal, rules: Rules, now: float) -> bool:
    """Whether something is under way that may well lift the refusal."""
    if refusal.code in (Code.STALE_BUDGET, Code.ALREADY_EVICTED):
        return True
    if refusal.code not in rules.passing_codes | {Code.DOWNTIME}:
        return False
    return any(
        each.is_in_traffic_stop(now)
        or is_current_intent(each.stop_intent, now)
        or (each.active and each.released)
        or is_starting(cluster, each, now)
        or is_stopping(each, now)
        or is_recovering(cluster, each, now)
        for each in (*cluster.siblings(pod), *Budgets(cluster, pod).pods(), *fellow_members(cluster, pod))
    )
