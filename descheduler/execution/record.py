"""What a live run did."""

from dataclasses import dataclass, field
from enum import StrEnum

from descheduler.model.answer import Answer
from descheduler.model.owners import Owner
from descheduler.model.pod import Demand, Pod
from descheduler.planning.disruptions import Group
from descheduler.planning.plan import PlannedMove, Skip
from descheduler.simulation.cluster.pods import Workload

EMPTIED = "Emptied"  # the result of a group whose node was seen empty


class Outcome(StrEnum):
    """What became of a replacement. The names are stable: reports and metrics carry them."""

    AS_EXPECTED = "AsExpected"
    ELSEWHERE = "Elsewhere"  # not a forecast node, but one that helps
    NO_HELP = "DidNotHelp"
    MISSED = "Missed"  # it does not help either, but the plan had stated that chance
    FAILED = "Failed"
    PENDING = "StayedPending"
    AWAITS_NODE = "AwaitsNewNode"
    NOT_REPLACED = "NotReplaced"
    REMOVED = "Removed"
    BACKGROUND = "InBackground"
    UNDONE = "Undone"  # a surge, through no fault of its replacement
    SURGING = "StillSurging"  # a later run ends it
    UNKNOWN = "Unknown"  # the cycle ended first


@dataclass
class Failure:
    """Why a replacement did not become available, in Kubernetes' own words."""

    reason: str  # such as CrashLoopBackOff, Unschedulable or FailedCreate
    message: str = ""
    node: str = ""  # where it failed, if it got that far
    is_excused: bool = False  # a drain has lost that node, which says nothing against the workload

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


@dataclass(eq=False, kw_only=True)
class MoveResult:
    """What happened to one disruption, from the first write on."""

    planned: PlannedMove  # as checked just before that write
    workload: Workload
    owner: Owner | None  # the Deployment, StatefulSet or the like
    began: float
    held: Demand | None = None  # what the pod took up on its node then; the watch changes the pod itself
    inherited: bool = False  # an earlier run began it
    steered_from: tuple[str, ...] = ()  # tainted for it; its last check no longer asks for those
    evicted: bool = False
    stopped_traffic: bool = False  # the pod had been out of its Services for the whole grace when it was evicted
    outcome: Outcome | None = None
    replacement: Pod | None = None
    landed: str = ""
    available: bool = False
    failure: Failure | None = None
    remark: str = ""  # why a surge evicted nothing, if there was no failure
    expired: bool = False  # a surge that was undone for taking too long
    called_off: bool = False  # a surge that was undone since its node was opened again
    refused: bool = False  # a surge whose eviction the API server would not have
    downtime_seconds: float = 0  # until the replacement was Ready, or the run ended
    reported: "MoveResult | None" = None  # how it stood when its batch ended, if it has been followed beyond that

    @property
    def pod(self) -> Pod:
        return self.planned.pod

    @property
    def newly_evicted(self) -> bool:
        return self.evicted and not (self.reported and self.reported.evicted)

    @property
    def new_failure(self) -> Failure | None:
        return None if self.reported and self.reported.failure else self.failure

    @property
    def new_downtime_seconds(self) -> float:
        return self.downtime_seconds - (self.reported.downtime_seconds if self.reported else 0)

    @property
    def still_surging(self) -> bool:
        return self.outcome == Outcome.SURGING

    @property
    def cause(self) -> str:
        return str(self.failure) if self.failure else self.remark


class HoldEnd(StrEnum):
    """What became of an eviction that the guard was asked about. The names are stable."""

    MOVED = "Moved"
    EXPIRED = "Expired"  # let through at the end of its time
    DOWNTIME = "Downtime"  # let through, since it is the last pod that serves and cannot surge
    LET_THROUGH = "LetThrough"  # for another reason that made waiting useless
    CALLED_OFF = "CalledOff"  # the drain was
    DELETED = "Deleted"  # by someone else, without an eviction


@dataclass(frozen=True, kw_only=True)
class HoldResult:
    pod: Pod
    workload: Workload
    owner: Owner | None
    began: float
    was_held: bool  # else it was let through at once
    seconds: float
    end: HoldEnd | None  # None at its beginning
    detail: str
    downtime: bool


@dataclass
class Record:
    """One run's results, for the report, the metrics and the history."""

    results: list[MoveResult] = field(default_factory=list)  # also of what an earlier run began
    dropped: list[Skip] = field(default_factory=list)  # planned, and then not evicted
    refused: list[tuple[PlannedMove, Answer]] = field(default_factory=list)
    groups: dict[Group, str] = field(default_factory=dict)
    bound: list[Pod] = field(default_factory=list)  # the Pending pods that it was to make room for, on their nodes
    tainted: set[str] = field(default_factory=set)  # the nodes that had a steering taint at some time
    left_tainted: dict[str, float] = field(default_factory=dict)  # emptied nodes, and for how many seconds
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # of the run itself
    cleared_up: list[str] = field(default_factory=list)  # marks of ours that it removed
    not_cleared_up: list[str] = field(default_factory=list)  # and why
    holds: list[HoldResult] = field(default_factory=list)

    def add(self, other: "Record") -> None:
        self.results += other.results
        self.dropped += other.dropped
        self.refused += other.refused
        self.warnings += other.warnings
        self.errors += other.errors
        self.holds += other.holds

    def add_error(self, error: str) -> None:
        if error not in self.errors:
            self.errors.append(error)

    @property
    def evictions(self) -> list[MoveResult]:
        """The evictions that this run made."""
        return [result for result in self.results if result.newly_evicted]

    @property
    def undone(self) -> list[MoveResult]:
        """The surges that evicted nothing: undone, or still under way."""
        return [result for result in self.results if result.planned.surge and not result.evicted]

    @property
    def failed(self) -> list[MoveResult]:
        return [result for result in self.results if result.failure]

    @property
    def failures(self) -> list[str]:
        """Each makes the run exit with 1."""
        return [describe_failure(result) for result in self.failed] + self.errors


def describe_failure(result: MoveResult) -> str:
    where = f" on {result.failure.node}" if result.failure and result.failure.node else ""
    if result.replacement and result.replacement.uid == result.pod.uid:
        return f"{result.pod.key}, which replaces a pod that was evicted earlier, failed{where}: {result.failure}"
    return f"the replacement of {result.pod.key} failed{where}: {result.failure}"
