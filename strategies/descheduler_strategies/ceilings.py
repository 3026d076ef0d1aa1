"""LowNodeUtilization's targets in each resource's own unit, and the nodes that a pod would take past them."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

from descheduler import Context, Mask, Values
from descheduler_strategies.utilization import Load


class Arrival(NamedTuple):
    """What one more pod would do to each node."""

    roomy: Mask  # it would be within every target, and its load is known
    overloaded: Mask  # in scope, and it would be above the target for something that the pod adds


class Ceilings:
    def __init__(self, load: Load, targets: Mapping[str, float]) -> None:
        self.load, self._ceilings = load, load.ceilings(targets)

    def excess(self, ctx: Context, node: int) -> list[float]:
        """For each resource, how far the node is above its ceiling; 0 if it is not."""

        def build() -> list[float]:
            pairs = zip(self.load.used_on(ctx, node), self._ceilings[:, node].tolist(), strict=True)
            return [max(used - ceiling, 0.0) for used, ceiling in pairs]

        return ctx.until_moved(("excess", node), build)

    def arrival(self, ctx: Context, adds: Values) -> Arrival:
        def build() -> Arrival:
            rows = zip(self.load.rows(ctx), adds.tolist(), self._ceilings, strict=True)
            above = [(used + more > ceiling, more > 0) for used, more, ceiling in rows]
            pushed_over = _union([mask for mask, is_added in above if is_added] or [ctx.nodes.none])
            over = _union([pushed_over, *[mask for mask, is_added in above if not is_added]])
            return Arrival(roomy=self.load.known & ~over, overloaded=pushed_over & ctx.scope)

        return ctx.until_moved(("arrival", adds.tobytes()), build)


def _union(masks: list[Mask]) -> Mask:
    return reduce(or_, masks)
