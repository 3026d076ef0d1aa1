"""MakeRoomForPendingPods: opens a place for an unschedulable pod with the cheapest set of moves on one node."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from descheduler import Code, Context, Cost, Count, Indexes, Mask, Pod, Rank, Refusal, Remedy, ScopedStrategy, Values
from descheduler_strategies.clearing import Clearing, bulk_scale, size_of

_BATCH = 24  # nodes whose sets of moves are compared with one another
_SETS_PER_NODE = 100
_STEPS_PER_NODE = 5000
_ATTEMPTS = 300  # sets put to the move checker for one Pending pod
_MORE_MOVES = 10  # beyond the fewest that sums allow, when finding out which maxEvictionsPerPod would do


class _Limits(NamedTuple):
    """Which sets of moves a search looks at."""

    fewest: int
    most: int
    nodes: int | None = None  # None: all


class MakeRoomForPendingPods(ScopedStrategy, frozen=True, kw_only=True):
    """Moves small pods out of the way of a large one that is Pending."""

    point = "balance"
    for_pending = True

    min_pending_seconds: Count = 0
    max_evictions_per_pod: Annotated[int, Meta(ge=1)] = 5

    def plan(self, ctx: Context) -> None:
        cluster = ctx.cluster
        pending = [
            p for p in cluster.waiting.values() if cluster.where[p.slot] == cluster.nowhere and not self._unmet(ctx, p)
        ]
        if not pending:
            return
        pods_to_move = _MovablePods(ctx, self.namespaces.exclude if self.namespaces else ())
        hopeless: dict[object, Refusal] = {}
        left: dict[Pod, Refusal] = {}
        for pod in sorted(pending, key=lambda pod: (-pod.priority, pod.created, pod.key)):
            if why := ctx.unjudgeable(pod):
                ctx.skip(pod, Code.UNKNOWN, why, "placement.allowUnknown: true")
                continue
            if _need(pod) not in hopeless:
                search = _Search(ctx, pods_to_move, pod, _Limits(fewest=1, most=self.max_evictions_per_pod))
                if search.run():
                    continue
                hopeless[_need(pod)] = search.refusal()
            left[pod] = hopeless[_need(pod)]
        self._report(ctx, left, self._moves_that_would_do(ctx, pods_to_move, list(left)))

    def _moves_that_would_do(self, ctx: Context, pods_to_move: "_MovablePods", pods: list[Pod]) -> dict[Pod, int]:
        """For those of the pods that a higher maxEvictionsPerPod would place. Plans nothing."""
        limits = _Limits(self.max_evictions_per_pod + 1, int(ctx.cluster.requested_of("pods").max()), nodes=_BATCH)
        needed: dict[Pod, int] = {}
        hopeless: set[object] = set()
        with ctx.cluster.journal.trial():
            for pod in pods if limits.fewest <= limits.most else ():
                moves_before = len(ctx.trail)
                if _need(pod) not in hopeless and _Search(ctx, pods_to_move, pod, limits).run():
                    needed[pod] = max(len(ctx.trail) - moves_before, *needed.values(), limits.fewest)
                else:
                    hopeless.add(_need(pod))
        return needed

    def _report(self, ctx: Context, left: dict[Pod, Refusal], needed: dict[Pod, int]) -> None:
        limit = f"maxEvictionsPerPod ({self.max_evictions_per_pod})"
        for pod, refusal in left.items():
            if pod in needed:
                detail = f"opening a place takes more moves than {limit} allows; {needed[pod]} would do"
                ctx.skip(pod, Code.NO_ROOM, detail, f"maxEvictionsPerPod: {needed[pod]}")
            else:
                ctx.skip(pod, refusal.code, refusal.detail, refusal.remedy)
        if needed:
            ctx.note(f"{limit} leaves {len(needed)} pod(s) Pending that {max(needed.values())} would place")

    def opinion(self, ctx: Context, pod: Pod) -> str:
        if pod.node:
            return "needs its room for no Pending pod"
        return self._unmet(ctx, pod) or "it fits without any move"

    def _unmet(self, ctx: Context, pod: Pod) -> str:
        if not self.covers(pod):
            return "leaves it out, by namespaces or labelSelector"
        if pod.shape.gated or pod.status.nominated or not pod.unschedulable:
            return "it is gated or nominated, or the scheduler has not marked it unschedulable"
        if max(ctx.now - (pod.changed_at("PodScheduled") or pod.created), 0) < self.min_pending_seconds:
            return "it has been Pending for less than minPendingSeconds"
        return ""


class _MovablePods:
    """The pods that might move, gathered once for all Pending pods."""

    def __init__(self, ctx: Context, excluded: tuple[str, ...]) -> None:
        self._ctx, cluster = ctx, ctx.cluster
        self._by_node: dict[int, list[Pod]] = {}
        self._excluded = excluded
        self.held_as: dict[int, list[Code]] = {}  # by node: why its other pods may not move
        self.cost = cache(ctx.cost)
        pods = [pod for pod in ctx.pods() if pod.active and not pod.fixed]
        sizes = np.array([cluster.vector(pod.demand) for pod in pods]).reshape(len(pods), len(cluster.allocatable))
        rows = list(cluster.rows.values())
        self._most_free = np.maximum(cluster.allocatable - cluster.held, 0).max(1)
        small = (sizes <= self._most_free)[:, rows].all(1)
        self._sizes, self._nodes = sizes[small], np.array([cluster.home(pod) for pod in pods], np.intp)[small]
        self._largest: dict[tuple[int, int], Values] = {}

    def most_freed(self, row: int, depth: int) -> Values:
        """Row k: at most how much of the resource k + 1 moves free on each node."""
        if (row, depth) not in self._largest:
            order = np.lexsort((-self._sizes[:, row], self._nodes))
            nodes = self._nodes[order]
            place = np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
            table = np.zeros((min(depth, place.max(initial=0) + 1), len(self._ctx.nodes)))
            table[place[place < depth], nodes[place < depth]] = self._sizes[order, row][place < depth]
            self._largest[row, depth] = table.cumsum(0)
        return self._largest[row, depth]

    def movable(self, node: int, priority: int) -> list[Pod]:
        ctx = self._ctx
        if node not in self._by_node:
            obstacles = {
                pod: ctx.obstacle(pod, Rank.ROOM)
                for pod in ctx.pods_on(node)
                if pod.active and not pod.fixed and pod.namespace not in self._excluded
                if (size_of(ctx, pod) <= self._most_free).all()
            }
            self._by_node[node] = [pod for pod, refusal in obstacles.items() if refusal is None]
            self.held_as[node] = sorted({refusal.code for refusal in obstacles.values() if refusal is not None})
        return [pod for pod in self._by_node[node] if pod.priority <= priority and ctx.cluster.where[pod.slot] == node]


class _Search:
    """Looks for the set of moves that opens a place for one Pending pod."""

    def __init__(self, ctx: Context, pods_to_move: _MovablePods, pod: Pod, limits: _Limits) -> None:
        self._ctx, self._pods_to_move, self._pod, self._limits = ctx, pods_to_move, pod, limits
        cluster, need = ctx.cluster, size_of(ctx, pod)
        self._rows = np.flatnonzero(need)
        self._short = np.maximum(cluster.requested + need[:, None] - cluster.allocatable, 0)[self._rows]
        self._breaks_rules = ~ctx.fits(pod, only="rules", settled=True)
        self._blocked: dict[int, str] = {}
        self._choices: dict[int, tuple[list[Pod], list[Pod]]] = {}
        self._stuck: set[object] = set()  # kinds of pod that cannot leave their node
        self._remedy = ""
        self._rejected: Counter[str] = Counter()  # nodes on which no move could help, by reason
        self._candidates = ctx.nodes.all
        self._cut_short = ctx.nodes.none.copy()  # nodes with sets of moves that were not tried

    def run(self) -> bool:
        """Plans the moves, if it finds any."""
        ctx, pod = self._ctx, self._pod
        usable = ctx.scope & ~ctx.nodes.doomed & ~ctx.nodes.named(ctx.emptying)
        if (free := np.flatnonzero(usable & ctx.fits(pod, settled=True))).size:
            with ctx.group(f"room for {pod.key}", int(free[0]), beneficiary=pod) as group:
                group.keep()  # pods that are leaving anyway free enough, so the room need only be kept
            return True
        rejected = ctx.rejections(pod, only="node")
        small = np.array([value > ctx.cluster.allocatable_of(name) for name, value in pod.demand.requests], bool)
        rejected["too small even when empty"] = np.logical_or.reduce(small.reshape(-1, len(ctx.nodes)))
        rejected["not Ready, not selected, or being emptied or removed"] = ~usable
        for reason, mask in rejected.items():
            self._rejected[reason] = int(np.count_nonzero(mask & self._candidates))
            self._candidates = self._candidates & ~mask
        attempts = self._sets()
        if any(self._clear(node, pods) for node, pods in islice(attempts, _ATTEMPTS)):
            return True
        if next(attempts, None) is not None:
            self._cut_short.fill(True)
        return False

    def refusal(self) -> Refusal:
        """After a run that failed: what blocks each kind of node, and a setting that would help."""
        too_few = (
            f"moving up to {self._limits.most} of the pods that may move, and fit elsewhere, would not free enough"
        )
        reasons = self._rejected.copy()
        for node in np.flatnonzero(self._candidates).tolist():
            otherwise = "the search limit was reached" if self._cut_short[node] else too_few
            if codes := self._pods_to_move.held_as.get(node):
                otherwise += f", with others held back as {' or '.join(codes)}"
            reasons[self._blocked.get(node, otherwise)] += 1
        parts = [f"{why} ({count} {'node' if count == 1 else 'nodes'})" for why, count in reasons.items() if count]
        return Refusal(Code.NO_ROOM, f"no set of moves opens a place: {'; '.join(parts)}", self._remedy)

    def _sets(self) -> Iterator[tuple[int, list[Pod]]]:
        """Fewest moves first; then the least important pods, the cheapest to move, and the smallest."""
        ctx, limits = self._ctx, self._limits
        fewest = np.where(self._candidates, 1, np.inf)
        for row, short in zip(self._rows.tolist(), self._short, strict=True):
            freed = self._pods_to_move.most_freed(row, limits.most)
            fewest = np.maximum(fewest, np.where(freed[-1] >= short, (freed < short).sum(0) + 1, np.inf))
        order = np.argsort(bulk_scale(ctx)[self._rows] @ self._short, kind="stable")
        most = min(limits.most, int(ctx.cluster.requested_of("pods").max()))
        if limits.nodes:
            order = order[np.argsort(fewest[order], kind="stable")][: limits.nodes]
            most = int(min(most, max(fewest.min(), limits.fewest) + _MORE_MOVES))
        for count in range(limits.fewest, most + 1):
            nodes = order[fewest[order] <= count].tolist()
            for start in range(0, len(nodes), _BATCH):
                sets = [
                    (*self._cost(pods), node, pods)
                    for node in nodes[start : start + _BATCH]
                    for pods in self._on(node, count)
                ]
                for *_, node, pods in sorted(sets, key=lambda entry: entry[:-1]):
                    if self._stuck.isdisjoint(map(_kind, pods)):
                        yield node, pods

    def _cost(self, pods: list[Pod]) -> tuple[int, Cost, int, float, int]:
        costs = [self._pods_to_move.cost(pod) for pod in pods]
        bulk, deletion_cost = sum(map(self._bulk, pods)), sum(pod.deletion_cost for pod in pods)
        return max(pod.priority for pod in pods), max(costs), sum(costs), bulk, deletion_cost

    def _bulk(self, pod: Pod) -> float:
        ctx = self._ctx
        return ctx.cached(pod.demand, lambda: float(ctx.cluster.vector(pod.demand) @ bulk_scale(ctx)))

    def _on(self, node: int, count: int) -> Iterator[list[Pod]]:
        if node not in self._choices:
            self._choices[node] = self._split(node)
        forced, optional = self._choices[node]
        optional = [pod for pod in optional if _kind(pod) not in self._stuck]
        vector = self._ctx.cluster.vector
        short = self._short[:, node] - sum(vector(pod.demand)[self._rows] for pod in forced)
        rows: Indexes = self._rows[short > 0]
        if count < len(forced) or (count > len(forced) and not len(rows) and not self._breaks_rules[node]):
            return
        sizes = [vector(pod.demand)[rows].tolist() for pod in optional]
        steps = iter(range(_STEPS_PER_NODE))
        covers = _covers(
            sizes,
            kinds=list(map(_kind, optional)),
            short=short[short > 0].tolist(),
            count=count - len(forced),
            minimal=not self._breaks_rules[node],
            steps=steps,
        )
        for chosen in islice(covers, _SETS_PER_NODE):
            yield forced + [optional[index] for index in chosen]
        if next(covers, None) is not None or next(steps, None) is None:
            self._cut_short[node] = True

    def _split(self, node: int) -> tuple[list[Pod], list[Pod]]:
        """The pods that must go, for a port, a claim or an affinity rule, and those that may."""
        pods = self._pods_to_move.movable(node, self._pod.priority)
        pods.sort(
            key=lambda pod: (pod.priority, self._pods_to_move.cost(pod), self._bulk(pod), self._ctx.leaving_order(pod))
        )
        if not self._breaks_rules[node]:
            return [], pods
        if reason := self._rule_broken(node, pods):
            self._blocked[node] = f"{reason}, whatever moves"
            return [], []
        forced = [pod for pod in pods if self._rule_broken(node, [other for other in pods if other is not pod])]
        return forced, [pod for pod in pods if pod not in forced]

    def _rule_broken(self, node: int, without: list[Pod]) -> str | None:
        cluster = self._ctx.cluster
        wanted = [term for term in self._pod.shape.affinity if not term.weight]
        with cluster.journal.trial():
            cluster.vanish(pod for pod in without if not any(cluster.index.matches(term, pod) for term in wanted))
            return next(
                (why for why, mask in self._ctx.rejections(self._pod, only="rules").items() if mask[node]), None
            )

    def _clear(self, node: int, pods: list[Pod]) -> bool:
        ctx, pod = self._ctx, self._pod
        free = ctx.cluster.allocatable - ctx.cluster.held
        goal = partial(_while_pending, pod)
        purpose = f"makes room for {pod.key}"
        clearing = Clearing(node=node, pods=pods, purpose=purpose, rank=Rank.ROOM, goal=goal, beneficiary=pod)
        failure = clearing.attempt(ctx, free=free, favoured=ctx.nodes.all)
        if failure:
            blocker, refusal = failure
            self._blocked.setdefault(node, f"a pod that would have to move cannot ({refusal.code})")
            if refusal.remedy in (Remedy.STEER, Remedy.DIRECT):
                self._remedy, self._blocked[node] = refusal.remedy, "the scheduler would put the moved pods back"
            elif blocker is not pod and self._cannot_leave(blocker, node):
                self._stuck.add(_kind(blocker))
        return failure is None

    def _cannot_leave(self, pod: Pod, node: int) -> bool:
        """In any set. The moves for earlier Pending pods may have made it ineligible since the pods were gathered."""
        ctx = self._ctx
        fits_elsewhere = ctx.fits(pod).any(where=np.arange(len(ctx.nodes)) != node)
        return not fits_elsewhere or ctx.obstacle(pod, Rank.ROOM) is not None


def _need(pod: Pod) -> object:
    """Pending pods with the same need have the same prospects."""
    return pod.namespace, pod.shape, id(pod.labels), pod.claims


def _kind(pod: Pod) -> object:
    """Pods of one kind on one node are interchangeable."""
    return pod.node, id(pod.shape), id(pod.labels), id(pod.owners), pod.claims


def _while_pending(pending: Pod, ctx: Context, _: Pod) -> Mask:
    return ctx.nodes.all if pending.active and not (pending.node or pending.status.nominated) else ctx.nodes.none


def _covers(
    sizes: list[list[float]],
    *,
    kinds: list[object],
    short: list[float],
    count: int,
    minimal: bool,
    steps: Iterator[int],
) -> Iterator[list[int]]:
    """Sets of exactly `count` indexes whose sizes add up to `short`, early indexes first, while the `steps` last."""
    largest = _largest_sums(sizes, count, resources=len(short))

    def extend(start: int, left: list[float], chosen: list[int]) -> Iterator[list[int]]:
        picks, covered = count - len(chosen), all(amount <= 0 for amount in left)
        if not picks and covered:
            yield chosen
        if not picks or (covered and minimal):
            return
        seen = set()
        for index, _ in zip(range(start, len(sizes) - picks + 1), steps, strict=False):
            if kinds[index] not in seen:
                seen.add(kinds[index])
                rest = [amount - size for amount, size in zip(left, sizes[index], strict=True)]
                if all(amount <= most for amount, most in zip(rest, largest[index + 1][picks - 1], strict=True)):
                    yield from extend(index + 1, rest, [*chosen, index])

    return extend(0, short, [])


def _largest_sums(sizes: list[list[float]], count: int, *, resources: int) -> list[list[list[float]]]:
    """Entry [start][picks]: for each resource, the sum of the `picks` largest sizes from `start` on."""
    table = np.zeros((len(sizes) + 1, count + 1, resources))
    for start in reversed(range(len(sizes))):
        later = table[start + 1]
        table[start, 1:] = np.maximum(later[1:], later[:-1] + sizes[start])
    sums: list[list[list[float]]] = table.tolist()
    return sums
