"""What differs between the Kubernetes versions that the simulation knows, and which of them a cluster has.

The differences come from the scheduler's source, and for 1.37 from its API types, shared helpers and pull requests.
Ties need no entry: from 1.35 the node that passed the filters first wins, which is as unpredictable as a random one.
"""

from typing import NamedTuple

from descheduler.model.snapshot import Snapshot
from descheduler.model.version import Version, find_version

NEWEST = Version(1, 37)
ASSUMED = Version(1, 34)  # when nothing in a snapshot tells


class Behaviour(NamedTuple):
    """How one version of kube-scheduler behaves, with its default feature gates."""

    counts_idle_attachments: bool  # a VolumeAttachment without a pod takes an attach slot
    scores_running_sidecars: bool  # they add to what a bound pod is scored with
    skips_balance_without_requests: bool
    counts_sidecar_ports: bool
    scores_change_in_balance: bool  # and not the balance itself
    scores_image_volumes: bool
    checks_declared_features: bool
    devices_back_extended_resources: bool
    caps_image_volumes_alike: bool  # an image volume raises the size that earns full marks, as a container does
    resizes_in_total: bool  # a pod in mid-resize holds the largest of three totals
    reads_csi_drivers: bool  # it may refuse a node that lacks a driver, and score storage capacity


_SINCE = {
    "counts_idle_attachments": Version(1, 32),
    "scores_running_sidecars": Version(1, 32),
    "skips_balance_without_requests": Version(1, 33),
    "counts_sidecar_ports": Version(1, 34),
    "scores_change_in_balance": Version(1, 36),
    "scores_image_volumes": Version(1, 36),
    "checks_declared_features": Version(1, 36),
    "devices_back_extended_resources": Version(1, 36),
    "caps_image_volumes_alike": Version(1, 37),
    "resizes_in_total": Version(1, 37),
    "reads_csi_drivers": Version(1, 37),
}


def version_of(snapshot: Snapshot) -> Version:
    """The version that the snapshot states, or else its newest kubelet's: no kubelet is newer than the server."""
    if stated := find_version(snapshot.version):
        return stated
    kubelets = {node.kubelet_version for node in snapshot.nodes.values()}
    return max(filter(None, map(find_version, kubelets)), default=ASSUMED)


def behaviour_of(snapshot: Snapshot) -> Behaviour:
    version = version_of(snapshot)
    return Behaviour(**{name: version >= since for name, since in _SINCE.items()})


def version_warnings(snapshot: Snapshot) -> list[str]:
    version = version_of(snapshot)
    if version <= NEWEST:
        return []
    return [f"Kubernetes {version} is newer than this release knows; the forecast follows {NEWEST} and may be wrong"]
