"""The thread that steps the executor."""

import gc
import threading
from types import SimpleNamespace

from descheduler.execution.io.loop import Loop


class WatchedExecutor:
    """Ends after three steps, and notes what is read of it without the lock."""

    def __init__(self, lock):
        self._lock, self.steps, self.unlocked = lock, 0, []

    def __getattr__(self, name):
        if not self._lock.locked():
            self.unlocked.append(name)
        return {"is_idle": False, "ended": self.steps == 3, "take": lambda *_: None, "step": self._step}[name]

    def _step(self, now):
        self.steps += 1
        return []


def test_the_executor_is_read_only_under_the_lock_also_while_a_plan_has_paused_the_collector(monkeypatch):
    monkeypatch.setattr(gc, "isenabled", lambda: False)
    lock = threading.Lock()
    executor = WatchedExecutor(lock)
    loop = Loop(executor, SimpleNamespace(stopping=str), builder=None, lock=lock, now=float)
    loop.start({})
    assert loop.join(60) and (executor.steps, executor.unlocked) == (3, [])
