"""The planned evictions that have yet to start, and the order in which they may."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.groups import GroupProgress
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.queue.order import in_starting_order
from descheduler.execution.record import Record
from descheduler.model.pace import UNHURRIED, Pace
from descheduler.planning.disruptions import Emptying, Group
from descheduler.planning.plan import PlannedMove, Skip
from descheduler.planning.refusals import Code, Refusal
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

POLL_SECONDS = 0.25
GONE = Refusal(Code.CHANGED, "it was deleted, replaced or evicted by someone else")
_PATIENCE_SECONDS = 3.0  # for a budget or a workload that this cycle has not drawn on
_MOST_BEGUN_DRAINS = 3  # so that a cycle which ends early leaves few nodes half emptied


@dataclass(eq=False)
class QueuedMove:
    """One planned eviction."""

    planned: PlannedMove
    workload: Workload
    latest: PlannedMove  # as it was last checked
    not_before: float = 0
    blocked_at: float | None = None
    passed_at: float | None = None  # when it first passed its checks
    refusal: Refusal | None = None  # for which it has been postponed
    yields_to: "QueuedMove | None" = None  # a pod that is cheaper to lose, and should try an unproven node first
    goes_first: bool = False  # no cheaper pod can start before it
    needs_lift: bool = False  # taints that were kept from earlier moves are in its way
    skips_stop: bool = False  # a webhook has refused the dry run, and may act only on a real request
    open: bool = True
    is_sent: bool = False  # its first write is out
    tries: int = 0
    steerings: int = 0
    traffic_stops: int = 0
    warms_for: int = 0  # seconds that it may wait for a pod of its workload to pass pacing.minReadySeconds


class MoveQueue:
    """Each workload advances by itself, wave by wave. A move leaves by starting, or is dropped with a reason."""

    def __init__(self, record: Record, *, wave_seconds: float) -> None:
        self.record, self._wave_seconds = record, wave_seconds
        self._drawn_on: dict[Hashable, float] = {}  # workloads, budgets and quotas, and when they last gave up a pod
        self.waiting: list[QueuedMove] = []
        self.stopping: dict[QueuedMove, ActiveMove] = {}  # those whose moves stop their traffic, before the last check
        self.groups: dict[Group, GroupProgress] = {}
        self.lost = 0  # moves that were dropped, and that a new plan may stand in for

    def add(self, evictions: Sequence[PlannedMove], cluster: Cluster, *, starts_slowly: bool) -> None:
        in_order = in_starting_order(evictions, cluster, starts_slowly=starts_slowly)
        self.waiting += [QueuedMove(planned, cluster.workload(planned.pod), latest=planned) for planned in in_order]
        for group, size in Counter(planned.group for planned in evictions).items():
            if group:
                self.groups[group] = GroupProgress(group, size)

    def due(self, moves: Iterable[ActiveMove], paces: Mapping[Workload, Pace]) -> Iterator[QueuedMove]:
        """The waiting whose wave has come, in the order of the queue."""
        waves: dict[Workload, int] = {}
        for move in moves:
            if move.wait is not Wait.NONE and move.phase is not Phase.DONE:
                wave = move.planned.wave if move.unschedulable_since is None else 0
                waves[move.workload] = min(waves.get(move.workload, wave), wave)
        begun: set[Group] = set()
        for queued in self.waiting:
            waves[queued.workload] = min(waves.get(queued.workload, queued.planned.wave), queued.planned.wave)
        for queued in self.waiting:
            wave, group = queued.planned.wave, queued.planned.group
            if isinstance(group, Emptying) and (self.groups[group].moves or queued in self.stopping):
                begun.add(group)
            elif isinstance(group, Emptying) and len(begun) >= _MOST_BEGUN_DRAINS:
                continue
            has_turn = wave == waves[queued.workload] or not paces.get(queued.workload, UNHURRIED).waves
            if has_turn and not queued.is_sent:
                yield queued

    def stop_traffic(self, queued: QueuedMove, move: ActiveMove) -> None:
        self.stopping[queued] = move
        queued.traffic_stops += 1
        move.stop_traffic(move.pod)

    def let_serve(self, queued: QueuedMove) -> None:
        """Ends its traffic stop, if it has one. It stays in the queue."""
        if move := self.stopping.pop(queued, None):
            move.step_back()

    def rest_of_group(self, queued: QueuedMove) -> list[QueuedMove]:
        group = queued.planned.group
        others = (other for other in self.waiting if other is not queued and not other.is_sent)
        return [other for other in others if other.planned.group is group] if group else []

    def started(self, queued: QueuedMove, move: ActiveMove) -> None:
        if queued.open:
            queued.open = False
            self.waiting.remove(queued)
        if queued.planned.group:
            self.groups[queued.planned.group].moves.append(move)

    def draw_on(self, accounts: Iterable[Hashable], now: float) -> None:
        self._drawn_on |= dict.fromkeys(accounts, now)

    def postpone(
        self, queued: QueuedMove, refusal: Refusal, accounts: Iterable[Hashable], now: float, *, extra: float = 0
    ) -> None:
        """Waits for what this cycle has taken to come back, and for anything else a moment and `extra` seconds."""
        queued.blocked_at, queued.not_before, queued.refusal = queued.blocked_at or now, now + POLL_SECONDS, refusal
        returns = [self._drawn_on[account] + self._wave_seconds for account in accounts if account in self._drawn_on]
        if now > max([queued.blocked_at + _PATIENCE_SECONDS + extra, *returns]):
            self.drop(queued, refusal)

    def drop(self, queued: QueuedMove, refusal: Refusal) -> None:
        if not queued.open:
            return
        self._close(queued, refusal)
        self.waiting.remove(queued)
        planned = queued.planned
        if refusal.code == Code.CHECK_FAILED:
            self.record.add_error(f"{planned.step.name}: {refusal.detail}")
        if planned.group and refusal is GONE:
            self.groups[planned.group].size -= 1  # it has left the node anyway
        elif planned.group:
            self.break_group(planned.group, f"{planned.pod.key} stays")

    def drop_where(self, test: Callable[[QueuedMove], object], refusal: Refusal) -> None:
        doomed = [queued for queued in self.waiting if test(queued) and not queued.is_sent]
        for queued in doomed:
            self._close(queued, refusal)
        self.waiting = [queued for queued in self.waiting if queued.open]
        for queued in doomed:
            if queued.planned.group:
                self.break_group(queued.planned.group, f"{queued.planned.pod.key} stays")

    def break_group(self, group: Group, why: str) -> None:
        if group in self.groups and not self.groups[group].broken:  # it may be an earlier batch's
            self.groups[group].broken = True
            refusal = Refusal(Code.INCOMPLETE, f"its group of moves was stopped, since {why}")
            self.drop_where(lambda queued: queued.planned.group is group, refusal)

    def _close(self, queued: QueuedMove, refusal: Refusal) -> None:
        queued.open, planned = False, queued.planned
        self.let_serve(queued)
        self.record.dropped.append(Skip(planned.pod, planned.step, refusal, planned.disruption))
