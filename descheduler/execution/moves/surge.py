"""Make before break: the old pod serves on until its replacement is available, and comes back if that fails."""

from dataclasses import replace

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import Command, Readopt, Release, ReleaseAgain, ReviewSurge, Unmark
from descheduler.execution.events import MoveReply, Readopted, SurgeReviewed
from descheduler.execution.moves.active_move import ActiveMove, MoveSettings
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.moves.traffic_stop import Stage, TrafficStop
from descheduler.execution.moves.undo import deployment_of, replacement_among, undo_obstacle
from descheduler.execution.poll import Poll
from descheduler.execution.record import Failure, MoveResult, Outcome
from descheduler.execution.scopes import surge_scopes
from descheduler.model.answer import Answer, Result
from descheduler.model.pod import DELETION_COST, TEMPLATE_HASH, Pod
from descheduler.model.surge import CLOCK_SKEW, LOWEST_DELETION_COST, SurgeMark
from descheduler.planning.workloads.budgets import budgets_for, charges
from descheduler.planning.workloads.health import health_of
from descheduler.planning.workloads.traffic import (
    can_be_evicted_unready,
    has_stopped_pod,
    healthy_pods,
    traffic_of,
    traffic_stop_obstacle,
)

LIFETIME_IN_WAVES = 3  # a surge expires after this many times pacing.waveTimeout, and its minReadySeconds
_LONGEST_LIFETIME = 86400  # whatever the mark says
_RELEASE_SECONDS = 15.0  # for the watch, or a new list, to show a release whose answer was lost
_MOST_URGENT_TRIES = 5  # to end a surge that has gone wrong, before the run stops waiting for that
_MOST_VAIN_STOPS = 4
# After these the handover is checked and tried again. An uncertain eviction is looked up by the watch first.
_PASSING = (Result.BUDGET_SPENT, Result.BUDGET_STALE, Result.THROTTLED, Result.REPLACED, Result.UNCERTAIN, Result.GONE)


