"""Builds slim pods. Equal parts are built once and shared, which is where the speed and the memory come from."""

from collections.abc import Hashable, Iterator
from hashlib import blake2b
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from descheduler.decoding import wire
from descheduler.decoding.balancers import is_aws_target
from descheduler.decoding.demand import demand_of, granted, limits_of, qos_of, unstated
from descheduler.decoding.devices import claim_uses
from descheduler.decoding.meshes import own_containers
from descheduler.decoding.pod_volumes import never_pulled, take_claims, volumes_of
from descheduler.model.owners import Owner
from descheduler.model.pod import (
    DEFAULT_GRACE_PERIOD,
    Amounts,
    ContainerState,
    Demand,
    NodeRules,
    Pod,
    PodTerm,
    Shape,
    Spread,
    Status,
    Volumes,
    pack_times,
)
from descheduler.model.selectors import Labels, LabelSelector, Requirement, Selector, selector_of

T = TypeVar("T", bound=Hashable)
_encode = msgspec.msgpack.Encoder().encode
_NO_LABELS: Labels = {}
_NO_STATUS = wire.PodStatus()
_ANY_NODE = Selector()
_NO_VOLUMES = Volumes()
_condition = attrgetter("type", "status", "reason")
_changed_at = attrgetter("last_transition_time")


class Size(NamedTuple):
    """What follows from a spec's requests and limits. Many workloads have the same."""

    demand: Demand
    limits: Amounts
    qos: int
    unstated: tuple[str, ...]


