"""The parts of a system take turns, as the replicas of a workload do."""

from collections.abc import Hashable

from descheduler.model.pod import Pod
from descheduler.planning.disruptions import Disruption, mends_hard_rule
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.rules.drain_pacing import arrivals_for
from descheduler.planning.rules.waves import Accounts, Turn
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.arrivals import is_recovering, is_stopping
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.health import health, is_starting
from descheduler.planning.workloads.systems import System, systems_of


def turns_for(planning: PlanningState, disruption: Disruption, budgets: Budgets) -> Accounts | Refusal:
    """Any two parts may hold the two copies of a shard. Only a budget over all of them says how many pods may go."""
    cluster, pod, accounts = planning.cluster, disruption.pod, Accounts()
    if not pod.ready or planning.stops.own == pod.key or not cluster.pace(pod).turns:
        return accounts
    for system in systems_of(cluster, pod):
        part = system.part_of(cluster, pod)
        if (part not in system.whole) if system.labels else _is_under_one_budget(planning, system, budgets):
            continue
        places = 1
        if system.labels:  # groups are replicas of one another
            allowance = planning.settings.pacing.max_unavailable_per_workload.of(len(system.parts))
            places = max(min(allowance, len(system.whole) - 1), 1)
        away = [each for each in _parts_away(planning, system, urgent=mends_hard_rule(disruption)) if each != part]
        if len(away) >= places:
            which = f"group {away[0]}" if system.labels else str(away[0])
            return Refusal(Code.PACING, f"{system.name} can spare no more while {which} is short of a pod")
        accounts[Turn(system.name, part)] = places if planning.rules.must_leave else places - len(away)
    return accounts


def _is_under_one_budget(planning: PlanningState, system: System, budgets: Budgets) -> bool:
    def find() -> bool:
        samples = [pods[-1].labels for pods in system.parts.values()]
        return any(budget.selector and all(map(budget.selector.matches, samples)) for budget in budgets)

    return planning.cluster.until_observed((system.name, *(budget.name for budget in budgets), "covered"), find)


def _parts_away(planning: PlanningState, system: System, *, urgent: bool) -> list[Hashable]:
    """A drain waits only for pods that are on their way, and a hard rule not for those that have long been broken."""

    def is_away(part: Hashable) -> bool:
        pods = system.parts[part]
        if planning.stops.pods and any(pod.key in planning.stops.pods for pod in pods):
            return True
        if system.labels:
            return _is_group_away(planning, pods, is_whole=part in system.whole, urgent=urgent)
        return _is_workload_away(planning, pods[-1], urgent=urgent)

    return planning.once((system.name, urgent), lambda: [*system.missing, *filter(is_away, system.parts)])


def _is_workload_away(planning: PlanningState, pod: Pod, *, urgent: bool) -> bool:
    if planning.rules.must_leave:
        return arrivals_for(planning, pod).total > 0
    state, now = health(planning.cluster, pod), planning.now
    return state.available(now) < state.replicas and not (urgent and state.is_long_broken(now))


def _is_group_away(planning: PlanningState, pods: list[Pod], *, is_whole: bool, urgent: bool) -> bool:
    cluster, now = planning.cluster, planning.now
    if is_whole:
        return any(is_starting(cluster, pod, now) for pod in pods)
    if not (urgent or planning.rules.must_leave):
        return True
    is_new = now < max(pod.created for pod in pods) + planning.settings.pacing.wave_timeout.seconds
    awaited = (pod for pod in pods if pod.uid not in planning.rules.unawaited)
    return is_new or any(is_stopping(pod, now) or is_recovering(cluster, pod, now) for pod in awaited)
