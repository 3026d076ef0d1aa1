import time

import pytest

from descheduler.kube.clock import Clock

TRUE = 1_800_000_000.25  # the API server's time when the uptime is 0


class Machine:
    def __init__(self, monkeypatch, offset):
        self.uptime = 0.0
        monkeypatch.setattr(time, "time", lambda: TRUE + offset)
        self.clock = Clock(lambda: self.uptime)

    def ask(self, *, before=0.01, after=0.01, skew=0.0):
        """The seconds pass before and after the server writes its header."""
        asked_at, date = self.uptime, int(TRUE + self.uptime + before + skew)
        self.uptime += before + after
        self.clock.correct(date, asked_at=asked_at)

    @property
    def error(self):
        return self.clock.now() - TRUE - self.uptime


@pytest.mark.parametrize("answer", [{}, {"before": 14}, {"after": 14}, {"skew": 0.9}, {"skew": -0.9}])
def test_a_right_clock_stays_exact(monkeypatch, answer):
    machine = Machine(monkeypatch, 0)
    for _ in range(100):
        machine.ask(**answer)
        assert machine.error == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("offset", [-300, -3, 3, 300])
def test_one_answer_corrects_a_wrong_clock(monkeypatch, offset):
    machine = Machine(monkeypatch, offset)
    machine.ask()
    assert abs(machine.error) <= 0.52


def test_the_error_that_a_slow_answer_leaves_goes_with_the_next(monkeypatch):
    machine = Machine(monkeypatch, 300)
    machine.ask(after=14)
    assert -15 < machine.error < 0
    machine.ask()
    assert abs(machine.error) <= 0.52


def test_a_step_of_the_local_clock_changes_nothing(monkeypatch):
    machine = Machine(monkeypatch, 0)
    monkeypatch.setattr(time, "time", lambda: TRUE - 300)
    assert machine.error == 0


def test_steady_time_slows_down_until_a_server_that_was_set_back_has_caught_up(monkeypatch):
    machine = Machine(monkeypatch, 0)
    began = machine.clock.steady_now()
    machine.ask(before=0, after=0, skew=-60)
    machine.uptime = 10
    assert machine.clock.steady_now() == began + 5
    machine.uptime = 130
    assert machine.clock.steady_now() == machine.clock.now()


def test_steady_time_starts_from_the_corrected_time(monkeypatch):
    machine = Machine(monkeypatch, 300)
    machine.clock.now()
    machine.ask()
    assert machine.clock.steady_now() == machine.clock.now()
