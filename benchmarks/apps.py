"""Workloads as a benchmark describes them, and the Kubernetes objects that they stand for."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.clusters import Json
from descheduler.model.pod import TEMPLATE_HASH
from descheduler.testing import pod
from tests.specs import REQUIRED, ZONE, needs

NAMESPACE = "default"
ANYWHERE = ""


@dataclass
class App:
    """One workload. Its pods are made first and adopted later, so that a benchmark can choose where they start."""

    name: str
    on: list[str]  # a node for each replica, or ANYWHERE to let the scheduler choose
    cpu: int
    kind: str = "Deployment"
    spec: Json = field(default_factory=dict)
    max_unavailable: int | None = None  # gives it a PodDisruptionBudget
    volume_zone: str = ""  # gives each pod of a StatefulSet a volume in that zone

    def pods(self) -> Iterator[Json]:
        """Each after its volume, if it has one."""
        for number, node in enumerate(self.on):
            name, template = f"{self.name}-{number}", self._template(self._pod_labels)
            spec = template["spec"] | {"nodeName": node}
            if self.volume_zone:
                yield from _volume(f"data-{name}", self.volume_zone)
                spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
            yield _object("v1", "Pod", name, spec, labels=self._pod_labels)

    def owners(self) -> Iterator[Json]:
        """Its controllers and its budget."""
        if self.kind == "StatefulSet":
            claims = [{"metadata": {"name": "data"}, "spec": _CLAIM}] if self.volume_zone else []
            more = {"serviceName": self.name, "updateStrategy": {"type": "OnDelete"}, "volumeClaimTemplates": claims}
            yield self._controller("StatefulSet", self._labels, **more)
        else:
            yield self._controller("ReplicaSet", self._pod_labels)
        if self.kind == "Deployment":  # it adopts the ReplicaSet, whose template is its own
            yield self._controller("Deployment", self._labels)
        if self.max_unavailable is not None:
            spec = {"selector": {"matchLabels": self._labels}, "maxUnavailable": self.max_unavailable}
            yield _object("policy/v1", "PodDisruptionBudget", self.name, spec)

    @property
    def _labels(self) -> dict[str, str]:
        return {"app": self.name}

    @property
    def _pod_labels(self) -> dict[str, str]:
        return self._labels | {TEMPLATE_HASH: "1"} if self.kind == "Deployment" else self._labels

    def _template(self, labels: dict[str, str]) -> Json:
        return {"metadata": {"labels": labels}, "spec": pod(self.name, None, self.cpu, **self.spec)["spec"]}

    def _controller(self, kind: str, labels: dict[str, str], **more: object) -> Json:
        spec = {"replicas": len(self.on), "selector": {"matchLabels": labels}, "template": self._template(labels)}
        return _object("apps/v1", kind, self.name, spec | more, labels=labels)


_CLAIM: Json = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def _object(version: str, kind: str, name: str, spec: Json, **metadata: Json) -> Json:
    metadata = {"name": name, "namespace": NAMESPACE, **metadata}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _volume(name: str, zone: str) -> Iterator[Json]:
    disk = {
        "capacity": _CLAIM["resources"]["requests"],
        "accessModes": _CLAIM["accessModes"],
        "nodeAffinity": {"required": needs(ZONE, zone)["nodeAffinity"][REQUIRED]},
        "csi": {"driver": "disk.example.test", "volumeHandle": name},
        "claimRef": {"namespace": NAMESPACE, "name": name},
    }
    yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": disk}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    claim = _object("v1", "PersistentVolumeClaim", name, _CLAIM | {"volumeName": name}, annotations=bound)
    yield claim | {"status": {"phase": "Bound"}}
