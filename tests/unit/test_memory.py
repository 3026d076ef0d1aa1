from pathlib import Path

import pytest

from descheduler.execution.memory import Memory
from descheduler.execution.state import DAMAGED_KEY, KEY
from descheduler.testing import NOW


def test_back_off_doubles_up_to_a_day_and_a_later_success_ends_it():
    memory = Memory()
    assert [memory.setback("web", NOW) for _ in range(10)] == [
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
    memory.success("web", NOW + 86401)
    assert "web" not in memory.stored_over(stored, NOW + 86401)[KEY]


def test_format_version_1_still_opens_whole():
    memory = Memory()
    memory.absorb({KEY: Path("tests/data/state-v1.json").read_text()}, NOW)
    assert memory.backoff() == {"shop/Deployment/web": NOW + 1200}
    assert memory.setback("shop/Deployment/web", NOW) == 2400


def test_the_size_is_bounded_and_the_latest_are_kept():
    memory = Memory()
    for number in range(2000):
        memory.setback(f"{'n' * 63}/StatefulSet/{number:0253}", NOW + number)
    text = memory.stored_over({}, NOW)[KEY]
    assert len(text) < 200_000 and f"{1999:0253}" in text


@pytest.mark.parametrize("text", ["{", '{"version": 99}', '{"version": 1, "backoff": {"a": 1}}'])
def test_a_damaged_state_is_set_aside_and_other_keys_are_kept(text):
    with pytest.raises(ValueError):
        Memory().absorb({KEY: text}, NOW)
    stored = Memory().stored_over({KEY: text, "note": "mine"}, NOW)
    assert (stored[DAMAGED_KEY], stored["note"]) == (text, "mine")
