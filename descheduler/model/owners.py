"""Owners of pods, known by API group and kind, and how each kind of owner replaces a pod."""

from functools import lru_cache

from msgspec import Struct


class OwnerType(Struct, frozen=True, eq=False, kw_only=True):
    """There is one value for each built-in type, so compare them with `is`. Of a custom type little is known."""

    group: str
    kind: str
    makes_pods: bool = False  # it is a controller of Kubernetes itself that replaces a lost pod
    has_replicas: bool = False  # spec.replicas says how many pods it wants
    readable: bool = False  # a Snapshot holds such objects, under `controllers`
    replaces_at_once: bool = False  # the replacement is scheduled while the old pod still terminates
    reports_create_failure: bool = False  # in a condition; the others only write an Event
    reuses_pod_names: bool = False

    @property
    def api_version(self) -> str:
        return f"{self.group}/v1" if self.group else "v1"


def _replica_set_like(group: str, kind: str) -> OwnerType:
    return OwnerType(
        group=group,
        kind=kind,
        makes_pods=True,
        has_replicas=True,
        readable=True,
        replaces_at_once=True,
        reports_create_failure=True,
    )


REPLICA_SET = _replica_set_like("apps", "ReplicaSet")
REPLICATION_CONTROLLER = _replica_set_like("", "ReplicationController")
STATEFUL_SET = OwnerType(
    group="apps", kind="StatefulSet", makes_pods=True, has_replicas=True, readable=True, reuses_pod_names=True
)
JOB = OwnerType(group="batch", kind="Job", makes_pods=True, readable=True)
DAEMON_SET = OwnerType(group="apps", kind="DaemonSet", makes_pods=True)
DEPLOYMENT = OwnerType(group="apps", kind="Deployment")  # it makes ReplicaSets, and owns a pod only during a surge
CRON_JOB = OwnerType(group="batch", kind="CronJob")  # it makes Jobs

BUILT_IN = {
    each.kind: each
    for each in (REPLICA_SET, STATEFUL_SET, REPLICATION_CONTROLLER, JOB, DAEMON_SET, DEPLOYMENT, CRON_JOB)
}
READABLE_KINDS = tuple(kind for kind, each in BUILT_IN.items() if each.readable)
ANNOTATION_ONLY_KINDS = (DAEMON_SET.kind, CRON_JOB.kind)  # a Snapshot holds only their no-moves annotations
REPLICATING_KINDS = tuple(kind for kind, each in BUILT_IN.items() if each.has_replicas)


class Owner(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """An owner reference."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None
    api_version: str = ""  # empty in older snapshots

    @property
    def group(self) -> str:
        """The API group, which is "" for the core group and when the API version is not known."""
        return self.api_version.rpartition("/")[0]

    @property
    def type(self) -> OwnerType:
        return _type_of(self.kind, self.api_version)

    @property
    def is_custom(self) -> bool:
        """A custom resource, which an operator acts on."""
        return bool(self.group) and self.type is not BUILT_IN.get(self.kind)


@lru_cache(256)
def _type_of(kind: str, api_version: str) -> OwnerType:
    """A kind's name alone proves nothing: Volcano has a Job of its own, and OpenKruise a StatefulSet."""
    group, built_in = api_version.rpartition("/")[0], BUILT_IN.get(kind)
    if built_in and (not api_version or group == built_in.group):
        return built_in
    return OwnerType(group=group, kind=kind)
