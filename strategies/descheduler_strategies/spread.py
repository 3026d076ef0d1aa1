"""RemovePodsViolatingTopologySpreadConstraint: evens out skewed domains with the fewest moves."""

from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from descheduler import Context, Indexes, Mask, Pod, Rank, ScopedStrategy, SelectorIndex, Spread, Values


class _Constraint(NamedTuple):
    """One spread constraint, over the nodes that it counts for the pods that hold it."""

    namespace: str
    spread: Spread
    domain: Indexes  # of each node, numbered over the eligible ones; `size` for a node that is not counted
    size: int

    def places(self, ctx: Context) -> Indexes:
        return ctx.cluster.where[ctx.spread_members(self.namespace, self.spread)]

    def counts(self, ctx: Context) -> Indexes:
        """Not to be changed in place."""
        return ctx.until_moved(
            ("counts", id(self)), lambda: np.bincount(self.domain.take(self.places(ctx)), minlength=self.size + 1)[:-1]
        )

    @property
    def from_zero(self) -> bool:
        return self.size < self.spread.min_domains

    def skews(self, ctx: Context) -> Indexes:
        counts = self.counts(ctx)
        skews: Indexes = counts if self.from_zero else counts - counts[counts.argmin()]
        return skews


class _Known:
    """The constraints of the cluster's first `pods_seen` pods."""

    def __init__(self) -> None:
        self.pods_seen = 0
        self.constraints: list[_Constraint] = []
        self.index: SelectorIndex[_Constraint] = SelectorIndex()
        self.keys: set[tuple[str, Spread, int]] = set()
        self.topologies: dict[tuple[str, bytes], tuple[Indexes, int]] = {}


