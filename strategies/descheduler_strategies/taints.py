"""RemovePodsViolatingNodeTaints: moves pods off nodes whose taints they do not tolerate."""

from functools import partial

from descheduler import Context, Mask, Pod, Problems, Rank, ScopedStrategy, Taint, tolerates


class RemovePodsViolatingNodeTaints(ScopedStrategy, frozen=True, kw_only=True):
    include_prefer_no_schedule: bool = False
    ignore_startup_taints: bool = False
    excluded_taints: tuple[str, ...] = ()
    included_taints: tuple[str, ...] | None = None  # an empty list means no taint, as in the Go descheduler

    def problems(self) -> Problems:
        if self.excluded_taints and self.included_taints:
            yield "includedTaints", "includedTaints and excludedTaints cannot both be set; keep one"

    def cautions(self) -> Problems:
        if self.included_taints == ():
            yield "includedTaints", "is empty, so no taint is considered; leave it out to consider all"
        for key, entries in (("includedTaints", self.included_taints), ("excludedTaints", self.excluded_taints)):
            yield from (
                (key, f"{e!r} matches nothing: write key or key=value, without the effect")
                for e in entries or ()
                if ":" in e
            )

    def plan(self, ctx: Context) -> None:
        goals = {rank: partial(self._clean_nodes, rank=rank) for rank in Rank}
        for position, node in enumerate(ctx.nodes):
            if not (node.taints and ctx.scope[position]):
                continue
            taints = sorted(node.taints, key=_rank, reverse=True)
            offended = {
                pod: taint
                for pod in ctx.pods_on(position)
                if (taint := next((each for each in taints if self._offends(pod, each)), None))
                and pod.active
                and self.covers(pod)
            }
            for pod in sorted(offended, key=ctx.leaving_order):
                rank = _rank(offended[pod])
                ctx.move(pod, f"does not tolerate the taint {offended[pod]}", onto=goals[rank], rank=rank)

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        if not (self.include_prefer_no_schedule and self.covers(pod)):
            return None  # the scheduler itself keeps pods off hard taints
        offending = self._offending(ctx, pod)
        return None if offending[ctx.cluster.home(pod)] else offending & ctx.scope

    def _offends(self, pod: Pod, taint: Taint) -> bool:
        effects = ("NoSchedule", "PreferNoSchedule") if self.include_prefer_no_schedule else ("NoSchedule",)
        if taint.effect not in effects or (self.ignore_startup_taints and taint.startup):
            return False
        names = {taint.key, f"{taint.key}={taint.value}"}
        included = self.included_taints is None or not names.isdisjoint(self.included_taints)
        return included and names.isdisjoint(self.excluded_taints) and not tolerates(pod.shape.rules.tolerations, taint)

    def _offending(self, ctx: Context, pod: Pod, least: Rank = Rank.UTILIZATION) -> Mask:
        def offends(taint: Taint) -> bool:
            return _rank(taint) >= least and self._offends(pod, taint)

        return ctx.cached((pod.shape.rules.tolerations, least), lambda: ctx.nodes.tainted(offends) > 0)

    def _clean_nodes(self, ctx: Context, pod: Pod, *, rank: Rank) -> Mask:
        if not self._offending(ctx, pod, rank)[ctx.cluster.home(pod)]:  # a lesser taint may not be worth the cost
            return ctx.nodes.none
        offending = self._offending(ctx, pod)
        # Hard taints are left to the filters, which then name them as the obstacle.
        return ~offending | ~ctx.nodes.tolerated(pod.shape.rules.tolerations) if ctx.checked else ctx.nodes.all


def _rank(taint: Taint) -> Rank:
    """Only a taint that forbids, and that does not go by itself, is worth downtime."""
    if taint.pressure or taint.startup:
        return Rank.UTILIZATION
    return Rank.SOFT if taint.effect == "PreferNoSchedule" else Rank.HARD
