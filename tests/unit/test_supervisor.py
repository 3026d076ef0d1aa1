"""What counts as a death or a stall. tests/program/test_supervision.py shows what the process does then."""

import sys
import threading

from descheduler.errors import ClusterError
from descheduler.supervisor import IO_SECONDS, Supervisor


def test_a_thread_that_ends_in_time_is_no_failure():
    supervisor = Supervisor()
    supervisor.start("brief", lambda: supervisor.pulse(1)).join()
    supervisor.pass_time(2 * IO_SECONDS)
    assert supervisor.failure == ""


def test_the_first_death_is_kept():
    def refuse():
        raise ClusterError("refused")

    supervisor = Supervisor()
    supervisor.start("first", sys.exit).join()
    supervisor.start("second", refuse).join()
    assert supervisor.failure == "the thread 'first' has failed: SystemExit()"


def test_each_pulse_replaces_the_last_and_a_stall_is_acted_on_once():
    supervisor, stalls = Supervisor(), []
    for _ in range(3):
        supervisor.pulse(10, on_stall=lambda: stalls.append(supervisor.failure))
        supervisor.pass_time(9)
    assert supervisor.failure == ""
    supervisor.pass_time(2)
    supervisor.pass_time(2)
    assert stalls == [f"the thread {threading.current_thread().name!r} has stalled"]
