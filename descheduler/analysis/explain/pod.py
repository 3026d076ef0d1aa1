"""Why one pod is evicted, or is not."""

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from descheduler.analysis.explain.trace import PlanInputs, PlanTrace, StrategyVerdict, grounds
from descheduler.model.pod import Pod
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.placement.scheduler_queue import attempt_for
from descheduler.planning.policy import Policy, Step
from descheduler.planning.remedies import Remedy
from descheduler.planning.rules.surge import surge_obstacle
from descheduler.planning.state import PlanningState
from descheduler.planning.strategy import Strategy
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.costs import loses_work, means_downtime
from descheduler.planning.workloads.empty_dirs import lost_volumes
from descheduler.planning.workloads.host_data import has_host_data
from descheduler.simulation.scheduler import filters, scores
from descheduler.simulation.scheduler.feasible import FeasibleNodes
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.unknowns import unjudgeable

_BEST = 5


class Scored(Struct):
    name: str
    total: int
    scores: dict[str, int]


class Explanation(Struct, rename="camel", kw_only=True):
    kind: str = "Explanation"
    version: int = 1
    namespace: str
    pod: str
    node: str
    phase: str
    verdict: str = ""
    grounds: str = ""  # what decides the verdict
    surge: bool = False  # these three are of its eviction, if one is planned
    downtime: bool = False
    direct: bool = False
    cost: str = ""  # what moving it means for its workload, whether or not that is planned
    strategies: list[StrategyVerdict] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    feasible: int | None = 0  # None if the nodes could not be read
    rejected: dict[str, list[str]] = field(default_factory=dict)
    best: list[Scored] = field(default_factory=list)
    making_room: str = ""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # the installed ConfigMaps that were used
    missing: list[str] = field(default_factory=list)  # what could not be read


def explain_pod(inputs: PlanInputs, pod: Pod, room_maker: Strategy) -> Explanation:
    """`room_maker` is tried for a Pending pod, whether or not the policy has it."""
    found = Explanation(namespace=pod.namespace, pod=pod.name, node=pod.node, phase=pod.status.phase)
    planning = inputs.planner().planning  # the cluster as it stands, before the traced plan changes it
    _placement(found, Forecast(attempt_for(planning, pod)))
    if pod.node:
        found.holds, found.cost = protections(planning, inputs.policy, pod), cost(planning, pod)
    if why := unjudgeable(inputs.cluster, pod):
        found.holds.append(f"its placement cannot be judged: {why}")
    if not pod.node and pod.active:
        if pod.shape.gated:
            found.verdict = "It has scheduling gates."
        elif found.feasible:
            found.verdict = "It fits."
        else:
            found.verdict, found.making_room = "It fits nowhere.", _making_room(inputs, pod, room_maker)
    trace = PlanTrace(inputs, {pod})
    found.strategies, found.warnings = trace.views(pod), trace.plan.warnings
    eviction = trace.evictions.get(pod)
    if pod.node or eviction:
        found.verdict = inputs.why_no_strategy or ("It would be evicted." if eviction else "It stays.")
        found.grounds = grounds(found.strategies, eviction)
    if eviction:
        found.surge, found.downtime, found.direct = eviction.surge, eviction.downtime, eviction.direct
    return found


def protections(planning: PlanningState, policy: Policy, pod: Pod) -> list[str]:
    """Its protections and budgets. They offer no remedy, since they matter only where a strategy is held back."""
    evictors = {step.profile: step.evictor for step in policy.steps} or {"": DefaultEvictor()}
    profiles: dict[str, list[str]] = {}
    for profile, evictor in evictors.items():
        for why, _ in evictor.objections(planning.cluster, pod, planning.now):
            profiles.setdefault(why, []).append(profile)
    lines = [
        f"protected: {why}" if len(names) == len(evictors) else f"protected in the profile {', '.join(names)}: {why}"
        for why, names in profiles.items()
    ]
    return [*lines, *budget_lines(planning, pod)]


def budget_lines(planning: PlanningState, pod: Pod) -> list[str]:
    return [
        f"PodDisruptionBudget {b.name} allows {b.allowed} now ({b.healthy} healthy, {b.desired} needed)"
        for b in Budgets(planning.cluster, pod)
    ]


def cost(planning: PlanningState, pod: Pod, *, knows_policy: bool = True) -> str:
    if not pod.ready or pod.fixed or not pod.owners:
        return ""
    sentences = [_downtime(planning, pod, knows_policy=knows_policy)]
    if loses_work(pod):
        sentences.append("Its work so far would be lost.")
    if has_host_data(planning.cluster.snapshot, pod):
        sentences.append("The data on its node would stay behind.")
    if names := lost_volumes(planning.cluster, pod):
        sentences.append(f"The data in its emptyDir volume {', '.join(names)} would be lost.")
    return " ".join(sentences)


def _downtime(planning: PlanningState, pod: Pod, *, knows_policy: bool) -> str:
    if not means_downtime(planning.cluster, pod, planning.now):
        return "A move means no downtime."
    if why := surge_obstacle(planning, pod):
        return f"A move means downtime, and it cannot surge: {why}."
    if not knows_policy:
        return "A move means downtime, unless the policy lets it surge, which it could."
    if planning.settings.pacing.surge == "Never":
        return "A move means downtime. It could surge, with pacing.surge: WhenNeeded."
    return "It is the only available pod, and can surge."


def _placement(found: Explanation, forecast: Forecast) -> None:
    attempt, nodes = forecast.attempt, forecast.attempt.nodes
    rejected = filters.rejections(filters.checks(attempt), nodes.all)
    found.rejected = {why: nodes.names_of(mask) for why, mask in rejected.items()}
    among = np.flatnonzero(forecast.feasible)
    found.feasible = len(among)
    if len(among):
        weighted = scores.weighted(attempt, FeasibleNodes(nodes, among))
        totals = sum(weighted.values(), np.zeros(len(among)))
        for place in np.argsort(-totals, kind="stable")[:_BEST].tolist():
            by_plugin = {name: int(values[place]) for name, values in weighted.items()}
            found.best.append(Scored(name=nodes.names[among[place]], total=int(totals[place]), scores=by_plugin))


def _making_room(inputs: PlanInputs, pod: Pod, strategy: Strategy) -> str:
    cluster, settings = inputs.cluster, inputs.policy.settings
    own_first = sorted(inputs.policy.steps, key=lambda step: not step.strategy.for_pending)
    evictor = own_first[0].evictor if own_first else DefaultEvictor()
    step = Step(profile="", name=type(strategy).__name__, evictor=evictor, strategy=strategy)
    settings = replace(
        settings,
        placement=replace(settings.placement, steer=True, check="Enforce"),
        pacing=replace(settings.pacing, windows=()),
    )
    all_waiting, cluster.waiting = cluster.waiting, {pod.slot: pod}
    with cluster.journal.trial():
        trace = PlanTrace(inputs._replace(policy=Policy(settings, (step,))), watched=())
        view, evictions = trace.views(pod)[0], trace.plan.evictions
    cluster.waiting = all_waiting
    if not evictions:
        return f"No: {view.detail}" if view.code else f"Not yet: {view.detail}"
    moves = ", ".join(f"{eviction.pod.key} to {eviction.assumed_node}" for eviction in evictions)
    steering = f" with {Remedy.STEER}" if any(eviction.steer for eviction in evictions) else ""
    answer = f"Yes: it would fit on {evictions[0].node} after moving {moves}. {step.name}{steering} does that."
    if down := [eviction.pod.key for eviction in evictions if eviction.downtime]:
        return f"{answer} It means downtime for {', '.join(down)}."
    return answer
