"""What a cycle has done so far, and what earlier cycles have learnt. It outlives any one plan."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from descheduler.model.pod import Pod
from descheduler.planning.settings import Step
from descheduler.simulation.journal import Journal
from descheduler.simulation.pods import Workload


class Ledger:
    def __init__(self, backoff: Mapping[str, float] | None = None) -> None:
        self.backoff = backoff or {}  # workload: until when it is left alone
        self.counts: dict[tuple[Any, ...], int] = {}
        self.touched: dict[str, bool] = {}  # keys of the pods evicted, and of their replacements
        self.left: dict[Workload, tuple[str, ...]] = {}
        self.landed: dict[Workload, tuple[str, ...]] = {}
        self.closed: dict[str, bool] = {}  # nodes that are being emptied, or cleared for a Pending pod
        self.halted: dict[Workload, str] = {}
        self.moves_halted = ""
        self.memory: dict[Step, dict[str, Any]] = {}
        self.trail: list[tuple[Pod, str, str]] = []  # pod, from, to

    def fork(self) -> "Ledger":
        """A copy for a plan to write in. The strategies' memory stays shared."""
        twin = Ledger()
        twin.__dict__ = {name: value if name == "memory" else copy(value) for name, value in vars(self).items()}
        return twin

    def count(self, *key: object) -> int:
        return self.counts.get(key, 0)

    def charge(self, journal: Journal, pod: Pod, node: str, workload: Workload, step: Step | None = None) -> None:
        """Counts an eviction against every limit."""
        for key in (("total",), ("node", node), ("namespace", pod.namespace), ("workload", workload), (step, node)):
            journal.add(self.counts, key)
        journal.set(self.touched, pod.key, True)

    def leave(self, journal: Journal, workload: Workload, node: str) -> None:
        if node not in (left := self.left.get(workload, ())):
            journal.set(self.left, workload, (*left, node))

    def land(self, journal: Journal, pod: Pod, workload: Workload, source: str, node: str) -> None:
        if node not in (landed := self.landed.get(workload, ())):
            journal.set(self.landed, workload, (*landed, node))
        journal.add(self.counts, ("arrivals", node))
        journal.append(self.trail, (pod, source, node))
