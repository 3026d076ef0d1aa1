"""Two computations in two processes give what they would in one."""

import subprocess
import sys

import pytest

_PRELUDE = """
import os, signal, time
from descheduler.cli.side_by_side import side_by_side
parent = os.getpid()
"""


def printed(code):
    done = subprocess.run([sys.executable, "-c", _PRELUDE + code], capture_output=True, text=True, timeout=30)
    return done.stdout.strip(), done.stderr


def test_the_first_runs_in_another_process_and_its_result_may_be_larger_than_a_pipe():
    code = """
(pid, text), own = side_by_side(lambda: (os.getpid(), "x" * 10**6), os.getpid)
print(pid != parent, len(text), own == parent)
"""
    assert printed(code) == ("True 1000000 True", "")


def test_if_that_process_is_killed_the_first_runs_here():
    code = "print(side_by_side(lambda: os.getpid() == parent or os.kill(os.getpid(), signal.SIGKILL), lambda: 2))"
    assert printed(code) == ("(True, 2)", "")


@pytest.mark.parametrize("pair", ["lambda: 1 / 0, int", "lambda: time.sleep(300), lambda: 1 / 0"])
def test_an_error_of_either_is_raised_here_once_and_no_process_is_left(pair):
    code = f"""
try:
    side_by_side({pair})
except ZeroDivisionError:
    print("raised")
try:
    os.wait()
except ChildProcessError:
    print("alone")
"""
    assert printed(code) == ("raised\nalone", "")


def test_where_no_process_can_be_forked_both_run_here():
    code = """
def refuse():
    raise BlockingIOError
os.fork = refuse
print(side_by_side(os.getpid, os.getpid) == (parent, parent))
"""
    assert printed(code) == ("True", "")


def test_the_other_process_ends_when_this_one_is_killed():
    """It would keep the output open, for which `printed` waits."""
    code = "side_by_side(lambda: time.sleep(40), lambda: os.kill(parent, signal.SIGKILL))"
    assert printed(code) == ("", "")
