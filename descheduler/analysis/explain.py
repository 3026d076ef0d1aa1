"""Why one pod is evicted, or is not."""

import difflib

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from descheduler.errors import InputError
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.planning.budgets import budgets_for
from descheduler.planning.disruptions import Room
from descheduler.planning.evictor import DefaultEvictor
from descheduler.planning.plan import Plan
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy, Step
from descheduler.planning.queueing import attempt_for
from descheduler.planning.strategy import Strategy
from descheduler.simulation import filters, scores, volumes
from descheduler.simulation.cluster import Cluster
from descheduler.simulation.forecast import Forecast
from descheduler.simulation.profile import Schedulers

_BEST = 5


class View(Struct):
    profile: str
    strategy: str
    detail: str
    evicts: bool = False
    code: str = ""
    remedy: str = ""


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
    strategies: list[View] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    feasible: int = 0
    rejected: dict[str, list[str]] = field(default_factory=dict)
    best: list[Scored] = field(default_factory=list)
    making_room: str = ""
    warnings: list[str] = field(default_factory=list)


def find_pod(snapshot: Snapshot, key: str) -> Pod:
    key = key if "/" in key else f"default/{key}"
    if pod := next((pod for pod in snapshot.pods if pod.key == key), None):
        return pod
    name = key.partition("/")[2]
    alike = [pod.key for pod in snapshot.pods if pod.name.startswith(name[: max(len(name) // 2, 1)])][:2000]
    hint = "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(key, alike, 1, 0.4))
    raise InputError(f"there is no pod {key}{hint}")


def explain(planner: Planner, pod: Pod, policy: Policy, schedulers: Schedulers, room_maker: Strategy) -> Explanation:
    scene, cluster = planner.scene, planner.scene.cluster
    found = Explanation(namespace=pod.namespace, pod=pod.name, node=pod.node, phase=pod.status.phase)
    with cluster.journal.trial():
        plan = planner.run()
        found.strategies = [_view(planner, plan, step, pod) for step in policy.steps]
    found.warnings = plan.warnings
    if pod.node:
        evictors = [step.evictor for step in policy.steps] or [DefaultEvictor()]
        objections = dict.fromkeys(filter(None, (evictor.objection(cluster, pod, scene.now) for evictor in evictors)))
        found.holds = [f"protected: {why}" + f"; to change that: {remedy}" * bool(remedy) for why, remedy in objections]
        found.holds += [
            f"PodDisruptionBudget {b.name} allows {b.allowed} now ({b.healthy} healthy, {b.desired} needed)"
            for b in budgets_for(cluster, pod)
        ]
        evicts = any(view.evicts for view in found.strategies)
        found.verdict = ("It would be evicted." if evicts else "It stays.") if policy.steps else "No policy was given."
    if why := volumes.unjudgeable(cluster.snapshot, pod):
        found.holds.append(f"its placement cannot be judged: {why}")
    _placement(found, Forecast(attempt_for(scene, pod)))
    if not pod.node and pod.active:
        found.verdict = (
            "It has scheduling gates." if pod.shape.gated else "It fits." if found.feasible else "It fits nowhere."
        )
        if not (found.feasible or pod.shape.gated):
            found.making_room = _making_room(cluster.snapshot, pod, policy, schedulers, room_maker, scene.now)
    return found


def _view(planner: Planner, plan: Plan, step: Step, pod: Pod) -> View:
    scene = planner.scene
    eviction = next((eviction for eviction in plan.evictions if eviction.pod is pod), None)
    if eviction and eviction.step is step:
        landing = f", expected on {' or '.join(eviction.expected[:5])}" * bool(eviction.expected)
        return View(step.profile, step.name, f"evicts it in wave {eviction.wave}{landing}: {eviction.reason}", True)
    skips = (*plan.skipped, *scene.skipped.values())
    if skip := next((skip for skip in skips if skip.pod is pod and skip.step is step), None):
        return View(step.profile, step.name, skip.refusal.detail, False, str(skip.refusal.code), skip.refusal.remedy)
    home, helpers = scene.cluster.home(pod), [e for e in plan.evictions if e.step is step and e.group]
    if eviction:
        detail = f"has nothing to add, since {eviction.step.name} evicts it"
    elif moved := [e.pod.key for e in helpers if isinstance(e.group, Room) and e.group.beneficiary is pod]:
        detail = f"makes room for it, by moving {', '.join(moved)}"
    elif pod.node and (home == scene.cluster.nowhere or not scene.scope[home]):
        detail = "does not see it: its node is not Ready, or the policy's nodeSelector leaves the node out"
    elif any(failure.startswith(f"{step.name} ") for failure in plan.failures):
        detail = "could not run"
    elif not pod.node and not step.strategy.for_pending:
        detail = "looks only at pods that have a node"
    else:
        detail = step.strategy.opinion(planner.contexts[step], pod)
    return View(step.profile, step.name, detail)


def _placement(found: Explanation, forecast: Forecast) -> None:
    attempt, nodes = forecast.attempt, forecast.attempt.nodes
    rejected = filters.rejections(filters.checks(attempt), nodes.all)
    found.rejected = {why: nodes.names_of(mask) for why, mask in rejected.items()}
    among = np.flatnonzero(forecast.feasible)
    found.feasible = len(among)
    if len(among):
        weighted = scores.weighted(attempt, among)
        totals = sum(weighted.values(), np.zeros(len(among)))
        for place in np.argsort(-totals, kind="stable")[:_BEST].tolist():
            by_plugin = {name: int(values[place]) for name, values in weighted.items()}
            found.best.append(Scored(nodes.names[among[place]], int(totals[place]), by_plugin))


def _making_room(
    snapshot: Snapshot, pod: Pod, policy: Policy, schedulers: Schedulers, strategy: Strategy, now: float
) -> str:
    evictor = policy.steps[0].evictor if policy.steps else DefaultEvictor()
    step = Step(profile="", name=type(strategy).__name__, evictor=evictor, strategy=strategy)
    settings = replace(
        policy.settings,
        placement=replace(policy.settings.placement, steer=True, check="Enforce"),
        pacing=replace(policy.settings.pacing, windows=()),
    )
    cluster = Cluster(snapshot)
    cluster.waiting = {pod.slot: pod}
    planner = Planner(cluster, Policy(settings, (step,)), schedulers, now)
    plan = planner.run()
    if not plan.evictions:
        why = next((skip.refusal.detail for skip in plan.skipped if skip.pod is pod), None)
        return f"No: {why}" if why else f"Not yet: {strategy.opinion(planner.contexts[step], pod)}"
    moves = ", ".join(f"{eviction.pod.key} to {eviction.booked}" for eviction in plan.evictions)
    steering = " with placement.steer: true" * any(eviction.steer for eviction in plan.evictions)
    return f"Yes: it would fit on {plan.evictions[0].node} after moving {moves}. {step.name}{steering} does that."