class Surge(ActiveMove):
    """A move that begins with a release, and ends with the eviction or with giving the pod back.

    Either end takes a pod away, so each follows on a fresh review of the owners, the budgets and the Services. While
    neither is harmless, the old pod serves on under its mark.
    """

    def __init__(
        self,
        result: MoveResult,
        settings: MoveSettings,
        mark: SurgeMark,
        *,
        helpful: frozenset[str] | None,
        needs_controller: bool = False,
    ) -> None:
        super().__init__(result, settings, helpful=helpful)
        self.mark, self.controller, self.wait = mark, mark.replica_set_owner, Wait.UNTIL_AVAILABLE
        self.give_back_problem = self.eviction_problem = ""  # of the last try at each
        self._may_evict = True  # not once the process has been told to stop
        self._needs_controller = needs_controller
        self._expiry = min(mark.until, mark.since + _LONGEST_LIFETIME) if mark.since < result.began + CLOCK_SKEW else 0
        self._review_poll = Poll()
        self._review: SurgeReviewed | None = None  # until it has been acted on
        self._waiting_for = "its replacement to be available"
        self._undo_reason = ""
        self._urgent_tries = self._vain_stops = 0

    def resume(self, cache: ClusterCache) -> None:
        """Takes over from the run that released the pod."""
        self.phase, self._left_at = Phase.AWAITING_POD, min(float(self.mark.since), self.result.began)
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
    def is_ending(self) -> bool:
        """Its last writes are out, or an undo is wanted and may well be possible."""
        return self.phase in (Phase.STOPPING_TRAFFIC, Phase.EVICTING, Phase.READOPTING) or (
            self.phase is Phase.UNDOING and self._urgent_tries > 0
        )

    @property
    def waiting_for(self) -> str:
        if self._undo_reason:
            return f"its surge to be undone, since {self.result.failure or self._undo_reason}"
        is_at_its_end = self.phase in (Phase.HANDING_OVER, Phase.STOPPING_TRAFFIC, Phase.EVICTING)
        return self._waiting_for if is_at_its_end else super().waiting_for

    def start(self) -> Command:
        return Release(self.eviction, self.mark, needs_controller=self._needs_controller)

    def accept(self, *, in_background: bool = False) -> None:
        self.phase = Phase.UNDOING if self._undo_reason else Phase.LEAVING

    def undo(self, why: str) -> None:
        """It is undone as soon as that does no harm. Failing that, it is finished as soon as that does none."""
        if not self._undo_reason:
            self._undo_reason, self._review, self._review_poll = why, None, Poll()
            self._urgent_tries = _MOST_URGENT_TRIES
            if not (self.is_writing or self.phase is Phase.DONE):
                self.phase, self.traffic_stop = Phase.UNDOING, None

    def stop(self, why: str) -> None:
        """The process is about to exit. One more round of tries is due, even for an undo that was held up before."""
        if self._may_evict:
            self._may_evict, self._urgent_tries, self._review_poll = False, _MOST_URGENT_TRIES, Poll()
            self.undo(why)
            if self.phase is Phase.STOPPING_TRAFFIC:
                self._step_back()

    def report_so_far(self) -> MoveResult:
        return replace(self.result, outcome=Outcome.SURGING, remark=f"it waits for {self._waiting_for}")

    def hear(self, reply: MoveReply, now: float) -> None:
        if isinstance(reply, SurgeReviewed):
            self._review_poll.answered(now)
            self._review = reply
        elif isinstance(reply, Readopted) and reply.done:
            self._end(self._undo_reason)
        elif isinstance(reply, Readopted):
            self.phase, self.give_back_problem = Phase.UNDOING, reply.problem
            self._waiting_for = "its ReplicaSet to adopt it again"
        else:
            super().hear(reply, now)

    def hear_eviction(self, answer: Answer | None) -> None:
        if answer and answer.result == Result.ACCEPTED:
            self._note_eviction()
        self._step_back()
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

    def advance(self, cache: ClusterCache, now: float) -> list[Command]:
        if self.is_writing or self.phase is Phase.DONE:
            return []
        old = cache.latest(self.pod)
        if old.terminating:
            self._end("the old pod was deleted by someone else")
            return []
        if self._left_at is None:
            if now > self.result.began + _RELEASE_SECONDS:
                self._end("its release did not take effect")
            return []
        if not old.released and not any(owner.uid == self.mark.replica_set_uid for owner in old.owners):
            self._end("someone else has changed its owners or our annotation")
            label = f"{TEMPLATE_HASH}={self.mark.hash}"
            self.result.failure = Failure(
                "Orphaned", f"the old pod serves on without a ReplicaSet; label it {label}, or delete it"
            )
            return []
        if not old.released:
            self._end(self._undo_reason or "someone else gave the pod back to its ReplicaSet")
            return [Unmark(old, self.mark)]
        if self.traffic_stop:
            return self._await_traffic_stop(self.traffic_stop, cache, now)
        commands = [] if self._undo_reason else super().advance(cache, now)
        self.overdue = self.overdue or now > self._deadline
        self._note_reasons_to_undo(cache, old, now)
        return commands + self.conclude(cache, now) if self._undo_reason else commands

    def conclude(self, cache: ClusterCache, now: float) -> list[Command]:
        """One step toward the end of a surge that should be undone."""
        if self.phase is not Phase.UNDOING or self._awaits_readiness(cache, now):
            return []
        review, self._review = self._review, None
        if review is None:
            return self._ask_for_review(cache, now)
        self._urgent_tries = max(self._urgent_tries - 1, 0)
        if review.problem:
            self._waiting_for, self.give_back_problem = f"an answer ({review.problem})", review.problem
            return []
        cluster, old, new = cache.cluster(), cache.latest(self.pod), self._replacement(cache)
        hopeless = new is None or (self.result.failure is not None and not new.ready and now > self._expiry)
        against_undo = undo_obstacle(cluster, old, self.mark, new=new, hopeless=hopeless)
        against_eviction = self._eviction_obstacle(cache, review, now) if self._may_evict else "a later run"
        # An expired surge that can be finished has only been slow.
        prefers_eviction = self.give_back_problem or (self.result.expired and self._urgent_tries > 1)
        if not against_eviction and (against_undo or prefers_eviction):
            return self._evict(cache, old)
        if against_undo:
            self._urgent_tries, self.give_back_problem = 0, ""
            self._waiting_for = f"{against_eviction}, and cannot be undone, since {against_undo}"
            return []
        self.phase = Phase.READOPTING
        return [Readopt(old, self.mark, new, was_ready=old.ready, replacement_was_ready=bool(new and new.ready))]

    def _note_reasons_to_undo(self, cache: ClusterCache, old: Pod, now: float) -> None:
        if self.is_writing or self._undo_reason:
            return
        if TEMPLATE_HASH in old.labels:
            self.undo(f"it has its label {TEMPLATE_HASH} back")
        elif (deployment := deployment_of(cache.snapshot, old, self.mark)) and deployment.recreate:
            self.undo("its Deployment's strategy has become Recreate")
        elif old.finished:
            self.undo("the old pod has stopped")
        elif self.result.outcome in (Outcome.NO_HELP, Outcome.MISSED):
            self.undo(f"its replacement landed on {self.result.landed}, which does not help")
        elif now > self._expiry:
            self.result.expired = True
            self.undo(f"it expired while waiting for {self._waiting_for}")

    def _replacement(self, cache: ClusterCache) -> Pod | None:
        new = self.result.replacement and cache.latest(self.result.replacement)
        return new if new and new.active else replacement_among(cache.cluster().siblings(self.pod), self.mark)

    def _ask_for_review(self, cache: ClusterCache, now: float) -> list[Command]:
        if not self._review_poll.due(now):
            return []
        old = cache.latest(self.pod)
        replacement = None if self._undo_reason else self.result.replacement  # then any other endpoint will do
        services = tuple(cache.snapshot.services.get(old.namespace, ())) if "Service" in cache.watched else None
        return [ReviewSurge(old, replacement, surge_scopes(cache, old.namespace, self.mark), services)]

    def _eviction_obstacle(self, cache: ClusterCache, review: SurgeReviewed, now: float) -> str:
        """What the eviction of the old pod must wait for, or ""."""
        cluster, old = cache.cluster(), cache.latest(self.pod)
        if self.result.refused:
            return "its eviction to be allowed"
        if old.finished:
            return ""
        needed = self._pods_needed(cache, old)
        if health_of(cluster, self.workload).available(now) < needed:
            return f"{needed} other pod(s) to be available"
        if needed and review.service_without:
            return f"the Service {review.service_without} to send traffic to another pod"
        for budget in budgets_for(cluster, old):
            is_lent = has_stopped_pod(cluster, budget) and healthy_pods(cluster, budget) <= budget.desired
            if charges(budget, old) and (budget.stale or budget.never or is_lent or not budget.allowed):
                return f"PodDisruptionBudget {budget.name} to allow its eviction"
        return ""

    def _pods_needed(self, cache: ClusterCache, old: Pod) -> int:
        """Whichever pod we took for the replacement, the workload must not end up with fewer than it had."""
        needed = max(self.mark.available, 1) if old.ready or old.traffic_stopped else 1
        deployment = deployment_of(cache.snapshot, old, self.mark)
        return min(needed, deployment.replicas) if deployment else needed

    def _evict(self, cache: ClusterCache, old: Pod) -> list[Command]:
        if TEMPLATE_HASH in old.labels:  # a ReplicaSet could adopt it at the last moment, and delete another pod
            return [ReleaseAgain(old, self.mark)]
        cluster, seconds = cache.cluster(), self.settings.traffic_grace
        gains = traffic_of(cluster, old, seconds=seconds, grace_period=self.settings.grace_seconds).stops
        if (
            gains
            and can_be_evicted_unready(cluster, old)
            and not traffic_stop_obstacle(cluster, old, others_stopped=())
        ):
            self.phase, self._waiting_for = Phase.STOPPING_TRAFFIC, "its traffic to stop"
            self.traffic_stop = TrafficStop(self.eviction, old, seconds=seconds)
            return []
        self.phase = Phase.EVICTING
        return [self._eviction_command()]

    def _await_traffic_stop(self, stop: TrafficStop, cache: ClusterCache, now: float) -> list[Command]:
        """A refused dry run is for its batch to take in, as the answer to the eviction."""
        if stop.refusal:
            return []
        old = cache.latest(self.pod)
        lacks_pods = health_of(cache.cluster(), self.workload).available(now) < self._pods_needed(cache, old)
        if stop.stage is Stage.CALLED_OFF or lacks_pods or TEMPLATE_HASH in old.labels:
            self._step_back()
        elif stop.lets_evict:
            self.phase = Phase.EVICTING
            return [self._eviction_command()]
        return []

    def _step_back(self) -> None:
        """From a try at the eviction. The old pod serves again."""
        stop, self.traffic_stop = self.traffic_stop, None
        self.phase = Phase.UNDOING if self._undo_reason else Phase.HANDING_OVER
        self._vain_stops += 1 if stop and stop.starts and not stop.refusal else 0
        if stop and self._vain_stops >= _MOST_VAIN_STOPS:
            self.result.refused = True
            self.undo(f"its traffic was stopped {self._vain_stops} times, and it could not be evicted")

    def _awaits_readiness(self, cache: ClusterCache, now: float) -> bool:
        """After a traffic stop that came to nothing, the old pod is judged only once it is Ready again."""
        return cache.latest(self.pod).is_in_traffic_stop(now)

    def _succeed(self, cache: ClusterCache, now: float) -> list[Command]:
        self.phase = Phase.HANDING_OVER
        if self._awaits_readiness(cache, now):
            return []
        review, self._review = self._review, None
        if review is None:
            return self._ask_for_review(cache, now)
        old = cache.latest(self.pod)
        if never := next((budget for budget in budgets_for(cache.cluster(), old) if budget.never), None):
            self.undo(f"PodDisruptionBudget {never.name} has maxUnavailable: 0")
        elif review.problem:
            self._waiting_for = f"an answer ({review.problem})"
        elif obstacle := self._eviction_obstacle(cache, review, now):
            self._waiting_for = obstacle
        elif TEMPLATE_HASH not in old.labels:
            return self._evict(cache, old)
        return []

    def _unwanted(self, cache: ClusterCache, now: float) -> list[Command]:
        self.undo("its Deployment was scaled down, or has a new revision")
        return []

    def _fail(self, failure: Failure, outcome: Outcome = Outcome.FAILED) -> list[Command]:
        self.result.failure, self.result.outcome = failure, outcome
        self.undo("its replacement failed")
        return []

    def _forget_landing(self) -> None:
        if not self._undo_reason:  # else it is our own undo that has deleted the replacement
            super()._forget_landing()

    def _awaits_node(self) -> list[Command]:
        self.overdue, self._waiting_for = True, "a new node"
        return []

    def _end(self, why: str) -> None:
        self.phase, self.result.remark, self.give_back_problem, self.traffic_stop = Phase.DONE, why, "", None
        if not self.result.failure and self.result.outcome not in (Outcome.NO_HELP, Outcome.MISSED):
            self.result.outcome = Outcome.UNDONE
