"""Judges every disruption, with the cheapest check first: eligibility, budget, pacing, placement."""

from collections.abc import Hashable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Budget
from descheduler.planning.accounting import Accounting, Dependents
from descheduler.planning.counts import Relocation
from descheduler.planning.disruptions import Disruption, Move
from descheduler.planning.placement.no_fit_cache import NoFitCache
from descheduler.planning.placement.placer import Mode, Placer
from descheduler.planning.plan import Measured, PlannedMove, Skip, Verdict
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.rules.asking import operator_to_ask
from descheduler.planning.rules.downtime import against_downtime
from descheduler.planning.rules.drain_pacing import places_in_a_drain
from descheduler.planning.rules.eligibility import first_objection, objections_to
from descheduler.planning.rules.quotas import charge_growth
from descheduler.planning.rules.surge import surge_obstacle
from descheduler.planning.rules.waves import Accounts
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.costs import (
    Cost,
    cost_of,
    is_last_available,
    is_last_of_workload,
    loses_work,
    means_downtime,
)
from descheduler.planning.workloads.empty_dirs import lost_volumes
from descheduler.planning.workloads.endpoints import sole_service
from descheduler.planning.workloads.health import health, health_of, is_starting
from descheduler.planning.workloads.host_data import has_host_data
from descheduler.planning.workloads.owners import may_be_replaced
from descheduler.planning.workloads.traffic import Traffic, traffic_of

_MOST_COSTS_KEPT = 2048


class _Terms(Struct, frozen=True, gc=False):
    """On what terms a pod may go, placement aside."""

    mode: Mode
    accounts: Accounts
    no_surge: str = ""  # why it does not surge, where the policy would have it do so
    awaits: str = ""  # these two are those of a PlannedMove
    doubt: Refusal | None = None


