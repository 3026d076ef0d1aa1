from pathlib import Path

import pytest

from descheduler.execution.state.format import DAMAGED_KEY, KEY, PastMove, PastRun, StartingPod, Suspicion, parse_state
from descheduler.execution.state.history import MOST_BYTES
from descheduler.execution.state.store import StateStore
from descheduler.testing import NOW


def test_back_off_doubles_up_to_a_day_and_a_later_success_ends_it():
    memory = StateStore()
    assert [memory.setback("web", memory.backoff().get("web", NOW)) for _ in range(10)] == [
        600,
        1200,
        2400,
        4800,
        9600,
        19200,
        38400,
        76800,
        86400,
        86400,
    ]
    stored = memory.stored_over({}, NOW)
    memory.saved()
    memory.success("web", later := memory.backoff()["web"] + 1)
    assert "web" not in memory.stored_over(stored, later)[KEY]


def test_format_version_1_still_opens_whole():
    memory = StateStore()
    memory.absorb({KEY: Path("tests/data/state-v1.json").read_text()}, NOW)
    assert memory.backoff() == {"shop/Deployment/web": NOW + 1200}
    assert memory.setback("shop/Deployment/web", NOW + 1200) == 2400


def test_the_size_is_bounded_and_the_latest_are_kept():
    memory = StateStore()
    for number in range(2000):
        memory.setback(f"{'n' * 63}/StatefulSet/{number:0253}", NOW + number)
    text = memory.stored_over({}, NOW)[KEY]
    assert len(text) < 200_000 and f"{1999:0253}" in text


@pytest.mark.parametrize("text", ["{", '{"version": 99}', '{"version": 1, "backoff": {"a": 1}}'])
def test_a_damaged_state_is_set_aside_and_other_keys_are_kept(text):
    with pytest.raises(ValueError):
        StateStore().absorb({KEY: text}, NOW)
    stored = StateStore().stored_over({KEY: text, "note": "mine"}, NOW)
    assert (stored[DAMAGED_KEY], stored["note"]) == (text, "mine")


def test_the_released_states_summary_is_kept_until_a_run_replaces_it():
    stored = StateStore().stored_over({KEY: Path("tests/data/state-v1.json").read_text()}, NOW)
    assert parse_state(stored[KEY]).last_run["outcomes"] == {"DidNotHelp": 1}


def test_two_runs_that_share_the_state_each_keep_the_others_changes():
    first, second = StateStore(), StateStore()
    first.state.down["shop/Deployment/back"] = NOW
    data = first.stored_over({}, NOW)
    first.saved()
    second.absorb(data, NOW)

    first.back_up("shop/Deployment/back")
    first.state.runs = [PastRun(started_at=NOW, finished_at=NOW + 1)]
    data = first.stored_over(data, NOW)
    second.avoid("bad", NOW)
    second.state.runs = [PastRun(started_at=NOW, finished_at=NOW + 2)]
    state = parse_state(second.stored_over(data, NOW)[KEY])
    assert (state.down, list(state.resting), list(state.nodes)) == ({}, ["shop/Deployment/back"], ["bad"])
    assert [run.finished_at for run in state.runs] == [NOW + 1, NOW + 2]


def test_an_operator_who_empties_the_config_map_ends_every_back_off():
    memory = StateStore()
    memory.setback("web", NOW)
    memory.stored_over({}, NOW)
    memory.saved()
    memory.absorb({}, NOW)
    assert memory.backoff() == {}


def test_with_every_table_full_the_state_fits_a_config_map_and_a_large_run_keeps_its_failures():
    memory, names = StateStore(), [f"{'n' * 63}/StatefulSet/{number:0253}" for number in range(600)]
    for name in names:
        memory.setback(name, NOW)
        memory.avoid(name, NOW)
        memory.state.down[name] = memory.state.resting[name] = NOW + 9
        memory.state.suspects[name] = Suspicion(name, NOW + 9)
        memory.state.starting[name[-36:]] = StartingPod("profile", "strategy", name[-253:], NOW + 9)
    moves = [PastMove(at=NOW + n, workload=names[0], pod="p", strategy="s", outcome="AsExpected") for n in range(5000)]
    moves.append(PastMove(at=NOW + 5000, workload="w", pod="last", strategy="s", outcome="Failed", cause="Error"))
    memory.state.runs = [PastRun(started_at=NOW, finished_at=NOW + n, moves=tuple(moves)) for n in range(3)]
    text = memory.stored_over({}, NOW)[KEY]
    (run,) = parse_state(text).runs
    assert MOST_BYTES < len(text) < 2**20 - 100_000
    assert (run.finished_at, run.moves[-1].pod, len(run.moves) + run.moves_cut) == (NOW + 2, "last", 5001)
