"""The policy's `drains`, and the marks by which a node is known to be drained."""

from collections.abc import Iterable, Iterator

from descheduler.model.duration import Duration
from descheduler.model.node import AUTOSCALER_DRAIN_TAINTS, Node
from descheduler.planning.config.arguments import Arguments

# The node is about to be lost, whether or not anyone drains it.
URGENT_TAINTS = (
    "aws-node-termination-handler/spot-itn",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable",
)
# The longest hold under taints whose drainers give up after two minutes. AWS' handler counts the pod's stop in that.
_BRIEF_DRAINS = {
    "ToBeDeletedByClusterAutoscaler": 100,
    "aws-node-termination-handler/asg-lifecycle-termination": 80,
    "aws-node-termination-handler/rebalance-recommendation": 80,
    "aws-node-termination-handler/scheduled-maintenance": 80,
}
DRAIN_TAINTS = (*_BRIEF_DRAINS, *AUTOSCALER_DRAIN_TAINTS, "eks.amazonaws.com/nodegroup=unschedulable")
_URGENT_HOLD = 80  # of a spot notice's 120 seconds, which leaves a pod its usual 30 to stop
_SHORT_NOTICE_HOLD = 15  # the spot nodes with these labels get only 30 seconds
_SHORT_NOTICE = {
    "kubernetes.azure.com/scalesetpriority": "spot",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
}
_LONGEST_HOLD = 3600


class Drains(Arguments, frozen=True, kw_only=True):
    guard: bool = False
    hold_for: Duration = Duration("4m")  # Talos gives a whole drain five minutes
    taints: tuple[str, ...] = ()
    urgent_taints: tuple[str, ...] = ()

    def problems(self) -> Iterator[tuple[str, str]]:
        if not 0 < self.hold_for.seconds <= _LONGEST_HOLD:
            yield "holdFor", "must be longer than zero, and at most 1h"
        for key, entries in (("taints", self.taints), ("urgentTaints", self.urgent_taints)):
            for entry in entries:
                if ":" in entry or not entry.partition("=")[0].strip():
                    yield key, f"{entry[:80]!r} matches nothing: write key or key=value, without the effect"

    def is_urgent(self, node: Node) -> bool:
        return _has_taint(node, (*URGENT_TAINTS, *self.urgent_taints))

    def is_draining(self, node: Node) -> bool:
        return node.cordoned or _has_taint(node, (*DRAIN_TAINTS, *self.taints)) or self.is_urgent(node)

    def hold_seconds(self, node: Node) -> float:
        """A hold that outlasts its drainer would begin anew with each attempt, and the node would never go."""
        return min([self.hold_for.seconds, *(_BRIEF_DRAINS[t.key] for t in node.taints if t.key in _BRIEF_DRAINS)])


def urgent_hold_seconds(node: Node) -> float:
    """From when its urgent taint was seen."""
    has_short_notice = any(node.labels.get(key) == value for key, value in _SHORT_NOTICE.items())
    return _SHORT_NOTICE_HOLD if has_short_notice else _URGENT_HOLD


def _has_taint(node: Node, entries: Iterable[str]) -> bool:
    names = {name for taint in node.taints for name in (taint.key, f"{taint.key}={taint.value}")}
    return not names.isdisjoint(entries)
