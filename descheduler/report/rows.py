"""A plan, or a finished run, as plain rows. Their JSON form is a published format: keys may only be added."""

from typing import TYPE_CHECKING

from msgspec import UNSET, Struct, UnsetType, field

from descheduler.model.node import ZONE
from descheduler.model.snapshot import Snapshot
from descheduler.planning.disruptions import Drain, Group, Room
from descheduler.planning.plan import Eviction, Plan, Skip
from descheduler.planning.policy import Policy

if TYPE_CHECKING:
    from descheduler.execution.record import Record


class Row(Struct, rename="camel", gc=False):
    pass


class EvictionRow(Row):
    namespace: str
    pod: str
    node: str
    profile: str
    strategy: str
    reason: str
    expected_nodes: tuple[str, ...]
    wave: int
    chance: float
    steer_from: tuple[str, ...]
    actual_node: str | UnsetType = UNSET
    outcome: str | UnsetType = UNSET


class SkipRow(Row):
    namespace: str
    pod: str
    node: str
    strategy: str
    code: str
    detail: str
    remedy: str


class GroupRow(Row):
    node: str
    purpose: str
    pending_pod: str
    moves: int
    taint_held_for: float  # seconds
    result: str | UnsetType = UNSET


class Load(Row):
    """Percent of allocatable that is requested."""

    cpu: float
    memory: float
    pods: float


class NodeRow(Row):
    name: str
    zone: str
    pool: str
    before: Load
    after: Load  # as planned


class Threshold(Row):
    strategy: str
    name: str
    resource: str
    percent: float


class Report(Row, kw_only=True):
    kind: str = "Plan"
    version: int = 1
    cluster: str = ""
    dry_run: bool = True
    evictions: list[EvictionRow]
    skipped: list[SkipRow]
    warnings: list[str]
    notes: list[str]
    groups: list[GroupRow]
    nodes: list[NodeRow]
    thresholds: list[Threshold] = field(default_factory=list)


def report_of(
    plan: Plan, snapshot_nodes: list[NodeRow], policy: Policy, cluster: str, record: "Record | None" = None
) -> Report:
    """With a record, `evictions` are those that were made, and those that were dropped are under `skipped`."""
    evictions = (
        [flight.eviction for flight in record.flights] if record else sorted(plan.evictions, key=lambda e: e.wave)
    )
    rows = list(map(_eviction_row, evictions))
    for row, flight in zip(rows, record.flights if record else (), strict=False):
        row.actual_node, row.outcome = flight.landed, str(flight.outcome)
    results = record.groups if record else {}
    moves: dict[Group, int] = dict.fromkeys(results, 0)
    for group in filter(None, (eviction.group for eviction in evictions)):
        moves[group] = moves.get(group, 0) + 1
    evicted = {eviction.pod for eviction in evictions}
    steering = policy.settings.placement.steer
    return Report(
        cluster=cluster,
        dry_run=record is None,
        evictions=rows,
        skipped=[
            _skip_row(skip) for skip in (record.dropped if record else []) + plan.skipped if skip.pod not in evicted
        ],
        warnings=list(dict.fromkeys(plan.warnings + (record.warnings + record.failures if record else []))),
        notes=plan.notes,
        groups=[
            GroupRow(
                g.node,
                g.purpose,
                g.beneficiary.key if isinstance(g, Room) else "",
                count,
                g.hold if isinstance(g, Drain) and steering else 0,
                results.get(g, UNSET),
            )
            for g, count in moves.items()
        ],
        nodes=snapshot_nodes,
        thresholds=[
            Threshold(step.name, name, resource, percent)
            for step in policy.steps
            for name, marks in step.strategy.marks().items()
            for resource, percent in marks.items()
        ],
    )


def node_rows(plan: Plan, snapshot: Snapshot) -> list[NodeRow]:
    nodes = [snapshot.nodes[name] for name in sorted(snapshot.nodes)]
    before, after = (usage.round(1).T.tolist() for usage in (plan.usage.before, plan.usage.after))
    return [
        NodeRow(node.name, node.place(ZONE), node.pool(), Load(*was), Load(*will_be))
        for node, was, will_be in zip(nodes, before, after, strict=True)
    ]


def _eviction_row(eviction: Eviction) -> EvictionRow:
    pod, request = eviction.pod, eviction.disruption
    where = (pod.namespace, pod.name, eviction.node, request.step.profile, request.step.name)
    return EvictionRow(
        *where, request.reason, eviction.expected, eviction.wave, round(float(eviction.chance), 3), eviction.steer
    )


def _skip_row(skip: Skip) -> SkipRow:
    pod, refusal = skip.pod, skip.refusal
    return SkipRow(pod.namespace, pod.name, pod.node, skip.step.name, str(refusal.code), refusal.detail, refusal.remedy)
