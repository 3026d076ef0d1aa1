"""Makes an ActiveMove: for a move that has passed its last check, and for what another process left under way."""

import math

from descheduler.execution.cache import ClusterCache
from descheduler.execution.config import RunConfig
from descheduler.execution.moves.active_move import ActiveMove, MoveSettings
from descheduler.execution.moves.inherited import LateFailure, StartingReplacement
from descheduler.execution.moves.surge import LIFETIME_IN_WAVES, Surge
from descheduler.execution.record import MoveResult
from descheduler.execution.state.format import StartingPod
from descheduler.model.node import CLUSTER_AUTOSCALER, KARPENTER
from descheduler.model.owners import DEPLOYMENT, REPLICA_SET, Owner
from descheduler.model.pod import DAEMON_SET_POD, DO_NOT_DISRUPT, TEMPLATE_HASH, Pod
from descheduler.model.surge import SurgeMark
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.disruptions import Disruption, Move, Origin, Rank, Removal
from descheduler.planning.plan import PlannedMove
from descheduler.planning.request_rules import Rules
from descheduler.planning.rules.surge import deployment_of
from descheduler.planning.workloads.health import health
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload


def start_move(planned: PlannedMove, cache: ClusterCache, config: RunConfig, now: float) -> ActiveMove:
    cluster = cache.cluster()
    pod, rules, helpful = planned.pod, config.rules, landings_that_help(planned, config.rules)
    result = MoveResult(planned=planned, workload=cluster.workload(pod), owner=top_owner(cluster, pod), began=now)
    settings = _settings(cluster, pod, config, while_draining=rules.while_draining)
    if rules.must_leave and config.policy.settings.placement.allow_pending:
        settings = settings._replace(may_await_node=True)
    if not planned.surge:
        return ActiveMove(result, settings, helpful=helpful)
    deployment = deployment_of(cluster, pod)
    assert deployment is not None and pod.owner is not None  # the checks let no other pod surge
    mark = SurgeMark(
        hash=pod.labels[TEMPLATE_HASH],
        replica_set=pod.owner.name,
        replica_set_uid=pod.owner.uid,
        deployment=deployment.name,
        deployment_uid=deployment.uid,
        since=int(now),
        until=math.ceil(now + LIFETIME_IN_WAVES * settings.wave_seconds + settings.min_ready_seconds),
        available=max(health(cluster, pod).available(now), 1),
        min_ready_seconds=settings.min_ready_seconds,
        profile=planned.step.profile,
        strategy=planned.step.name,
        moves=planned.is_move,
        pod_uid=pod.uid,
        while_draining=rules.while_draining,
        reserved_for=rules.reserves_surges_for,
        inevitable=rules.is_inevitable,
        annotations=_hidden_from_autoscaler(cache, pod, now) if rules.is_inevitable else {},
    )
    return Surge(result, settings, mark, helpful=helpful)


def _hidden_from_autoscaler(cache: ClusterCache, pod: Pod, now: float) -> dict[str, str]:
    """An autoscaler seeks room for the pods of a node that it drains, and would buy it for one that has it already."""
    node, deadline = cache.snapshot.nodes.get(pod.node), cache.deadlines.get(pod.node)
    evict_by = deadline.for_pod(pod.shape).evict_by if deadline else 0
    drained_by, wanted = node.drained_by if node else "", {}
    if drained_by == CLUSTER_AUTOSCALER:  # it has listed the pods to evict by now
        wanted = {DAEMON_SET_POD: "true"}
    elif drained_by == KARPENTER and pod.started and now < evict_by:
        # This also stops its evictions. As a duration from the pod's start, it ends in time even if we have died.
        wanted = {DO_NOT_DISRUPT: f"{max(math.ceil(evict_by - pod.started), 1)}s"}
    return {key: value for key, value in wanted.items() if key not in pod.annotations}


def landings_that_help(planned: PlannedMove, rules: Rules) -> frozenset[str] | None:
    """None stands for any other node, even one that does not exist yet."""
    is_open = rules.must_leave or (planned.waits and not planned.assumed_node)
    return None if is_open else helpful_nodes(planned)


def helpful_nodes(planned: PlannedMove) -> frozenset[str] | None:
    return planned.helpful.names() if planned.helpful and planned.is_move else None


def _settings(cluster: Cluster, pod: Pod, config: RunConfig, *, while_draining: bool = False) -> MoveSettings:
    return MoveSettings(
        wave_seconds=config.wave_seconds,
        min_ready_seconds=health(cluster, pod).unhurried_min_ready_seconds,  # never an annotation's word
        grace_seconds=config.policy.settings.grace_period_seconds,
        traffic_grace=config.policy.settings.pacing.traffic_grace.seconds,
        drains=config.policy.settings.drains if while_draining else None,
    )


def resume_starting(cache: ClusterCache, pod: Pod, starting: StartingPod, config: RunConfig, now: float) -> ActiveMove:
    cluster = cache.cluster()
    settings = _settings(cluster, pod, config, while_draining=starting.may_recover)
    return StartingReplacement(_inherited_result(cluster, pod, starting, now), settings)


def late_failure(cache: ClusterCache, pod: Pod, origin: StartingPod, config: RunConfig, now: float) -> ActiveMove:
    cluster = cache.cluster()
    result = _inherited_result(cluster, pod, origin, now)
    state = health(cluster, pod)
    if state.replicas == 1:  # it was down for at least a moment, even if it has recovered
        result.downtime_seconds = 1
    return LateFailure(result, _settings(cluster, pod, config), is_outage=not state.ready)


def _inherited_result(cluster: Cluster, pod: Pod, origin: StartingPod, now: float) -> MoveResult:
    step = Origin(origin.profile, origin.strategy, DefaultEvictor())
    removal = Removal(step=step, pod=pod, reason="replaces a pod that was evicted earlier")
    planned = PlannedMove(disruption=removal, node=origin.source)
    return MoveResult(planned=planned, workload=cluster.workload(pod), owner=top_owner(cluster, pod), began=now)


def resume_surge(cache: ClusterCache, pod: Pod, mark: SurgeMark, config: RunConfig, now: float) -> Surge:
    step, reason = Origin(mark.profile, mark.strategy, DefaultEvictor()), "an earlier run began its surge"
    disruption: Disruption = Removal(step=step, pod=pod, reason=reason)
    if mark.moves:
        disruption = Move(step=step, pod=pod, reason=reason, rank=Rank.SOFT)
    # Its forecast is not known any more, so a replacement without a node may wait until the surge expires.
    planned = PlannedMove(disruption=disruption, node=pod.node, surge=True, waits=True)
    workload = Workload(pod.namespace, DEPLOYMENT.kind, mark.deployment)
    result = MoveResult(planned=planned, workload=workload, owner=mark.deployment_owner, began=now)
    settings = _settings(cache.cluster(), pod, config, while_draining=bool(mark.while_draining))
    surge = Surge(result, settings, mark, helpful=None)
    surge.resume(cache)
    if config.clean_up:
        surge.undo("the command clean-up asked for that")
    return surge


def top_owner(cluster: Cluster, pod: Pod) -> Owner | None:
    if pod.released and (mark := pod.surge_mark):
        return mark.deployment_owner
    controller = cluster.snapshot.controller_of(pod)
    return controller.parent if controller and controller.type is REPLICA_SET and controller.parent else pod.owner
