"""Tries to move a held pod, again and again, until it has moved or waiting is of no use."""

from collections.abc import Collection, Hashable

from descheduler.execution.config import RunConfig
from descheduler.execution.guard.hold import Hold
from descheduler.execution.moves.phase import Phase
from descheduler.execution.moves.surge import Surge
from descheduler.execution.queue.accounts import accounts_of_pod
from descheduler.execution.queue.recheck import recheck
from descheduler.execution.record import HoldEnd, Record
from descheduler.execution.shared import Shared
from descheduler.execution.tries import PAUSE, PAUSE_AFTER_REFUSAL
from descheduler.model.pod import Pod
from descheduler.planning.drains.guard import guarded_move, why_not_replaced
from descheduler.planning.drains.waiting import why_waiting_is_useless
from descheduler.planning.plan import PlannedMove
from descheduler.planning.planner import Planner
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules
from descheduler.planning.rules.drain_pacing import arrivals_for
from descheduler.planning.rules.surge import deployment_of
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Stops
from descheduler.planning.workloads.costs import means_downtime

_QUOTA_SECONDS = 3.0  # for a quota's status to give back the share of a pod that has gone
_CONTROLLER_SECONDS = 3.0  # for a Deployment that has changed to make a pod, or to report that it needs none
_OWN_POD_SECONDS = 3.0  # for the drainer to ask for the other pods of our node


