"""Which of someone else's evictions are worth holding, and the settings under which those pods move."""

import math

from msgspec.structs import replace

from descheduler.model.answer import Result
from descheduler.model.duration import Duration
from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.planning.config.settings import Pacing, Placement, Settings
from descheduler.planning.disruptions import Move, Rank
from descheduler.planning.drains.step import CAME_BACK, DRAIN_RULES, GUARD, REASON, Draining, drain_step
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code
from descheduler.planning.workloads.costs import runs_to_completion
from descheduler.planning.workloads.owners import against_draining
from descheduler.simulation.cluster.cluster import Cluster

MOST_HOLDS = 1000
RETRY_SECONDS = 330.0  # every known drainer asks again within this time; OpenShift's pauses for five minutes
_WAVES_IN_A_SURGE = 3
_RULES = replace(
    DRAIN_RULES,
    is_inevitable=True,
    # These end when a pod or a budget's status does what it is about to do. Under a budget, the drainer waits anyway.
    passing_codes=frozenset(
        {Code.PACING, Code.BUDGET, Code.STALE_BUDGET, Code.ALREADY_EVICTED, Code.DEFERRED, Code.RECOVERED}
    ),
    passing_answers=frozenset({Result.BUDGET_SPENT, Result.BUDGET_STALE, Result.REPLACED, Result.GONE}),
)


def guard_policy(policy: Policy) -> Policy:
    """The eviction is someone else's decision, so none of the policy's protections, windows or limits applies."""
    own = policy.settings
    wave_seconds = max(own.pacing.wave_timeout.seconds, own.drains.hold_for.seconds / _WAVES_IN_A_SURGE)
    pacing = Pacing(
        surge="WhenNeeded",
        allow_downtime=False,
        max_unavailable_per_workload=own.pacing.max_unavailable_per_workload,
        traffic_grace=own.pacing.traffic_grace,
        min_ready_seconds=own.pacing.min_ready_seconds,
        wave_timeout=Duration(f"{wave_seconds:.3f}s"),
        cycle_timeout=Duration("24h"),
        max_in_flight=MOST_HOLDS,
    )
    placement = Placement(allow_pending=True, allow_unknown=True, scoring_strategy=own.placement.scoring_strategy)
    step = drain_step(GUARD, Draining(marks_of_a_drain=own.drains))
    settings = Settings(pacing=pacing, placement=placement, drains=own.drains)
    return Policy(settings, (step,), no_surge=policy.no_surge, rules=_RULES)


def guarded_move(policy: Policy, pod: Pod) -> Move:
    """`policy` is the guard's."""
    (step,) = policy.steps
    assert isinstance(step.strategy, Draining)
    return Move(step=step, pod=pod, reason=REASON, rank=Rank.HARD, onto=step.strategy.staying_nodes)


def is_worth_holding(pod: Pod) -> bool:
    """Whether it serves, and has an owner that should replace it on another node."""
    has_own_way = pod.fixed or runs_to_completion(pod) or REQUEST_EVICT_ONLY in pod.annotations
    return pod.ready_unless_stopped and pod.owner is not None and not has_own_way


def why_not_replaced(cluster: Cluster, pod: Pod, *, drain_began: float = math.inf) -> str:
    """On another node."""
    if (controller := cluster.snapshot.controller_of(pod)) and controller.node_name == pod.node:
        return f"the template of its {controller.kind} names this node"
    if pod.created > drain_began:
        return CAME_BACK
    refusal = None if pod.released else against_draining(cluster, pod)
    return "" if refusal is None else refusal.detail
