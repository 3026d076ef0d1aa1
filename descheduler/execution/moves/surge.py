"""Make before break: the old pod serves on until its replacement is available, and comes back if that fails."""

from dataclasses import replace

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import AskServices, Command, GiveBack, Release, Unmark
from descheduler.execution.events import GivenBack, MoveReply, ServicesAnswered
from descheduler.execution.moves.active_move import ActiveMove, MoveSettings
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.moves.traffic_stop import MOST_VAIN_STOPS
from descheduler.execution.moves.undo import (
    deployment_of,
    is_left_behind,
    is_surplus,
    replacement_among,
    undo_obstacle,
    would_have_surplus,
)
from descheduler.execution.poll import Poll
from descheduler.execution.record import Failure, MoveResult, Outcome
from descheduler.model.answer import Answer, Result
from descheduler.model.pod import DELETION_COST, SURGE, TEMPLATE_HASH, Pod
from descheduler.model.surge import CLOCK_SKEW, LOWEST_DELETION_COST, SurgeMark
from descheduler.planning.drains.step import REOPENED
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.health import health_of
from descheduler.planning.workloads.traffic import traffic_of, traffic_stop_obstacle
from descheduler.simulation.cluster.services import services_of

LIFETIME_IN_WAVES = 3  # a surge expires after this many times pacing.waveTimeout, and its minReadySeconds
_LONGEST_LIFETIME = 86400  # whatever the mark says
_RELEASE_SECONDS = 15.0  # for the watch, or a new list, to show a release whose answer was lost
_DELETION_SECONDS = 3.0  # for the ReplicaSet to delete its surplus after an undo
_MOST_URGENT_TRIES = 5  # to end a surge that has gone wrong, before the run stops waiting for that
# After these the handover is checked and tried again. An uncertain eviction is looked up by the watch first.
_PASSING = (Result.BUDGET_SPENT, Result.BUDGET_STALE, Result.THROTTLED, Result.REPLACED, Result.UNCERTAIN, Result.GONE)