class Attempts:
    """Each pod is judged by itself, and the pods of other holds count as gone once their moves are planned."""

    def __init__(self, shared: Shared) -> None:
        self._cache, self._moves, self._stops = shared.cache, shared.moves, shared.stops
        self._departing: dict[Pod, float] = {}  # the pods that were moved, and when each was last seen

    def note_eviction(self, pod: Pod, now: float) -> None:
        self._departing[pod] = now

    def follow_departures(self, now: float) -> None:
        seen = {pod: at if self._cache.is_gone(pod) else now for pod, at in self._departing.items()}
        self._departing = {pod: at for pod, at in seen.items() if now < at + _QUOTA_SECONDS}

    def advance(self, hold: Hold, holds: Collection[Hold], config: RunConfig, now: float) -> None:
        move, attempt = hold.move, hold.attempt
        if move and move.phase is not Phase.DONE and move in self._moves:
            hold.waiting_for = move.waiting_for
            if isinstance(move, Surge) and move.is_refused and not hold.passes:
                hold.is_given_up = True
                hold.let_through(HoldEnd.LET_THROUGH, f"its surge waits for {move.waiting_for}")
        elif attempt and attempt.queued.open and attempt.queued.refusal:  # it is judged anew, and not left in the queue
            attempt.batch.queue.drop(attempt.queued, attempt.queued.refusal)
        elif hold.planned or (attempt and attempt.queued.open):
            hold.waiting_for = "its move to start"
        elif attempt or move:
            self._take_in_attempt(hold, config.rules, now)
        elif now >= hold.tries.next_at:
            is_near = hold.workload in self._cache.paces or any(each.workload == hold.workload for each in self._moves)
            pause = PAUSE if is_near else min(max(PAUSE, (now - hold.opened_at) / 30), PAUSE_AFTER_REFUSAL)
            hold.tries.next_at = now + pause
            self.judge(hold, holds, config, now)

    def judge(self, hold: Hold, holds: Collection[Hold], config: RunConfig, now: float) -> None:
        """Plans its move, lets it through, or says what it waits for."""
        cluster, pod = self._cache.cluster(), self._cache.latest(hold.pod)
        if why := why_not_replaced(cluster, pod, drain_began=hold.since):
            return self._give_up(hold, why, now)
        if awaited := self._awaited_before(hold, holds, config, now):
            hold.waiting_for = awaited
            return None
        stops = Stops(self._stops.for_budgets(now).pods.union(each.pod.key for each in holds if each.is_submitted))
        planner = Planner(cluster, config.policy, config.schedulers, now, stops=stops)
        # Each of the others would cost two forecasts while a drainer waits. The dispatcher's checks include them.
        placed = [move for move in self._moves if move.known_node]
        verdict = recheck(planner, self._cache, [guarded_move(config.policy, pod)], under_way=placed, begun=False)
        if isinstance(verdict, PlannedMove):
            hold.planned, hold.waiting_for, hold.unhelped_since = verdict, "its move to start", None
        elif why := self._why_final(hold, verdict, holds, planner.planning):
            self._give_up(hold, why, now)
        else:
            hold.waiting_for = f"this to change: {verdict.detail}"
        return None

    def _awaited_before(self, hold: Hold, holds: Collection[Hold], config: RunConfig, now: float) -> str:
        # Our own pods go last. The calls that meet a standby's exit are let through, and once the leader has stopped,
        # nobody guards until its successor has started.
        if self._is_our_replica(hold, config):
            others = (other for other in holds if other is not hold and not other.passes)
            is_behind = any(other.workload != hold.workload or hold.pod.key == config.own_pod for other in others)
            if is_behind or now < hold.opened_at + _OWN_POD_SECONDS:
                return "the other held pods to move, since this pod answers for their evictions"
        if hold.pod.owner and not hold.pod.owner.type.readable:  # nothing else shows that it is a pod short
            for move in self._moves:
                if (
                    move.workload == hold.workload
                    and move.is_awaited
                    and move.has_begun
                    and not move.result.replacement
                ):
                    return f"the replacement of {move.pod.name} to be created"
        return ""

    def _is_our_replica(self, hold: Hold, config: RunConfig) -> bool:
        namespace, _, name = config.own_pod.partition("/")
        own = self._cache.named(namespace, name)
        return own is not None and self._cache.cluster().workload(own) == hold.workload

    def _why_final(self, hold: Hold, refusal: Refusal, holds: Collection[Hold], planning: PlanningState) -> str:
        cluster, pod, now = planning.cluster, self._cache.latest(hold.pod), planning.now
        if refusal.code not in (Code.DOWNTIME, Code.NOT_CREATABLE):
            hold.unhelped_since = None
            return why_waiting_is_useless(cluster, pod, refusal, planning.rules)
        if self._shares_account_in_use(pod, holds):  # that move gives back the share of a quota that it has taken
            return ""
        hold.unhelped_since = hold.unhelped_since or now
        deployment = deployment_of(cluster, pod)
        is_changing = deployment is not None and deployment.rolling and not arrivals_for(planning, pod).stuck
        return "" if is_changing and now < hold.unhelped_since + _CONTROLLER_SECONDS else refusal.detail

    def _shares_account_in_use(self, pod: Pod, holds: Collection[Hold]) -> bool:
        in_use: set[Hashable] = set()
        for move in self._moves:
            if not self._cache.is_gone(move.pod):  # one that was taken over has no accounts of its own
                in_use.update(move.accounts or accounts_of_pod(self._cache, move.pod))
        in_use.update(old.namespace for old in self._departing)
        for other in holds:
            if other.is_submitted and other.pod.namespace == pod.namespace:
                in_use.update(accounts_of_pod(self._cache, other.pod))
        return not in_use.isdisjoint(accounts_of_pod(self._cache, pod))

    def _take_in_attempt(self, hold: Hold, rules: Rules, now: float) -> None:
        """One that has evicted the pod is left as it is, until the watch shows that."""
        attempt, result = hold.attempt, hold.move.result if hold.move else None
        if result and result.evicted:
            hold.waiting_for = "the pod to stop"
            return
        hold.attempt, hold.move, hold.waiting_for = None, None, "another try"
        hold.tries.note_end(hold.pod, attempt.batch.record if attempt else Record(), result, rules, now)
        if hold.tries.given_up is not None:
            hold.is_given_up = True
            self._give_up(hold, hold.tries.problem, now)

    def _give_up(self, hold: Hold, why: str, now: float) -> None:
        goes_down = means_downtime(self._cache.cluster(), self._cache.latest(hold.pod), now)
        if hold.passes is not HoldEnd.EXPIRED:
            hold.let_through(HoldEnd.DOWNTIME if goes_down else HoldEnd.LET_THROUGH, why)
        hold.tries.next_at = now + PAUSE_AFTER_REFUSAL
