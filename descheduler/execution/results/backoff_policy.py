"""What follows from a move's outcome for the rest of the cycle, and for later ones."""

from collections import Counter

from descheduler.execution.commands import Announce, Command, News, RestoreCost, SaveState
from descheduler.execution.moves.active_move import WATCH_SECONDS, ActiveMove
from descheduler.execution.moves.inherited import LateFailure, StartingReplacement
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.moves.surge import Surge
from descheduler.execution.moves.undo import is_surplus
from descheduler.execution.queue.breaker import Breaker
from descheduler.execution.queue.move_queue import MoveQueue
from descheduler.execution.record import MoveResult, Outcome, describe_failure
from descheduler.execution.shared import Shared
from descheduler.execution.state.format import StartingPod
from descheduler.execution.state.risks import Risks, unreplaced_risk
from descheduler.model.duration import format_duration
from descheduler.model.pod import DELETION_COST
from descheduler.model.surge import LOWEST_DELETION_COST
from descheduler.planning.counts import CycleCounts, Relocation
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules
from descheduler.planning.workloads.costs import runs_to_completion
from descheduler.simulation.cluster.journal import Journal
from descheduler.simulation.cluster.pods import Workload

_AFTERMATH_SECONDS = 600  # a replacement that fails this soon after its success is reported


