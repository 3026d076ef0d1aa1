"""Make before break: the old pod serves on until its replacement is available, and comes back if that fails."""

from dataclasses import replace

from msgspec import structs

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import AskServices, Command, Evict, GiveBack, Release, Unmark
from descheduler.execution.events import GivenBack, MoveReply, ServicesAnswered
from descheduler.execution.moves.active_move import ActiveMove, MoveSettings
from descheduler.execution.moves.handover import eviction_obstacle, lacks_pods
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.moves.traffic_stop import MOST_VAIN_STOPS, TrafficStop
from descheduler.execution.moves.undo import (
    MOST_URGENT_TRIES,
    Undo,
    deployment_of,
    is_left_behind,
    is_surplus,
    replacement_among,
    undo_obstacle,
    would_have_surplus,
)
from descheduler.execution.poll import Poll
from descheduler.execution.record import Failure, MoveResult, Outcome
from descheduler.execution.tries import PAUSE_AFTER_REFUSAL
from descheduler.model.answer import Answer, Result
from descheduler.model.pod import DELETION_COST, SURGE, TEMPLATE_HASH, Pod
from descheduler.model.surge import CLOCK_SKEW, LOWEST_DELETION_COST, SurgeMark
from descheduler.planning.drains.step import REOPENED
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.health import health_of, is_starting
from descheduler.planning.workloads.traffic import Traffic, traffic_of, traffic_stop_obstacle
from descheduler.simulation.cluster.services import services_of

