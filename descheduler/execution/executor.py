"""Carries out requests, and clears up. Events and the time go in, and commands come out. It does no I/O."""

import msgspec

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED
from descheduler.decoding.entries import Name, entry_of
from descheduler.execution import events
from descheduler.execution.batch import SUPERSEDED, Batch
from descheduler.execution.cache import ClusterCache, PodUpdate
from descheduler.execution.cleanup import Cleanup
from descheduler.execution.commands import Command, KeepTainted, Relist, Taint
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.drain_deadlines import DrainDeadlines
from descheduler.execution.guard.guard import Guard
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.execution.moves.surge import Surge
from descheduler.execution.moves.traffic_stops import TrafficStops
from descheduler.execution.placement.nominations import Nominations
from descheduler.execution.placement.taints import SteeringTaints
from descheduler.execution.precedence import Precedence
from descheduler.execution.queue.breaker import workloads_going_down
from descheduler.execution.record import Record
from descheduler.execution.shared import Shared
from descheduler.execution.state.recoveries import note_recoveries
from descheduler.execution.state.store import StateStore
from descheduler.execution.triggers import ChangeTriggers
from descheduler.model.snapshot import Budget, Controller
from descheduler.planning.counts import CycleCounts
from descheduler.planning.drains.deadlines import paces_for

_SIGHT_SECONDS = 10.0  # for the watch to show our own write
_PACE_SECONDS = 0.5
_WIND_DOWN_SECONDS = 20.0  # of the 30 that a kubelet leaves between SIGTERM and SIGKILL


