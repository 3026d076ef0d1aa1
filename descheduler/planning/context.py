"""What a strategy gets: a view of the simulated cluster, and the move checker to put requests to."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from sys import intern
from typing import TypeVar

import numpy as np

from descheduler.model.pod import Pod, Spread, eviction_order
from descheduler.planning.checker import MoveChecker
from descheduler.planning.counts import Relocation, StepOnNode
from descheduler.planning.disruptions import Emptying, Group, Move, Origin, Rank, Removal, Room
from descheduler.planning.placement.node_fit import plain_fit
from descheduler.planning.placement.preferences import keeping_preferences
from descheduler.planning.plan import Skip, Verdict
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.rules.autoscalers import against_emptying
from descheduler.planning.rules.lasting_load import doubt_about_load
from descheduler.planning.workloads.costs import Cost
from descheduler.planning.workloads.endpoints import endpoints_of
from descheduler.simulation.cluster.journal import Transaction
from descheduler.simulation.cluster.load import Load
from descheduler.simulation.cluster.nodes import Indexes, Mask
from descheduler.simulation.scheduler import filters
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.prefilter import default_spread, spread_members
from descheduler.simulation.scheduler.unknowns import unjudgeable

T = TypeVar("T")
Goal = Callable[["Context", Pod], Mask] | Iterable[str] | None
_FILTER_SETS = {"all": filters.ALL, "node": filters.IGNORE_PODS, "rules": filters.ALL - {"NodeResourcesFit"}}


class Context:
    """One strategy's view of one round of planning. It is all that a plugin can see or do."""

    def __init__(self, checker: MoveChecker, step: Origin) -> None:
        self._checker, self._planning, self._step = checker, checker.planning, step
        self._group: Group | None = None
        placement = checker.planning.settings.placement
        self.cluster = checker.planning.cluster
        self.nodes = self.cluster.nodes
        self.scope = checker.planning.scope  # the Ready nodes that the policy's nodeSelector admits
        self.now = checker.planning.now
        self.checked = placement.checked
        self.steering = placement.checked and placement.steer
        self.directing = placement.checked and placement.direct
        self.prices = checker.planning.settings.prices

    def pods(self) -> Iterator[Pod]:
        """The pods on the nodes in scope, node by node, without those that are terminating or already planned."""
        for node in np.flatnonzero(self.scope).tolist():
            yield from self.pods_on(node)

    def pods_on(self, node: int) -> list[Pod]:
        planned = self._planning.planned
        return [
            pod
            for pod in self.cluster.pods_on(node)
            if not (pod.terminating or pod.slot in planned or (pod.annotations and pod.released))
        ]

    def stranded_pods(self) -> list[Pod]:
        """The pods that `pods` leaves out and `remove` takes: unready on a node that is not Ready, or never bound."""
        planning, cluster = self._planning, self.cluster
        places = (*np.flatnonzero(planning.selected & ~self.nodes.ready).tolist(), cluster.nowhere)
        found = (pod for node in places for pod in self.pods_on(node) if planning.is_stranded(pod))
        return list(dict.fromkeys(found))

    def move(
        self,
        pod: Pod,
        reason: str,
        *,
        onto: Goal = None,
        rank: Rank = Rank.SOFT,
        check: bool = True,
        within_targets: bool = False,
        for_load: bool = False,
    ) -> Verdict:
        """Evict the pod if its replacement is predicted on a node in `onto`, by default any other.

        `onto` is node names, or a function of a context and the pod that returns a mask. The function is called again
        on the live cluster just before the eviction, so it should return no node once the fault is gone.
        """
        onto = onto if onto is None or callable(onto) else (onto,) if isinstance(onto, str) else tuple(onto)
        reason = intern(str(reason))  # thousands of moves give the same few
        move = Move(
            step=self._step,
            pod=pod,
            reason=reason,
            rank=rank,
            onto=onto,
            check=check,
            within_targets=within_targets,
            for_load=for_load,
            group=self._group,
        )
        return self._checker.submit(move)

    def remove(self, pod: Pod, reason: str, *, when: "Callable[[Context, Pod], bool] | None" = None) -> Verdict:
        """Evict the pod wherever its replacement goes, provided that a Ready pod's has somewhere to go.

        `when` is asked again just before the eviction, for a fault that can pass by itself.
        """
        return self._checker.submit(Removal(step=self._step, pod=pod, reason=reason, when=when, group=self._group))

    def obstacle(self, pod: Pod, rank: Rank = Rank.SOFT) -> Refusal | None:
        """What would refuse a move of the pod, placement aside. Records nothing."""
        return self._checker.obstacle(Move(step=self._step, pod=pod, reason="", rank=rank))

    def cost(self, pod: Pod) -> Cost:
        """What moving the pod costs its workload, given that the policy may let it surge."""
        return self._checker.cost(pod)

    def order(self, pod: Pod) -> tuple[bool, int, Cost, int, bool, str, str]:
        """Sort key for pods that mend a fault equally: `eviction_order`, with the cost between priority and QoS."""
        return *self.importance(pod)[:-1], pod.namespace, pod.name

    def importance(self, pod: Pod) -> tuple[bool, int, Cost, int, bool, int]:
        """`order`, with pod-deletion-cost in place of namespace and name. It is equal for pods that tie."""
        has_priority, priority, qos, unwilling, _, _ = eviction_order(pod)
        return has_priority, priority, self._checker.cost(pod), qos, unwilling, pod.deletion_cost

    def leaving_order(self, pod: Pod) -> tuple[tuple[bool, int, Cost, int, bool, int], str, str]:
        """The sort key of the built-in strategies: `importance`, then namespace and name."""
        return self.importance(pod), pod.namespace, pod.name

    def keeps_wishes(self, pod: Pod) -> Mask:
        """The nodes that are no worse than its own for its soft spread, preferred affinities and soft taints."""
        return keeping_preferences(self._planning, pod)

    @contextmanager
    def group(
        self, purpose: str, node: int, *, beneficiary: Pod | None = None, hold: float = 0
    ) -> Iterator[Transaction]:
        """Moves that empty `node`, or make room on it. All are undone unless the transaction's `keep` is called."""
        name = self.nodes.names[node]
        with self.cluster.journal.trial() as transaction:
            self._group = Room(purpose, name, beneficiary) if beneficiary else Emptying(purpose, name, hold)
            self._planning.cycle.close(self.cluster.journal, self._group)
            try:
                yield transaction
            finally:
                self._group = None
            if transaction.kept and beneficiary:
                self.cluster.bind(beneficiary, node)

    def skip(self, pod: Pod, code: Code, detail: str, remedy: str = "") -> None:
        """Report a pod that the strategy itself holds back."""
        self._planning.skipped[pod.slot, self._step] = Skip(pod, self._step, Refusal(code, detail, remedy))

    def warn(self, message: str) -> None:
        self._planning.warnings[f"{self._step.name}: {message}"] = None

    def note(self, message: str) -> None:
        self._planning.notes[f"{self._step.name}: {message}"] = None

    def fits(self, pod: Pod, *, only: str = "all", settled: bool = False) -> Mask:
        """The nodes that pass the scheduler's filters for the pod, or for its replacement.

        `only` may be "node", for the filters that ignore other pods, or "rules", for all but resources. With
        `settled`, terminating pods have gone.
        """
        return filters.feasible(self._attempt(pod, settled=settled), _FILTER_SETS[only])

    def rejections(self, pod: Pod, *, only: str = "all") -> dict[str, Mask]:
        """The nodes that fail those filters, by reason."""
        return filters.rejections(filters.checks(self._attempt(pod, settled=True), _FILTER_SETS[only]), self.nodes.all)

    def fits_plainly(self, pod: Pod) -> Mask:
        """The Go descheduler's nodeFit, which reserves nothing."""
        return plain_fit(self.cluster, pod)

    def unjudgeable(self, pod: Pod) -> str | None:
        return None if self._planning.settings.placement.allow_unknown else unjudgeable(self.cluster, pod)

    def spread_of(self, pod: Pod) -> tuple[Spread, ...]:
        """Its own constraints, or else the defaultConstraints of its scheduler."""
        profile = self._planning.schedulers[pod.shape.scheduler]
        return pod.shape.spread or (default_spread(self.cluster, pod, profile) if profile.default_spread else ())

    def spread_members(self, namespace: str, spread: Spread) -> Indexes:
        """Slots of the pods that a constraint counts."""
        return spread_members(self.cluster, namespace, spread)

    def spread_nodes(self, pod: Pod, spread: Spread) -> Mask:
        """The nodes that one of the pod's constraints counts."""
        keys = tuple(each.key for each in self.spread_of(pod) if each.hard == spread.hard)
        return self.nodes.counting(spread, pod.shape.rules, keys)

    def is_endpoint(self, pod: Pod) -> bool:
        """Whether a Service sends it requests."""
        return bool(endpoints_of(self.cluster, pod))

    @property
    def load(self) -> Load | None:
        """Use as the metrics API has measured it, shifted by the moves since. None without any current reading."""
        return self._planning.load

    def doubt_about_load(self, node: int, resource: str, *, must_remember: bool) -> Refusal | None:
        """Says that the node's reading is too high, and asks why that is not yet enough to act on."""
        return doubt_about_load(self._planning, node, resource, profile=self._step.profile, must_remember=must_remember)

    def left_to_autoscaler(self, node: int) -> Refusal | None:
        """Why emptying the node would be in an autoscaler's way, or would not make it go."""
        return against_emptying(self._planning, node)

    def evicted_from(self, node: int) -> int:
        """By this strategy, in this cycle and in those that share its limits."""
        return self._planning.cycle.evicted_by_step.get(StepOnNode(self._step, self.nodes.names[node]), 0)

    def received(self, node: int) -> int:
        """Replacements that moves have put there in this cycle."""
        return self._planning.cycle.arrivals.get(self.nodes.names[node], 0)

    @property
    def closed(self) -> Collection[str]:
        """The nodes that take no more pods in this cycle: they are being emptied, or kept for a Pending pod."""
        return self._planning.cycle.closed.keys()

    @property
    def emptying(self) -> Collection[str]:
        """Those of them that are being emptied."""
        return self._planning.cycle.emptying

    @property
    def drain_count(self) -> int:
        """How many nodes are being emptied, with those that were begun by the cycles that share this one's limits."""
        return len(self._planning.cycle.begun_drains.union(self.emptying))

    @property
    def trail(self) -> Sequence[Relocation]:
        """This cycle's moves so far: pod, from, to."""
        return self._planning.cycle.trail

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keeps a value until the nodes change. For what moves do not affect; a live run adds pods meanwhile."""
        return self.cluster.cached((self._step, key), build)

    def until_moved(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keeps a value until any pod changes its place. It serves a run of moves that are refused."""
        return self.cluster.until_moved((self, key), build)

    def once(self, key: str, build: Callable[[], T]) -> T:
        """Keeps a value for the whole cycle, over any new plan. It should hold node names, not indexes."""
        memory = self._planning.cycle.memory.setdefault(self._step, {})
        if key not in memory:
            memory[key] = build()
        found: T = memory[key]
        return found

    def _attempt(self, pod: Pod, *, settled: bool) -> SchedulingCycle:
        return SchedulingCycle(self.cluster, pod, self._planning.schedulers[pod.shape.scheduler], others=not settled)
