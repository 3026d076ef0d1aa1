"""Recovers recent moves from the descheduler's Events, where the state ConfigMap lacks them or cannot be read."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from descheduler.execution.record import Outcome
from descheduler.execution.state.format import FORMAT_VERSION, PastHold, PastMove, PastRun, State

_MOVE, _HOLD = "descheduler.alpha.kubernetes.io/move", "descheduler.alpha.kubernetes.io/hold"


def annotations_of(facts: PastMove | PastHold) -> dict[str, str]:
    """For the Event that tells of them."""
    return {_MOVE if isinstance(facts, PastMove) else _HOLD: msgspec.json.encode(facts).decode()}


def state_from_events(items: Iterable[dict[str, Any]]) -> State:
    """`items` are core/v1 Events. They do not say which run wrote them, so they all make one."""
    told = [facts for item in sorted(items, key=lambda item: str(item.get("eventTime"))) if (facts := _facts(item))]
    if not told:
        return State(FORMAT_VERSION)
    # An eviction has an Event on its pod, and a later one on its owner that says how it ended.
    moves = {_identity(each): each for each in told if isinstance(each, PastMove)}
    for move in [move for move in moves.values() if move.outcome == Outcome.SURGING]:
        if _identity(replace(move, evicted=True)) in moves:  # the surge has been finished since
            del moves[_identity(move)]
    holds, times = tuple(each for each in told if isinstance(each, PastHold)), [each.at for each in told]
    run = PastRun(started_at=min(times), finished_at=max(times), moves=tuple(moves.values()), holds=holds)
    return State(FORMAT_VERSION, runs=[run])


def not_recorded_in(state: State, *, of: State) -> tuple[PastMove | PastHold, ...]:
    moves = {_identity(move) for run in state.runs for move in run.moves}
    holds = {(hold.workload, hold.pod, hold.at) for run in state.runs for hold in run.holds}
    return (
        *(move for run in of.runs for move in run.moves if _identity(move) not in moves),
        *(hold for run in of.runs for hold in run.holds if (hold.workload, hold.pod, hold.at) not in holds),
    )


def _identity(move: PastMove) -> tuple[str, str, float, bool]:
    """A StatefulSet uses its pods' names again, and a failure that comes after the eviction's run is its own entry."""
    return move.workload, move.pod, move.at, move.evicted


def _facts(item: dict[str, Any]) -> PastMove | PastHold | None:
    """Anyone who may create an Event can write the annotation, so it speaks only for the Event's own namespace."""
    facts: PastMove | PastHold
    try:
        namespace, notes = item["metadata"]["namespace"], item["metadata"]["annotations"]
        if _MOVE in notes:
            facts = msgspec.json.decode(notes[_MOVE], type=PastMove)
        else:
            facts = msgspec.json.decode(notes[_HOLD], type=PastHold)
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    return facts if facts.workload.partition("/")[0] == namespace else None