class Executor:
    """Call `take` with each event, and `step` until `ended`.

    Each request becomes a Batch. What a batch leaves under way passes to the standing batch, which has no queue. Unless
    the process stays awake, the executor ends with its last batch.
    """

    def __init__(self, config: RunConfig, cache: ClusterCache, store: StateStore) -> None:
        self._config, self._cache, self._store = config, cache, store
        self._moves = ActiveMoves(cache)
        self._taints, self._stops = SteeringTaints(), TrafficStops(cache)
        self._shared = Shared(cache, store, self._moves, self._taints, self._stops, Precedence(cache, self._moves))
        cache.set_min_ready_floor(config.policy.settings.pacing.min_ready_seconds)
        self._nominations = Nominations(cache, config)
        self._cleanup = Cleanup(cache, store, self._moves)
        self.triggers = ChangeTriggers()
        self.guard, self._drain_deadlines = Guard(config, self._shared), DrainDeadlines()
        self._batches: list[Batch] = []  # in the order in which their moves may start
        self._standing = self._new_standing_batch()
        self._reporting = self._standing  # its record gets what belongs to no move
        self._idle_since: dict[Batch, float] = {}  # it only waits for the clearing up
        self._outbox: list[Command] = []
        self._relisted_at = self._paced_at = 0.0
        self._was_broken_off = False
        self._stop_reason = ""
        self._stop_by = float("inf")
        self.failure = ""  # what stopped it, if that was an error
        self.ended = False

    @property
    def is_idle(self) -> bool:
        has_marks_out = self._nominations.has_gated_pods or self._taints.is_in_use or self._stops.is_busy
        return not (self._batches or self._moves or has_marks_out or self.guard.is_busy)

    @property
    def move_count(self) -> int:
        return len(self._moves)

    @property
    def open_surges(self) -> list[Surge]:
        """Those that belong to no open batch."""
        return [move for move in self._standing.moves if isinstance(move, Surge)]

    def awaited(self) -> dict[str, str]:
        """What each move is waiting for, by its old pod's uid."""
        return {move.pod.uid: move.waiting_for for move in self._moves}

    def submit(self, request: Request, now: float) -> Batch:
        self._config = request.config
        self._cache.set_min_ready_floor(request.config.policy.settings.pacing.min_ready_seconds)
        self.guard.configure(request.config)
        if request.moves:
            self._cache.adopt(request.planned_on)
        for earlier in self._batches:
            if request.supersedes and earlier.supersedes:
                earlier.give_way(request)
        queued = {each.planned.pod.uid for earlier in self._batches for each in earlier.queue.waiting}
        self.triggers.waiting.add(skip for skip in request.held_back if skip.pod.uid not in queued)
        batch = self._reporting = self._open_batch(request, now)
        if self._stop_reason:
            batch.halt(self._stop_reason)
        if self.ended:
            self._end_batch(batch, now)
        return batch

    def take_standing_record(self, now: float) -> Record:
        """What has happened outside all cycles since this was last asked."""
        record = self._renew_standing_batch()
        record.add(self.guard.take_record(now, at_once=self.ended))
        return record

    def _renew_standing_batch(self) -> Record:
        old = self._standing
        if len(old.record.results) == len(old.moves) and not (old.record.warnings or old.record.errors):
            old.record.cleared_up.clear()
            return Record()
        self._standing = self._new_standing_batch()
        if self._reporting is old:
            self._reporting = self._standing
        for move in () if old.ended else old.moves:
            old.record.results.remove(move.result)
            self._standing.take_over(move)
        return old.record

    # Events

    def take(self, event: events.Event, now: float) -> None:
        if isinstance(event, events.WatchNews):
            self._take_watch_news(event, now)
        elif isinstance(event, events.MoveReply):
            self._take_move_reply(event, now)
        elif isinstance(event, events.WriteReply):
            self._take_write_reply(event, now)
        elif isinstance(event, events.Checked | events.Replanned):
            self._take_batch_reply(event, now)
        elif isinstance(event, events.Trouble):
            self._reporting.record.warnings.append(event.warning)
        elif isinstance(event, events.BrokenOff):
            self._break_off(event.reason, now)
        else:
            self._stop(event.reason, now, is_error=event.error)

    def _take_watch_news(self, event: events.WatchNews, now: float) -> None:
        match event:
            case events.Changed():
                self._take_change(event, now)
            case events.Unreadable():
                self._cache.doubt(event.kind, event.raw, event.error)
            case events.Relisted():
                self._take_list(event, now)
            case events.Watching():
                self._take_watches(is_current=event.is_current)

    def _take_watches(self, *, is_current: bool) -> None:
        if is_current and not self._cache.is_current and self._was_broken_off:
            self._was_broken_off = False
            self.triggers.waiting.see_progress()
        self._cache.is_current = is_current

    def _take_change(self, change: events.Changed, now: float) -> None:
        kind, raw = change.kind, change.object
        try:
            if kind == "Node":
                self.triggers.see_node(self._cache.apply_node(raw, deleted=change.deleted), now)
                self.guard.see_node(raw.metadata.name)
            elif kind != "Pod":
                self._cache.apply(kind, raw, deleted=change.deleted)
                self._see_object(kind, raw.metadata)
            elif isinstance(raw, wire.Pod) and not change.deleted:
                self._see_pod(self._cache.apply_pod(raw), now)
            else:
                self._see_pod(self._cache.delete_pod(raw.metadata), now)
        except MALFORMED as error:
            self._cache.doubt(kind, msgspec.json.encode(raw), error)

    def _take_list(self, listed: events.Relisted, now: float) -> None:
        self._cache.snapshot.kinds.add(listed.kind)
        for meta in self._cache.missing_from(listed.kind, listed.seen):
            self._take_change(events.Changed(listed.kind, wire.Object(metadata=meta), deleted=True), now)
        if listed.kind == "Pod":
            self._relisted_at = now
            for move in self._moves.relisted(now):
                self._note_replacement(move)

    def _see_object(self, kind: str, meta: wire.Meta) -> None:
        match entry_of(self._cache.snapshot, kind, Name(meta.namespace, meta.name)):
            case Budget() as budget:
                self.triggers.waiting.see_budget(budget)
            case Controller():
                self.triggers.waiting.see_owner(meta.uid)

    def _see_pod(self, update: PodUpdate | None, now: float) -> None:
        if update:
            self.triggers.see_pod(update.pod, now)
            self._nominations.see(update.pod, now)
            self._stops.see(update.pod, now)
            if claimant := self._moves.see(update, now):
                self._note_replacement(claimant)

    def _note_replacement(self, move: ActiveMove) -> None:
        if move.result.replacement:
            self._batch_of(move).counts.note_replacement(move.result.replacement)

    def _take_write_reply(self, event: events.WriteReply, now: float) -> None:
        record = self._reporting.record
        match event:
            case events.TrafficStopAnswered():
                self._stops.hear(event, now)
            case events.Ungated():
                self._nominations.hear(event, record, now)
                if self.ended and event.problem and not event.evicted:
                    record.add_error(f"{event.pod.key} keeps our scheduling gate, and cannot run: {event.problem}")
            case events.CleanupAnswered():
                self._cleanup.hear(event, record, now)
                self._stops.hear(event, now)
                self._taints.hear(event.write)
            case events.NodeWritten():
                self._take_taint_reply(event.write, event.problem, now)

    def _take_taint_reply(self, write: Taint | KeepTainted, problem: str, now: float) -> None:
        self._taints.hear(write)
        for batch in self._batches or [self._reporting]:  # a taint bears on the moves of all
            if problem:
                batch.record.left_tainted.pop(write.node, None)
            elif isinstance(write, Taint):
                batch.record.tainted.add(write.node)
        if problem and isinstance(write, Taint) and self._config.policy.settings.placement.steer:
            self._break_off(problem, now)
        elif problem:
            self._reporting.record.warnings.append(f"the emptied node {write.node} may fill up again: {problem}")

    def _take_batch_reply(self, event: events.Checked | events.Replanned, now: float) -> None:
        for batch in self._batches:
            if isinstance(event, events.Checked):
                batch.dispatcher.hear(event, now)
            elif batch is event.batch:
                batch.hear_plan(event)
        if isinstance(event, events.Checked) and event.gate_refusal:
            self._nominations.give_up(f"a dry run shows that a gate could not be lifted ({event.gate_refusal})")

    def _take_move_reply(self, event: events.MoveReply, now: float) -> None:
        if (move := self._moves.of(event.pod)) is None:
            return
        if isinstance(event, events.Answered):
            batch = self._batch_of(move)
            self._outbox += batch.hear_answer(move, event.answer, now)
            if batch.fatal_error and not batch.halt_reason and batch is not self._standing:
                self._break_off(batch.fatal_error, now)
        else:
            move.hear(event, now)

    def _break_off(self, reason: str, now: float) -> None:
        """A process that stays awake gives up its batches, and goes on following their moves."""
        why, self._was_broken_off = f"the cycle was broken off: {reason}", True
        if not self._config.stays_awake:
            self._stop(why, now, is_error=True)
        for batch in self._batches:
            batch.record.add_error(why)
            batch.halt(why)

    def _stop(self, why: str, now: float, *, is_error: bool) -> None:
        if is_error:
            self.failure = self.failure or why
            self._reporting.record.add_error(why)
        self._stop_reason, self._stop_by = self._stop_reason or why, min(self._stop_by, now + _WIND_DOWN_SECONDS)
        for batch in (*self._batches, self._standing):
            batch.halt(why)

    # Steps

    def step(self, now: float) -> list[Command]:
        if self._config.dry_run:
            self.ended = bool(self._stop_reason)
        elif not self.ended:
            self._advance(now)
        commands, self._outbox = self._outbox, []
        return [self.guard.with_drainers_grace(command) for command in commands]

    def end(self, now: float) -> list[Command]:
        """Ends at once. The commands take back what we have put on the cluster, the most urgent first."""
        if not self.ended:
            self.ended = True
            announcements, self._outbox = self._outbox, self._stops.follow([], now) + self._nominations.close()
            for batch in (*self._batches, self._standing):
                self._end_batch(batch, now)
            self._outbox += self._taints.close() + announcements
        commands, self._outbox = self._outbox, []
        return commands

    def _advance(self, now: float) -> None:
        if self._cache.is_current:
            self._clear_up(now)
            self._set_paces(now)
        self._follow_moves(now)
        self._follow_guard(now)
        self._follow_placements(now)
        if self._cache.is_current and not self._cleanup.is_busy:
            self._dispatch(now)
        self._outbox += self._stops.follow([move.traffic_stop for move in self._moves if move.traffic_stop], now)
        finished = [batch for batch in self._batches if self._is_finished(batch, now)]
        is_last = len(finished) == len(self._batches) and not self._config.stays_awake
        is_cleared_up = (
            len(finished) == len(self._batches) and self._stop_reason and self._is_finished(self._standing, now)
        )
        if (is_last and finished) or is_cleared_up or now > self._stop_by:
            self._outbox = self.end(now)
            return
        for batch in finished:
            self._end_batch(batch, now)
        if self.guard.is_on:  # its next call may come at any moment
            self._cache.keep_cluster()
        elif self.is_idle:
            self._cache.release_cluster()

    def _clear_up(self, now: float) -> None:
        for move in self._cleanup.abandoned_moves(self._config, now):
            move.result.inherited = True
            self._moves.add(move)
            (self._standing if self._config.stays_awake else self._reporting).take_over(move)
        in_use = {*self._nominations.reserved_pods, *self._stops.pods, *self._taints.written}
        self._outbox += self._cleanup.due_writes(self._config, now, in_use=in_use)

    def _set_paces(self, now: float) -> None:
        config = self._config
        deadlines = self.guard.deadlines(now) | self._drain_deadlines.follow(config, self._cache.snapshot.nodes, now)
        if deadlines == self._cache.deadlines and now < self._paced_at + _PACE_SECONDS:
            return
        self._cache.deadlines, self._paced_at, pacing = deadlines, now, config.policy.settings.pacing
        self._cache.set_paces(paces_for(self._cache.cluster(), deadlines, pacing, now) if deadlines else {})

    def _follow_moves(self, now: float) -> None:
        stops = self._stops.for_budgets(now)
        for surge in self._moves.surges if self._stop_reason else ():  # no later run may come
            may_finish = self._config.rules.finishes_surges and self._cache.is_current and not self.failure
            surge.stop(self._stop_reason, now, may_finish=may_finish)
            if not self._cache.is_current:
                self._outbox += surge.conclude(self._cache, stops, now)
        drawn_on = {account for move in self._moves if move.is_awaited for account in move.accounts}
        for batch in (*self._batches, self._standing):
            before = list(batch.moves)
            self._outbox += batch.follow_moves(stops, now, drawn_on=drawn_on)
            for move in (move for move in before if move not in batch.moves):
                self._tell_others_of(move, batch, now)
        is_noting_ahead = self._moves.unanswered or any(batch.dispatcher.is_busy for batch in self._batches)
        if self._cache.is_current and not (self.is_idle or is_noting_ahead):
            note_recoveries(self._store, self._cache, going_down=workloads_going_down(self._moves), now=now)
        if self._moves.unseen_since(self._relisted_at) < now - _SIGHT_SECONDS and self._cache.is_current:
            self._relisted_at = now
            self._outbox.append(Relist())

    def _tell_others_of(self, ended: ActiveMove, its_batch: Batch, now: float) -> None:
        if ended.result.available:
            self.triggers.waiting.see_progress()
        for other in self._batches if ended.result.failure and not ended.result.failure.is_excused else ():
            if other is not its_batch:
                other.learn_of(ended, now)

    def _follow_guard(self, now: float) -> None:
        commands, request = self.guard.follow(now, may_move=not self._stop_reason)
        self._outbox += commands
        if request:
            self.guard.submitted(self._open_batch(request, now))

    def _follow_placements(self, now: float) -> None:
        """Nominations come first, since a gated pod must not wait for taints."""
        going = [batch for batch in self._batches if not batch.halt_reason]
        groups = [each for batch in going for each in batch.queue.groups.values() if each.under_way]
        self._outbox += self._nominations.follow(self._moves, groups, now)
        if failure := self._nominations.take_failure():
            if self._store.may_direct(now) and self._config.policy.settings.placement.direct:
                self._reporting.record.warnings.append(f"{failure}, so moves go by the forecast for now")
            self._store.suspend_direct(now)
        placement = self._config.policy.settings.placement
        clearing = groups if placement.steer else []  # nothing should settle on a node that is half cleared
        if self.guard.is_busy and (placement.steer or placement.direct):  # nor a drain's pods on one that is to be
            clearing = [each for batch in going for each in batch.queue.groups.values() if not each.result]
        is_ahead = any(queued.latest.steer or queued.steerings for batch in going for queued in batch.queue.waiting)
        self._outbox += self._taints.follow(
            clearing={each.group.node for each in clearing},
            keep=bool(going) and (is_ahead or any(move.is_unlanded for move in self._moves)),
            wave_seconds=self._config.wave_seconds,
            now=now,
        )

    def _dispatch(self, now: float) -> None:
        for batch in self._batches:
            decision = [] if batch.halt_reason else batch.dispatch(now)
            if isinstance(decision, ActiveMove):
                may_reserve = batch.dispatcher.policy(now).settings.placement.direct
                self._outbox += [*self._nominations.prepare(decision, now, may_reserve=may_reserve), decision.begin()]
                return
            self._outbox += decision
            if batch.dispatcher.is_busy:  # the rate limit's next request is for the more urgent batch
                return

    def _is_finished(self, batch: Batch, now: float) -> bool:
        if batch.has_work:
            self._idle_since.pop(batch, None)
            return False
        is_clearing_up = (
            self._nominations.is_lifting or self._stops.is_resuming or (self._cleanup.is_busy and not batch.halt_reason)
        )
        has_waited = now > self._idle_since.setdefault(batch, now) + _WIND_DOWN_SECONDS
        return not is_clearing_up or (has_waited and (self._cache.is_current or bool(batch.halt_reason)))

    def _end_batch(self, batch: Batch, now: float) -> None:
        if not self.ended:  # else the last tries are still to come
            for problem in self._nominations.stuck_gates():
                batch.record.add_error(problem)
        announcements, unfinished = batch.end(now)
        self._outbox += announcements
        if batch.config.rules.most_tries == 1:  # else its sender tries again
            self.triggers.waiting.add(skip for skip in batch.record.dropped if skip.refusal is not SUPERSEDED)
        self._idle_since.pop(batch, None)
        self._batches = [other for other in self._batches if other is not batch]
        for move in unfinished:
            if move.is_worth_following and not self.ended:
                self._standing.take_over(move)
            else:
                self._moves.remove(move, now)
        if self._reporting is batch and not self.ended:
            self._reporting = self._batches[0] if self._batches else self._standing

    def _batch_of(self, move: ActiveMove) -> Batch:
        return next((batch for batch in self._batches if move in batch.moves), self._standing)

    def _open_batch(self, request: Request, now: float) -> Batch:
        """Among those of its priority, it comes last, unless it stands in for earlier plans."""
        batch = Batch(request, self._shared, now)
        in_line = [batch, *self._batches] if request.supersedes else [*self._batches, batch]
        self._batches = sorted(in_line, key=lambda each: -each.config.rules.priority)
        return batch

    def _new_standing_batch(self) -> Batch:
        """It begins at the end of time, so it never times out."""
        return Batch(Request(moves=[], config=self._config, counts=CycleCounts()), self._shared, float("inf"))
