"""Runs a policy's strategies against the gate, and gathers the Plan."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from descheduler.errors import DeschedulerError
from descheduler.model.snapshot import Snapshot
from descheduler.planning.gate import Gate
from descheduler.planning.ledger import Ledger
from descheduler.planning.placement import STEER
from descheduler.planning.plan import Code, NodeUsage, Plan, Refusal, Skip
from descheduler.planning.settings import Policy, Step
from descheduler.simulation.cluster import PODS, Cluster
from descheduler.simulation.nodes import Values
from descheduler.simulation.profile import DEFAULT_SCHEDULER, SchedulerProfile, Schedulers

# What planning does when it knows nothing of a kind.
ASSUMPTIONS = {
    "PodDisruptionBudget": "no budget is taken into account",
    "Namespace": "namespaces are selected by name alone",
    "ReplicaSet": "replica counts and templates are taken from the pods",
    "StatefulSet": "replica counts and templates are taken from the pods",
    "ReplicationController": "replica counts and templates are taken from the pods",
    "Job": "Job pods are not moved",
    "Service": "default spreading is forecast from owners alone",
    "PersistentVolumeClaim": "pods with volumes stay",
    "PersistentVolume": "pods with volumes stay",
    "StorageClass": "pods that need a new volume stay",
    "CSINode": "attach limits are not checked",
    "VolumeAttachment": "attach limits count only the volumes of pods",
}
_STORAGE_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode", "VolumeAttachment")


def kinds_needed(policy: Policy | None, snapshot: Snapshot) -> list[str]:
    """Beyond nodes and pods, which the snapshot must hold already. Without a policy: all that any might need."""
    steps = policy.steps if policy else ()
    checked = policy is None or policy.settings.placement.check == "Enforce"
    owners: set[str] = set()
    volumes = by_namespace = False
    previous = None
    for pod in snapshot.pods:
        if previous is None or pod.shape is not previous.shape or pod.owners is not previous.owners or pod.claims:
            owners.update(owner.kind for owner in pod.owners)
            volumes = volumes or bool(pod.claims or pod.shape.ephemeral_volumes)
            by_namespace = by_namespace or any(
                t.namespace_selector for t in pod.shape.affinity + pod.shape.anti_affinity
            )
            previous = pod
    kinds: list[str] = [
        kind for kind in ("ReplicaSet", "StatefulSet", "ReplicationController", "Job") if kind in owners
    ]
    if policy is None or by_namespace or any(step.evictor.namespace_label_selector for step in steps):
        kinds.append("Namespace")
    if policy is None or any(
        step.evictor.priority_threshold and step.evictor.priority_threshold.name for step in steps
    ):
        kinds.append("PriorityClass")
    if policy is None or (checked and any(step.strategy.moves for step in steps)):
        kinds.append("Service")
    if volumes:
        kinds += _STORAGE_KINDS if checked else _STORAGE_KINDS[:1]
    return [*kinds, "PodDisruptionBudget"]  # last, so that it is the freshest


def schedulers_for(policy: Policy, configured: Schedulers) -> Schedulers:
    scoring = policy.settings.placement.scoring_strategy or ("MostAllocated" if _implies_packing(policy) else None)
    if configured.stated or scoring is None:
        return configured
    return Schedulers({DEFAULT_SCHEDULER: SchedulerProfile(scoring=scoring)})


def make_plan(
    snapshot: Snapshot, policy: Policy, schedulers: Schedulers, now: float, ledger: Ledger | None = None
) -> Plan:
    return Planner(Cluster(snapshot), policy, schedulers, now, ledger).run()


class Planner:
    """Changes the cluster that it is given, into what the plan predicts."""

    def __init__(
        self, cluster: Cluster, policy: Policy, schedulers: Schedulers, now: float, ledger: Ledger | None = None
    ) -> None:
        self._policy, self._configured = policy, schedulers
        self.gate = Gate(
            cluster, policy, schedulers_for(policy, schedulers), ledger.fork() if ledger else Ledger(), now
        )

    def run(self, stopwatch: Callable[[], float] = float) -> Plan:
        """`stopwatch` times the strategies for the metrics; it has no bearing on the plan."""
        gate, cluster = self.gate, self.gate.cluster
        for step in self._policy.steps:
            if step.evictor.priority_threshold:
                step.evictor.priority_threshold.resolve(cluster.snapshot)
        before = _percentages(cluster)
        plan = Plan(NodeUsage(before, before), warnings=self._preamble())
        if np.count_nonzero(gate.scope) < 2:
            plan.warnings.append("fewer than two Ready nodes match the policy, so nothing is evicted")
            return plan
        if gate.settings.placement.check == "Enforce":
            gate.placer.book_pending()
        for step in self._policy.steps:
            started = stopwatch()
            self._run_step(step, plan)
            plan.seconds.append((step, stopwatch() - started))
        plan.skipped = [skip for skip in gate.skipped.values() if skip.pod.slot not in gate.planned]
        plan.notes = list(gate.notes)
        plan.warnings += [*gate.warnings, *self._advice(plan)]
        if closed := gate.settings.pacing.closed(gate.now):
            refusal = Refusal(Code.OUTSIDE_WINDOW, closed, "pacing.windows")
            plan.skipped += [Skip(eviction.pod, eviction.request.step, refusal) for eviction in gate.planned.values()]
            plan.warnings.append(closed)
        else:
            plan.evictions = list(gate.planned.values())
            plan.usage = NodeUsage(before, _percentages(cluster))
        return plan

    def _run_step(self, step: Step, plan: Plan) -> None:
        with self.gate.cluster.journal.trial() as transaction:
            try:
                step.strategy.plan(self.gate.contexts[step])
                transaction.keep()
            except Exception as error:  # a plugin that raises loses only its own moves
                why = str(error) if isinstance(error, DeschedulerError) else repr(error)
                plan.failures.append(f"{step.name} failed and evicts nothing: {why}")
                plan.warnings.append(plan.failures[-1])

    def _preamble(self) -> list[str]:
        snapshot, policy = self.gate.cluster.snapshot, self._policy
        warnings = [*policy.warnings, *self._configured.warnings, *snapshot.warnings]
        unknown: dict[str, list[str]] = {}
        for kind in kinds_needed(policy, snapshot):
            if kind not in snapshot.kinds and kind in ASSUMPTIONS:
                unknown.setdefault(ASSUMPTIONS[kind], []).append(kind)
        warnings += [f"{' and '.join(kinds)} objects are unknown: {effect}" for effect, kinds in unknown.items()]
        if "Pod" not in snapshot.kinds:
            warnings.append("Pod objects are unknown: there is nothing to evict")
        if self._configured.stated and policy.settings.placement.scoring_strategy:
            warnings.append("placement.scoringStrategy is ignored, since --scheduler-config is given")
        elif not (self._configured.stated or policy.settings.placement.scoring_strategy) and _implies_packing(policy):
            warnings.append(
                "HighNodeUtilization needs a scheduler that scores MostAllocated, so that is assumed; "
                "set placement.scoringStrategy to say what yours does"
            )
        if self.gate.incident:
            warnings.append(f"{self.gate.incident}: the cluster is in an incident, and no pod is moved")
        return warnings

    def _advice(self, plan: Plan) -> list[str]:
        acted = {eviction.request.step for eviction in self.gate.planned.values()}
        blocked = [skip for skip in plan.skipped if skip.refusal.code == Code.FORECAST]
        steerable = {skip.step for skip in blocked if skip.refusal.remedy == STEER}
        advice = []
        for step, count in Counter(skip.step for skip in blocked).items():
            if step in steerable or step not in acted:
                way = (
                    "placement.steer: true would help"
                    if step in steerable
                    else "placement.check: Disabled would evict anyway"
                )
                advice.append(
                    f"{step.name}: {count} pod(s) stay because the scheduler would not place them any better; {way}. "
                    "If your scheduler scores differently, say so with placement.scoringStrategy or --scheduler-config"
                )
        return advice


def _implies_packing(policy: Policy) -> bool:
    return any(step.name == "HighNodeUtilization" for step in policy.steps)


def _percentages(cluster: Cluster) -> Values:
    return 100 * cluster.requested[: PODS + 1] / np.maximum(cluster.allocatable[: PODS + 1], 1)
