"""The one gate that judges every request, cheapest test first: protections, limits, budget, pacing, placement."""

from collections.abc import Hashable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from descheduler.model.duration import parse_duration
from descheduler.model.pod import DO_NOT_DISRUPT, EVICT, SAFE_TO_EVICT, Pod
from descheduler.model.selectors import Selector
from descheduler.planning import budgets, pacing
from descheduler.planning.context import Context
from descheduler.planning.ledger import Ledger
from descheduler.planning.placement import Placer
from descheduler.planning.plan import Code, Eviction, Refusal, Request, Skip, Verdict
from descheduler.planning.settings import Policy, Step
from descheduler.planning.strategy import Rank
from descheduler.simulation.cluster import Cluster
from descheduler.simulation.pods import Workload
from descheduler.simulation.profile import Schedulers

Accounts = dict[Hashable, int]  # the workload and the budget that an eviction draws on, and their places in a wave


class Gate:
    """An accepted request is applied to the cluster and the ledger, so room and budget are promised once."""

    def __init__(self, cluster: Cluster, policy: Policy, schedulers: Schedulers, ledger: Ledger, now: float) -> None:
        self.cluster, self.settings, self.schedulers = cluster, policy.settings, schedulers
        self.ledger, self.now = ledger, now
        selected = cluster.nodes.selected(
            self.settings.node_selector.selector if self.settings.node_selector else Selector()
        )
        self.scope = selected & cluster.nodes.ready
        self.planned: dict[int, Eviction] = {}
        self.skipped: dict[tuple[int, Step], Skip] = {}
        self.warnings: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self.contexts = {step: Context(self, step) for step in policy.steps}
        self.placer = Placer(self)
        self._waves = pacing.Waves(cluster.journal)
        self.incident = ""
        down, total = int(np.count_nonzero(~cluster.nodes.ready)), len(cluster.nodes)
        limit = self.settings.pacing.max_not_ready_nodes
        if down > max(limit.of(total), limit.of(100) > 0):  # a single node is no incident, unless the limit is zero
            self.incident = f"{down} of {total} nodes are not Ready, more than pacing.maxNotReadyNodes ({limit})"

    def submit(self, request: Request) -> Verdict:
        accounts: Accounts = {}
        verdict: Verdict | None = self.obstacle(request, accounts)
        if verdict is None:
            verdict = self.placer.place(request)
        if isinstance(verdict, Refusal):
            self.skipped[request.pod.slot, request.step] = Skip(request.pod, request.step, verdict)
            return verdict
        return self._accept(verdict, accounts)

    def obstacle(self, request: Request, accounts: Accounts | None = None) -> Refusal | None:
        accounts = {} if accounts is None else accounts
        pod = request.pod
        if objection := request.step.evictor.objection(self.cluster, pod, self.now):
            return Refusal(Code.PROTECTED, *objection)
        if pod.key in self.ledger.touched:
            return Refusal(Code.ALREADY_EVICTED, "it was evicted, or replaces a pod that was, in this cycle")
        if not pod.node or pod.node not in self.cluster.nodes.index or not self.scope[self.cluster.home(pod)]:
            return Refusal(Code.PROTECTED, "it is not on a Ready node that the policy's nodeSelector admits")
        workload = self.cluster.workload(pod)
        for check in (self._history, self._movable, self._limits, self._budget, self._pacing):
            if (refusal := check(request, workload, accounts)) is not None:
                return refusal
        return None

    def _accept(self, eviction: Eviction, accounts: Accounts) -> Eviction:
        cluster, ledger, journal, pod = self.cluster, self.ledger, self.cluster.journal, eviction.pod
        workload = cluster.workload(pod)
        if accounts:
            eviction = replace(eviction, wave=self._waves.first_free(accounts))
            stays_pending = eviction.waits and eviction.request.check and self.settings.placement.check == "Enforce"
            self._waves.take(accounts, eviction.wave, returns=bool(pod.owners) and not stays_pending)
        ledger.charge(journal, pod, pod.node, workload, eviction.request.step)
        cluster.evict(pod)
        if eviction.booked:
            cluster.bind(pod, cluster.nodes.index[eviction.booked])
        if eviction.request.rank:
            ledger.leave(journal, workload, pod.node)
            if eviction.booked:
                ledger.land(journal, pod, workload, pod.node, eviction.booked)
        if eviction.waits:
            journal.add(ledger.counts, ("waiting", workload))
        journal.set(self.planned, pod.slot, eviction)
        return eviction

    def _history(self, request: Request, workload: Workload, _: Accounts) -> Refusal | None:
        ledger = self.ledger
        if workload in ledger.halted:
            return Refusal(Code.BACKOFF, ledger.halted[workload])
        if ledger.backoff and request.pod.active and (until := ledger.backoff.get(str(workload), 0)) > self.now:
            when = f"{datetime.fromtimestamp(until, UTC):%Y-%m-%dT%H:%M:%SZ}"
            return Refusal(Code.BACKOFF, f"an earlier eviction did not help, so {workload} is left alone until {when}")
        return None

    def _movable(self, request: Request, workload: Workload, _: Accounts) -> Refusal | None:
        """The rules that hold for moves alone: a removal is what the operator asked for by name."""
        pod = request.pod
        if request.rank is None:
            return None
        if self.incident or self.ledger.moves_halted:
            remedy = "pacing.maxNotReadyNodes" if self.incident else ""
            return Refusal(Code.INCIDENT, self.incident or self.ledger.moves_halted, remedy)
        if pod.annotations and (mark := _opt_out(pod, self.now)):
            return Refusal(Code.OPTED_OUT, f"it is annotated {mark}", "remove the annotation")
        if workload.kind == "Job":
            job = self.cluster.snapshot.controller_of(pod)
            if job is None and not self.settings.placement.allow_unknown:
                detail = "its Job could not be read, and an eviction may fail it"
                return Refusal(Code.UNKNOWN, detail, "placement.allowUnknown: true")
            if job and job.failures_left is not None and job.failures_left <= self.ledger.count("workload", workload):
                remedy = "give the Job a podFailurePolicy that ignores DisruptionTarget"
                return Refusal(Code.JOB_WOULD_FAIL, f"an eviction would fail the Job {job.name}", remedy)
        if request.rank < Rank.HARD and pacing.health(self.cluster, pod).rolling:
            return Refusal(Code.ROLLOUT, f"{workload} is in the middle of a rollout")
        if pod.node in self.ledger.landed.get(workload, ()):
            return Refusal(Code.WOULD_LOOP, "another pod of its workload lands on its node in this cycle")
        return None

    def _limits(self, request: Request, _workload: Workload, _: Accounts) -> Refusal | None:
        settings, pod = self.settings, request.pod
        for code, name, limit, key in (
            (Code.TOTAL_LIMIT, "Total", settings.max_no_of_pods_to_evict_total, ("total",)),
            (Code.NODE_LIMIT, "PerNode", settings.max_no_of_pods_to_evict_per_node, ("node", pod.node)),
            (
                Code.NAMESPACE_LIMIT,
                "PerNamespace",
                settings.max_no_of_pods_to_evict_per_namespace,
                ("namespace", pod.namespace),
            ),
        ):
            if limit is not None and self.ledger.count(*key) >= limit:
                return Refusal(code, f"maxNoOfPodsToEvict{name} ({limit}) is reached", f"maxNoOfPodsToEvict{name}")
        return None

    def _budget(self, request: Request, _: Workload, accounts: Accounts) -> Refusal | None:
        pod = request.pod
        if not budgets.consults_budgets(pod):
            return None
        if not self.cluster.snapshot.doubted_namespaces.isdisjoint((pod.namespace, "")):
            return Refusal(Code.STALE_BUDGET, "a PodDisruptionBudget that may select it could not be read")
        found = budgets.budgets_for(self.cluster, pod)
        if len(found) > 1:
            detail = f"the API server evicts no pod that several budgets select: {', '.join(b.name for b in found)}"
            return Refusal(Code.SEVERAL_BUDGETS, detail, "leave one PodDisruptionBudget selecting it")
        if not found or not budgets.charges(budget := found[0], pod):
            return None
        if budget.stale:
            return Refusal(Code.STALE_BUDGET, f"the status of PodDisruptionBudget {budget.name} is out of date")
        account = (budget.namespace, budget.name)
        if self._waves.exhausted(account, budget.allowed):
            health = f"{budget.healthy} healthy, {budget.desired} needed"
            detail = (
                f"PodDisruptionBudget {budget.name} allows no {'further ' * (budget.allowed > 0)}disruption ({health})"
            )
            return Refusal(Code.BUDGET, detail, f"loosen PodDisruptionBudget {budget.name}, or add a replica")
        accounts[account] = budget.allowed
        return None

    def _pacing(self, request: Request, workload: Workload, accounts: Accounts) -> Refusal | None:
        if not request.pod.ready:
            return None
        state = pacing.health(self.cluster, request.pod)
        allowance = max(self.settings.pacing.max_unavailable_per_workload.of(state.replicas), 1)
        floor = request.step.evictor.min_replicas - 1 if EVICT not in request.pod.annotations else 0
        places = pacing.spare(state, allowance, floor, urgent=request.rank == Rank.HARD, now=self.now)
        if self._waves.exhausted(workload, places):
            detail = f"{workload} can spare no more: {state.ready} of {state.replicas} pods are Ready"
            return Refusal(Code.PACING, detail, "pacing.maxUnavailablePerWorkload" if state.ready > 1 else "")
        accounts[workload] = places
        return None


def _opt_out(pod: Pod, now: float) -> str | None:
    if pod.annotations.get(SAFE_TO_EVICT) == "false":
        return f'{SAFE_TO_EVICT}: "false"'
    value = pod.annotations.get(DO_NOT_DISRUPT, "")
    holds = value == "true"
    with suppress(ValueError):  # Karpenter also takes a duration, counted from the pod's start
        holds = now - (pod.started or now) < parse_duration(value)
    return f'{DO_NOT_DISRUPT}: "{value}"' if holds else None
