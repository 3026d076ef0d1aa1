"""RemoveDuplicates: spreads the replicas of one owner that crowd a node."""

import math

import numpy as np

from descheduler import Context, Indexes, Mask, NameFilter, Pod, Rank, Strategy, eviction_order


class RemoveDuplicates(Strategy, frozen=True, kw_only=True):
    point = "balance"

    namespaces: NameFilter | None = None
    exclude_owner_kinds: tuple[str, ...] = ()

    def plan(self, ctx: Context) -> None:
        for siblings in list(ctx.cluster.index.workloads.values()):
            bound = [pod for pod in siblings if pod.node and pod.active]
            if len({pod.node for pod in bound}) < len(bound):
                self._thin_out(ctx, bound)

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        if rank > Rank.SOFT or not self._covers(pod):
            return None
        counts, share = _census(ctx, pod)
        worse: Mask = counts >= max(share, counts[ctx.cluster.home(pod)])
        return worse

    def opinion(self, ctx: Context, pod: Pod) -> str:
        if not self._covers(pod):
            return "leaves it out, by namespaces or owner"
        counts, share = _census(ctx, pod)
        return f"its node runs {counts[ctx.cluster.home(pod)]} of its replicas, and may keep {share}"

    def _covers(self, pod: Pod) -> bool:
        named = self.namespaces is None or self.namespaces.admits(pod.namespace)
        return named and bool(pod.owners) and not pod.owned_by(*self.exclude_owner_kinds)

    def _thin_out(self, ctx: Context, pods: list[Pod]) -> None:
        by_node: dict[int, list[Pod]] = {}
        for pod in sorted(pods, key=eviction_order):
            by_node.setdefault(ctx.cluster.home(pod), []).append(pod)
        # The nth pod of a node comes after the (n+1)th of any other, so scarce room goes to the most crowded.
        queue = [
            (len(same) - i, node, pod) for node, same in by_node.items() if len(same) > 1 for i, pod in enumerate(same)
        ]
        for _, node, pod in sorted(queue, key=lambda entry: -entry[0]):
            if node < len(ctx.nodes) and ctx.scope[node] and self._covers(pod):
                counts, share = _census(ctx, pod)
                if counts[node] > share:
                    ctx.move(pod, f"{counts[node]} replicas on one node, whose share is {share}", onto=_sparser_nodes)


def _census(ctx: Context, pod: Pod) -> tuple[Indexes, int]:
    """How many duplicates of the pod each node runs, and how many a node may keep."""
    cluster, siblings = ctx.cluster, ctx.cluster.siblings(pod)
    images = sorted(pod.shape.images)

    def build() -> tuple[Indexes, int]:
        alike = (
            p for p in siblings if p.owner == pod.owner and (p.shape is pod.shape or sorted(p.shape.images) == images)
        )
        homes = int(np.count_nonzero(ctx.nodes.open_to(pod.shape.rules) & ctx.scope))
        return np.array([p.slot for p in alike], np.intp), homes

    slots, homes = ctx.cached((pod.namespace, pod.owner, pod.shape.images, len(siblings)), build)
    counts = np.bincount(cluster.where[slots], minlength=len(ctx.nodes) + 1)
    total = len(slots) - int(counts[-1])
    return counts[:-1], max(math.ceil(total / homes) if homes > 1 else total, 1)


def _sparser_nodes(ctx: Context, pod: Pod) -> Mask:
    counts, share = _census(ctx, pod)
    here = counts[ctx.cluster.home(pod)]
    if here <= share:
        return ctx.nodes.none
    sparser: Mask = counts + 1 < here if ctx.checked else counts < share
    return sparser
