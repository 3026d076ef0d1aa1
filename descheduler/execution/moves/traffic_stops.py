"""Keeps pods out of their Services for as long as a move wants that and it does no harm, and no longer."""

from collections.abc import Collection
from typing import NamedTuple

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import Command, ResumeTraffic
from descheduler.execution.events import CleanupAnswered, TrafficStopAnswered
from descheduler.execution.moves.traffic_stop import Stage, TrafficStop
from descheduler.execution.poll import Poll
from descheduler.model.pod import Pod
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.traffic import traffic_stop_obstacle

_RENEWAL_SECONDS = 2.0  # a watch is not current for a moment whenever it is renewed
_KUBELET_SECONDS = 10.0  # by then the kubelet has done what we could not


class _Resumption(NamedTuple):
    pod: Pod
    tries: Poll
    until: float


class TrafficStops:
    """Of all batches together, since their pods may share a Service or a budget."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._stops: dict[str, TrafficStop] = {}  # by the pod's uid
        self._resuming: dict[str, _Resumption] = {}
        self._current_at = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._stops or self._resuming)

    @property
    def is_resuming(self) -> bool:
        return bool(self._resuming)

    @property
    def pods(self) -> set[str]:
        return self._stops.keys() | self._resuming.keys()

    def for_budgets(self) -> Stops:
        """Those whose write may have taken effect, and those of any process that the watch shows."""
        sent = (stop.pod.key for stop in self._stops.values() if not (stop.stage is Stage.WANTED or stop.is_over))
        seen = (pod.key for uid in self._cache.marked if (pod := self._cache.pod(uid)) and pod.traffic_stopped)
        return Stops(frozenset((*sent, *seen)))

    def see(self, pod: Pod, now: float) -> None:
        if stop := self._stops.get(pod.uid):
            stop.see(pod, now)

    def hear(self, answer: TrafficStopAnswered | CleanupAnswered, now: float) -> None:
        if isinstance(answer, CleanupAnswered):
            if isinstance(answer.write, ResumeTraffic) and (resumption := self._resuming.get(answer.write.pod.uid)):
                resumption.tries.answered(now)
                if not answer.problem or now > resumption.until:
                    del self._resuming[resumption.pod.uid]
        elif (stop := self._stops.get(answer.planned.pod.uid)) and stop.planned is answer.planned:
            stop.hear(answer, now)

    def follow(self, wanted: Collection[TrafficStop], now: float) -> list[Command]:
        """A pod that is no longer wanted out of its Services serves again, unless it has been evicted."""
        commands: list[Command] = []
        self._current_at = now if self._cache.is_current else self._current_at
        for stop in [each for each in self._stops.values() if each not in wanted]:
            stop.call_off("its move has stopped")
            self._end(stop, now)
        for stop in wanted:
            if stop.is_over or stop.pod.uid in self._resuming:
                continue
            if self._stops.setdefault(stop.pod.uid, stop) is not stop:
                stop.call_off("another move is stopping its traffic")
                continue
            commands += self._advance(stop, now)
            if stop.is_over:
                self._end(stop, now)
        # A pod on a lost node must stay out of its Services, and no kubelet would correct us.
        self._resuming = {uid: each for uid, each in self._resuming.items() if self._has_ready_node(each.pod)}
        return commands + [ResumeTraffic(each.pod) for each in self._resuming.values() if each.tries.due(now)]

    def _advance(self, stop: TrafficStop, now: float) -> list[Command]:
        cluster, pod = self._cache.cluster(), self._cache.latest(stop.pod)
        if now > self._current_at + _RENEWAL_SECONDS:
            stop.call_off("the cluster cannot be watched")
        if pod.terminating or not self._cache.is_current:
            return []
        stops = self.for_budgets()
        if obstacle := traffic_stop_obstacle(cluster, pod, stops):
            stop.call_off(obstacle)
        budgets = Budgets(cluster, pod, stops)
        stop.lenient_budgets = budgets.unchecked_when_unready()
        return stop.advance(now, lagging_budget=budgets.behind_the_stop())

    def _end(self, stop: TrafficStop, now: float) -> None:
        del self._stops[stop.pod.uid]
        is_untouched = not stop.starts or stop.refusal is not None
        if not (is_untouched or stop.is_evicted or self._cache.latest(stop.pod).terminating):
            self._resuming[stop.pod.uid] = _Resumption(stop.pod, Poll(longest_pause=1), now + _KUBELET_SECONDS)

    def _has_ready_node(self, pod: Pod) -> bool:
        return (node := self._cache.snapshot.nodes.get(pod.node)) is not None and node.ready
