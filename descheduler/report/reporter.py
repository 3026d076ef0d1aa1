"""Turns a Plan, and the Record of a live run, into a Report of bounded size."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from msgspec import UNSET, UnsetType

from descheduler.analysis.readiness import Caveat, caveats_of_moves
from descheduler.analysis.savings import Saving, Spend, saving_of, spend_of
from descheduler.execution.record import EMPTIED, MoveResult, Record
from descheduler.model.snapshot import Snapshot
from descheduler.planning.disruptions import Emptying, Group, Room
from descheduler.planning.plan import Plan, PlannedMove, Skip
from descheduler.planning.policy import Policy
from descheduler.policy.namespace import NarrowedPolicy
from descheduler.report.first_plan import FirstPlan
from descheduler.report.held import by_cause, held_row
from descheduler.report.node_rows import NodeRows
from descheduler.report.rows import EvictionRow, GroupRow, Report, SkipRow, Threshold
from descheduler.simulation.cluster.pods import workload_of

T = TypeVar("T")
# Evictions and nodes are never cut. What repeats is, past these totals for the whole report.
MOST_SKIPPED = 2_000
MOST_CAUSES = 1_000
MOST_EXPECTED_NAMES = 10_000
MOST_STEERED_NAMES = 200_000
NAMES_WHEN_CUT = 3


class Reporter:
    """Made before the plan is carried out, since a live run changes the snapshot."""

    def __init__(self, plan: Plan, snapshot: Snapshot, policy: Policy, cluster: str) -> None:
        self._plan, self._snapshot, self._policy, self._cluster = plan, snapshot, policy, cluster
        self._priced = dict(snapshot.nodes)  # an autoscaler may remove an emptied node before the run ends
        self._nodes, self._first_plan = NodeRows(plan, snapshot), FirstPlan(plan)

    def report(self, record: Record | None = None) -> Report:
        """With a record, `evictions` are those that were made, and those that were dropped are under `skipped`."""
        plan = self._plan
        if record is None:
            evictions = sorted(plan.evictions, key=lambda eviction: eviction.wave)
            rows = list(map(self._eviction_row, evictions))
            skips, warnings, results = plan.skipped, plan.warnings, {}
        else:
            evictions = [result.planned for result in record.evictions]
            rows = list(map(self._result_row, record.evictions))
            skips, results = record.dropped + plan.skipped, record.groups
            warnings = plan.warnings + record.warnings + record.failures + self._nodes.caveats(record)
        evicted = {eviction.pod.key for eviction in evictions}
        skips = [skip for skip in skips if skip.pod.key not in evicted]
        if isinstance(self._policy, NarrowedPolicy):
            skips = [skip for skip in skips if skip.pod.namespace == self._policy.namespace]
        causes = by_cause(skips, self._snapshot)
        shown = skips if len(skips) <= MOST_SKIPPED else [same[0] for _, same in _fair_share(causes, MOST_SKIPPED)]
        held = [held_row(*cause) for cause in _fair_share(causes, MOST_CAUSES)]
        steered = sorted({node for row in rows for node in row.steer_from}.union(record.tainted if record else ()))
        undone = list(map(self._result_row, record.undone)) if record else []
        abandoned = [self._abandoned_row(*each) for each in self._first_plan.abandoned(record)] if record else []
        nodes, extended = self._nodes.rows(record)
        names_cut = _shorten_names(rows + undone + abandoned)
        cut = {"skipped": len(skips) - len(shown), "heldBack": len(causes) - len(held), **names_cut}
        return Report(
            cluster=self._cluster,
            dry_run=record is None,
            evictions=rows,
            undone=undone,
            abandoned=abandoned,
            dry_run_evictions=list(map(self._eviction_row, plan.dry_run_evictions)),
            skipped=list(map(_skip_row, shown)),
            held_back=held,
            held_pods=len({skip.pod for skip in skips}),
            failed=len(record.failed) if record else 0,
            warnings=list(dict.fromkeys(warnings)),
            notes=plan.notes,
            groups=self._group_rows(evictions, record),
            steered_nodes=steered,
            nodes=nodes,
            thresholds=[
                Threshold(strategy=step.name, name=name, resource=resource, percent=percent)
                for step in self._policy.steps
                for name, marks in step.strategy.marks().items()
                for resource, percent in marks.items()
            ],
            extended_resources=extended,
            saving=self._saving(evictions, results),
            spend=self._spend(evictions, results),
            cut={name: lacking for name, lacking in cut.items() if lacking},
            readiness=self._caveats(record),
        )

    def _caveats(self, record: Record | None) -> list[Caveat]:
        planned = self._plan.dry_run_evictions if record else self._plan.evictions + self._plan.dry_run_evictions
        moves = [(workload_of(self._snapshot, move.pod), move) for move in planned]
        if record:
            moves += [(result.workload, result.planned) for result in record.evictions]
        return caveats_of_moves(self._snapshot, moves)

    def _eviction_row(self, eviction: PlannedMove) -> EvictionRow:
        workload = workload_of(self._snapshot, eviction.pod)
        return EvictionRow(
            namespace=eviction.pod.namespace,
            pod=eviction.pod.name,
            workload=f"{workload.kind}/{workload.name}",
            node=eviction.node,
            profile=eviction.step.profile,
            strategy=eviction.step.name,
            reason=eviction.reason,
            expected_nodes=tuple(eviction.expected),
            wave=eviction.wave,
            chance=round(float(eviction.chance), 3),
            steer_from=eviction.steer,
            surge=bool(eviction.surge),
            downtime=bool(eviction.downtime),
            direct=bool(eviction.direct),
            lost_work=eviction.lost_work,
            leaves_data=eviction.leaves_data or bool(eviction.lost_volumes),
            lost_volumes=eviction.lost_volumes,
            stops_traffic=eviction.stops_traffic,
            no_surge=eviction.no_surge or UNSET,
        )

    def _result_row(self, result: MoveResult) -> EvictionRow:
        row = self._eviction_row(result.planned)
        row.workload = f"{result.workload.kind}/{result.workload.name}"  # its ReplicaSet may have gone since
        row.actual_node, row.outcome, row.cause = result.landed, str(result.outcome), result.cause or UNSET
        row.failed, row.stops_traffic = result.failure is not None, result.stopped_traffic
        row.downtime_seconds = round(result.downtime_seconds, 1) if result.planned.downtime else UNSET
        row.steer_from = tuple(sorted({*row.steer_from, *result.steered_from}))
        self._first_plan.compare(row, result)
        return row

    def _abandoned_row(self, eviction: PlannedMove, why: str) -> EvictionRow:
        row = self._eviction_row(eviction)
        row.cause = why
        return row

    def _saving(self, evictions: list[PlannedMove], results: dict[Group, str]) -> Saving | UnsetType:
        prices, emptied = self._policy.settings.prices, _emptied(evictions, results)
        return saving_of(map(self._priced.__getitem__, emptied), prices.of) if prices and emptied else UNSET

    def _spend(self, evictions: list[PlannedMove], results: dict[Group, str]) -> Spend | UnsetType:
        if not (prices := self._policy.settings.prices):
            return UNSET
        now, emptied = {name: prices.of(node) for name, node in self._priced.items()}, set(_emptied(evictions, results))
        return spend_of(list(now.values()), [price for name, price in now.items() if name not in emptied])

    def _group_rows(self, evictions: list[PlannedMove], record: Record | None) -> list[GroupRow]:
        results = record.groups if record else {}
        moves = Counter(eviction.group for eviction in evictions if eviction.group)
        placement = self._policy.settings.placement
        may_taint = placement.steer or placement.direct

        def held_for(drain: Emptying) -> float:
            if record:
                return record.left_tainted.get(drain.node, 0) if results.get(drain) == EMPTIED else 0
            return drain.hold if may_taint else 0

        return [
            GroupRow(
                node=group.node,
                purpose=group.purpose,
                pending_pod=group.beneficiary.key if isinstance(group, Room) else "",
                moves=moves[group],
                taint_held_for=held_for(group) if isinstance(group, Emptying) else 0,
                result=results.get(group, UNSET),
            )
            for group in dict.fromkeys((*results, *moves))
        ]


def _emptied(evictions: list[PlannedMove], results: dict[Group, str]) -> list[str]:
    """After a live run, only the nodes that were seen empty count."""
    drains = dict.fromkeys(eviction.group for eviction in evictions if isinstance(eviction.group, Emptying))
    return [drain.node for drain in drains if results.get(drain, EMPTIED) == EMPTIED]


def _skip_row(skip: Skip) -> SkipRow:
    return SkipRow(
        namespace=skip.pod.namespace,
        pod=skip.pod.name,
        node=skip.pod.node,
        strategy=skip.step.name,
        code=str(skip.refusal.code),
        detail=skip.refusal.detail,
        remedy=str(skip.refusal.remedy),
    )


def _fair_share(causes: Sequence[tuple[T, list[Skip]]], most: int) -> list[tuple[T, list[Skip]]]:
    """At most that many, in their order. The codes take turns, so that a common one does not hide a rare one."""
    seen: Counter[str] = Counter()
    turns = []
    for position, (_, skips) in enumerate(causes):
        seen[skips[0].refusal.code] += 1
        turns.append((seen[skips[0].refusal.code], position))
    return [causes[position] for position in sorted(position for _, position in sorted(turns)[:most])]


def _shorten_names(rows: list[EvictionRow]) -> dict[str, int]:
    """Cuts the lists of nodes in each row, if together they are too long. Returns how many names went."""
    cut = {"expectedNodes": 0, "plannedNodes": 0, "steerFrom": 0}
    if sum(len(row.expected_nodes) for row in rows) > MOST_EXPECTED_NAMES:
        for row in rows:
            if extra := len(row.expected_nodes[NAMES_WHEN_CUT:]):
                row.expected_nodes, row.expected_nodes_cut = row.expected_nodes[:NAMES_WHEN_CUT], extra
                cut["expectedNodes"] += extra
    if sum(len(row.planned_nodes or ()) for row in rows) > MOST_EXPECTED_NAMES:
        for row in rows:
            if row.planned_nodes and (extra := len(row.planned_nodes[NAMES_WHEN_CUT:])):
                # The node where it landed stays, so that the row still shows whether it was named.
                kept = sorted(row.planned_nodes, key=row.actual_node.__ne__)[:NAMES_WHEN_CUT]
                row.planned_nodes, row.planned_nodes_cut = tuple(kept), extra
                cut["plannedNodes"] += extra
    if sum(len(row.steer_from) for row in rows) > MOST_STEERED_NAMES:
        for row in rows:
            cut["steerFrom"] += len(row.steer_from[NAMES_WHEN_CUT:])
            row.steer_from = row.steer_from[:NAMES_WHEN_CUT]
    return cut
