"""Whether it is safe for two copies of a pod to run at once, where nothing in Kubernetes would stop the second."""

from descheduler.model.addresses import fixed_address
from descheduler.model.pod import OVERLAP, Pod
from descheduler.planning.workloads.health import health
from descheduler.simulation.cluster.cluster import Cluster


def overlap_obstacle(cluster: Cluster, pod: Pod) -> str | None:
    stated = pod.annotations.get(OVERLAP)
    if stated is not None:
        return _as_stated(stated)
    hazard = _storage_hazard(cluster, pod) or _device_hazard(pod) or _address_hazard(cluster, pod)
    if not hazard:
        return None
    state = health(cluster, pod)
    if state.replicas > 1 and state.ready > 1:  # they run side by side already
        return None
    return f'{hazard}; if two copies may run at once, annotate it {OVERLAP}: "true"'


def _as_stated(value: str) -> str | None:
    match value.strip().lower():
        case "true":
            return None
        case "false":
            return f'it is annotated {OVERLAP}: "false"'
    return f'its annotation {OVERLAP} is {value[:40]!r}, which is neither "true" nor "false"'


def _storage_hazard(cluster: Cluster, pod: Pod) -> str:
    if pod.shape.volumes.writes_share:
        return "it writes to a shared volume"
    if pod.shape.volumes.writes_host_path:
        return "it writes to a hostPath volume"
    for position, name in enumerate(pod.claims):
        claim = cluster.snapshot.storage.claims.get((pod.namespace, name))
        if position not in pod.shape.volumes.read_only_claims and not (claim and claim.read_only):
            return f"it writes to its claim {name}"
    return ""


def _device_hazard(pod: Pod) -> str:
    if pod.shape.volumes.host_devices:
        return "it uses a device of its node"
    named = next((use.claim for use in pod.device_uses if use.origin == "named"), "")
    return f"it uses the devices of the ResourceClaim {named}" if named else ""


def _address_hazard(cluster: Cluster, pod: Pod) -> str:
    controller = cluster.snapshot.controller_of(pod)
    key = (controller and controller.fixed_address) or fixed_address(pod.annotations)
    return f"it has a fixed IP or MAC address ({key})" if key else ""
