"""What a rehearsal can promise. A drain also tries evictions that may well leave the pod on its node."""

from typing import NamedTuple

from msgspec.structs import replace

from descheduler.model.node import CORDON, OUT_OF_SERVICE
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.planning.drains.command import NodeDrain
from descheduler.planning.drains.remaining import strategy_of, with_flags_as_remedies
from descheduler.planning.plan import Plan, PlannedMove, Skip
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers

_NO_KUBELET = Refusal(
    Code.TERMINATING,
    "its node is not Ready, so it would stay Terminating until a kubelet confirms that it has stopped",
    f"once the machine is off, delete the node or taint it {OUT_OF_SERVICE}:NoExecute",
)


class Rehearsal(NamedTuple):
    cluster: Cluster
    plan: Plan  # with only the evictions that are expected to work
    staying: list[Skip]


def rehearse(snapshot: Snapshot, policy: Policy, schedulers: Schedulers, now: float) -> Rehearsal:
    strategy, (step,) = strategy_of(policy).as_of(now), policy.steps
    cluster = Cluster(as_if_cordoned(snapshot, strategy.nodes))
    plan = Planner(cluster, policy, schedulers, now).run(advise=False)
    _keep_expected(cluster, strategy, plan)
    plan.skipped = list(map(with_flags_as_remedies, plan.skipped))
    # Without a grace period the API server deletes a pod at once.
    stopping = set() if policy.settings.grace_period_seconds == 0 else {move.pod for move in plan.evictions}
    awaited = () if strategy.skip_wait_after else strategy.all_to_go(cluster)
    stuck = (pod for pod in awaited if (pod.terminating or pod in stopping) and _has_no_kubelet(snapshot, pod))
    return Rehearsal(cluster, plan, plan.skipped + [Skip(pod, step, _NO_KUBELET) for pod in stuck])


def as_if_cordoned(snapshot: Snapshot, names: tuple[str, ...]) -> Snapshot:
    """With the taint that follows a cordon, since a topology spread may honour that."""
    nodes = dict(snapshot.nodes)
    for node in (nodes[name] for name in names if name in nodes):
        nodes[node.name] = replace(node, cordoned=True, taints=tuple(dict.fromkeys((*node.taints, CORDON))))
    return replace(snapshot, nodes=nodes)


def _keep_expected(cluster: Cluster, strategy: NodeDrain, plan: Plan) -> None:
    expected: dict[Pod, PlannedMove] = {}
    for move in plan.evictions:  # a pod that follows others is planned after them
        ahead = [
            each
            for each in strategy.goes_after(cluster, move.pod)
            if each in expected or not (each.terminating or each.released)
        ]
        if (doubt := strategy.kept_by(ahead, expected) if move.doubt is None else move.doubt) is not None:
            plan.skipped.append(Skip(move.pod, move.step, doubt))
            continue
        expected[move.pod] = replace(move, wave=max([move.wave, *(expected[each].wave + 1 for each in ahead)]))
        if move.awaits:
            plan.notes.append(f"The drain waits until {move.pod.key} may go: {move.awaits}.")
    plan.evictions = list(expected.values())


def _has_no_kubelet(snapshot: Snapshot, pod: Pod) -> bool:
    """The API server deletes a finished pod by itself, and the garbage collector those of a node that is given up."""
    node = snapshot.nodes.get(pod.node)
    if node is None or node.ready or pod.finished:
        return False
    return not any(taint.key == OUT_OF_SERVICE for taint in node.taints)
