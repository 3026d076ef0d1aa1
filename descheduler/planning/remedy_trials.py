"""Tries remedies before they are offered. A refusal names only the first of the things that keep a pod."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from copy import copy
from functools import cache, partial

from msgspec.structs import replace

from descheduler.model.pod import Pod
from descheduler.planning.checker import MoveChecker
from descheduler.planning.config.settings import Settings
from descheduler.planning.disruptions import Move, Origin, Rank
from descheduler.planning.plan import Skip
from descheduler.planning.refusals import Code
from descheduler.planning.remedies import Remedy, with_remedies
from descheduler.planning.state import PlanningState
from descheduler.planning.waiver import WaivingChecker

# Plans again with these settings and this checker, and returns the pods that go or get room.
Replan = Callable[[Settings, Callable[[PlanningState], MoveChecker]], set[Pod]]
_MOST_PLANS = 16
_MOST_CHECKS = 100  # of one remedy on single pods; each costs a forecast
_MOST_CHECKS_IN_ALL = 400
# The last check gives these, and only to a pod that has passed the others.
_CERTAIN = (Remedy.DIRECT, Remedy.DISABLE_CHECK)


class RemedyTrials:
    """Only a whole plan shows which pods a strategy would then choose. Where that costs too much, the checks decide."""

    def __init__(self, planning: PlanningState, skips: Sequence[Skip], replan: Replan, *, most_pods: int) -> None:
        """The further plans together cover at most `most_pods` pods."""
        self._planning, self._skips, self._replan = planning, skips, replan
        self._plans_left = min(most_pods // max(len(planning.cluster.pods), 1), _MOST_PLANS)
        self._moved: dict[frozenset[str], set[Pod]] = {}
        self._checkers: dict[frozenset[str], MoveChecker] = {}
        self._checks: Counter[frozenset[str]] = Counter()
        self._passed: dict[Hashable, bool] = {}
        self._held_together: dict[tuple[Origin, str, str], list[Pod]] = {}
        for skip in skips:
            if skip.disruption is None and skip.refusal.remedy and skip.pod.node:
                self._held_together.setdefault((skip.step, skip.pod.node, skip.refusal.remedy), []).append(skip.pod)
        self.is_cut = False  # some remedy was left untried, and so is not offered

    def verified(self) -> list[Skip]:
        """The skips, with only those remedies that would move the pod."""
        without_remedy = cache(partial(replace, remedy=""))  # thousands of pods share a few refusals
        return [
            skip
            if not skip.refusal.remedy
            or self._planning.rules.must_leave
            or self.would_move(skip, (skip.refusal.remedy,))
            else replace(skip, refusal=without_remedy(skip.refusal))
            for skip in self._skips
        ]

    def would_move(self, skip: Skip, remedies: Collection[str]) -> bool:
        """Whether the pod would go with all of these at once, when the policy's window is open."""
        if skip.disruption is None and not all(self._can_apply(skip, remedy) for remedy in remedies):
            return self._passes_checks(skip, remedies)
        key = frozenset(remedies)
        if key not in self._moved and self._plans_left:
            self._plans_left -= 1
            settings = with_remedies(self._planning.settings, remedies)
            self._moved[key] = self._replan(settings, partial(WaivingChecker, remedies=key))
        if key in self._moved:
            return skip.pod in self._moved[key]
        if skip.disruption and len(key) == 1 and skip.refusal.remedy in key.intersection(_CERTAIN):
            return True
        return self._passes_checks(skip, remedies)

    def _can_apply(self, skip: Skip, remedy: str) -> bool:
        """A strategy may pass on a check's remedy. What one of its own would change, only the strategy knows."""
        if isinstance(remedy, Remedy):
            return True
        key = (skip.step, skip.pod.node, remedy)
        if key not in self._passed:
            pods = self._held_together.get(key, ()) if self._plans_left or self._moved else ()
            refusals = (self._checker(()).obstacle(_some_move(skip.step, pod)) for pod in pods)
            self._passed[key] = any(refusal is not None and refusal.remedy == remedy for refusal in refusals)
        return self._passed[key]

    def _passes_checks(self, skip: Skip, remedies: Collection[str]) -> bool:
        pod, key = skip.pod, frozenset(remedies)
        if not pod.node:  # it waits for the moves of other pods, which the strategy has worked out
            return True
        # One replica answers for its like. The pods that a strategy holds back on one node go together or not at all.
        alike = (pod.owner or pod, id(pod.shape), pod.ready, skip.refusal.code) if skip.disruption else pod.node
        case = (skip.step, key, alike)
        if case not in self._passed:
            if self._checks[key] >= _MOST_CHECKS or self._checks.total() >= _MOST_CHECKS_IN_ALL:
                self.is_cut = True
                return False
            self._checks[key] += 1
            self._passed[case] = self._check(skip, self._checker(remedies))
        return self._passed[case]

    def _check(self, skip: Skip, checker: MoveChecker) -> bool:
        if skip.disruption:
            return next(checker.obstacles(skip.disruption), None) is None
        pods = self._held_together.get((skip.step, skip.pod.node, skip.refusal.remedy), [skip.pod])
        if any(checker.obstacle(_some_move(skip.step, pod)) is not None for pod in pods):
            return False
        # Where the strategy would send them is not known, but at least the largest must fit somewhere.
        largest = max(pods, key=lambda pod: dict(pod.shape.demand.requests).get("cpu", 0))
        return all(refusal.code != Code.NO_FIT for refusal in checker.obstacles(_some_move(skip.step, largest)))

    def _checker(self, remedies: Collection[str]) -> MoveChecker:
        key = frozenset(remedies)
        if key not in self._checkers:
            planning = copy(self._planning)
            planning.settings, planning.warnings = with_remedies(planning.settings, remedies), {}
            self._checkers[key] = WaivingChecker(planning, remedies=key)
        return self._checkers[key]


def _some_move(step: Origin, pod: Pod) -> Move:
    return Move(step=step, pod=pod, reason="", rank=Rank.UTILIZATION)
