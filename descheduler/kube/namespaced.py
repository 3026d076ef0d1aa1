"""Reads what a user may who lacks the rights to read the whole cluster."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from descheduler.decoding.builder import MALFORMED, SnapshotBuilder
from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.lists import list_objects
from descheduler.kube.lookups import read_object
from descheduler.kube.resources import RESOURCES
from descheduler.model.owners import ANNOTATION_ONLY_KINDS, DEPLOYMENT, READABLE_KINDS
from descheduler.model.snapshot import Snapshot

OWNER_KINDS = (*READABLE_KINDS, DEPLOYMENT.kind)
NAMESPACED_KINDS = (
    *OWNER_KINDS,
    *ANNOTATION_ONLY_KINDS,
    *("Service", "ResourceQuota", "PersistentVolumeClaim", "PodDisruptionBudget"),
)


def read_namespaces(
    client: Client, namespaces: Iterable[str], kinds: Collection[str], annotations: Collection[str] = ()
) -> tuple[Snapshot, list[str]]:
    """Those of the namespaces whose pods may be listed, and their names. "" is all of them at once.

    Each node that a pod names gets a Ready stand-in, of which nothing else is true.
    """
    builder, readable = SnapshotBuilder(annotations), []
    snapshot, refused = builder.snapshot, set[str]()

    def read(kind: str, namespace: str) -> bool:
        try:
            list_objects(client, kind, builder, builder.add_listed, namespace=namespace)
        except ClusterError as error:
            if error.status != 403:
                raise
            return False
        return True

    for namespace in dict.fromkeys(namespaces):
        before = len(snapshot.pods)
        if read("Pod", namespace):
            refused.update(kind for kind in kinds if not read(kind, namespace))
            if len(snapshot.pods) > before and namespace:
                _read_namespace(client, namespace, builder)
            readable.append(namespace)
    if readable:
        snapshot.kinds.update({"Pod", *kinds} - refused)
    if "PodDisruptionBudget" in refused:
        snapshot.doubted_namespaces.add("")
    snapshot.warnings += [f"missing permission: list {RESOURCES[kind]}" for kind in sorted(refused)]
    for name in sorted({pod.node for pod in snapshot.pods} - {""}):
        node = {"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        builder.add("Node", builder.convert("Node", node))
    snapshot.taken_at = round(client.clock.now(), 3)
    return builder.finish(), readable


def _read_namespace(client: Client, name: str, builder: SnapshotBuilder) -> None:
    """A role in a namespace can allow getting that Namespace, but never listing it."""
    with suppress(ClusterError, *MALFORMED):
        if found := read_object(client, "Namespace", "", name):
            builder.add("Namespace", builder.convert("Namespace", found))
            builder.snapshot.kinds.add("Namespace")
            return
    builder.snapshot.warnings.append(f"the Namespace {name} cannot be read, so its labels and annotations are unknown")
