"""What a pod and its owner show about the replacement. An owner reference alone does not prove that one comes."""

from collections.abc import Mapping

from descheduler.model.owners import DAEMON_SET, Owner
from descheduler.model.pod import EVICT, REQUEST_EVICT_ONLY, Pod
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.members import is_member
from descheduler.planning.workloads.pinning import names_a_host
from descheduler.planning.workloads.products import group_labels
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

OVERRIDE = f"annotate it with {EVICT}"
_PLAIN_OBJECTS = ("Pod", "ConfigMap", "Secret", "Service", "ServiceAccount", "PersistentVolumeClaim", "Namespace")
_FARGATE_PROFILE = "eks.amazonaws.com/fargate-profile"
_GROUP_LABELS = ("jobset.sigs.k8s.io/jobset-name", "leaderworkerset.sigs.k8s.io/group-key")


def against_moving(cluster: Cluster, pod: Pod) -> Refusal | None:
    """Why an eviction would not move the pod: it would be lost, take others along, or come straight back."""
    if not pod.active or EVICT in pod.annotations:
        return None
    if mark := _group_mark(pod):
        detail = f"its {mark} makes it one of a group, which may stop as a whole and not get its place back"
        return Refusal(Code.POD_GROUP, detail, OVERRIDE)
    if gets_own_node(cluster, pod):
        return Refusal(Code.BOUND_TO_NODE, "its node was made for it alone, and a replacement would get another such")
    owner = pod.owner
    if owner is None or owner.type.makes_pods or REQUEST_EVICT_ONLY in pod.annotations:
        return None
    if sign := _sign_of_a_node_agent(cluster, pod, owner):
        return Refusal(Code.BOUND_TO_NODE, f"its {owner.kind} would put it back on this node: {sign}", OVERRIDE)
    if why := _why_nothing_replaces(cluster, pod, owner):
        return Refusal(Code.NO_REPLACEMENT, why, OVERRIDE)
    return None


def against_draining(cluster: Cluster, pod: Pod) -> Refusal | None:
    """The same for a pod that must leave its node. A group, or an operator's server, restarts on other nodes."""
    restarts_elsewhere = group_labels(pod) or _restarts_elsewhere(cluster, pod)
    return None if restarts_elsewhere and not pod.gang else against_moving(cluster, pod)


def gets_own_node(cluster: Cluster, pod: Pod) -> bool:
    """As on Fargate, where each pod is given a new node that holds nothing else."""
    if _FARGATE_PROFILE in pod.labels or pod.shape.scheduler == "fargate-scheduler":
        return True
    node = cluster.snapshot.nodes.get(pod.node)
    return node is not None and node.allocatable.get("pods") == 1 and pod.shape.scheduler != "default-scheduler"


def may_be_replaced(cluster: Cluster, pod: Pod) -> bool:
    """False only where the pod, its owner or its node shows that no replacement is wanted."""
    owner = pod.owner
    if owner is None or pod.static:
        return False
    home, nodes, rules = cluster.home(pod), cluster.nodes, pod.shape.rules
    if owner.kind == DAEMON_SET.kind:
        return home != cluster.nowhere and bool(
            nodes.admitting(rules)[home] and nodes.tolerated(rules.tolerations)[home]
        )
    if _restarts_elsewhere(cluster, pod):
        return True
    if is_node_agent(cluster, pod) and (home == cluster.nowhere or not nodes.open_to(rules)[home]):
        return False
    return owner.type.makes_pods or not _why_nothing_replaces(cluster, pod, owner)


def newest_pod_time(cluster: Cluster, workload: Workload) -> float:
    return max((pod.created for pod in cluster.index.workloads.get(workload, ())), default=0)


def lacks_replacement(cluster: Cluster, workload: Workload, unreplaced: Mapping[str, float]) -> bool:
    """We cannot read how many pods a custom owner wants. Only a new pod shows that its controller is at work."""
    newest_then = unreplaced.get(str(workload))
    return newest_then is not None and newest_pod_time(cluster, workload) <= newest_then


def is_node_agent(cluster: Cluster, pod: Pod) -> bool:
    """An operator's pod for one node. A hostPath alone is reason to leave a pod in place, and none to do without it."""
    if (owner := pod.owner) is None or not (owner.controller and owner.is_custom) or pod.is_machine or pod.claims:
        return False
    is_pinned_to_its_files = pod.shape.volumes.host_paths and names_a_host(cluster.snapshot, pod)
    return bool(pod.node and (_names_its_node(pod, owner) or is_pinned_to_its_files))


def _sign_of_a_node_agent(cluster: Cluster, pod: Pod, owner: Owner) -> str:
    """An operator that sets nodeName leaves no trace in the spec, since binding sets that on every pod."""
    if sign := _names_its_node(pod, owner):
        return sign
    if pod.shape.volumes.host_paths:
        nodes = [other.node for other in cluster.siblings(pod) if other.active and other.node]
        if len(set(nodes)) == len(nodes):
            return "it mounts a hostPath, and is the only one of its kind there"
    return ""


def _names_its_node(pod: Pod, owner: Owner) -> str:
    for key, value in pod.labels.items():
        if value == pod.node and ("node" in key.lower() or "host" in key.lower()):
            return f"its label {key} names the node"
    host = pod.node.partition(".")[0]
    is_named = any(f"-{host}-" in f"-{name}-".replace(".", "-") for name in (pod.name, owner.name))
    return "it is named after the node" if is_named else ""


def _restarts_elsewhere(cluster: Cluster, pod: Pod) -> bool:
    if (owner := pod.owner) is None or not (owner.is_custom and owner.controller) or is_node_agent(cluster, pod):
        return False
    return pod.shape.restart_policy == "Always" or is_member(cluster, pod)


def _group_mark(pod: Pod) -> str:
    if labels := group_labels(pod):
        return f"label {labels.group}"
    return pod.gang or next((f"label {key}" for key in _GROUP_LABELS if key in pod.labels), "")


def _why_nothing_replaces(cluster: Cluster, pod: Pod, owner: Owner) -> str:
    if pod.shape.restart_policy != "Always":
        policy = f"restartPolicy {pod.shape.restart_policy}"
        return f"it runs once ({policy}): its work would be lost, and its {owner.kind} may not start it again"
    if owner.kind in _PLAIN_OBJECTS and owner.api_version in ("", "v1"):
        return f"its owner is a {owner.kind}, which makes no pods"
    # Some operators do not mark themselves as the controller. Their replicas show what they are.
    if not owner.controller and len(cluster.siblings(pod)) == 1:
        return f"it has no controller: its {owner.kind} owns it only so that it is deleted with it"
    return ""
