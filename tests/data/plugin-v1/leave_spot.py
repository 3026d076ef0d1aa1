"""Moves important pods off spot nodes."""

from descheduler import Context, Count, Mask, Pod, Rank, ScopedStrategy, eviction_order


class LeaveSpotNodes(ScopedStrategy, frozen=True, kw_only=True):
    min_priority: Count  # minPriority in the policy; required, since it has no default
    label: str = "karpenter.sh/capacity-type"

    def plan(self, ctx: Context) -> None:
        for pod in sorted(ctx.pods(), key=eviction_order):
            if self._matters(pod) and self._safer_nodes(ctx, pod).any():
                ctx.move(pod, "too important for a spot node", onto=self._safer_nodes, rank=Rank.SOFT)

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        """Keeps other strategies from moving such a pod back."""
        return self._spot(ctx) if rank <= Rank.SOFT and self._matters(pod) else None

    def _matters(self, pod: Pod) -> bool:
        return pod.active and pod.priority >= self.min_priority and self.covers(pod)

    def _spot(self, ctx: Context) -> Mask:
        return ctx.cached("spot", lambda: ctx.nodes.where(lambda node: node.labels.get(self.label) == "spot"))

    def _safer_nodes(self, ctx: Context, pod: Pod) -> Mask:
        spot = self._spot(ctx)
        return ~spot if spot[ctx.cluster.home(pod)] else ctx.nodes.none
