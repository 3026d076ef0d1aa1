"""What `descheduler drain` asks of each pod on its nodes. The flags mean what they do to kubectl drain."""

from collections import defaultdict
from typing import Literal

from msgspec.structs import replace

from descheduler.model.answer import Result
from descheduler.model.duration import Duration
from descheduler.model.owners import JOB
from descheduler.model.pace import LAG_SECONDS, Deadline
from descheduler.model.pod import DEFAULT_GRACE_PERIOD, Pod
from descheduler.model.selectors import Selector
from descheduler.model.snapshot import Snapshot
from descheduler.planning.config.settings import Pacing, Placement, Settings, Share
from descheduler.planning.context import Context
from descheduler.planning.disruptions import Rank
from descheduler.planning.drains.step import COMMAND, DRAIN_RULES, REASON, Draining, drain_step
from descheduler.planning.placement.scheduler_queue import hardest_first
from descheduler.planning.plan import PlannedMove, Verdict
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.owners import against_moving, gets_own_node
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

FORCE = "--force"
_FOR_WANT_OF_ROOM = (Code.NO_FIT, Code.FORECAST, Code.DOWNTIME, Code.WOULD_PREEMPT)
_AFTER_A_NEW_NODE = Refusal(Code.NO_FIT, "it can move once a new node has come for an earlier pod of its workload")
_MOST_IN_FLIGHT = 200
_MOST_TRIES = 12  # a minute's worth. With a timeout, a pod is tried until then, as kubectl does after a 429.
_RULES = replace(
    DRAIN_RULES,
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

    def as_of(self, now: float) -> "NodeDrain":
        return replace(self, not_awaited_before=now - self.skip_wait_after) if self.skip_wait_after else self

    def plan(self, ctx: Context) -> None:
        """The pods that are hardest to place go first. Those that find no place get another turn after the others."""
        pods = self.as_of(ctx.now).all_to_go(ctx.cluster)
        waiting = sorted((pod for pod in pods if not (pod.terminating or pod.released)), key=hardest_first)
        if stopping := [pod.key for pod in pods if pod.terminating]:
            ctx.warn(
                f"{len(stopping)} pod(s) are terminating already, and are taken to stop; the first is {min(stopping)}"
            )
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

    def _ask_for(self, ctx: Context, pod: Pod, earlier: list[PlannedMove]) -> Verdict:
        """`earlier` are the planned moves of its workload."""
        if (refusal := self.given_up.get(pod.uid, self._needs_a_flag(pod))) is not None:
            return refusal
        if (loss := _would_be_lost(ctx.cluster, pod, earlier=len(earlier))) is not None:
            return ctx.remove(pod, f"{FORCE}, although {loss.detail}") if self.force else loss
        serves = pod.ready_unless_stopped and pod.node in ctx.nodes.index
        if not serves:  # so it needs no place first
            return ctx.remove(pod, REASON)
        verdict = ctx.move(pod, REASON, onto=self.staying_nodes, rank=Rank.HARD)
        is_next_in_line = isinstance(verdict, Refusal) and verdict.code in (Code.PACING, Code.NO_FIT)
        return _AFTER_A_NEW_NODE if is_next_in_line and earlier and earlier[-1].waits else verdict

    def _needs_a_flag(self, pod: Pod) -> Refusal | None:
        if pod.finished:
            return None
        if pod.fixed:
            return Refusal(Code.PROTECTED, "it belongs to a DaemonSet", "--ignore-daemonsets")
        if pod.shape.empty_dirs and not self.delete_emptydir_data:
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
    rules = _RULES if has_timeout else replace(_RULES, most_tries=_MOST_TRIES)
    return Policy(settings, (drain_step(COMMAND, strategy),), rules=rules)


def deadline_of(timeout: float, policy: Policy, now: float) -> Deadline | None:
    """The pods must have stopped by the end of a --timeout."""
    end, to_stop = now + timeout, min(timeout / 2, DEFAULT_GRACE_PERIOD + LAG_SECONDS)
    deadline = Deadline(end - to_stop, ends_at=end, began=now, stop_by=end - LAG_SECONDS)
    return deadline.leaving(policy.settings.grace_period_seconds or 0) if timeout else None


def as_if_cordoned(snapshot: Snapshot, names: tuple[str, ...]) -> Snapshot:
    cordoned = {name: replace(snapshot.nodes[name], cordoned=True) for name in names if name in snapshot.nodes}
    return replace(snapshot, nodes=snapshot.nodes | cordoned)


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
    refusal = against_moving(cluster, pod)
    if refusal is None or (refusal.code == Code.BOUND_TO_NODE and gets_own_node(cluster, pod)):
        return None
    return replace(refusal, remedy=FORCE)
