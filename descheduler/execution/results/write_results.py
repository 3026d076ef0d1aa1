"""What follows from the API server's answer to an eviction or a release."""

from descheduler.execution.commands import Announce, AnnounceRefusal, Command, News
from descheduler.execution.config import RunConfig
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.surge import Surge
from descheduler.execution.moves.traffic_stop import MOST_VAIN_STOPS, Stage, TrafficStop
from descheduler.execution.queue.dispatcher import CheckedMove
from descheduler.execution.queue.move_queue import MoveQueue, QueuedMove
from descheduler.execution.state.store import StateStore
from descheduler.model.answer import LONGEST_RETRY_AFTER, Answer, Result
from descheduler.model.duration import format_duration
from descheduler.model.pod import REQUEST_EVICT_ONLY
from descheduler.planning.counts import CycleCounts
from descheduler.planning.disruptions import Emptying
from descheduler.planning.plan import PlannedMove
from descheduler.planning.refusals import Code, Refusal
from descheduler.simulation.cluster.journal import Journal

MOST_TRIES = 4
MOST_ERRORS = 5
_PASSING = (Result.BUDGET_SPENT, Result.GONE)
_PAUSE_AFTER_A_STOP = 1.0
_ERRORS = (Result.THROTTLED, Result.WEBHOOK_DOWN, Result.FORBIDDEN, Result.REJECTED, Result.UNCERTAIN)