class RemovePodsViolatingTopologySpreadConstraint(ScopedStrategy, frozen=True, kw_only=True):
    point = "balance"

    constraints: tuple[Literal["DoNotSchedule", "ScheduleAnyway"], ...] = ()
    topology_balance_node_fit: bool = True

    def plan(self, ctx: Context) -> None:
        # Coarse keys come first: a move between zones can mend a crowded host too, but seldom the reverse.
        for constraint in sorted(self._known(ctx)[0], key=lambda c: (not c.spread.hard, c.size)):
            self._even_out(ctx, constraint)

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        worse, counting = None, self._counting(ctx, pod)
        for hard in (True, False) if rank <= Rank.SOFT else (True,):
            if changes := [_change(ctx, pod, each) for each in counting if each.spread.hard == hard]:
                here = sum(changes[1:], changes[0]) > 0
                worse = here if worse is None else worse | here
        return worse

    def opinion(self, ctx: Context, pod: Pod) -> str:
        found = sorted(self._counting(ctx, pod), key=lambda constraint: not constraint.spread.hard)
        skews = [f"{c.spread.key} has skew {c.skews(ctx).max()} of {c.spread.max_skew}" for c in found]
        return ", ".join(skews) or "no constraint of the enabled kinds counts it"

    def _known(self, ctx: Context) -> tuple[list[_Constraint], SelectorIndex[_Constraint]]:
        known = ctx.cached("constraints", _Known)
        if known.pods_seen < len(ctx.cluster.pods):  # a live run adds pods, which may bring new constraints
            self._collect(ctx, known)
        return known.constraints, known.index

    def _collect(self, ctx: Context, known: _Known) -> None:
        kinds = {kind == "DoNotSchedule" for kind in self.constraints} or {True}
        topologies, last = known.topologies, None
        for pod in ctx.cluster.pods[known.pods_seen :]:
            if (last and _alike(pod, last)) or not pod.active:
                continue
            last = pod
            for spread in ctx.spread_of(pod):
                if spread.hard not in kinds or spread.selector is None or not self.covers(pod):
                    continue
                counted = ctx.spread_nodes(pod, spread)
                topology = (spread.key, counted.tobytes())
                if topology not in topologies:
                    values, numbers = np.unique(ctx.nodes.domains(spread.key).ids[counted], return_inverse=True)
                    domain = np.full(len(counted) + 1, len(values))
                    domain[:-1][counted] = numbers
                    topologies[topology] = domain, len(values)
                constraint = _Constraint(pod.namespace, spread, *topologies[topology])
                key = (pod.namespace, spread, id(constraint.domain))
                if constraint.size and key not in known.keys:
                    known.keys.add(key)
                    known.constraints.append(constraint)
                    known.index.add(pod.namespace, spread.selector, constraint)
        known.pods_seen = len(ctx.cluster.pods)

    def _counting(self, ctx: Context, pod: Pod) -> list[_Constraint]:
        matching = self._known(ctx)[1].matching(pod.namespace, pod.labels)
        return [c for c in matching if c.spread.selector and c.spread.selector.requirements]

    def _even_out(self, ctx: Context, constraint: _Constraint) -> None:
        spread, cluster = constraint.spread, ctx.cluster
        if constraint.skews(ctx).max() <= spread.max_skew:
            return
        queues: dict[int, list[Pod]] = {}
        members = [cluster.pods[slot] for slot in ctx.spread_members(constraint.namespace, spread).tolist()]
        orders = {pod: ctx.leaving_order(pod) for pod in members}
        # Pods that differ only in name are equally important.
        grades = {key: grade for grade, key in enumerate(sorted({order[0] for order in orders.values()}))}

        def next_grade(queue: list[Pod]) -> float:
            return grades[orders[queue[-1]][0]] if queue else np.inf

        for pod in sorted(members, key=orders.__getitem__, reverse=True):
            node = cluster.home(pod)
            counted = cluster.where.item(pod.slot) == node and constraint.domain.item(node) < constraint.size
            if counted and ctx.scope.item(node) and self.covers(pod):
                queues.setdefault(node, []).append(pod)
        nodes = np.array(sorted(queues), np.intp)
        importance = np.array([next_grade(queues[node]) for node in nodes.tolist()], float)
        goal = partial(self._better_nodes, spread.hard)
        rank = Rank.HARD if spread.hard and not _may_pass(ctx, constraint) else Rank.SOFT

        def gives_up_a_pod(pick: int) -> bool:
            """Tries the node's least important pods. A refusal changes nothing, so the next needs no new choice."""
            queue, grade, moved = queues[nodes.item(pick)], importance.item(pick), False
            reason = f"skew {skews[pick]} over {spread.key}, where {spread.max_skew} is allowed"
            while not moved and next_grade(queue) == grade:
                moved = bool(ctx.move(queue.pop(), reason, onto=goal, rank=rank, check=self.topology_balance_node_fit))
            importance[pick] = next_grade(queue)
            return moved

        skews, crowds = _pressure(ctx, constraint, nodes)
        while len(open_ := ((skews > spread.max_skew) & (importance < np.inf)).nonzero()[0]):
            # The fullest domain gives up its least important pod, from its most crowded node.
            picks = open_[_least(-skews[open_], importance[open_], -crowds[open_])]
            if any(map(gives_up_a_pod, picks.tolist())):
                skews, crowds = _pressure(ctx, constraint, nodes)

    def _better_nodes(self, hard: bool, ctx: Context, pod: Pod) -> Mask:
        if not (ctx.checked and self.topology_balance_node_fit):
            return self._likely_nodes(hard, ctx, pod)
        key = ("better", hard, pod.namespace, tuple(pod.labels.items()), pod.node)
        return ctx.until_moved(key, lambda: self._total_change(hard, ctx, pod) < 0)

    def _total_change(self, hard: bool, ctx: Context, pod: Pod) -> Indexes:
        """All constraints of one kind that count the pod are judged together."""
        # Leaving a count mends nothing. It is no obstacle either: a pinned sibling's count may span one zone.
        counting = [constraint for constraint in self._counting(ctx, pod) if constraint.spread.hard == hard]
        changes = [_change(ctx, pod, constraint, leaving_mends=False) for constraint in counting]
        return sum(changes[1:], changes[0]) if changes else np.zeros(len(ctx.nodes), np.intp)

    def _likely_nodes(self, hard: bool, ctx: Context, pod: Pod) -> Mask:
        """With no forecast, assume that the scheduler does its best."""
        total = self._total_change(hard, ctx, pod)
        better: Mask = total < 0
        if not ctx.checked and self.topology_balance_node_fit:
            better &= ctx.fits_plainly(pod)
        if better.any():
            better &= total == total[better].min()
        return better