class MoveChecker:
    """An accepted disruption is applied to the cluster and the cycle's counts, so no room or budget is used twice."""

    def __init__(self, planning: PlanningState) -> None:
        self.planning, self._cluster, self._pacing = planning, planning.cluster, planning.settings.pacing
        self.placer = Placer(planning)
        self.accounting, self._no_fit = Accounting(planning), NoFitCache(planning)
        self._can_surge: dict[Pod, bool] = {}  # asked only of a pod that is its workload's last
        self._costs: dict[Hashable, Cost] = {}  # without a surge; replicas share an entry

    def submit(self, disruption: Disruption) -> Verdict:
        cached = self._no_fit.refusal_for(disruption) if isinstance(disruption, Move) else None
        terms = self._admit(disruption) if cached is None else cached
        if isinstance(terms, Refusal):
            return self._refuse(disruption, terms)
        # A surge that finds no place has a second chance, so its refusal is not cached for other replicas.
        verdict = self.placer.place(disruption, terms.mode, no_fit=None if terms.mode.surge else self._no_fit)
        if isinstance(verdict, Refusal) and terms.mode.surge and _old_pod_may_be_in_the_way(disruption, verdict):
            plainly = self.placer.place(disruption, self._without_surge(disruption.pod))
            if isinstance(plainly, PlannedMove):
                why = f"beside the old pod, {verdict.detail}"
                terms = self._plain_terms(disruption, self._standing(disruption.pod), no_surge=why)
                verdict = plainly
        if isinstance(terms, Refusal):
            return self._refuse(disruption, terms)
        if isinstance(verdict, Refusal):
            return self._refuse(disruption, verdict)
        return self._accept(verdict, terms)

    def obstacle(self, disruption: Disruption) -> Refusal | None:
        """What would refuse it, placement aside. Records nothing."""
        terms = self._admit(disruption)
        return terms if isinstance(terms, Refusal) else None

    def obstacles(self, disruption: Disruption) -> Iterator[Refusal]:
        """Every hold, then the budget or the pacing, then placement. Records nothing."""
        yield from objections_to(self.planning, disruption)
        terms = self._terms(disruption)
        if isinstance(terms, Refusal):
            yield terms
        mode = self._without_surge(disruption.pod) if isinstance(terms, Refusal) else terms.mode
        if isinstance(verdict := self.placer.place(disruption, mode), Refusal):
            yield verdict

    def cost(self, pod: Pod) -> Cost:
        """Of moving the pod in the way that the policy allows."""
        now = self.planning.now
        if not pod.ready and is_starting(self._cluster, pod, now):
            return Cost.DOWNTIME if health(self._cluster, pod).available(now) == 0 else Cost.PROGRESS
        if (cost := self._costs.get(key := self._cluster.equivalence_key(pod))) is None:
            if len(self._costs) >= _MOST_COSTS_KEPT:
                self._costs.clear()
            cost = self._costs[key] = cost_of(self._cluster, pod, downtime=means_downtime(self._cluster, pod, now))
        if cost is not Cost.DOWNTIME or self._pacing.surge == "Never":
            return cost
        if pod not in self._can_surge:
            self._can_surge[pod] = not surge_obstacle(self.planning, pod)
        return cost_of(self._cluster, pod, downtime=not self._can_surge[pod])

    def _admit(self, disruption: Disruption) -> _Terms | Refusal:
        hold = first_objection(self.planning, disruption)
        return self._terms(disruption) if hold is None else hold

    def _terms(self, disruption: Disruption) -> _Terms | Refusal:
        standing = self._standing(disruption.pod)
        if self.accounting.is_forced(disruption) or not self._wants_surge(disruption.pod, standing):
            return self._plain_terms(disruption, standing)
        if why := surge_obstacle(self.planning, disruption.pod):
            return self._plain_terms(disruption, standing, no_surge=why)
        accounts = self.accounting.accounts(disruption, standing, surge=True)
        return accounts if isinstance(accounts, Refusal) else _Terms(Mode(surge=True), accounts)

    def _standing(self, pod: Pod) -> Dependents:
        cluster = self._cluster
        workload, is_down = cluster.workload(pod), means_downtime(cluster, pod, self.planning.now)
        budgets = Budgets(cluster, pod, self.planning.stops)
        return Dependents(workload, health_of(cluster, workload), budgets, is_down=is_down)

    def _wants_surge(self, pod: Pod, standing: Dependents) -> bool:
        if self._pacing.surge == "Never" or not pod.ready:
            return False
        if self._pacing.surge == "Always":
            return True
        is_last = standing.is_down or is_last_of_workload(self._cluster, pod, self.planning.now)
        if is_last and self._cluster.pace(pod).surge:
            # In a drain, a replica that is on its way does what a surge would.
            return not self.planning.rules.must_leave or places_in_a_drain(self.planning, pod, standing.budgets).now > 0
        if not standing.budgets:
            return False
        # A budget that is spent on a pod which is away only asks us to wait.
        whole = standing.health.available(self.planning.now) >= standing.health.replicas
        return whole and standing.budgets.needs_an_extra_pod()

    def _without_surge(self, pod: Pod) -> Mode:
        return Mode(downtime=means_downtime(self._cluster, pod, self.planning.now))

    def _plain_terms(self, disruption: Disruption, standing: Dependents, *, no_surge: str = "") -> _Terms | Refusal:
        accounts = self.accounting.accounts(disruption, standing, surge=False)
        if not isinstance(accounts, Refusal):
            terms = self._unless_down(disruption, standing, accounts)
        elif accounts.code == Code.BUDGET and self.planning.rules.asks_operators:
            terms = self._asking_terms(disruption, standing, accounts)
        else:
            terms = accounts
        if not no_surge:
            return terms
        if isinstance(terms, Refusal):
            return replace(terms, detail=f"{terms.detail}; it cannot surge: {no_surge}")
        return replace(terms, no_surge=no_surge)

    def _unless_down(self, disruption: Disruption, standing: Dependents, accounts: Accounts) -> _Terms | Refusal:
        pod, is_down, service = disruption.pod, standing.is_down, ""
        if self.accounting.is_forced(disruption):  # its sender has accepted the loss of a pod that nothing replaces
            service = self.accounting.used_up_service(pod)
            is_down = bool(service) or (is_down and self.accounting.is_replica(disruption))
        if not is_down:
            return _Terms(Mode(), accounts)
        objection = against_downtime(self.planning, disruption, service=service or sole_service(self._cluster, pod))
        return _Terms(Mode(downtime=True), accounts) if objection is None else objection

    def _asking_terms(self, disruption: Disruption, standing: Dependents, refusal: Refusal) -> _Terms | Refusal:
        """The operator decides when the pod goes, and moves its role first. It cannot keep an only replica up."""
        pod, budget = disruption.pod, standing.budgets.charged()
        if not isinstance(budget, Budget) or refusal != standing.budgets.spent(budget):
            return refusal
        if (manager := operator_to_ask(self.planning, pod, budget)) is None:
            return refusal
        accounts: Accounts = {(budget.namespace, budget.name): 1}
        if manager.successor:  # the pod will be what that is now
            terms = self._unless_down(
                replace(disruption, pod=manager.successor), self._standing(manager.successor), accounts
            )
        elif standing.is_down and is_last_available(self._cluster, pod, self.planning.now):
            terms = self._unless_down(disruption, standing, accounts)
        else:
            terms = _Terms(Mode(), accounts)
        if isinstance(terms, Refusal):
            return terms if manager.is_expected else refusal
        return replace(terms, awaits=refusal.detail, doubt=None if manager.is_expected else refusal)

    def _refuse(self, disruption: Disruption, refusal: Refusal) -> Refusal:
        skip = Skip(disruption.pod, disruption.step, refusal, disruption)
        self.planning.skipped[disruption.pod.slot, disruption.step] = skip
        return refusal

    def _accept(self, planned: PlannedMove, terms: _Terms) -> PlannedMove:
        planning, cluster, pod = self.planning, self._cluster, planned.pod
        cycle, journal, workload = planning.cycle, cluster.journal, cluster.workload(pod)
        traffic = Traffic() if terms.awaits else self._traffic(pod, terms.mode)
        planned = replace(
            planned,
            wave=self.accounting.waves.first_free(terms.accounts),
            surge=terms.mode.surge,
            downtime=terms.mode.downtime,
            no_surge=terms.no_surge,
            awaits=terms.awaits,
            doubt=planned.doubt if terms.doubt is None else terms.doubt,
            cost=cost_of(cluster, pod, downtime=terms.mode.downtime),
            lost_work=loses_work(pod),
            lost_volumes=lost_volumes(cluster, pod),
            measured=self._measured(pod),
            stops_traffic=traffic.stops,
            unsaved_traffic=traffic.unsaved,
            leaves_data=has_host_data(cluster.snapshot, pod)
            and pod.active
            and bool(pod.node)
            and tuple(planned.expected) != (pod.node,),
        )
        if self.accounting.is_forced(planned.disruption):
            returns = may_be_replaced(cluster, pod)
        else:
            returns = bool(pod.owners) and not (planned.waits and self.placer.checks(planned.disruption))
        self.accounting.waves.take(terms.accounts, planned.wave, returns=returns)
        cycle.charge(journal, pod, workload, planned.step)
        charge_growth(planning, pod)
        cluster.evict(pod)
        if planned.preempts:
            cluster.vanish(planned.preempts)
            victim = f"{planned.preempts[0].key} on {planned.assumed_node}"
            note = f"The replacement of {pod.key} fits only by preempting placeholders, such as {victim}."
            planning.notes[note] = None
        if planned.assumed_node:
            cluster.bind(pod, cluster.nodes.index[planned.assumed_node])
        if planned.is_move:
            cycle.leave(journal, workload, pod.node)
            if planned.assumed_node:
                cycle.land(journal, workload, Relocation(pod, source=pod.node, destination=planned.assumed_node))
        if planned.for_load:
            journal.set(cycle.relieved, pod.node, None)
        if planned.steer:
            planning.keep_taints(planned.steer)
        if planned.waits:
            journal.add(cycle.waiting, workload)
        journal.set(planning.planned, pod.slot, planned)
        return planned

    def _measured(self, pod: Pod) -> Measured | None:
        load, node = self.planning.load, self._cluster.nodes.index.get(pod.node)
        if load is None or node is None or not load.known.item(node):
            return None
        cpu, memory = load.read_percent[:, node].tolist()
        return Measured(load.of(pod), (cpu, memory))

    def _traffic(self, pod: Pod, mode: Mode) -> Traffic:
        if mode.downtime:
            return Traffic()
        seconds, grace_period = self._pacing.traffic_grace.seconds, self.planning.settings.grace_period_seconds
        traffic = traffic_of(self._cluster, pod, seconds=seconds, grace_period=grace_period)
        if traffic.stops and not (mode.surge or Budgets(self._cluster, pod, self.planning.stops).lets_it_go_unready()):
            return traffic._replace(stops=False)
        return traffic


def _old_pod_may_be_in_the_way(disruption: Disruption, refusal: Refusal) -> bool:
    """A terminating pod still takes up room, so a second forecast helps only where more than room counts."""
    shape = disruption.pod.shape
    counts_pods = bool(shape.spread or shape.affinity or shape.anti_affinity)
    return refusal.code == Code.NO_FIT or (refusal.code == Code.FORECAST and counts_pods)
