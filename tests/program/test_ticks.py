"""The clock of a periodic process, for the schedules that are not plain cron."""

import threading
import time
from types import SimpleNamespace

from structlog.testing import capture_logs

from descheduler.model.schedule import Schedule
from descheduler.service.ticks import ticks
from descheduler.supervisor import Supervisor


def test_every_first_waits_one_period_as_a_cronjob_does():
    tick, began = threading.Event(), time.monotonic()
    with ticks(SimpleNamespace(schedule=Schedule("@every 1s")), Supervisor(), tick.set):
        assert tick.wait(30)
    assert time.monotonic() - began > 0.9


def test_a_date_that_never_comes_is_taken_with_a_warning():
    tick = threading.Event()
    with capture_logs() as logs, ticks(SimpleNamespace(schedule=Schedule("0 0 31 2 *")), Supervisor(), tick.set):
        assert not tick.wait(0.1)
    assert ["never fires" in entry["event"] for entry in logs] == [True]