class WriteResults:
    """A move counts against the limits from the moment that it is sent. One that is refused is retried or dropped."""

    def __init__(self, config: RunConfig, counts: CycleCounts, store: StateStore, queue: MoveQueue) -> None:
        self._config, self._counts, self._store = config, counts, store
        self._queue, self._record = queue, queue.record
        self._sent: dict[ActiveMove, CheckedMove] = {}
        self.quiet_until = 0.0
        self.fatal_error = ""  # why the batch should be given up

    def reserve(self, checked: CheckedMove) -> None:
        move = checked.move
        self._sent[move] = checked
        checked.queued.tries, checked.queued.is_sent = checked.queued.tries + 1, True
        self._counts.charge(Journal(), move.pod, move.workload, move.planned.step)

    def to_first_write(self, move: ActiveMove, answer: Answer | None, now: float) -> list[Command]:
        checked, pod = self._sent.pop(move), move.pod
        checked.queued.is_sent = False
        migrates = pod.is_machine or (self._config.background and REQUEST_EVICT_ONLY in pod.annotations)
        result = answer.result if answer else None
        in_background = result == Result.IN_BACKGROUND and migrates
        # The watch shows whether a release took effect, and one that is not followed would be left behind.
        if result == Result.ACCEPTED or in_background or (result == Result.UNCERTAIN and move.planned.surge):
            return self._accepted(checked.queued, move, in_background=in_background)
        if result != Result.UNCERTAIN:
            self._counts.refund(pod, move.workload, move.planned.step)
            if checked.before_note:
                self._store.restore(checked.before_note)
        commands = self._refused(checked.queued, move.planned, answer, now) if answer else []
        if answer and move.traffic_stop and not checked.queued.open and result not in _PASSING:
            move.traffic_stop.is_refused = True
            self._back_off_after_stops(checked.queued, f"{answer.result}: {answer.message}", now)
        return commands

    def to_handover(self, surge: Surge, answer: Answer | None, now: float) -> list[Command]:
        if answer and answer.result == Result.ACCEPTED:
            self._note_missed_grace(surge)
        was_refused = surge.is_refused
        surge.hear_eviction(answer, now)
        if surge.result.evicted:
            return [Announce(News.EVICTED, surge.result)]
        if answer is None or was_refused or not surge.is_refused:
            return []
        return self._note_refusal(surge.planned, answer, "evicting")

    def to_called_off_stop(self, move: ActiveMove, stop: TrafficStop, now: float) -> list[Command]:
        """The pod serves again, and the move is checked anew, a few times. A refused dry run counts as an answer."""
        if isinstance(move, Surge):
            return self.to_handover(move, stop.refusal, now)
        queued = next(each for each, its_move in self._queue.stopping.items() if its_move is move)
        self._queue.let_serve(queued)
        queued.not_before = now + _PAUSE_AFTER_A_STOP
        if stop.refusal:
            queued.tries += 1
            if stop.refusal.result == Result.DENIED and self._config.rules.asks_operators:
                queued.skips_stop, queued.not_before = True, now
                return []
            may_lag = stop.refusal.result == Result.BUDGET_SPENT and queued.tries < MOST_TRIES
            if may_lag and self._config.rules.must_leave:  # behind other stops; else it would miss its wave
                return []
            return self._refused(queued, move.planned, stop.refusal, now)
        if queued.traffic_stops >= MOST_VAIN_STOPS:
            self._queue.drop(queued, Refusal(Code.PACING, f"its traffic could not stay stopped: {stop.problem}"))
            if stop.has_stopped:
                self._back_off_after_stops(queued, stop.problem, now)
        return []

    def _back_off_after_stops(self, queued: QueuedMove, problem: str, now: float) -> None:
        """Or each cycle would take the workload's pods out of their Services for nothing."""
        if self._config.rules.must_leave:  # its sender decides on further tries
            return
        workload = queued.workload
        why = f"the traffic of {queued.planned.pod.key} was stopped, and it could not be evicted ({problem})"
        pause = format_duration(self._store.setback(str(workload), now))
        self._record.warnings.append(f"{why}; backing off from {workload} for {pause}")
        self._counts.halt(workload, why)
        self._queue.drop_where(lambda other: other.workload == workload, Refusal(Code.BACKOFF, why))

    def _note_missed_grace(self, move: ActiveMove) -> None:
        if (stop := move.traffic_stop) and stop.stage is Stage.GIVEN_UP:
            self._record.warnings.append(f"{move.pod.key} was evicted without pacing.trafficGrace: {stop.problem}")

    def _accepted(self, queued: QueuedMove, move: ActiveMove, *, in_background: bool) -> list[Command]:
        self._note_missed_grace(move)
        move.accept(in_background=in_background)
        self._queue.started(queued, move)
        self._record.results.append(move.result)
        if move.planned.is_move:
            self._counts.leave(Journal(), move.workload, move.planned.node)
        if isinstance(group := move.planned.group, Emptying):
            self._counts.begun_drains.add(group.node)
        if in_background:
            if not self._config.rules.must_leave:  # else its finished pod could not be cleared away
                self._counts.halt(move.workload, "one of its pods is being evicted in the background")
            return [Announce(News.IN_BACKGROUND, move.result)]
        return [Announce(News.RELEASED if move.planned.surge else News.EVICTED, move.result)]

    def _refused(self, queued: QueuedMove, move: PlannedMove, answer: Answer, now: float) -> list[Command]:
        pause, surge = answer.retry_after, move.surge
        if pause is not None and answer.result == Result.THROTTLED:  # that concerns every request
            self.quiet_until = now + pause
        if pause is not None and pause <= LONGEST_RETRY_AFTER and queued.tries < MOST_TRIES:
            queued.not_before = now + pause
            return []
        refusal = Refusal(Code.REFUSED, f"{answer.result}: {answer.message}")
        self._queue.drop(queued, refusal)
        if answer.result in (Result.UNCERTAIN, Result.IN_BACKGROUND):
            self._counts.halt(queued.workload, f"the eviction of {move.pod.key} may still take effect")
        if surge and answer.result == Result.FORBIDDEN:  # it would be the same for its neighbours
            namespace = move.pod.namespace
            self._queue.drop_where(
                lambda queued: queued.planned.surge and queued.workload.namespace == namespace, refusal
            )
        return self._note_refusal(move, answer, "releasing" if surge else "evicting")

    def _note_refusal(self, move: PlannedMove, answer: Answer, doing: str) -> list[Command]:
        self._record.refused.append((move, answer))
        if answer.result in _ERRORS:
            self._record.errors.append(f"{doing} {move.pod.key} failed: {answer.message}")
            if len(self._record.errors) >= MOST_ERRORS or answer.result == Result.THROTTLED:
                self.fatal_error = "the API server keeps failing evictions"
        as_event = self._config.policy.settings.eviction_failure_event_notification
        return [AnnounceRefusal(move, answer, as_event=as_event)]
