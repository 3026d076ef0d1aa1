"""Tells the world what a live run does: in the log, and by Events."""

from contextlib import suppress
from functools import partial

import structlog
from msgspec.structs import replace

from descheduler.errors import ClusterError
from descheduler.execution.commands import AnnounceHold, AnnounceRefusal, Announcing, News
from descheduler.execution.io.writers import Writers
from descheduler.execution.record import HoldEnd, HoldResult, MoveResult, Outcome
from descheduler.execution.state.format import PastHold, PastMove
from descheduler.execution.state.from_events import annotations_of
from descheduler.execution.state.history import past_hold, past_move
from descheduler.kube.client import Client
from descheduler.kube.events import Events, Subject
from descheduler.kube.lookups import words_about
from descheduler.logs import log_eviction
from descheduler.model.duration import format_duration
from descheduler.model.pod import REQUESTER
from descheduler.planning.config.settings import Settings
from descheduler.planning.plan import Plan
from descheduler.planning.refusals import Code

log = structlog.get_logger()
_MOST_WAITING = 1000
_MOST_LIMIT_EVENTS = 25  # in one cycle; a low limit can hold back thousands of pods
_HOLD_ENDS = {
    HoldEnd.MOVED: "the descheduler has evicted the pod",
    HoldEnd.EXPIRED: "is now let through, since its time is up",
    HoldEnd.DOWNTIME: "was let through with downtime",
    HoldEnd.LET_THROUGH: "was let through",
    HoldEnd.CALLED_OFF: "was called off",
    HoldEnd.DELETED: "someone else has deleted the pod",
}


class EventRecorder:
    """An evicted pod's Events vanish from sight with it, so its Deployment or StatefulSet gets one too."""

    def __init__(self, client: Client, writers: Writers) -> None:
        self._client, self._events, self._writers = client, Events(client), writers

    def announce(self, announcement: Announcing) -> None:
        if isinstance(announcement, AnnounceRefusal):
            self._refused(announcement)
            return
        if isinstance(announcement, AnnounceHold):
            self._held(announcement.hold)
            return
        result, planned = announcement.result, announcement.result.planned
        match announcement.news:
            case News.EVICTED:
                log_eviction(planned)
                facts = replace(past_move(result), outcome="Evicted", evicted=True)
                self._emit(Subject.of(result.pod), planned.step.name, _note(planned.node), facts)
            case News.RELEASED:
                log_eviction(planned, "Released pod for a surge")
            case News.LANDED:
                expected = ",".join(planned.expected[:3])
                log.info(
                    "Replacement", pod=result.pod, outcome=result.outcome, expectedNode=expected, node=result.landed
                )
            case News.SETBACK:
                if not result.failure:
                    log.warning("Eviction did not help", pod=result.pod, detail=announcement.detail)
                subject = Subject.of(result.replacement or result.pod)
                self._emit(subject, "EvictionBackoff", announcement.detail, warning=True)
            case News.ENDED:
                self._ended(result)

    def _held(self, hold: HoldResult) -> None:
        pod = hold.pod
        if hold.end is None:
            log.info("Holding an eviction", pod=pod, node=pod.node)
            note = f"its eviction from {pod.node} is held while the descheduler moves it"
            self._emit(Subject.of(pod), "EvictionHeld", note, throttled=False)
            return
        is_harmful = hold.end in (HoldEnd.EXPIRED, HoldEnd.DOWNTIME)
        tell = log.warning if is_harmful else log.info
        tell("Guarded eviction ended", pod=pod, end=hold.end, seconds=round(hold.seconds, 1), detail=hold.detail)
        waited = f"was held for {format_duration(max(hold.seconds, 1))}" if hold.seconds else "was not held"
        note = f"the eviction of {pod.name} from {pod.node} {waited}, and {_HOLD_ENDS[hold.end]}"
        note += f": {hold.detail}" if hold.detail else ""
        subject = Subject.owner(pod.namespace, hold.owner) if hold.owner else Subject.of(pod)
        self._emit(subject, f"EvictionHold{hold.end}", note, past_hold(hold), warning=is_harmful, throttled=False)

    def _refused(self, refusal: AnnounceRefusal) -> None:
        planned, answer = refusal.planned, refusal.answer
        log.warning("Error evicting pod", pod=planned.pod, result=answer.result, err=answer.message)
        if refusal.as_event:
            note = f"{_note(planned.node)} failed: {answer.message}"
            self._emit(Subject.of(planned.pod), "EvictionFailed", note, warning=True)

    def _emit(
        self,
        subject: Subject,
        reason: str,
        note: str,
        facts: PastMove | PastHold | None = None,
        *,
        warning: bool = False,
        throttled: bool = True,
    ) -> None:
        """Nothing waits for an Event. If the API server cannot keep up with them, the newest are dropped."""
        emit = partial(self._events.emit, subject, reason, note, warning=warning, throttled=throttled)
        self._writers.submit(
            "events", partial(emit, annotations=facts and annotations_of(facts)), most_waiting=_MOST_WAITING
        )

    def limits(self, plan: Plan, settings: Settings) -> None:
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
            self._emit(Subject.of(skip.pod), "EvictionFailed", note, warning=True)

    def _ended(self, result: MoveResult) -> None:
        pod, planned, failure = result.pod, result.planned, result.new_failure
        owner = Subject.owner(pod.namespace, result.owner) if result.owner else None
        if failure:
            if result.replacement and not failure.message:
                with suppress(ClusterError):
                    failure.message = words_about(self._client, result.replacement)
            log.warning("Replacement failed", pod=pod, node=failure.node, reason=failure.reason, detail=failure.message)
        if owner is None:
            return
        way = f"from {planned.node or 'no node'}" + (f" to {result.landed}" if result.landed else "")
        cause = f"{planned.step.name}: {planned.reason}"
        if failure:
            reason, outcome = "ReplacementFailed", str(Outcome.FAILED)
            note = f"the move of {pod.name} {way} failed: {failure} ({cause})"
        elif result.newly_evicted:
            reason, outcome = planned.step.name, "Moved" if result.landed else "Evicted"
            note = f"{outcome.lower()} {pod.name} {way}: {planned.reason}"
        elif planned.surge:
            reason, outcome = (
                ("SurgeUnderWay", Outcome.SURGING) if result.still_surging else ("SurgeUndone", Outcome.UNDONE)
            )
            note = f"the surge of {pod.name} {way} has evicted nothing: {result.remark} ({cause})"
        else:
            return
        facts = replace(past_move(result), outcome=outcome)
        self._emit(owner, reason, note, facts, warning=bool(failure), throttled=False)


def _note(node: str) -> str:
    return f"pod eviction from {node} node by {REQUESTER}"
