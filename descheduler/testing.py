"""Builders for small clusters, and a way to plan on them. Public, for the tests of strategy plugins.

The builders return plain Kubernetes objects, so the same ones can go to a file or to an API server.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from descheduler.decoding import wire
from descheduler.decoding.builder import SnapshotBuilder
from descheduler.errors import DeschedulerError
from descheduler.model.node import HOSTNAME, ZONE
from descheduler.model.owners import BUILT_IN
from descheduler.model.pod import TEMPLATE_HASH
from descheduler.model.snapshot import Snapshot
from descheduler.planning.planner import make_plan
from descheduler.planning.strategy import Strategy
from descheduler.policy.loader import parse_policy
from descheduler.policy.plugins import Plugins
from descheduler.policy.scheduler import parse_schedulers
from descheduler.report.reporter import Reporter
from descheduler.report.rows import Report
from descheduler.simulation.scheduler.profile import Schedulers

__all__ = ["NOW", "ago", "budget", "deployment", "node", "plan", "pod", "policy", "replicas"]

Json = dict[str, Any]
NOW = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
# A plugin's test asks which pods its strategy chooses, and most test pods are only replicas that cannot surge.
_PLAIN_EVICTIONS = {"surge": "Never", "allowDowntime": True, "trafficGrace": "0s", "minReadySeconds": 0}


def ago(seconds: float) -> str:
    """A timestamp that long before NOW."""
    return f"{datetime.fromtimestamp(NOW - seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def node(
    name: str,
    cpu: int = 4000,
    *,
    zone: str | None = "a",
    labels: Mapping[str, str] | None = None,
    taints: Iterable[str] = (),
    ready: bool = True,
    cordoned: bool = False,
    allocatable: Mapping[str, str] | None = None,
) -> Json:
    """`cpu` is in millicores, with 4 MiB of memory for each. Taints are written `key[=value][:effect]`."""
    room = {"cpu": f"{cpu}m", "memory": f"{cpu * 4}Mi", "pods": "110", **(allocatable or {})}
    marks = []
    for taint in taints:
        pair, _, effect = taint.partition(":")
        marks.append({"key": pair.partition("=")[0], "value": pair.partition("=")[2], "effect": effect or "NoSchedule"})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}},
        "spec": {"taints": marks, "unschedulable": cordoned},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def pod(
    name: str,
    on: str | None,
    cpu: int = 500,
    *,
    app: str | None = None,
    owner: str | None = "ReplicaSet",
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    age: float = 86400,
    ready: bool = True,
    status: Mapping[str, Any] | None = None,
    container: Mapping[str, Any] | None = None,
    **spec: Any,
) -> Json:
    """A Running pod, or an unschedulable one if `on` is None. Other keywords go into its spec.

    `app`, by default its own name, is both its label and its owner's name. `container` holds more fields
    for its container, such as a probe.
    """
    app, since = app or name, ago(age)
    main = {
        "name": "main",
        "image": f"{app}:1",
        "resources": {"requests": {"cpu": f"{cpu}m", "memory": f"{cpu * 4}Mi"}},
        **(container or {}),
    }
    version = BUILT_IN[owner].api_version if owner in BUILT_IN else "apps/v1"
    reference = {"apiVersion": version, "kind": owner, "name": app, "uid": f"{namespace}-{app}", "controller": True}
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    condition = ({"type": "Ready", "status": str(ready)} if on else waiting) | {"lastTransitionTime": since}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"{namespace}-{name}-pod",
            "creationTimestamp": since,
            "labels": {"app": app, **(labels or {})},
            "annotations": dict(annotations or {}),
            "ownerReferences": [reference] if owner else [],
        },
        "spec": {"containers": [main], **({"nodeName": on} if on else {}), **spec},
        "status": {
            "phase": "Running" if on else "Pending",
            "startTime": since,
            "conditions": [condition],
            **(status or {}),
        },
    }


def replicas(app: str, on: Iterable[str], cpu: int = 500, **more: Any) -> list[Json]:
    """`app-0`, `app-1` and so on, one for each node named."""
    return [pod(f"{app}-{number}", name, cpu, app=app, **more) for number, name in enumerate(on)]


def deployment(app: str, on: Iterable[str], cpu: int = 500, **more: Any) -> list[Json]:
    """`replicas`, with the ReplicaSet and the Deployment that let them surge."""
    namespace, hashed = more.get("namespace", "default"), {"app": app, TEMPLATE_HASH: "1"}
    pods = replicas(app, on, cpu, **more | {"labels": {**more.get("labels", {}), **hashed}})
    parent = {"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "uid": f"{namespace}-{app}-deployment"}
    template, ready = pod(app, None, cpu, **more)["spec"], len(pods)

    def controller(kind: str, selector: Mapping[str, str], **metadata: Any) -> Json:
        return {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": app, "namespace": namespace, "generation": 1, **metadata},
            "spec": {"replicas": ready, "selector": {"matchLabels": selector}, "template": {"spec": template}},
            "status": {"observedGeneration": 1, "replicas": ready, "updatedReplicas": ready, "readyReplicas": ready},
        }

    return [
        controller("Deployment", {"app": app}, uid=parent["uid"]),
        controller("ReplicaSet", hashed, uid=f"{namespace}-{app}", ownerReferences=[parent | {"controller": True}]),
        *pods,
    ]


def budget(app: str, allowed: int, healthy: int = 3, *, name: str | None = None, namespace: str = "default") -> Json:
    """A PodDisruptionBudget over the app's pods, with a current status."""
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": healthy - allowed}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": namespace, "generation": 1},
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": allowed},
        "status": {"observedGeneration": 1, **status},
    }


