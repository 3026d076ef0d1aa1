"""Follows a group of moves to its end: a node emptied, or a Pending pod bound."""

from dataclasses import dataclass, field

from descheduler.execution.cache import ClusterCache
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.record import EMPTIED, Outcome
from descheduler.planning.disruptions import Emptying, Group

_BIND_SECONDS = 15.0  # after the last old pod has gone; longer than the scheduler's longest back-off


@dataclass(eq=False)
class GroupProgress:
    """`result` is empty until the group is concluded."""

    group: Group
    size: int
    moves: list[ActiveMove] = field(default_factory=list)
    broken: bool = False
    result: str = ""
    room_since: float | None = None

    @property
    def under_way(self) -> bool:
        return bool(self.moves) and not self.result

    def conclude(self, cache: ClusterCache, *, now: float, wave_seconds: float, final: bool) -> str:
        """The result, or "" while it is still open."""
        if not isinstance(self.group, Emptying) and (node := cache.latest(self.group.beneficiary).node):
            return f"Bound on {node}"
        in_flight = any(move.is_awaited for move in self.moves)
        if not final and (in_flight or not (self.broken or len(self.moves) >= self.size)):
            return ""
        moved = sum(1 for move in self.moves if _has_moved(move))
        if moved < self.size:
            return f"Partial: {moved} of {self.size} pods moved" if self.moves else "Not started"
        if isinstance(self.group, Emptying):
            return self._look_at_node(cache)
        if self.room_since is None and all(cache.is_gone(move.pod) for move in self.moves):
            self.room_since = now
        had_its_chance = self.room_since is not None and now > self.room_since + _BIND_SECONDS
        overdue = all(now > move.result.began + wave_seconds for move in self.moves)
        return "Still Pending" if final or had_its_chance or overdue else ""

    def _look_at_node(self, cache: ClusterCache) -> str:
        cluster = cache.cluster()
        if self.group.node not in cluster.nodes.index:
            return EMPTIED
        evicted = {move.pod.uid for move in self.moves if move.result.outcome != Outcome.BACKGROUND}
        pods = cluster.pods_on(cluster.nodes.index[self.group.node])
        staying = [pod.key for pod in pods if pod.active and not pod.fixed and pod.uid not in evicted]
        if not staying:
            return EMPTIED
        others = f" and {len(staying) - 1} more" if len(staying) > 1 else ""
        return f"Not empty: it still runs {min(staying)}{others}"


def _has_moved(move: ActiveMove) -> bool:
    return move.result.evicted and move.result.landed != move.planned.node
