"""Sorts the pods that stay by workload and cause, with the causes that an operator can act on first."""

from collections.abc import Iterable

from descheduler.model.snapshot import Snapshot
from descheduler.planning.plan import Skip
from descheduler.planning.refusals import Code
from descheduler.report.rows import HeldRow
from descheduler.simulation.cluster.pods import Workload, workload_of

# These have a remedy too, but someone chose them, or another pod is the real cause.
_LESS_PRESSING = (Code.PROTECTED, Code.OPTED_OUT, Code.LEFT_TO_AUTOSCALER, Code.NO_REPLACEMENT, Code.INCOMPLETE)


def by_cause(skips: Iterable[Skip], snapshot: Snapshot) -> list[tuple[Workload, list[Skip]]]:
    causes: dict[tuple[Workload, Code, str], list[Skip]] = {}
    for skip in skips:
        causes.setdefault((workload_of(snapshot, skip.pod), skip.refusal.code, skip.refusal.remedy), []).append(skip)

    def urgency(cause: tuple[Workload, Code, str]) -> tuple[object, ...]:
        workload, code, remedy = cause
        is_changeable = bool(remedy) or code in (Code.PROTECTED, Code.OPTED_OUT)
        return not is_changeable, code in _LESS_PRESSING, code, -len(causes[cause]), workload, remedy

    return [(cause[0], causes[cause]) for cause in sorted(causes, key=urgency)]


def held_row(workload: Workload, skips: list[Skip]) -> HeldRow:
    first = skips[0]
    return HeldRow(
        namespace=workload.namespace,
        workload=f"{workload.kind}/{workload.name}",
        code=str(first.refusal.code),
        pods=len({skip.pod for skip in skips}),
        pod=first.pod.name,
        strategies=list(dict.fromkeys(skip.step.name for skip in skips)),
        detail=first.refusal.detail,
        remedy=str(first.refusal.remedy),
    )
