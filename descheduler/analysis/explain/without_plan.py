"""What can be said of pods from their own namespace. No plan can be made without the nodes and the other pods."""

from collections.abc import Iterator

from msgspec.structs import replace

from descheduler.analysis.explain.overview import MOST_PODS, Overview, PodVerdict, spread_facts
from descheduler.analysis.explain.pod import Explanation, budget_lines, cost
from descheduler.analysis.explain.subjects import Subject
from descheduler.analysis.explain.trace import PlanInputs
from descheduler.model.node import Node
from descheduler.model.pod import Pod
from descheduler.planning.checker import MoveChecker
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.disruptions import Disruption, Move, Origin, Rank
from descheduler.planning.refusals import Refusal
from descheduler.planning.rules.eligibility import objections_to
from descheduler.planning.state import PlanningState
from descheduler.simulation.cluster.cluster import Cluster

_VERDICT = "Whether a run would move {} is not known, since no plan can be made with these rights."


class _CheckerWithoutPlacement(MoveChecker):
    def obstacles(self, disruption: Disruption) -> Iterator[Refusal]:
        yield from objections_to(self.planning, disruption)
        if isinstance(terms := self._terms(disruption), Refusal):
            yield terms


def explain_without_plan(inputs: PlanInputs, subject: Subject) -> Explanation | Overview:
    """The cluster of `inputs` has a stand-in for each node, so nothing is said that depends on a node."""
    cluster, settings = inputs.cluster, replace(inputs.policy.settings, node_selector=None)
    planning = PlanningState(
        cluster, settings=settings, schedulers=inputs.schedulers, cycle=inputs.cycle, now=inputs.now
    )
    planning.single_node = False
    evictors = {step.profile: step.evictor for step in inputs.policy.steps} or {"": DefaultEvictor()}
    origins = [Origin(profile, "", _judgeable(evictor, cluster)) for profile, evictor in evictors.items()]
    checker, warnings = _CheckerWithoutPlacement(planning), [*inputs.policy.warnings, *cluster.snapshot.warnings]
    warnings += filter(None, [settings.pacing.closed(inputs.now)])
    if any(origin.evictor is not evictors[origin.profile] for origin in origins):
        warnings.append("PriorityClass objects are unknown: priorityThreshold is not taken into account")
    if isinstance(subject, Pod):
        return Explanation(
            namespace=subject.namespace,
            pod=subject.name,
            node=subject.node,
            phase=subject.status.phase,
            verdict=_VERDICT.format("it"),
            cost=_cost(planning, inputs, subject),
            holds=[*_holds(checker, origins, subject), *budget_lines(planning, subject)],
            feasible=None,
            warnings=warnings,
        )
    if isinstance(subject, Node):
        name, pods = f"node/{subject.name}", cluster.pods_on(cluster.nodes.index[subject.name])
        facts = [f"It runs {len(pods):,} of the pods that could be read."]
    else:
        name, pods = str(subject), cluster.index.workloads.get(subject, [])
        facts = spread_facts(cluster.snapshot, pods)
        if example := max(pods, key=lambda pod: pod.ready, default=None):
            facts += filter(None, (_cost(planning, inputs, example), *budget_lines(planning, example)))
    return Overview(
        subject=name,
        verdict=_VERDICT.format("its pods"),
        facts=facts,
        pods=[_pod_verdict(pod, _holds(checker, origins, pod)) for pod in pods[:MOST_PODS]],
        pods_cut=len(pods[MOST_PODS:]),
        arrivals=[],
        warnings=warnings,
    )


def _judgeable(evictor: DefaultEvictor, cluster: Cluster) -> DefaultEvictor:
    is_named = evictor.priority_threshold and evictor.priority_threshold.name
    is_unknown = is_named and "PriorityClass" not in cluster.snapshot.kinds
    return replace(evictor, priority_threshold=None) if is_unknown else evictor


def _cost(planning: PlanningState, inputs: PlanInputs, pod: Pod) -> str:
    return cost(planning, pod, knows_policy=inputs.has_policy)


def _holds(checker: MoveChecker, origins: list[Origin], pod: Pod) -> list[str]:
    """What would keep the pod, were a strategy to ask for it."""
    profiles: dict[str, list[str]] = {}
    for origin in origins if pod.node else ():
        move = Move(step=origin, pod=pod, reason="", rank=Rank.SOFT)
        for refusal in checker.obstacles(move):
            profiles.setdefault(f"{refusal.code}: {refusal.detail}", []).append(origin.profile)
    return [
        why if len(names) == len(origins) else f"{why} (in the profile {', '.join(names)})"
        for why, names in profiles.items()
    ]


def _pod_verdict(pod: Pod, holds: list[str]) -> PodVerdict:
    return PodVerdict(
        namespace=pod.namespace,
        pod=pod.name,
        node=pod.node,
        evicted=None,
        surge=False,
        downtime=False,
        direct=False,
        grounds="; ".join(holds),
        strategies=[],
    )
