"""The volume filters, and what about volumes they cannot judge."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from descheduler.model.node import LEGACY_KEYS, Node, NodeTerm
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Claim, CsiDriver, Snapshot, StorageClass, Volume
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Mask
from descheduler.simulation.scheduler.cycle import SchedulingCycle

Checks = Iterator[tuple[str, Mask]]
_STATIC_PROVISIONER = "kubernetes.io/no-provisioner"
_ATTACHMENT_KINDS = ("Node", "CSINode", "VolumeAttachment", "PersistentVolume", "PersistentVolumeClaim", "StorageClass")


def unknown(snapshot: Snapshot, pod: Pod) -> str | None:
    """Why the pod's volumes leave its placement open, if they do."""
    if pod.shape.volumes.inline_disks:
        return "it mounts a disk without a claim, whose zone is not known"
    if not (pod.claims or pod.shape.volumes.ephemeral):
        return None
    if pod.claims and "PersistentVolumeClaim" not in snapshot.kinds:
        return "its PersistentVolumeClaims could not be read"
    if any(claim and claim.bound and claim.volume not in snapshot.storage.volumes for claim in _claims(snapshot, pod)):
        return "its PersistentVolume could not be read"
    if any(made is None or made.provisioner == _STATIC_PROVISIONER for made in _classes_to_provision(snapshot, pod)):
        return "it needs a new volume whose StorageClass could not be read, or does not provision"
    for made in _classes_to_provision(snapshot, pod) if snapshot.storage.drivers else ():
        if made and snapshot.storage.drivers.get(made.provisioner, CsiDriver()).tracks_capacity:
            return "it needs a new volume that is placed by storage capacity, which is not simulated"
    return None


def shares_single_node_claim(cluster: Cluster, pod: Pod) -> str | None:
    """The scheduler ignores ReadWriteOnce, so a pod that it sends elsewhere would hang, unable to attach."""
    for name, claim in zip(pod.claims, _claims(cluster.snapshot, pod), strict=True):
        users = cluster.index.users_of(pod.namespace, name)
        if claim and claim.single_node and any(s != pod.slot and cluster.where[s] != cluster.nowhere for s in users):
            return name
    return None


def binding(attempt: SchedulingCycle) -> Checks:
    snapshot, nodes, pod = attempt.cluster.snapshot, attempt.nodes, attempt.pod
    if not (pod.claims or pod.shape.volumes.ephemeral):
        return
    for claim in _claims(snapshot, pod) if "PersistentVolumeClaim" in snapshot.kinds else ():
        if claim is None or claim.deleting or (claim.volume and not claim.bound):
            yield "claim missing or not bound", nodes.none
        elif (
            not claim.bound
            and not snapshot.storage.classes.get(claim.storage_class or "", StorageClass()).waits_for_pod
        ):
            yield "claim not bound", nodes.none
    for volume in bound_volumes(snapshot, pod):
        if volume.required is not None:
            # The scheduler matches volumes against labels alone, so a term on the node's name always passes.
            terms = tuple(NodeTerm(term.match_expressions) for term in volume.required)
            by_name = any(term.match_fields and not term.match_expressions for term in volume.required)
            yield "volume node affinity not matched", nodes.satisfying(None if by_name else terms)
    for made in _classes_to_provision(snapshot, pod):
        yield "outside the StorageClass's topology", nodes.satisfying(made and made.allowed)


def zone(attempt: SchedulingCycle) -> Checks:
    cluster = attempt.cluster
    for volume in bound_volumes(cluster.snapshot, attempt.pod) if attempt.pod.claims else ():
        for place in volume.places:
            yield "volume in another zone", cluster.cached(place, partial(cluster.nodes.where, partial(_is_in, *place)))


def restrictions(attempt: SchedulingCycle) -> Checks:
    cluster, pod = attempt.cluster, attempt.pod
    for name in pod.claims:
        claim = cluster.snapshot.storage.claims.get((pod.namespace, name))
        if claim and claim.single_pod:
            users = attempt.present(cluster.index.users_of(pod.namespace, name))
            if (users != cluster.nowhere).any():
                yield "ReadWriteOncePod claim in use", attempt.nodes.none


def missing_drivers(attempt: SchedulingCycle) -> Checks:
    """Not a filter of the scheduler's: it may bind the pod to a node where a volume can never be mounted."""
    cluster = attempt.cluster
    for driver in _drivers(cluster, attempt.pod) if cluster.snapshot.storage.installed else ():
        yield f"CSI driver {driver} not installed", _installed(cluster, driver, without_record=True)


def attach_limits(attempt: SchedulingCycle) -> Checks:
    cluster, pod = attempt.cluster, attempt.pod
    storage = cluster.snapshot.storage
    if storage.drivers and cluster.behaviour.reads_csi_drivers and "CSINode" in cluster.snapshot.kinds:
        for driver in sorted({driver for driver, _ in _attached(cluster.snapshot, pod, replacement=True)}):
            if storage.drivers.get(driver, CsiDriver()).required_on_node:
                yield f"CSI driver {driver} not installed", _installed(cluster, driver, without_record=False)
    if not (cluster.snapshot.storage.attach_limits and (pod.claims or pod.shape.volumes.ephemeral)):
        return
    needed: dict[str, set[str]] = {}
    for driver, volume in _attached(cluster.snapshot, pod, replacement=True):
        needed.setdefault(driver, set()).add(volume)
    for driver in sorted(needed.keys() & cluster.snapshot.storage.attach_limits):
        attachments = cluster.from_kinds(_ATTACHMENT_KINDS, driver, partial(_Attachments, cluster, driver))
        yield "volume attach limit reached", attachments.room_for(attempt, needed[driver])


