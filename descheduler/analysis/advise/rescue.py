"""Whether the guard would get a pod off its node without harm. The guard's own checks answer, room aside."""

import numpy as np

from descheduler.model.node import CORDON, Node, tolerates
from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.planning.config.drains import Drains
from descheduler.planning.config.settings import Settings
from descheduler.planning.drains.guard import guard_policy, guarded_move, is_worth_holding, why_not_replaced
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code
from descheduler.planning.rules.surge import surge_obstacle
from descheduler.planning.workloads.costs import is_last_available, runs_to_completion
from descheduler.planning.workloads.host_data import claims_host_volume
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.simulation.scheduler.volumes import shares_single_node_claim


class _AnyNodeDrained(Drains, frozen=True, kw_only=True):
    """To cordon each node in turn would take a simulation for each."""

    def is_draining(self, node: Node) -> bool:
        return True


class Rescue:
    """It changes nothing in the cluster."""

    def __init__(self, cluster: Cluster, schedulers: Schedulers, now: float) -> None:
        guarding = guard_policy(Policy(Settings(drains=_AnyNodeDrained()), ()))
        self._cluster, self._policy = cluster, guarding.with_rules(is_inevitable=False)  # so that any harm is refused
        planner = Planner(cluster, self._policy, schedulers, now)
        self._planning, self._checker = planner.planning, planner.checker

    def obstacle(self, pod: Pod) -> str:
        """Why the guard would not save it, or "" if it would."""
        if not is_worth_holding(pod):
            return _why_not_held(pod)
        return why_not_replaced(self._cluster, pod) or self._why_refused(pod) or self._why_tied_to_node(pod)

    def _why_refused(self, pod: Pod) -> str:
        refusal = self._checker.obstacle(guarded_move(self._policy, pod))
        if refusal is None or refusal.code == Code.PACING:  # it would wait for its turn
            return ""
        if refusal.code == Code.DOWNTIME and is_last_available(self._cluster, pod, self._planning.now):
            return f"it cannot surge: {surge_obstacle(self._planning, pod)}"  # the rest only repeats that it goes down
        return refusal.detail

    def _why_tied_to_node(self, pod: Pod) -> str:
        """What can be told of placement without a forecast, which would cost more than all the rest."""
        cluster, rules = self._cluster, pod.shape.rules
        if pod.claims and (claim := shares_single_node_claim(cluster, pod)):
            return f"it shares the ReadWriteOnce claim {claim} with a pod on its node"
        if pod.claims and claims_host_volume(cluster.snapshot, pod) and surge_obstacle(self._planning, pod):
            return "its volume is on its node, so its replacement can start nowhere else"
        if tolerates(rules.tolerations, CORDON):
            return "it tolerates a cordon, so its replacement may land on the same node"
        admitting, home = cluster.nodes.open_to(rules) & cluster.nodes.ready, cluster.home(pod)
        at_home = home != cluster.nowhere and admitting.item(home)
        return "" if np.count_nonzero(admitting) > at_home else "no other node admits it, unless an autoscaler adds one"


def _why_not_held(pod: Pod) -> str:
    if pod.owner is None:
        return "it has no owner, so nothing would replace it"
    if runs_to_completion(pod):
        return "it runs to completion, and the guard does not move such a pod"
    if REQUEST_EVICT_ONLY in pod.annotations:
        return f"it is annotated {REQUEST_EVICT_ONLY}, so the guard leaves it to its operator"
    return "it is not Ready, and the guard moves only a pod that serves"
