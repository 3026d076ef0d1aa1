"""How many nodes the pods need: each pool repacked under the scheduler's filters, and all pools as one."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from descheduler.model.node import HOSTNAME, POOL_LABELS, Node
from descheduler.model.pod import Pod, Shape
from descheduler.model.selectors import Selector
from descheduler.model.snapshot import Snapshot
from descheduler.simulation import filters
from descheduler.simulation.attempt import Attempt
from descheduler.simulation.cluster import PODS, Cluster
from descheduler.simulation.nodes import Mask
from descheduler.simulation.profile import Schedulers

_SHOWN = ("cpu", "memory")
_MERGED = "(merged)"
_ROOM_ONLY = frozenset({"NodeResourcesFit"})


class Size(Struct, rename="camel"):
    size: str
    nodes_needed: int
    pods_too_big: int
    slack_percent: dict[str, float]
    node_loss_percent: float


class Pool(Struct, rename="camel"):
    """CPU is in millicores and memory in bytes. Slack is the share of allocatable that nothing requests."""

    name: str
    nodes: int
    nodes_needed: int
    requests: dict[str, int]
    slack_percent: dict[str, float]
    largest_pod: dict[str, int]
    node_loss_percent: float
    repacked_allocatable: dict[str, int]
    repacked_slack_percent: dict[str, float]
    repacked_node_loss_percent: float
    sizes: list[Size]


class Capacity(Struct, rename="camel", kw_only=True):
    kind: str = "Capacity"
    version: int = 1
    pools: list[Pool]
    merged: Pool
    repacked_slack_percent: dict[str, float]  # of all pools together, each repacked by itself
    warnings: list[str] = field(default_factory=list)


class _Packing(NamedTuple):
    cluster: Cluster
    used: Mask
    left_over: list[Pod]


def capacity_of(
    snapshot: Snapshot, schedulers: Schedulers, pool_label: str, sizes: Mapping[str, Mapping[str, int]]
) -> Capacity:
    """`sizes` maps a name to a machine's allocatable resources."""
    cluster, members = Cluster(snapshot), dict[str, list[Node]]()
    for node in cluster.nodes:
        members.setdefault(node.pool(pool_label), []).append(node)
    survey = _Survey(cluster, schedulers, sizes)
    pools = [survey.pool(name, nodes, ()) for name, nodes in sorted(members.items())]
    if len(pools) == 1:
        merged = replace(pools[0], name=_MERGED)
    else:  # once pools are one, a pod's wish for one of them means nothing
        merged = survey.pool(_MERGED, list(cluster.nodes), (pool_label,) if pool_label else POOL_LABELS)
    room = {name: sum(pool.repacked_allocatable[name] for pool in pools) for name in _SHOWN}
    free = {name: sum(p.repacked_allocatable[name] * p.repacked_slack_percent[name] for p in pools) for name in _SHOWN}
    warnings = list(snapshot.warnings)
    if list(members) == [""]:
        warnings.append(f"no node has {pool_label or 'a usual pool label'}, so all are one pool; see --pool-label")
    if cluster.waiting:
        warnings.append(f"{len(cluster.waiting)} Pending pod(s) belong to no pool, and are not counted")
    slack = {name: round(free[name] / max(room[name], 1), 1) for name in _SHOWN}
    return Capacity(pools=pools, merged=merged, repacked_slack_percent=slack, warnings=warnings)