class PodBuilder:
    """Remembers the parts that it has built, and hands the same one out again."""

    def __init__(self) -> None:
        self._shared: dict[Any, Any] = {}
        self._labels: dict[bytes, Labels] = {}
        self._last_labels = _NO_LABELS
        self._last_owners: tuple[Owner, ...] = ()
        self._shapes: dict[bytes, Shape] = {}
        self._last_source: tuple[object, ...] = ()
        self._last_shape = Shape()
        self._state_source: tuple[object, ...] = ()
        self._state = Status(), b""
        self._sizes: dict[bytes, Size] = {}
        self._statuses: dict[Hashable, Status] = {}

    def share(self, value: T) -> T:
        found: T = self._shared.setdefault(value, value)
        return found

    def labels(self, labels: dict[str, str] | None) -> Labels:
        if not labels:
            return _NO_LABELS
        if labels != self._last_labels:  # replicas are neighbours
            key = _digest(labels)
            if key not in self._labels:
                self._labels[key] = {intern(name): self.share(value) for name, value in labels.items()}
            self._last_labels = self._labels[key]
        return self._last_labels

    def owners(self, meta: wire.Meta) -> tuple[Owner, ...]:
        listed = meta.owner_references or ()
        if listed != self._last_owners:
            self._last_owners = self._shared.get(listed) or self.share(tuple(map(self._owner, listed)))
        return self._last_owners

    def size(self, spec: wire.PodSpec) -> Size:
        containers = [container.resources for container in spec.containers or ()]
        init_containers = [(each.resources, each.restart_policy) for each in spec.init_containers or ()]
        key = _digest((containers, init_containers, spec.resources, spec.overhead))
        if key not in self._sizes:
            self._sizes[key] = Size(
                self.share(demand_of(spec)), self.share(limits_of(spec)), qos_of(spec), self.share(unstated(spec))
            )
        return self._sizes[key]

    def pod(self, raw: wire.Pod) -> Pod:
        """Uses up `raw`: what differs between replicas is taken out of its spec."""
        meta, spec, status = raw.metadata, raw.spec, raw.status or _NO_STATUS
        namespace, node, labels = intern(meta.namespace or "default"), intern(spec.node_name), self.labels(meta.labels)
        spec.node_name = ""
        claims = tuple(map(self.share, take_claims(spec))) if spec.volumes else ()
        has_devices = bool(spec.resource_claims or status.extended_resource_claim_status)
        shape = self._shared_shape(spec, namespace, labels, has_devices=has_devices)
        source = (meta.creation_timestamp, status, spec.containers, spec.init_containers, spec.resources)
        if source != self._state_source:  # replicas that start together have the same
            self._state_source, self._state = source, (self._status(spec, status), _times(meta, status))
        known_status, times = self._state
        return Pod(
            namespace,
            meta.name,
            meta.uid,
            node,
            labels,
            self.labels(msgspec.to_builtins(meta.annotations)) if meta.annotations else _NO_LABELS,
            self.owners(meta),
            shape,
            known_status,
            claims,
            meta.deletion_timestamp is not None,
            times,
            device_uses=claim_uses(spec, status) if has_devices else (),
            grace_ends=int(meta.deletion_timestamp.timestamp()) if meta.deletion_timestamp else 0,
        )

    def rules(self, spec: wire.PodSpec) -> NodeRules:
        selector = self.share(selector_of(spec.node_selector)) if spec.node_selector else _ANY_NODE
        plain = NodeRules(selector, tolerations=self.share(spec.tolerations or ()))
        affinity = spec.affinity and spec.affinity.node_affinity
        return self.share(_with_affinity(plain, affinity) if affinity else plain)

    def selector(self, raw: LabelSelector | None) -> Selector | None:
        return self.share_selector(raw.compiled()) if raw else None

    def share_selector(self, selector: Selector) -> Selector:
        """A workload's owner, its Service and its constraints mostly repeat one requirement."""
        return self._shared.get(selector) or self.share(Selector(tuple(map(self._requirement, selector.requirements))))

    def _requirement(self, raw: Requirement) -> Requirement:
        values = raw.values and tuple(map(self.share, raw.values))  # the pods' labels have them too
        return self.share(Requirement(intern(raw.key), intern(raw.operator), values))

    def _owner(self, raw: Owner) -> Owner:
        return Owner(
            kind=intern(raw.kind),
            name=self.share(raw.name),
            uid=self.share(raw.uid),
            controller=raw.controller,
            api_version=intern(raw.api_version),
        )

    def _shared_shape(self, spec: wire.PodSpec, namespace: str, labels: Labels, *, has_devices: bool) -> Shape:
        """Each pod of a DaemonSet has a node affinity of its own, so that is added to a shape made without it."""
        node_affinity = None
        if spec.affinity:
            node_affinity, spec.affinity.node_affinity = spec.affinity.node_affinity, None
        source = (spec, namespace, labels, has_devices)
        if source != self._last_source:  # replicas are neighbours
            key = _digest((spec, namespace, _keyed_labels(spec, labels), has_devices))
            if key not in self._shapes:
                self._shapes[key] = self._shape(spec, namespace, labels, has_devices=has_devices)
            self._last_source, self._last_shape = source, self._shapes[key]
        shape = self._last_shape
        if node_affinity is None:
            return shape
        return self.share(replace(shape, rules=self.share(_with_affinity(shape.rules, node_affinity))))

    def _status(self, spec: wire.PodSpec, raw: wire.PodStatus) -> Status:
        conditions = tuple(map(_condition, raw.conditions or ()))
        has_states = raw.container_statuses or raw.init_container_statuses or raw.ephemeral_container_statuses
        containers = tuple(_container_states(raw)) if has_states else ()
        held = granted(spec, raw) if has_states or spec.resources else None
        key = (raw.phase, raw.reason, conditions, containers, raw.nominated_node_name, held)
        status = self._statuses.get(key)
        if status is None:
            status = self._statuses[key] = Status(
                phase=raw.phase,
                reason=raw.reason,
                ready=any(kind == "Ready" and state == "True" for kind, state, _ in conditions),
                conditions=self.share(tuple((kind, state, reason or "") for kind, state, reason in conditions)),
                containers=containers,
                nominated=raw.nominated_node_name,
                held=held.by_container if held else None,
                held_in_total=held.in_total if held else None,
            )
        return status

    def _shape(self, spec: wire.PodSpec, namespace: str, labels: Labels, *, has_devices: bool) -> Shape:
        affinity = spec.affinity or wire.Affinity()
        sidecars = [container for container in spec.init_containers or () if container.restart_policy == "Always"]
        app_ports = tuple(_host_ports(spec, spec.containers or []))
        sidecar_ports = tuple(port for port in _host_ports(spec, sidecars) if port not in app_ports)
        # The probes of a mesh's proxy pass whether or not the program beside it listens.
        size, own = self.size(spec), own_containers(spec.containers or [], sidecars)
        sleeps, stated = _pre_stop_sleeps(spec), spec.termination_grace_period_seconds
        grace = DEFAULT_GRACE_PERIOD if stated is None else stated
        return Shape(
            demand=size.demand,
            rules=self.rules(spec),
            affinity=self._terms(affinity.pod_affinity, namespace, labels),
            anti_affinity=self._terms(affinity.pod_anti_affinity, namespace, labels),
            spread=tuple(self.share(spread_of(raw, labels)) for raw in spec.topology_spread_constraints or ()),
            host_ports=self.share(sidecar_ports + app_ports),
            images=self.share(tuple(self.share(container.image) for container in spec.containers or ())),
            init_images=self.share(tuple(container.image for container in spec.init_containers or ())),
            volumes=self.share(volumes_of(spec)) if spec.volumes else _NO_VOLUMES,
            priority=spec.priority,
            preempts=spec.preemption_policy != "Never",
            qos=size.qos,
            scheduler=intern(spec.scheduler_name or "default-scheduler"),
            gated=bool(spec.scheduling_gates),
            device_claims=has_devices,
            limits=size.limits,
            priority_class=intern(spec.priority_class_name),
            has_deadline=spec.active_deadline_seconds is not None,
            restart_policy=intern(spec.restart_policy or "Always"),
            gates=tuple(gate.name for gate in spec.scheduling_gates or ()),
            group_field=_group_field(spec),
            eviction_responders=bool(spec.eviction_responders),
            node_features=tuple(_node_features(spec)),
            sidecar_ports=sidecar_ports,
            os=intern(spec.os.name) if spec.os else "",
            never_pulled=tuple(never_pulled(spec)),
            unstated=size.unstated,
            pre_stop_seconds=min(sleeps, default=0),
            longest_sleep=max(sleeps, default=0),
            grace_period=grace,
            stop_seconds=grace if grace > DEFAULT_GRACE_PERIOD else max(sleeps, default=0),
            has_readiness_probe=any(container.readiness_probe for container in own),
            has_startup_probe=any(container.startup_probe for container in own),
            has_readiness_gate=bool(spec.readiness_gates),
            is_aws_target=is_aws_target(spec),
        )

    def _terms(self, raw: wire.PodAffinity | None, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
        if raw is None:
            return ()
        terms = []
        for weight, term in _weighted(raw):
            selector = _with_keys(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys)
            spaces = tuple(sorted(term.namespaces or (() if term.namespace_selector else [namespace])))
            selector = selector and self.share_selector(selector)
            made = PodTerm(intern(term.topology_key), selector, spaces, self.selector(term.namespace_selector), weight)
            terms.append(self.share(made))
        return tuple(terms)


def spread_of(raw: wire.Spread, labels: Labels) -> Spread:
    return Spread(
        intern(raw.topology_key),
        max(raw.max_skew, 1),
        raw.when_unsatisfiable != "ScheduleAnyway",
        _with_keys(raw.label_selector, labels, raw.match_label_keys),
        raw.min_domains or 1,
        raw.node_affinity_policy != "Ignore",
        raw.node_taints_policy == "Honor",
    )


def _group_field(spec: wire.PodSpec) -> str:
    if spec.scheduling_group:
        return "schedulingGroup"
    return "workloadRef" if spec.workload_ref else ""


def _pre_stop_sleeps(spec: wire.PodSpec) -> list[int]:
    """Only the kubelet's own sleep is sure to wait: even the command `sleep` fails at once in an image without it.

    Any container may serve, also behind another's port. Native sidecars are stopped only after the others.
    """
    hooks = [container.lifecycle and container.lifecycle.pre_stop for container in spec.containers or ()]
    sleeps = [hook.sleep.seconds if hook and hook.sleep else 0 for hook in hooks]
    grace = spec.termination_grace_period_seconds
    return sleeps if grace is None else [min(seconds, grace) for seconds in sleeps]


def _digest(value: object) -> bytes:
    return blake2b(_encode(value), digest_size=16).digest()


def _times(meta: wire.Meta, status: wire.PodStatus) -> bytes:
    moments = [meta.creation_timestamp, status.start_time, *map(_changed_at, status.conditions or ())]
    return pack_times([int(moment.timestamp()) if moment else 0 for moment in moments])


def _with_affinity(rules: NodeRules, affinity: wire.NodeAffinity) -> NodeRules:
    required = (affinity.required.node_selector_terms or ()) if affinity.required else None
    return NodeRules(rules.selector, required, affinity.preferred or (), rules.tolerations)


def _weighted(raw: wire.PodAffinity | None) -> list[tuple[int, wire.PodTerm]]:
    if not raw:
        return []
    preferred = [(term.weight, term.pod_affinity_term) for term in raw.preferred or () if term.weight]
    return [(0, term) for term in raw.required or ()] + preferred


def _keyed_labels(spec: wire.PodSpec, labels: Labels) -> list[str | None]:
    """The pod's own label values that its selectors take in."""
    keys = [key for spread in spec.topology_spread_constraints or () for key in spread.match_label_keys or ()]
    if spec.affinity:
        for _, term in _weighted(spec.affinity.pod_affinity) + _weighted(spec.affinity.pod_anti_affinity):
            keys += (term.match_label_keys or []) + (term.mismatch_label_keys or [])
    return [labels.get(key) for key in keys]


def _with_keys(
    raw: LabelSelector | None, labels: Labels, same: list[str] | None, different: list[str] | None = None
) -> Selector | None:
    # Newer API servers have merged these keys already; doing it again changes nothing.
    if raw is None:
        return None
    selector = raw.compiled()
    for keys, operator in ((same, "In"), (different, "NotIn")):
        if keys:
            selector &= selector_of({key: labels[key] for key in keys if key in labels}, operator)
    return selector


def _node_features(spec: wire.PodSpec) -> Iterator[str]:
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    if any(rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules or ()):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for each in containers for mount in each.volume_mounts or ()):
        yield "VolumeBindMountOptions"


def _host_ports(spec: wire.PodSpec, containers: list[wire.Container]) -> Iterator[tuple[str, int, str]]:
    for container in containers:
        for port in container.ports or ():
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield port.protocol or "TCP", number, "" if port.host_ip == "0.0.0.0" else port.host_ip


def _container_states(status: wire.PodStatus) -> Iterator[ContainerState]:
    for group, containers in (
        ("app", status.container_statuses),
        ("init", status.init_container_statuses),
        ("ephemeral", status.ephemeral_container_statuses),
    ):
        for container in containers or ():
            state = container.state
            waiting, ended = (state.waiting, state.terminated) if state else (None, None)
            if waiting or ended or container.restart_count:
                reasons = (waiting.reason if waiting else "", ended.reason if ended else "")
                yield ContainerState(group, container.restart_count, *reasons, ended.exit_code if ended else None)
