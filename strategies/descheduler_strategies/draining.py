"""What HighNodeUtilization and ConsolidateNodes share: emptying underused nodes, each whole or not at all."""

from collections.abc import Iterator

import numpy as np

from descheduler import Code, Context, Mask, Pod, Rank, Refusal, Values
from descheduler_strategies.packing import Clearing, bulk_scale, size_of
from descheduler_strategies.utilization import Load, UtilizationStrategy


class DrainingStrategy(UtilizationStrategy, frozen=True, kw_only=True):
    tendency = "packs"

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        """Landing on an empty node that stays underused would only give this strategy a node to empty."""
        load = self.load(ctx)
        if rank > Rank.UTILIZATION or (adds := load.arriving(ctx, pod)) is None:
            return None
        ceilings = ctx.cached("under", lambda: load.ceilings(self.thresholds))
        wasteful: Mask = ctx.scope & ~self.in_use(ctx) & (load.used(ctx) + adds[:, None] <= ceilings).all(0)
        return wasteful

    def opinion(self, ctx: Context, pod: Pod) -> str:
        state = f"by requests its node is at {self.load(ctx).describe(ctx, ctx.cluster.home(pod))}"
        if self.stays(pod):
            return "it belongs to its node, and need not move"
        return (
            f"{state}, but is kept in this cycle" if pod.node in self.underused(ctx) else f"{state}, above thresholds"
        )

    def stays(self, pod: Pod) -> bool:
        """Whether a node counts as empty with this pod on it."""
        return pod.fixed

    def limits(self, ctx: Context) -> Values:
        """The most that a destination may end up holding."""
        return ctx.cluster.allocatable

    def destinations(self, ctx: Context, pod: Pod) -> Mask:
        size = size_of(ctx, pod)
        fits: Mask = np.logical_and.reduce((ctx.cluster.requested + size[:, None] <= self.limits(ctx))[size > 0])
        # A Pending pod that is merely expected on an empty node does not put that node in use: it may never bind.
        return (
            fits
            & self.in_use(ctx)
            & self.in_use(ctx, at_start=True)
            & ctx.nodes.open_to(ctx.cluster.replacement(pod).rules)
        )

    def load(self, ctx: Context) -> Load:
        return ctx.cached("load", lambda: Load(ctx, sorted(self.thresholds)))

    def underused(self, ctx: Context) -> set[str]:
        return ctx.once(
            "under", lambda: set(ctx.nodes.names_of(ctx.scope & self.load(ctx).within(ctx, self.thresholds, True)))
        )

    def in_use(self, ctx: Context, at_start: bool = False) -> Mask:
        def fixtures() -> Values:
            on_nodes = map(ctx.cluster.pods_on, range(len(ctx.nodes)))
            return np.array([sum(pod.active and self.stays(pod) for pod in pods) for pods in on_nodes], float)

        return ctx.cluster.requested_of("pods", at_start) > ctx.cached("fixtures", fixtures)

    def candidates(self, ctx: Context) -> Iterator[tuple[int, list[Pod]]]:
        """Underused nodes and the pods that would have to go, cheapest first: fewest pods, then least requested."""
        tenants = {
            node: [pod for pod in ctx.pods_on(node) if pod.active and not self.stays(pod)]
            for node in np.flatnonzero(ctx.nodes.named(self.underused(ctx)) & ctx.scope).tolist()
        }
        bulk = bulk_scale(ctx) @ ctx.cluster.requested
        for node in sorted(tenants, key=lambda node: (len(tenants[node]), bulk[node])):
            staying = int(ctx.cluster.requested_of("pods")[node]) - sum(
                p.active and self.stays(p) for p in ctx.pods_on(node)
            )
            # A node that is to receive a pod, a Pending one included, cannot be emptied in the same cycle.
            if 0 < staying == len(tenants[node]) and not ctx.received(node) and ctx.nodes.names[node] not in ctx.closed:
                yield node, tenants[node]

    def drain(self, ctx: Context, node: int, pods: list[Pod], hold: float = 0) -> bool:
        name = ctx.nodes.names[node]
        failure = next(((pod, refusal) for pod in pods if (refusal := self._obstacle(ctx, pod)) is not None), None)
        if failure is None:
            # Nodes that stay in any case fill up first, so that the other underused ones can still be emptied.
            doomed = ctx.cached("doomed", lambda: ctx.nodes.named(self.underused(ctx)))
            favoured = ~doomed | ctx.nodes.named(landing for _, _, landing in ctx.trail)
            free = np.minimum(self.limits(ctx) - ctx.cluster.requested, ctx.cluster.allocatable - ctx.cluster.held)
            purpose = f"empties {name} ({self.load(ctx).describe(ctx, node)} by requests)"
            failure = Clearing(
                node, pods, purpose, Rank.UTILIZATION, self.destinations, free, favoured, hold=hold
            ).attempt(ctx)
        if failure:
            blocker, refusal = failure
            for pod in pods:
                ctx.skip(pod, Code.INCOMPLETE, f"{name} cannot be emptied, since {blocker.key} stays", refusal.remedy)
            ctx.skip(blocker, refusal.code, refusal.detail, refusal.remedy)
        return failure is None

    def _obstacle(self, ctx: Context, pod: Pod) -> Refusal | None:
        if not self.evictable(pod):
            return Refusal(Code.PROTECTED, "evictableNamespaces leaves it out", "evictableNamespaces")
        refusal = ctx.obstacle(pod, Rank.UTILIZATION)
        if refusal is None and np.count_nonzero(mask := self.destinations(ctx, pod)) <= mask[ctx.cluster.home(pod)]:
            return Refusal(Code.NO_FIT, "no other node in use can take it")
        return refusal