class Surge(ActiveMove):
    """A move that begins with a release, and ends with the eviction or with giving the pod back.

    Either end takes a pod away, so each follows on a fresh look at the Services. While neither is harmless, the old pod
    serves on under its mark.
    """

    def __init__(
        self, result: MoveResult, settings: MoveSettings, mark: SurgeMark, *, helpful: frozenset[str] | None
    ) -> None:
        super().__init__(result, settings, helpful=helpful)
        self.mark, self.controller, self.wait = mark, mark.replica_set_owner, Wait.UNTIL_AVAILABLE
        self.give_back_problem = self.eviction_problem = ""  # of the last try at each
        self._is_process_ending = False
        self._is_giving_back = False
        self._given_back_at: float | None = None
        self._expiry = min(mark.until, mark.since + _LONGEST_LIFETIME) if mark.since < result.began + CLOCK_SKEW else 0
        self._services_poll = Poll()
        self._services: ServicesAnswered | None = None  # until it has been acted on
        self._waiting_for = "its replacement to be available"
        self._undo_reason = ""
        self._urgent_tries = self._vain_stops = 0

    def resume(self, cache: ClusterCache) -> None:
        """Takes over from the run that released the pod."""
        self.phase, self.has_begun = Phase.AWAITING_POD, True
        self._left_at = min(float(self.mark.since), self.result.began)
        cluster, owner = cache.cluster(), cache.controller(self.pod.namespace, self.mark.replica_set_owner)
        running = health_of(cluster, self.workload).by_owner.get(self.mark.replica_set, 0)
        newest = replacement_among(cluster.index.workloads.get(self.workload, []), self.mark)
        if newest and running >= (owner.wanted_pods if owner else 0):
            self.result.replacement = newest
            self._ready_at = (newest.changed_at("Ready") or self.result.began) if newest.ready else None
            if newest.annotations.get(DELETION_COST) == LOWEST_DELETION_COST:
                self.undo("an earlier run had begun to undo it")

    @property
    def is_awaited(self) -> bool:
        return self.is_ending or super().is_awaited

    @property
    def is_writing(self) -> bool:
        return self._is_giving_back or super().is_writing

    @property
    def is_ending(self) -> bool:
        """Its last writes are out, or an undo is wanted and may well be possible."""
        is_undoing = self.phase is Phase.UNDOING and bool(
            self._is_giving_back or self._given_back_at or self._urgent_tries
        )
        return is_undoing or self.phase in (Phase.STOPPING_TRAFFIC, Phase.EVICTING)

    @property
    def waiting_for(self) -> str:
        if self._undo_reason:
            return f"its surge to be undone, since {self.result.failure or self._undo_reason}"
        return self._waiting_for if self.phase in (Phase.HANDING_OVER, Phase.EVICTING) else super().waiting_for

    def begin(self) -> Command:
        self.phase = Phase.RELEASING
        return Release(self.planned, self.mark)

    def accept(self, *, in_background: bool = False) -> None:
        self.phase, self.has_begun = Phase.UNDOING if self._undo_reason else Phase.LEAVING, True

    def step_back(self) -> None:
        stop, self.traffic_stop = self.traffic_stop, None
        self.phase = Phase.UNDOING if self._undo_reason else Phase.HANDING_OVER
        self._vain_stops += 1 if stop and stop.starts and not stop.refusal else 0
        if stop and self._vain_stops >= MOST_VAIN_STOPS:
            self.result.refused = True
            self.undo(f"its traffic was stopped {self._vain_stops} times, and it could not be evicted")

    def undo(self, why: str) -> None:
        """It is undone as soon as that does no harm. Failing that, it is finished as soon as that does none."""
        if not self._undo_reason:
            self._undo_reason, self._services, self._services_poll = why, None, Poll()
            self._urgent_tries = _MOST_URGENT_TRIES
            if not (self.is_writing or self.phase is Phase.DONE):
                self.phase, self.traffic_stop = Phase.UNDOING, None

    def stop(self, why: str) -> None:
        """The process is about to exit. One more round of tries is due, even for an undo that was held up before."""
        if not self._is_process_ending:
            self._is_process_ending, self._urgent_tries, self._services_poll = True, _MOST_URGENT_TRIES, Poll()
            self.undo(why)
            if self.phase is Phase.STOPPING_TRAFFIC:
                self.step_back()

    def report_so_far(self) -> MoveResult:
        return replace(self.result, outcome=Outcome.SURGING, remark=f"it waits for {self._waiting_for}")

    def hear(self, reply: MoveReply, now: float) -> None:
        if isinstance(reply, ServicesAnswered):
            self._services_poll.answered(now)
            self._services = reply
        elif isinstance(reply, GivenBack):
            self._is_giving_back, self.give_back_problem = False, reply.problem
            self._waiting_for = "its ReplicaSet to take it back"
            self._given_back_at = now if reply.done else None
        else:
            super().hear(reply, now)

    def hear_eviction(self, answer: Answer | None) -> None:
        if answer and answer.result == Result.ACCEPTED:
            self._note_eviction()
        self.step_back()
        if answer is None:
            return
        self.eviction_problem = answer.message if answer.result in (Result.THROTTLED, Result.UNCERTAIN) else ""
        if answer.result == Result.ACCEPTED:
            self.phase, self.result.expired = Phase.DONE, False
            self.result.available = self.result.replacement is not None and not self.result.failure
            self.result.outcome = self.result.outcome or Outcome.NOT_REPLACED
        elif answer.result in _PASSING:
            self._waiting_for = f"its eviction to be accepted ({answer.result})"
        else:
            self.result.refused = True
            self.undo(f"its eviction was refused: {answer.message}")

    def advance(self, cache: ClusterCache, stops: Stops, now: float) -> list[Command]:
        if self.is_writing or self.phase is Phase.DONE:
            return []
        if self._given_back_at:
            return self.conclude(cache, stops, now)
        old = cache.latest(self.pod)
        if old.terminating or not old.released:
            return self._follow_loss_of(old, now)
        if not self._undo_reason and self._is_reopened(cache):
            self.result.called_off = True
            self.undo(REOPENED)
        if self.traffic_stop:
            return self._check_last(cache, old, now)
        commands = [] if self._undo_reason else super().advance(cache, stops, now)
        self.overdue = self.overdue or now > self._deadline
        self._note_reasons_to_undo(cache, old, now)
        return commands + self.conclude(cache, stops, now)

    def conclude(self, cache: ClusterCache, stops: Stops, now: float) -> list[Command]:
        """One step toward the end of a surge whose replacement is available, or that should be undone."""
        old = cache.latest(self.pod)
        if self._given_back_at and self.phase is Phase.UNDOING:
            # The next move must not count on the pod that the ReplicaSet is about to delete.
            is_settled = not (old.active and (old.released or is_surplus(cache.cluster(), old)))
            if is_settled or not cache.is_current or now > self._given_back_at + _DELETION_SECONDS:
                self._end(self._undo_reason)
            return []
        # After a traffic stop that came to nothing, the old pod is judged only once it is Ready again.
        if self.phase not in (Phase.HANDING_OVER, Phase.UNDOING) or self.is_writing or old.is_in_traffic_stop(now):
            return []
        services, self._services = self._services, None
        if services is None:
            return self._ask_services(cache, old, now)
        against_eviction = self._eviction_obstacle(cache, services, stops, now)
        if self.phase is Phase.UNDOING:
            return self._undo_or_finish(cache, stops, against_eviction, now)
        self._waiting_for = against_eviction or self._waiting_for
        return [] if against_eviction else self._finish(cache, old, stops)

    def _follow_loss_of(self, old: Pod, now: float) -> list[Command]:
        """The watch does not show the pod as released and running."""
        if old.terminating:
            self._end("the old pod was deleted by someone else")
        elif self._left_at is None:
            if now > self.result.began + _RELEASE_SECONDS:
                self._end("its release did not take effect")
        elif any(owner.uid == self.mark.replica_set_uid for owner in old.owners):
            self._end(self._undo_reason or "someone else gave the pod back to its ReplicaSet")
            return [Unmark(old, self.mark)] if SURGE in old.annotations else []
        else:
            self._end("someone else has changed its owners or our annotation")
            if any(owner.controller for owner in old.owners) or TEMPLATE_HASH not in old.labels:  # else it is adopted
                self.result.failure = Failure("Orphaned", "the old pod serves on without a ReplicaSet; delete it")
        return []

    def _note_reasons_to_undo(self, cache: ClusterCache, old: Pod, now: float) -> None:
        if self._undo_reason:
            return
        if (deployment := deployment_of(cache.snapshot, old, self.mark)) and deployment.recreate:
            self.undo("its Deployment's strategy has become Recreate")
        elif old.finished:
            self.undo("the old pod has stopped")
        elif self.result.outcome in (Outcome.NO_HELP, Outcome.MISSED):
            self.undo(f"its replacement landed on {self.result.landed}, which does not help")
        elif self.phase is Phase.HANDING_OVER and (why := Budgets(cache.cluster(), old).against_any_eviction()):
            self.undo(why)
        elif now > self._expiry:
            self.result.expired = True
            self.undo(f"it expired while waiting for {self._waiting_for}")

    def _ask_services(self, cache: ClusterCache, old: Pod, now: float) -> list[Command]:
        if not self._services_poll.due(now):
            return []
        replacement = None if self._undo_reason else self.result.replacement  # then any other endpoint will do
        return [AskServices(old, replacement, tuple(service.name for service in services_of(cache.cluster(), old)))]

    def _undo_or_finish(self, cache: ClusterCache, stops: Stops, against_eviction: str, now: float) -> list[Command]:
        self._urgent_tries = max(self._urgent_tries - 1, 0)
        cluster, old, new = cache.cluster(), cache.latest(self.pod), self._replacement(cache)
        hopeless = new is None or (self.result.failure is not None and not new.ready and now > self._expiry)
        must_go = cache.is_current and not self._lacks_pods(cache, now) and is_left_behind(cluster, old, self.mark)
        against_undo = "" if must_go else undo_obstacle(cluster, old, self.mark, stops, new=new, hopeless=hopeless)
        # Without the watches, only what the undo checks by itself is known: that it deletes no Ready pod.
        if not cache.is_current and new and new.ready:
            self._waiting_for = "the cluster to be watched again"
            return []
        # An expired surge that can be finished has only been slow.
        prefers_eviction = self.give_back_problem or (self.result.expired and self._urgent_tries > 1)
        if not against_eviction and (against_undo or prefers_eviction or must_go):
            return self._finish(cache, old, stops)
        if against_undo:
            self._urgent_tries, self.give_back_problem = 0, ""
            self._waiting_for = f"{against_eviction}, and cannot be undone, since {against_undo}"
            return []
        self._is_giving_back, surplus = True, new if would_have_surplus(cluster, old, self.mark) else None
        return [GiveBack(old, self.mark, surplus, surplus_was_ready=bool(new and new.ready), must_go=must_go)]

    def _replacement(self, cache: ClusterCache) -> Pod | None:
        new = self.result.replacement and cache.latest(self.result.replacement)
        return new if new and new.active else replacement_among(cache.cluster().siblings(self.pod), self.mark)

    def _eviction_obstacle(self, cache: ClusterCache, services: ServicesAnswered, stops: Stops, now: float) -> str:
        """What the eviction of the old pod must wait for, or ""."""
        cluster, old = cache.cluster(), cache.latest(self.pod)
        if self._is_process_ending:
            return "a later run"
        if self.result.refused:
            return "its eviction to be allowed"
        if old.finished:
            return ""
        needed = self._pods_needed(cache)
        if self._lacks_pods(cache, now):
            return f"{needed} other pod(s) to be available"
        if needed and "Service" not in cache.snapshot.kinds:
            return "the permission to list Services"
        if needed and services.lacking:
            return f"the Service {services.lacking} to send traffic to another pod"
        budgets = Budgets(cluster, old, stops)
        why = budgets.against_any_eviction() or budgets.against_losing_a_pod()
        return why and f"its eviction to be allowed ({why})"

    def _lacks_pods(self, cache: ClusterCache, now: float) -> bool:
        return health_of(cache.cluster(), self.workload).available(now) < self._pods_needed(cache)

    def _pods_needed(self, cache: ClusterCache) -> int:
        """Whichever pod we took for the replacement, the workload must not end up with fewer than it had."""
        old = cache.latest(self.pod)
        needed = max(self.mark.available, 1) if old.ready_unless_stopped else 1
        deployment = deployment_of(cache.snapshot, old, self.mark)
        return min(needed, deployment.replicas) if deployment else needed

    def _finish(self, cache: ClusterCache, old: Pod, stops: Stops) -> list[Command]:
        cluster, settings = cache.cluster(), self.settings
        helps = traffic_of(cluster, old, seconds=settings.traffic_grace, grace_period=settings.grace_seconds).stops
        if (
            helps
            and Budgets(cluster, old, stops).lets_it_go_unready()
            and not traffic_stop_obstacle(cluster, old, stops)
        ):
            self._waiting_for = "its traffic to stop"
            self.stop_traffic(old)
            return []
        return [self.evict()]

    def _check_last(self, cache: ClusterCache, old: Pod, now: float) -> list[Command]:
        """During the traffic stop, and after it."""
        if self._lacks_pods(cache, now) or Budgets(cache.cluster(), old).against_any_eviction():
            self.step_back()
        return [self.evict()] if self.may_evict else []

    def _succeed(self) -> None:
        self.phase = Phase.HANDING_OVER

    def _unwanted(self) -> None:
        self.undo("its Deployment was scaled down, or has a new revision")

    def _fail(self, failure: Failure, outcome: Outcome = Outcome.FAILED) -> None:
        self.result.failure, self.result.outcome = failure, outcome
        self.undo("its replacement failed")

    def _forget_landing(self) -> None:
        if not self._undo_reason:  # else it is our own undo that has deleted the replacement
            super()._forget_landing()

    def _awaits_node(self) -> None:
        self.overdue, self._waiting_for = True, "a new node"

    def _end(self, why: str) -> None:
        self.phase, self.result.remark, self.give_back_problem, self.traffic_stop = Phase.DONE, why, "", None
        if not self.result.failure and self.result.outcome not in (Outcome.NO_HELP, Outcome.MISSED):
            self.result.outcome = Outcome.UNDONE
