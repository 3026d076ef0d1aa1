"""The wait between a pod's leaving its Services and its eviction."""

from enum import Enum, auto

from msgspec.structs import replace

from descheduler.execution.commands import Command, StopTraffic
from descheduler.execution.events import TrafficStopAnswered
from descheduler.model.answer import Answer
from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove

MOST_STARTS = 4  # the kubelet ends one with each status that it writes, which is mostly one in ten seconds
MOST_VAIN_STOPS = 4  # of one pod, that end without its eviction
_SIGHT_SECONDS = 5.0  # for the watch to show the write
_LONGEST_OVERTIME = 5.0  # after the grace, for the eviction's turn to come


class Stage(Enum):
    WANTED = auto()
    SENDING = auto()
    UNSEEN = auto()  # the write was accepted, and the watch has yet to show it
    WAITING = auto()
    SERVED = auto()  # the pod has been out of its Services for the whole grace
    GIVEN_UP = auto()  # its traffic cannot be stopped, so it is evicted as without a grace
    CALLED_OFF = auto()  # it must not be evicted now


class TrafficStop:
    """Its move holds it, and reads its stage. `TrafficStops` advances it."""

    def __init__(self, planned: PlannedMove, pod: Pod, *, seconds: float) -> None:
        self.planned, self.pod, self._seconds = planned, pod, seconds
        self.serving = replace(pod)  # the watch changes the pod itself
        self.stage = Stage.WANTED
        self.problem = ""  # why it was given up or called off
        self.refusal: Answer | None = None  # of the eviction's dry run
        self.starts = 0
        self.lenient_budgets: tuple[str, ...] = ()  # those that let any unready pod be evicted
        self.is_evicted = False
        self._answered_at = 0.0
        self._unready_at: float | None = None  # when the watch showed the pod leaving its Services
        self._was_interrupted = False

    @property
    def is_over(self) -> bool:
        return self.stage in (Stage.GIVEN_UP, Stage.CALLED_OFF)

    @property
    def is_unseen(self) -> bool:
        return self.stage in (Stage.WANTED, Stage.SENDING, Stage.UNSEEN)

    def call_off(self, why: str) -> None:
        self.stage, self.problem = Stage.CALLED_OFF, why

    def see(self, pod: Pod, now: float) -> None:
        """Each change to the pod, in the order of the watch."""
        if not pod.ready:
            self._unready_at = self._unready_at or now
        elif self._unready_at is not None:
            self._unready_at, self._was_interrupted = None, True

    def hear(self, answer: TrafficStopAnswered, now: float) -> None:
        if self.stage is not Stage.SENDING:
            return
        if answer.refusal:
            self.refusal = answer.refusal
            self.call_off(answer.refusal.message)
        elif answer.problem:
            self.stage, self.problem = Stage.GIVEN_UP, answer.problem
        else:
            self.stage, self._answered_at = Stage.UNSEEN, now

    def advance(self, now: float, *, lagging_budget: str) -> list[Command]:
        if self.stage is Stage.SENDING or self.is_over:
            return []
        if self._unready_at is not None and self.starts:
            waited = now - self._unready_at
            self.stage = Stage.SERVED if waited >= self._seconds and not lagging_budget else Stage.WAITING
            if waited > self._seconds + _LONGEST_OVERTIME:
                lag = lagging_budget and f"the status of PodDisruptionBudget {lagging_budget} is out of date"
                self.call_off(lag or "its turn to be evicted did not come")
            return []
        if self.starts and not self._was_interrupted and now < self._answered_at + _SIGHT_SECONDS:
            return []
        if self.starts >= MOST_STARTS:
            self.stage, self.problem = Stage.GIVEN_UP, f"it became Ready again {MOST_STARTS} times"
            return []
        self.stage, self.starts, self._was_interrupted = Stage.SENDING, self.starts + 1, False
        # Later on, the budget's status may still count the pod as unready, and a dry run would be refused for that.
        return [StopTraffic(self.planned, rehearse=self.starts == 1)]
