"""Decisions as data."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING

from msgspec import Struct, field

from descheduler.model.pod import Pod
from descheduler.planning.settings import Step
from descheduler.planning.strategy import Rank
from descheduler.simulation.nodes import Mask, Values

if TYPE_CHECKING:
    from descheduler.planning.context import Context

Goal = Callable[["Context", Pod], Mask] | Iterable[str] | None


class Code(StrEnum):
    """Why a pod stays. The names are stable: reports and metrics carry them."""

    PROTECTED = "Protected"
    OPTED_OUT = "OptedOut"
    ALREADY_EVICTED = "AlreadyEvicted"
    JOB_WOULD_FAIL = "JobWouldFail"
    ROLLOUT = "Rollout"
    BACKOFF = "Backoff"
    INCIDENT = "ClusterIncident"
    OUTSIDE_WINDOW = "OutsideWindow"
    TOTAL_LIMIT = "TotalLimit"
    NODE_LIMIT = "NodeLimit"
    NAMESPACE_LIMIT = "NamespaceLimit"
    BUDGET = "DisruptionBudget"
    SEVERAL_BUDGETS = "SeveralBudgets"
    STALE_BUDGET = "StaleBudget"
    PACING = "Pacing"
    UNKNOWN = "PlacementUnknown"
    NO_FIT = "NoFit"
    NO_BETTER_NODE = "NoBetterNode"
    WOULD_LOOP = "WouldLoop"
    FORECAST = "SchedulerWouldNotHelp"
    WOULD_PREEMPT = "WouldPreempt"
    RECOVERED = "Recovered"
    CHANGED = "PodChanged"
    DEFERRED = "Deferred"
    REFUSED = "EvictionRefused"
    INCOMPLETE = "GroupIncomplete"
    NO_ROOM = "NoRoomPossible"


class Refusal(Struct, frozen=True, gc=False):
    """False in a test, so that `if ctx.move(...)` reads as "if it was accepted"."""

    code: Code
    detail: str
    remedy: str = ""  # the setting that would change the outcome

    def __bool__(self) -> bool:
        return False


class Group(Struct, eq=False):
    """Moves that are worth making only together."""

    purpose: str
    node: str
    beneficiary: Pod | None = None  # the Pending pod that gets the room; None when the node is being emptied
    hold: float = 0  # seconds for which an emptied node keeps its steering taint


class Request(Struct, frozen=True, gc=False):
    step: Step
    pod: Pod
    reason: str
    rank: Rank | None = None  # None: a removal
    onto: Goal = None
    check: bool = True
    group: Group | None = None
    when: Callable[["Context", Pod], bool] | None = None


class Eviction(Struct, frozen=True, gc=False):
    request: Request
    node: str
    wave: int = 1
    expected: tuple[str, ...] = ()  # the likeliest first
    booked: str = ""  # where the simulation has put the replacement
    chance: float = 1
    steer: tuple[str, ...] = ()  # nodes to taint while the replacement is scheduled
    waits: bool = False  # the replacement is expected to stay Pending, or its place was not checked
    needs_own_room: bool = False  # the replacement fits only once the old pod has gone
    helpful: bytes = b""  # one bit for each node: landing there meets the goal

    @property
    def pod(self) -> Pod:
        return self.request.pod


Verdict = Eviction | Refusal


class Skip(Struct, frozen=True, gc=False):
    pod: Pod
    step: Step
    refusal: Refusal


class NodeUsage(Struct, frozen=True):
    """Percent of allocatable that is requested. Rows: CPU, memory, pods. Columns: nodes in name order."""

    before: Values
    after: Values


class Plan(Struct):
    usage: NodeUsage
    evictions: list[Eviction] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # strategies that could not run
    seconds: list[tuple[Step, float]] = field(default_factory=list)
