"""Starts every thread, and notices when one dies or stalls. Whoever runs the process winds it down on `failure`."""

import faulthandler
import os
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from descheduler.errors import DeschedulerError

log = structlog.get_logger()
WORK_SECONDS = 60.0  # for a piece of work that waits for nothing but a lock
IO_SECONDS = 900.0  # for one that reads or plans; each request has a timeout of its own, which ends sooner
_WIND_DOWN_SECONDS = 60.0
_TICK = 0.25


class Supervisor:
    def __init__(self) -> None:
        self.failure = ""  # the first death or stall
        self._now = 0.0  # counted in ticks, so that a process which was suspended does not look stalled
        self._due: dict[threading.Thread, tuple[float, Callable[[], object]]] = {}

    def start(self, name: str, work: Callable[[], object]) -> threading.Thread:
        """The thread is a daemon, so that a request which hangs cannot keep the process alive."""
        thread = threading.Thread(target=self.run, args=(work,), daemon=True, name=name)
        thread.start()
        return thread

    def run(self, work: Callable[[], object]) -> None:
        """On the caller's thread. It must end, or call `pulse`, within IO_SECONDS."""
        try:
            self.pulse(IO_SECONDS)
            work()
        except BaseException as error:  # noqa: BLE001 - a plugin's sys.exit() would end the thread without a word
            self.note_fault(error)
        finally:
            self._due.pop(threading.current_thread(), None)

    def pulse(self, seconds: float, *, on_stall: Callable[[], object] = lambda: None) -> None:
        """The calling thread has stalled unless it calls again, or ends, within this time."""
        self._due[threading.current_thread()] = self._now + seconds, on_stall

    def note_fault(self, error: BaseException) -> None:
        """Nobody knows what state a fault of our own has left, so the process must not go on."""
        if isinstance(error, DeschedulerError):
            return self.fail(str(error))
        frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
        return self.fail(f"the thread {threading.current_thread().name!r} has failed: {error!r}", frames=frames)

    def fail(self, why: str, **details: object) -> None:
        if not self.failure:
            self.failure = why
            log.error("The process cannot go on", err=why, **details)

    def pass_time(self, seconds: float) -> None:
        self._now += seconds
        for thread, (due, on_stall) in self._due.copy().items():
            if self._now > due:
                self._due.pop(thread, None)
                self.fail(f"the thread {thread.name!r} has stalled")
                on_stall()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Stalls are noticed while this is open, and it must be left soon after a failure."""
        closed = threading.Event()
        self.start("supervisor", lambda: self._watch(closed))
        try:
            yield
        finally:
            closed.set()

    def _watch(self, closed: threading.Event) -> None:
        self.pulse(float("inf"))
        left = _WIND_DOWN_SECONDS
        while not closed.wait(_TICK):
            self.pass_time(_TICK)
            left -= _TICK if self.failure else 0
            if left < 0:  # what has stalled holds a lock that the wind-down needs; the next run clears up
                faulthandler.dump_traceback(2)
                os._exit(1)
