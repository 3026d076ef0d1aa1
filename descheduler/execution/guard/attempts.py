"""Tries to move a held pod, again and again, until it has moved or waiting is of no use."""

from collections.abc import Collection, Hashable

from descheduler.execution.cache import ClusterCache
from descheduler.execution.config import RunConfig
from descheduler.execution.guard.hold import Hold
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.queue.accounts import accounts_of_pod
from descheduler.execution.queue.recheck import recheck
from descheduler.execution.record import HoldEnd, Record
from descheduler.execution.tries import PAUSE, PAUSE_AFTER_REFUSAL
from descheduler.model.pod import Pod
from descheduler.planning.drains.guard import guarded_move, why_not_replaced
from descheduler.planning.drains.waiting import why_waiting_is_useless
from descheduler.planning.plan import PlannedMove
from descheduler.planning.planner import Planner
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules
from descheduler.planning.workloads.costs import means_downtime
from descheduler.planning.workloads.health import health_of

_QUOTA_SECONDS = 3.0  # for a quota's status to give back the share of a pod that has gone
_OWN_POD_SECONDS = 3.0  # for the drainer to ask for the other pods of our node


class Attempts:
    """A workload has one pod under way at a time."""

    def __init__(self, cache: ClusterCache, moves: ActiveMoves) -> None:
        self._cache, self._moves = cache, moves
        self._departing: dict[Pod, float] = {}  # the pods that were moved, and when each was last seen

    def note_eviction(self, pod: Pod, now: float) -> None:
        self._departing[pod] = now

    def follow_departures(self, now: float) -> None:
        seen = {pod: at if self._cache.is_gone(pod) else now for pod, at in self._departing.items()}
        self._departing = {pod: at for pod, at in seen.items() if now < at + _QUOTA_SECONDS}

    def advance(self, hold: Hold, holds: Collection[Hold], config: RunConfig, now: float) -> None:
        if hold.move and hold.move.phase is not Phase.DONE and hold.move in self._moves:
            hold.waiting_for = hold.move.waiting_for
        elif hold.planned or (hold.attempt and hold.attempt.queued.open):
            hold.waiting_for = "its turn"
        elif hold.attempt or hold.move:
            self._take_in_attempt(hold, config.rules, now)
        elif now >= hold.tries.next_at:
            hold.tries.next_at = now + min(max(PAUSE, (now - hold.since) / 30), PAUSE_AFTER_REFUSAL)
            self.judge(hold, holds, config, now)

    def judge(self, hold: Hold, holds: Collection[Hold], config: RunConfig, now: float) -> None:
        """Plans its move, lets it through, or says what it waits for."""
        cluster, pod = self._cache.cluster(), self._cache.latest(hold.pod)
        if why := why_not_replaced(cluster, pod):
            return self._give_up(hold, why, now)
        if awaited := self._awaited_before(hold, holds, config, now):
            hold.waiting_for = awaited
            return None
        planner = Planner(cluster, config.policy, config.schedulers, now)
        # Each of the others would cost two forecasts while a drainer waits. The dispatcher's checks include them.
        placed = [move for move in self._moves if move.known_node]
        verdict = recheck(planner, self._cache, [guarded_move(config.policy, pod)], under_way=placed, begun=False)
        if isinstance(verdict, PlannedMove):
            hold.planned, hold.waiting_for = verdict, "its turn"
        elif why := self._why_final(hold, verdict, holds, config.rules):
            self._give_up(hold, why, now)
        else:
            hold.waiting_for = f"this to change: {verdict.detail}"
        return None

    def _awaited_before(self, hold: Hold, holds: Collection[Hold], config: RunConfig, now: float) -> str:
        others = [other for other in holds if other is not hold and not other.passes]
        # Our own pods go last. The calls that meet a standby's exit are let through. The leader's surges are undone
        # when it is told to stop, and nobody guards until its successor has started.
        ahead = [other for other in others if other.workload != hold.workload or hold.pod.key == config.own_pod]
        if (ahead or now < hold.since + _OWN_POD_SECONDS) and self._is_our_replica(hold, config):
            return "the other held pods to move, since this pod answers for their evictions"
        for move in self._moves:
            if move.workload == hold.workload and move.wait is Wait.UNTIL_AVAILABLE and move.phase is not Phase.DONE:
                return f"the move of {move.pod.name} to end"
        sibling = next((each for each in others if each.workload == hold.workload and each.is_submitted), None)
        return f"the move of {sibling.pod.name} to end" if sibling else ""

    def _is_our_replica(self, hold: Hold, config: RunConfig) -> bool:
        namespace, _, name = config.own_pod.partition("/")
        own = self._cache.named(namespace, name)
        return own is not None and self._cache.cluster().workload(own) == hold.workload

    def _why_final(self, hold: Hold, refusal: Refusal, holds: Collection[Hold], rules: Rules) -> str:
        cluster, pod = self._cache.cluster(), self._cache.latest(hold.pod)
        if refusal.code != Code.DOWNTIME:
            return why_waiting_is_useless(cluster, pod, refusal, rules)
        # A rollout ends, and another move gives back the endpoint or the share of a quota that it has taken.
        may_pass = health_of(cluster, hold.workload).rolling or self._shares_account_in_use(pod, holds)
        return "" if may_pass else refusal.detail

    def _shares_account_in_use(self, pod: Pod, holds: Collection[Hold]) -> bool:
        in_use: set[Hashable] = set()
        for move in self._moves:  # one that was taken over has no accounts of its own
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
            self._give_up(hold, hold.tries.problem, now)

    def _give_up(self, hold: Hold, why: str, now: float) -> None:
        goes_down = means_downtime(self._cache.cluster(), self._cache.latest(hold.pod), now)
        if hold.passes is not HoldEnd.EXPIRED:
            hold.let_through(HoldEnd.DOWNTIME if goes_down else HoldEnd.LET_THROUGH, why)
        hold.tries.next_at = now + PAUSE_AFTER_REFUSAL
