"""Runs two pure computations on two cores."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """`first` runs in a forked process, so it must change nothing, and no other thread may be running.

    If that gives no result, `first` runs here afterwards, and raises what went wrong.
    """
    if not hasattr(os, "fork"):
        return first(), second()
    reading, writing = os.pipe()
    with open(reading, "rb") as results:
        with open(writing, "wb") as out:
            child = os.fork()
            if child == 0:
                try:
                    results.close()
                    out.write(pickle.dumps(first()))
                    out.flush()
                    os._exit(0)
                finally:
                    os._exit(1)
        try:
            own, data = second(), results.read()
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            _, status = os.waitpid(child, 0)
    return first() if status else pickle.loads(data), own
