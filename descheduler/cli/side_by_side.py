"""Runs two pure computations on two cores."""

import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """`first` runs in a forked process, so it must change nothing, and no other thread may be running.

    If that gives no result, `first` runs here afterwards, and raises what went wrong.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as results:
        with open(writing, "wb") as out:
            child = _fork(first, out, unused=results)
        try:
            own, data = second(), results.read()
        finally:
            if child:
                _end(child)
    with suppress(EOFError, pickle.UnpicklingError):
        return pickle.loads(data), own
    return first(), own


def _fork(work: Callable[[], object], out: IO[bytes], *, unused: IO[bytes]) -> int | None:
    try:
        child = os.fork()
    except (AttributeError, OSError):  # on Windows, or at a limit on processes
        return None
    if child:
        return child
    try:
        unused.close()
        out.write(pickle.dumps(work()))
        out.flush()
    finally:
        os._exit(0)


def _end(child: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # whoever started us may have SIGCHLD ignored
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
