"""What the executor asks the loop to do. Where one is answered, its docstring names the event."""

from copy import copy
from dataclasses import dataclass
from enum import Enum, auto

from descheduler.execution.record import HoldResult, MoveResult
from descheduler.model.answer import Answer
from descheduler.model.owners import Owner
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.model.surge import SurgeMark
from descheduler.planning.counts import CycleCounts
from descheduler.planning.plan import PlannedMove
from descheduler.planning.policy import Policy
from descheduler.simulation.scheduler.profile import Schedulers


@dataclass(frozen=True)
class Check:
    """Waits for the rate limit, and makes the requests that come first, so that nothing waits after that. `Checked`."""

    pod: Pod
    confirm: bool  # also read the pod itself
    rehearse_gate: bool = False  # also try, in a dry run, the patch that lifts a scheduling gate
    saves_state: bool = False  # first write the state, which tells of the coming eviction


@dataclass(frozen=True, eq=False)
class Replan:
    """Plans again, on a copy of the cluster. `Replanned`."""

    batch: object
    snapshot: Snapshot
    policy: Policy
    schedulers: Schedulers
    counts: CycleCounts
    tainted: frozenset[str]  # the nodes that will keep their steering taints
    now: float


@dataclass(frozen=True)
class AskOwner:
    """Reads the Events of an owner that says only there why it can make no pod. `OwnerAnswered`."""

    pod: Pod
    owner: Owner
    since: float


@dataclass(frozen=True)
class AskServices:
    """Whether those that have the pod as an endpoint have its replacement too. `ServicesAnswered`."""

    pod: Pod
    replacement: Pod | None  # None: any other ready endpoint will do
    services: tuple[str, ...]


@dataclass(frozen=True)
class Relist:
    """The watch of pods has fallen behind. `Changed` for each pod, then `Relisted`."""


@dataclass(frozen=True)
class _OfAMove:
    planned: PlannedMove

    @property
    def pod(self) -> Pod:
        return self.planned.pod


@dataclass(frozen=True)
class Evict(_OfAMove):
    """`Answered`."""

    grace_seconds: int | None
    only_if_unready: bool = False  # its traffic has been stopped
    # An eviction that fails its precondition spends the budget for two minutes all the same, which would stall a drain.
    avoids_conflict: bool = False
    # The watches may have fallen behind during the stop, so these are read first:
    budgets: tuple[str, ...] = ()  # those that the API server would not check, which must be met
    replacement: Pod | None = None  # which must be Ready
    despite_stop: bool = False  # it finishes a surge after the process was told to stop


@dataclass(frozen=True)
class IntendStop:
    """Tells other processes that the pod's traffic is about to be stopped. `TrafficStopAnswered`."""

    pod: Pod
    intent: str
    rehearse: PlannedMove | None  # only if a dry run of this eviction is accepted


@dataclass(frozen=True)
class StopTraffic:
    """Takes the pod out of its Services, if it still shows the intent. `TrafficStopAnswered`."""

    pod: Pod
    intent: str


@dataclass(frozen=True)
class ResumeTraffic:
    pod: Pod


@dataclass(frozen=True)
class Release(_OfAMove):
    """Takes the pod from its ReplicaSet, if a dry run shows that it can be evicted in the end. `Answered`."""

    mark: SurgeMark


@dataclass(frozen=True)
class GiveBack:
    """Undoes a release, if both pods are still as they were. The ReplicaSet deletes the replacement. `GivenBack`."""

    pod: Pod
    mark: SurgeMark
    surplus: Pod | None  # the replacement, if the ReplicaSet will have a pod too many
    surplus_was_ready: bool
    must_go: bool  # so it may also go back to a ReplicaSet that has gone, and be collected as garbage


@dataclass(frozen=True)
class Unmark:
    """Removes the marks of a surge from a pod that is back in its ReplicaSet."""

    pod: Pod
    mark: SurgeMark


@dataclass(frozen=True)
class RestoreCost:
    """Removes our deletion cost from a replacement that stays after all."""

    pod: Pod


@dataclass(frozen=True)
class Taint:
    node: str
    until: int


@dataclass(frozen=True)
class Untaint:
    node: str
    until: int  # a taint with a later expiry is another run's, or that of an emptied node


@dataclass(frozen=True)
class KeepTainted:
    """Leaves an emptied node tainted, or it would refill before an autoscaler removes it."""

    node: str
    until: int


@dataclass(frozen=True)
class Expect:
    """Has the webhook gate the pod's replacement."""

    pod: Pod
    owner: Owner
    name: str  # empty unless the replacement's is known
    seconds: float


@dataclass(frozen=True)
class Forget:
    pod: Pod


@dataclass(frozen=True)
class Ungate:
    """Nominates the node, if one is given, and lifts our gate. `Ungated`."""

    pod: Pod
    node: str = ""


@dataclass(frozen=True)
class LiftAllGates:
    """Of pods that the watch may not have shown yet."""

    namespaces: tuple[str, ...]


@dataclass(frozen=True)
class Reserve:
    """Keeps the room that is being made for a Pending pod, by a nomination."""

    pod: Pod
    node: str


@dataclass(frozen=True)
class Unreserve:
    pod: Pod
    node: str = ""  # of a nomination that no annotation marks as ours any more


@dataclass(frozen=True)
class SaveState:
    """Writes the state now, so that it survives a kill."""


class News(Enum):
    EVICTED = auto()
    IN_BACKGROUND = auto()
    RELEASED = auto()
    LANDED = auto()
    SETBACK = auto()
    ENDED = auto()


@dataclass(frozen=True)
class Announce:
    """In the log, in the metrics, and as an Event."""

    news: News
    result: MoveResult
    detail: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "result", copy(self.result))  # the move goes on while this waits for its turn


@dataclass(frozen=True)
class AnnounceRefusal:
    planned: PlannedMove
    answer: Answer
    as_event: bool


@dataclass(frozen=True)
class AnnounceHold:
    hold: HoldResult


Read = Check | AskOwner | AskServices
# Each of these is answered by `CleanupAnswered`.
CleanupWrite = Unmark | RestoreCost | ResumeTraffic | Unreserve | Untaint
Placing = Expect | Forget | Ungate | LiftAllGates | Reserve | Taint | KeepTainted
Announcing = Announce | AnnounceRefusal | AnnounceHold
Disrupting = Evict | Release | GiveBack | IntendStop | StopTraffic
Command = Read | Relist | Replan | Disrupting | CleanupWrite | Placing | SaveState | Announcing
