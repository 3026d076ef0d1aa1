"""The wait between a pod's leaving its Services and its eviction.

The API server checks no budget when a condition changes, and another process may be about to stop another pod. So a
stop begins with an intent on the pod. Every watch shows the intents in the same order, and each yields to earlier ones.
"""

from collections.abc import Callable
from enum import Enum, auto

from msgspec.structs import replace

from descheduler.execution.commands import Command, IntendStop, StopTraffic
from descheduler.execution.events import TrafficStopAnswered
from descheduler.model.answer import Answer
from descheduler.model.pod import Pod, stop_intent_at
from descheduler.planning.plan import PlannedMove

MOST_STARTS = 4  # the kubelet ends one with each status that it writes, which is mostly one in ten seconds
MOST_VAIN_STOPS = 4  # of one pod, that end without its eviction
_SIGHT_SECONDS = 5.0  # for the watch to show a write
_LONGEST_OVERTIME = 5.0  # after the grace, for the eviction's turn to come


class Stage(Enum):
    WANTED = auto()
    INTENDING = auto()  # the intent is sent and not yet answered
    INTENDED = auto()  # it was accepted, and the watch has yet to show it
    SENDING = auto()
    UNSEEN = auto()  # the stop was accepted, and the watch has yet to show it
    WAITING = auto()
    SERVED = auto()  # the pod has been out of its Services for the whole grace
    GIVEN_UP = auto()  # its traffic cannot be stopped, so it is evicted as without a grace
    CALLED_OFF = auto()  # it must not be evicted now


class TrafficStop:
    """Its move holds it, and reads its stage. `TrafficStops` advances it."""

    def __init__(self, pod: Pod, *, seconds: float, eviction: PlannedMove | None) -> None:
        """Without an eviction, it is the pod's ReplicaSet that will delete it."""
        self.pod, self._seconds, self._eviction = pod, seconds, eviction
        self.serving = replace(pod)  # the watch changes the pod itself
        self.stage = Stage.WANTED
        self.problem = ""  # why it was given up or called off
        self.refusal: Answer | None = None  # of the eviction's dry run
        self.is_written = self.has_stopped = False  # the pod may show our intent; it may have left its Services
        self.earlier: frozenset[str] | None = None  # the keys of the pods with an intent when the watch showed ours
        self.lenient_budgets: tuple[str, ...] = ()  # those that let any unready pod be evicted
        self.has_budget = self.is_evicted = self.is_refused = False
        self._intent, self._starts, self._answered_at = "", 0, 0.0
        self._unready_at: float | None = None  # when the watch showed the pod leaving its Services
        self._was_interrupted = False

    @property
    def is_over(self) -> bool:
        return self.stage in (Stage.GIVEN_UP, Stage.CALLED_OFF)

    @property
    def is_unseen(self) -> bool:
        return not (self.is_over or self.stage in (Stage.WAITING, Stage.SERVED))

    def call_off(self, why: str) -> None:
        self.stage, self.problem = Stage.CALLED_OFF, why

    def see(self, pod: Pod, now: float, *, intents: Callable[[], frozenset[str]]) -> None:
        """Each change to the pod, in the order of the watch."""
        if not pod.ready:
            self._unready_at = self._unready_at or now
        elif self._unready_at is not None:
            self._unready_at, self._was_interrupted = None, True
        if self.earlier is None and self._intent and pod.stop_intent == self._intent:
            self.earlier, self._was_interrupted = intents(), False

    def hear(self, answer: TrafficStopAnswered, now: float) -> None:
        if self.stage not in (Stage.INTENDING, Stage.SENDING) or answer.intent != self._intent:
            return
        self._answered_at, is_intent = now, self.stage is Stage.INTENDING
        if answer.problem:
            self.stage, self.problem = Stage.GIVEN_UP, answer.problem
        elif is_intent and not answer.is_written:
            self.refusal, self.is_written = answer.refusal, self.has_stopped
            self.call_off(answer.refusal.message if answer.refusal else "it is not Ready, or another process moves it")
        elif answer.is_written:
            self.stage = Stage.INTENDED if is_intent else Stage.UNSEEN
        else:  # the kubelet has removed the intent
            self.stage = Stage.WANTED

    def advance(self, now: float, *, lagging_budget: str) -> list[Command]:
        """The caller has checked that the stop does no harm."""
        if self.stage in (Stage.INTENDING, Stage.SENDING) or self.is_over:
            return []
        if self.stage is Stage.INTENDED and self.earlier is not None:
            self.stage, self.has_stopped = Stage.SENDING, True
            return [StopTraffic(self.pod, self._intent)]
        if self._unready_at is not None and self.stage in (Stage.UNSEEN, Stage.WAITING, Stage.SERVED):
            self._wait(now - self._unready_at, lagging_budget)
            return []
        if self.stage is not Stage.WANTED and not self._was_interrupted and now < self._answered_at + _SIGHT_SECONDS:
            return []
        if self._starts >= MOST_STARTS:
            self.stage, self.problem = Stage.GIVEN_UP, f"it became Ready again {MOST_STARTS} times"
            return []
        if self.stage is not Stage.INTENDED:  # else the pod may still show the last one
            self._intent = stop_intent_at(now)
        self.stage, self._starts, self._was_interrupted = Stage.INTENDING, self._starts + 1, False
        self.is_written, self.earlier = True, None
        # Later on, the budget's status may still count the pod as unready, and a dry run would be refused for that.
        return [IntendStop(self.pod, self._intent, rehearse=self._eviction if self._starts == 1 else None)]

    def _wait(self, waited: float, lagging_budget: str) -> None:
        self.stage = Stage.SERVED if waited >= self._seconds and not lagging_budget else Stage.WAITING
        if waited > self._seconds + _LONGEST_OVERTIME:
            lag = lagging_budget and f"the status of PodDisruptionBudget {lagging_budget} is out of date"
            self.call_off(lag or "its turn to be evicted did not come")
