"""Decisions as data."""

from collections.abc import Sequence

from msgspec import Struct, field

from descheduler.model.pod import Pod
from descheduler.model.usage import Use
from descheduler.planning.counts import HighLoad
from descheduler.planning.disruptions import Disruption, Group, Move, Origin
from descheduler.planning.refusals import Refusal
from descheduler.planning.workloads.costs import Cost
from descheduler.simulation.cluster.nodes import NodeSet, Values


class Measured(Struct, frozen=True, gc=False):
    """The readings on which a move was planned."""

    use: Use  # that its replacement is expected to have
    node_percent: Use  # of the node that it leaves


class PlannedMove(Struct, frozen=True, gc=False, kw_only=True):
    """A disruption that the move checker has accepted: how it is carried out, and what is expected of it."""

    disruption: Disruption
    node: str
    wave: int = 1
    expected: Sequence[str] = ()  # the likeliest first
    assumed_node: str = ""  # where the simulation has put the replacement
    chance: float = 1
    steer: tuple[str, ...] = ()  # nodes to taint while the replacement is scheduled
    waits: bool = False  # the replacement is expected to stay Pending, or its place was not checked
    needs_own_room: bool = False  # the replacement fits only once the old pod has gone
    after_departures: bool = False  # it waits until the pods that this cycle evicts from its new node have gone
    helpful: NodeSet | None = None  # landing there meets the goal
    surge: bool = False  # the pod serves on until its replacement is available
    downtime: bool = False  # its workload, or one of its Services, has no pod that serves meanwhile
    direct: bool = False  # the replacement is nominated for the one expected node
    no_surge: str = ""  # why it does not surge, where the policy would have it do so
    cost: Cost = Cost.NOTHING
    lost_work: bool = False  # it runs to completion, and has to begin again
    leaves_data: bool = False  # it has data on its node, and the replacement may run on another
    lost_volumes: tuple[str, ...] = ()  # its emptyDir volumes whose data no other pod has
    stops_traffic: bool = False  # the pod leaves its Services, and is evicted pacing.trafficGrace later
    unsaved_traffic: str = ""  # why requests may reach it until it stops, in spite of pacing.trafficGrace
    preempts: tuple[Pod, ...] = ()  # the placeholders whose room its replacement takes
    awaits: str = ""  # what an operator must do first. Until then the eviction is asked for, and refused.
    doubt: Refusal | None = None  # why its node may keep it, or get it back, although the move is worth a try
    measured: Measured | None = None

    @property
    def pod(self) -> Pod:
        return self.disruption.pod

    @property
    def step(self) -> Origin:
        return self.disruption.step

    @property
    def reason(self) -> str:
        return self.disruption.reason

    @property
    def group(self) -> Group | None:
        return self.disruption.group

    @property
    def is_move(self) -> bool:
        return isinstance(self.disruption, Move)

    @property
    def for_load(self) -> bool:
        return isinstance(self.disruption, Move) and self.disruption.for_load


Verdict = PlannedMove | Refusal


class Skip(Struct, frozen=True, gc=False):
    """A pod that a strategy asked for, and that stays."""

    pod: Pod
    step: Origin
    refusal: Refusal
    disruption: Disruption | None = None  # None where the strategy itself held the pod back


class NodeUsage(Struct, frozen=True):
    """Percent of allocatable. Rows: CPU, memory, and for requests also pods. Columns: nodes in name order."""

    before: Values
    after: Values


class Plan(Struct):
    """All that one round of planning decided. A dry run prints it, and a live run carries it out."""

    usage: NodeUsage  # by requests
    evictions: list[PlannedMove] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # strategies that could not run
    seconds: list[tuple[Origin, float]] = field(default_factory=list)
    dry_run_evictions: list[PlannedMove] = field(default_factory=list)  # what the profiles in dry run would add
    use: NodeUsage | None = None  # as measured, and as the moves would change that; NaN for a node without a reading
    unmeasured: str = ""  # its note or warning on readings that it lacks
    high: dict[str, HighLoad] = field(default_factory=dict)  # for `PastLoad`, in the next cycle
