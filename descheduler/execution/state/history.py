"""The recent runs that the state keeps, within a fixed size."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from descheduler.execution.record import HoldResult, MoveResult, Record
from descheduler.execution.state.format import PastHold, PastMove, PastRun

MOST_RUNS = 200
MOST_BYTES = 300_000
_LONGEST_TEXT = 200
_MOST_HOLDS = 250  # in one run; those that did not simply move come first


def past_run(record: Record, *, started_at: float, finished_at: float) -> PastRun | None:
    """None for a run that did nothing, so that idle runs do not push the others out."""
    moves = tuple(
        past_move(result) for result in record.results if result.newly_evicted or result.planned.surge or result.failure
    )
    if not (moves or record.errors or record.holds):
        return None
    errors = tuple(error[:_LONGEST_TEXT] for error in record.errors[:5])
    holds = tuple(map(past_hold, sorted(record.holds, key=lambda hold: not hold.detail)[:_MOST_HOLDS]))
    return PastRun(
        started_at=round(started_at, 3), finished_at=round(finished_at, 3), moves=moves, errors=errors, holds=holds
    )


def bounded(runs: Iterable[PastRun]) -> list[PastRun]:
    """The newest runs that fit, oldest first. One that is too large by itself keeps its failures and first moves."""
    kept: list[PastRun] = []
    room = MOST_BYTES
    for run in sorted(runs, key=lambda run: -run.finished_at)[:MOST_RUNS]:
        if not kept:
            run = _cut_to(run, room)
        room -= len(msgspec.json.encode(run)) + 1
        if kept and room < 0:
            break
        kept.append(run)
    return kept[::-1]


def _cut_to(run: PastRun, room: int) -> PastRun:
    moves: list[PastMove] = []
    room -= len(msgspec.json.encode(run.holds))
    for move in sorted(run.moves, key=lambda move: not move.cause):
        room -= len(msgspec.json.encode(move)) + 1
        if room < 0:
            moves.sort(key=lambda move: move.at)
            return replace(run, moves=tuple(moves), moves_cut=run.moves_cut + len(run.moves) - len(moves))
        moves.append(move)
    return run


def past_move(result: MoveResult) -> PastMove:
    return PastMove(
        at=round(result.began, 3),
        workload=str(result.workload),
        pod=result.pod.name,
        source=result.planned.node,
        destination=result.landed,
        strategy=result.planned.step.name,
        reason=result.planned.reason[:_LONGEST_TEXT],
        outcome=str(result.outcome),
        cause=result.cause[:_LONGEST_TEXT],
        evicted=result.newly_evicted,
        surge=result.planned.surge,
        downtime_seconds=round(result.downtime_seconds, 1),
        replacement=result.replacement.name if result.replacement else "",
    )


def past_hold(hold: HoldResult) -> PastHold:
    return PastHold(
        at=round(hold.began, 3),
        workload=str(hold.workload),
        pod=hold.pod.name,
        node=hold.pod.node,
        seconds=round(hold.seconds, 1),
        end=str(hold.end),
        detail=hold.detail[:_LONGEST_TEXT],
        downtime=hold.downtime,
    )
