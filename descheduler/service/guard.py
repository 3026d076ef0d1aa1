"""Puts the webhook's questions to the guard, and reads a node where the watch may lag behind its cordon."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from descheduler.errors import ClusterError
from descheduler.kube.lookups import read_node
from descheduler.planning.config.drains import Drains
from descheduler.planning.drains.guard import is_worth_holding
from descheduler.service.cycle import Cycles

# Anyone who reaches the port can ask, so the reads that they cause are few.
_READS_A_SECOND, _BURST = 2, 20
_FRESH_SECONDS = 0.25


class GuardCalls:
    """Several threads call it at once."""

    def __init__(self, cycles: Cycles, drains: Callable[[], Drains]) -> None:
        self._cycles, self._drains = cycles, drains
        self._read: dict[str, tuple[float, bool]] = {}  # by node: when, and whether it was being drained
        self._known: set[str] = set()  # the keys of the pods that the guard has to do with
        self._spent_until = 0.0
        self._reading = threading.Lock()

    def repeats(self, asked: list[str]) -> dict[str, tuple[str, str, float]]:
        """The next table for the webhook's process, which has refused the pods `asked` from the last one."""
        if (live := self._cycles.live) is None or not self._drains().guard:
            return {}
        repeats, self._known = live.exchange_holds(asked)
        return repeats

    def answer(self, namespace: str, name: str, uid: str, grace_seconds: int | None) -> tuple[int, str] | None:
        """None while the guard has yet to read the cluster."""
        if not self._drains().guard:
            return 0, ""
        if (live := self._cycles.live) is None or not live.is_awake:
            return None
        pod, node = live.look_up(namespace, name)
        is_open = pod and node and pod.key not in self._known and not self._drains().is_draining(node)
        if pod and is_open and not (is_worth_holding(pod) and self._is_draining(pod.node)):
            return 0, ""  # most evictions are of this kind, and must not wait for the executor's lock
        answer = live.answer_eviction(namespace, name, uid, grace_seconds)
        if answer.unseen_node and self._is_draining(answer.unseen_node):
            answer = live.answer_eviction(namespace, name, uid, grace_seconds, node_was_read=True)
        return answer.code, answer.message

    def _is_draining(self, name: str) -> bool:
        with self._reading:
            return self._read_unless_fresh(name)

    def _read_unless_fresh(self, name: str) -> bool:
        now = time.monotonic()
        self._read = {node: each for node, each in self._read.items() if now < each[0] + _FRESH_SECONDS}
        if name not in self._read and self._spent_until < now + _BURST / _READS_A_SECOND:
            self._spent_until, node = max(self._spent_until, now) + 1 / _READS_A_SECOND, None
            with suppress(ClusterError):
                node = read_node(self._cycles.source.client, name)
            self._read[name] = time.monotonic(), node is not None and self._drains().is_draining(node)
        return name in self._read and self._read[name][1]
