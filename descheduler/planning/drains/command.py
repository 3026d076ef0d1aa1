"""What `descheduler drain` asks of each pod on its nodes. The flags mean what they do to kubectl drain."""

from collections import defaultdict
from collections.abc import Container
from typing import Literal

from msgspec.structs import replace

from descheduler.model.answer import Result
from descheduler.model.duration import Duration, format_duration
from descheduler.model.node import CORDON, tolerates
from descheduler.model.owners import JOB
from descheduler.model.pace import LAG_SECONDS, Deadline
from descheduler.model.pod import DEFAULT_GRACE_PERIOD, Pod
from descheduler.model.selectors import Selector
from descheduler.planning.config.settings import Pacing, Placement, Settings, Share
from descheduler.planning.context import Context
from descheduler.planning.disruptions import Rank
from descheduler.planning.drains.step import COMMAND, DRAIN_RULES, REASON, Draining, drain_step
from descheduler.planning.drains.waiting import recovering_beside
from descheduler.planning.placement.placeholders import is_placeholder
from descheduler.planning.placement.scheduler_queue import hardest_first
from descheduler.planning.plan import PlannedMove, Verdict
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.health import STARTING_SECONDS
from descheduler.planning.workloads.machines import helped_pod, is_helper
from descheduler.planning.workloads.owners import against_draining, gets_own_node, is_node_agent
from descheduler.planning.workloads.pinning import why_pinned
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

FORCE = "--force"
_FOR_WANT_OF_ROOM = (Code.NO_FIT, Code.FORECAST, Code.DOWNTIME, Code.WOULD_PREEMPT)
_AFTER_A_NEW_NODE = Refusal(Code.NO_FIT, "it can move once a new node has come for an earlier pod of its workload")
_AFTER_A_PINNED_POD = Refusal(Code.PACING, "an earlier pod of its workload stays Pending until its node is open again")
_MOST_IN_FLIGHT = 200
_MOST_TRIES = 12  # a minute's worth. With a timeout, a pod is tried until then, as kubectl does after a 429.
_RULES = replace(
    DRAIN_RULES,
    asks_operators=True,
    passing_codes=frozenset(
        {Code.PACING, Code.BUDGET, Code.STALE_BUDGET, Code.NO_FIT, Code.FORECAST, Code.NOT_CREATABLE}
    ),
    passing_answers=frozenset({Result.BUDGET_SPENT, Result.BUDGET_STALE, Result.THROTTLED, Result.REPLACED}),
    finishes_surges=True,
    reserves_surges_for=120,
)


