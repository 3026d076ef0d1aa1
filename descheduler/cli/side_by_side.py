"""Runs two pure computations on two cores."""

import os
import pickle
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """`first` runs in a forked process, so it must change nothing, and no other thread may be running.

    If that gives no result, `first` runs here afterwards, and raises what went wrong.
    """
    ours, theirs = socket.socketpair()
    with ours, ours.makefile("rb") as results:
        with theirs:
            child = _fork(first, theirs, unused=ours)
        try:
            own, data = second(), results.read()
        finally:
            if child:
                _end(child)
    with suppress(EOFError, pickle.UnpicklingError):
        return pickle.loads(data), own
    return first(), own


def _fork(work: Callable[[], object], parent: socket.socket, *, unused: socket.socket) -> int | None:
    try:
        child = os.fork()
    except (AttributeError, OSError):  # on Windows, or at a limit on processes
        return None
    if child:
        return child
    try:
        os.close(unused.detach())
        threading.Thread(target=_exit_after, args=[parent]).start()
        parent.sendall(pickle.dumps(work()))
    finally:
        os._exit(0)


def _exit_after(parent: socket.socket) -> None:
    """It sends nothing, so this waits until it has died."""
    try:
        parent.recv(1)
    finally:
        os._exit(0)


def _end(child: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # whoever started us may have SIGCHLD ignored
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
