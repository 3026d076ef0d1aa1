"""The order in which a plan's moves are queued."""

from collections.abc import Sequence
from itertools import groupby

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
        # The plan begins with the pods that matter least, so that a failure shows on those.
        runs = groupby(urgent, lambda move: (move.pod.priority, move.cost))
        urgent = [move for _, run in runs for move in _most_waves_first(list(run), cluster)]
    return urgent + others


def _most_waves_first(moves: list[PlannedMove], cluster: Cluster) -> list[PlannedMove]:
    """Few moves may start at first. A workload that needs many waves would end the run later for each that it waits."""
    last_wave: dict[Workload, int] = {}
    for move in moves:
        workload = cluster.workload(move.pod)
        last_wave[workload] = max(move.wave, last_wave.get(workload, 0))
    return sorted(moves, key=lambda move: move.wave - last_wave[cluster.workload(move.pod)])


def _fit_in_any_order(moves: list[PlannedMove], cluster: Cluster) -> bool:
    """Whether each node that gets a replacement has room for all of them, so that none can take another's place."""
    if not (moves and all(map(_needs_only_room, moves))):
        return False
    nodes = [cluster.nodes.index.get(move.assumed_node) for move in moves]
    if None in nodes:
        return False
    total = np.sum([cluster.vector(cluster.replacement(move.pod).demand) for move in moves], axis=0)
    total[PODS + 1 : SCORED_MEMORY + 1] = 0  # those rows are for scores alone
    free = (cluster.allocatable - cluster.held).T[np.array(nodes)]
    return bool(((free >= total) | (total == 0)).all())


def _needs_only_room(move: PlannedMove) -> bool:
    """Its planned node will do for it as long as that has room, whichever pods have come there."""
    shape = move.pod.shape
    has_hard_terms = any(each.hard for each in shape.spread) or any(not term.weight for term in shape.anti_affinity)
    needs_more = has_hard_terms or shape.affinity or shape.host_ports or shape.device_claims or move.pod.claims
    return mends_hard_rule(move.disruption) and not (needs_more or move.group or move.steer)
