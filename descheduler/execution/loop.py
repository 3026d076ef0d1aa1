"""Feeds the state machine with events and the time, and carries out what it says. It decides nothing."""

import time
from collections.abc import Callable

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.errors import ClusterError, DeschedulerError
from descheduler.execution.commands import Announce, Command, Relist, Undo
from descheduler.execution.effects import Effects
from descheduler.execution.events import Event, Stop, Trouble
from descheduler.execution.feed import Feed
from descheduler.execution.orders import Orders
from descheduler.execution.progress import Progress
from descheduler.execution.record import Record
from descheduler.execution.view import View
from descheduler.kube.reader import Reading

_IDLE_SECONDS = 0.02
_MOST_SILENCES = 3  # unanswered requests, after which clearing up is left to a later run


class Loop:
    """Whatever goes wrong, `run` clears up and returns a record."""

    def __init__(
        self, orders: Orders, reading: Reading[SnapshotBuilder], effects: Effects, show: Callable[[str], None]
    ) -> None:
        self._effects, self._show = effects, show
        self._epoch = time.time() - time.monotonic()  # Unix time that no change of the clock can disturb
        self._progress = Progress(orders, View(reading.builder), self._now())
        self._feed = Feed(effects.client, reading, self._take)
        self._queue: list[Command] = []

    def run(self) -> Record:
        progress = self._progress
        try:
            self._work()
        except Exception as error:
            why = f"the cycle was broken off: {_describe(error)}"
            self._take(Stop(why, error=True))
            self._queue = [command for command in self._queue if isinstance(command, Undo | Announce)]
            try:
                self._queue = progress.end(self._now(), why, undo=True) + self._queue
            except Exception as second:
                progress.record.errors.append(f"clearing up failed, and is left to the next run: {_describe(second)}")
        finally:
            self._feed.close()
        self._clear_up()
        return progress.record

    def _work(self) -> None:
        progress, pause = self._progress, 0.0
        while True:
            self._feed.pump(pause)
            if reason := self._effects.stopping():
                self._take(Stop(reason))
            self._queue = progress.step(self._now())
            if progress.ended:
                return
            pause = 0 if self._queue else _IDLE_SECONDS
            while self._queue:
                self._carry_out(self._queue.pop(0))
            self._show(progress.summary)

    def _carry_out(self, command: Command) -> None:
        if isinstance(command, Relist):
            self._feed.relist("Pod")
        elif reply := self._effects.carry_out(command):
            self._take(reply)

    def _clear_up(self) -> None:
        silences = 0
        for command in self._queue:
            try:
                self._carry_out(command)
            except Exception as error:
                self._take(Trouble(f"clearing up is left to the next run: {_describe(error)}"))
                if isinstance(error, ClusterError) and (silences := silences + 1) == _MOST_SILENCES:
                    return

    def _take(self, event: Event) -> None:
        self._progress.take(event, self._now())

    def _now(self) -> float:
        return self._epoch + time.monotonic()


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, DeschedulerError) else repr(error)
