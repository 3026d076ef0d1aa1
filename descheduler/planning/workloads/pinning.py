"""Whether a pod is tied to certain nodes, so that no new node would help it."""

from descheduler.model.node import HOSTNAME
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.volumes import bound_volumes


def names_a_host(snapshot: Snapshot, pod: Pod) -> bool:
    """By its node selector, its node affinity or a volume. A driver of local disks has its own key for that."""
    rules, volumes = pod.shape.rules, bound_volumes(snapshot, pod)
    terms = [*(rules.required or ()), *(term for volume in volumes for term in volume.required or ())]
    requirements = [*rules.selector.requirements, *(each for term in terms for each in term.match_expressions or ())]
    listing = [each for each in requirements if each.operator == "In"]
    return (
        any(volume.on_host for volume in volumes)
        or any(term.match_fields for term in terms)
        or any(each.key == HOSTNAME for each in listing)
        or any("node" in each.key and value in snapshot.nodes for each in listing for value in each.values or ())
    )


def why_pinned(cluster: Cluster, pod: Pod) -> str:
    """Why no other node could take its replacement, whether it exists or is yet to come; or ""."""
    nodes = cluster.nodes
    others = nodes.open_to(pod.shape.rules) & ~nodes.named([pod.node])
    for volume in bound_volumes(cluster.snapshot, pod):
        others = others & nodes.satisfying(volume.required)
    if not others.any() and names_a_host(cluster.snapshot, pod):
        return "its node selector, node affinity or volume admits no other node"
    for term in pod.shape.affinity:
        if term.key == HOSTNAME and not term.weight and cluster.index.matches(term, pod):
            homes = {cluster.pods[slot].node for slot in cluster.index.matched_by(term).tolist()} - {""}
            if homes and not (others & nodes.named(homes)).any():
                return "its pod affinity keeps all its replicas on one node"
    return ""
