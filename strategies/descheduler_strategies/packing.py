"""Moves a set of pods off one node, all or nothing, finding an assignment when first come, first served fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from descheduler import Code, Context, Mask, Pod, Rank, Refusal, Values

_SEARCH_STEPS = 2000
_CHOICES = 8  # nodes tried for each pod


def bulk_scale(ctx: Context) -> Values:
    """Turns a resource vector into one number: shares of an average node, summed."""
    scale: Values = ctx.cached("scale", lambda: _real_rows(ctx) / np.maximum(ctx.cluster.allocatable.mean(1), 1))
    return scale


def _real_rows(ctx: Context) -> Mask:
    return np.isin(np.arange(len(ctx.cluster.allocatable)), list(ctx.cluster.rows.values()))


def size_of(ctx: Context, pod: Pod) -> Values:
    return ctx.cluster.vector(ctx.cluster.replacement(pod).demand) * ctx.cached("rows", partial(_real_rows, ctx))


def assign(sizes: Sequence[Values], allowed: Sequence[Mask], free: Values, scale: Values) -> list[int] | None:
    """A node for each size, tightest fit first, by a bounded search. `free` has a column for each node."""
    free, steps = np.maximum(free, 0), iter(range(_SEARCH_STEPS))

    def place(item: int) -> list[int] | None:
        if item == len(sizes):
            return []
        if next(steps, None) is None:
            return None
        nodes = np.flatnonzero(allowed[item] & (sizes[item][:, None] <= free).all(0))
        for node in nodes[np.argsort(scale @ free[:, nodes], kind="stable")[:_CHOICES]].tolist():
            free[:, node] -= sizes[item]
            rest = place(item + 1)
            free[:, node] += sizes[item]
            if rest is not None:
                return [node, *rest]
        return None

    return place(0)


@dataclass
class Clearing:
    node: int
    pods: list[Pod]
    purpose: str
    rank: Rank
    goal: Callable[[Context, Pod], Mask]
    free: Values  # what each node can still take
    favoured: Mask  # destinations to try before the rest
    beneficiary: Pod | None = None
    hold: float = 0

    def attempt(self, ctx: Context) -> tuple[Pod, Refusal] | None:
        """Plans every move, or none; then it returns the pod that was in the way."""
        self.pods = sorted(self.pods, key=lambda pod: (-float(size_of(ctx, pod) @ bulk_scale(ctx)), pod.slot))
        failure = None
        for targets in self._targets(ctx):
            if (failure := self._try(ctx, targets)) is None:
                break
        return failure

    def _targets(self, ctx: Context) -> Iterator[list[Mask]]:
        """The fewer nodes a pod may land on, the more taints steering needs; so the widest choice comes first."""
        count = len(self.pods)
        yield [self.favoured] * count
        elsewhere = ctx.nodes.ready & ~ctx.nodes.named([ctx.nodes.names[self.node], *ctx.closed])
        allowed = [elsewhere & self.goal(ctx, pod) & ctx.fits(pod, only="rules") for pod in self.pods]
        sizes = [size_of(ctx, pod) for pod in self.pods]
        packed = assign(sizes, [mask & self.favoured for mask in allowed], self.free, bulk_scale(ctx))
        if packed := packed or assign(sizes, allowed, self.free, bulk_scale(ctx)):
            pinned = [ctx.nodes.named([ctx.nodes.names[node]]) for node in packed]
            if not self.favoured[packed].all():
                yield [np.logical_or.reduce([self.favoured, *pinned])] * count
            if ctx.steering:
                yield pinned
        if not self.favoured.all():
            yield [ctx.nodes.all] * count

    def _try(self, ctx: Context, targets: list[Mask]) -> tuple[Pod, Refusal] | None:
        with ctx.group(self.purpose, self.node, beneficiary=self.beneficiary, hold=self.hold) as group:
            for pod, target in zip(self.pods, targets, strict=True):
                goal = self.goal if target.all() else partial(self._narrowed, target, ctx.nodes.names)
                verdict = ctx.move(pod, self.purpose, onto=goal, rank=self.rank)
                if isinstance(verdict, Refusal):
                    return pod, verdict
            if self.beneficiary and not ctx.fits(self.beneficiary, settled=True)[self.node]:
                return self.beneficiary, Refusal(Code.NO_FIT, "it would still not fit")
            group.keep()
        return None

    def _narrowed(self, target: Mask, names: list[str], ctx: Context, pod: Pod) -> Mask:
        if names is not ctx.nodes.names:  # asked again, of the live cluster
            target = ctx.nodes.named(names[node] for node in np.flatnonzero(target).tolist())
        return self.goal(ctx, pod) & target
