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
            if len({pod.node for pod in siblings}) < len(siblings):
                self._thin_out(ctx, [pod for pod in siblings if pod.node and pod.active])

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        if rank > Rank.SOFT or not self._covers(pod):
            return None
        counts, _, least_share = _census(ctx, pod)
        worse: Mask = counts >= max(least_share, counts.item(ctx.cluster.home(pod)))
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
        orders = {pod: ctx.leaving_order(pod) for same in crowds.values() for pod in same}
        for same in crowds.values():
            same.sort(key=orders.__getitem__)
        # The nth pod of a node comes after the (n+1)th of any other, so scarce room goes to the most crowded.
        queue = [(len(same) - i, node, pod) for node, same in crowds.items() for i, pod in enumerate(same)]
        for _, node, pod in sorted(queue, key=lambda entry: (-entry[0], orders[entry[2]])):
            if node < len(ctx.nodes) and ctx.scope[node] and self._covers(pod):
                counts, share, _ = _census(ctx, pod)
                if counts[node] > share:
                    reason = f"{counts[node]} replicas on one node, whose share is {share}"
                    ctx.move(pod, reason, onto=_sparser_nodes, within_targets=True)


def _census(ctx: Context, pod: Pod) -> _Census:
    siblings = len(ctx.cluster.siblings(pod))
    if siblings <= _FEW_SIBLINGS:
        return _count(ctx, _kinds(ctx, pod), pod.shape.rules)
    key, rules = (pod.namespace, pod.owner, pod.shape.images, siblings), pod.shape.rules
    return ctx.until_moved((key, rules), lambda: _count(ctx, ctx.cached(key, lambda: _kinds(ctx, pod)), rules))


def _count(ctx: Context, kinds: dict[NodeRules, _Kind], rules: NodeRules) -> _Census:
    cluster = ctx.cluster
    if len(kinds) == 1:
        slots, _, home_count = kinds[rules]
        counts = np.bincount(cluster.where[slots], minlength=cluster.nowhere + 1)
        share = _share(len(slots) - counts.item(cluster.nowhere), home_count)
        return _Census(counts[:-1], share=share, least_share=share)

    def tally(slots: Indexes) -> Indexes:
        return np.bincount(cluster.where[slots], minlength=cluster.nowhere + 1)[:-1]

    counts, shares = tally(np.concatenate([kind.slots for kind in kinds.values()])), {}
    for its_rules, kind in kinds.items():  # a DaemonSet has one for each node
        # A sibling that is pinned elsewhere takes none of these nodes' room.
        elsewhere = int((counts - tally(kind.slots))[~kind.homes].sum()) if kind.home_count else 0
        shares[its_rules] = _share(int(counts.sum()) - elsewhere, kind.home_count)
    return _Census(counts, share=shares[rules], least_share=min(shares.values()))


def _share(pods: int, homes: int) -> int:
    return max(math.ceil(pods / max(homes, 1)), 1)


def _kinds(ctx: Context, pod: Pod) -> dict[NodeRules, _Kind]:
    """Replicas can differ: one may be pinned, or come from an older template."""
    owner, images, alike = pod.owner, sorted(pod.shape.images), dict[NodeRules, list[Pod]]()
    for other in ctx.cluster.siblings(pod):
        same_owner = other.owners is pod.owners or other.owner == owner
        if same_owner and (other.shape is pod.shape or sorted(other.shape.images) == images):
            alike.setdefault(other.shape.rules, []).append(other)
    return {
        rules: _Kind(np.array([each.slot for each in pods], np.intp), *_homes(ctx, pods[0]))
        for rules, pods in alike.items()
    }


def _homes(ctx: Context, pod: Pod) -> tuple[Mask, int]:
    """Workloads with the same rules share one mask; one for each would grow with workloads times nodes."""

    def build() -> tuple[Mask, int]:
        homes = ctx.scope & nodes_open_to(ctx, pod)
        return homes, int(np.count_nonzero(homes))

    return ctx.cached((pod.shape.rules, ctx.cluster.replacement(pod).rules), build)


def _sparser_nodes(ctx: Context, pod: Pod) -> Mask:
    counts, share, _ = _census(ctx, pod)
    here = counts.item(ctx.cluster.home(pod))
    if here <= share:
        return ctx.nodes.none
    sparser: Mask = counts < (here - 1 if ctx.checked else share)
    return sparser
