"""The rules that keep a pod where it is, whatever its replacement would do: protections, history and limits."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from descheduler.model.duration import format_time, parse_duration
from descheduler.model.owners import JOB
from descheduler.model.pod import DO_NOT_DISRUPT, EVICT, EVICTION_IN_PROGRESS, REQUEST_EVICT_ONLY, SAFE_TO_EVICT, Pod
from descheduler.planning.disruptions import Disruption, Move, Rank, is_allowed, mends_hard_rule
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Limit, Remedy
from descheduler.planning.rules.no_moves import no_moves_refusal
from descheduler.planning.rules.quotas import quota_obstacle
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.costs import loses_work
from descheduler.planning.workloads.empty_dirs import volumes_to_keep
from descheduler.planning.workloads.health import Health, health, health_of, is_starting
from descheduler.planning.workloads.host_data import may_claim_host_volume
from descheduler.planning.workloads.machines import machine_served_by
from descheduler.planning.workloads.owners import OVERRIDE, against_moving, lacks_replacement
from descheduler.simulation.cluster.pods import Workload

_LOST_WORK = Refusal(Code.LOST_WORK, "it runs to completion, and would lose its work", Remedy.ALLOW_LOST_WORK)
_NO_STATUS = Refusal(Code.UNKNOWN, "it was saved without its status, so it is not known whether it serves")


def first_objection(planning: PlanningState, disruption: Disruption) -> Refusal | None:
    """The first rule that keeps the pod."""
    return next(objections_to(planning, disruption), None)


def has_objections_of_its_own(planning: PlanningState, move: Move) -> bool:
    """Whether a rule may keep the pod for its name or its age, and so not keep a replica beside it."""
    pod, owner = move.pod, move.pod.owner
    return (
        bool(pod.annotations or move.step.evictor.min_pod_age)
        or owner is None
        or not owner.type.makes_pods
        or planning.cycle.touched(pod)
        or pod.key in planning.cycle.earlier_replacements
        or is_starting(planning.cluster, pod, planning.now)
        or pod.traffic_stopped
    )


def objections_to(planning: PlanningState, disruption: Disruption) -> Iterator[Refusal]:
    pod, rules = disruption.pod, planning.rules
    node = planning.cluster.snapshot.nodes.get(pod.node) if rules.while_draining else None
    if node and not planning.settings.drains.is_draining(node):
        yield Refusal(Code.RECOVERED, "its node is no longer cordoned")
    elif rules.while_draining and node is None and isinstance(disruption, Move):
        yield Refusal(Code.RECOVERED, "its node has been deleted")
    if not pod.status.phase and pod.lacks_status:
        yield _NO_STATUS
    yield from _protections(planning, disruption) if rules.heeds_protections else _bad_moments(planning, pod)


def _protections(planning: PlanningState, disruption: Disruption) -> Iterator[Refusal]:
    cluster, pod = planning.cluster, disruption.pod
    for objection in disruption.step.evictor.objections(cluster, pod, planning.now):
        yield _protected(*objection)
    if pod.annotations and is_under_way(planning, pod):
        yield Refusal(Code.ALREADY_EVICTED, "its migration, or its eviction in the background, is under way")
    elif planning.cycle.touched(pod):
        yield Refusal(Code.ALREADY_EVICTED, "it was evicted, or replaces a pod that was, in this cycle")
    elif (earlier := planning.cycle.earlier_replacements) and pod.key in earlier and not mends_hard_rule(disruption):
        yield Refusal(Code.ALREADY_EVICTED, "it replaces a pod that was evicted since the last scheduled cycle began")
    has_windows = pod.annotations or cluster.snapshot.no_moves
    if has_windows and (refusal := no_moves_refusal(cluster.snapshot, pod, planning.now)) is not None:
        yield refusal
    yield from _out_of_reach(planning, disruption)
    yield from _against_its_cost(planning, disruption)


def _against_its_cost(planning: PlanningState, disruption: Disruption) -> Iterator[Refusal]:
    """What the eviction would cost the workload, and the limits that it would exceed."""
    cluster, pod = planning.cluster, disruption.pod
    workload, is_move = cluster.workload(pod), isinstance(disruption, Move)
    state = health_of(cluster, workload)
    if (refusal := _history(planning, disruption, workload, state)) is not None:
        yield refusal
    # A removal is what the operator asked for by name.
    if isinstance(disruption, Move):
        yield from _immovable(planning, disruption, workload, state)
    if loses_work(pod) and not is_allowed(disruption, planning.settings.pacing.lost_work):
        yield _LOST_WORK
    if pod.shape.volumes.data_dirs and (refusal := _lost_data(planning, disruption)) is not None:
        yield refusal
    if pod.claims and (refusal := _unknown_storage(planning, disruption)) is not None:
        yield refusal
    if (is_move or pod.ready) and pod.active and (refusal := _irreplaceable(planning, pod)) is not None:
        yield refusal
    if (refusal := _limits(planning, pod)) is not None:
        yield refusal


def _bad_moments(planning: PlanningState, pod: Pod) -> Iterator[Refusal]:
    """Only what would make this a bad moment, or the move a failure."""
    cluster, workload = planning.cluster, planning.cluster.workload(pod)
    if pod.terminating or pod.key in planning.cycle.evicted or is_under_way(planning, pod):
        yield Refusal(Code.ALREADY_EVICTED, "its eviction is under way")
    if (refusal := _in_another_move(planning, pod, workload, health_of(cluster, workload))) is not None:
        yield refusal
    if planning.cycle.moves_halted and pod.ready:
        yield Refusal(Code.INCIDENT, planning.cycle.moves_halted)
    if pod.ready and (refusal := _irreplaceable(planning, pod)) is not None:
        yield refusal


@lru_cache(256)
def _protected(detail: str, remedy: str) -> Refusal:
    """One value for all the pods of the DaemonSets."""
    return Refusal(Code.PROTECTED, detail, remedy)


def is_under_way(planning: PlanningState, pod: Pod) -> bool:
    """During a migration a machine has two pods: the source and the target."""
    if REQUEST_EVICT_ONLY not in pod.annotations or not pod.active:
        return False
    if EVICTION_IN_PROGRESS in pod.annotations:
        return True
    return pod.is_machine and sum(health(planning.cluster, pod).by_owner.values()) > 1


def _out_of_reach(planning: PlanningState, disruption: Disruption) -> Iterator[Refusal]:
    cluster, pod = planning.cluster, disruption.pod
    node = cluster.nodes.index.get(pod.node)
    in_scope = node is not None and planning.scope.item(node)
    if not in_scope and (isinstance(disruption, Move) or not planning.is_stranded(pod)):
        yield Refusal(Code.PROTECTED, "it is not on a Ready node that the policy's nodeSelector admits")
    # cluster-autoscaler gives its drain up if it meets a released pod, or a budget that we have spent.
    is_doomed = node is not None and cluster.nodes.doomed.item(node)
    if is_doomed and not pod.finished and (autoscaler := cluster.snapshot.nodes[pod.node].drained_by):
        yield Refusal(Code.LEFT_TO_AUTOSCALER, f"{autoscaler} is draining its node")
    if planning.single_node and pod.ready:
        yield Refusal(Code.NO_BETTER_NODE, "it is Ready, and no other node is")
    if pod.claims and EVICT not in pod.annotations and (machine := machine_served_by(cluster, pod)):
        yield Refusal(Code.BOUND_TO_NODE, f"it holds a disk of the machine {machine.name}", OVERRIDE)
    if pod.shape.eviction_responders and pod.active and EVICT not in pod.annotations:
        yield Refusal(Code.OPTED_OUT, "it names evictionResponders, and the Eviction API would pass them by", OVERRIDE)


def _in_another_move(planning: PlanningState, pod: Pod, workload: Workload, state: Health) -> Refusal | None:
    if workload in planning.cycle.halted:
        return Refusal(Code.BACKOFF, planning.cycle.halted[workload])
    if (pod.annotations and pod.released) or (state.surging and pod.active):
        return Refusal(Code.PACING, f"a surge of {workload} is under way")
    if pod.is_in_traffic_stop(planning.now):
        return Refusal(Code.PACING, "its traffic has been stopped for a move that is under way")
    return None


def _history(planning: PlanningState, disruption: Disruption, workload: Workload, state: Health) -> Refusal | None:
    cycle, pod = planning.cycle, disruption.pod
    if (refusal := _in_another_move(planning, pod, workload, state)) is not None:
        return refusal
    if workload in planning.cluster.paces:  # its checks are relaxed, and only for the drain
        return Refusal(Code.PACING, f"a drain is moving the pods of {workload}, and is short of time")
    if cycle.unreplaced and pod.ready and lacks_replacement(planning.cluster, workload, cycle.unreplaced):
        detail = f"an earlier run evicted a pod of {workload}, and its {workload.kind} has made no pod since"
        return Refusal(Code.NO_REPLACEMENT, detail, f"mend the {workload.kind}'s controller")
    if not cycle.backoff:
        return None
    # A pod that is broken where it landed may still go for a reason that the policy names, such as its restarts.
    backs_off = pod.ready or (pod.active and isinstance(disruption, Move))
    if backs_off and (until := cycle.backoff.get(str(workload), 0)) > planning.now:
        detail = f"an earlier move failed or did not help, so {workload} is left alone until {format_time(until)}"
        return Refusal(Code.BACKOFF, detail)
    return None


def _immovable(planning: PlanningState, move: Move, workload: Workload, state: Health) -> Iterator[Refusal]:
    pod, cycle = move.pod, planning.cycle
    if planning.incident:
        yield Refusal(Code.INCIDENT, planning.incident, Limit.NOT_READY_NODES)
    elif cycle.moves_halted:
        yield Refusal(Code.INCIDENT, cycle.moves_halted)
    if pod.annotations and (mark := _opt_out(pod, planning.now)):
        yield Refusal(Code.OPTED_OUT, f"it is annotated {mark}", "remove the annotation")
    if (refusal := against_moving(planning.cluster, pod)) is not None:
        yield refusal
    of_a_job = workload.kind == JOB.kind and pod.owner is not None and pod.owner.type is JOB
    if of_a_job and (refusal := _job_at_risk(planning, pod, workload)) is not None:
        yield refusal
    if move.rank < Rank.HARD and state.rolling:
        yield Refusal(Code.ROLLOUT, f"{workload} is in the middle of a rollout")
    if pod.node in cycle.landed.get(workload, ()):
        yield Refusal(Code.WOULD_LOOP, "another pod of its workload lands on its node in this cycle")
    if (state.min_ready_seconds or not pod.ready) and is_starting(planning.cluster, pod, planning.now):
        yield Refusal(Code.STARTING, "it is still starting, and would have to begin again")


def _lost_data(planning: PlanningState, disruption: Disruption) -> Refusal | None:
    """Unlike work, data cannot be made again. So under HardRules not even a removal takes it.

    Nor does a move off a cordoned node: that cordon may be from a kubectl drain which has refused to take the data.
    """
    pod, allowance = disruption.pod, planning.settings.pacing.lost_work
    if allowance is True:
        return None
    node = planning.cluster.snapshot.nodes.get(pod.node)
    if allowance == "HardRules" and mends_hard_rule(disruption) and not (node and node.cordoned):
        return None
    if not (names := volumes_to_keep(planning.cluster, pod)):
        return None
    detail = f"no other pod has what its emptyDir volume {', '.join(names)} holds"
    return Refusal(Code.LOST_DATA, detail, f'if that is scratch space, annotate it {SAFE_TO_EVICT}: "true"')


def _unknown_storage(planning: PlanningState, disruption: Disruption) -> Refusal | None:
    """Placement says the same of a Ready pod, but only where it is checked."""
    pod, placement = disruption.pod, planning.settings.placement
    if placement.allow_unknown or not pod.active or (placement.checked and pod.ready):
        return None
    if disruption.step.evictor.protects_host_data and may_claim_host_volume(planning.cluster.snapshot, pod):
        detail = "its volumes could not be read, and may be local storage"
        return Refusal(Code.UNKNOWN, detail, Remedy.ALLOW_UNKNOWN)
    return None


def _irreplaceable(planning: PlanningState, pod: Pod) -> Refusal | None:
    """Whether the API server would refuse to create the replacement."""
    if (
        pod.owners
        and pod.namespace in planning.cluster.snapshot.quotas
        and (why := quota_obstacle(planning, pod, beside=False))
    ):
        return Refusal(Code.NOT_CREATABLE, f"its replacement would be refused: {why}", "raise the ResourceQuota")
    controller = planning.cluster.snapshot.controller_of(pod)
    if controller and controller.create_failure:
        state = health(planning.cluster, pod)
        if sum(state.by_owner.values()) < state.replicas:  # else the condition is older than the pods that we see
            return Refusal(Code.NOT_CREATABLE, f"its {controller.kind} cannot create pods: {controller.create_failure}")
    return None


def _job_at_risk(planning: PlanningState, pod: Pod, workload: Workload) -> Refusal | None:
    job = planning.cluster.snapshot.controller_of(pod)
    if job is None:
        if planning.settings.placement.allow_unknown:
            return None
        detail = "its Job could not be read, and an eviction may fail it"
        return Refusal(Code.UNKNOWN, detail, Remedy.ALLOW_UNKNOWN)
    if job.failures_left is not None and job.failures_left <= planning.cycle.evicted_by_workload.get(workload, 0):
        remedy = "give the Job a podFailurePolicy that ignores DisruptionTarget"
        return Refusal(Code.JOB_WOULD_FAIL, f"an eviction would fail the Job {job.name}", remedy)
    return None


def _opt_out(pod: Pod, now: float) -> str | None:
    safe = pod.annotations.get(SAFE_TO_EVICT)
    if safe == "false" or (safe == "on-completion" and not pod.finished):
        return f'{SAFE_TO_EVICT}: "{safe}"'
    value = pod.annotations.get(DO_NOT_DISRUPT, "")
    holds = value == "true"
    with suppress(ValueError):  # Karpenter also takes a duration, counted from the pod's start
        holds = now - (pod.started or now) < parse_duration(value)
    return f'{DO_NOT_DISRUPT}: "{value}"' if holds else None


def _limits(planning: PlanningState, pod: Pod) -> Refusal | None:
    settings, cycle = planning.settings, planning.cycle
    limit = settings.max_no_of_pods_to_evict_total
    if limit is not None and cycle.total >= limit:
        return _reached(Code.TOTAL_LIMIT, Limit.TOTAL, limit)
    limit = settings.max_no_of_pods_to_evict_per_node
    if limit is not None and cycle.evicted_by_node.get(pod.node, 0) >= limit:
        return _reached(Code.NODE_LIMIT, Limit.PER_NODE, limit)
    limit = settings.max_no_of_pods_to_evict_per_namespace
    if limit is not None and cycle.evicted_by_namespace.get(pod.namespace, 0) >= limit:
        return _reached(Code.NAMESPACE_LIMIT, Limit.PER_NAMESPACE, limit)
    return None


def _reached(code: Code, key: Limit, limit: int) -> Refusal:
    return Refusal(code, f"{key} ({limit}) is reached", remedy=key)
