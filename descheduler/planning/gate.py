"""The one gate that judges every disruption, cheapest test first: holds, budget, pacing, placement."""

from msgspec.structs import replace

from descheduler.model.pod import EVICT, Pod
from descheduler.planning import budgets
from descheduler.planning.disruptions import Disruption, Move, Rank
from descheduler.planning.health import health, spare
from descheduler.planning.holds import hold_on
from descheduler.planning.ledger import Passage
from descheduler.planning.placement import Placer
from descheduler.planning.plan import Eviction, Skip, Verdict
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.scene import Scene
from descheduler.planning.waves import Accounts, Waves


class Gate:
    """An accepted disruption is applied to the cluster and the ledger, so room and budget are promised once."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self._cluster = scene, scene.cluster
        self.placer = Placer(scene)
        self._waves = Waves(scene.cluster.journal)

    def submit(self, disruption: Disruption) -> Verdict:
        accounts = self._admit(disruption)
        if isinstance(accounts, Refusal):
            return self._refuse(disruption, accounts)
        verdict = self.placer.place(disruption)
        if isinstance(verdict, Refusal):
            return self._refuse(disruption, verdict)
        return self._accept(verdict, accounts)

    def obstacle(self, disruption: Disruption) -> Refusal | None:
        """What would refuse it, placement aside. Records nothing."""
        accounts = self._admit(disruption)
        return accounts if isinstance(accounts, Refusal) else None

    def _admit(self, disruption: Disruption) -> Accounts | Refusal:
        if (refusal := hold_on(self.scene, disruption)) is not None:
            return refusal
        budget = self._budget(disruption.pod)
        if isinstance(budget, Refusal):
            return budget
        workload = self._pacing(disruption)
        return workload if isinstance(workload, Refusal) else budget | workload

    def _refuse(self, disruption: Disruption, refusal: Refusal) -> Refusal:
        self.scene.skipped[disruption.pod.slot, disruption.step] = Skip(disruption.pod, disruption.step, refusal)
        return refusal

    def _accept(self, eviction: Eviction, accounts: Accounts) -> Eviction:
        scene, cluster, pod = self.scene, self._cluster, eviction.pod
        ledger, journal, workload = scene.ledger, cluster.journal, cluster.workload(pod)
        if accounts:
            eviction = replace(eviction, wave=self._waves.first_free(accounts))
            stays_pending = eviction.waits and self.placer.checks(eviction.disruption)
            self._waves.take(accounts, eviction.wave, returns=bool(pod.owners) and not stays_pending)
        ledger.charge(journal, pod, workload, eviction.step)
        cluster.evict(pod)
        if eviction.booked:
            cluster.bind(pod, cluster.nodes.index[eviction.booked])
        if eviction.is_move:
            ledger.leave(journal, workload, pod.node)
            if eviction.booked:
                ledger.land(journal, workload, Passage(pod, source=pod.node, destination=eviction.booked))
        if eviction.waits:
            journal.add(ledger.waiting, workload)
        journal.set(scene.planned, pod.slot, eviction)
        return eviction

    def _budget(self, pod: Pod) -> Accounts | Refusal:
        if not budgets.consults_budgets(pod):
            return {}
        if not self._cluster.snapshot.doubted_namespaces.isdisjoint((pod.namespace, "")):
            return Refusal(Code.STALE_BUDGET, "a PodDisruptionBudget that may select it could not be read")
        found = budgets.budgets_for(self._cluster, pod)
        if len(found) > 1:
            detail = f"the API server evicts no pod that several budgets select: {', '.join(b.name for b in found)}"
            return Refusal(Code.SEVERAL_BUDGETS, detail, "leave one PodDisruptionBudget selecting it")
        if not found or not budgets.charges(budget := found[0], pod):
            return {}
        if budget.stale:
            return Refusal(Code.STALE_BUDGET, f"the status of PodDisruptionBudget {budget.name} is out of date")
        account = (budget.namespace, budget.name)
        if self._waves.exhausted(account, budget.allowed):
            allows = "no further disruption" if budget.allowed > 0 else "no disruption"
            state = f"{budget.healthy} healthy, {budget.desired} needed"
            detail = f"PodDisruptionBudget {budget.name} allows {allows} ({state})"
            return Refusal(Code.BUDGET, detail, f"loosen PodDisruptionBudget {budget.name}, or add a replica")
        return {account: budget.allowed}

    def _pacing(self, disruption: Disruption) -> Accounts | Refusal:
        scene, pod = self.scene, disruption.pod
        if not pod.ready:
            return {}
        state, workload = health(self._cluster, pod), self._cluster.workload(pod)
        places = spare(
            state,
            allowance=max(scene.settings.pacing.max_unavailable_per_workload.of(state.replicas), 1),
            floor=0 if EVICT in pod.annotations else disruption.step.evictor.min_replicas - 1,
            urgent=isinstance(disruption, Move) and disruption.rank == Rank.HARD,
            now=scene.now,
        )
        if self._waves.exhausted(workload, places):
            detail = f"{workload} can spare no more: {state.ready} of {state.replicas} pods are Ready"
            return Refusal(Code.PACING, detail, "pacing.maxUnavailablePerWorkload" if state.ready > 1 else "")
        return {workload: places}
