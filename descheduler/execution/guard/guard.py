"""Answers each eviction on a node that is being drained, and sees to it that every hold ends."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from descheduler.execution.batch import Batch
from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import AnnounceHold, Command, SaveState
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.guard.attempts import Attempts
from descheduler.execution.guard.hold import Attempt, Hold
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.execution.moves.start import top_owner
from descheduler.execution.record import HoldEnd, HoldResult, Record
from descheduler.execution.state.store import StateStore
from descheduler.model.duration import format_duration
from descheduler.model.node import Node
from descheduler.model.pod import Pod
from descheduler.planning.config.drains import Drains, urgent_hold_seconds
from descheduler.planning.counts import CycleCounts
from descheduler.planning.drains.guard import MOST_HOLDS, guard_policy, is_worth_holding
from descheduler.planning.drains.step import REOPENED
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.costs import means_downtime
from descheduler.planning.workloads.health import health_of

_WATCH_SECONDS = 10.0  # for the watch to show a cordon, or to come back
_RETRY_SECONDS = 30.0  # every known drainer asks again within this time
_FORGET_SECONDS = 90.0  # without an eviction of a pod that would be let through; the next one belongs to a new drain
_RESTART_SECONDS = 600.0
_NOTICE_SECONDS = 120.0  # for how long pods that become Ready on an urgent node are looked for
_RECORD_SECONDS = 30.0


class GuardAnswer(NamedTuple):
    """For the drainer. The empty one lets its eviction through."""

    code: int = 0
    message: str = ""
    unseen_node: str = ""  # the watch shows no drain there, and the caller may read the node and ask again


class Guard:
    """Owns the holds. It only asks for moves, so everything that makes a move safe applies to these as well."""

    def __init__(self, config: RunConfig, cache: ClusterCache, store: StateStore, moves: ActiveMoves) -> None:
        self._cache, self._store, self._moves = cache, store, moves
        self._attempts = Attempts(cache, moves)
        self._holds: dict[str, Hold] = {}  # by the pod's uid
        self._urgent: dict[str, float] = {}  # nodes, and when their taints were seen
        self._recreated: dict[str, tuple[str, float]] = {}  # by key: the uid of a pod that we moved, and when
        self._batches: list[Batch] = []  # of its own requests
        self._outbox: list[Command] = []
        self._record, self._record_since = Record(), float("inf")
        self._current_at = self._next_scan = self._next_save = 0.0
        self._has_resumed = self._is_unsaved = False
        self.configure(config)

    @property
    def is_busy(self) -> bool:
        return any(not hold.passes or hold.is_submitted for hold in self._holds.values())

    @property
    def has_news(self) -> bool:
        """A node has changed since the last step, and may have an urgent taint."""
        return bool(self._nodes_to_see)

    def configure(self, config: RunConfig) -> None:
        self.is_on = config.policy.settings.drains.guard and config.stays_awake and not config.dry_run
        self._config = replace(config, policy=guard_policy(config.policy), replan=False)
        self._nodes_to_see = {*self._cache.snapshot.nodes, *self._urgent} if self.is_on else set()

    def see_node(self, name: str) -> None:
        if self.is_on:
            self._nodes_to_see.add(name)

    def answer(
        self, namespace: str, name: str, now: float, *, uid: str = "", node_was_read: bool = False
    ) -> GuardAnswer:
        """`uid` is the eviction's precondition. `node_was_read`: a read has just shown the node as being drained."""
        if not self.is_on or not (self._cache.is_current or now < self._current_at + _WATCH_SECONDS):
            return GuardAnswer()
        self._resume(now)
        pod = self._cache.named(namespace, name)
        if pod is None or uid not in ("", pod.uid) or not self._config.covers(pod):
            return GuardAnswer()
        if not uid and self._is_about_predecessor(pod, now):
            return GuardAnswer(404, "the pod of this name that was asked for has been evicted", unseen_node=pod.node)
        hold = self._holds.get(pod.uid)
        if pod.terminating or not is_worth_holding(pod) or (hold is None and len(self._holds) >= MOST_HOLDS):
            return GuardAnswer()
        if not (node_was_read or self._is_draining(pod.node) or (hold and now < hold.trusted_until)):
            return GuardAnswer(unseen_node=pod.node)
        hold = hold or self._open(pod, since=now)
        hold.trusted_until = now + _WATCH_SECONDS if node_was_read else hold.trusted_until
        return self._answer_for(hold, now)

    def repeats(self, now: float) -> dict[str, tuple[str, str, float]]:
        """The refusals that may be repeated unasked. By the pod's key: its uid, the message, and for how long."""
        return {
            hold.pod.key: (hold.pod.uid, self._refusal(hold, now).message, self._deadline(hold) - now)
            for hold in self._holds.values()
            if self.is_on and hold.held_since is not None and not hold.passes and self._can_move(hold)
        }

    def note_repeats(self, uids: Iterable[str], now: float) -> None:
        for hold in filter(None, map(self._holds.get, uids)):
            hold.asked_at = now

    def known_keys(self) -> set[str]:
        """Of the pods whose evictions need `answer`, even on a node that shows no drain."""
        return {*self._recreated, *(hold.pod.key for hold in self._holds.values())}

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
            self._record.add(batch.record)
            self._record_since = min(self._record_since, now)
        if (self.is_busy or self._batches) and not at_once and now < self._record_since + _RECORD_SECONDS:
            return Record()
        record, self._record, self._record_since = self._record, Record(), float("inf")
        return record

    # Answers

    def _answer_for(self, hold: Hold, now: float) -> GuardAnswer:
        hold.asked_at = now
        is_open_to_judgement = not (hold.is_submitted or hold.move) and hold.passes is not HoldEnd.EXPIRED
        if is_open_to_judgement and now >= hold.tries.next_at and self._can_move(hold):
            hold.passes, hold.tries.next_at = None, now + 0.5
            self._attempts.judge(hold, self._holds.values(), self._config, now)
        self._check_deadline(hold, now)
        if hold.passes:
            return self._let_through(hold, now)
        if hold.held_since is None:
            hold.held_since = now
            self._outbox.append(AnnounceHold(self._result(hold, None, "", now)))
        return self._refusal(hold, now)

    def _refusal(self, hold: Hold, now: float) -> GuardAnswer:
        left = format_duration(max(self._deadline(hold) - now, 1))
        failure = f" Earlier, {hold.tries.problem}." if hold.tries.problem else ""
        return GuardAnswer(
            429,
            f"the descheduler is moving this pod without downtime, and waits for {hold.waiting_for}.{failure} "
            f"It lets the eviction through in {left} at the latest",
        )

    def _let_through(self, hold: Hold, now: float) -> GuardAnswer:
        if why := Budgets(self._cache.cluster(), self._cache.latest(hold.pod)).against_anothers_eviction():
            return GuardAnswer(429, why)
        if hold.passes is HoldEnd.EXPIRED:
            self._note_end(hold, hold.passes, hold.why, now)
        return GuardAnswer()

    def _is_about_predecessor(self, pod: Pod, now: float) -> bool:
        """kubectl asks again by name, and would evict the pod that a StatefulSet has made in the meantime."""
        if hold := next((each for each in self._holds.values() if _is_predecessor(each, pod)), None):
            self._close(hold, HoldEnd.MOVED, "", now)  # the watch has shown both changes since the last step
        uid, at = self._recreated.pop(pod.key, ("", 0))
        return now < at + _RETRY_SECONDS and pod.uid != uid and not self._is_draining(pod.node)

    # Holds

    def _open(self, pod: Pod, *, since: float) -> Hold:
        cluster = self._cache.cluster()
        hold = Hold(pod=pod, workload=cluster.workload(pod), owner=top_owner(cluster, pod), since=since)
        hold.urgent_since, hold.move = self._urgent.get(pod.node), self._moves.of(pod)
        self._holds[pod.uid], self._is_unsaved = hold, True
        self._store.note_hold(pod.uid, since)
        return hold

    def _resume(self, now: float) -> None:
        """The holds of the process before us go on, with the time that they have used."""
        if self._has_resumed or not self.is_on:
            return
        self._has_resumed = True
        for uid, since in self._store.holds():
            pod, is_recent = self._cache.pod(uid), now < since + self._drains.hold_for.seconds + _RESTART_SECONDS
            if pod and is_recent and pod.active and self._config.covers(pod) and self._is_draining(pod.node):
                hold = self._open(pod, since=min(since, now))
                if self._drains.is_urgent(self._cache.snapshot.nodes[pod.node]):
                    hold.urgent_since = hold.since
                else:
                    hold.asked_at = now
            else:
                self._store.forget_hold(uid)

    def _open_urgent_holds(self, now: float) -> None:
        nodes = self._cache.snapshot.nodes
        for name in self._nodes_to_see:
            if name not in nodes or not self._drains.is_urgent(nodes[name]):
                self._urgent.pop(name, None)
            elif name not in self._urgent:
                self._urgent[name], self._next_scan = now, 0
        self._nodes_to_see = set()
        fresh = [name for name, at in self._urgent.items() if now < at + _NOTICE_SECONDS]
        if not (self.is_on and fresh and now >= self._next_scan):
            return
        cluster, self._next_scan = self._cache.cluster(), now + 5
        for name in fresh:
            for pod in cluster.pods_on(cluster.nodes.index[name]):
                has_room = pod.uid not in self._holds and len(self._holds) < MOST_HOLDS
                if has_room and is_worth_holding(pod) and self._config.covers(pod):
                    self._open(pod, since=now)

    def _follow_holds(self, now: float, *, may_move: bool) -> None:
        self._attempts.follow_departures(now)
        moves = {move.pod.uid: move for move in self._moves}
        for hold in list(self._holds.values()):
            hold.move = moves.get(hold.pod.uid, hold.move)
            if self._has_ended(hold, now):
                continue
            hold.urgent_since = hold.urgent_since or self._urgent.get(hold.pod.node)
            self._check_deadline(hold, now)
            if may_move and self._can_move(hold) and self._wants_move(hold, now):
                self._attempts.advance(hold, self._holds.values(), self._config, now)

    def _has_ended(self, hold: Hold, now: float) -> bool:
        pod, move = self._cache.latest(hold.pod), hold.move
        if move and move.is_writing and move in self._moves:  # its answer says who has evicted the pod
            return False
        if pod.terminating and move and move.result.evicted:
            self._close(hold, HoldEnd.MOVED, "", now)
        elif pod.terminating:
            self._close(hold, hold.passes or HoldEnd.DELETED, hold.why, now)
        elif not self.is_on:
            self._close(hold, HoldEnd.CALLED_OFF, "drains.guard was turned off", now)
        elif not (self._is_draining(pod.node) or now < hold.trusted_until):
            self._close(hold, HoldEnd.CALLED_OFF, REOPENED, now)
        elif hold.asked_at is not None and not is_worth_holding(pod) and not hold.passes:
            self._close(hold, HoldEnd.LET_THROUGH, "the pod is no longer Ready", now)
        elif hold.passes and hold.urgent_since is None and now > (hold.asked_at or 0) + _FORGET_SECONDS:
            self._close(hold, HoldEnd.CALLED_OFF, "nobody asks for its eviction any more", now)
        return hold.pod.uid not in self._holds

    def _can_move(self, hold: Hold) -> bool:
        return self._cache.is_current and self._is_draining(hold.pod.node)

    def _wants_move(self, hold: Hold, now: float) -> bool:
        """After its time, a budget may still keep the pod, and then a surge is the only way to empty the node."""
        if hold.is_submitted or hold.move:
            return True
        if hold.passes is HoldEnd.EXPIRED:
            return hold.urgent_since is not None or now < (hold.asked_at or 0) + _RETRY_SECONDS
        return not hold.passes and is_worth_holding(self._cache.latest(hold.pod))

    def _deadline(self, hold: Hold) -> float:
        if (node := self._node(hold.pod.node)) is None:
            return hold.since
        deadline = hold.since + self._drains.hold_seconds(node)
        return deadline if hold.urgent_since is None else min(deadline, hold.urgent_since + urgent_hold_seconds(node))

    def _check_deadline(self, hold: Hold, now: float) -> None:
        if hold.passes or hold.asked_at is None or now < self._deadline(hold):
            return
        why = f"it was still waiting for {hold.waiting_for}" + (
            f"; earlier, {hold.tries.problem}" if hold.tries.problem else ""
        )
        hold.let_through(HoldEnd.EXPIRED, why)

    def _close(self, hold: Hold, end: HoldEnd, why: str, now: float) -> None:
        pod = self._cache.latest(hold.pod)
        if pod.terminating and hold.held_since is not None and not hold.passes and _reuses_name(pod):
            recent = {key: each for key, each in self._recreated.items() if now < each[1] + _RETRY_SECONDS}
            self._recreated = recent | {pod.key: (pod.uid, now)}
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
        is_last = end is HoldEnd.EXPIRED and self._is_last(hold, pod, now)
        was_held = hold.held_since is not None
        return HoldResult(
            pod=hold.pod,
            workload=hold.workload,
            owner=hold.owner,
            began=hold.since,
            was_held=was_held,
            seconds=now - hold.since if was_held or end is HoldEnd.EXPIRED else 0,
            end=end,
            detail=why,
            downtime=end is HoldEnd.DOWNTIME or (is_last and not Budgets(self._cache.cluster(), pod)),
        )

    def _is_last(self, hold: Hold, pod: Pod, now: float) -> bool:
        cluster = self._cache.cluster()
        return not health_of(cluster, hold.workload).ready if pod.released else means_downtime(cluster, pod, now)

    def _request(self) -> Request | None:
        """Only replicas go first."""
        holds = [hold for hold in self._holds.values() if hold.planned]
        holds.sort(key=lambda hold: health_of(self._cache.cluster(), hold.workload).replicas)
        moves = [hold.planned for hold in holds if hold.planned]
        return Request(moves=moves, config=self._config, counts=CycleCounts()) if moves else None

    @property
    def _drains(self) -> Drains:
        return self._config.policy.settings.drains

    def _node(self, name: str) -> Node | None:
        return self._cache.snapshot.nodes.get(name)

    def _is_draining(self, name: str) -> bool:
        return (node := self._node(name)) is not None and self._drains.is_draining(node)


def _reuses_name(pod: Pod) -> bool:
    return pod.owner is not None and (pod.owner.type.reuses_pod_names or not pod.owner.type.readable)


def _is_predecessor(hold: Hold, pod: Pod) -> bool:
    return hold.pod.name == pod.name and hold.pod.namespace == pod.namespace and hold.pod.uid != pod.uid
