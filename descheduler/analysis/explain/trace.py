"""Plans once while watching some pods, and then says what each strategy did about each of them."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from msgspec import Struct, field

from descheduler.analysis.explain.blockers import TracingChecker
from descheduler.model.pod import Pod
from descheduler.planning.config.evictor import NotSelected
from descheduler.planning.counts import CycleCounts
from descheduler.planning.disruptions import Room
from descheduler.planning.plan import Plan, PlannedMove, Skip
from descheduler.planning.planner import MOST_PODS_PLANNED_TWICE, Planner
from descheduler.planning.policy import Policy, Step
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Limit
from descheduler.planning.remedy_trials import RemedyTrials
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers

_DRY_RUN = "ProfileInDryRun"


class Blocker(Struct):
    code: str
    detail: str
    remedy: str = ""  # never set, since lifting one of several moves nothing; see `StrategyVerdict.remedies`


class StrategyVerdict(Struct, kw_only=True):
    """One strategy on one pod. If it is held back, `code` and `detail` are of the blocker that decides."""

    profile: str
    strategy: str
    detail: str
    evicts: bool = False
    code: str = ""
    remedy: str = ""  # the change that would move the pod, if one is enough
    remedies: list[str] = field(default_factory=list)  # the changes that together would move it
    also: list[Blocker] = field(default_factory=list)  # what would hold it, were that one lifted


class PlanInputs(NamedTuple):
    """What a plan is made from."""

    cluster: Cluster
    policy: Policy
    schedulers: Schedulers
    cycle: CycleCounts
    now: float
    has_policy: bool = True  # else `policy` has only the defaults

    @property
    def why_no_strategy(self) -> str:
        """The verdict on any pod, or "" if the policy has a strategy."""
        if self.policy.steps:
            return ""
        if not self.has_policy:
            return "No policy was given."
        if self.policy.settings.drains.guard:
            return (
                "The policy enables no strategy. It only guards drains, so pods move only when their node is drained."
            )
        return "The policy enables no strategy, so it moves no pod."

    def planner(self) -> Planner:
        return Planner(self.cluster, self.policy, self.schedulers, self.now, self.cycle)


class _TracingPlanner(Planner):
    """Notes which steps fail. A plan names only the strategy, which may be in several profiles."""

    def __init__(self, inputs: PlanInputs, watched: Collection[Pod]) -> None:
        cluster, policy, schedulers, cycle, now, _ = inputs
        super().__init__(cluster, policy, schedulers, now, cycle, new_checker=partial(TracingChecker, watched=watched))
        self.failed: set[Step] = set()

    def trace(self) -> Plan:
        plan = self.run(advise=False)
        self._plan_dry_run_profiles(plan)
        return plan

    def _run_step(self, step: Step) -> str | None:
        if failure := super()._run_step(step):
            self.failed.add(step)
        return failure


class PlanTrace:
    """Making one runs the plan, and so changes the cluster of its inputs."""

    def __init__(self, inputs: PlanInputs, watched: Collection[Pod]) -> None:
        self._steps, self._planner = inputs.policy.steps, _TracingPlanner(inputs, watched)
        self.plan = self._planner.trace()
        self.evictions = {eviction.pod: eviction for eviction in self.plan.evictions}
        self._in_dry_run = {(eviction.pod, eviction.step): eviction for eviction in self.plan.dry_run_evictions}
        skips = (*self._planner.planning.skipped.values(), *self.plan.skipped)
        self._skips = {(skip.pod, skip.step): skip for skip in skips}
        self._trials = RemedyTrials(
            self._planner.planning,
            list(self._skips.values()),
            self._planner.helped_with,
            most_pods=4 * MOST_PODS_PLANNED_TWICE if len(inputs.cluster.pods) <= MOST_PODS_PLANNED_TWICE else 0,
        )

    def is_held(self, pod: Pod) -> bool:
        return any((pod, step) in self._skips or (pod, step) in self._in_dry_run for step in self._steps)

    def views(self, pod: Pod) -> list[StrategyVerdict]:
        return [self._view(pod, step) for step in self._steps]

    def _view(self, pod: Pod, step: Step) -> StrategyVerdict:
        view = partial(StrategyVerdict, profile=step.profile, strategy=step.name)
        eviction = self.evictions.get(pod)
        if eviction and eviction.step is step:
            return view(detail=_eviction(eviction), evicts=True)
        if planned := self._in_dry_run.get((pod, step)):
            detail = f"it would be evicted, but the profile {step.profile} is in dry run ({planned.reason})"
            remedies = [f"take dryRun off the profile {step.profile}", *([Limit.WINDOWS] if self._closed() else [])]
            also = [Blocker(str(each.code), each.detail) for each in self._closed()]
            return view(code=_DRY_RUN, detail=detail, also=also, remedy=_only(remedies), remedies=remedies)
        if (skip := self._skips.get((pod, step))) is not None:
            blockers = self._blockers(skip)
            first, *rest = (Blocker(str(each.code), each.detail) for each in blockers)
            remedies = self._remedies(skip, blockers)
            return view(code=first.code, detail=first.detail, also=rest, remedy=_only(remedies), remedies=remedies)
        if eviction:
            who = _name(eviction.step.name, eviction.step.profile, [each.name for each in self._steps])
            return view(detail=f"has nothing to do, since {who} already evicts it")
        return view(detail=self._why_not_selected(pod, step))

    def _closed(self) -> list[Refusal]:
        planning = self._planner.planning
        closed = planning.settings.pacing.closed(planning.now)
        return [Refusal(Code.OUTSIDE_WINDOW, closed, Limit.WINDOWS)] if closed else []

    def _blockers(self, skip: Skip) -> list[Refusal]:
        checker = self._planner.checker
        assert isinstance(checker, TracingChecker)
        found = checker.blockers(skip.pod, skip.step, skip.refusal)
        return found if skip.refusal.code == Code.OUTSIDE_WINDOW else [*found, *self._closed()]

    def _remedies(self, skip: Skip, blockers: list[Refusal]) -> list[str]:
        """One for each blocker, or none at all unless they move the pod."""
        remedies = list(dict.fromkeys(blocker.remedy for blocker in blockers))
        untried = [remedy for remedy in remedies if remedy is not Limit.WINDOWS]
        if not all(remedies) or (untried and not self._trials.would_move(skip, untried)):
            return []
        return list(map(str, remedies))

    def _why_not_selected(self, pod: Pod, step: Step) -> str:
        """Why the strategy did not ask for the pod."""
        planning = self._planner.planning
        if step in self._planner.failed:
            return "could not run"
        if not step.strategy.moves and planning.is_stranded(pod):  # those that only remove also clear up such pods
            return step.strategy.opinion(self._planner.contexts[step], pod)
        if pod.node:
            home = planning.cluster.home(pod)
            if home == planning.cluster.nowhere or not planning.scope[home]:
                return "does not see it: its node is not Ready, or the policy's nodeSelector leaves the node out"
        elif not step.strategy.for_pending:
            return "looks only at pods that have a node"
        elif moved := [e.pod.key for e in self.plan.evictions if e.step is step and _makes_room_for(e, pod)]:
            return f"makes room for it, by moving {', '.join(moved)}"
        return step.strategy.opinion(self._planner.contexts[step], pod)


def grounds(views: list[StrategyVerdict], eviction: PlannedMove | None) -> str:
    """The one sentence that says why the pod goes or stays."""
    strategies = [view.strategy for view in views]
    if eviction:
        return f"{_name(eviction.step.name, eviction.step.profile, strategies)} {_eviction(eviction)}"
    if held := min((view for view in views if view.code), key=_distance, default=None):
        is_ambiguous = strategies.count(held.strategy) > 1
        where = f" ({held.strategy} in the profile {held.profile})" if is_ambiguous else ""
        return f"{held.code}: {held.detail}{where}"
    return "No strategy wants to evict it, so removing a protection or a budget would change nothing" if views else ""


def _distance(view: StrategyVerdict) -> tuple[bool, bool, int]:
    """Sort key: one strategy is enough to evict the pod, so blame the closest one that is meant for it."""
    is_for_others = any(isinstance(detail, NotSelected) for detail in (view.detail, *(b.detail for b in view.also)))
    return is_for_others, not view.remedies, len(view.also)


def _name(strategy: str, profile: str, strategies: list[str]) -> str:
    return f"{strategy} in the profile {profile}" if strategies.count(strategy) > 1 else strategy


def _only(remedies: list[str]) -> str:
    return remedies[0] if len(remedies) == 1 else ""


def _eviction(eviction: PlannedMove) -> str:
    text = f"evicts it in wave {eviction.wave}"
    if eviction.direct:
        text += f", directed to {eviction.assumed_node}"
    elif eviction.expected:
        text += f", expected on {' or '.join(eviction.expected[:5])}"
    text += f": {eviction.reason}"
    if eviction.surge:
        text += ". Its replacement starts first (a surge), and it keeps running until that is available"
    if eviction.downtime:
        text += ". This means downtime"
    if eviction.lost_work:
        text += ". Its work so far is lost"
    if eviction.leaves_data:
        text += ". The data on its node stays behind"
    if eviction.lost_volumes:
        text += f". The data in its emptyDir volume {', '.join(eviction.lost_volumes)} is lost"
    if eviction.no_surge:
        text += f". It cannot surge: {eviction.no_surge}"
    return text


def _makes_room_for(eviction: PlannedMove, pod: Pod) -> bool:
    return isinstance(eviction.group, Room) and eviction.group.beneficiary is pod