def policy(
    top: Mapping[str, Any] | None = None, /, plugins: Mapping[str, type[Strategy]] | None = None, **configs: Json
) -> Json:
    """One profile that enables each strategy named, with the arguments given. `top` holds top-level keys.

    Unless `top` says otherwise, its pacing is that of plain evictions.
    """
    known, points = _with_installed(plugins), dict[str, Json]()
    for name in configs:
        if name != "DefaultEvictor":
            points.setdefault(known[name].point, {"enabled": []})["enabled"].append(name)
    profile = {
        "name": "default",
        "pluginConfig": [{"name": n, "args": a} for n, a in configs.items()],
        "plugins": points,
    }
    head = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
    return _with_plain_evictions({**head, **(top or {}), "profiles": [profile]})


def plan(
    policy: Json,
    objects: Iterable[Json],
    *,
    now: float = NOW,
    scheduler: Json | None = None,
    plugins: Mapping[str, type[Strategy]] | None = None,
    check: bool = True,
) -> Report:
    """The dry run, with the fields of `--output json` as snake_case attributes.

    As in `policy`, the pacing is that of plain evictions where the policy is silent.
    `plugins` names strategies that are not installed. With `check`, a strategy that fails raises.
    """
    loaded = parse_policy(_text(_with_plain_evictions(policy)), plugins=_with_installed(plugins)).policy
    snapshot = _snapshot(objects, loaded.annotations)
    made = make_plan(snapshot, loaded, parse_schedulers(_text(scheduler)) if scheduler else Schedulers(), now)
    if check and made.failures:
        raise DeschedulerError("; ".join(made.failures))
    return Reporter(made, snapshot, loaded, "test").report()


def _with_plain_evictions(policy: Json) -> Json:
    pacing = _PLAIN_EVICTIONS | (policy.get("pacing") or {})
    if pacing["allowDowntime"] is False:  # a test that forbids downtime has said nothing about Jobs
        pacing.setdefault("allowLostWork", True)
    return policy | {"pacing": pacing}


def _with_installed(plugins: Mapping[str, type[Strategy]] | None) -> Plugins:
    return _plugins(tuple((plugins or {}).items()))


@lru_cache(64)
def _plugins(extra: tuple[tuple[str, type[Strategy]], ...]) -> Plugins:
    """Finding the entry points takes longer than planning a small cluster."""
    return Plugins(dict(extra))


def _text(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def _snapshot(objects: Iterable[Json], annotations: Iterable[str] = ()) -> Snapshot:
    builder = SnapshotBuilder(annotations)
    builder.snapshot.kinds.update(wire.KINDS)
    for item in objects:
        builder.add(item["kind"], builder.decode(item["kind"], msgspec.json.encode(item)))
    return builder.finish()