def _may_pass(ctx: Context, constraint: _Constraint) -> bool:
    """Under nodeTaintsPolicy: Honor, the pods on a node are not counted while it has a taint that goes by itself."""
    passing = ctx.cached("passing taints", lambda: ctx.nodes.tainted(lambda taint: taint.pressure or taint.startup) > 0)
    uncounted = np.flatnonzero(passing & (constraint.domain[:-1] == constraint.size))
    return bool(len(uncounted) and np.isin(constraint.places(ctx), uncounted).any())


def _alike(pod: Pod, other: Pod) -> bool:
    return pod.shape is other.shape and pod.labels is other.labels and pod.namespace == other.namespace


def _pressure(ctx: Context, constraint: _Constraint, nodes: Indexes) -> tuple[Indexes, Indexes]:
    """For each of those nodes: the skew of its domain, and how many of the constraint's pods it holds."""
    crowds = np.bincount(constraint.places(ctx), minlength=len(ctx.nodes))
    return constraint.skews(ctx)[constraint.domain[nodes]], crowds[nodes]


def _least(*keys: Indexes | Values) -> Indexes:
    """The positions that would sort first by those keys, the weightiest first."""
    tied = np.arange(len(keys[0]))
    for key in keys:
        values = key[tied]
        tied = tied[values == values[values.argmin()]]
    return tied


def _change(ctx: Context, pod: Pod, constraint: _Constraint, *, leaving_mends: bool = True) -> Indexes:
    """For each node, how landing the pod there changes the constraint's misfit."""
    home = constraint.domain.item(ctx.cluster.home(pod))
    leaves = constraint.counts(ctx).item(home) if home < constraint.size else None
    # Domains that are equally full give the same answer, but for themselves.
    by_domain = ctx.until_moved(
        ("change", id(constraint), leaves, leaving_mends),
        lambda: _change_by_domain(constraint, constraint.counts(ctx), leaves, leaving_mends=leaving_mends),
    ).copy()
    if leaves is not None:
        by_domain[home] = 0
    return by_domain.take(constraint.domain[:-1])


def _change_by_domain(constraint: _Constraint, counts: Indexes, leaves: int | None, *, leaving_mends: bool) -> Indexes:
    """For a pod that leaves a domain of that size. The last entry is for the nodes that are not counted."""
    histogram = np.bincount(counts)
    if leaves is not None:
        histogram[leaves] -= 1
        histogram[leaves - 1] += 1
    sizes = histogram.nonzero()[0]
    changes, outside = _changes(
        tuple(sizes.tolist()),
        tuple(histogram[sizes].tolist()),
        leaves,
        constraint.spread.max_skew,
        constraint.from_zero,
    )
    histogram[sizes] = changes
    return np.concatenate((histogram.take(counts), [outside if leaving_mends else max(outside, 0)]))


@lru_cache(4096)
def _changes(
    sizes: tuple[int, ...], domains: tuple[int, ...], leaves: int | None, skew: int, from_zero: bool
) -> tuple[tuple[int, ...], int]:
    """Misfit is how many pods lie outside the best band of width `skew`; it is 0 exactly when the constraint holds.

    Without the pod, `domains[i]` domains hold `sizes[i]` pods each. Returns the change if it joins one of each size,
    and if it joins none.
    """
    size = np.array(sizes)
    floors = np.zeros(1, int) if from_zero else np.concatenate((size, size + 1, size - skew, size + 1 - skew))

    def misfit(counts: Indexes) -> Indexes:
        result: Indexes = np.maximum(floors[:, None] - counts, 0) + np.maximum(counts - floors[:, None] - skew, 0)
        return result

    without = misfit(size) @ domains
    joined = (without[:, None] + misfit(size + 1) - misfit(size)).min(0)
    before = without.min() if leaves is None else joined[sizes.index(leaves - 1)]
    return tuple((joined - before).tolist()), int(without.min() - before)
