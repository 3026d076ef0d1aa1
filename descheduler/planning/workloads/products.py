"""What no object in a cluster says about a product. Each fact names the file of the product's source that shows it.

The rules elsewhere go by owners, budgets and Services, so that they also hold for products that are not listed.
"""

from enum import Enum, auto
from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot


class Lifts(Enum):
    """When an operator lets a pod go that its budget keeps."""

    AFTER_CORDON = auto()
    IF_STANDBY = auto()  # after the cordon, if a Ready member on an open node can take the pod's role
    IF_SAME_NODE = auto()  # if the pods that the budget lacks are all of this pod's node
    PERHAPS = auto()  # it depends on something that we do not read


class Operator(NamedTuple):
    name: str
    owner_group: str  # the API group of the pod's top owner
    budget: str  # a pattern for the names of the budgets that this is about
    lifts: Lifts
    action: str


OPERATORS = (
    # cloudnative-pg/cloudnative-pg, internal/controller/replicas.go
    Operator(
        "CloudNativePG",
        "postgresql.cnpg.io",
        "*-primary",
        Lifts.IF_STANDBY,
        "switches over to a standby on another node after the cordon",
    ),
    # longhorn/longhorn-manager, controller/instance_manager_controller.go
    Operator(
        "Longhorn",
        "longhorn.io",
        "instance-manager-*",
        Lifts.AFTER_CORDON,
        "deletes it after the cordon, once the node's volumes are detached and its node drain policy is met",
    ),
    # rook/rook, pkg/operator/ceph/disruption/clusterdisruption/osd.go
    Operator(
        "Rook",
        "ceph.rook.io",
        "rook-ceph-osd",
        Lifts.IF_SAME_NODE,
        "frees the other OSDs of a failure domain once one of them is down",
    ),
    Operator(
        "Rook",
        "ceph.rook.io",
        "rook-ceph-osd-*",
        Lifts.PERHAPS,
        "deletes it once the OSDs of the other failure domains are up and the data is clean",
    ),
    # strimzi/drain-cleaner, ValidatingWebhook.java
    Operator(
        "Strimzi",
        "core.strimzi.io",
        "*",
        Lifts.PERHAPS,
        "restarts the pod itself after an eviction request, if its Drain Cleaner is installed",
    ),
)


class GroupLabels(NamedTuple):
    """Of pods that serve in groups. When one pod goes, its controller restarts the whole group."""

    kind: str
    system: str  # the label that the pods of all groups share
    group: str  # the label that tells the groups apart


GROUPS = (
    # kubernetes-sigs/lws, pkg/controllers/pod_controller.go. No pod shows if that default has been changed.
    GroupLabels("LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"),
)

STATELESS_KINDS = ("CloneSet",)  # OpenKruise's counterpart of a Deployment

# kubevirt/kubevirt, pkg/virt-handler/vm.go. Its launcher pods look the same whether or not a machine can migrate.
_MACHINE_STATE_CLAIM = "persistent-state-for-"
_MIGRATABLE_DEVICES = (
    "devices.kubevirt.io/kvm",
    "devices.kubevirt.io/tun",
    "kubevirt.io/vhost",
    "network.kubevirt.io/",
    "sriov",
)


def group_labels(pod: Pod) -> GroupLabels | None:
    for labels in GROUPS:
        if labels.system in pod.labels and labels.group in pod.labels:
            return labels
    return None


def why_machine_stops(snapshot: Snapshot, pod: Pod, claims: tuple[str, ...]) -> str:
    """Why it cannot be migrated live, or "". `claims` include those of its hot-plugged disks."""
    for name in claims:
        claim = snapshot.storage.claims.get((pod.namespace, name))
        if not name.startswith(_MACHINE_STATE_CLAIM) and not (claim and claim.shared):
            return f"its claim {name} {'is not ReadWriteMany' if claim else 'could not be read'}"
    for resource, _ in pod.shape.demand.requests:
        if "/" in resource and not any(sign in resource for sign in _MIGRATABLE_DEVICES):
            return f"it holds a device of its node ({resource})"
    return (
        "it holds a device or a disk of its node"
        if pod.shape.device_claims or pod.shape.volumes.writes_host_path
        else ""
    )
