"""ConsolidateNodes: empties whole nodes, under any scheduler, so that an autoscaler can remove them."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec import field
from msgspec.structs import replace

from descheduler import Code, Context, Count, Duration, Indexes, Mask, Packing, Percent, Pod, Problems, Refusal, Values
from descheduler_strategies.draining import DrainingStrategy
from descheduler_strategies.layout import (
    Guide,
    Tenants,
    emptying,
    packing_of,
    prices_of,
    room_within,
    sizes_of,
    stranding_of,
)

_ZONE = "topology.kubernetes.io/zone"
_MOST_PACKINGS = 8  # of one batch of nodes; each new one allows for the drains that the gate has refused
_PODS_FOR_EACH_DRAIN = 400  # in a batch: enough choice, without judging every pod of a large cluster
_MOST_CHOICES = 50_000_000  # a batch's pods times all nodes, a byte each
_FEW_PODS = 300
_FOR_WANT_OF_A_PLACE = (Code.NO_FIT, Code.NO_BETTER_NODE)


class ConsolidateNodes(DrainingStrategy, frozen=True, kw_only=True):
    """Decides which nodes to keep, and packs the pods of the other underused nodes onto them."""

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
        if not ctx.scope.any():
            return
        before = self._summary(ctx)
        self._warn_of_missing_prices(ctx)
        self.finish_drains(ctx)
        for batch in self._batches(ctx):
            self._pack(ctx, batch)
        # What the packer left may still go somewhere that the scheduler likes better; or else this says why not.
        for node, pods in self.candidates(ctx):
            self.drain(ctx, node, pods)
        after = self._summary(ctx)
        ctx.note(
            f"by requests, nodes in use go from {before[0]} to {after[0]}, "
            f"and the share lost with the fullest node from {before[1]:.0%} to {after[1]:.0%}"
        )

    def hold_seconds(self) -> float:
        return self.hold_emptied_for.seconds

    def limits(self, ctx: Context) -> Values:
        def build() -> Values:
            limits = ctx.cluster.allocatable.copy()
            for name, row in ctx.cluster.rows.items():
                limits[row] = np.round(limits[row] * self.target_thresholds.get(name, 100) / 100, 6)
                if name in ("cpu", "memory") and self.max_blast_radius < 100:
                    # The total dips while pods are on their way, so it is taken once for the cycle.
                    total = ctx.once(f"total {name}", ctx.cluster.requested_of(name, True).sum)
                    limits[row] = np.minimum(limits[row], total * self.max_blast_radius / 100)
            return limits

        return ctx.cached(("limits", self.max_blast_radius, *self.target_thresholds.items()), build)

    def destinations(self, ctx: Context, pod: Pod) -> Mask:
        mask = super().destinations(ctx, pod) & self._within_targets(ctx) & self._pool_of(ctx, pod)
        if (stranding := stranding_of(ctx)).rows:
            spare = stranding.spare(ctx.cluster.allocatable - ctx.cluster.requested)
            mask &= (sizes_of(ctx, [pod])[-len(spare) :] <= spare).all(0)
        return mask & ctx.keeps_wishes(pod)

    def reason_to_keep(self, ctx: Context, node: int) -> Refusal | None:
        if (refusal := super().reason_to_keep(ctx, node)) is not None:
            return refusal
        if ctx.nodes[node].control_plane:
            return Refusal(Code.PROTECTED, "its node is a control plane, which no autoscaler removes")
        if ctx.nodes.names[node] in ctx.closed:  # it is half emptied already
            return None
        if self._is_done(ctx):
            detail = f"maxNodesPerCycle ({self.max_nodes_per_cycle}) is reached"
            return Refusal(Code.NODE_LIMIT, detail, "maxNodesPerCycle")
        in_use, zones = self._staying(ctx), self._numbered(ctx, by_zone=True)
        if np.count_nonzero(in_use) <= self.min_nodes:
            return Refusal(Code.NODE_LIMIT, f"minNodes ({self.min_nodes}) is reached", "minNodes")
        if self.keep_zones and np.count_nonzero(in_use & (zones == zones[node])) == 1:
            return Refusal(Code.NODE_LIMIT, "its node is the last in use of its pool in its zone", "keepZones: false")
        return None

    def cause(self, ctx: Context, pods: list[Pod], refusal: Refusal) -> Refusal:
        """Names the limit without which the pods would fit."""
        if refusal.code not in _FOR_WANT_OF_A_PLACE:
            return refusal
        if refusal.code == Code.NO_BETTER_NODE:
            refusal = Refusal(Code.NO_FIT, "no other node in use can take it as well as the other pods of its node")
        others = self._open(ctx) & ~ctx.nodes.named([pods[0].node])
        passing = {pod: others & ctx.fits(pod, only="rules") for pod in pods}

        def would_fit(room: Values, *, pooled: bool = True, wishes: bool = True) -> bool:
            def allowed(pod: Pod) -> Mask:
                mask = passing[pod] & self._pool_of(ctx, pod) if pooled else passing[pod]
                return mask & ctx.keeps_wishes(pod) if wishes else mask

            return bool((packing_of(ctx, pods, room, allowed).fill() >= 0).all())

        unlimited = room_within(ctx, ctx.cluster.allocatable, may_strand=True)
        if not would_fit(unlimited, pooled=False, wishes=False) or would_fit(room := self._room(ctx)):
            return refusal
        for setting, lifted in self._without_each_ceiling():
            if would_fit(lifted._room(ctx)):
                return Refusal(Code.NODE_LIMIT, f"the other nodes have room, but not within {setting}", setting)
        if would_fit(self._room(ctx, may_strand=True)):
            devices = " or ".join(stranding_of(ctx).rows)
            return Refusal(Code.NO_FIT, f"it would take the CPU or memory that a free {devices} needs, and strand it")
        if would_fit(room, wishes=False):
            detail = "each node with room is worse for a pod's soft spread, preferred affinities or soft taints"
            return Refusal(Code.WISHES, detail)
        if would_fit(room, pooled=False):
            return Refusal(Code.NO_FIT, "only nodes of another pool have room", "poolLabel")
        return refusal

    def _batches(self, ctx: Context) -> Iterator[Tenants]:
        """The nodes that could be emptied, the dearest first. In most clusters one batch holds them all."""
        most = min(_PODS_FOR_EACH_DRAIN * max(self.max_nodes_per_cycle, 10), _MOST_CHOICES // len(ctx.nodes))
        candidates = list(self.candidates(ctx))
        if (prices := prices_of(ctx)) is not None:
            candidates.sort(key=lambda candidate: -np.nan_to_num(prices[candidate[0]], nan=np.inf))
        batch, size = {}, 0
        for node, pods in candidates:
            if self._is_done(ctx):
                return
            if self.reason_to_keep(ctx, node) is None and self.immovable(ctx, pods) is None:
                batch[node], size = pods, size + len(pods)
            if size >= most:
                yield batch
                batch, size = {}, 0
        yield batch

    def _pack(self, ctx: Context, batch: Tenants) -> None:
        refused: set[int] = set()
        for turn in range(_MOST_PACKINGS):
            tenants = {
                node: pods
                for node, pods in batch.items()
                if node not in refused and not ctx.received(node) and ctx.nodes.names[node] not in ctx.closed
            }
            if not tenants or self._is_done(ctx):
                return
            pods, open_nodes = [pod for pods in tenants.values() for pod in pods], self._open(ctx)
            homeless = packing_of(ctx, pods, self._room(ctx), partial(self._allowed, ctx, open_nodes))
            packing = self._constrained(ctx, emptying(ctx, tenants, homeless, self._staying(ctx) | open_nodes))
            layout = packing.solve()
            if not turn:
                self._note_limits(ctx, packing, layout.kept)
            leaving = {node: pods for node, pods in tenants.items() if not layout.kept[node]}
            guide = Guide(ctx, pods, packing, layout, settled=~ctx.nodes.named(self.underused(ctx)))
            # A refusal can pass: as the other nodes fill up, steering needs fewer taints.
            failed = self._follow(ctx, leaving, guide)
            while 0 < len(failed) < len(leaving):
                leaving = {node: leaving[node] for node in failed}
                failed = self._follow(ctx, leaving, guide)
            if not failed:
                return
            refused.update(failed)

    def _follow(self, ctx: Context, leaving: Tenants, guide: Guide) -> list[int]:
        """Returns the nodes that the gate would not let go."""
        failed = []
        for node, pods in leaving.items():
            if self._is_done(ctx):
                break
            kept = self.reason_to_keep(ctx, node) is not None
            if kept or self.clearing(ctx, node, pods).follow(ctx, guide.choices) is not None:
                failed.append(node)
        return failed

    def _constrained(self, ctx: Context, packing: Packing) -> Packing:
        """With this strategy's ceilings, and with the nodes that it wants left in use."""
        in_use = self._staying(ctx)
        quorums = [(in_use, self.min_nodes)]
        if self.keep_zones:
            zones = self._numbered(ctx, by_zone=True)
            held = zones[in_use if packing.stays is None else in_use & packing.stays]
            quorums += [(in_use & (zones == zone), 1) for zone in np.setdiff1d(zones[in_use], held)]
        return dataclasses.replace(packing, room=self._room(ctx), quorums=tuple(quorums))

    def _note_limits(self, ctx: Context, packing: Packing, kept: Mask) -> None:
        """A node that receives pods is refused nothing, so no held-back pod would name the limit that keeps it."""
        if np.count_nonzero(self._staying(ctx) & ~kept) >= self.max_nodes_per_cycle - len(ctx.emptying):
            return
        lifted = list(self._without_each_ceiling())
        if self.min_nodes > 1:
            lifted.append(("minNodes", replace(self, min_nodes=1)))
        if self.keep_zones and len(packing.quorums) > 2:
            lifted.append(("keepZones", replace(self, keep_zones=False)))
        for setting, without in lifted:
            fewer = without._constrained(ctx, packing).solve(quickly=len(packing.kinds) > _FEW_PODS).kept
            if (more := np.count_nonzero(kept) - np.count_nonzero(fewer)) > 0:
                ctx.note(f"without {setting}, {more} more node(s) could be emptied")

    def _without_each_ceiling(self) -> Iterator[tuple[str, "ConsolidateNodes"]]:
        has_radius, has_targets = self.max_blast_radius < 100, min(self.target_thresholds.values(), default=100) < 100
        if has_radius:
            yield "maxBlastRadius", replace(self, max_blast_radius=100)
        if has_targets:
            yield "targetThresholds", replace(self, target_thresholds={})
        if has_radius and has_targets:
            yield "maxBlastRadius and targetThresholds", replace(self, max_blast_radius=100, target_thresholds={})

    def _warn_of_missing_prices(self, ctx: Context) -> None:
        if (prices := prices_of(ctx)) is None:
            return
        in_use = np.flatnonzero(np.isnan(prices) & self._staying(ctx)).tolist()
        if unpriced := [node for node in in_use if not ctx.nodes[node].control_plane]:
            ctx.warn(
                f"{len(unpriced)} node(s), such as {ctx.nodes.names[unpriced[0]]}, have no price in prices.perHour: "
                "each is packed as if it cost as much as the dearest, and adds nothing to the saving"
            )

    def _allowed(self, ctx: Context, open_nodes: Mask, pod: Pod) -> Mask:
        return open_nodes & self._pool_of(ctx, pod) & ctx.fits(pod, only="rules") & ctx.keeps_wishes(pod)

    def _room(self, ctx: Context, *, may_strand: bool = False) -> Values:
        room = room_within(ctx, self.limits(ctx), may_strand=may_strand)
        room[: len(ctx.cluster.allocatable), ~(self._open(ctx) & self._within_targets(ctx))] = 0
        return room

    def _open(self, ctx: Context) -> Mask:
        return self.receivers(ctx) & ctx.nodes.ready & ~ctx.nodes.doomed & ~ctx.nodes.named(ctx.closed)

    def _staying(self, ctx: Context) -> Mask:
        return self.in_use(ctx) & ctx.scope & ~ctx.nodes.named(ctx.emptying)

    def _is_done(self, ctx: Context) -> bool:
        return len(ctx.emptying) >= self.max_nodes_per_cycle

    def _within_targets(self, ctx: Context) -> Mask:
        named = [row for name, row in ctx.cluster.rows.items() if name in self.target_thresholds]
        within: Mask = (ctx.cluster.requested[named] <= self.limits(ctx)[named]).all(0)
        return within

    def _pool_of(self, ctx: Context, pod: Pod) -> Mask:
        pools = self._numbered(ctx, by_zone=False)
        same: Mask = pools == pools[ctx.cluster.home(pod)]
        return same

    def _numbered(self, ctx: Context, *, by_zone: bool) -> Indexes:
        """Each node's pool, or pool and zone, as a number."""

        def build() -> Indexes:
            keys = [f"{node.pool(self.pool_label)}/{node.place(_ZONE) if by_zone else ''}" for node in ctx.nodes]
            return np.unique(keys, return_inverse=True)[1]

        return ctx.cached(("pools", by_zone), build)

    def _summary(self, ctx: Context) -> tuple[int, float]:
        rows = [ctx.cluster.requested_of(name) for name in ("cpu", "memory")]
        return int(np.count_nonzero(self.in_use(ctx) & ctx.scope)), max(row.max() / max(row.sum(), 1) for row in rows)
