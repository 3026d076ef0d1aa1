"""Where a live run left its first plan, which is the one that a dry run prints."""

from collections.abc import Iterator

from descheduler.execution.record import MoveResult, Outcome, Record
from descheduler.planning.plan import Plan, PlannedMove
from descheduler.report.rows import REPLANNED, EvictionRow, PlannedBy


class FirstPlan:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._moves = {move.pod.uid: move for move in plan.evictions}  # a StatefulSet uses a name again

    def compare(self, row: EvictionRow, result: MoveResult) -> None:
        """The executor judges a landing by its last check. A reader expects what the first plan said."""
        first = self._moves.get(result.pod.uid)
        if result.inherited:
            row.planned_by, row.planned_nodes = PlannedBy.EARLIER_RUN, ()
            return
        row.planned_by = PlannedBy.FIRST_PLAN if first else PlannedBy.LATER_PLAN
        row.planned_nodes = tuple(first.expected) if first else ()
        if result.outcome == Outcome.AS_EXPECTED and result.landed not in row.planned_nodes:
            row.outcome = REPLANNED

    def abandoned(self, record: Record) -> Iterator[tuple[PlannedMove, str]]:
        """Its moves that were never begun, each with the last reason that was given."""
        begun = {result.pod.uid for result in record.results}
        why = {skip.pod.uid: skip.refusal for skip in (*self._plan.skipped, *record.dropped)}
        for uid, move in self._moves.items():
            if uid not in begun:
                refusal = why.get(uid)
                yield move, "its turn never came" if refusal is None else f"{refusal.code}: {refusal.detail}"
