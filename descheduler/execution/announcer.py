"""Tells the world what a live run does: in the log, and by Events."""

from contextlib import suppress

import structlog

from descheduler.errors import ClusterError
from descheduler.execution.commands import Announce, News
from descheduler.execution.record import FlightLog
from descheduler.kube.client import Client
from descheduler.kube.events import Events, Subject
from descheduler.kube.evictions import REQUESTER
from descheduler.kube.lookups import words_about
from descheduler.logs import log_eviction
from descheduler.model.answer import Answer
from descheduler.planning.plan import Eviction, Plan
from descheduler.planning.refusals import Code
from descheduler.planning.settings import Settings

log = structlog.get_logger()
_MOST_LIMIT_EVENTS = 25  # in one cycle; a low limit can hold back thousands of pods


class Announcer:
    """An evicted pod's Events vanish from sight with it, so its Deployment or StatefulSet gets one too."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._events, self._settings = client, Events(client), settings

    def announce(self, announcement: Announce) -> None:
        flight, eviction = announcement.log, announcement.log.eviction
        match announcement.news:
            case News.EVICTED:
                log_eviction(eviction)
                self._events.emit(Subject.of(flight.pod), eviction.step.name, _note(eviction.node))
            case News.RELEASED:
                log_eviction(eviction, "Released pod for a surge")
            case News.LANDED:
                expected = ",".join(eviction.expected[:3])
                log.info(
                    "Replacement", pod=flight.pod, outcome=flight.outcome, expectedNode=expected, node=flight.landed
                )
            case News.SETBACK:
                if not flight.failure:
                    log.warning("Eviction did not help", pod=flight.pod, detail=announcement.detail)
                subject = Subject.of(flight.replacement or flight.pod)
                self._events.emit(subject, "EvictionBackoff", announcement.detail, warning=True)
            case News.ENDED:
                self._ended(flight)

    def refused(self, eviction: Eviction, answer: Answer) -> None:
        log.warning("Error evicting pod", pod=eviction.pod, result=answer.result, err=answer.message)
        if self._settings.eviction_failure_event_notification:
            note = f"{_note(eviction.node)} failed: {answer.message}"
            self._events.emit(Subject.of(eviction.pod), "EvictionFailed", note, warning=True)

    def limits(self, plan: Plan) -> None:
        settings = self._settings
        if not settings.eviction_failure_event_notification:
            return
        limits = {
            Code.TOTAL_LIMIT: ("total", settings.max_no_of_pods_to_evict_total),
            Code.NODE_LIMIT: ("node", settings.max_no_of_pods_to_evict_per_node),
            Code.NAMESPACE_LIMIT: ("namespace", settings.max_no_of_pods_to_evict_per_namespace),
        }
        for skip in [skip for skip in plan.skipped if skip.refusal.code in limits][:_MOST_LIMIT_EVENTS]:
            name, limit = limits[skip.refusal.code]
            note = f"{_note(skip.pod.node)} failed: {name} eviction limit exceeded ({limit})"
            self._events.emit(Subject.of(skip.pod), "EvictionFailed", note, warning=True)

    def _ended(self, flight: FlightLog) -> None:
        pod, eviction, failure = flight.pod, flight.eviction, flight.failure
        owner = Subject.owner(pod.namespace, flight.owner) if flight.owner else None
        if failure:
            if flight.replacement and not failure.message:
                with suppress(ClusterError):
                    failure.message = words_about(self._client, flight.replacement)
            log.warning("Replacement failed", pod=pod, node=failure.node, reason=failure.reason, detail=failure.message)
        if owner is None:
            return
        way = f"from {eviction.node or 'no node'}" + (f" to {flight.landed}" if flight.landed else "")
        cause = f"{eviction.step.name}: {eviction.reason}"
        if failure:
            note = f"the move of {pod.name} {way} failed: {failure} ({cause})"
            self._events.emit(owner, "ReplacementFailed", note, warning=True, throttled=False)
        elif flight.evicted:
            verb = "moved" if flight.landed else "evicted"
            self._events.emit(owner, eviction.step.name, f"{verb} {pod.name} {way}: {eviction.reason}", throttled=False)
        elif eviction.surge:
            note = f"the surge of {pod.name} {way} has evicted nothing: {flight.remark} ({cause})"
            self._events.emit(owner, f"Surge{'UnderWay' if flight.still_surging else 'Undone'}", note, throttled=False)


def _note(node: str) -> str:
    return f"pod eviction from {node} node by {REQUESTER}"
