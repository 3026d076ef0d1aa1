"""What the loop tells the executor: what the watches show, and the answers to its commands."""

from dataclasses import dataclass

from descheduler.decoding import wire
from descheduler.decoding.entries import Name
from descheduler.execution.commands import CleanupWrite, KeepTainted, Taint
from descheduler.model.answer import Answer
from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove


@dataclass(frozen=True)
class Changed:
    """An object, in the order of its watch."""

    kind: str
    object: wire.Object
    deleted: bool = False


@dataclass(frozen=True)
class Relisted:
    """A new list has ended. What it did not hold is gone."""

    kind: str
    seen: set[str] | set[Name]  # the uids of pods, or the names of anything else


@dataclass(frozen=True)
class Unreadable:
    kind: str
    raw: bytes
    error: Exception


@dataclass(frozen=True)
class Watching:
    is_current: bool  # every watch has caught up


@dataclass(frozen=True)
class Checked:
    pod: Pod
    as_read: wire.Pod | None = None  # if it was to be confirmed, and exists
    gate_refusal: str = ""  # what the dry run of lifting a gate met


@dataclass(frozen=True)
class Replanned:
    batch: object
    moves: list[PlannedMove]
    planned_on: list[Pod]


@dataclass(frozen=True)
class OwnerAnswered:
    pod: Pod
    refusal: str = ""  # from its FailedCreate Event


@dataclass(frozen=True)
class ServicesAnswered:
    pod: Pod
    lacking: str = ""  # a Service that has the old pod, and not yet the replacement


@dataclass(frozen=True)
class Answered:
    pod: Pod
    answer: Answer | None  # None: it was not sent, since the run is stopping


@dataclass(frozen=True)
class TrafficStopAnswered:
    pod: Pod
    intent: str
    is_written: bool = False  # else the pod was not as the write needs it
    refusal: Answer | None = None  # of the eviction's dry run, so that nothing was written
    problem: str = ""  # of the write


@dataclass(frozen=True)
class GivenBack:
    pod: Pod
    done: bool
    problem: str = ""


@dataclass(frozen=True)
class CleanupAnswered:
    write: CleanupWrite
    problem: str = ""


@dataclass(frozen=True)
class NodeWritten:
    write: Taint | KeepTainted
    problem: str = ""


@dataclass(frozen=True)
class Ungated:
    pod: Pod
    problem: str = ""
    evicted: bool = False  # so that its controller makes a pod without the gate


@dataclass(frozen=True)
class Trouble:
    """A write has failed that the run can do without."""

    warning: str


@dataclass(frozen=True)
class BrokenOff:
    """The API server has failed a request that the open batches cannot do without."""

    reason: str


@dataclass(frozen=True)
class Stop:
    """A signal, a lost Lease or a fault of our own. Surges are undone, since no later run may come."""

    reason: str
    error: bool = False


MoveReply = OwnerAnswered | ServicesAnswered | Answered | GivenBack
WriteReply = TrafficStopAnswered | CleanupAnswered | NodeWritten | Ungated
Reply = MoveReply | Checked | Replanned | WriteReply | Trouble | BrokenOff
WatchNews = Changed | Unreadable | Relisted | Watching
Event = WatchNews | Reply | Stop
