"""The API server's time. A laptop's clock may be minutes off, and may be stepped or suspended in mid-run."""

import threading
import time
from collections.abc import Callable

_TOLERANCE = 1.0  # seconds by which API servers and proxies may differ, without the time jumping between them


def _uptime() -> float:
    """Unlike `time.monotonic`, it counts a suspension. macOS has no CLOCK_BOOTTIME, but its CLOCK_MONOTONIC does so."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Clock:
    """Unix time, for whatever is written to the cluster or compared with its times. Several threads may share it.

    It starts from the local time, which is finer than a Date header, and keeps to that until a header contradicts it.
    """

    def __init__(self, uptime: Callable[[], float] = _uptime) -> None:
        self.uptime = uptime
        self._epoch = time.time() - uptime()
        self._steady = (float("-inf"), 0.0)  # the latest steady time, and the uptime then
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._epoch + self.uptime()

    def steady_now(self) -> float:
        """Never runs backwards. When the time is set back, it runs at half speed, so that timeouts still pass."""
        with self._lock:
            uptime, (latest, then) = self.uptime(), self._steady
            self._steady = max(self._epoch + uptime, latest + (uptime - then) / 2), uptime
            return self._steady[0]

    def correct(self, date: float, *, asked_at: float) -> None:
        """By an answer that has just come. Its Date was cut to whole seconds, some time after the uptime `asked_at`."""
        uptime = self.uptime()
        if not date - uptime - _TOLERANCE <= self._epoch <= date + 1 - asked_at + _TOLERANCE:
            self._epoch = date + 0.5 - uptime  # a slow server writes the header last
