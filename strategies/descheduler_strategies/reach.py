"""Which nodes take part in balancing. Control planes and virtual nodes are idle by design, and must not count."""

from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from descheduler import Context, Mask, Node, NodeRules, Pod

_SYSTEM_CRITICAL = 2_000_000_000
_ALIKE = attrgetter("shape", "owners", "status", "annotations", "terminating")
_CONTROL_PLANE_TAINTS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_VIRTUAL_TAINTS = ("virtual-kubelet.io/provider", "eks.amazonaws.com/compute-type")


class Reach(NamedTuple):
    """The nodes within reach of the cluster's pods."""

    receiving: Mask  # they could take a pod now
    working: Mask  # they share the ordinary load, and so make up the mean


def nodes_open_to(ctx: Context, pod: Pod) -> Mask:
    """By its own rules or by its template's, which may be newer. The move checker then judges the replacement."""
    own, next_ = pod.shape.rules, ctx.cluster.replacement(pod).rules
    return ctx.nodes.open_to(own) if next_ is own else ctx.nodes.open_to(own) | ctx.nodes.open_to(next_)


def in_play(ctx: Context, pods: set[Pod]) -> list[Pod]:
    """Those that `ctx.pods` would give. To find a few, `cluster.pods` is much quicker to go through than that."""
    homes = ctx.scope & ctx.nodes.named(pod.node for pod in pods)
    return [pod for node in np.flatnonzero(homes).tolist() for pod in ctx.pods_on(node) if pod in pods]


def reach_of(ctx: Context) -> Reach:
    return ctx.cached("reach", lambda: _survey(ctx))


def _survey(ctx: Context) -> Reach:
    nodes, cluster = ctx.nodes, ctx.cluster
    ordinary, add_ons = dict[NodeRules, list[int]](), set[NodeRules]()  # the former with the node of each pod
    for (shape, *_), run in groupby(cluster.pods, _ALIKE):  # replicas are neighbours
        pods = list(run)
        if not pods[0].active or pods[0].fixed:
            continue
        if not (places := [nodes.index.get(pod.node, cluster.nowhere) for pod in pods if pod.node]):
            continue
        if pods[0].priority >= _SYSTEM_CRITICAL:  # such as CoreDNS, which tolerates control planes
            add_ons.add(shape.rules)
        else:
            ordinary.setdefault(shape.rules, []).extend(places)

    tolerating = np.zeros(len(nodes), np.intp)
    wanted, pooled = nodes.none, nodes.none
    for rules, places in ordinary.items():
        homes = nodes.open_to(rules)
        tolerating[nodes.tolerated(rules.tolerations)] += len(places)
        wanted = wanted | homes
        if np.count_nonzero(homes) > 1:
            pooled = pooled | (homes & (np.bincount(places, minlength=len(nodes) + 1)[:-1] > 0))
    # One pod that tolerates everything does not make a worker of a control plane.
    general = wanted & (2 * tolerating >= sum(map(len, ordinary.values())))
    virtual = nodes.tainted(lambda taint: taint.key in _VIRTUAL_TAINTS) > 0
    dedicated = pooled & ~virtual & ~nodes.where(_is_control_plane)
    for rules in add_ons:
        wanted = wanted | nodes.open_to(rules)

    places_for_pods = cluster.allocatable_of("pods")
    staying = (places_for_pods > 0) & ~nodes.cordoned & ~nodes.doomed
    has_a_place = cluster.requested_of("pods", at_start=True) < places_for_pods
    return Reach(
        receiving=staying & has_a_place & (wanted | nodes.open_to(NodeRules())),
        working=staying & (general | dedicated),
    )


def _is_control_plane(node: Node) -> bool:
    return node.control_plane or any(taint.key in _CONTROL_PLANE_TAINTS for taint in node.taints)
