"""What a pod, and the claims that are made for it, count under each key of a ResourceQuota."""

from collections import Counter

from descheduler.model.devices import ClaimUse
from descheduler.model.pod import Pod, Shape
from descheduler.model.snapshot import Snapshot

_OF_STORAGE_CLASS = ".storageclass.storage.k8s.io/"
_OF_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"


def pod_usage(shape: Shape) -> dict[str, int]:
    usage = {"pods": 1, "count/pods": 1}
    for name, value in shape.demand.requests:
        usage[f"requests.{name}"] = value
        if "/" not in name:  # an extended resource has only the long form
            usage[name] = value
    return usage | {f"limits.{name}": value for name, value in shape.limits if "/" not in name}


def claim_usage(snapshot: Snapshot, pod: Pod) -> Counter[str]:
    """Of the claims that come and go with the pod: those of its ephemeral volumes, and those for its devices."""
    usage: Counter[str] = Counter()
    for (volume, named_class), size in zip(pod.shape.volumes.ephemeral, pod.shape.volumes.ephemeral_sizes, strict=True):
        each = {"persistentvolumeclaims": 1, "requests.storage": size}
        usage.update(each | {"count/persistentvolumeclaims": 1})
        if name := _storage_class(snapshot, pod, volume) if named_class is None else named_class:
            usage.update({f"{name}{_OF_STORAGE_CLASS}{key}": value for key, value in each.items()})
    for use in _own_device_claims(pod):
        usage["count/resourceclaims.resource.k8s.io"] += 1
        claim = snapshot.devices.claims.get((pod.namespace, use.claim))
        for request in claim.requests if claim else ():
            usage[request.device_class + _OF_DEVICE_CLASS] += request.count
    return usage


def is_unknown(snapshot: Snapshot, pod: Pod, key: str) -> bool:
    """Whether the pod's claims may count more under the key than `claim_usage` can tell."""
    if key.endswith(_OF_DEVICE_CLASS):
        claims = (snapshot.devices.claims.get((pod.namespace, use.claim)) for use in _own_device_claims(pod))
        return any(claim is None or claim.unsupported for claim in claims)
    return key.endswith("requests.storage") and 0 in pod.shape.volumes.ephemeral_sizes


def _own_device_claims(pod: Pod) -> list[ClaimUse]:
    return [use for use in pod.device_uses if use.origin != "named"]


def _storage_class(snapshot: Snapshot, pod: Pod, volume: str) -> str | None:
    """For a template that names none: the default class, or else the one that the present claim was given."""
    storage = snapshot.storage
    present = storage.claims.get((pod.namespace, f"{pod.name}-{volume}"))
    defaults = (name for name, each in storage.classes.items() if each.default)
    return min(defaults, default=present.storage_class if present else None)
