"""Works back from a node's deadline to the steps that each workload's moves have time for."""

import math
from collections import Counter
from collections.abc import Mapping

from descheduler.model.pace import UNHURRIED, Deadline, Pace
from descheduler.model.pod import Pod
from descheduler.planning.config.settings import Pacing
from descheduler.planning.rules.drain_pacing import allowance_of
from descheduler.planning.workloads.arrivals import start_seconds, stop_seconds
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.health import health, replaced_at_once
from descheduler.planning.workloads.systems import fellow_members, systems_of
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

_SLOWER = 1.5  # a replacement's start than the last one's, since its node may have to pull the image
_STEP_SECONDS = 2.0  # for the controllers, the scheduler and our own requests


def paces_for(cluster: Cluster, deadlines: Mapping[str, Deadline], pacing: Pacing, now: float) -> dict[Workload, Pace]:
    """Of the workloads that must leave something out.

    A floor that has been dropped stays so. A replacement would otherwise cease to be available in mid-handover.
    """
    by_workload: dict[Workload, list[Pod]] = {}
    by_budget: Counter[tuple[str, str]] = Counter()
    for name in deadlines.keys() & cluster.nodes.index.keys():
        for pod in cluster.pods_on(cluster.nodes.index[name]):
            if pod.ready_unless_stopped and not pod.fixed:
                by_workload.setdefault(cluster.workload(pod), []).append(pod)
                by_budget.update((budget.namespace, budget.name) for budget in Budgets(cluster, pod) if pod.ready)
    leaving = {pod for pods in by_workload.values() for pod in pods}
    paces = {}
    for workload, pods in by_workload.items():
        deadline = min(deadlines[pod.node].for_pod(pod.shape) for pod in pods)
        fellows = len(leaving.intersection(fellow_members(cluster, pods[0])))
        paces[workload] = _pace(cluster, pods, by_budget, deadline, pacing, now, fellows=fellows)
    return {workload: pace for workload, pace in paces.items() if pace != UNHURRIED}


def _pace(
    cluster: Cluster,
    pods: list[Pod],
    by_budget: Counter[tuple[str, str]],
    deadline: Deadline,
    pacing: Pacing,
    now: float,
    *,
    fellows: int,
) -> Pace:
    """The floor goes first, then the grace, then the surge. `fellows` are the pods that may have their turns first."""
    pod, left = pods[0], deadline.evict_by - now
    state, budgets, to_go = health(cluster, pod), Budgets(cluster, pod), sum(pod.ready for pod in pods)
    start, grace = start_seconds(cluster, pod) * _SLOWER + _STEP_SECONDS, pacing.traffic_grace.seconds
    awaits_stop = not replaced_at_once(pod) and deadline.stop_by < math.inf
    start += stop_seconds(cluster, pod, now) if awaits_stop else 0
    floor, away = state.unhurried_min_ready_seconds, max(state.replicas - state.ready, 0)

    # A budget makes the plain way wait for replacements too.
    plain_waits, width = 0, allowance_of(pacing.max_unavailable_per_workload.of(state.replicas), state)
    for budget in budgets:
        width = budgets.capacity(budget, away=away - state.surging)
        plain_waits = _waits(by_budget[budget.namespace, budget.name], away=width - budgets.spare(budget), width=width)
    if width == 0 and not deadline.is_lost:  # the plain way would never end, so we cannot be late
        return UNHURRIED
    if (width := min(width, state.replicas - 1)) > 0:
        waits = max(plain_waits, _waits(to_go, away=away, width=width))
    else:  # each pod surges, and the replacement of a released one may be Ready already
        waits = to_go - (state.surging and not away)

    # The same just before a replacement is Ready and just after, when its floor begins.
    floors = waits + fellows + (not away)
    # If even the plain way would be late, a grace makes no difference, unless the node is lost.
    graces_fit = plain_waits * (start + grace) + grace <= left or (plain_waits * start > left and not deadline.is_lost)
    was_too_slow = awaits_stop and not cluster.pace(pod).grace  # which shows only while one of its pods stops
    return Pace(
        floor=cluster.pace(pod).floor and floors * (floor + grace) + (floors - 1) * start <= left,
        grace=(graces_fit or not plain_waits) and not was_too_slow and now + grace + _STEP_SECONDS <= deadline.ends_at,
        turns=left > plain_waits * (start + grace) + 2 * grace + _STEP_SECONDS or not systems_of(cluster, pod),
        waves=left > 2 * grace + _STEP_SECONDS,
        surge=left > 0 or deadline.ends_at == math.inf or not pacing.allow_downtime,
    )


def _waits(pods: int, *, away: int, width: int) -> int:
    """For how many starts in a row the last of these pods must wait, if `width` may be away at once."""
    return math.ceil(max(pods + away - width, 0) / width) if width > 0 else 0
