"""What ends the process: a signal, or a failure that its supervisor has noticed."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from descheduler.supervisor import Supervisor


class Interrupted(BaseException):
    """SIGTERM or SIGINT came at a point where there is nothing to clean up."""


class Lifecycle:
    def __init__(self) -> None:
        self.signalled = False
        self._acting: set[object] = set()
        self.supervisor = Supervisor()

    def catch_signals(self, *more: signal.Signals) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, *more):
            signal.signal(number, self._on_signal)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """In here a signal only sets a flag, so that taints are removed and the report is written."""
        self._acting.add(entry := object())
        try:
            yield
        finally:
            self._acting.discard(entry)

    def await_actors(self, seconds: float) -> None:
        """Gives other threads that are in `acting` the time to write their reports."""
        deadline = time.monotonic() + seconds
        while self._acting and time.monotonic() < deadline:
            time.sleep(0.02)

    def _on_signal(self, *_: object) -> None:
        first, self.signalled = not self.signalled, True
        if first and not self._acting:
            raise Interrupted
