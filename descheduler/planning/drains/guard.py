"""Which of someone else's evictions are worth holding, and the settings under which those pods move."""

from descheduler.model.duration import Duration
from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.planning.config.settings import Pacing, Placement, Settings, Share
from descheduler.planning.disruptions import Move, Rank
from descheduler.planning.drains.step import GUARD, REASON, Draining, drain_step
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.budgets import budgets_for, pods_under
from descheduler.planning.workloads.costs import runs_to_completion
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.owners import against_moving
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.volumes import shares_single_node_claim

MOST_HOLDS = 1000
_WAVES_IN_A_SURGE = 3


def guard_policy(policy: Policy) -> Policy:
    """The eviction is someone else's decision, so none of the policy's protections, windows or limits applies."""
    own = policy.settings
    wave_seconds = max(own.pacing.wave_timeout.seconds, own.drains.hold_for.seconds / _WAVES_IN_A_SURGE)
    pacing = Pacing(
        surge="Always",
        allow_downtime=False,
        max_unavailable_per_workload=Share("1"),
        traffic_grace=own.pacing.traffic_grace,
        min_ready_seconds=own.pacing.min_ready_seconds,
        wave_timeout=Duration(f"{wave_seconds:.3f}s"),
        cycle_timeout=Duration("24h"),
        max_in_flight=MOST_HOLDS,
    )
    placement = Placement(allow_pending=True, allow_unknown=True, scoring_strategy=own.placement.scoring_strategy)
    step = drain_step(GUARD, Draining(marks_of_a_drain=own.drains))
    return Policy(Settings(pacing=pacing, placement=placement, drains=own.drains), (step,), no_surge=policy.no_surge)


def guarded_move(policy: Policy, pod: Pod) -> Move:
    """`policy` is the guard's."""
    (step,) = policy.steps
    assert isinstance(step.strategy, Draining)
    return Move(step=step, pod=pod, reason=REASON, rank=Rank.HARD, onto=step.strategy.staying_nodes)


def is_worth_holding(pod: Pod) -> bool:
    """Whether it serves, and has an owner that should replace it on another node."""
    is_serving = pod.ready or pod.traffic_stopped
    has_own_way = pod.fixed or runs_to_completion(pod) or REQUEST_EVICT_ONLY in pod.annotations
    return is_serving and pod.owner is not None and not has_own_way


def why_waiting_is_useless(cluster: Cluster, pod: Pod, refusal: Refusal) -> str:
    """Of a pod whose move was refused. "" if the refusal may pass."""
    if refusal.code == Code.SEVERAL_BUDGETS or any(budget.never for budget in budgets_for(cluster, pod)):
        return refusal.detail
    if refusal.code not in (Code.NO_FIT, Code.FORECAST):
        return ""
    if cluster.nodes.open_to(pod.shape.rules)[cluster.home(pod)]:
        return f"it tolerates the drain, and {refusal.detail}"
    return refusal.detail if pod.claims and shares_single_node_claim(cluster, pod) else ""


def why_not_replaced(cluster: Cluster, pod: Pod) -> str:
    refusal = None if pod.released else against_moving(cluster, pod)
    return "" if refusal is None else refusal.detail


def lent_budget(cluster: Cluster, pod: Pod) -> str:
    """The name of a budget that would refuse the pod's eviction, but for the extra pod of a surge; else "".

    That pod has yet to prove itself, so its surge alone may spend what it lends.
    """
    for budget in budgets_for(cluster, pod):
        selected = list(pods_under(cluster, budget))
        released = [each for each in selected if each.active and each.released]
        healths = [health(cluster, each) for each in released if each.ready]
        extra = sum(state.ready >= state.replicas for state in healths)
        if released and sum(each.ready for each in selected if each is not pod) - extra < budget.desired:
            return budget.name
        if pod.released and pod.traffic_stopped:
            return budget.name
    return ""
