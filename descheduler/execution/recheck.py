"""Puts a planned eviction to the gate once more, on the live cluster, and changes nothing."""

from collections.abc import Sequence

import numpy as np

from descheduler.execution.flights import Flight
from descheduler.planning.disruptions import Disruption, Room
from descheduler.planning.plan import Eviction, Verdict
from descheduler.planning.planner import Planner
from descheduler.planning.queueing import attempt_for, book_pending
from descheduler.planning.refusals import Code, Refusal
from descheduler.simulation.forecast import Forecast

CROWDED = Refusal(Code.DEFERRED, "it could take the place meant for a replacement that has not been made yet")


def recheck(planner: Planner, requests: Sequence[Disruption], late: Sequence[Flight]) -> Verdict:
    """The verdict on the first request. The others are the rest of its group, and must still be possible.

    A late replacement, such as a StatefulSet's, is scheduled only when the old pod has gone, and the scheduler keeps
    no room for it. So the move must be good whether that comes before or after.
    """
    cluster = planner.scene.cluster
    with cluster.journal.trial():
        if planner.scene.settings.placement.checked:
            book_pending(planner.scene)
        with cluster.journal.trial():
            verdict = _submit(planner, requests)
        if isinstance(verdict, Refusal) or not (late and verdict.expected):
            return verdict
        with cluster.journal.trial():
            late = [flight for flight in late if _lands_well(planner, flight)]
            if isinstance(planner.gate.submit(requests[0]), Refusal):
                return CROWDED
        contested = (node for flight in late for node in flight.eviction.expected if node in verdict.expected)
        cluster.evict(verdict.pod)
        cluster.bind(verdict.pod, cluster.nodes.index[next(contested, verdict.booked)])
        return verdict if all(_lands_well(planner, flight) for flight in late) else CROWDED


def helpful_nodes(planner: Planner, eviction: Eviction) -> frozenset[str] | None:
    nodes = planner.scene.cluster.nodes
    if not (eviction.helpful and eviction.is_move):
        return None
    return frozenset(nodes.names_of(np.unpackbits(np.frombuffer(eviction.helpful, np.uint8), count=len(nodes)) > 0))


def _submit(planner: Planner, requests: Sequence[Disruption]) -> Verdict:
    try:
        verdicts = [planner.gate.submit(request) for request in requests]
    except Exception as error:  # a plugin that raises loses only its own moves
        return Refusal(Code.CHANGED, f"its strategy failed: {error!r}")
    refusal = next((verdict for verdict in verdicts if isinstance(verdict, Refusal)), None)
    if refusal is not None:
        return refusal
    group = requests[0].group
    if isinstance(group, Room) and group.node in planner.scene.cluster.nodes.index:
        fits = planner.contexts[requests[0].step].fits(group.beneficiary, settled=True)
        if not fits[planner.scene.cluster.nodes.index[group.node]]:
            return Refusal(Code.NO_FIT, f"{group.beneficiary.key} would no longer fit on {group.node}")
    return verdicts[0]


def _lands_well(planner: Planner, flight: Flight) -> bool:
    """Books the replacement, if it would land where it helps."""
    nodes, forecast = planner.scene.cluster.nodes, Forecast(attempt_for(planner.scene, flight.pod))
    wanted = nodes.all if flight.helpful is None else nodes.named(flight.helpful)
    if not (forecast.certain & wanted).any() or not (landing := forecast.landing(wanted)).good:
        return False
    planner.scene.cluster.bind(flight.pod, int(landing.nodes[0]))
    return True
