"""One request, from its submission until its report can be written."""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy

from descheduler.execution import events
from descheduler.execution.commands import Command, Replan
from descheduler.execution.config import Request
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.phase import Phase
from descheduler.execution.moves.surge import Surge
from descheduler.execution.moves.traffic_stop import Stage
from descheduler.execution.queue.breaker import Breaker
from descheduler.execution.queue.dispatcher import CheckedMove, Dispatcher
from descheduler.execution.queue.move_queue import MoveQueue, QueuedMove
from descheduler.execution.record import EMPTIED, Record
from descheduler.execution.results.backoff_policy import BackoffPolicy
from descheduler.execution.results.write_results import WriteResults
from descheduler.execution.shared import Shared
from descheduler.execution.waiting_pods import is_passing
from descheduler.model.answer import Answer
from descheduler.planning.disruptions import Emptying, Room
from descheduler.planning.plan import PlannedMove
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.budgets import Stops

_MOST_REPLANS = 3
SUPERSEDED = Refusal(Code.DEFERRED, "the cluster has changed, and a newer plan has taken this one's place")


class Batch:
    """Owns the request's queue, its counts against the limits, and its record. All of them end with it."""

    def __init__(self, request: Request, shared: Shared, now: float) -> None:
        config, counts, pacing = request.config, request.counts, request.config.policy.settings.pacing
        self.config, self.counts, self.supersedes = config, counts, request.supersedes
        self._cache, self._all_moves, self._taints = shared.cache, shared.moves, shared.taints
        self.record = Record()
        self.queue = queue = MoveQueue(self.record, wave_seconds=config.wave_seconds)
        self.moves: list[ActiveMove] = []
        breaker = Breaker(config.policy, shared.cache, shared.store)
        self.dispatcher = Dispatcher(config, counts, shared, own=self.moves, queue=queue, breaker=breaker)
        self._backoffs = BackoffPolicy(config.rules, counts, shared, queue=queue, breaker=breaker)
        self._writes = WriteResults(config, counts, shared.store, queue)
        self._deadline = now + pacing.cycle_timeout.seconds
        self._replans_left = _MOST_REPLANS if config.replan and config.policy.settings.placement.checked else 0
        self._replanning = 0  # how many moves the coming plan may stand in for
        self.halt_reason = ""  # why it starts no more moves
        self.ended = False
        self._enqueue(request.moves)

    @property
    def summary(self) -> str:
        under_way = sum(move.is_awaited for move in self.moves)
        return f"{len(self.record.evictions)} evicted, {under_way} under way, {len(self.queue.waiting)} to go"

    @property
    def has_work(self) -> bool:
        if self.halt_reason:
            return any(move.is_writing or (isinstance(move, Surge) and move.is_ending) for move in self.moves)
        groups_open = any(not progress.result for progress in self.queue.groups.values())
        is_moving = self.queue.waiting or self.dispatcher.is_busy or any(move.is_awaited for move in self.moves)
        return bool(is_moving or groups_open or self._replanning or self._wants_replan)

    @property
    def fatal_error(self) -> str:
        return self._writes.fatal_error

    def take_over(self, move: ActiveMove) -> None:
        self.moves.append(move)
        self.record.results.append(move.result)

    def halt(self, why: str) -> None:
        self.halt_reason = self.halt_reason or why
        self.dispatcher.forget_check()
        for queued in list(self.queue.stopping):
            self.queue.let_serve(queued)

    def give_way(self, newer: Request) -> None:
        """Drops what it has not begun, but for the moves that the newer plan wants too and cannot make yet.

        A group that has begun goes on, since half a drain is worth nothing.
        """
        self._replans_left = 0
        has_same_settings = newer.config.policy.settings == self.config.policy.settings
        still_wanted = {skip.pod.uid for skip in newer.held_back if has_same_settings and is_passing(skip.refusal)}

        def goes_on(queued: QueuedMove) -> bool:
            group = queued.planned.group
            return bool(self.queue.groups[group].moves) if group else queued.planned.pod.uid in still_wanted

        self.queue.drop_where(lambda queued: not goes_on(queued), SUPERSEDED)

    def learn_of(self, failed: ActiveMove, now: float) -> None:
        """Of another batch's failure."""
        self._backoffs.learn_of(failed, now)

    def hear_answer(self, move: ActiveMove, answer: Answer | None, now: float) -> list[Command]:
        if move.is_unanswered:
            commands = self._writes.to_first_write(move, answer, now)
            if not move.has_begun:
                self._drop(move, now)
            return commands
        return self._writes.to_handover(move, answer, now) if isinstance(move, Surge) else []

    def hear_plan(self, answer: events.Replanned) -> None:
        """The new plan stands in for the moves that were dropped, and never adds to their number."""
        most, self._replanning = self._replanning, 0
        refused = {move.pod.uid for move, _ in self.record.refused}
        possible = [move for move in answer.moves if move.pod.uid not in refused][:most]
        chosen = {move.pod for move in possible}
        incomplete = {move.group for move in answer.moves if move.pod not in chosen} - {None}
        if not self.halt_reason and (moves := [move for move in possible if move.group not in incomplete]):
            self._cache.adopt(answer.planned_on)
            self._enqueue(moves)

    def follow_moves(self, stops: Stops, now: float, *, drawn_on: Iterable[Hashable]) -> list[Command]:
        """`drawn_on` are the accounts of every batch's awaited moves."""
        if not self.halt_reason and now > self._deadline:
            self.halt(f"pacing.cycleTimeout ({self.config.policy.settings.pacing.cycle_timeout}) has passed")
            for move in self.moves:
                move.end_wait()
        commands: list[Command] = []
        for move in list(self.moves):
            if (stop := move.traffic_stop) and stop.stage is Stage.CALLED_OFF and not move.is_writing:
                commands += self._writes.to_called_off_stop(move, stop, now)
            if move.phase is Phase.DONE and not move.has_begun:
                self._drop(move, now)
            elif self._cache.is_current:
                commands += self._advance(move, stops, now)
        own_accounts = (account for move in self.moves if move.is_awaited for account in move.accounts)
        self.queue.draw_on(drawn_on if self.queue.waiting else own_accounts, now)
        return commands + self._conclude_groups(now, final=False) if self._cache.is_current else commands

    def dispatch(self, now: float) -> list[Command] | ActiveMove:
        """A move that is returned has been counted against the limits, and its first write must follow."""
        if self.queue.waiting and (closed := self.config.policy.settings.pacing.closed(now)):
            self._defer_the_rest(closed)
        is_idle = not (self.queue.waiting or self.dispatcher.is_busy or any(move.is_awaited for move in self.moves))
        if is_idle:
            return [self._replan(now)] if self._wants_replan and not self._replanning else []
        if now < self._writes.quiet_until:
            return []
        decision = self.dispatcher.step(now)
        if not isinstance(decision, CheckedMove):
            return decision
        move, queued, tainted = decision.move, decision.queued, self._taints.written
        if move not in self.moves:
            self.moves.append(move)
            self._all_moves.add(move)
        if queued in self.queue.stopping:
            return []
        self._writes.reserve(decision)
        move.result.held = move.pod.demand if move.pod.active else None
        steered_from = tainted if queued.steerings else (node for node in queued.planned.steer if node in tainted)
        move.result.steered_from = tuple(steered_from)
        return move

    def end(self, now: float) -> tuple[list[Command], Sequence[ActiveMove]]:
        """Completes the record. Returns the last announcements, and the moves that are still under way."""
        self.ended, commands = True, list[Command]()
        self.dispatcher.forget_check()
        if self.queue.waiting:
            self._defer_the_rest(self.halt_reason or "the cycle ended")
        commands += self._conclude_groups(now, final=True)
        unfinished = []
        for move in (move for move in self.moves if move.has_begun):
            if move.phase is Phase.DONE:
                commands += self._backoffs.ended(move, now)
            else:
                reported = move.report_so_far()
                self.record.results[self.record.results.index(move.result)] = reported
                commands += self._backoffs.left_behind(move, reported, now, stays_awake=self.config.stays_awake)
                move.result.reported = copy(reported)
                unfinished.append(move)
        for move in list(self.moves):
            if move not in unfinished:
                self._drop(move, now)
        return commands, unfinished

    @property
    def _wants_replan(self) -> bool:
        return bool(self.queue.lost and self._replans_left and not self.counts.moves_halted)

    def _advance(self, move: ActiveMove, stops: Stops, now: float) -> list[Command]:
        landed_before = move.result.landed
        commands = move.advance(self._cache, stops, now)
        if move.result.landed and not landed_before:
            commands += self._backoffs.landed(move, now)
        if move.phase is Phase.DONE:
            self._drop(move, now)
            commands += self._backoffs.ended(move, now)
        return commands

    def _replan(self, now: float) -> Replan:
        self._replanning, self.queue.lost = self.queue.lost, 0
        self._replans_left -= 1
        counts = self.counts.fork()
        # A node whose drain has begun stays closed, and the new plan finishes it first.
        counts.closed = {each.group.node: each.group for each in self.queue.groups.values() if each.moves}
        self.counts.closed = dict(counts.closed)
        tainted = self._taints.tainted(self._cache.steered) - self._taints.wanted
        if not self._all_moves:
            self._cache.release_cluster()
        policy = self.dispatcher.policy(now)
        return Replan(self, self._cache.copy(), policy, self.config.schedulers, counts, frozenset(tainted), now)

    def _enqueue(self, moves: list[PlannedMove]) -> None:
        if moves:
            self.queue.add(moves, self._cache.cluster(), starts_slowly=self.config.rules.starts_slowly)
            self.counts.closed |= {each.group.node: each.group for each in moves if each.group}

    def _drop(self, move: ActiveMove, now: float) -> None:
        self.moves.remove(move)
        self._all_moves.remove(move, now)

    def _defer_the_rest(self, why: str) -> None:
        self.record.warnings.append(f"{len(self.queue.waiting)} eviction(s) wait for the next cycle: {why}")
        self.queue.drop_where(lambda _: True, Refusal(Code.DEFERRED, why))

    def _conclude_groups(self, now: float, *, final: bool) -> list[Command]:
        commands: list[Command] = []
        placement, wave_seconds = self.config.policy.settings.placement, self.config.wave_seconds
        for group, progress in self.queue.groups.items():
            if progress.result:
                continue
            progress.result = progress.conclude(self._cache, now=now, wave_seconds=wave_seconds, final=final)
            self.record.groups[group] = progress.result
            is_emptied = progress.result == EMPTIED
            if is_emptied and isinstance(group, Emptying) and group.hold and (placement.steer or placement.direct):
                commands.append(self._taints.keep_tainted(group.node, until=now + group.hold))
                self.record.left_tainted[group.node] = group.hold
            if isinstance(group, Room) and (pod := self._cache.latest(group.beneficiary)).node and progress.result:
                self.record.bound.append(pod)
        return commands
