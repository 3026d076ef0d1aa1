"""What a live run did, and telling the world: the log and Events."""

import time
from dataclasses import dataclass, field

import structlog

from descheduler.execution.flights import Flight, Outcome
from descheduler.execution.memory import Memory
from descheduler.kube.events import Events
from descheduler.kube.evictions import REQUESTER, Answer
from descheduler.logs import log_eviction
from descheduler.model.duration import format_duration
from descheduler.planning.disruptions import Group
from descheduler.planning.plan import Eviction, Plan, Skip
from descheduler.planning.refusals import Code
from descheduler.planning.settings import Settings

log = structlog.get_logger()
_MOST_LIMIT_EVENTS = 25  # in one cycle; a low limit can hold back thousands of pods


@dataclass
class Record:
    flights: list[Flight] = field(default_factory=list)
    dropped: list[Skip] = field(default_factory=list)  # planned, and then not evicted
    refused: list[tuple[Eviction, Answer]] = field(default_factory=list)
    groups: dict[Group, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Announcer:
    def __init__(self, events: Events, memory: Memory, settings: Settings) -> None:
        self._events, self._memory, self._settings = events, memory, settings

    def evicted(self, eviction: Eviction) -> None:
        log_eviction(eviction)
        self._events.emit(eviction.pod, eviction.step.name, _note(eviction.node))

    def refused(self, eviction: Eviction, answer: Answer) -> None:
        log.warning("Error evicting pod", pod=eviction.pod, result=answer.result, err=answer.message)
        if self._settings.eviction_failure_event_notification:
            self._events.emit(
                eviction.pod, "EvictionFailed", f"{_note(eviction.node)} failed: {answer.message}", warning=True
            )

    def limits(self, plan: Plan) -> None:
        settings = self._settings
        limits = {
            Code.TOTAL_LIMIT: ("total", settings.max_no_of_pods_to_evict_total),
            Code.NODE_LIMIT: ("node", settings.max_no_of_pods_to_evict_per_node),
            Code.NAMESPACE_LIMIT: ("namespace", settings.max_no_of_pods_to_evict_per_namespace),
        }
        limited = [skip for skip in plan.skipped if skip.refusal.code in limits]
        for skip in limited[:_MOST_LIMIT_EVENTS] if settings.eviction_failure_event_notification else ():
            name, limit = limits[skip.refusal.code]
            note = f"{_note(skip.pod.node)} failed: {name} eviction limit exceeded ({limit})"
            self._events.emit(skip.pod, "EvictionFailed", note, warning=True)

    def landed(self, flight: Flight) -> str | None:
        """Backs off from a workload whose eviction did not help, and then returns why."""
        expected, workload = ",".join(flight.eviction.expected[:3]), str(flight.workload)
        log.info("Replacement", pod=flight.pod, outcome=flight.outcome, expectedNode=expected, node=flight.landed)
        if flight.outcome not in (Outcome.NO_HELP, Outcome.PENDING):
            if flight.landed:
                self._memory.success(workload, time.time())
            return None
        what = f"landed on {flight.landed}, which does not help" if flight.landed else "stayed Pending"
        pause = format_duration(self._memory.setback(workload, time.time()))
        why = f"the replacement of {flight.pod.key} {what}; backing off from {workload} for {pause}"
        log.warning("Eviction did not help", pod=flight.pod, detail=why)
        self._events.emit(flight.replacement or flight.pod, "EvictionBackoff", why, warning=True)
        return why


def _note(node: str) -> str:
    return f"pod eviction from {node} node by {REQUESTER}"
