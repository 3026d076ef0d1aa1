"""Pods. What replicas have in common lives in one shared Shape, so a pod costs a few hundred bytes."""

import re
from collections.abc import Sequence

from msgspec import Struct, msgpack

from descheduler.model.devices import ClaimUse
from descheduler.model.node import NodeTerm, PreferredNodeTerm, Toleration
from descheduler.model.owners import DAEMON_SET, Owner
from descheduler.model.selectors import Labels, Selector
from descheduler.model.surge import SurgeMark, believed_mark

Amounts = tuple[tuple[str, int], ...]  # resource name and amount, sorted by name

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
REQUEST_EVICT_ONLY = "descheduler.alpha.kubernetes.io/request-evict-only"
EVICTION_IN_PROGRESS = "descheduler.alpha.kubernetes.io/eviction-in-progress"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_TO_EVICT_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
DAEMON_SET_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"
MIRROR = "kubernetes.io/config.mirror"
SOURCE = "kubernetes.io/config.source"
SURGE = "descheduler.alpha.kubernetes.io/surge"
NOMINATED = "descheduler.alpha.kubernetes.io/nominated"
OVERLAP = "descheduler.alpha.kubernetes.io/overlap"
NO_MOVES = "descheduler.alpha.kubernetes.io/no-moves"  # also on a workload or a Namespace
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
MIGRATION_JOB = "kubevirt.io/migrationJobName"
VPA_UPDATES = "vpaUpdates"  # a VerticalPodAutoscaler has set its requests, and will set those of its replacement
# An annotation of our Evictions. Webhooks and dashboards match on the Go descheduler's name.
REQUESTED_BY, REQUESTER = "requested-by", "sigs.k8s.io/descheduler"

LANDING_GATE = "descheduler.alpha.kubernetes.io/landing"  # a scheduling gate
TEMPLATE_HASH = "pod-template-hash"  # the label by which a Deployment's ReplicaSet selects its pods
TRAFFIC_STOPPED = "TrafficStopped"  # our reason for a Ready condition that is False
STOP_INTENT = "TrafficStopIntendedAt"  # with Unix milliseconds, our reason while that condition is still True
DEFAULT_GRACE_PERIOD = 30
TRAFFIC_STOP_SECONDS = 20  # by then the pod has been evicted or is Ready again, unless something has gone wrong

VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_OWN_GROUP = "scheduling.volcano.sh/group-name"
KAI_GROUP = "pod-group-name"
YUNIKORN_GROUP = "yunikorn.apache.org/task-group-name"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_WHOLE_NUMBER = re.compile(r"-[0-9]{1,10}|[1-9][0-9]{0,9}")  # as a ReplicaSet reads a deletion cost
_INTENT = re.compile(STOP_INTENT + "([0-9]{1,15})")
_GANG_ANNOTATIONS = (VOLCANO_GROUP, VOLCANO_OWN_GROUP, KAI_GROUP, YUNIKORN_GROUP, KUEUE_GROUP)
_GANG_LABELS = (KUEUE_GROUP, "scheduling.x-k8s.io/pod-group")


