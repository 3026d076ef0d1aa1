"""Runs requests side by side, so that a slow one holds up only those that must come after it."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial

from descheduler.supervisor import Supervisor

Job = Callable[[], object]


class Writers:
    """Jobs with the same key run in order, on a thread that lives while there are any. The executor bounds the keys."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._queues: dict[Hashable, deque[Job]] = {}
        self._progress = threading.Condition()

    def submit(self, key: Hashable, job: Job, *, most_waiting: float = float("inf")) -> None:
        with self._progress:
            if key not in self._queues:
                self._queues[key] = deque([job])
                self._supervisor.start("writer", partial(self._work, key))
            elif len(self._queues[key]) < most_waiting:
                self._queues[key].append(job)

    def wait(self, *, key: Hashable = None, patience: float) -> bool:
        """Until the jobs of one key, or of all, are done. False if none has ended for `patience` seconds."""
        with self._progress:
            while self._queues if key is None else key in self._queues:
                if not self._progress.wait(patience):
                    return False
        return True

    def _work(self, key: Hashable) -> None:
        queue = self._queues[key]
        while True:
            self._supervisor.run(queue[0])  # after a fault, the jobs that clear up must still run
            with self._progress:
                queue.popleft()
                self._progress.notify_all()
                if not queue:
                    del self._queues[key]
                    return
