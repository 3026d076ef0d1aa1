"""In a drain with little room, the pod with the fewest places is scheduled first.

A surge begins at once, and an eviction only after its traffic stop, or in a later wave. So an only replica would always
take the room of a pod that is tied to one zone, where a plain drain leaves that to chance.
"""

from descheduler.execution.cache import ClusterCache
from descheduler.execution.config import RunConfig
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.planning.placement.drain_room import DrainRoom
from descheduler.planning.plan import PlannedMove
from descheduler.planning.planner import Planner
from descheduler.simulation.cluster.pods import Workload

_BEGIN_SECONDS = 1.0  # for the other pod's move to begin
_FRESH_SECONDS = 0.5  # for how long one pass of the filters serves all moves


class Precedence:
    def __init__(self, cache: ClusterCache, moves: ActiveMoves) -> None:
        self._cache, self._moves = cache, moves
        self._room: DrainRoom | None = None
        self._drained: set[str] = set()
        self._fresh_until = 0.0
        self._moving_at: dict[Workload, float] = {}  # when each was last seen with a move that makes progress

    def must_wait(self, planned: PlannedMove, config: RunConfig, *, waited: float, now: float) -> bool:
        """Before its first write. It waits only while the other pod's workload moves, and never when short of time."""
        workload_of = self._cache.cluster().workload
        if not (config.rules.must_leave and planned.expected) or workload_of(planned.pod) in self._cache.paces:
            return False
        room = self._drain_room(config, now)
        # No forecast holds across a traffic stop, since other pods land meanwhile.
        own = room.contender(planned.pod, None if planned.stops_traffic and not planned.surge else planned.expected)
        if not (ahead := room.pods_ahead_of(own)):
            return False
        moves = [move for move in self._moves if move.is_awaited and move.unschedulable_since is None]
        recent = {workload: at for workload, at in self._moving_at.items() if now < at + _BEGIN_SECONDS}
        self._moving_at = recent | {move.workload: now for move in moves}
        coming = {pod.uid for pod in ahead if waited < _BEGIN_SECONDS or workload_of(pod) in self._moving_at}
        others = [
            room.contender(move.pod, move.planned.expected if move.is_unlanded else None)
            for move in moves
            if (move.is_unlanded or not move.has_begun) and move.pod.uid not in coming
        ]
        return room.would_lose_a_place(coming, to=[own, *others])

    def _drain_room(self, config: RunConfig, now: float) -> DrainRoom:
        cluster, drained = self._cache.cluster(), {*self._cache.deadlines, *config.only_nodes}
        is_fresh = now <= self._fresh_until and drained <= self._drained
        if not (self._room and is_fresh and self._room.is_about(cluster)):
            planner = Planner(cluster, config.policy, config.schedulers, now, drained=drained)
            self._room, self._drained, self._fresh_until = DrainRoom(planner.planning), drained, now + _FRESH_SECONDS
        return self._room
