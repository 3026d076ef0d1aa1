"""Checks a planned move once more, on the live cluster, and changes nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from descheduler.execution.cache import ClusterCache
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.model.pod import Pod
from descheduler.planning.disruptions import Disruption, Room
from descheduler.planning.placement.scheduler_queue import assume_pending, attempt_for
from descheduler.planning.plan import PlannedMove, Verdict
from descheduler.planning.planner import Planner
from descheduler.planning.refusals import Code, Refusal
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.forecast import Forecast

CROWDED = Refusal(Code.DEFERRED, "it could take the place meant for a replacement that has not been made yet")
# These may pass by themselves, as the pods that are under way become available.
PASSING = (Code.PACING, Code.BUDGET, Code.STALE_BUDGET, Code.STARTING, Code.NOT_CREATABLE, Code.DOWNTIME)


class _Unlanded(NamedTuple):
    move: ActiveMove
    old: Pod  # as the watch shows it
    new: Pod  # the replacement, or the old pod's slot in its stead


def recheck(
    planner: Planner,
    cache: ClusterCache,
    disruptions: Sequence[Disruption],
    *,
    under_way: Iterable[ActiveMove],
    begun: bool,
    serving: Pod | None = None,
) -> Verdict:
    """The verdict on the first disruption. The others are the rest of its group, and must still be possible.

    A replacement whose node is known is assumed to be there already, as kube-scheduler does with a pod that it is
    binding. A late one, such as a StatefulSet's, is scheduled only when the old pod has gone, and the scheduler keeps
    no room for it. So the move must be good whether that comes before or after.

    `serving` is the pod as it was before this move stopped its traffic, since that stop is no reason against the move.
    """
    cluster, group = planner.planning.cluster, disruptions[0].group
    unlanded = [_unlanded(cache, move) for move in under_way if move.is_unlanded and move.planned.expected]
    late = [each for each in unlanded if not each.move.known_node and each.move.result.replacement is None]
    if planner.planning.rules.must_leave and planner.planning.settings.placement.allow_pending:
        late = []  # any node will do for each of them, and so will none
    pending = cache.with_slot(cache.latest(group.beneficiary)) if isinstance(group, Room) else None
    try:
        with cluster.journal.trial():
            if serving:
                cluster.assume_serving(disruptions[0].pod, serving)
            for each in unlanded:
                _assume(cluster, each)
            if planner.planning.settings.placement.checked:
                assume_pending(planner.planning)
            with cluster.journal.trial():
                verdict = _submit(planner, disruptions, begun=begun, pending=pending)
            if isinstance(verdict, Refusal) or not (late and verdict.expected):
                return verdict
            return verdict if _good_in_either_order(planner, verdict, late) else CROWDED
    except Exception as error:  # noqa: BLE001 - a plugin that raises loses only its own moves
        return Refusal(Code.CHECK_FAILED, f"the last check before its eviction raised {error!r}")


def _unlanded(cache: ClusterCache, move: ActiveMove) -> _Unlanded:
    new = move.result.replacement
    return _Unlanded(move, cache.latest(move.pod), cache.with_slot(cache.latest(new) if new else move.pod))


def _assume(cluster: Cluster, unlanded: _Unlanded) -> None:
    move, old, new = unlanded
    if (node := cluster.nodes.index.get(move.known_node)) is None:
        return
    if old.active and not old.released:
        cluster.evict(old)
    if cluster.where[new.slot] == cluster.nowhere and not new.status.nominated:  # a nomination holds its room already
        cluster.bind(new, node)


def _submit(planner: Planner, disruptions: Sequence[Disruption], *, begun: bool, pending: Pod | None) -> Verdict:
    verdicts = [planner.checker.submit(disruption) for disruption in disruptions]
    refusals = [verdict for verdict in verdicts if isinstance(verdict, Refusal)]
    if refusals:
        # A group that has begun goes on while another of its pods only has to wait for its turn.
        only_waits = begun and all(refusal.code in PASSING for refusal in refusals)
        return verdicts[0] if only_waits else refusals[0]
    group, nodes = disruptions[0].group, planner.planning.cluster.nodes
    if group and pending and group.node in nodes.index:
        fits = planner.contexts[disruptions[0].step].fits(pending, settled=True)
        if not fits[nodes.index[group.node]]:
            return Refusal(Code.NO_FIT, f"{pending.key} would no longer fit on {group.node}")
    return verdicts[0]


def _good_in_either_order(planner: Planner, planned: PlannedMove, late: Sequence[_Unlanded]) -> bool:
    cluster = planner.planning.cluster
    with cluster.journal.trial():
        late = [each for each in late if _lands_well(planner, each)]
        after_them = planner.checker.submit(planned.disruption)
    if isinstance(after_them, Refusal) or after_them.after_departures:
        return False
    contested = (node for each in late for node in each.move.planned.expected if node in planned.expected)
    cluster.evict(planned.pod)
    cluster.bind(planned.pod, cluster.nodes.index[next(contested, planned.assumed_node)])
    return all(_lands_well(planner, each) for each in late)


def _lands_well(planner: Planner, late: _Unlanded) -> bool:
    """Assumes the replacement on its node, if it would land where it helps."""
    cluster, move, planned = planner.planning.cluster, late.move, late.move.planned
    nodes, forecast = cluster.nodes, Forecast(attempt_for(planner.planning, late.new))
    if planned.direct:
        wanted = nodes.named(planned.expected)
    else:
        wanted = nodes.all if move.helpful is None else nodes.named(move.helpful)
    if not (forecast.certain & wanted).any():
        return False
    if planned.direct:
        cluster.bind(late.new, int(wanted.argmax()))
        return True
    least = planner.planning.settings.placement.least_chance(downtime=planned.downtime)
    landing = forecast.landing(wanted, least_chance=least)
    if landing.good:
        cluster.bind(late.new, int(landing.nodes()[0]))
    return landing.good