class _Attachments:
    """Which pods use which volumes of one driver."""

    def __init__(self, cluster: Cluster, driver: str) -> None:
        storage, self._driver = cluster.snapshot.storage, driver
        self._limits = np.array([storage.attach_limits[driver].get(name, np.inf) for name in cluster.nodes.names])
        self._ids: dict[str, int] = {}
        self._uses = np.empty((0, 2), np.intp)  # slot, volume
        self._seen = 0
        fixed = [
            (cluster.nodes.index[node], self._id(volume))
            for node, volume in (storage.attachments.values() if cluster.behaviour.counts_idle_attachments else ())
            if node in cluster.nodes.index and storage.volumes.get(volume, Volume()).driver == driver
        ]
        self._fixed = np.array(fixed, np.intp).reshape(-1, 2)  # node, volume

    def room_for(self, attempt: SchedulingCycle, volumes: set[str]) -> Mask:
        cluster, width = attempt.cluster, len(attempt.nodes) + 1
        fresh = [
            (pod.slot, self._id(volume))
            for pod in cluster.pods[self._seen :]
            if pod.claims or pod.shape.volumes.ephemeral
            for driver, volume in _attached(cluster.snapshot, pod)
            if driver == self._driver
        ]
        self._seen = len(cluster.pods)
        if fresh:
            self._uses = np.concatenate((self._uses, fresh))
        places = attempt.present(self._uses[:, 0])
        ids = np.resize(self._uses[:, 1], len(places))
        # A volume is new to a node unless a pod there uses it, even if it is still attached: then it counts twice.
        there = np.isin(ids, [self._id(volume) for volume in volumes])
        new = len(volumes) - np.bincount(np.unique(ids[there] * width + places[there]) % width, minlength=width)[:-1]
        ids, places = np.concatenate((ids, self._fixed[:, 1])), np.concatenate((places, self._fixed[:, 0]))
        # Counting every use is quick, and too high at worst; only nodes that it puts over need the exact count.
        tight = np.append(np.bincount(places, minlength=width)[:-1] + len(volumes) > self._limits, False)[places]
        places = np.unique(ids[tight] * width + places[tight]) % width
        fits: Mask = (new == 0) | (np.bincount(places, minlength=width)[:-1] + new <= self._limits)
        return fits

    def _id(self, volume: str) -> int:
        return self._ids.setdefault(volume, len(self._ids))


def _drivers(cluster: Cluster, pod: Pod) -> list[str]:
    """The CSI drivers that the pod's volumes need on its node."""
    if not (pod.claims or pod.shape.volumes.ephemeral or pod.shape.volumes.inline_drivers):
        return []
    snapshot = cluster.snapshot
    # A provisioner need not be a CSI driver; one that some node has registered is.
    registered = cluster.cached("CSI drivers", lambda: set[str]().union(*snapshot.storage.installed.values()))
    provisioners = {made.provisioner for made in _classes_to_provision(snapshot, pod) if made} & registered
    bound = {volume.driver for volume in bound_volumes(snapshot, pod) if volume.driver}
    return sorted({*bound, *provisioners, *pod.shape.volumes.inline_drivers})


def _installed(cluster: Cluster, driver: str, *, without_record: bool) -> Mask:
    """`without_record` is the answer for a node that has no CSINode."""
    installed = cluster.snapshot.storage.installed

    def has_driver(node: Node) -> bool:
        return driver in installed[node.name] if node.name in installed else without_record

    return cluster.cached(("installed", driver, without_record), partial(cluster.nodes.where, has_driver))


def _is_in(key: str, values: tuple[str, ...], node: Node) -> bool:
    return node.place(key) in values or not any(map(node.place, LEGACY_KEYS))


def _claims(snapshot: Snapshot, pod: Pod) -> list[Claim | None]:
    return [snapshot.storage.claims.get((pod.namespace, name)) for name in pod.claims]


def bound_volumes(snapshot: Snapshot, pod: Pod) -> list[Volume]:
    known = snapshot.storage.volumes
    return [known[claim.volume] for claim in _claims(snapshot, pod) if claim and claim.volume in known]


def _storage_class(snapshot: Snapshot, name: str | None) -> StorageClass | None:
    classes = snapshot.storage.classes
    return (
        classes.get(name)
        if name is not None
        else next((classes[n] for n in sorted(classes) if classes[n].default), None)
    )


def _classes_to_provision(snapshot: Snapshot, pod: Pod) -> list[StorageClass | None]:
    """An ephemeral volume goes with its pod, so the replacement needs a new one."""
    names = [claim.storage_class for claim in _claims(snapshot, pod) if claim and not claim.volume]
    return [_storage_class(snapshot, name) for name in names + [name for _, name in pod.shape.volumes.ephemeral]]


def _attached(snapshot: Snapshot, pod: Pod, *, replacement: bool = False) -> Iterator[tuple[str, str]]:
    """Driver and identity of each volume that takes an attachment slot."""
    storage = snapshot.storage
    named = list(zip(pod.claims, _claims(snapshot, pod), strict=True))
    for volume, storage_class in pod.shape.volumes.ephemeral:
        name = f"{pod.name}-{volume}+" if replacement else f"{pod.name}-{volume}"  # no claim's name has a plus
        named.append((name, storage.claims.get((pod.namespace, name), Claim(storage_class))))
    for name, claim in named:
        if claim and claim.volume in storage.volumes:
            yield storage.volumes[claim.volume].driver, claim.volume
        elif claim and (made := _storage_class(snapshot, claim.storage_class)):
            yield made.provisioner, f"{pod.namespace}/{name}"