class NodeDrain(Draining, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    pod_selector: Selector = Selector()
    force: bool = False
    delete_emptydir_data: bool = False
    ignore_daemonsets: bool = False
    skip_wait_after: float = 0  # seconds past its grace period, after which a terminating pod does not count
    given_up: dict[str, Refusal] = {}  # noqa: RUF012 - by uid; msgspec copies the default
    not_awaited_before: float = 0  # a deletionTimestamp, by --skip-wait-for-delete-timeout

    def ignores(self, pod: Pod) -> bool:
        """It stays, and its node counts as empty all the same."""
        belongs_to_node = pod.static or (self.ignore_daemonsets and pod.fixed)
        is_overdue = pod.terminating and 0 < pod.grace_ends < self.not_awaited_before
        return belongs_to_node or is_overdue or not self.pod_selector.matches(pod.labels)

    def pods_to_go(self, cluster: Cluster, node: str) -> list[Pod]:
        """Pods stay bound to a node that has been deleted, until the garbage collector comes."""
        there = cluster.pods_on(cluster.nodes.index.get(node, cluster.nowhere))
        return [pod for pod in there if pod.node == node and not self.ignores(pod)]

    def all_to_go(self, cluster: Cluster) -> list[Pod]:
        return [pod for node in self.nodes for pod in self.pods_to_go(cluster, node)]

    def goes_after(self, cluster: Cluster, pod: Pod) -> list[Pod]:
        """A helper must outlast the pod that owns it, and a node's agent every pod that may need it."""
        if helped := helped_pod(cluster, pod):
            return [] if helped.finished or pod.finished else [helped]
        if not (pod.ready and _is_agent(cluster, pod)):
            return []
        others = (each for each in self.pods_to_go(cluster, pod.node) if not (each.finished or each.fixed))
        return [each for each in others if not self._follows(cluster, each)]

    def kept_by(self, ahead: list[Pod], leaving: Container[Pod]) -> Refusal | None:
        """For a pod that goes after those `ahead`."""
        staying = (each for each in ahead if not (each in leaving or each.terminating or each.released))
        return next(
            (Refusal(Code.PACING, f"it leaves only after {each.key}, which may need it") for each in staying), None
        )

    def as_of(self, now: float) -> "NodeDrain":
        return replace(self, not_awaited_before=now - self.skip_wait_after) if self.skip_wait_after else self

    def plan(self, ctx: Context) -> None:
        pods = self.as_of(ctx.now).all_to_go(ctx.cluster)
        waiting = sorted((pod for pod in pods if not (pod.terminating or pod.released)), key=hardest_first)
        if stopping := [pod.key for pod in pods if pod.terminating]:
            ctx.warn(
                f"{len(stopping)} pod(s) are terminating already, and are taken to stop; the first is {min(stopping)}"
            )
        followers = {pod for pod in waiting if self._follows(ctx.cluster, pod)}
        leaving = self._plan_moves(ctx, [pod for pod in waiting if pod not in followers])
        for pod in filter(followers.__contains__, waiting):
            if isinstance(verdict := self._ask_for_follower(ctx, pod, leaving), Refusal):
                ctx.skip(pod, verdict.code, verdict.detail, verdict.remedy)

    def _plan_moves(self, ctx: Context, waiting: list[Pod]) -> set[Pod]:
        """The pods that are hardest to place go first. Those that find no place get another turn after the others."""
        planned: defaultdict[Workload, list[PlannedMove]] = defaultdict(list)
        while waiting:
            gone, again = [], []
            for pod in waiting:
                of_its_workload = planned[ctx.cluster.workload(pod)]
                if isinstance(verdict := self._ask_for(ctx, pod, of_its_workload), PlannedMove):
                    gone.append(pod)
                    of_its_workload.append(verdict)
                else:
                    ctx.skip(pod, verdict.code, verdict.detail, verdict.remedy)
                    again += [pod] if verdict.code in _FOR_WANT_OF_ROOM else []
            ctx.cluster.depart(gone)
            waiting = again if gone else []
        return {move.pod for moves in planned.values() for move in moves}

    def _follows(self, cluster: Cluster, pod: Pod) -> bool:
        """It is of use on this node alone, so it needs neither a replacement nor --force."""
        if is_helper(pod):
            helped = helped_pod(cluster, pod)
            return not self.ignores(helped) if helped else bool(why_pinned(cluster, pod))
        return _is_agent(cluster, pod)

    def _ask_for_follower(self, ctx: Context, pod: Pod, leaving: set[Pod]) -> Verdict:
        refusal = self.given_up.get(pod.uid, self._needs_a_flag(pod))
        if refusal is None:
            refusal = self.kept_by(self.goes_after(ctx.cluster, pod), leaving)
        return ctx.remove(pod, f"{REASON}, and it is of no use on another") if refusal is None else refusal

    def _ask_for(self, ctx: Context, pod: Pod, earlier: list[PlannedMove]) -> Verdict:
        """`earlier` are the planned moves of its workload."""
        if (refusal := self.given_up.get(pod.uid, self._needs_a_flag(pod))) is not None:
            return refusal
        if (loss := _would_be_lost(ctx.cluster, pod, earlier=len(earlier))) is not None:
            return ctx.remove(pod, f"{FORCE}, although {loss.detail}") if self.force else loss
        if why := _why_it_would_return(ctx.cluster, pod):
            return Refusal(Code.WOULD_LOOP, f"its replacement would come back to this node: {why}")
        serves = pod.ready_unless_stopped and pod.node in ctx.nodes.index
        if not serves:  # so it needs no place first
            return ctx.remove(pod, REASON)
        verdict = ctx.move(pod, REASON, onto=self.staying_nodes, rank=Rank.HARD)
        if isinstance(verdict, PlannedMove):
            return verdict
        if verdict.code in (*_FOR_WANT_OF_ROOM, Code.PACING) and is_placeholder(ctx.cluster, pod):
            return ctx.remove(pod, f"{REASON}, and a placeholder may wait for room")
        if verdict.code == Code.PACING and (members := recovering_beside(ctx.cluster, pod, ctx.now)):
            detail = f"{verdict.detail}; {members[0].name} gets up to {format_duration(STARTING_SECONDS)} to be Ready"
            return Refusal(Code.PACING, detail, "mend that pod, or set a --timeout, near which the drain goes on")
        if verdict.code not in (Code.PACING, Code.NO_FIT) or not (earlier and earlier[-1].waits):
            return verdict
        return _AFTER_A_PINNED_POD if why_pinned(ctx.cluster, earlier[-1].pod) else _AFTER_A_NEW_NODE

    def _needs_a_flag(self, pod: Pod) -> Refusal | None:
        if pod.finished:
            return None
        if pod.fixed:
            return Refusal(Code.PROTECTED, "it belongs to a DaemonSet", "--ignore-daemonsets")
        if pod.shape.volumes.empty_dirs and not self.delete_emptydir_data:
            return Refusal(Code.PROTECTED, "what its emptyDir volume holds would be lost", "--delete-emptydir-data")
        return None


def drain_policy(
    strategy: NodeDrain,
    *,
    allow_downtime: bool,
    allow_pending: bool,
    surge: Literal["Never", "WhenNeeded", "Always"],
    traffic_grace: Duration,
    min_ready_seconds: int,
    grace_period_seconds: int | None,
    has_timeout: bool = False,
) -> Policy:
    pacing = Pacing(
        surge=surge,
        allow_downtime=allow_downtime,
        allow_lost_work=True,
        traffic_grace=traffic_grace,
        min_ready_seconds=min_ready_seconds,
        max_in_flight=_MOST_IN_FLIGHT,
        max_not_ready_nodes=Share("100%"),
        cycle_timeout=Duration("24h"),
    )
    placement = Placement(allow_pending=allow_pending, allow_unknown=allow_pending)
    settings = Settings(pacing=pacing, placement=placement, grace_period_seconds=grace_period_seconds)
    rules = replace(_RULES, asks_any_budget=True) if has_timeout else replace(_RULES, most_tries=_MOST_TRIES)
    return Policy(settings, (drain_step(COMMAND, strategy),), rules=rules)


def deadline_of(timeout: float, policy: Policy, now: float) -> Deadline | None:
    """The pods must have stopped by the end of a --timeout."""
    end, to_stop = now + timeout, min(timeout / 2, DEFAULT_GRACE_PERIOD + LAG_SECONDS)
    deadline = Deadline(end - to_stop, ends_at=end, began=now, stop_by=end - LAG_SECONDS)
    return deadline.leaving(policy.settings.grace_period_seconds or 0) if timeout else None


def _is_agent(cluster: Cluster, pod: Pod) -> bool:
    """An operator's pod for this node, which is not made again while that is cordoned."""
    is_kept_out = not (pod.fixed or pod.gang or tolerates(pod.shape.rules.tolerations, CORDON))
    return is_kept_out and is_node_agent(cluster, pod)


def _why_it_would_return(cluster: Cluster, pod: Pod) -> str:
    if not pod.active or pod.node not in cluster.nodes.index:
        return ""
    if (controller := cluster.snapshot.controller_of(pod)) and controller.node_name == pod.node:
        return f"the template of its {controller.kind} names it"
    why = cluster.nodes.open_to(pod.shape.rules)[cluster.home(pod)] and why_pinned(cluster, pod)
    return f"it tolerates the cordon, and {why}" if why else ""


def _would_be_lost(cluster: Cluster, pod: Pod, *, earlier: int) -> Refusal | None:
    if pod.finished:
        return None
    if pod.owner is None:
        return Refusal(Code.NO_REPLACEMENT, "it has no owner, so nothing would replace it", FORCE)
    job = cluster.snapshot.controller_of(pod)
    if job and job.type is JOB and job.failures_left is not None:
        uncounted = sum(other.terminating and not other.finished for other in cluster.siblings(pod))
        if job.failures_left <= earlier + uncounted:
            return Refusal(Code.JOB_WOULD_FAIL, f"an eviction would fail the Job {job.name}", FORCE)
    refusal = against_draining(cluster, pod)
    if refusal is None or (refusal.code == Code.BOUND_TO_NODE and gets_own_node(cluster, pod)):
        return None
    return replace(refusal, remedy=FORCE)
