"""RemoveDuplicates: spreads the replicas of one owner that crowd a node."""

import math
from typing import NamedTuple

import numpy as np

from descheduler import Context, Indexes, Mask, NameFilter, NodeRules, Pod, Rank, Strategy
from descheduler_strategies.reach import nodes_open_to

_FEW_SIBLINGS = 8  # they are sorted into kinds so quickly that keeping the result would only cost memory


class _Census(NamedTuple):
    """Where a pod's duplicates run, itself included."""

    counts: Indexes  # on each node
    share: int  # how many a node may keep before this pod is asked to leave
    least_share: int  # the same for the duplicate that is asked first


class _Kind(NamedTuple):
    """Those duplicates that choose their nodes by the same rules."""

    slots: Indexes
    homes: Mask
    home_count: int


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
        counts, _, least_share = _census(ctx, pod)
        worse: Mask = counts >= max(least_share, counts[ctx.cluster.home(pod)])
        return worse

    def opinion(self, ctx: Context, pod: Pod) -> str:
        if not self._covers(pod):
            return "leaves it out, by namespaces or owner"
        counts, share, _ = _census(ctx, pod)
        return f"its node runs {counts[ctx.cluster.home(pod)]} of its replicas, and may keep {share}"

    def _covers(self, pod: Pod) -> bool:
        named = self.namespaces is None or self.namespaces.admits(pod.namespace)
        return named and bool(pod.owners) and not pod.owned_by(*self.exclude_owner_kinds)

    def _thin_out(self, ctx: Context, pods: list[Pod]) -> None:
        by_node: dict[int, list[Pod]] = {}
        for pod in pods:
            by_node.setdefault(ctx.cluster.home(pod), []).append(pod)
        crowds = {node: same for node, same in sorted(by_node.items()) if len(same) > 1}
        orders = {pod: ctx.order(pod) for same in crowds.values() for pod in same}
        for same in crowds.values():
            same.sort(key=orders.__getitem__)
        # The nth pod of a node comes after the (n+1)th of any other, so scarce room goes to the most crowded.
        queue = [(len(same) - i, node, pod) for node, same in crowds.items() for i, pod in enumerate(same)]
        for _, node, pod in sorted(queue, key=lambda entry: (-entry[0], orders[entry[2]])):
            if node < len(ctx.nodes) and ctx.scope[node] and self._covers(pod):
                counts, share, _ = _census(ctx, pod)
                if counts[node] > share:
                    ctx.move(pod, f"{counts[node]} replicas on one node, whose share is {share}", onto=_sparser_nodes)


def _census(ctx: Context, pod: Pod) -> _Census:
    siblings = len(ctx.cluster.siblings(pod))
    if siblings <= _FEW_SIBLINGS:
        kinds = _kinds(ctx, pod)
    else:
        kinds = ctx.cached((pod.namespace, pod.owner, pod.shape.images, siblings), lambda: _kinds(ctx, pod))
    tallies = [np.bincount(ctx.cluster.where[kind.slots], minlength=len(ctx.nodes) + 1)[:-1] for kind in kinds.values()]
    counts, shares = sum(tallies[1:], tallies[0]), {}
    everywhere = int(counts.sum())
    for (rules, kind), own in zip(kinds.items(), tallies, strict=True):
        total = everywhere
        if kind.home_count and own is not counts:  # a sibling that is pinned elsewhere takes none of these nodes' room
            total -= int((counts - own)[~kind.homes].sum())
        shares[rules] = max(math.ceil(total / max(kind.home_count, 1)), 1)
    return _Census(counts, share=shares[pod.shape.rules], least_share=min(shares.values()))


def _kinds(ctx: Context, pod: Pod) -> dict[NodeRules, _Kind]:
    """Replicas can differ: one may be pinned, or come from an older template."""
    images, alike = sorted(pod.shape.images), dict[NodeRules, list[Pod]]()
    for other in ctx.cluster.siblings(pod):
        if other.owner == pod.owner and (other.shape is pod.shape or sorted(other.shape.images) == images):
            alike.setdefault(other.shape.rules, []).append(other)
    kinds = {}
    for rules, pods in alike.items():
        homes = _homes(ctx, pods[0])
        slots = np.array([each.slot for each in pods], np.intp)
        kinds[rules] = _Kind(slots, homes=homes, home_count=int(np.count_nonzero(homes)))
    return kinds


def _homes(ctx: Context, pod: Pod) -> Mask:
    """Workloads with the same rules share one mask; one for each would grow with workloads times nodes."""
    rules = (pod.shape.rules, ctx.cluster.replacement(pod).rules)
    return ctx.cached(rules, lambda: ctx.scope & nodes_open_to(ctx, pod))


def _sparser_nodes(ctx: Context, pod: Pod) -> Mask:
    counts, share, _ = _census(ctx, pod)
    here = counts[ctx.cluster.home(pod)]
    if here <= share:
        return ctx.nodes.none
    sparser: Mask = counts + 1 < here if ctx.checked else counts < share
    return sparser