class _Survey:
    def __init__(self, cluster: Cluster, schedulers: Schedulers, sizes: Mapping[str, Mapping[str, int]]) -> None:
        self._cluster, self._schedulers, self._sizes = cluster, schedulers, sizes

    def pool(self, name: str, nodes: list[Node], ignored: Sequence[str]) -> Pool:
        cluster, mask = self._cluster, self._cluster.nodes.named(node.name for node in nodes)
        running = [pod for node in nodes for pod in cluster.pods_on(cluster.nodes.index[node.name]) if pod.active]
        shapes = {shape: _portable(shape, ignored) for shape in {pod.shape for pod in running}}
        tenants = [replace(pod, node="", shape=shapes[pod.shape]) for pod in running if not pod.fixed]
        packed = self._pack([(node, node.name) for node in nodes], tenants)
        # First fit is a heuristic; the pods as they run today are an answer too.
        today = _Packing(cluster, cluster.nodes.named(pod.node for pod in running if not pod.fixed), [])
        best = today if packed.left_over or today.used.sum() < packed.used.sum() else packed
        usable = (
            mask & cluster.nodes.ready & ~cluster.nodes.cordoned & (cluster.requested[PODS] < cluster.allocatable[PODS])
        )
        free = np.maximum(cluster.allocatable - cluster.requested, 0)[: len(_SHOWN), usable]
        return Pool(
            name,
            len(nodes),
            int(best.used.sum()),
            {resource: int(cluster.requested_of(resource)[mask].sum()) for resource in _SHOWN},
            _slack(cluster, mask),
            dict(zip(_SHOWN, map(int, max(map(tuple, free.T.tolist()), default=(0, 0))), strict=True)),
            _loss(cluster, mask),
            {resource: int(best.cluster.allocatable_of(resource)[best.used].sum()) for resource in _SHOWN},
            _slack(best.cluster, best.used),
            _loss(best.cluster, best.used),
            [self._size(label, size, nodes, tenants) for label, size in self._sizes.items()],
        )

    def _size(self, label: str, size: Mapping[str, int], models: list[Node], tenants: list[Pod]) -> Size:
        """New machines take their labels, taints and DaemonSet pods from the present ones in turn."""
        count, last = len(models), None
        while True:
            machines = [
                (
                    replace(
                        m,
                        name=f"{i:06}",
                        labels={**m.labels, HOSTNAME: f"{i:06}"},
                        allocatable={**m.allocatable, **size},
                    ),
                    m.name,
                )
                for i, m in enumerate(islice(cycle(models), count))
            ]
            packed = self._pack(machines, tenants)
            if len(packed.left_over) in (0, last):
                cluster, used = packed.cluster, packed.used
                return Size(label, int(used.sum()), len(packed.left_over), _slack(cluster, used), _loss(cluster, used))
            count, last = count * 3, len(packed.left_over)

    def _pack(self, machines: list[tuple[Node, str]], tenants: list[Pod]) -> _Packing:
        """Largest first packs tightest, unless it fills a node that a choosy pod needs; so both orders are tried."""
        orders = (False, True) if 0 < sum(map(_choosy, tenants)) < len(tenants) else (False,)
        packings = (self._first_fit(machines, tenants, choosy_first) for choosy_first in orders)
        return min(packings, key=lambda packing: (len(packing.left_over), packing.used.sum()))

    def _first_fit(self, machines: list[tuple[Node, str]], tenants: list[Pod], choosy_first: bool) -> _Packing:
        source = self._cluster
        fixtures = [
            replace(pod, node=node.name)
            for node, model in machines
            for pod in source.pods_on(source.nodes.index[model])
            if pod.active and pod.fixed
        ]
        pods = [replace(pod, slot=slot) for slot, pod in enumerate((*tenants, *fixtures))]
        nodes = {node.name: replace(node, cordoned=False) for node, _ in machines}
        cluster = Cluster(replace(source.snapshot, nodes=nodes, pods=pods))
        cluster.nominated.clear()
        # Sizes count by how scarce each resource is. Pods that need a neighbour wait until the others are placed.
        room = np.maximum(cluster.allocatable.sum(1), 1)
        demand = sum((cluster.vector(pod.demand) for pod in pods), np.zeros(len(room)))
        scale = demand / room / room * np.isin(np.arange(len(room)), list(cluster.rows.values()))
        order = sorted(
            pods[: len(tenants)],
            key=lambda p: (
                any(not t.weight for t in p.shape.affinity),
                not (choosy_first and _choosy(p)),
                -float(cluster.vector(p.demand) @ scale),
            ),
        )
        used, left_over, bigness = cluster.nodes.none.copy(), [], scale @ cluster.allocatable
        for pod in order:
            attempt = Attempt(cluster, pod, self._schedulers[pod.shape.scheduler])
            fits = filters.feasible(attempt)
            if not fits.any() and not (filters.feasible(attempt, filters.IGNORE_PODS).any() and not pod.shape.affinity):
                # It breaks a rule today too, or needs a pod in another pool.
                fits = filters.feasible(attempt, _ROOM_ONLY)
            if not fits.any():
                left_over.append(pod)
                continue
            # The tightest node in use, or else the largest new one.
            cost = np.where(used, scale @ (cluster.allocatable - cluster.requested), 2 * bigness.max() - bigness + 1)
            node = int(np.where(fits, cost, np.inf).argmin())
            cluster.bind(pod, node)
            used[node] = True
        return _Packing(cluster, used, left_over)


def _choosy(pod: Pod) -> bool:
    shape, rules = pod.shape, pod.shape.rules
    apart = any(each.hard for each in shape.spread) or any(not term.weight for term in shape.anti_affinity)
    return bool(apart or pod.claims or shape.host_ports or rules.required or rules.selector.requirements)


def _portable(shape: Shape, ignored: Sequence[str]) -> Shape:
    """Without rules on the `ignored` labels, and without spread over hosts, which any number of hosts can meet."""
    rules = shape.rules
    selector = Selector(tuple(r for r in rules.selector.requirements if r.key not in ignored))
    terms = [
        replace(t, match_expressions=tuple(r for r in t.match_expressions or () if r.key not in ignored))
        for t in rules.required or ()
    ]
    required = tuple(terms) if terms and all(t.match_expressions or t.match_fields for t in terms) else None
    spread = tuple(each for each in shape.spread if each.key != HOSTNAME or each.min_domains > 1)
    return replace(shape, rules=replace(rules, selector=selector, required=required), spread=spread)


def _slack(cluster: Cluster, mask: Mask) -> dict[str, float]:
    totals = {
        name: (cluster.requested_of(name)[mask].sum(), cluster.allocatable_of(name)[mask].sum()) for name in _SHOWN
    }
    return {name: round(float(100 - 100 * used / room), 1) if room else 0 for name, (used, room) in totals.items()}


def _loss(cluster: Cluster, mask: Mask) -> float:
    rows = [cluster.requested_of(name)[mask] for name in _SHOWN]
    return round(float(max(100 * row.max(initial=0) / max(row.sum(), 1) for row in rows)), 1)
