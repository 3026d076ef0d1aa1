"""What an eviction draws on: its budget, its workload, its systems and its Services, and the places that each has."""

from functools import partial
from sys import intern

from msgspec import Struct

from descheduler.model.pod import EVICT, Pod
from descheduler.model.snapshot import Budget
from descheduler.planning.disruptions import Disruption, Move, mends_hard_rule
from descheduler.planning.placement.placeholders import is_placeholder
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Limit, Remedy
from descheduler.planning.rules.autoscalers import kept_for_autoscaler
from descheduler.planning.rules.drain_pacing import arrivals_for, places_in_a_drain
from descheduler.planning.rules.turns import turns_for
from descheduler.planning.rules.waves import Accounts, Waves
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.arrivals import stuck_ahead_of
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.costs import (
    is_task,
)
from descheduler.planning.workloads.endpoints import endpoints_of
from descheduler.planning.workloads.health import Health, spare
from descheduler.planning.workloads.members import is_member
from descheduler.planning.workloads.owners import may_be_replaced
from descheduler.planning.workloads.products import group_labels
from descheduler.simulation.cluster.pods import Workload


class Dependents(Struct, frozen=True, gc=False):
    """Who depends on a pod."""

    workload: Workload
    health: Health
    budgets: Budgets
    is_down: bool  # without it nothing serves in its place, or a Service has no endpoint


class Accounting:
    """`waves` holds what the planned moves have drawn so far."""

    def __init__(self, planning: PlanningState) -> None:
        self._planning, self._cluster, self._pacing = planning, planning.cluster, planning.settings.pacing
        self.waves = Waves(planning.cluster.journal)

    def accounts(self, disruption: Disruption, standing: Dependents, *, surge: bool) -> Accounts | Refusal:
        budget = self._budget_account(disruption, standing.budgets, surge=surge)
        if isinstance(budget, Refusal):
            return budget
        workload = self._workload_account(disruption, standing, surge=surge)
        if isinstance(workload, Refusal):
            return workload
        if surge:
            return budget | workload
        turns = turns_for(self._planning, disruption, standing.budgets)
        if isinstance(turns, Refusal):
            return turns
        services = self._service_accounts(disruption)
        return services if isinstance(services, Refusal) else budget | workload | turns | services

    def used_up_service(self, pod: Pod) -> str:
        """One whose other endpoints, if it has any, have been evicted for good; or ""."""
        found = (each for each in endpoints_of(self._cluster, pod) if self.waves.exhausted(each, each.ready - 1))
        return next((each.service for each in found), "")

    def _service_accounts(self, disruption: Disruption) -> Accounts | Refusal:
        """No wave takes all the endpoints of a Service. To take its only one is downtime, and is judged as that."""
        pod, accounts = disruption.pod, Accounts()
        for endpoints in endpoints_of(self._cluster, pod):
            if (places := endpoints.ready - 1) > 0 and not pod.is_machine:
                if self.waves.exhausted(endpoints, places) and not self.is_forced(disruption):
                    return Refusal(Code.PACING, f"the Service {endpoints.service} can spare no more endpoints")
                accounts[endpoints] = places
        return accounts

    def _budget_account(
        self, disruption: Disruption, budgets: Budgets, *, surge: bool, any_one_will_do: bool = False
    ) -> Accounts | Refusal:
        budget = budgets.charged(any_one_will_do=any_one_will_do)
        if not isinstance(budget, Budget):
            return {} if budget is None else budget
        if surge:
            return {} if budgets.is_met(budget) else budgets.spent(budget)
        account, places = (budget.namespace, budget.name), budgets.spare(budget)
        if self.waves.exhausted(account, places):
            return budgets.spent(budget)
        if self.waves.exhausted(account, places := places - kept_for_autoscaler(self._planning, disruption, budget)):
            detail = f"an autoscaler is about to use what PodDisruptionBudget {budget.name} allows"
            return Refusal(Code.BUDGET if self._planning.rules.must_leave else Code.LEFT_TO_AUTOSCALER, detail)
        if self._planning.rules.must_leave:  # later waves also have the places of the pods that are on their way
            places += arrivals_for(self._planning, disruption.pod).total
        return {account: places}

    def _workload_account(self, disruption: Disruption, standing: Dependents, *, surge: bool) -> Accounts | Refusal:
        pod, now = disruption.pod, self._planning.now
        if not pod.ready or group_labels(pod):  # groups take turns instead
            return {}
        state, workload = standing.health, standing.workload
        if self._planning.rules.must_leave:
            return self._account_in_a_drain(pod, standing, surge=surge) if self.is_replica(disruption) else {}
        spare_with = partial(
            spare,
            state,
            floor=0 if surge or EVICT in pod.annotations else disruption.step.evictor.min_replicas - 1,
            urgent=mends_hard_rule(disruption),
            of_members=state.rolling and is_member(self._cluster, pod),
            now=now,
        )
        places = spare_with(allowance=max(self._pacing.max_unavailable_per_workload.of(state.replicas), 1))
        if surge:  # with one at a time, a later run can tell whose replacement a new pod is
            places = min(places, 1)
        if self.waves.exhausted(workload, places):
            most = spare_with(allowance=state.replicas)
            more_would_help = not self.waves.exhausted(workload, min(most, 1) if surge else most)
            return _spares_no_more(standing, now, Limit.UNAVAILABLE if more_would_help else "")
        return {workload: places}

    def _account_in_a_drain(self, pod: Pod, standing: Dependents, *, surge: bool) -> Accounts | Refusal:
        workload = standing.workload
        if surge:  # it takes no pod away
            is_waiting = self.waves.exhausted(workload, 1)
            return Refusal(Code.PACING, f"a pod of {workload} waits for a new node") if is_waiting else {workload: 1}
        places = places_in_a_drain(self._planning, pod, standing.budgets)
        if self.waves.exhausted(workload, places.now):
            return _spares_no_more(standing, self._planning.now)
        may_stay_down = self._pacing.allow_downtime or self._planning.rules.is_inevitable
        stuck = None if may_stay_down else stuck_ahead_of(self._cluster, pod, arrivals_for(self._planning, pod).stuck)
        if stuck:
            detail = f"{workload} would not replace it while {stuck.name} is not Ready"
            return Refusal(Code.DOWNTIME, detail, Remedy.ALLOW_DOWNTIME)
        return {workload: places.in_a_wave}

    def is_replica(self, disruption: Disruption) -> bool:
        """In a drain: it serves, and so will its replacement, which is therefore worth waiting for."""
        cluster, pod = self._cluster, disruption.pod
        if is_task(cluster, pod) or not may_be_replaced(cluster, pod):
            return False
        return not (self.is_forced(disruption) and is_placeholder(cluster, pod))

    def is_forced(self, disruption: Disruption) -> bool:
        """Such a request removes a Ready pod only where no replacement can be counted on, as under --force."""
        return self._planning.rules.must_leave and not isinstance(disruption, Move)


def _spares_no_more(standing: Dependents, now: float, remedy: str = "") -> Refusal:
    state = standing.health
    available = state.available(now)
    condition = "Ready" if available == state.ready else "available"
    detail = f"{standing.workload} can spare no more: {available} of {state.replicas} pods are {condition}"
    return Refusal(Code.PACING, intern(detail), remedy)
