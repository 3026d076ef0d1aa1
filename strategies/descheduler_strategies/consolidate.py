"""ConsolidateNodes: empties whole nodes, under any scheduler, so that an autoscaler can remove them."""

import numpy as np
from msgspec import field

from descheduler import Code, Context, Count, Duration, Indexes, Mask, Percent, Pod, Problems, Values
from descheduler_strategies.draining import DrainingStrategy

_ZONE = "topology.kubernetes.io/zone"


class ConsolidateNodes(DrainingStrategy, frozen=True, kw_only=True):
    target_thresholds: dict[str, Percent] = field(default_factory=dict)
    max_nodes_per_cycle: Count = 10
    min_nodes: Count = 1
    max_blast_radius: Percent = 100
    hold_emptied_for: Duration = Duration("15m")
    pool_label: str = ""
    keep_zones: bool = True

    def problems(self) -> Problems:
        yield from super().problems()
        for name, low in self.thresholds.items():
            if low > self.target_thresholds.get(name, 100):
                yield "thresholds", f"{name} ({low:g}) is above its target ({self.target_thresholds[name]:g})"

    def cautions(self) -> Problems:
        yield from super().cautions()
        if 0 < self.max_blast_radius <= 1:
            yield "maxBlastRadius", "is a percentage: write 30 or 30% for three tenths"

    def marks(self) -> dict[str, dict[str, float]]:
        return {"thresholds": self.thresholds, "targetThresholds": self.target_thresholds}

    def plan(self, ctx: Context) -> None:
        before = self._summary(ctx)
        for node, pods in self.candidates(ctx):
            if kept := self._kept(ctx, node):
                for pod in pods:
                    ctx.skip(pod, *kept)
            else:
                self.drain(ctx, node, pods, self.hold_emptied_for.seconds)
        after = self._summary(ctx)
        ctx.note(
            f"by requests, nodes in use go from {before[0]} to {after[0]}, "
            f"and the share lost with the fullest node from {before[1]:.0%} to {after[1]:.0%}"
        )

    def limits(self, ctx: Context) -> Values:
        def build() -> Values:
            cluster = ctx.cluster
            limits = cluster.allocatable.copy()
            for name, row in cluster.rows.items():
                limits[row] = np.round(limits[row] * self.target_thresholds.get(name, 100) / 100, 6)
                if name in ("cpu", "memory") and self.max_blast_radius < 100:
                    limits[row] = np.minimum(
                        limits[row], cluster.requested_of(name, True).sum() * self.max_blast_radius / 100
                    )
            return limits

        return ctx.cached("limits", build)

    def destinations(self, ctx: Context, pod: Pod) -> Mask:
        pools = self._numbered(ctx, by_zone=False)
        named = [row for name, row in ctx.cluster.rows.items() if name in self.target_thresholds]
        within = (ctx.cluster.requested[named] <= self.limits(ctx)[named]).all(0)
        mask: Mask = super().destinations(ctx, pod) & within & (pools == pools[ctx.cluster.home(pod)])
        return mask

    def _numbered(self, ctx: Context, *, by_zone: bool) -> Indexes:
        """Each node's pool, or pool and zone, as a number."""

        def build() -> Indexes:
            keys = [f"{node.pool(self.pool_label)}/{node.place(_ZONE) * by_zone}" for node in ctx.nodes]
            return np.unique(keys, return_inverse=True)[1]

        return ctx.cached(("pools", by_zone), build)

    def _kept(self, ctx: Context, node: int) -> tuple[Code, str, str] | None:
        in_use, zones = self.in_use(ctx) & ctx.scope, self._numbered(ctx, by_zone=True)
        if ctx.nodes[node].pinned:
            return Code.OPTED_OUT, "its node is marked for autoscalers to leave alone", "remove the node's annotation"
        if len(ctx.emptying) >= self.max_nodes_per_cycle:
            return Code.NODE_LIMIT, f"maxNodesPerCycle ({self.max_nodes_per_cycle}) is reached", "maxNodesPerCycle"
        if np.count_nonzero(in_use) <= self.min_nodes:
            return Code.NODE_LIMIT, f"minNodes ({self.min_nodes}) is reached", "minNodes"
        if self.keep_zones and np.count_nonzero(in_use & (zones == zones[node])) == 1:
            return Code.NODE_LIMIT, "its node is the last in use of its pool in its zone", "keepZones: false"
        return None

    def _summary(self, ctx: Context) -> tuple[int, float]:
        rows = [ctx.cluster.requested_of(name) for name in ("cpu", "memory")]
        return int(np.count_nonzero(self.in_use(ctx) & ctx.scope)), max(row.max() / max(row.sum(), 1) for row in rows)
