"""How many pods of a workload may leave a node that must be emptied. They wait only for pods that are on their way."""

from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.arrivals import Arrivals, arrivals_of
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.health import Health, health, is_starting


class Places(NamedTuple):
    now: int
    in_a_wave: int  # once the pods that are on their way have arrived


def places_in_a_drain(planning: PlanningState, pod: Pod, budgets: Budgets) -> Places:
    """As many as their budget allows, or else pacing.maxUnavailablePerWorkload. The last available pod goes alone."""
    cluster, now, stops = planning.cluster, planning.now, planning.stops
    state, pace, arrivals = health(cluster, pod), cluster.pace(pod), arrivals_for(planning, pod)
    if not pace.surge:
        return Places(state.replicas, state.replicas)
    siblings = cluster.siblings(pod) if stops.pods else ()
    about_to_stop = sum(each.ready and each.key in stops.pods and each is not pod for each in siblings)
    is_warming = is_starting(cluster, pod, now)
    others = state.available(now) - about_to_stop - (not is_warming)
    if others <= 0:
        return Places(0 if arrivals.total - is_warming + about_to_stop else 1, 1)
    if others == 1 and is_warming:  # it would be taken for the last
        return Places(0, 1)
    if stops.own == pod.key or not pace.waves:  # a pod that has left its Services has had its turn
        return Places(others, others)
    # The new pods of a rollout would keep its old ones waiting to the end.
    away = (arrivals.by_owner[pod.owner.name] if pod.owner else 0) - is_warming + about_to_stop
    if budgets:  # its status takes a pod for healthy as soon as that is Ready
        spare = min(map(budgets.spare, budgets))
        places = spare - (state.ready - state.available(now) - is_warming)
    else:
        places = allowance_of(planning.settings.pacing.max_unavailable_per_workload.of(state.replicas), state) - away
    return Places(min(places, others), min(places, others) + away)


def allowance_of(most_unavailable: int, state: Health) -> int:
    """An ordered StatefulSet would start its pods one at a time anyway."""
    return 1 if state.ordered else max(most_unavailable, 1)


def arrivals_for(planning: PlanningState, pod: Pod) -> Arrivals:
    patience = planning.settings.pacing.wave_timeout.seconds
    key = ("arrivals", pod.namespace, pod.owner)
    return planning.once(
        key,
        lambda: arrivals_of(planning.cluster, pod, planning.now, patience=patience, unawaited=planning.rules.unawaited),
    )
