"""DefaultEvictor: the pods that a profile never evicts."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cache, cached_property
from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from descheduler.errors import InputError
from descheduler.model.duration import Duration
from descheduler.model.pod import EVICT, PREFER_NO_EVICTION, Pod
from descheduler.model.selectors import LabelSelector, Selector, SelectorText
from descheduler.model.snapshot import Snapshot
from descheduler.planning.config.arguments import Arguments, Count
from descheduler.planning.workloads.budgets import Budgets
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.host_data import claims_host_volume
from descheduler.simulation.cluster.cluster import Cluster

SYSTEM_CRITICAL = 2_000_000_000
_BUILT_IN_CLASSES = {"system-cluster-critical": SYSTEM_CRITICAL, "system-node-critical": SYSTEM_CRITICAL + 1000}
_OnByDefault = Literal["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"]
_OffByDefault = Literal[
    "PodsWithPVC",
    "PodsWithoutPDB",
    "PodsWithResourceClaims",
    "StatefulSetPods",
    "SingleReplicaPods",
    "PodsWithHostPath",
]
# What each protection says of a pod that it keeps, and how it knows one.
_PROTECTIONS: dict[str, tuple[str, Callable[[Cluster, Pod], bool]]] = {
    "PodsWithLocalStorage": (
        "it has an emptyDir, hostPath or local volume",
        lambda cluster, pod: pod.shape.volumes.local_storage or claims_host_volume(cluster.snapshot, pod),
    ),
    "DaemonSetPods": ("it belongs to a DaemonSet", lambda _, pod: pod.owned_by("DaemonSet")),
    "SystemCriticalPods": ("it has system-critical priority", lambda _, pod: pod.priority >= SYSTEM_CRITICAL),
    "FailedBarePods": ("it has failed, and has no owner", lambda _, p: not p.owners and p.status.phase == "Failed"),
    "PodsWithHostPath": (
        "it has a hostPath or local volume",
        lambda cluster, pod: pod.shape.volumes.host_paths or claims_host_volume(cluster.snapshot, pod),
    ),
    "PodsWithPVC": ("it has a PersistentVolumeClaim", lambda _, pod: bool(pod.claims)),
    "PodsWithoutPDB": ("no PodDisruptionBudget selects it", lambda cluster, pod: not Budgets(cluster, pod)),
    "PodsWithResourceClaims": ("it has resource claims", lambda _, pod: pod.shape.device_claims),
    "StatefulSetPods": ("it belongs to a StatefulSet", lambda _, pod: pod.owned_by("StatefulSet")),
    "SingleReplicaPods": ("it is its workload's only replica", lambda c, p: p.active and health(c, p).replicas <= 1),
}
_LIFTING_SWITCHES = {
    "PodsWithLocalStorage": "evictLocalStoragePods: true",
    "SystemCriticalPods": "evictSystemCriticalPods: true",
    "FailedBarePods": "evictFailedBarePods: true",
    "PodsWithPVC": "ignorePvcPods: false",
    "PodsWithoutPDB": "ignorePodsWithoutPDB: false",
}


class NotSelected(StrEnum):
    """The objections which show that a profile is meant for other pods."""

    NAMESPACE = "its namespace does not match namespaceLabelSelector"
    LABELS = "it does not match the DefaultEvictor's labelSelector"


class Named(Arguments, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]


class ClaimProtection(Arguments, frozen=True, kw_only=True):
    protected_storage_classes: tuple[Named, ...] = ()


class ProtectionConfig(Arguments, frozen=True, kw_only=True):
    claims: ClaimProtection = field(name="PodsWithPVC", default=ClaimProtection())


class Protections(Arguments, frozen=True, kw_only=True):
    default_disabled: tuple[_OnByDefault, ...] = ()
    extra_enabled: tuple[_OffByDefault, ...] = ()
    config: ProtectionConfig = ProtectionConfig()

    def problems(self) -> Iterator[tuple[str, str]]:
        for key, names in (("defaultDisabled", self.default_disabled), ("extraEnabled", self.extra_enabled)):
            if len(set(names)) < len(names):
                yield key, "names a protection twice"


class PriorityThreshold(Arguments, frozen=True, kw_only=True):
    value: Annotated[int, Meta(le=SYSTEM_CRITICAL)] | None = None
    name: str = ""

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.name and self.value is not None:
            yield "name", "value and name cannot both be set; keep one"

    def resolve(self, snapshot: Snapshot) -> int | None:
        if not self.name:
            return self.value
        value = snapshot.priorities.get(self.name, _BUILT_IN_CLASSES.get(self.name))
        if value is None or value > SYSTEM_CRITICAL:
            problem = "was not found" if value is None else f"is above {SYSTEM_CRITICAL:,}"
            raise InputError(f"priorityThreshold.name: the PriorityClass {self.name!r} {problem}")
        return value


class DefaultEvictor(Arguments, frozen=True, kw_only=True):
    """A profile's protections, under the Go descheduler's keys."""

    pod_protections: Protections = Protections()
    priority_threshold: PriorityThreshold | None = None
    label_selector: LabelSelector | None = None
    namespace_label_selector: LabelSelector | None = None
    min_replicas: Count = 0
    min_pod_age: Duration | None = None
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    node_fit: bool = False
    node_selector: SelectorText | None = None
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = field(name="ignorePodsWithoutPDB", default=False)

    @cached_property
    def _switches(self) -> dict[str, bool]:
        return {
            "PodsWithLocalStorage": self.evict_local_storage_pods,
            "DaemonSetPods": self.evict_daemon_set_pods,
            "SystemCriticalPods": self.evict_system_critical_pods,
            "FailedBarePods": self.evict_failed_bare_pods,
            "PodsWithPVC": self.ignore_pvc_pods,
            "PodsWithoutPDB": self.ignore_pods_without_pdb,
        }

    @cached_property
    def protections(self) -> list[str]:
        flipped = {name for name, on in self._switches.items() if on}
        flipped.update(self.pod_protections.default_disabled, self.pod_protections.extra_enabled)
        return [name for name in _PROTECTIONS if (name in get_args(_OnByDefault)) != (name in flipped)]

    @property
    def protects_host_data(self) -> bool:
        return "PodsWithLocalStorage" in self.protections or "PodsWithHostPath" in self.protections

    @cached_property
    def _selectors(self) -> list[Selector]:
        return [raw.compiled() if raw else Selector() for raw in (self.label_selector, self.namespace_label_selector)]

    def problems(self) -> Iterator[tuple[str, str]]:
        listed = self.pod_protections.default_disabled or self.pod_protections.extra_enabled
        if listed and any(self._switches.values()):
            yield "podProtections", "cannot be mixed with the older evict* and ignore* switches; move those into it"

    def cautions(self) -> Iterator[tuple[str, str]]:
        if self.node_selector and not self.node_fit:
            yield "nodeSelector", "has no effect without nodeFit; to limit the nodes, set nodeSelector at the top level"
        if self.pod_protections.config.claims.protected_storage_classes and "PodsWithPVC" not in self.protections:
            yield "podProtections", "config.PodsWithPVC has no effect until PodsWithPVC is in extraEnabled"

    def objections(self, cluster: Cluster, pod: Pod, now: float) -> Iterator[tuple[str, str]]:
        """All that keeps the pod, each with the setting that would lift it. None would move a DaemonSet's pod."""
        for why, remedy in self._objections(cluster, pod, now):
            yield why, "" if pod.fixed else remedy

    def _objections(self, cluster: Cluster, pod: Pod, now: float) -> Iterator[tuple[str, str]]:
        snapshot, (_, namespace_selector) = cluster.snapshot, self._selectors
        if pod.terminating:
            yield "it is already terminating", ""
        if namespace_selector.requirements:
            by_name = all(r.key == "kubernetes.io/metadata.name" for r in namespace_selector.requirements)
            if not (by_name or pod.namespace in snapshot.namespaces):
                yield "its Namespace could not be read, and namespaceLabelSelector needs it", ""
            elif not namespace_selector.matches(snapshot.namespace_labels(pod.namespace)):
                yield NotSelected.NAMESPACE, "DefaultEvictor namespaceLabelSelector"
        if pod.annotations:
            if pod.annotations.get(EVICT, "").strip().lower() == "false":
                yield f'it is annotated {EVICT}: "false"', "remove the annotation"
            elif EVICT in pod.annotations:
                return
            if pod.static:
                yield "it is a static or mirror pod", ""
            if self.no_eviction_policy == "Mandatory" and PREFER_NO_EVICTION in pod.annotations:
                yield f"it is annotated {PREFER_NO_EVICTION}", "DefaultEvictor noEvictionPolicy: Preferred"
        yield from self._unless_annotated(cluster, pod, now)

    def _unless_annotated(self, cluster: Cluster, pod: Pod, now: float) -> Iterator[tuple[str, str]]:
        """The objections that the evict annotation overrides."""
        snapshot, (pod_selector, _) = cluster.snapshot, self._selectors
        if not pod.owners and pod.status.phase != "Failed":
            yield "it has no owner, so nothing would replace it", f"annotate it with {EVICT}"
        for name in self.protections:
            _, applies = _PROTECTIONS[name]
            if applies(cluster, pod) and (name != "PodsWithPVC" or self._has_protected_claim(snapshot, pod)):
                yield _objection(name, by_switches=any(self._switches.values()))
        threshold = self.priority_threshold.resolve(snapshot) if self.priority_threshold else None
        if threshold is not None and pod.shape.priority is not None and pod.priority >= threshold:
            yield f"its priority {pod.priority} is not below priorityThreshold", "DefaultEvictor priorityThreshold"
        if pod_selector.requirements and not pod_selector.matches(pod.labels):
            yield NotSelected.LABELS, "DefaultEvictor labelSelector"
        if self.min_replicas > 1 and len(pod.owners) == 1:
            active = health(cluster, pod).by_owner.get(pod.owners[0].name, 0)
            replicas = active if pod.active else active + 1
            if replicas < self.min_replicas:
                yield f"its owner has fewer than minReplicas ({self.min_replicas}) pods", "DefaultEvictor minReplicas"
        if self.min_pod_age:
            since = pod.started if pod.node else pod.created
            if since is None or now - since < self.min_pod_age.seconds:
                yield f"it is younger than minPodAge ({self.min_pod_age})", "DefaultEvictor minPodAge"

    def _has_protected_claim(self, snapshot: Snapshot, pod: Pod) -> bool:
        classes = {named.name for named in self.pod_protections.config.claims.protected_storage_classes}
        claims = [snapshot.storage.claims.get((pod.namespace, claim)) for claim in pod.claims]
        return any(not (classes and c and c.storage_class) or c.storage_class in classes for c in claims)


@cache
def _objection(protection: str, *, by_switches: bool) -> tuple[str, str]:
    """A policy that uses the older switches cannot take podProtections beside them."""
    if by_switches and protection in _LIFTING_SWITCHES:
        remedy = f"DefaultEvictor {_LIFTING_SWITCHES[protection]}"
    elif protection in get_args(_OffByDefault):
        remedy = f"take {protection} out of podProtections.extraEnabled"
    else:
        remedy = f"add {protection} to podProtections.defaultDisabled"
    return f"{_PROTECTIONS[protection][0]} ({protection})", remedy
