"""How much may be in flight, and where to: little at first, more with each success, less after a failure."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from descheduler.execution.cache import ClusterCache
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.phase import Phase, Wait
from descheduler.execution.record import MoveResult
from descheduler.execution.state.store import StateStore
from descheduler.model.duration import format_duration
from descheduler.planning.plan import PlannedMove
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Limit
from descheduler.planning.workloads.health import is_starting
from descheduler.simulation.cluster.pods import Workload

FIRST_WINDOW = 2
MOST_FAILED_WORKLOADS = 3  # in one cycle; then the fault is more likely the cluster's than theirs
SETTLED_SECONDS = 10  # that a pod must have been Ready to vouch for its node


def workloads_going_down(moves: Iterable[ActiveMove]) -> set[str]:
    return {str(move.workload) for move in _judged(moves) if move.planned.downtime}


def _judged(moves: Iterable[ActiveMove]) -> list[ActiveMove]:
    return [move for move in moves if move.wait is Wait.UNTIL_AVAILABLE and move.phase is not Phase.DONE]


class MovesUnderWay:
    """At one moment. Each batch has a window of its own, so that slow moves of another do not hold it up."""

    def __init__(self, *, own: Iterable[ActiveMove], everyones: Iterable[ActiveMove]) -> None:
        under_way = _judged(everyones)
        self.total = len(under_way)
        self.awaited = sum(move.is_awaited for move in _judged(own))
        self.taking_down = workloads_going_down(under_way)
        self.being_tried: set[str] = set()
        self.hanging: Counter[str] = Counter()  # by node: replacements that are still starting after the wait
        for move in under_way:
            if move.is_awaited:
                self.being_tried.update([move.result.landed] if move.result.landed else move.planned.expected)
            elif move.result.landed:
                self.hanging[move.result.landed] += 1


class Breaker:
    """Decides from outcomes what may start. The blame that it assigns goes into the store."""

    def __init__(self, policy: Policy, cache: ClusterCache, store: StateStore) -> None:
        self._pacing, self._rules, self._cache, self._store = policy.settings.pacing, policy.rules, cache, store
        self._window = min(FIRST_WINDOW, self._pacing.max_in_flight)
        self._proven: dict[str, bool] = {}
        self._failed: dict[Workload, str] = {}  # and on which node

    def objection(self, planned: PlannedMove, load: MovesUnderWay, now: float) -> Refusal | None:
        """Why the eviction must wait for something that is under way. It is cheap, and asked of every queued."""
        if not (planned.pod.ready_unless_stopped and planned.pod.owners):
            return None
        if load.total >= self._pacing.max_in_flight:
            detail = f"pacing.maxInFlight ({self._pacing.max_in_flight}) replacements are still starting"
            return Refusal(Code.DEFERRED, detail, Limit.IN_FLIGHT)
        if self._rules.starts_slowly and load.awaited >= self._window:
            return Refusal(Code.DEFERRED, "earlier replacements have yet to become available")
        if self._rules.starts_slowly and planned.downtime and len(down := self._down(load)) >= self._most_down:
            names = ", ".join(sorted(down)[:3])
            detail = f"pacing.maxWorkloadsDown ({self._most_down}) is reached; not back yet: {names}"
            return Refusal(Code.DOWNTIME, detail, Limit.WORKLOADS_DOWN)
        for node in self.unproven(planned, now):
            doubts = load.hanging[node] + (1 if self._suspected(node, now) else 0)
            if node in load.being_tried or doubts > 1:
                return Refusal(Code.DEFERRED, f"it would land on {node}, where no replacement has become available yet")
            if doubts and planned.downtime:
                detail = f"it would land on {node}, where a replacement did not start; only a spare pod may try it"
                return Refusal(Code.BACKOFF, detail)
        return None

    def unproven(self, planned: PlannedMove, now: float) -> list[str]:
        """Of its expected nodes. A drain waits for proof only where a workload would stay down, and if it has time."""
        may_wait = not self._rules.is_inevitable and self._cache.cluster().pace(planned.pod).floor
        nodes = planned.expected if self._rules.starts_slowly or (planned.downtime and may_wait) else ()
        for node in nodes:
            if node not in self._proven:
                self._proven[node] = self._vouched_for(node, now)
        return [node for node in nodes if not self._proven[node]]

    def succeeded(self, result: MoveResult, now: float) -> None:
        self._window = min(self._window + 1, self._pacing.max_in_flight)
        self._proven[result.landed] = True
        self._store.trust(result.landed, now)

    def failed(self, result: MoveResult, now: float) -> str:
        """Returns what follows for the node, if anything. The workload is blamed in any case."""
        self._window = max(self._window // 2, 1)
        node, state = self.note_failure(result), self._store.state
        if not node or self._store.is_avoided(node, now):
            return ""
        suspicion = state.suspects.get(node) if self._suspected(node, now) else None
        if node in state.nodes or (suspicion and suspicion.workload != str(result.workload)):
            seconds = self._store.avoid(node, now)
            return f"more than one replacement failed on {node}, which gets no pod for {format_duration(seconds)}"
        self._store.suspect(node, str(result.workload), now)
        return ""

    def note_failure(self, result: MoveResult) -> str:
        """Of any batch. Returns the node on which it happened, if on any."""
        self._failed[result.workload] = node = result.failure.node if result.failure else ""
        return node

    def tripped(self, now: float) -> str:
        """Why the cycle should move no more, if so. Failures on one node that is now avoided count as one."""
        causes = {node if self._store.is_avoided(node, now) else workload for workload, node in self._failed.items()}
        if len(causes) < MOST_FAILED_WORKLOADS or self._rules.is_inevitable:
            return ""
        return f"the replacements of {len(self._failed)} workloads failed, so this cycle moves no more"

    def _down(self, load: MovesUnderWay) -> set[str]:
        return load.taking_down | self._store.state.down.keys()

    @cached_property
    def _most_down(self) -> int:
        workloads = self._cache.cluster().index.workloads.values()
        count = sum(1 for pods in workloads if any(pod.active and pod.owners and not pod.fixed for pod in pods))
        return self._pacing.max_workloads_down.at_least_one_of(count)

    def _suspected(self, node: str, now: float) -> bool:
        suspicion = self._store.state.suspects.get(node)
        return suspicion is not None and suspicion.until > now

    def _vouched_for(self, node: str, now: float) -> bool:
        """A DaemonSet's pod proves little: it often runs on the host's network, and starts before all else."""
        cluster = self._cache.cluster()
        if node in self._store.state.nodes or node not in cluster.nodes.index:
            return False
        return any(
            pod.ready
            and not pod.fixed
            and now - (pod.changed_at("Ready") or 0) >= SETTLED_SECONDS
            and not is_starting(cluster, pod, now)
            for pod in cluster.pods_on(cluster.nodes.index[node])
        )
