"""The policy's `drains`, and the marks by which a node is known to be drained."""

import math
from collections.abc import Iterable, Iterator

from descheduler.model.duration import Duration
from descheduler.model.node import AUTOSCALER_DRAIN_TAINTS, TO_BE_DELETED, Node
from descheduler.model.pace import LAG_SECONDS, Deadline
from descheduler.planning.config.arguments import Arguments

# The node is about to be lost, whether or not anyone drains it.
URGENT_TAINTS = (
    "aws-node-termination-handler/spot-itn",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable",
)
# AWS' handler gives up after as long as a spot notice lasts, and counts the pod's stop in that.
_HANDLER_TAINTS = (
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/rebalance-recommendation",
    "aws-node-termination-handler/scheduled-maintenance",
)
DRAIN_TAINTS = (*_HANDLER_TAINTS, *AUTOSCALER_DRAIN_TAINTS, "eks.amazonaws.com/nodegroup=unschedulable")
_AUTOSCALER_HOLD = 100  # cluster-autoscaler gives up if an eviction has not been accepted after two minutes
_NOTICE, _NOTICE_HOLD = 120, 80  # which leaves a pod its usual 30 seconds to stop
_SHORT_NOTICE, _SHORT_NOTICE_HOLD = 30, 15  # of the spot nodes with these labels
_SHORT_NOTICE_LABELS = (
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
)
# Karpenter, and AWS' handler by default, answer a spot notice with a drain that looks like any other.
_UNMARKED_NOTICE = (("karpenter.sh/capacity-type", "spot"), ("eks.amazonaws.com/capacityType", "SPOT"))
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

    def deadline(self, node: Node, *, since: float, urgent_since: float | None) -> Deadline:
        """`since` is when its drain began, and `urgent_since` when its urgent taint was seen."""
        # A hold that outlasts its drainer would begin anew with each attempt, and the node would never go.
        seconds = min(self.hold_for.seconds, _AUTOSCALER_HOLD if _has_taint(node, (TO_BE_DELETED,)) else math.inf)
        notices: list[tuple[float, int, int]] = []  # when each was given, its length, and the longest hold
        is_spot = _has_label(node, _UNMARKED_NOTICE)
        if is_spot or _has_taint(node, _HANDLER_TAINTS):
            notices.append((since, _NOTICE, _NOTICE_HOLD))
        if urgent_since is not None and _has_label(node, _SHORT_NOTICE_LABELS):
            notices.append((urgent_since, _SHORT_NOTICE, _SHORT_NOTICE_HOLD))
        elif urgent_since is not None:
            notices.append((urgent_since, _NOTICE, _NOTICE_HOLD))
        return Deadline(
            min([since + seconds, *(given + hold for given, _, hold in notices)]),
            is_lost=is_spot or urgent_since is not None,
            began=since,
            stop_by=min((given + length - LAG_SECONDS for given, length, _ in notices), default=math.inf),
        )


def _has_label(node: Node, labels: tuple[tuple[str, str], ...]) -> bool:
    return any(node.labels.get(key) == value for key, value in labels)


def _has_taint(node: Node, entries: Iterable[str]) -> bool:
    names = {name for taint in node.taints for name in (taint.key, f"{taint.key}={taint.value}")}
    return not names.isdisjoint(entries)
