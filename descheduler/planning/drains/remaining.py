"""The pods that keep a drained node from being empty."""

from collections.abc import Iterator

from msgspec.structs import replace

from descheduler.planning.drains.command import NodeDrain
from descheduler.planning.plan import Plan, Skip
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Remedy, SettingChange
from descheduler.simulation.cluster.cluster import Cluster

_FLAGS: dict[SettingChange, str] = {
    Remedy.ALLOW_DOWNTIME: "--allow-downtime",
    Remedy.ALLOW_PENDING: "add a node, or pass --allow-pending if an autoscaler will",
    Remedy.ALLOW_UNKNOWN: "--allow-pending",
}


def strategy_of(policy: Policy) -> NodeDrain:
    (step,) = policy.steps
    assert isinstance(step.strategy, NodeDrain)
    return step.strategy


def with_flags_as_remedies(skip: Skip) -> Skip:
    """The command has no policy whose settings could be changed."""
    if isinstance(remedy := skip.refusal.remedy, SettingChange):
        return replace(skip, refusal=replace(skip.refusal, remedy=_FLAGS.get(remedy, "")))
    return skip


def still_there(cluster: Cluster, policy: Policy, plan: Plan, *, why_not_begun: str) -> Iterator[Skip]:
    """After a live drain: each pod that should have gone. `plan` is one that was made on the cluster as it is."""
    strategy, skips = strategy_of(policy), {skip.pod.uid: skip for skip in plan.skipped}
    asked = (move for move in plan.evictions if move.awaits)
    awaited = {move.pod.uid: Refusal(Code.BUDGET, move.awaits) if move.doubt is None else move.doubt for move in asked}
    for pod in strategy.all_to_go(cluster):
        if pod.terminating:
            refusal = Refusal(Code.TERMINATING, "it has been evicted or deleted, and has not stopped yet")
        elif pod.released:
            refusal = Refusal(Code.PACING, "its surge is still under way", "run the command again")
        else:
            refusal = awaited.get(pod.uid, Refusal(Code.DEFERRED, why_not_begun, "run the command again"))
        yield skips.get(pod.uid) or Skip(pod, policy.steps[0], refusal)
