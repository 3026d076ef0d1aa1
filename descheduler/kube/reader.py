"""Reads a Snapshot from the API server: only the kinds that the policy needs, and all of each or nothing."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.errors import ClusterError, MissingPermission
from descheduler.kube.client import Client
from descheduler.kube.lists import BrokenList, list_objects, list_pods_quickly
from descheduler.kube.resources import RESOURCES
from descheduler.kube.usage import read_usage
from descheduler.model.devices import DEVICE_KINDS
from descheduler.model.node import KARPENTER_POOL
from descheduler.model.owners import REPLICA_SET
from descheduler.model.snapshot import AUTOSCALER, NODE_POOL, Snapshot
from descheduler.planning.kinds import kinds_needed
from descheduler.planning.policy import Policy
from descheduler.simulation.cluster.versions import behaviour_of

B = TypeVar("B", bound=SnapshotBuilder)
ESSENTIAL = ("Node", "Pod", "PodDisruptionBudget", "PriorityClass")
OPTIONAL = (*DEVICE_KINDS, AUTOSCALER, NODE_POOL)  # a server may not serve these
LARGE_CLUSTER = 100  # nodes; above it, pods and ReplicaSets come from the API server's cache
_ATTEMPTS = 3


class Reading(NamedTuple, Generic[B]):
    builder: B
    versions: dict[str, str]  # where a watch of each kind carries on


def read_cluster(
    client: Client,
    policy: Policy | None,
    new_builder: Callable[[], B],
    progress: Callable[[str], None] = lambda _: None,
    *,
    everything: bool = False,
    extra_kinds: Callable[[Snapshot], set[str]] = lambda _: set(),
) -> Reading[B]:
    for attempt in range(1, _ATTEMPTS + 1):
        builder = new_builder()
        try:
            versions = _read_objects(client, None if everything else policy, builder, progress, extra_kinds)
            break
        except BrokenList:
            if attempt == _ATTEMPTS:
                raise
    read_usage(client, policy, builder)
    builder.snapshot.taken_at = round(client.clock.now(), 3)
    builder.finish()
    return Reading(builder, versions)


def kinds_to_read(policy: Policy | None, snapshot: Snapshot) -> Iterator[str]:
    """Beyond nodes and pods. Whether one is needed may depend on those before it, so read each as it comes."""
    if policy is None or policy.settings.placement.checked:
        yield from _driver_kinds(snapshot)
    packs = policy is None or any(step.strategy.tendency == "packs" for step in policy.steps)
    if packs and any(KARPENTER_POOL in node.labels for node in snapshot.nodes.values()):
        yield NODE_POOL
    yield from kinds_needed(policy, snapshot)


def _read_objects(
    client: Client,
    policy: Policy | None,
    builder: SnapshotBuilder,
    progress: Callable[[str], None],
    extra_kinds: Callable[[Snapshot], set[str]],
) -> dict[str, str]:
    snapshot, versions, missing = builder.snapshot, {}, []

    def read(kind: str) -> None:
        progress(f"reading {RESOURCES[kind].plural}")
        cached = kind in ("Pod", REPLICA_SET.kind) and len(snapshot.nodes) > LARGE_CLUSTER
        try:
            if cached and kind == "Pod" and not builder.keeps_objects:
                versions[kind] = list_pods_quickly(client, builder)
            else:
                versions[kind] = list_objects(client, kind, builder, builder.add_listed, cached=cached)
            snapshot.kinds.add(kind)
        except ClusterError as error:
            if error.status == 404 and kind in OPTIONAL:
                return
            if error.status != 403:
                raise
            if kind in ESSENTIAL and not (kind == "PriorityClass" and policy is None):
                missing.append(f"list {RESOURCES[kind]}")
            else:
                snapshot.warnings.append(f"missing permission: list {RESOURCES[kind]}")

    read("Node")
    read("Pod")
    snapshot.version = server_version(client)
    for kind in kinds_to_read(policy, snapshot):
        read(kind)
    for kind in sorted(extra_kinds(snapshot) - snapshot.kinds):
        read(kind)
    if missing:
        raise MissingPermission(*missing)
    return versions


def server_version(client: Client) -> str:
    """Empty if the server does not tell; the kubelets' versions then stand in."""
    try:
        version = client.get("/version").get("gitVersion")
    except ClusterError:
        return ""
    return version if isinstance(version, str) else ""


def _driver_kinds(snapshot: Snapshot) -> Iterator[str]:
    """The kinds about devices and CSI drivers that these pods call for. Each must be read before the next is asked."""
    behaviour, shapes = behaviour_of(snapshot), {id(pod.shape): pod.shape for pod in snapshot.pods}.values()
    claimed = any(shape.device_claims for shape in shapes)
    extended: set[str] = set()
    if behaviour.devices_back_extended_resources:
        extended = {name for shape in shapes for name, _ in shape.demand.requests if "/" in name}
    if claimed or extended:
        yield "DeviceClass"
    if "DeviceClass" in snapshot.kinds and (claimed or any(map(snapshot.devices.class_behind, extended))):
        yield from ("ResourceSlice", "ResourceClaim")
    if behaviour.reads_csi_drivers and any(pod.claims or pod.shape.volumes.ephemeral for pod in snapshot.pods):
        yield "CSIDriver"
