"""Virtual machines, and the helper pods that hold a disk for another pod."""

from descheduler.model.pod import Pod
from descheduler.planning.workloads.products import why_machine_stops
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload


def migrates_live(cluster: Cluster, pod: Pod) -> bool:
    return pod.is_machine and not why_no_migration(cluster, pod)


def why_no_migration(cluster: Cluster, machine: Pod) -> str:
    helpers = cluster.index.workloads.get(Workload(machine.namespace, "Pod", machine.name), ())
    plugged = tuple(name for helper in helpers if helper.active for name in helper.claims)
    return why_machine_stops(cluster.snapshot, machine, machine.claims + plugged)


def machine_served_by(cluster: Cluster, helper: Pod) -> Pod | None:
    """The running machine that would lose a hot-plugged disk with this pod."""
    helped = helped_pod(cluster, helper) if helper.claims and helper.active else None
    return helped if helped and helped.is_machine and not helped.finished else None


def is_helper(pod: Pod) -> bool:
    """It is deleted with the pod that owns it, if not before."""
    return (owner := pod.owner) is not None and owner.kind == "Pod" and not owner.group


def helped_pod(cluster: Cluster, helper: Pod) -> Pod | None:
    """The pod that owns it, if that is on the same node."""
    owner = helper.owner
    if owner is None or not is_helper(helper):
        return None
    neighbours = cluster.pods_on(cluster.home(helper))
    return next((pod for pod in neighbours if pod.name == owner.name and pod.namespace == helper.namespace), None)
