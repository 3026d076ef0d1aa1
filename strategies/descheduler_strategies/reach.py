"""Which nodes take part in balancing. Control planes and virtual nodes are idle by design, and must not count."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from descheduler import Context, Mask, NodeRules

_SYSTEM_CRITICAL = 2_000_000_000


class Reach(NamedTuple):
    """The nodes within reach of the cluster's pods."""

    receiving: Mask  # they could take a pod now
    working: Mask  # they share the ordinary load, and so make up the mean


def reach_of(ctx: Context) -> Reach:
    return ctx.cached("reach", lambda: _survey(ctx))


def _survey(ctx: Context) -> Reach:
    nodes, cluster = ctx.nodes, ctx.cluster
    ordinary, add_ons, hosts = Counter[NodeRules](), set[NodeRules](), set[str]()
    for pod in cluster.pods:
        if not (pod.node and pod.active) or pod.fixed:
            continue
        if pod.priority >= _SYSTEM_CRITICAL:  # such as CoreDNS, which tolerates control planes
            add_ons.add(pod.shape.rules)
        else:
            ordinary[pod.shape.rules] += 1
            hosts.add(pod.node)

    tolerating, wanted = np.zeros(len(nodes), np.intp), nodes.none
    for rules, count in ordinary.items():
        tolerating[nodes.tolerated(rules.tolerations)] += count
        wanted = wanted | nodes.open_to(rules)
    # One pod that tolerates everything does not make a worker of an empty control plane.
    welcoming = wanted & (2 * tolerating >= ordinary.total())
    for rules in add_ons:
        wanted = wanted | nodes.open_to(rules)

    has_a_place = cluster.requested_of("pods", at_start=True) < cluster.allocatable_of("pods")
    accepting = has_a_place & ~nodes.cordoned & ~nodes.doomed
    receiving = accepting & (wanted | nodes.open_to(NodeRules()))
    return Reach(receiving=receiving, working=(accepting & welcoming) | nodes.named(hosts))