LIFETIME_IN_WAVES = 3  # a surge expires after this many times pacing.waveTimeout, and its minReadySeconds
_LONGEST_LIFETIME = 86400  # whatever the mark says
_RELEASE_SECONDS = 15.0  # for the watch, or a new list, to show a release whose answer was lost
_DELETION_SECONDS = 3.0  # for the ReplicaSet to delete its surplus after an undo
_FINISHING_SECONDS = 10.0  # that a drain which is told to stop waits for a replacement to be available
_READINESS_SECONDS = 6.0  # that an undo gives a replacement which may be about to get requests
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
        self._stopped_at: float | None = None  # when the process was told to stop
        self.is_finishing = self._is_process_ending = False  # after that: it goes on for a moment, or does not
        self.is_refused = False  # its eviction was, for a reason that waiting for the cluster does not lift
        self._undo: Undo | None = None
        self._expiry = min(mark.until, mark.since + _LONGEST_LIFETIME) if mark.since < result.began + CLOCK_SKEW else 0
        self._services_poll = Poll()
        self._services: ServicesAnswered | None = None  # until it has been acted on
        self._waiting_for = "its replacement to be available"
        self._vain_tries, self._next_eviction = 0, 0.0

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
        return bool(self._undo and self._undo.is_sent) or super().is_writing

    @property
    def is_ending(self) -> bool:
        """Its last writes are out, or an undo is wanted and may well be possible."""
        if self._undo and self.phase is Phase.UNDOING:
            return self._undo.may_end_soon or self.traffic_stop is not None
        return self.is_finishing or self.phase in (Phase.STOPPING_TRAFFIC, Phase.EVICTING)

    @property
    def waiting_for(self) -> str:
        if self._undo and not self._undo.is_unwanted:
            return f"its surge to be undone, since {self.result.failure or self._undo.reason}"
        is_past_start = self.phase in (Phase.HANDING_OVER, Phase.EVICTING, Phase.UNDOING)
        return self._waiting_for if is_past_start else super().waiting_for

    def begin(self) -> Command:
        self.phase = Phase.RELEASING
        return Release(self.planned, self.mark)

    def accept(self, *, in_background: bool = False) -> None:
        self.phase, self.has_begun = Phase.UNDOING if self._undo else Phase.LEAVING, True

    def step_back(self) -> None:
        stop, self.traffic_stop = self.traffic_stop, None
        self.phase = Phase.UNDOING if self._undo else Phase.HANDING_OVER
        if stop and stop.has_stopped and stop.pod.uid == self.pod.uid and not self.result.evicted:
            self._note_vain_try(f"its traffic was stopped {MOST_VAIN_STOPS} times, and it could not be evicted")

    def undo(self, why: str, *, is_unwanted: bool = False) -> None:
        """It is undone as soon as that does no harm. Failing that, it is finished as soon as that does none."""
        if not self._undo:
            self._undo, self._services, self._services_poll = Undo(why, is_unwanted), None, Poll()
            if not (self.is_writing or self.phase is Phase.DONE):
                self.phase, self.traffic_stop = Phase.UNDOING, None

    def stop(self, why: str, now: float, *, may_finish: bool) -> None:
        """The process is about to exit. One more round of tries is due, even for an undo that was held up before."""
        self._stopped_at = self._stopped_at or now
        self.is_finishing = may_finish and not self._is_process_ending and self._is_near_its_end(self._stopped_at, now)
        if self._is_process_ending or self.is_finishing:
            return
        self._is_process_ending, self._services_poll = True, Poll()
        if self._undo:
            self._undo.urgent_tries = MOST_URGENT_TRIES
        elif not self.mark.inevitable:  # else the next process finishes it, or the drainer does
            self.undo(why)
        if self.phase is Phase.STOPPING_TRAFFIC:
            self.step_back()

    def _is_near_its_end(self, stopped_at: float, now: float) -> bool:
        if self._undo or self.is_refused or self.unschedulable_since or self.phase is Phase.DONE:
            return False
        if self.phase in (Phase.HANDING_OVER, Phase.STOPPING_TRAFFIC, Phase.EVICTING):
            return self.phase is not Phase.HANDING_OVER or now < stopped_at + _FINISHING_SECONDS + 2
        is_in_time = (self._ready_at or now) + self.settings.min_ready_seconds <= stopped_at + _FINISHING_SECONDS
        return is_in_time and (self._ready_at is not None or now < stopped_at + _READINESS_SECONDS)

    def evict(self) -> Evict:
        return replace(super().evict(), despite_stop=self.is_finishing)

    def report_so_far(self) -> MoveResult:
        return replace(self.result, outcome=Outcome.SURGING, remark=f"it waits for {self._waiting_for}")

    def hear(self, reply: MoveReply, now: float) -> None:
        if isinstance(reply, ServicesAnswered):
            self._services_poll.answered(now)
            self._services = reply
        elif isinstance(reply, GivenBack) and self._undo:
            self._undo.is_sent, self.give_back_problem = False, reply.problem
            self._waiting_for = "its ReplicaSet to take it back"
            self._undo.given_back_at = now if reply.done else None
            self.traffic_stop = self.traffic_stop if reply.done else None
        else:
            super().hear(reply, now)

    def hear_eviction(self, answer: Answer | None, now: float) -> None:
        was_stopped = self.traffic_stop is not None and self.traffic_stop.has_stopped
        if answer and answer.result == Result.ACCEPTED:
            self._note_eviction()
        self.step_back()
        if answer is None:
            return
        self.eviction_problem = answer.message if answer.result in (Result.THROTTLED, Result.UNCERTAIN) else ""
        if answer.result == Result.ACCEPTED:
            self.phase, self.result.expired = Phase.DONE, False
            self.result.available = bool(self.result.replacement and self._ready_at and not self.result.failure)
            self.result.outcome = self.result.outcome or Outcome.NOT_REPLACED
        elif answer.result in _PASSING:
            self._waiting_for = f"its eviction to be accepted ({answer.result})"
            if self.eviction_problem and self.mark.inevitable and not was_stopped:
                self._note_vain_try(f"its eviction keeps failing: {answer.message}")
        else:
            self._next_eviction = now + PAUSE_AFTER_REFUSAL
            self._note_refusal(f"its eviction was refused: {answer.message}", may_pass=answer.is_for_now)

    def _note_vain_try(self, why: str) -> None:
        self._vain_tries += 1
        if self._vain_tries >= MOST_VAIN_STOPS:
            self._note_refusal(why, may_pass=True)

    def _note_refusal(self, why: str, *, may_pass: bool) -> None:
        """On a node that must be emptied, the replacement stays while anyone may yet evict the old pod."""
        self.is_refused = True
        if self.mark.inevitable or (may_pass and self.settings.drains):
            self._waiting_for = f"another try, since {why}"
        else:
            self.result.refused = True
            self.undo(why)

    def advance(self, cache: ClusterCache, stops: Stops, now: float) -> list[Command]:
        if self.is_writing or self.phase is Phase.DONE:
            return []
        if self._undo and self._undo.given_back_at:
            return self.conclude(cache, stops, now)
        old = cache.latest(self.pod)
        if old.terminating or not old.released:
            return self._follow_loss_of(old, now)
        if not self._undo and self._is_reopened(cache):
            self.result.called_off = True
            self.undo(REOPENED)
        if self.traffic_stop and self.phase is not Phase.UNDOING:
            return self._check_last(cache, old, now)
        commands = [] if self._undo else super().advance(cache, stops, now)
        if not (self._undo or self._pace(cache).surge or self.phase is Phase.HANDING_OVER):
            self._give_up_waiting(cache)
        self.overdue = self.overdue or now > self._deadline
        self._note_reasons_to_undo(cache, old, now)
        return commands + self.conclude(cache, stops, now)

    def conclude(self, cache: ClusterCache, stops: Stops, now: float) -> list[Command]:
        """One step toward the end of a surge whose replacement is available, or that should be undone."""
        old, undo = cache.latest(self.pod), self._undo if self.phase is Phase.UNDOING else None
        if undo and undo.given_back_at:
            # The next move must not count on the pod that the ReplicaSet is about to delete.
            is_settled = not (old.active and (old.released or is_surplus(cache.cluster(), old)))
            if is_settled or not cache.is_current or now > undo.given_back_at + _DELETION_SECONDS:
                self._end(undo.reason)
            return []
        # After a traffic stop that came to nothing, the old pod is judged only once it is Ready again.
        is_stopped = old.is_in_traffic_stop(now) or (old.ready and old.key in stops.pods)
        if self.phase not in (Phase.HANDING_OVER, Phase.UNDOING) or self.is_writing or is_stopped:
            return []
        if undo and self.traffic_stop:  # of the replacement
            return self._undo_or_finish(undo, cache, stops, "its undo", now) if self.may_evict else []
        if self._may_soon_get_requests(undo, cache, now) if undo else now < self._next_eviction:
            return []
        services, self._services = self._services, None
        if services is None:
            return self._ask_services(cache, old, now)
        if self._is_process_ending or self.result.refused:
            against_eviction = "a later run" if self._is_process_ending else "its eviction to be allowed"
        else:
            against_eviction = eviction_obstacle(cache.cluster(), old, self.mark, stops, now, unserved=services.lacking)
        if undo:
            return self._undo_or_finish(undo, cache, stops, against_eviction, now)
        self._waiting_for = against_eviction or self._waiting_for
        return [] if against_eviction else self._finish(cache, old, stops)

    def _follow_loss_of(self, old: Pod, now: float) -> list[Command]:
        """The watch does not show the pod as released and running."""
        if old.terminating:
            self._end("the old pod was evicted or deleted by someone else, and any replacement stays")
        elif self._left_at is None:
            if now > self.result.began + _RELEASE_SECONDS:
                self._end("its release did not take effect")
        elif any(owner.uid == self.mark.replica_set_uid for owner in old.owners):
            self._end(self._undo.reason if self._undo else "someone else gave the pod back to its ReplicaSet")
            return [Unmark(old, self.mark)] if SURGE in old.annotations else []
        else:
            self._end("someone else has changed its owners or our annotation")
            if any(owner.controller for owner in old.owners) or TEMPLATE_HASH not in old.labels:  # else it is adopted
                self.result.failure = Failure("Orphaned", "the old pod serves on without a ReplicaSet; delete it")
        return []

    def _note_reasons_to_undo(self, cache: ClusterCache, old: Pod, now: float) -> None:
        if self._undo:
            return
        if (deployment := deployment_of(cache.snapshot, old, self.mark)) and deployment.recreate:
            self.undo("its Deployment's strategy has become Recreate")
        elif old.finished:
            self.undo("the old pod has stopped")
        elif self.result.outcome in (Outcome.NO_HELP, Outcome.MISSED):
            self.undo(f"its replacement landed on {self.result.landed}, which does not help")
        elif self.phase is Phase.HANDING_OVER and (why := Budgets(cache.cluster(), old).against_any_eviction()):
            self.undo(why)
        elif now > self._expiry and not (self.mark.inevitable and self.phase is Phase.HANDING_OVER):
            self.result.expired = True
            self.undo(f"it expired while waiting for {self._waiting_for}")

    def _ask_services(self, cache: ClusterCache, old: Pod, now: float) -> list[Command]:
        if not self._services_poll.due(now):
            return []
        replacement = None if self._undo else self.result.replacement  # then any other endpoint will do
        return [AskServices(old, replacement, tuple(service.name for service in services_of(cache.cluster(), old)))]

    def _undo_or_finish(
        self, undo: Undo, cache: ClusterCache, stops: Stops, against_eviction: str, now: float
    ) -> list[Command]:
        undo.urgent_tries = max(undo.urgent_tries - 1, 0)
        cluster, old, new = cache.cluster(), cache.latest(self.pod), self._replacement(cache)
        hopeless = new is None or (self.result.failure is not None and not new.ready and now > self._expiry)
        has_pods = cache.is_current and not lacks_pods(cluster, old, self.mark, now)
        must_go = has_pods and is_left_behind(cluster, old, self.mark)
        against_undo = "" if must_go else undo_obstacle(cluster, old, self.mark, stops, new=new, hopeless=hopeless)
        # Without the watches, only what the undo checks by itself is known: that it deletes no Ready pod.
        if not cache.is_current and new and new.ready:
            self._waiting_for = "the cluster to be watched again"
            return []
        # An expired surge that can be finished has only been slow.
        prefers_eviction = self.give_back_problem or (self.result.expired and undo.urgent_tries > 1)
        costs_another = undo.is_unwanted and not must_go and self._undo_costs_another_pod(cache, old, now)
        if not against_eviction and (against_undo or prefers_eviction or must_go or costs_another):
            return self._finish(cache, old, stops)
        if against_undo:
            undo.urgent_tries, self.give_back_problem, self.traffic_stop = 0, "", None
            self._waiting_for = f"{against_eviction}, and cannot be undone, since {against_undo}"
            return []
        if costs_another and (undo.urgent_tries or self.settings.drains):
            self._waiting_for = against_eviction
            return []
        surplus = new if would_have_surplus(cluster, old, self.mark) else None
        may_stop = not self.traffic_stop and undo.traffic_stops < MOST_VAIN_STOPS
        if surplus and may_stop and self._stop_helps(cache, surplus, stops):
            undo.traffic_stops, self._waiting_for = undo.traffic_stops + 1, "the traffic of its replacement to stop"
            self.traffic_stop = TrafficStop(surplus, seconds=self.settings.traffic_grace, eviction=None)
            return []
        undo.is_sent, was_ready = True, bool(new and new.ready_unless_stopped)
        return [GiveBack(old, self.mark, surplus, surplus_was_ready=was_ready, must_go=must_go)]

    def _undo_costs_another_pod(self, cache: ClusterCache, old: Pod, now: float) -> bool:
        """A scale-in has taken the replacement, so the ReplicaSet would delete a pod that has no cause to leave."""
        is_abandoned = self._is_process_ending and not self.mark.inevitable
        if is_abandoned or self.result.refused or self._is_reopened(cache) or now > self._expiry:
            return False
        deployment = deployment_of(cache.snapshot, old, self.mark)
        return bool(deployment and deployment.replicas) and would_have_surplus(cache.cluster(), old, self.mark)

    def _may_soon_get_requests(self, undo: Undo, cache: ClusterCache, now: float) -> bool:
        """If the replacement became Ready during the undo, its ReplicaSet would delete it with no traffic stop."""
        undo.since = undo.since or self._stopped_at or now
        if self.result.failure or self.result.expired or not cache.is_current or now > undo.since + _READINESS_SECONDS:
            return False
        new = self._replacement(cache)
        if new is None or new.ready_unless_stopped or not new.node:
            return False
        return is_starting(cache.cluster(), new, now) and self._traffic(cache, cache.latest(self.pod)).stops

    def _give_up_waiting(self, cache: ClusterCache) -> None:
        """The drain's time is up, and it allows downtime."""
        is_down = not health_of(cache.cluster(), self.workload).ready
        self.result.planned = structs.replace(self.planned, downtime=is_down)
        self.phase, self.result.outcome = Phase.HANDING_OVER, self.result.outcome or Outcome.UNKNOWN

    def _replacement(self, cache: ClusterCache) -> Pod | None:
        new = self.result.replacement and cache.latest(self.result.replacement)
        return new if new and new.active else replacement_among(cache.cluster().siblings(self.pod), self.mark)

    def _finish(self, cache: ClusterCache, old: Pod, stops: Stops) -> list[Command]:
        """After a refusal it goes the plain way, or it would leave its Services for each try."""
        can_go_unready = not self.is_refused and Budgets(cache.cluster(), old, stops).lets_it_go_unready()
        if can_go_unready and self._stop_helps(cache, old, stops):
            self._waiting_for = "its traffic to stop"
            self.stop_traffic(old)
            return []
        return [self.evict()]

    def _stop_helps(self, cache: ClusterCache, pod: Pod, stops: Stops) -> bool:
        return self._traffic(cache, pod).stops and not traffic_stop_obstacle(cache.cluster(), pod, stops)

    def _traffic(self, cache: ClusterCache, pod: Pod) -> Traffic:
        settings = self.settings
        return traffic_of(cache.cluster(), pod, seconds=settings.traffic_grace, grace_period=settings.grace_seconds)

    def _check_last(self, cache: ClusterCache, old: Pod, now: float) -> list[Command]:
        """During the traffic stop, and after it."""
        if lacks_pods(cache.cluster(), old, self.mark, now) or Budgets(cache.cluster(), old).against_any_eviction():
            self.step_back()
        return [self.evict()] if self.may_evict else []

    def _succeed(self) -> None:
        self.phase = Phase.HANDING_OVER

    def _unwanted(self) -> None:
        self.undo("its Deployment was scaled down, or has a new revision", is_unwanted=True)

    def _fail(self, failure: Failure, outcome: Outcome = Outcome.FAILED) -> None:
        self.result.failure, self.result.outcome = failure, outcome
        self.undo("its replacement failed")

    def _forget_landing(self) -> None:
        if not self._undo:  # else it is our own undo that has deleted the replacement
            super()._forget_landing()

    def _awaits_node(self) -> None:
        self.overdue, self._waiting_for = True, "a new node"

    def _end(self, why: str) -> None:
        self.phase, self.result.remark, self.give_back_problem, self.traffic_stop = Phase.DONE, why, "", None
        if not self.result.failure and self.result.outcome not in (Outcome.NO_HELP, Outcome.MISSED):
            self.result.outcome = Outcome.UNDONE
