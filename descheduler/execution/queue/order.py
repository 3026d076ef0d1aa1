"""The order in which a plan's moves are queued."""

from collections.abc import Sequence

import numpy as np

from descheduler.planning.disruptions import Move, Rank, mends_hard_rule
from descheduler.planning.plan import PlannedMove
from descheduler.simulation.cluster.cluster import PODS, SCORED_MEMORY, Cluster
from descheduler.simulation.cluster.pods import Workload


def in_starting_order(moves: Sequence[PlannedMove], cluster: Cluster, *, starts_slowly: bool) -> list[PlannedMove]:
    """Hard rules and removals go ahead of moves that only improve the balance. Otherwise the plan's order holds."""
    urgent, others = list[PlannedMove](), list[PlannedMove]()
    for move in moves:
        (others if isinstance(move.disruption, Move) and move.disruption.rank < Rank.HARD else urgent).append(move)
    if starts_slowly and _fit_in_any_order(urgent, cluster):
        urgent = _most_waves_first(urgent, cluster)
    return urgent + others


def _most_waves_first(moves: list[PlannedMove], cluster: Cluster) -> list[PlannedMove]:
    """Few moves may start at first. A workload that needs many waves would end the run later for each that it waits."""
    last_wave: dict[Workload, int] = {}
    for move in moves:
        workload = cluster.workload(move.pod)
        last_wave[workload] = max(move.wave, last_wave.get(workload, 0))
    return sorted(moves, key=lambda move: move.wave - last_wave[cluster.workload(move.pod)])


def _fit_in_any_order(moves: list[PlannedMove], cluster: Cluster) -> bool:
    """Whether each node that gets a replacement still has room for the largest of them, once all have arrived."""
    if not (moves and all(map(_may_land_anywhere, moves))):
        return False
    nodes = [cluster.nodes.index.get(move.assumed_node) for move in moves]
    if None in nodes:
        return False
    sizes = np.array([cluster.vector(cluster.replacement(move.pod).demand) for move in moves])
    sizes[:, PODS + 1 : SCORED_MEMORY + 1] = 0  # those rows are for scores alone
    free, targets = (cluster.allocatable - cluster.held).T, np.array(nodes)
    np.subtract.at(free, targets, sizes)
    largest = sizes.max(axis=0)
    return bool(((free[targets] >= largest) | (largest == 0)).all())


def _may_land_anywhere(move: PlannedMove) -> bool:
    """Any node with room will do for it, whichever pods have come there."""
    shape = move.pod.shape
    has_hard_terms = any(each.hard for each in shape.spread) or any(not term.weight for term in shape.anti_affinity)
    needs_more = has_hard_terms or shape.affinity or shape.host_ports or shape.device_claims or move.pod.claims
    return mends_hard_rule(move.disruption) and not (needs_more or move.group or move.steer)
