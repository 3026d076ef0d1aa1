"""Answers each eviction on a node that is being drained, and sees to it that every hold ends."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from descheduler.execution.batch import Batch
from descheduler.execution.commands import AnnounceHold, Command, Evict, SaveState
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.guard.attempts import Attempts
from descheduler.execution.guard.deadlines import QUIET_SECONDS, NodeDeadlines
from descheduler.execution.guard.hold import Attempt, Hold
from descheduler.execution.guard.names import HeldNames
from descheduler.execution.moves.start import top_owner
from descheduler.execution.moves.surge import Surge
from descheduler.execution.record import HoldEnd, HoldResult, Record
from descheduler.execution.shared import Shared
from descheduler.execution.tries import PAUSE
from descheduler.model.duration import format_duration
from descheduler.model.pace import Deadline
from descheduler.model.pod import Pod
from descheduler.planning.counts import CycleCounts
from descheduler.planning.drains.guard import MOST_HOLDS, guard_policy, is_worth_holding
from descheduler.planning.drains.step import REOPENED
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.arrivals import is_stopping
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.costs import means_downtime
from descheduler.planning.workloads.health import health_of
from descheduler.planning.workloads.machines import machine_served_by

_WATCH_SECONDS = 10.0  # for the watch to show a cordon, or to come back
_ASKING_SECONDS = 30.0  # a drainer that is at work asks again within this time
_KUBECTL_SECONDS = 7.0  # and kubectl within this
_RECORD_SECONDS = 30.0
_GONE = "the pod of this name that was asked for has been evicted"


class GuardAnswer(NamedTuple):
    """For the drainer. The empty one lets its eviction through."""

    code: int = 0
    message: str = ""
    unseen_node: str = ""  # the watch shows no drain there, and the caller may read the node and ask again


class Guard:
    """Owns the holds. It only asks for moves, so everything that makes a move safe applies to these as well."""

    def __init__(self, config: RunConfig, shared: Shared) -> None:
        self._cache, self._store, self._moves = shared.cache, shared.store, shared.moves
        self._stops, self._attempts = shared.stops, Attempts(shared)
        self._holds: dict[str, Hold] = {}  # by the pod's uid
        self._nodes, self._names = NodeDeadlines(shared.cache), HeldNames(shared.cache, shared.store)
        self._batches: list[Batch] = []  # of its own requests
        self._outbox: list[Command] = []
        self._record, self._record_since = Record(), float("inf")
        self._current_at = self._next_save = 0.0
        self._has_resumed = self._is_unsaved = False
        self.configure(config)

    @property
    def is_busy(self) -> bool:
        return any(not hold.passes or hold.is_submitted for hold in self._holds.values())

    @property
    def has_news(self) -> bool:
        """A node has changed since the last step, and may have an urgent taint."""
        return bool(self._nodes.changed)

    def configure(self, config: RunConfig) -> None:
        self.is_on = config.policy.settings.drains.guard and config.stays_awake and not config.dry_run
        self._config = replace(config, policy=guard_policy(config.policy), replan=False)
        for hold in self._holds.values():  # a move names the step of the policy that planned it
            hold.planned = None
        self._nodes.drains = config.policy.settings.drains
        self._nodes.changed.update(self._cache.snapshot.nodes if self.is_on else ())

    def see_node(self, name: str) -> None:
        if self.is_on:
            self._nodes.changed.add(name)

    def answer(
        self,
        namespace: str,
        name: str,
        now: float,
        *,
        uid: str = "",
        grace_seconds: int | None = None,
        node_was_read: bool = False,
    ) -> GuardAnswer:
        """`uid` and `grace_seconds` are the eviction's. `node_was_read`: a read has just shown the node's drain."""
        if not self.is_on or not (self._cache.is_current or now < self._current_at + _WATCH_SECONDS):
            return GuardAnswer()
        self._resume(now)
        pod = self._cache.named(namespace, name)
        is_retry = not (uid or node_was_read) and self._names.was_held(f"{namespace}/{name}", now)
        if is_retry and (answer := self._answer_to_retry(pod, now)):
            return answer
        if pod is None or pod.terminating or uid not in ("", pod.uid) or not self._config.covers(pod):
            return GuardAnswer()
        if pod.claims and (answer := self._answer_for_disk(pod, now)):
            return answer
        hold = self._holds.get(pod.uid)
        if hold is None and not (is_worth_holding(pod) and len(self._holds) < MOST_HOLDS):
            return GuardAnswer()
        if not (node_was_read or self._nodes.is_draining(pod.node) or (hold and now < hold.trusted_until)):
            return GuardAnswer(unseen_node=pod.node)
        hold = hold or self._open(pod, now)
        hold.trusted_until = now + _WATCH_SECONDS if node_was_read else hold.trusted_until
        # Anyone who reaches the port can ask, so no call may cut a pod's own grace period short.
        if grace_seconds and grace_seconds > max(self._store.grace_period(pod.uid), pod.shape.grace_period):
            self._store.note_grace_period(pod.uid, grace_seconds)
            self._is_unsaved = True
        return self._answer_for(hold, now)

    def with_drainers_grace(self, command: Command) -> Command:
        """Our eviction takes the place of the drainer's, so the pod gets as long to stop, whoever began its move."""
        if isinstance(command, Evict) and (seconds := self._store.grace_period(command.pod.uid)):
            return replace(command, grace_seconds=max(seconds, command.grace_seconds or 0))
        return command

    def repeats(self, now: float) -> dict[str, tuple[str, str, float]]:
        """The refusals that may be repeated unasked. By the pod's key: its uid, the message, and for how long."""
        return {
            hold.pod.key: (hold.pod.uid, self._refusal(hold, now).message, self._deadline(hold).evict_by - now)
            for hold in self._holds.values()
            if self.is_on and hold.held_since is not None and not hold.passes and self._can_move(hold)
            if is_worth_holding(self._cache.latest(hold.pod))
        }

    def note_repeats(self, uids: Iterable[str], now: float) -> None:
        for hold in filter(None, map(self._holds.get, uids)):
            self._note_asked(hold, now)

    def known_keys(self) -> set[str]:
        """Of the pods whose evictions need `answer`, even on a node that shows no drain."""
        return {*self._names, *(hold.pod.key for hold in self._holds.values())}

    def deadlines(self, now: float) -> dict[str, Deadline]:
        """Of the nodes that someone is waiting for."""
        found: dict[str, Deadline] = {}
        for hold in self._holds.values():
            if not hold.passes or self._is_awaited(hold, now):
                deadline = self._node_deadline(hold)
                found[hold.pod.node] = min(found.get(hold.pod.node, deadline), deadline)
        return found

    def follow(self, now: float, *, may_move: bool) -> tuple[list[Command], Request | None]:
        """A request must be submitted, and its batch passed to `submitted`."""
        request = None
        if self._cache.is_current:
            self._current_at = now
            self._resume(now)
            self._open_urgent_holds(now)
            self._follow_holds(now, may_move=may_move)
            request = self._request() if may_move else None
        if self._is_unsaved and now >= self._next_save:
            self._is_unsaved, self._next_save = False, now + 1
            self._outbox.append(SaveState())
        commands, self._outbox = self._outbox, []
        return commands, request

    def submitted(self, batch: Batch) -> None:
        self._batches.append(batch)
        for queued in batch.queue.waiting:
            hold = self._holds[queued.planned.pod.uid]
            hold.planned, hold.attempt = None, Attempt(batch, queued)

    def take_record(self, now: float, *, at_once: bool) -> Record:
        """A drain makes one entry in the history each half minute, and not one for each pod."""
        for batch in [each for each in self._batches if each.ended]:
            self._batches.remove(batch)
            ended = [result for result in batch.record.results if not result.still_surging]
            self._record.add(replace(batch.record, results=ended))  # the others are told of when they end
            self._record_since = min(self._record_since, now)
        if (self.is_busy or self._batches) and not at_once and now < self._record_since + _RECORD_SECONDS:
            return Record()
        record, self._record, self._record_since = self._record, Record(), float("inf")
        return record

    # Answers

    def _answer_to_retry(self, pod: Pod | None, now: float) -> GuardAnswer | None:
        """To an eviction by a name that has been held. None if it is one like any other."""
        if pod is None:  # the watch may not show the new pod yet
            return GuardAnswer(404, _GONE)
        if pod.terminating:  # nor that this one has gone; and after a 404 the drainer would not wait for it to stop
            has_time = is_stopping(pod, now) and now < self._nodes.of(pod.node).evict_by
            return GuardAnswer(429, "the pod has been evicted, and is stopping") if has_time else None
        if (pod.uid in self._holds and self._holds[pod.uid].asked_at) or not self._names.is_successor(pod):
            return None
        if self._names.has_come_back(pod):
            return GuardAnswer(404, _GONE)
        return None if self._nodes.is_draining(pod.node) else GuardAnswer(404, _GONE, unseen_node=pod.node)

    def _answer_for_disk(self, pod: Pod, now: float) -> GuardAnswer | None:
        """There is nothing to move, so it needs no hold: KubeVirt deletes the pod once its machine has left."""
        if not (self._nodes.is_draining(pod.node) and (machine := machine_served_by(self._cache.cluster(), pod))):
            return None
        self._nodes.note_activity(pod.node, now)
        has_time = now < self._nodes.of(pod.node).evict_by
        return (
            GuardAnswer(429, f"it holds a disk of the machine {machine.name}, which leaves first") if has_time else None
        )

    def _answer_for(self, hold: Hold, now: float) -> GuardAnswer:
        self._note_asked(hold, now)
        hold.was_unready = not is_worth_holding(self._cache.latest(hold.pod))
        if hold.was_unready:  # the hold stays, or each failed probe would start its time again
            return GuardAnswer()
        is_settled = hold.is_submitted or hold.move or hold.is_given_up or hold.passes is HoldEnd.EXPIRED
        if not is_settled and now >= hold.tries.next_at and self._can_move(hold):
            hold.passes, hold.tries.next_at = None, now + PAUSE
            self._attempts.judge(hold, self._holds.values(), self._config, now)
        self._check_deadline(hold, now)
        if hold.passes:
            return self._let_through(hold, now)
        if hold.held_since is None:
            hold.held_since, self._is_unsaved = now, True
            self._note_asked(hold, now)
            self._outbox.append(AnnounceHold(self._result(hold, None, "", now)))
        return self._refusal(hold, now)

    def _note_asked(self, hold: Hold, now: float) -> None:
        hold.asked_at = now
        self._nodes.note_activity(hold.pod.node, now)
        if hold.held_since is not None:
            self._names.note_asked(hold.pod, now)

    def _refusal(self, hold: Hold, now: float) -> GuardAnswer:
        left = format_duration(max(self._deadline(hold).evict_by - now, 1))
        failure = f" Earlier, {hold.tries.problem}." if hold.tries.problem else ""
        return GuardAnswer(
            429,
            f"the descheduler is moving this pod without downtime, and waits for {hold.waiting_for}.{failure} "
            f"It lets the eviction through in {left} at the latest",
        )

    def _let_through(self, hold: Hold, now: float) -> GuardAnswer:
        budgets = Budgets(self._cache.cluster(), self._cache.latest(hold.pod), self._stops.for_budgets(now))
        is_handed_over = isinstance(hold.move, Surge) and hold.move.is_refused  # its replacement is available
        if not is_handed_over and (why := budgets.against_anothers_eviction()):
            return GuardAnswer(429, why)
        if hold.passes is HoldEnd.EXPIRED:
            self._note_end(hold, hold.passes, hold.why, now)
        return GuardAnswer()

    # Holds

    def _open(self, pod: Pod, now: float) -> Hold:
        cluster, since = self._cache.cluster(), self._nodes.note_activity(pod.node, now)
        hold = Hold(pod=pod, workload=cluster.workload(pod), owner=top_owner(cluster, pod), since=since, opened_at=now)
        hold.move = self._moves.of(pod)
        self._holds[pod.uid], self._is_unsaved = hold, True
        self._store.note_hold(pod.uid, since)
        return hold

    def _resume(self, now: float) -> None:
        """The holds of the process before us go on, with the time that they have used."""
        if self._has_resumed or not self.is_on:
            return
        self._has_resumed = True
        for uid, since in self._store.holds():
            if (pod := self._cache.pod(uid)) and self._config.covers(pod) and self._nodes.is_draining(pod.node):
                self._nodes.resume(pod.node, min(since, now), now)
                hold = self._open(pod, now)
                hold.opened_at, hold.asked_at = hold.since, None if self._nodes.is_urgent(pod.node) else now
            else:
                self._store.forget_hold(uid)

    def _open_urgent_holds(self, now: float) -> None:
        for name in self._nodes.follow(now) if self.is_on else ():
            cluster = self._cache.cluster()
            for pod in cluster.pods_on(cluster.nodes.index[name]):
                has_room = pod.uid not in self._holds and len(self._holds) < MOST_HOLDS
                if has_room and is_worth_holding(pod) and self._config.covers(pod):
                    self._open(pod, now)

    def _follow_holds(self, now: float, *, may_move: bool) -> None:
        self._attempts.follow_departures(now)
        self._names.follow(self._nodes.drains, now)
        moves = {move.pod.uid: move for move in self._moves}
        for hold in list(self._holds.values()):
            hold.move = moves.get(hold.pod.uid, hold.move)
            if self._has_ended(hold, now):
                continue
            self._check_deadline(hold, now)
            if not hold.passes:  # Karpenter does not ask for a pod that surges
                self._nodes.note_activity(hold.pod.node, now)
            if may_move and self._can_move(hold) and self._wants_move(hold, now):
                self._attempts.advance(hold, self._holds.values(), self._config, now)

    def _has_ended(self, hold: Hold, now: float) -> bool:
        pod, move = self._cache.latest(hold.pod), hold.move
        if move and move.is_writing and move in self._moves:  # its answer says who has evicted the pod
            return False
        if pod.terminating and move and move.result.evicted:
            self._close(hold, HoldEnd.MOVED, "", now)
        elif pod.terminating and hold.was_unready and not hold.passes:
            self._close(hold, HoldEnd.LET_THROUGH, "the pod is no longer Ready", now)
        elif pod.terminating:
            self._close(hold, hold.passes or HoldEnd.DELETED, hold.why, now)
        elif not self.is_on:
            self._close(hold, HoldEnd.CALLED_OFF, "drains.guard was turned off", now)
        elif not (self._nodes.is_draining(pod.node) or now < hold.trusted_until):
            self._close(hold, HoldEnd.CALLED_OFF, REOPENED, now)
        elif hold.passes and now > (hold.asked_at or 0) + QUIET_SECONDS and not self._nodes.is_urgent(pod.node):
            self._note_silence(hold, now)
        return hold.pod.uid not in self._holds

    def _note_silence(self, hold: Hold, now: float) -> None:
        """An expired hold stays so, since its drainer may only be pausing. It no longer counts as open."""
        why = "nobody asks for its eviction any more"
        if hold.passes is not HoldEnd.EXPIRED:
            self._close(hold, HoldEnd.CALLED_OFF, why, now)
        elif hold.held_since is not None and not hold.is_recorded:
            self._note_end(hold, HoldEnd.CALLED_OFF, why, now)
            hold.held_since, hold.is_recorded = None, False

    def _can_move(self, hold: Hold) -> bool:
        return self._cache.is_current and self._nodes.is_draining(hold.pod.node)

    def _wants_move(self, hold: Hold, now: float) -> bool:
        """After its time, a budget may still keep the pod, and then a surge is the only way to empty the node."""
        if hold.is_submitted or hold.move:
            return True
        if hold.is_given_up or not is_worth_holding(self._cache.latest(hold.pod)):
            return False
        if hold.passes:
            return hold.passes is HoldEnd.EXPIRED and self._is_awaited(hold, now) and self._is_owed(hold, now)
        return self._is_owed(hold, now)

    def _is_owed(self, hold: Hold, now: float) -> bool:
        """Without a budget, the first eviction would have passed. With one, a drain ends when its drainer does."""
        return self._is_awaited(hold, now, within=_KUBECTL_SECONDS) or not Budgets(self._cache.cluster(), hold.pod)

    def _is_awaited(self, hold: Hold, now: float, *, within: float = _ASKING_SECONDS) -> bool:
        return self._nodes.is_urgent(hold.pod.node) or now < (hold.asked_at or 0) + within

    def _node_deadline(self, hold: Hold) -> Deadline:
        return self._nodes.of(hold.pod.node, since=hold.since)

    def _deadline(self, hold: Hold) -> Deadline:
        return self._node_deadline(hold).for_pod(hold.pod.shape)

    def _check_deadline(self, hold: Hold, now: float) -> None:
        if hold.passes or hold.asked_at is None or now < self._deadline(hold).evict_by:
            return
        why = [f"it was still waiting for {hold.waiting_for}"]
        if hold.tries.problem:
            why.append(f"earlier, {hold.tries.problem}")
        if now < self._node_deadline(hold).evict_by:
            why.append(f"it may need {format_duration(hold.pod.shape.stop_seconds)} to stop")
        hold.let_through(HoldEnd.EXPIRED, "; ".join(why))

    def _close(self, hold: Hold, end: HoldEnd, why: str, now: float) -> None:
        pod = self._cache.latest(hold.pod)
        del self._holds[pod.uid]
        self._store.forget_hold(pod.uid)
        self._is_unsaved = True
        if hold.attempt and not hold.attempt.queued.is_sent:
            hold.attempt.batch.queue.drop(hold.attempt.queued, Refusal(Code.CHANGED, why or "it has gone"))
        if end is HoldEnd.MOVED:
            self._attempts.note_eviction(pod, now)
        # An eviction that was let through at once is told of only if it has really happened.
        if hold.held_since is not None or (hold.asked_at is not None and hold.passes is end and pod.terminating):
            self._note_end(hold, end, why, now)

    def _note_end(self, hold: Hold, end: HoldEnd, why: str, now: float) -> None:
        if not hold.is_recorded:
            hold.is_recorded, result = True, self._result(hold, end, why, now)
            self._record.holds.append(result)
            self._record_since = min(self._record_since, now)
            self._outbox.append(AnnounceHold(result))

    def _result(self, hold: Hold, end: HoldEnd | None, why: str, now: float) -> HoldResult:
        pod = self._cache.latest(hold.pod)
        was_held = hold.held_since is not None
        return HoldResult(
            pod=hold.pod,
            workload=hold.workload,
            owner=hold.owner,
            began=hold.opened_at,
            was_held=was_held,
            seconds=now - hold.opened_at if was_held or end is HoldEnd.EXPIRED else 0,
            end=end,
            detail=why,
            downtime=end is HoldEnd.DOWNTIME or (end is HoldEnd.EXPIRED and self._goes_down(hold, pod, now)),
        )

    def _goes_down(self, hold: Hold, pod: Pod, now: float) -> bool:
        cluster = self._cache.cluster()
        if not pod.terminating and Budgets(cluster, pod).against_losing_a_pod():  # the API server will refuse it
            return False
        return not health_of(cluster, hold.workload).ready if pod.released else means_downtime(cluster, pod, now)

    def _request(self) -> Request | None:
        """Only replicas go first."""
        holds = [hold for hold in self._holds.values() if hold.planned]
        holds.sort(key=lambda hold: health_of(self._cache.cluster(), hold.workload).replicas)
        moves = [hold.planned for hold in holds if hold.planned]
        return Request(moves=moves, config=self._config, counts=CycleCounts()) if moves else None
