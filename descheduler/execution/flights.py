"""An eviction that was sent, followed until its replacement is bound and Ready."""

from dataclasses import dataclass
from enum import StrEnum

from descheduler.execution.mirror import GONE, Mirror
from descheduler.model.pod import Pod
from descheduler.planning.health import replaced_at_once
from descheduler.planning.plan import Eviction
from descheduler.simulation.pods import Workload

BIND_SECONDS = 2.0  # the next move waits this long to see where a ReplicaSet's replacement lands
PENDING_SECONDS = 12.0  # longer than the scheduler's longest back-off
_REPLACEMENT_SECONDS = 15.0  # after the old pod has gone; a Job takes 10


class Outcome(StrEnum):
    AS_EXPECTED = "AsExpected"
    ELSEWHERE = "Elsewhere"  # not a forecast node, but one that helps
    NO_HELP = "DidNotHelp"
    PENDING = "StayedPending"
    AWAITS_NODE = "AwaitsNewNode"
    NOT_REPLACED = "NotReplaced"
    REMOVED = "Removed"
    BACKGROUND = "InBackground"
    UNKNOWN = "Unknown"  # the cycle ended first


@dataclass(eq=False)
class Flight:
    eviction: Eviction  # as checked just before it was sent
    workload: Workload
    helpful: frozenset[str] | None  # None: any other node
    sent: float
    awaited: bool  # False for a pod that was not Ready, and for one that nothing replaces
    outcome: Outcome | None = None
    replacement: Pod | None = None
    landed: str = ""
    ready: bool = False
    overdue: bool = False  # waveTimeout has passed
    gone_at: float | None = None
    stuck_at: float | None = None

    @property
    def pod(self) -> Pod:
        return self.eviction.pod

    @property
    def open(self) -> bool:
        return self.awaited and not (self.ready or self.overdue) and (self.outcome is None or bool(self.landed))

    @property
    def suspect(self) -> bool:
        """Its replacement is unschedulable, against the forecast."""
        return self.outcome is None and self.stuck_at is not None and not self.eviction.waits

    def binding(self, now: float) -> bool:
        return (
            self.outcome is None
            and replaced_at_once(self.pod)
            and self.stuck_at is None
            and now - self.sent < BIND_SECONDS
        )

    def claims(self, pod: Pod) -> bool:
        old = self.pod
        same_name = pod.name == old.name or not old.owned_by("StatefulSet")
        return self.replacement is None and pod.namespace == old.namespace and pod.owner == old.owner and same_name

    def advance(self, mirror: Mirror, now: float, timeout: float) -> bool:
        """True when the outcome has just become known."""
        self.overdue = now - self.sent > timeout
        if self.gone_at is None and mirror.latest(self.pod).status is GONE:
            self.gone_at = now
        new = self.replacement and mirror.latest(self.replacement)
        self.ready = bool(new and new.ready)
        if self.outcome is not None:
            return False
        if new and new.node:
            self.landed = new.node
            helped = new.node != self.eviction.node if self.helpful is None else new.node in self.helpful
            unexpected = Outcome.ELSEWHERE if helped or not self.eviction.is_move else Outcome.NO_HELP
            self.outcome = Outcome.AS_EXPECTED if new.node in self.eviction.expected else unexpected
        elif new and new.unschedulable and (self.gone_at or self.overdue or not self.eviction.needs_own_room):
            self.stuck_at = self.stuck_at or now
            if self.eviction.waits:
                self.outcome = Outcome.AWAITS_NODE
            elif self.overdue or now - self.stuck_at > PENDING_SECONDS:
                self.outcome = Outcome.PENDING
        elif new is None and self.gone_at and now - self.gone_at > _REPLACEMENT_SECONDS:
            self.outcome = Outcome.NOT_REPLACED
        elif self.overdue:
            self.outcome = Outcome.PENDING if new and not self.eviction.waits else Outcome.UNKNOWN
        return self.outcome is not None
