"""Puts a planned eviction to the gate once more, on the live cluster, and changes nothing."""

from collections.abc import Sequence

import numpy as np

from descheduler.execution.flights import Flight
from descheduler.planning.gate import Gate
from descheduler.planning.plan import Code, Eviction, Refusal, Request, Verdict
from descheduler.simulation.forecast import Forecast

CROWDED = Refusal(Code.DEFERRED, "it could take the place meant for a replacement that has not been made yet")


def recheck(gate: Gate, requests: Sequence[Request], late: Sequence[Flight]) -> Verdict:
    """The verdict on the first request. The others are the rest of its group, and must still be possible.

    A late replacement, such as a StatefulSet's, is scheduled only when the old pod has gone, and the scheduler keeps
    no room for it. So the move must be good whether that comes before or after.
    """
    cluster = gate.cluster
    with cluster.journal.trial():
        if gate.settings.placement.check == "Enforce":
            gate.placer.book_pending()
        with cluster.journal.trial():
            verdict = _submit(gate, requests)
        if isinstance(verdict, Refusal) or not (late and verdict.expected):
            return verdict
        with cluster.journal.trial():
            late = [flight for flight in late if _lands_well(gate, flight)]
            if isinstance(gate.submit(requests[0]), Refusal):
                return CROWDED
        contested = (node for flight in late for node in flight.eviction.expected if node in verdict.expected)
        cluster.evict(verdict.pod)
        cluster.bind(verdict.pod, cluster.nodes.index[next(contested, verdict.booked)])
        return verdict if all(_lands_well(gate, flight) for flight in late) else CROWDED


def helpful_nodes(gate: Gate, eviction: Eviction) -> frozenset[str] | None:
    nodes = gate.cluster.nodes
    if not (eviction.helpful and eviction.request.rank):
        return None
    return frozenset(nodes.names_of(np.unpackbits(np.frombuffer(eviction.helpful, np.uint8), count=len(nodes)) > 0))


def _submit(gate: Gate, requests: Sequence[Request]) -> Verdict:
    try:
        verdicts = [gate.submit(request) for request in requests]
    except Exception as error:  # a plugin that raises loses only its own moves
        return Refusal(Code.CHANGED, f"its strategy failed: {error!r}")
    refusal = next((verdict for verdict in verdicts if isinstance(verdict, Refusal)), None)
    if refusal is not None:
        return refusal
    group = requests[0].group
    if group and group.beneficiary and group.node in gate.cluster.nodes.index:
        fits = gate.contexts[requests[0].step].fits(group.beneficiary, settled=True)
        if not fits[gate.cluster.nodes.index[group.node]]:
            return Refusal(Code.NO_FIT, f"{group.beneficiary.key} would no longer fit on {group.node}")
    return verdicts[0]


def _lands_well(gate: Gate, flight: Flight) -> bool:
    """Books the replacement, if it would land where it helps."""
    nodes, forecast = gate.cluster.nodes, Forecast(gate.placer.attempt(flight.pod))
    wanted = nodes.all if flight.helpful is None else nodes.named(flight.helpful)
    if not (forecast.certain & wanted).any() or not (landing := forecast.landing(wanted)).good:
        return False
    gate.cluster.bind(flight.pod, int(landing.nodes[0]))
    return True
