"""The moves that are under way, and which new pod belongs to which."""

from collections.abc import Iterator

from descheduler.execution.cache import ClusterCache, PodUpdate
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.phase import Phase
from descheduler.execution.moves.surge import Surge
from descheduler.model.pod import Pod

_WATCH_LAG_SECONDS = 10.0  # for the watch to show the last write of a move that has ended


class ActiveMoves:
    """Of all batches together, in the order in which they began."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._moves: list[ActiveMove] = []
        self._ended_at: dict[str, float] = {}  # by the old pod's uid, the oldest first

    def __iter__(self) -> Iterator[ActiveMove]:
        return iter(self._moves)

    def __contains__(self, move: object) -> bool:
        return move in self._moves

    def __len__(self) -> int:
        return len(self._moves)

    @property
    def unanswered(self) -> bool:
        return any(move.is_unanswered for move in self._moves)

    @property
    def surges(self) -> list[Surge]:
        return [move for move in self._moves if isinstance(move, Surge)]

    def add(self, move: ActiveMove) -> None:
        self._moves.append(move)

    def remove(self, move: ActiveMove, now: float) -> None:
        self._moves.remove(move)
        self._ended_at = {uid: at for uid, at in self._ended_at.items() if now < at + _WATCH_LAG_SECONDS}
        if move.has_begun:
            self._ended_at[move.pod.uid] = now

    def of(self, pod: Pod) -> ActiveMove | None:
        return next((move for move in reversed(self._moves) if move.pod.uid == pod.uid), None)

    def knows(self, pod: Pod, now: float) -> bool:
        """Whether it is the old pod or the replacement of a move that is under way, or has only just ended."""
        if now < self._ended_at.get(pod.uid, 0) + _WATCH_LAG_SECONDS:
            return True
        return self.of(pod) is not None or (not pod.released and pod.uid in self._claimed())

    def unseen_since(self, relisted_at: float) -> float:
        """Since when the watch of pods has owed us the sight of an accepted write. Infinite if it owes none."""
        owed = [move.result.began for move in self._moves if move.phase is Phase.LEAVING and move.is_awaited]
        return max(min(owed, default=float("inf")), relisted_at)

    def see(self, update: PodUpdate, now: float) -> ActiveMove | None:
        """Returns the move that takes the pod for its replacement, if the pod is new."""
        for move in self._moves:
            move.see(update.pod, now)
        return next((move for move in self._moves if move.claim(update.pod, now)), None) if update.new else None

    def relisted(self, now: float) -> list[ActiveMove]:
        """Returns the moves that have found their replacement in a new list of pods."""
        return [move for move in self._moves if move.relisted(self._cache, self._claimed(), now)]

    def _claimed(self) -> set[str]:
        return {move.result.replacement.uid for move in self._moves if move.result.replacement}