class BackoffPolicy:
    """Turns the outcomes of one batch's moves into back-offs, dropped moves and announcements."""

    def __init__(
        self, rules: Rules, counts: CycleCounts, shared: Shared, *, queue: MoveQueue, breaker: Breaker
    ) -> None:
        self._rules, self._counts, self._store, self._cache = rules, counts, shared.store, shared.cache
        self._queue, self._breaker, self._record = queue, breaker, queue.record
        self._set_back: set[Workload] = set()
        self._dropped: Counter[Workload] = Counter()

    def landed(self, move: ActiveMove, now: float) -> list[Command]:
        result, planned = move.result, move.planned
        self._store.replaced(str(move.workload))
        commands: list[Command] = [Announce(News.LANDED, result)]
        if planned.is_move and result.landed != planned.node:
            relocation = Relocation(move.pod, source=planned.node, destination=result.landed)
            self._counts.land(Journal(), move.workload, relocation)
        if result.outcome == Outcome.NO_HELP:
            why = f"the replacement of {move.pod.key} landed on {result.landed}, which does not help"
            # Without a forecast nothing has gone against one, and the rest of the plan goes on.
            commands += self._back_off(move, why, now, halt=bool(planned.expected))
        if planned.group and result.landed == planned.node:
            self._queue.break_group(planned.group, f"the replacement of {move.pod.key} came back")
        return commands

    def ended(self, move: ActiveMove, now: float) -> list[Command]:
        result = move.result
        for pod in filter(None, (move.pod, result.replacement)):
            self._store.forget_starting(pod.uid)
        self._note_if_unreplaced(move)
        commands: list[Command] = [Announce(News.ENDED, result)]
        if result.new_failure:
            commands += self._failed(move, now)
        elif result.expired or result.refused:
            commands += self._back_off(move, f"the surge of {move.pod.key} is undone: {result.remark}", now)
        elif move.planned.surge and not result.evicted:
            if not self._rules.must_leave:
                self._halt(move, f"the surge of {move.pod.key} evicted nothing: {result.remark}")
        elif result.available:
            self._breaker.succeeded(result, now)
            self._store.success(str(move.workload), now)
            if result.replacement and not runs_to_completion(result.replacement):
                self._store.watch_success(result.replacement.uid, _origin(move, until=now + _AFTERMATH_SECONDS))
        if move.planned.surge and result.replacement:
            new = self._cache.latest(result.replacement)
            is_cheapest = new.active and new.annotations.get(DELETION_COST) == LOWEST_DELETION_COST
            if is_cheapest and not is_surplus(self._cache.cluster(), new):
                commands.append(RestoreCost(new))
        return commands

    def left_behind(self, move: ActiveMove, reported: MoveResult, now: float, *, stays_awake: bool) -> list[Command]:
        """The batch ends while the move is under way."""
        if isinstance(move, StartingReplacement):
            return []
        self._note_if_unreplaced(move)
        commands = self._failed(move, now) if reported.new_failure else []
        new, warning, is_judged = reported.replacement, "", move.wait is Wait.UNTIL_AVAILABLE
        who = "This process follows it" if stays_awake else "A later run finishes or undoes it"
        if isinstance(move, Surge) and move.give_back_problem:
            self._record.errors.append(f"the surge of {move.pod.key} could not be undone: {move.give_back_problem}")
        elif isinstance(move, Surge) and move.eviction_problem:
            self._record.errors.append(f"the surge of {move.pod.key} could not be finished: {move.eviction_problem}")
        elif isinstance(move, Surge):
            warning = (
                f"the surge of {move.pod.key} is still under way: {reported.remark}. "
                f"{who}, and `descheduler clean-up` ends it"
            )
        elif is_judged and new and reported.landed:
            self._store.watch_starting(new.uid, _origin(move, until=now + WATCH_SECONDS))
            warning = f"{new.key} is still starting on {reported.landed}; a failure will be reported later"
        elif is_judged and not reported.landed:
            warning = f"no replacement of {move.pod.key} had a node when the cycle ended"
        if warning and not self._rules.must_leave:  # a drain is reported later, when that may no longer be true
            self._record.warnings.append(warning)
        return [Announce(News.ENDED, reported), *commands]

    def learn_of(self, failed: ActiveMove, now: float) -> None:
        self._counts.avoided = self._store.avoided_nodes()
        if self._store.backoff().get(str(failed.workload), 0) > now:
            self._halt(failed, describe_failure(failed.result))
        self._breaker.note_failure(failed.result)
        self._halt_if_tripped(now)

    def _note_if_unreplaced(self, move: ActiveMove) -> None:
        """The replacement of another pod may have cleared the note that was made before the eviction."""
        is_missing = move.result.replacement is None and (move.result.failure or move.phase is not Phase.DONE)
        if is_missing and move.wait is Wait.UNTIL_AVAILABLE and not move.planned.surge:
            self._store.note(unreplaced_risk(self._cache.cluster(), move.pod))

    def _failed(self, move: ActiveMove, now: float) -> list[Command]:
        if move.result.failure and move.result.failure.is_excused:
            return []
        if about_node := self._breaker.failed(move.result, now):
            self._record.warnings.append(about_node)
            self._counts.avoided = self._store.avoided_nodes()
        node = move.result.failure.node if move.result.failure else ""
        if isinstance(move, LateFailure) and move.is_outage:
            self._store.note(Risks(str(move.workload), down_since=round(move.failed_at), newest_pod=None))
        commands = self._back_off(move, describe_failure(move.result), now, node=node)
        if self._store.is_avoided(node, now):
            self._excuse(node, now)
        self._halt_if_tripped(now)
        return commands

    def _halt_if_tripped(self, now: float) -> None:
        if not self._counts.moves_halted and (why := self._breaker.tripped(now)):
            self._counts.moves_halted = why
            self._record.warnings.append(why)
            self._queue.drop_where(
                lambda queued: queued.planned.is_move or queued.planned.pod.ready, Refusal(Code.INCIDENT, why)
            )

    def _excuse(self, node: str, now: float) -> None:
        for name in self._store.excuse(node, now):
            workload = Workload.parse(name)
            self._counts.resume(workload)
            self._set_back.discard(workload)
            self._queue.lost += self._dropped.pop(workload, 0)
            self._record.warnings.append(f"{workload} has failed only on {node}, so its back-off is over")

    def _back_off(self, move: ActiveMove, why: str, now: float, *, halt: bool = True, node: str = "") -> list[Command]:
        commands: list[Command] = []
        pause = format_duration(self._store.setback(str(move.workload), now, node=node))
        if move.workload not in self._set_back:
            self._set_back.add(move.workload)
            who = "backing" if self._rules.heeds_protections else "policies are backing"
            backing_off = f"{who} off from {move.workload} for {pause}"
            self._record.warnings.append(backing_off if move.result.failure else f"{why}; {backing_off}")
            commands.append(Announce(News.SETBACK, move.result, f"{why}; {backing_off}"))
        if halt:
            self._halt(move, why)
        return [*commands, SaveState()]

    def _halt(self, move: ActiveMove, why: str) -> None:
        self._counts.halt(move.workload, why)
        self._dropped[move.workload] += sum(queued.workload == move.workload for queued in self._queue.waiting)
        self._queue.drop_where(lambda queued: queued.workload == move.workload, Refusal(Code.BACKOFF, why))
        if move.planned.group:
            self._queue.break_group(move.planned.group, why)


def _origin(move: ActiveMove, *, until: float) -> StartingPod:
    step, may_recover = move.planned.step, move.settings.drains is not None
    return StartingPod(step.profile, step.name, move.planned.node, round(until), may_recover)