class PodTerm(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod affinity or anti-affinity term, with its namespaces and label keys resolved."""

    key: str
    selector: Selector | None  # None matches no pod
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None
    weight: int = 0  # 0: required


class Spread(Struct, frozen=True, gc=False, cache_hash=True):
    """A topology spread constraint."""

    key: str
    max_skew: int
    hard: bool
    selector: Selector | None
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class NodeRules(Struct, frozen=True, gc=False, cache_hash=True):
    """Everything about a pod that depends on nodes alone; many workloads share one."""

    selector: Selector = Selector()
    required: tuple[NodeTerm, ...] | None = None
    preferred: tuple[PreferredNodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class Demand(Struct, frozen=True, gc=False, cache_hash=True):
    """Effective requests, and the CPU and memory that NodeResourcesFit scores with."""

    requests: Amounts = ()
    scored: tuple[int, int] = (0, 0)  # once bound; a container without a request counts as 100m and 200Mi
    scored_incoming: tuple[int, int] = (0, 0)  # while being scheduled, which ignores pod-level requests
    scored_without_sidecars: tuple[int, int] | None = None  # if it has any: `scored` as 1.31 counts it

    def of(self, resource: str) -> int:
        for name, value in self.requests:
            if name == resource:
                return value
        return 1 if resource == "pods" else 0


class Volumes(Struct, frozen=True, gc=False, cache_hash=True):
    """What a pod's volumes are like. Most pods have none that matter, and share one value."""

    local_storage: bool = False
    empty_dirs: bool = False
    data_dirs: tuple[str, ...] = ()  # the names of its emptyDir volumes that are on disk, and not a mesh's
    host_paths: bool = False
    writes_host_path: bool = False
    host_devices: bool = False
    inline_disks: bool = False
    inline_drivers: tuple[str, ...] = ()  # of CSI volumes that have no claim
    writes_share: bool = False  # one that it mounts without a claim
    read_only_claims: tuple[int, ...] = ()  # positions in Pod.claims
    ephemeral: tuple[tuple[str, str | None], ...] = ()  # volume name, storage class
    ephemeral_sizes: tuple[int, ...] = ()  # of each of ephemeral; 0 if it is not known
    images: tuple[str, ...] = ()


class Shape(Struct, frozen=True, gc=False, cache_hash=True):
    """The part of a pod's spec that decides where it can run."""

    demand: Demand = Demand()
    rules: NodeRules = NodeRules()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    host_ports: tuple[tuple[str, int, str], ...] = ()  # protocol, port, address ("" for all)
    images: tuple[str, ...] = ()
    init_images: tuple[str, ...] = ()
    volumes: Volumes = Volumes()
    priority: int | None = None
    preempts: bool = True
    qos: int = 0  # BestEffort, Burstable, Guaranteed
    scheduler: str = "default-scheduler"
    gated: bool = False
    device_claims: bool = False
    limits: Amounts = ()  # effective, as a ResourceQuota counts them
    priority_class: str = ""
    has_deadline: bool = False  # activeDeadlineSeconds is set
    restart_policy: str = "Always"
    gates: tuple[str, ...] = ()
    group_field: str = ""  # the field of the spec that puts it in a pod group
    eviction_responders: bool = False
    node_features: tuple[str, ...] = ()  # that a node must declare
    sidecar_ports: tuple[tuple[str, int, str], ...] = ()  # those of host_ports that only a sidecar asks for
    os: str = ""  # spec.os.name
    never_pulled: tuple[str, ...] = ()  # the images with the pull policy Never
    unstated: tuple[str, ...] = ()  # the quota keys for CPU and memory that some container gives no value for
    pre_stop_seconds: int = 0  # for which all of spec.containers are known to run on once the pod is deleted
    longest_sleep: int = 0  # of its preStop hooks, in seconds
    grace_period: int = DEFAULT_GRACE_PERIOD  # its terminationGracePeriodSeconds
    stop_seconds: int = 0  # that it says it needs: a grace period above the default, or else a hook's sleep
    # A mesh proxy's probe counts for neither. None: the snapshot kept no probes, hooks or readiness gates.
    has_readiness_probe: bool | None = None
    has_startup_probe: bool = False
    has_readiness_gate: bool = False
    is_aws_target: bool = False  # a readiness gate shows that an AWS load balancer sends straight to it


class ContainerState(Struct, frozen=True, gc=False):
    """Kept only for a container that has restarted or is not running."""

    group: str  # app, init or ephemeral
    restarts: int = 0
    waiting: str = ""
    terminated: str = ""
    exit_code: int | None = None


class Status(Struct, frozen=True, gc=False):
    phase: str = ""
    reason: str = ""
    ready: bool = False
    conditions: tuple[tuple[str, str, str], ...] = ()  # type, status, reason
    containers: tuple[ContainerState, ...] = ()
    nominated: str = ""
    held: Demand | None = None  # what the node has granted, where a resize makes that differ from the spec
    held_in_total: Demand | None = None  # the same, counted over the whole pod and not container by container

    def of_containers(self, *, init: bool = False, ephemeral: bool = False) -> list[ContainerState]:
        wanted = {"app": True, "init": init, "ephemeral": ephemeral}
        return [container for container in self.containers if wanted[container.group]]

    def reasons(self, *, init: bool = False, ephemeral: bool = False) -> set[str]:
        """The pod's own, and why its containers are waiting or have ended."""
        containers = self.of_containers(init=init, ephemeral=ephemeral)
        return {self.reason, *(c.waiting for c in containers), *(c.terminated for c in containers)} - {""}


GONE = Status("Succeeded")  # of a deleted pod, which keeps its slot until a live Cluster is built again


def pack_times(moments: Sequence[int]) -> bytes:
    """Unix seconds. All but the first are kept as distances from it, which mostly take one byte each."""
    first = moments[0]
    packed = msgpack.encode([first, *[moment - first for moment in moments[1:]]])
    return bytes(memoryview(packed))  # a copy, without the encoder's spare room


class Pod(Struct, gc=False, eq=False):
    """Compared by identity. `node` is where the snapshot saw it; ask the Cluster where a plan has put it."""

    namespace: str
    name: str
    uid: str
    node: str
    labels: Labels
    annotations: Labels  # only those that planning reads
    owners: tuple[Owner, ...]
    shape: Shape
    status: Status
    claims: tuple[str, ...] = ()
    terminating: bool = False
    times: bytes = pack_times([0, 0])  # created, started, then each condition's last transition; 0 when unset
    slot: int = -1  # its position in Snapshot.pods
    device_uses: tuple[ClaimUse, ...] = ()
    grace_ends: int = 0  # its deletionTimestamp

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def owner(self) -> Owner | None:
        """The controller, or else the first owner."""
        for owner in self.owners:
            if owner.controller:
                return owner
        return self.owners[0] if self.owners else None

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        return not self.terminating and self.status.phase not in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        status = self.status
        return status.ready and not self.terminating and status.phase not in ("Succeeded", "Failed")

    @property
    def traffic_stopped(self) -> bool:
        """A descheduler has taken it out of its Services, and is about to evict it."""
        status = self.status
        return not status.ready and self.active and ("Ready", "False", TRAFFIC_STOPPED) in status.conditions

    @property
    def ready_unless_stopped(self) -> bool:
        return self.ready or self.traffic_stopped

    def is_in_traffic_stop(self, now: float) -> bool:
        """Anyone who can write a pod's status can write our reason, so it is believed only for a short while."""
        return self.traffic_stopped and abs(now - (self.changed_at("Ready") or 0)) < TRAFFIC_STOP_SECONDS

    @property
    def stop_intent(self) -> str:
        """The reason by which a descheduler says that it is about to stop the pod's traffic, or ""."""
        for kind, status, reason in self.status.conditions:
            if reason and kind == "Ready" and status == "True" and reason.startswith(STOP_INTENT):
                return reason
        return ""

    @property
    def priority(self) -> int:
        return self.shape.priority or 0

    @property
    def deletion_cost(self) -> int:
        """Its pod-deletion-cost annotation. A value that is no 32-bit number counts as 0, like none."""
        if not (text := self.annotations.get(DELETION_COST)):
            return 0
        cost = int(text) if _WHOLE_NUMBER.fullmatch(text) else 0
        return cost if -(2**31) <= cost < 2**31 else 0

    @property
    def demand(self) -> Demand:
        return self.status.held or self.shape.demand

    @property
    def static(self) -> bool:
        return MIRROR in self.annotations or self.annotations.get(SOURCE, "api") != "api"

    @property
    def fixed(self) -> bool:
        """It belongs to its node, and goes when that does."""
        return self.owned_by(DAEMON_SET.kind) or (bool(self.annotations) and self.static)

    @property
    def surge_mark(self) -> SurgeMark | None:
        """What its surge annotation says, if that can be believed."""
        if SURGE not in self.annotations:
            return None
        return believed_mark(self.annotations[SURGE], pod_uid=self.uid, owners=self.owners, created=self.created)

    @property
    def released(self) -> bool:
        """A surge has taken it from its ReplicaSet. It serves on until its replacement is available."""
        mark = self.surge_mark if SURGE in self.annotations else None
        return mark is not None and not any(
            each.controller and each.uid == mark.replica_set_uid for each in self.owners
        )

    @property
    def is_machine(self) -> bool:
        """A KubeVirt machine, which answers an eviction with a live migration if it can."""
        return REQUEST_EVICT_ONLY in self.annotations and self.owned_by("VirtualMachineInstance")

    @property
    def gang(self) -> str:
        """The mark that shows it to be one of a group that runs only as a whole, such as "label X"; else ""."""
        if self.shape.group_field:
            return f"field spec.{self.shape.group_field}"
        for key in _GANG_LABELS:
            if self.labels.get(key):
                return f"label {key}"
        for key in _GANG_ANNOTATIONS if self.annotations else ():
            if self.annotations.get(key):
                return f"annotation {key}"
        return ""

    @property
    def lacks_status(self) -> bool:
        """The API server gives every pod a phase, so this one was saved without its status, as in a backup."""
        return not self.status.phase and not self.status.conditions and bool(self.node)

    @property
    def unready_since(self) -> float:
        """Of a pod that is not Ready."""
        return max(self.created, self.changed_at("Ready") or 0)

    @property
    def unschedulable(self) -> bool:
        return not self.node and ("PodScheduled", "False", "Unschedulable") in self.status.conditions

    @property
    def created(self) -> float:
        return self._time(0)

    @property
    def started(self) -> float | None:
        return self._time(1) or None

    def changed_at(self, condition: str) -> float | None:
        for index, (kind, _, _) in enumerate(self.status.conditions):
            if kind == condition:
                return self._time(2 + index) or None
        return None

    def follow(self, fresh: "Pod") -> None:
        """Takes over what can change without a change of labels, spec or owners."""
        self.node, self.status, self.terminating = fresh.node, fresh.status, fresh.terminating
        self.annotations, self.times, self.device_uses = fresh.annotations, fresh.times, fresh.device_uses
        self.grace_ends = fresh.grace_ends

    def owned_by(self, *kinds: str) -> bool:
        for owner in self.owners:  # noqa: SIM110 - a generator triples the cost, and this is asked of every pod
            if owner.kind in kinds:
                return True
        return False

    def _time(self, index: int) -> float:
        packed = msgpack.decode(self.times)
        return float(packed[0] + packed[index] if index else packed[0])


def stop_intent_at(now: float) -> str:
    return f"{STOP_INTENT}{int(now * 1000)}"


def is_current_intent(reason: str, now: float) -> bool:
    """The kubelet removes one within ten seconds, so an older one is a dead node's, or none of ours."""
    found = _INTENT.fullmatch(reason)
    return found is not None and abs(now - int(found[1]) / 1000) < TRAFFIC_STOP_SECONDS


def eviction_order(pod: Pod) -> tuple[bool, int, int, bool, str, str]:
    """Sort key: least important first. Priority, then QoS class, then pods that would rather stay."""
    unwilling = PREFER_NO_EVICTION in pod.annotations
    return pod.shape.priority is not None, pod.priority, pod.shape.qos, unwilling, pod.namespace, pod.name
