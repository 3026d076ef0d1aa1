"""The spare nodes that repacked machines need, so that any one of them can be lost while the other pods stay put."""

from typing import NamedTuple

import numpy as np

from descheduler.analysis.capacity.movable import Census, MovablePods, by_node
from descheduler.analysis.capacity.outages import Outages
from descheduler.analysis.capacity.repacking import Machines, Repacked, Repacking
from descheduler.model.node import ZONE
from descheduler.planning.workloads.pinning import names_a_host
from descheduler.simulation.binpack.assignment import NOWHERE
from descheduler.simulation.cluster.nodes import Mask

_MOST_CANDIDATES = 12  # for one spare: of the cheapest machines, and as many of the roomiest
_FEW_NODES = 100  # among more, a spare too many matters less than the time that it takes to find out


class Spares(NamedTuple):
    machines: list[int]  # each spare is an empty copy of one of these
    tied_pods: int  # that can run on one node only, so that no spare helps them


def spares_for(
    census: Census, movable: MovablePods, machines: Machines, repacking: Repacking, best: Repacked, *, roomy: bool
) -> Spares:
    """Gives every machine a spare that could take all its pods, and then drops each spare that is not needed.

    `roomy` says that room was left on the machines, which may make up for a spare however many they are.
    """
    packing, count = repacking.without_headroom, len(machines.nodes)
    tied = repacking.misplaced.copy()
    for column in np.flatnonzero((packing.allowed.sum(1) == 1)[packing.kinds]).tolist():
        tied[column] |= names_a_host(census.cluster.snapshot, movable.pods[column])
    counted = ~tied & (best.places != NOWHERE)
    places, kinds, prices = best.places[counted], packing.kinds[counted], packing.known_prices()
    load = by_node(packing.sizes[:, counted], places, count)
    zones = np.unique([node.place(ZONE) for node in machines.nodes], return_inverse=True)[1]
    # Rules between pods still hold if a node's pods move together, and stay in their zone.
    keeps_zone = np.bincount(places, movable.has_pod_rules[counted], count) > 0
    bulk = (1 / np.maximum(machines.allocatable[:2].mean(1), 1)) @ np.stack((load[:2], packing.room[:2]))

    def covered_by(spare: int) -> Mask:
        refused = np.bincount(places, ~packing.allowed[:, spare][kinds], count) > 0
        fits = (load <= np.maximum(packing.room[:, [spare]], 0)).all(0)
        covered: Mask = fits & ~refused & (~keeps_zone | (zones == zones[spare]))
        return covered

    spares: list[int] = []
    uncovered = np.bincount(places, minlength=count) > 0
    while uncovered.any():
        fullest = int(np.where(uncovered, bulk[0], -1).argmax())
        able = packing.allowed[np.unique(kinds[places == fullest])].all(0) & (load[:, [fullest]] <= packing.room).all(0)
        hosts = np.flatnonzero(able & ~machines.stays & (~keeps_zone[fullest] | (zones == zones[fullest])))
        orders = np.lexsort((-bulk[1, hosts], prices[hosts])), np.lexsort((prices[hosts], -bulk[1, hosts]))
        candidates = {int(host) for order in orders for host in hosts[order[:_MOST_CANDIDATES]]} or {fullest}
        covers = {spare: covered_by(spare) & uncovered for spare in sorted(candidates)}
        spare = min(covers, key=lambda each: (-np.count_nonzero(covers[each]), prices[each]))
        spares.append(spare)
        uncovered &= ~covers[spare]
        uncovered[fullest] = False

    if roomy or np.count_nonzero(best.kept) <= _FEW_NODES:
        excused = {movable.pods[column].key for column in np.flatnonzero(tied).tolist()}
        for spare in sorted(spares, key=lambda each: -prices[each]):
            fewer = spares.copy()
            fewer.remove(spare)
            room = np.maximum(packing.room[:3, [*np.flatnonzero(best.kept), *fewer]], 0)
            if (room.sum(1) - room[:, : np.count_nonzero(best.kept)].max(1) < load[:3].sum(1)).any():
                continue
            if Outages(Census(repacking.as_cluster(best, fewer), census.schedulers)).can_lose_any_node(excused):
                spares = fewer
    return Spares(spares, int(np.count_nonzero(tied)))
