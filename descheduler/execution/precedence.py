"""In a drain with little room, the pod with the fewest places is scheduled first.

A surge begins at once, and an eviction only after its traffic stop. So an only replica would always take the room of
a pod that is tied to one zone, where a plain drain leaves that to chance.
"""

from descheduler.execution.cache import ClusterCache
from descheduler.execution.config import RunConfig
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.execution.moves.phase import Phase
from descheduler.planning.placement.drain_room import DrainRoom
from descheduler.planning.plan import PlannedMove
from descheduler.planning.planner import Planner

_BEGIN_SECONDS = 1.0  # for the other pod's move to begin
_LANDING_SECONDS = 3.0  # after its traffic grace, for its replacement to be bound
_FRESH_SECONDS = 0.5  # for how long one look at the room serves all moves


class Precedence:
    def __init__(self, cache: ClusterCache, moves: ActiveMoves) -> None:
        self._cache, self._moves = cache, moves
        self._room: DrainRoom | None = None
        self._drained: set[str] = set()
        self._fresh_until = 0.0

    def must_wait(self, planned: PlannedMove, config: RunConfig, *, waited: float, now: float) -> bool:
        """Before the write that makes its owner start the replacement. A workload that is short of time never waits."""
        longest = config.policy.settings.pacing.traffic_grace.seconds + _LANDING_SECONDS
        is_hurried = self._cache.cluster().workload(planned.pod) in self._cache.paces
        if not (config.rules.must_leave and planned.expected) or is_hurried or waited > longest:
            return False
        ahead = {pod.uid for pod in self._drain_room(config, now).pods_ahead_of(planned.pod, onto=planned.expected)}
        moves = [move for move in self._moves if move.pod.uid in ahead]
        if len(moves) < len(ahead) and waited < _BEGIN_SECONDS:
            return True
        return any(
            (move.phase is Phase.STOPPING_TRAFFIC and not move.has_begun)
            or (move.is_unlanded and move.unschedulable_since is None)
            for move in moves
        )

    def _drain_room(self, config: RunConfig, now: float) -> DrainRoom:
        drained = {*self._cache.deadlines, *config.only_nodes}
        if self._room is None or now > self._fresh_until or not drained <= self._drained:
            planner = Planner(self._cache.cluster(), config.policy, config.schedulers, now, drained=drained)
            self._room, self._drained, self._fresh_until = DrainRoom(planner.planning), drained, now + _FRESH_SECONDS
        return self._room
