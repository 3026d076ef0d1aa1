"""HighNodeUtilization: empties underused nodes into fuller ones, under a scheduler that packs."""

from typing import Literal

from descheduler import Context, Pod
from descheduler_strategies.draining import DrainingStrategy


class HighNodeUtilization(DrainingStrategy, frozen=True, kw_only=True):
    assumes_scoring = "MostAllocated"

    number_of_nodes: int = 0
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = ()

    def plan(self, ctx: Context) -> None:
        ctx.note(f"by requests, {len(self.underused(ctx))} node(s) are underused")
        self.finish_drains(ctx)
        if len(self.underused(ctx)) > self.number_of_nodes:
            for node, pods in self.candidates(ctx):
                self.drain(ctx, node, pods)

    def stays(self, pod: Pod) -> bool:
        unrelated = bool(self.eviction_modes) and all(name not in self.thresholds for name, _ in pod.demand.requests)
        return unrelated or super().stays(pod)
