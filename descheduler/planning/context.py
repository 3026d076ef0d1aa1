"""What a strategy gets: a view of the simulated cluster, and the gate to put requests to."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from descheduler.model.pod import Pod, Spread
from descheduler.planning.plan import Code, Goal, Group, Refusal, Request, Skip, Verdict
from descheduler.planning.settings import Step
from descheduler.planning.strategy import Rank
from descheduler.simulation import filters, volumes
from descheduler.simulation.attempt import Attempt, default_spread, spread_members, spread_nodes
from descheduler.simulation.journal import Transaction
from descheduler.simulation.nodes import Indexes, Mask

if TYPE_CHECKING:
    from descheduler.planning.gate import Gate

T = TypeVar("T")
_FILTER_SETS = {"all": filters.ALL, "node": filters.IGNORE_PODS, "rules": filters.ALL - {"NodeResourcesFit"}}


class Context:
    def __init__(self, gate: "Gate", step: Step) -> None:
        self._gate, self._step = gate, step
        self._group: Group | None = None
        self.cluster = gate.cluster
        self.nodes = gate.cluster.nodes
        self.scope = gate.scope  # the Ready nodes that the policy's nodeSelector admits
        self.now = gate.now
        self.checked = gate.settings.placement.check == "Enforce"
        self.steering = self.checked and gate.settings.placement.steer

    def pods(self) -> Iterator[Pod]:
        """The pods on the nodes in scope, node by node, without those that are terminating or already planned."""
        for node in np.flatnonzero(self.scope).tolist():
            yield from self.pods_on(node)

    def pods_on(self, node: int) -> list[Pod]:
        planned = self._gate.planned
        return [pod for pod in self.cluster.pods_on(node) if not pod.terminating and pod.slot not in planned]

    def move(self, pod: Pod, reason: str, *, onto: Goal = None, rank: Rank = Rank.SOFT, check: bool = True) -> Verdict:
        """Evict the pod if its replacement is predicted on a node in `onto`, by default any other.

        `onto` is node names, or a function of a context and the pod that returns a mask. The function is called again
        on the live cluster just before the eviction, so it should return no node once the fault is gone.
        """
        onto = onto if onto is None or callable(onto) else (onto,) if isinstance(onto, str) else tuple(onto)
        return self._gate.submit(Request(self._step, pod, reason, rank, onto, check, self._group))

    def remove(self, pod: Pod, reason: str, *, when: "Callable[[Context, Pod], bool] | None" = None) -> Verdict:
        """Evict the pod wherever its replacement goes, provided that a Ready pod's has somewhere to go.

        `when` is asked again just before the eviction, for a fault that can pass by itself.
        """
        return self._gate.submit(Request(self._step, pod, reason, group=self._group, when=when))

    def obstacle(self, pod: Pod, rank: Rank = Rank.SOFT) -> Refusal | None:
        """What would refuse a move of the pod, placement aside. Records nothing."""
        return self._gate.obstacle(Request(self._step, pod, "", rank))

    @contextmanager
    def group(
        self, purpose: str, node: int, *, beneficiary: Pod | None = None, hold: float = 0
    ) -> Iterator[Transaction]:
        """Moves that empty `node`, or make room on it. All are undone unless the transaction's `keep` is called."""
        gate, name = self._gate, self.nodes.names[node]
        with self.cluster.journal.trial() as transaction:
            self._group = Group(purpose, name, beneficiary, hold)
            self.cluster.journal.set(gate.ledger.closed, name, beneficiary is None)
            try:
                yield transaction
            finally:
                self._group = None
            if transaction.kept and beneficiary:
                self.cluster.bind(beneficiary, node)

    def skip(self, pod: Pod, code: Code, detail: str, remedy: str = "") -> None:
        """Report a pod that the strategy itself holds back."""
        self._gate.skipped[pod.slot, self._step] = Skip(pod, self._step, Refusal(code, detail, remedy))

    def warn(self, message: str) -> None:
        self._gate.warnings[f"{self._step.name}: {message}"] = None

    def note(self, message: str) -> None:
        self._gate.notes[f"{self._step.name}: {message}"] = None

    def fits(self, pod: Pod, *, only: str = "all", settled: bool = False) -> Mask:
        """The nodes that pass the scheduler's filters for the pod, or for its replacement.

        `only` may be "node", for the filters that ignore other pods, or "rules", for all but resources. With
        `settled`, terminating pods have gone.
        """
        return filters.feasible(self._attempt(pod, settled), _FILTER_SETS[only])

    def rejections(self, pod: Pod, *, only: str = "all") -> dict[str, Mask]:
        """The nodes that fail those filters, by reason."""
        return filters.rejections(filters.checks(self._attempt(pod, True), _FILTER_SETS[only]), self.nodes.all)

    def fits_plainly(self, pod: Pod) -> Mask:
        """The Go descheduler's nodeFit, which reserves nothing."""
        return self._gate.placer.plain_fit(pod)

    def unjudgeable(self, pod: Pod) -> str | None:
        return None if self._gate.settings.placement.allow_unknown else volumes.unjudgeable(self.cluster.snapshot, pod)

    def spread_of(self, pod: Pod) -> tuple[Spread, ...]:
        """Its own constraints, or else the defaultConstraints of its scheduler."""
        profile = self._gate.schedulers[pod.shape.scheduler]
        return pod.shape.spread or (default_spread(self.cluster, pod, profile) if profile.default_spread else ())

    def spread_members(self, namespace: str, spread: Spread) -> Indexes:
        """Slots of the pods that a constraint counts."""
        return spread_members(self.cluster, namespace, spread)

    def spread_nodes(self, pod: Pod, spread: Spread) -> Mask:
        """The nodes that one of the pod's constraints counts."""
        keys = [each.key for each in self.spread_of(pod) if each.hard == spread.hard]
        return spread_nodes(self.cluster, spread, pod.shape.rules, keys)

    def evicted_from(self, node: int) -> int:
        """By this strategy, in this cycle."""
        return self._gate.ledger.count(self._step, self.nodes.names[node])

    def received(self, node: int) -> int:
        """Replacements that moves have put there in this cycle."""
        return self._gate.ledger.count("arrivals", self.nodes.names[node])

    @property
    def closed(self) -> dict[str, bool]:
        """Nodes that take no more pods in this cycle: True if being emptied, False if kept for a Pending pod."""
        return self._gate.ledger.closed

    @property
    def trail(self) -> list[tuple[Pod, str, str]]:
        """This cycle's moves so far: pod, from, to."""
        return self._gate.ledger.trail

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keeps a value until the nodes change. For what moves do not affect."""
        return self.cluster.cached((self._step, key), build)

    def once(self, key: str, build: Callable[[], T]) -> T:
        """Keeps a value for the whole cycle, over any new plan. It should hold node names, not indexes."""
        memory = self._gate.ledger.memory.setdefault(self._step, {})
        if key not in memory:
            memory[key] = build()
        found: T = memory[key]
        return found

    def _attempt(self, pod: Pod, settled: bool) -> Attempt:
        return Attempt(self.cluster, pod, self._gate.schedulers[pod.shape.scheduler], others=not settled)
