"""Keeps pods out of their Services for as long as a move wants that and it does no harm, and no longer."""

from collections.abc import Collection
from typing import NamedTuple

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import Command, ResumeTraffic
from descheduler.execution.events import CleanupAnswered, TrafficStopAnswered
from descheduler.execution.moves.traffic_stop import TrafficStop
from descheduler.execution.poll import Poll
from descheduler.model.pod import Pod, is_current_intent
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.planning.workloads.traffic import traffic_stop_obstacle

_RENEWAL_SECONDS = 2.0  # a watch is not current for a moment whenever it is renewed
_KUBELET_SECONDS = 10.0  # by then the kubelet has done what we could not
_UNWATCHED = "the cluster cannot be watched"


class _Resumption(NamedTuple):
    pod: Pod
    tries: Poll
    until: float
    was_stopped: bool


class TrafficStops:
    """Of all batches together, since their pods may share a Service or a budget."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._stops: dict[str, TrafficStop] = {}  # by the pod's uid
        self._resuming: dict[str, _Resumption] = {}
        self._refused: set[str] = set()  # uids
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

    def for_budgets(self, now: float, *, own: str = "") -> Stops:
        """Ours, and those of any process that the watch shows. An intent counts, but yields to the stop of `own`."""
        ours = [stop.pod.key for stop in self._stops.values() if not stop.is_over]
        ours += [each.pod.key for each in self._resuming.values() if each.was_stopped]
        seen = (pod.key for uid in self._cache.marked if (pod := self._cache.pod(uid)) and pod.traffic_stopped)
        return Stops(frozenset((*ours, *seen, *(() if own else self._intents(now)))), own)

    def was_in_vain(self, pod: Pod) -> bool:
        """Its traffic was stopped, and then its eviction refused for a reason that the dry run had not shown."""
        return pod.uid in self._refused

    def see(self, pod: Pod, now: float) -> None:
        if stop := self._stops.get(pod.uid):
            stop.see(pod, now, intents=lambda: self._intents(now))
            if stop.is_unseen and not self._cache.is_current:  # a list does not tell the order of things
                stop.call_off(_UNWATCHED)

    def hear(self, answer: TrafficStopAnswered | CleanupAnswered, now: float) -> None:
        if isinstance(answer, CleanupAnswered):
            if isinstance(answer.write, ResumeTraffic) and (resumption := self._resuming.get(answer.write.pod.uid)):
                resumption.tries.answered(now)
                if not answer.problem or now > resumption.until:
                    del self._resuming[resumption.pod.uid]
        elif stop := self._stops.get(answer.pod.uid):
            stop.hear(answer, now)

    def follow(self, wanted: Collection[TrafficStop], now: float) -> list[Command]:
        """A pod that is no longer wanted out of its Services serves again, unless it has been evicted."""
        commands: list[Command] = []
        self._current_at = now if self._cache.is_current else self._current_at
        for stop in [each for each in self._stops.values() if each not in wanted]:
            stop.call_off("its move has stopped")
            self._end(stop, now)
        intents = self._intents(now) if wanted else frozenset()
        for stop in wanted:
            if stop.is_over or stop.pod.uid in self._resuming:
                continue
            if self._stops.setdefault(stop.pod.uid, stop) is not stop:
                stop.call_off("another move is stopping its traffic")
                continue
            commands += self._advance(stop, intents, now)
            if stop.is_over:
                self._end(stop, now)
        # A pod on a lost node must stay out of its Services, and no kubelet would correct us.
        self._resuming = {uid: each for uid, each in self._resuming.items() if not self._is_on_lost_node(each.pod)}
        self._refused = {uid for uid in self._refused if self._cache.pod(uid)}
        return commands + [ResumeTraffic(each.pod) for each in self._resuming.values() if each.tries.due(now)]

    def _advance(self, stop: TrafficStop, intents: frozenset[str], now: float) -> list[Command]:
        cluster, pod = self._cache.cluster(), self._cache.latest(stop.pod)
        if now > self._current_at + _RENEWAL_SECONDS:
            stop.call_off(_UNWATCHED)
        if pod.terminating:
            stop.call_off("the pod is terminating")
        if stop.is_over or not self._cache.is_current:
            return []
        ahead = Stops(intents & stop.earlier if stop.earlier else frozenset())
        if obstacle := traffic_stop_obstacle(cluster, pod, ahead):
            stop.call_off(obstacle)
        budgets = Budgets(cluster, pod)
        stop.has_budget, stop.lenient_budgets = bool(budgets), budgets.unchecked_when_unready()
        return stop.advance(now, lagging_budget=budgets.behind_the_stop())

    def _intents(self, now: float) -> frozenset[str]:
        pods = filter(None, map(self._cache.pod, self._cache.intending))
        return frozenset(pod.key for pod in pods if is_current_intent(pod.stop_intent, now))

    def _end(self, stop: TrafficStop, now: float) -> None:
        del self._stops[stop.pod.uid]
        if stop.is_refused:
            self._refused.add(stop.pod.uid)
        if stop.is_written and not (stop.is_evicted or self._cache.latest(stop.pod).terminating):
            until = now + _KUBELET_SECONDS
            self._resuming[stop.pod.uid] = _Resumption(stop.pod, Poll(longest_pause=1), until, stop.has_stopped)

    def _is_on_lost_node(self, pod: Pod) -> bool:
        return (node := self._cache.snapshot.nodes.get(pod.node)) is not None and not node.ready
