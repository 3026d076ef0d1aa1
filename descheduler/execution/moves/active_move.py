"""One disruption, from its traffic stop or its first write until the replacement is available or has failed."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import AskOwner, Command, Evict
from descheduler.execution.events import MoveReply, OwnerAnswered
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.moves.traffic_stop import Stage, TrafficStop
from descheduler.execution.moves.verdicts import failure_of, has_ended_with_its_node, has_lost_its_node, keeps_crashing
from descheduler.execution.poll import Poll
from descheduler.execution.record import Failure, MoveResult, Outcome
from descheduler.model.owners import Owner
from descheduler.model.pace import UNHURRIED, Pace
from descheduler.model.pod import LANDING_GATE, Pod
from descheduler.planning.config.drains import Drains
from descheduler.planning.drains.step import REOPENED
from descheduler.planning.plan import PlannedMove
from descheduler.planning.workloads.arrivals import stuck_ahead_of
from descheduler.planning.workloads.budgets import Stops
from descheduler.planning.workloads.costs import runs_to_completion
from descheduler.planning.workloads.health import health_of, replaced_at_once, trouble_of
from descheduler.planning.workloads.owners import may_be_replaced
from descheduler.planning.workloads.products import group_labels

BIND_SECONDS = 2.0  # the next move waits this long to see where a replacement lands, unless that is known
PENDING_SECONDS = 12.0  # longer than the scheduler's longest back-off
_REPLACEMENT_SECONDS = 15.0  # that a controller gets at least, once a replacement is due; a Job takes 10
_QUOTA_SECONDS = 60.0  # after the old pod has gone; its share comes free only then, and the controller is in back-off
_RECOVERY_SECONDS = 15.0  # longer than the kubelet's first back-off
WATCH_SECONDS = 3600  # for how long a replacement that is still starting is followed, by this process or later ones
_BEFORE_LANDING = (Phase.LEAVING, Phase.AWAITING_POD, Phase.AWAITING_NODE)
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class MoveSettings(NamedTuple):
    wave_seconds: float
    min_ready_seconds: int
    grace_seconds: int | None  # for the old pod to stop
    traffic_grace: float
    drains: Drains | None  # if the move is called off once these no longer show its node as being drained
    may_await_node: bool = False  # even if the forecast had found room


class ActiveMove:
    """The state machine of one move. It writes what it learns into its result."""

    def __init__(self, result: MoveResult, settings: MoveSettings, *, helpful: frozenset[str] | None) -> None:
        self.result, self.workload, self.settings = result, result.workload, settings
        self.helpful = helpful  # None: any other node
        self.controller: Owner | None = result.pod.owner
        self.accounts: Sequence[Hashable] = ()  # the workload, budgets and so on that its eviction draws on
        self.phase = Phase.EVICTING
        self.has_begun = False  # its eviction or release was accepted. Until then it can end without a trace.
        self.wait = _wait_for(result.planned)
        self.overdue = False  # the wait has ended. It is still followed, but holds nobody else up.
        self.unschedulable_since: float | None = None
        self.traffic_stop: TrafficStop | None = None  # until its eviction is answered
        self._left_at: float | None = None  # when the watch showed the old pod leaving its owner
        self._gone_at: float | None = None
        self._seen_at = result.began  # when its replacement first showed
        self._ready_at: float | None = None
        self._lost_readiness = False
        self._down_since: float | None = None  # of a replacement that has failed, and may recover
        self._newcomer: Pod | None = None  # the latest pod of its owner that came before the old one left
        self._owner_poll = Poll()
        self._owner_refusal = ""

    @property
    def planned(self) -> PlannedMove:
        return self.result.planned

    @property
    def pod(self) -> Pod:
        return self.result.pod

    @property
    def is_awaited(self) -> bool:
        """Its batch waits for it."""
        return self.phase is not Phase.DONE and (
            not self.has_begun or (self.wait is not Wait.NONE and not self.overdue)
        )

    @property
    def is_writing(self) -> bool:
        return self.phase in (Phase.EVICTING, Phase.RELEASING)

    @property
    def is_unanswered(self) -> bool:
        """The write that would begin it is out."""
        return self.is_writing and not self.has_begun

    @property
    def is_unseen(self) -> bool:
        """The cache does not show that write yet."""
        return self.is_unanswered or (self.is_awaited and self.phase is Phase.LEAVING)

    @property
    def is_unlanded(self) -> bool:
        return self.is_unanswered or (self.is_awaited and self.phase in _BEFORE_LANDING)

    @property
    def has_yet_to_preempt(self) -> bool:
        """The scheduler has not chosen its replacement's victims."""
        new = self.result.replacement
        return bool(self.planned.preempts) and self.is_unlanded and not (new and new.status.nominated)

    @property
    def may_evict(self) -> bool:
        """Its traffic stop has lasted for the whole grace, or cannot be made."""
        return self.traffic_stop is not None and self.traffic_stop.stage in (Stage.SERVED, Stage.GIVEN_UP)

    @property
    def is_worth_following(self) -> bool:
        """After its batch has ended."""
        return self.wait is Wait.UNTIL_AVAILABLE

    @property
    def waiting_for(self) -> str:
        """In words, for the person whose drain waits for it."""
        new = self.result.replacement
        if self.phase is Phase.STOPPING_TRAFFIC:
            return "its traffic to stop"
        if new is None or not self.has_begun:
            return "its replacement to be created"
        if not self.result.landed:
            return f"a node with room for its replacement {new.name}"
        trouble = f" ({why})" if (why := trouble_of(new)) else ""
        stay = f"to stay Ready for {self.settings.min_ready_seconds}s" if new.ready else f"to be Ready{trouble}"
        return f"its replacement {new.name} on {self.result.landed} {stay}"

    @property
    def known_node(self) -> str:
        """Where its replacement is about to be bound, if there is no doubt of that."""
        planned = self.planned
        is_certain = len(planned.expected) == 1 and planned.chance >= 1 and not planned.needs_own_room
        return planned.expected[0] if is_certain and self._comes_at_once and not self.unschedulable_since else ""

    def is_unaccounted(self, cache: ClusterCache) -> bool:
        """Nothing in the cluster shows that a pod is missing: we cannot read how many its custom owner wants."""
        is_missing = self.is_awaited and self.phase is Phase.AWAITING_POD and cache.is_gone(self.pod)
        return is_missing and self.controller is not None and not self.controller.type.readable

    def is_binding(self, now: float) -> bool:
        """Its replacement is about to be scheduled."""
        has_time = now < (self._left_at or self.result.began) + BIND_SECONDS
        return self.is_unlanded and self._comes_at_once and self.unschedulable_since is None and has_time

    def stop_traffic(self, pod: Pod) -> None:
        """Takes the pod, as it is now, out of its Services. After the grace comes a last check, and then `evict`."""
        self.phase = Phase.STOPPING_TRAFFIC
        self.traffic_stop = TrafficStop(pod, seconds=self.settings.traffic_grace, eviction=self.planned)

    def evict(self) -> Evict:
        self.phase, stop, new = Phase.EVICTING, self.traffic_stop, self.result.replacement
        if stop is None or stop.stage is not Stage.SERVED:
            return Evict(self.planned, self.settings.grace_seconds)
        return Evict(
            self.planned,
            self.settings.grace_seconds,
            only_if_unready=True,
            avoids_conflict=stop.has_budget and self.settings.drains is not None,
            budgets=stop.lenient_budgets,
            replacement=new if new and new.ready else None,
        )

    def step_back(self) -> None:
        """From a traffic stop, or an eviction that did not happen. The pod serves again."""
        self.phase, self.traffic_stop = Phase.DONE, None

    def confirm(self, checked: PlannedMove, now: float, *, helpful: frozenset[str] | None) -> None:
        """Takes the forecast of the last check, which has come after its traffic stop."""
        self.result.planned, self.result.began, self.helpful = checked, now, helpful

    def begin(self) -> Command:
        return self.evict()

    def accept(self, *, in_background: bool = False) -> None:
        self.phase, self.has_begun = Phase.LEAVING, True
        self._note_eviction()
        if in_background:
            self.wait = Wait.NONE
        if self.wait is Wait.NONE:
            self.result.outcome = Outcome.BACKGROUND if in_background else Outcome.REMOVED

    def end_wait(self) -> None:
        self.overdue = True

    def report_so_far(self) -> MoveResult:
        """For the report of a batch that ends first."""
        return replace(self.result, outcome=self.result.outcome or Outcome.UNKNOWN)

    def see(self, pod: Pod, now: float) -> None:
        """Each change to a pod, in the order of the watch."""
        replacement = self.result.replacement
        if replacement and pod.uid == replacement.uid:
            self._see_replacement(pod, now)
        elif pod.uid == self.pod.uid and self._left_at is None and (pod.terminating or pod.released):
            self._left_at = now

    def claim(self, pod: Pod, now: float) -> bool:
        """Takes a new pod for its replacement. One that came before the old pod left is a scale-up's."""
        is_waiting = self.phase is not Phase.STOPPING_TRAFFIC or self.has_begun
        if self.result.replacement or pod.terminating or not (is_waiting and self._could_replace(pod)):
            return False
        if self._left_at is None:
            self._newcomer = pod
            return False
        self._seen_at = now
        self._see_replacement(pod, now)
        return True

    def relisted(self, cache: ClusterCache, taken: set[str], now: float) -> bool:
        """A list does not tell the order of things, so the last newcomer is the best guess."""
        newcomer, self._newcomer = self._newcomer, None
        return newcomer is not None and newcomer.uid not in taken and self.claim(cache.latest(newcomer), now)

    def hear(self, reply: MoveReply, now: float) -> None:
        if isinstance(reply, OwnerAnswered):
            self._owner_refusal = reply.refusal
            self._owner_poll.answered(now)

    def advance(self, cache: ClusterCache, stops: Stops, now: float) -> list[Command]:
        if self.traffic_stop and self._is_reopened(cache):
            self.traffic_stop.call_off(REOPENED)
        if not self.has_begun or self.phase is Phase.DONE:
            return []
        if self._gone_at is None and cache.is_gone(self.pod):
            self._gone_at = now
        if now > self._deadline and not self._controller_has_time(now):
            self.overdue = True
        if self.wait is Wait.NONE:
            has_migrated = self.result.outcome is Outcome.BACKGROUND and cache.latest(self.pod).finished
            if self.overdue or self.result.replacement or has_migrated or not self.pod.owners:
                self.phase = Phase.DONE
            return []
        if self.planned.downtime and self._ready_at is None:
            self.result.downtime_seconds = now - self.result.began
        if now > self._deadline + WATCH_SECONDS and not self.planned.surge:
            self.phase, self.result.outcome = Phase.DONE, self.result.outcome or Outcome.UNKNOWN
            return []
        if self.result.replacement is None:
            self.phase = Phase.LEAVING if self._left_at is None else Phase.AWAITING_POD
            return self._await_creation(cache, now)
        new = cache.latest(self.result.replacement)
        self.phase = Phase.STARTING if new.node else Phase.AWAITING_NODE
        self._await_start(cache, new, now) if new.node else self._await_binding(new, now)
        return []

    @property
    def _deadline(self) -> float:
        return self.result.began + self.settings.wave_seconds + self.settings.min_ready_seconds

    def _is_reopened(self, cache: ClusterCache) -> bool:
        drains, node = self.settings.drains, cache.snapshot.nodes.get(self.pod.node)
        return bool(drains and node and not drains.is_draining(node))

    def _pace(self, cache: ClusterCache) -> Pace:
        return cache.paces.get(self.workload, UNHURRIED)

    def _note_eviction(self) -> None:
        stop, self.traffic_stop = self.traffic_stop, None
        self.result.evicted = True
        if stop:
            self.result.stopped_traffic, stop.is_evicted = stop.stage is not Stage.GIVEN_UP, True

    @property
    def _comes_at_once(self) -> bool:
        return replaced_at_once(self.pod) or self.planned.surge

    def _could_replace(self, pod: Pod) -> bool:
        old, owner = self.pod, pod.owner
        if group_labels(old):  # its controller is made again with the group
            return pod.key == old.key and pod.uid != old.uid
        if not (owner and self.controller and pod.namespace == old.namespace and owner.uid == self.controller.uid):
            return False
        if owner.type.reuses_pod_names:
            return pod.name == old.name
        return pod.labels.get(_COMPLETION_INDEX) == old.labels.get(_COMPLETION_INDEX)

    def _see_replacement(self, pod: Pod, now: float) -> None:
        if self.phase is Phase.DONE:
            return
        # Both are someone else's doing, and its controller makes another. A policy stops when it loses a node.
        if pod.terminating or (self.settings.drains and has_ended_with_its_node(pod)):
            self._forget_landing()
            self.unschedulable_since = self._ready_at = self._down_since = None
            self._lost_readiness, self._owner_refusal = False, ""
            return
        self.result.replacement = pod
        if pod.ready and self._ready_at is None:
            self._ready_at = now
            if self.planned.downtime:
                self.result.downtime_seconds = now - self.result.began
        elif not pod.ready_unless_stopped and self._ready_at is not None:  # a stop is another move's doing
            self._lost_readiness = True

    def _forget_landing(self) -> None:
        self.result.replacement, self.result.landed = None, ""
        if self.wait is not Wait.NONE:
            self.result.outcome = None

    @property
    def _due_at(self) -> float | None:
        """Since when its owner has had cause to make the replacement."""
        return self._left_at if self._comes_at_once else self._gone_at

    def _controller_has_time(self, now: float) -> bool:
        """However short the wait, it does not end before a missing replacement can be called a failure."""
        if self.wait is Wait.NONE or self.result.replacement or self._due_at is None:
            return False
        return now <= self._due_at + _REPLACEMENT_SECONDS

    def _await_creation(self, cache: ClusterCache, now: float) -> list[Command]:
        controller = self.controller
        if self._due_at is None or now < self._due_at + 1 or controller is None:
            return []
        self._judge_owner(cache, controller, now)
        must_ask = self.phase is Phase.AWAITING_POD and not controller.type.reports_create_failure
        return [AskOwner(self.pod, controller, self.result.began)] if must_ask and self._owner_poll.due(now) else []

    def _judge_owner(self, cache: ClusterCache, controller: Owner, now: float) -> None:
        """Ends the move unless a replacement may still come. An owner that cannot be read is taken to want one."""
        cluster, owner = cache.cluster(), cache.controller(self.pod.namespace, controller)
        if controller.type.readable and controller.kind in cache.snapshot.kinds and not group_labels(self.pod):
            running = health_of(cluster, self.workload).by_owner.get(controller.name, 0)
            is_wanted = owner is not None and owner.wanted_pods > running
        else:
            is_wanted = self.planned.surge or may_be_replaced(cluster, self.pod)
        unschedulable = (each for each in cluster.siblings(self.pod) if each.active and each.unschedulable)
        if not is_wanted:
            self._unwanted()
        elif self.settings.may_await_node and stuck_ahead_of(cluster, self.pod, unschedulable):
            self._awaits_node()
        elif refusal := (owner.create_failure if owner else "") or self._owner_refusal:
            if not self._may_get_quota(refusal, now):
                reason, _, message = refusal.partition(": ")
                self._fail(Failure(reason, message))
        elif self.overdue and not self._controller_has_time(now):  # it may have been restarting
            self._fail(
                Failure("NotReplaced", f"its {controller.kind} has made no pod in its place"), Outcome.NOT_REPLACED
            )

    def _may_get_quota(self, refusal: str, now: float) -> bool:
        gone_for = 0 if self._gone_at is None else now - self._gone_at
        frees_quota = "exceeded quota" in refusal and not self.planned.surge
        return frees_quota and gone_for < _QUOTA_SECONDS and not (self.overdue and gone_for > _REPLACEMENT_SECONDS)

    def _await_binding(self, new: Pod, now: float) -> None:
        waits_for_old_pod = self.planned.needs_own_room and self._gone_at is None and not self.overdue
        waits_for_victims = self.planned.preempts and new.status.nominated and not self.overdue
        if waits_for_victims:
            self.unschedulable_since = None
        elif new.unschedulable and not waits_for_old_pod:
            self.unschedulable_since = self.unschedulable_since or now
        since = self.unschedulable_since
        if (self.planned.waits or self.settings.may_await_node) and LANDING_GATE not in new.shape.gates:
            if since is not None:
                self._awaits_node()
            return
        # The scheduler calls a pod unschedulable while its claims are being made, and leaves it so until it is bound.
        waits_for_claims = new.claims or new.shape.volumes.ephemeral or new.shape.device_claims
        is_stuck = since is not None and now - since > PENDING_SECONDS and not waits_for_claims
        if is_stuck or (self.overdue and (since is not None or now > self._seen_at + BIND_SECONDS)):
            reason = "SchedulingGated" if new.shape.gated else "Unschedulable" if new.unschedulable else "NotScheduled"
            self._fail(Failure(reason), Outcome.PENDING)

    def _await_start(self, cache: ClusterCache, new: Pod, now: float) -> None:
        if not self.result.landed:
            self.result.landed, self.result.outcome = new.node, self._landing_on(new.node)
            self.unschedulable_since = None
        pace = self._pace(cache)
        if self.wait is Wait.UNTIL_BOUND:
            self.phase = Phase.DONE
        elif new.status.phase == "Succeeded" and runs_to_completion(new):
            self._succeed()
        elif reason := self._failure_of(new, now):
            is_excused = self.settings.drains is not None and has_lost_its_node(cache.snapshot, new)
            self._fail(Failure(reason, node=new.node, is_excused=is_excused))
        elif self._ready_at is not None and (now >= self._ready_at + self.settings.min_ready_seconds or not pace.floor):
            self._succeed()

    def _failure_of(self, new: Pod, now: float) -> str:
        """After a plain drain it would recover by itself, and another pod would most likely start no better."""
        reason = failure_of(new, lost_readiness=self._lost_readiness, wait_is_over=self.overdue)
        if not (reason and self.settings.drains) or new.finished or keeps_crashing(new):
            return reason
        if new.ready_unless_stopped:
            self._down_since = None
            return ""
        is_down = self._lost_readiness or any(each.waiting or each.terminated for each in new.status.of_containers())
        self._ready_at, self._down_since = None, (self._down_since or now) if is_down else None
        return reason if self.overdue or now > (self._down_since or now) + _RECOVERY_SECONDS else ""

    def _landing_on(self, node: str) -> Outcome:
        planned = self.planned
        if node in planned.expected:
            return Outcome.AS_EXPECTED
        helps = node != planned.node if self.helpful is None else node in self.helpful
        if helps or not planned.is_move:
            return Outcome.ELSEWHERE
        return Outcome.MISSED if planned.chance < 1 else Outcome.NO_HELP

    # The ends. A surge has more to do at each.

    def _succeed(self) -> None:
        self.phase, self.result.available = Phase.DONE, True

    def _fail(self, failure: Failure, outcome: Outcome = Outcome.FAILED) -> None:
        self.result.failure, self.result.outcome, self.phase = failure, outcome, Phase.DONE

    def _unwanted(self) -> None:
        """Its owner was scaled down or deleted meanwhile, or is one that makes no replacement."""
        self.result.outcome, self.phase = Outcome.NOT_REPLACED, Phase.DONE

    def _awaits_node(self) -> None:
        self.result.outcome, self.phase = Outcome.AWAITS_NODE, Phase.DONE


def _wait_for(planned: PlannedMove) -> Wait:
    pod = planned.pod
    if pod.owners and pod.ready:
        return Wait.UNTIL_AVAILABLE
    return Wait.UNTIL_BOUND if pod.owners and pod.active and planned.is_move else Wait.NONE
