"""Says how far each node is, whenever that changes."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from descheduler.planning.drains.command import NodeDrain
from descheduler.report.terminal import count, plain
from descheduler.service.live import LiveCluster

_LOOK_SECONDS, _REPEAT_SECONDS = 0.5, 15.0


class Progress:
    def __init__(self, live: LiveCluster, out: TextIO) -> None:
        self._live, self._out = live, out
        self._shown: dict[str, tuple[int, float]] = {}  # by node: its pods, and when that was said
        self._next_look = 0.0

    def show(self, strategy: NodeDrain, obstacles: Callable[[], dict[str, str]]) -> None:
        """`obstacles` says what keeps each pod that has no move under way, by its uid."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_SECONDS
        known = obstacles()
        for node, pods in self._live.pods_on(strategy.nodes).items():
            left = [(pod, waiting_for) for pod, waiting_for in pods if not strategy.ignores(pod)]
            shown, at = self._shown.get(node, (-1, 0))
            awaited = next((f"; {pod.key} waits for {what}" for pod, what in left if what), "")
            awaited = awaited or next(
                (f"; {pod.key} waits: {why}" for pod, _ in left if (why := known.get(pod.uid))), ""
            )
            if len(left) != shown or (awaited and now > at + _REPEAT_SECONDS):
                self._shown[node] = len(left), now
                with suppress(OSError):  # the terminal may have been closed, and the drain must still clear up
                    state = f"{count(len(left), 'pod')} left{awaited}" if left else "empty"
                    print(plain(f"{node}: {state}"), file=self._out, flush=True)
