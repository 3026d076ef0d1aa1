"""Replacements whose moves have ended, and that are looked at again."""

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import Command
from descheduler.execution.moves.active_move import ActiveMove, MoveSettings
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.record import MoveResult, Outcome


class StartingReplacement(ActiveMove):
    """A replacement that an earlier run left while it was still starting. This run looks at it, and does not wait."""

    def __init__(self, result: MoveResult, settings: MoveSettings) -> None:
        super().__init__(result, settings, helpful=None)
        self.phase, self.wait, self.overdue = Phase.STARTING, Wait.UNTIL_AVAILABLE, True
        self.has_begun, self._left_at, self.controller = True, result.began, None
        result.replacement, result.landed, result.outcome = result.pod, result.pod.node, Outcome.AS_EXPECTED
        self._ready_at = (result.pod.changed_at("Ready") or result.began) if result.pod.ready else None

    def _await_creation(self, cache: ClusterCache, now: float) -> list[Command]:
        self._unwanted()
        return []


class LateFailure(StartingReplacement):
    """A replacement that has failed soon after its success. It ends with its first step."""

    def __init__(self, result: MoveResult, settings: MoveSettings, *, is_outage: bool) -> None:
        super().__init__(result, settings)
        self._lost_readiness, self.is_outage = True, is_outage
        self.failed_at = min(result.pod.changed_at("Ready") or result.began, result.began)
        if is_outage:
            result.downtime_seconds = max(result.began - self.failed_at, 1)
