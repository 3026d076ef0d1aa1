"""What `history` makes of a stored state."""

import io
from pathlib import Path

import pytest
from msgspec.structs import replace

from descheduler.errors import InputError
from descheduler.execution.state.format import Backoff, PastMove, PastRun, State, parse_state
from descheduler.execution.state.from_events import not_recorded_in
from descheduler.report.history import history_of, write_history
from descheduler.report.scope import Scope, scope_of
from descheduler.report.terminal import Terminal
from descheduler.testing import NOW


def move(workload, pod, **more):
    return PastMove(at=NOW, workload=workload, pod=pod, source="a", strategy="S", **{"outcome": "AsExpected"} | more)


UNDONE = move("shop/Deployment/web", "web-2", outcome="Failed", cause="ErrImagePull: gone", evicted=False, surge=True)
STATE = State(
    version=1,
    backoff={"shop/Deployment/web": Backoff(1, NOW + 600), "shop/Deployment/past": Backoff(1, NOW - 1)},
    runs=[
        PastRun(started_at=NOW - 90, finished_at=NOW - 60, moves=(move("pay/StatefulSet/web", "web-0"),)),
        PastRun(started_at=NOW - 30, finished_at=NOW, moves=(move("shop/Deployment/web", "web-1"), UNDONE)),
    ],
)


def text(state):
    write_history(history_of(state, Scope(), source="here", now=NOW), Terminal(out := io.StringIO()))
    return out.getvalue()


@pytest.mark.parametrize(
    ("workload", "namespace", "pods"),
    [
        (None, None, ["web-1", "web-0"]),
        (None, "pay", ["web-0"]),
        ("web", None, ["web-1", "web-0"]),
        ("deploy/web", None, ["web-1"]),
        ("node/a", None, ["web-1", "web-0"]),
        ("node/a", "pay", ["web-0"]),
        ("node/b", None, []),
        ("deployment/a", None, []),
        ("pay/web-0", None, ["web-0"]),
        ("pay/web", None, ["web-0"]),
        ("pay/Deployment/web", None, []),
    ],
)
def test_it_narrows_to_a_namespace_or_a_workload(workload, namespace, pods):
    found = history_of(STATE, scope_of(workload, namespace), source="here", now=NOW)
    assert [row.pod for run in found.runs for row in run.evictions] == pods
    assert [pause.subject for pause in found.backoffs] == (
        ["shop/Deployment/web"] if "web-1" in pods and workload != "node/a" else []
    )


def test_a_namespace_that_contradicts_the_name_is_refused():
    with pytest.raises(InputError, match="not in the namespace"):
        scope_of("pay/deploy/web", "shop")


def test_an_undone_surge_is_shown_with_its_cause_and_is_no_eviction():
    shown = text(STATE)
    assert shown.startswith("2 evictions in 2 runs, with no downtime.")
    assert shown.index("Without an eviction") < shown.index("ErrImagePull: gone")


def test_a_released_state_shows_its_back_offs():
    shown = text(parse_state(Path("tests/data/state-v1.json").read_text()))
    assert "shop/Deployment/web" in shown and "2026-01-01T00:20:00Z" in shown


@pytest.mark.parametrize(("seconds_later", "unrecorded"), [([0], []), ([0, 20], [20]), ([-600, 0], [-600]), ([2], [2])])
def test_a_recorded_eviction_stands_for_one_event_of_its_own_time_although_the_name_is_reused(
    seconds_later, unrecorded
):
    recorded = move("pay/StatefulSet/db", "db-0")
    told = tuple(replace(recorded, at=NOW + later) for later in seconds_later)
    state, events = (
        State(1, runs=[PastRun(started_at=NOW, finished_at=NOW + 30, moves=each)]) for each in ((recorded,), told)
    )
    assert [each.at - NOW for each in not_recorded_in(state, of=events)] == unrecorded
