"""Seeded synthetic clusters: an ordinary one, and shapes that are hard on a planner."""

import random
from collections.abc import Iterator
from typing import Any

from descheduler.testing import budget, node, pod, policy
from tests.specs import HOST, REQUIRED, apart, needs, spread

Json = dict[str, Any]
PODS_PER_NODE, NODE_CPU, NAMESPACES = 30, 32000, 50
SHAPES = (
    "ordinary",
    "one namespace",
    "one huge workload",
    "all anti-affinity",
    "all spread",
    "all different",
    "full",
    "many budgets",
)
LOW_UTILIZATION = {
    "thresholds": dict.fromkeys(("cpu", "memory", "pods"), 20),
    "targetThresholds": dict.fromkeys(("cpu", "memory", "pods"), 50),
}


def six_strategies(node_fit: bool = True) -> Json:
    return policy(
        DefaultEvictor={"nodeFit": node_fit},
        RemovePodsViolatingNodeTaints={},
        RemovePodsViolatingNodeAffinity={"nodeAffinityType": [REQUIRED]},
        RemovePodsViolatingInterPodAntiAffinity={},
        RemoveDuplicates={},
        RemovePodsViolatingTopologySpreadConstraint={},
        LowNodeUtilization=LOW_UTILIZATION,
    )


def node_name(number: int) -> str:
    return f"node-{number:04}"


def zone_of(number: int) -> str:
    return "abc"[number % 3]


def objects(
    nodes: int, shape: str = "ordinary", *, pods_per_node: int = PODS_PER_NODE, node_cpu: int = NODE_CPU
) -> Iterator[Json]:
    """Apps scattered at random over nine nodes in ten. One node in 200 is tainted, and one app in five has a budget."""
    rng, total = random.Random(1), nodes * pods_per_node
    free, number = dict.fromkeys(range(nodes * 9 // 10), node_cpu), 0
    while total:
        app, size, cpu = (
            f"app-{number:06}",
            rng.choice([1, 2, 2, 3, 3, 5, 5, 10, 20, 50]),
            rng.choice([50, 100, 250, 500, 1000]),
        )
        space = "team-00" if shape in ("one namespace", "many budgets") else f"team-{number % NAMESPACES:02}"
        traits: list[Json] = [
            {"topologySpreadConstraints": [spread(app)]},
            {"affinity": apart(app)},
            {"affinity": needs("disk", "ssd")},
        ]
        spec = rng.choices([{}, *traits], [5, 2, 1, 1])[0]
        if shape == "one huge workload" and not number:
            size, spec = total // 6, {"topologySpreadConstraints": [spread(app), spread(app, HOST)]}
        size = {"all different": 1, "many budgets": 6}.get(shape, min(size, total))
        cpu = 50 + number % 700 if shape == "all different" else cpu
        spec = {"all anti-affinity": traits[1], "all spread": traits[0]}.get(shape, spec)
        for replica in range(size):
            step = 2 if spec is traits[2] and rng.random() < 0.98 else 1
            while free[home := rng.randrange(0, len(free), step)] < cpu:
                pass
            free[home] -= cpu
            yield pod(f"{app}-{replica:05}", node_name(home), cpu, app=app, namespace=space, **spec)
        yield _replica_set(app, space, size, cpu)
        if number % 5 == 0 or shape == "many budgets":
            yield budget(app, 1, size, namespace=space)
        total, number = total - size, number + 1
    for i in range(nodes):
        cpu, taints = node_cpu, ["old"] if i % 200 == 7 else []
        if shape == "full":  # the idle nodes set LowNodeUtilization off, but take no pod
            cpu -= free.get(i, 0)
            if i not in free:
                taints.append("reserved")
        yield node(node_name(i), cpu, zone=zone_of(i), labels={"disk": "hdd" if i % 2 else "ssd"}, taints=taints)


def _replica_set(app: str, space: str, size: int, cpu: int) -> Json:
    template = {"metadata": {"labels": {"app": app}}, "spec": pod(app, None, cpu)["spec"]}
    spec = {"replicas": size, "selector": {"matchLabels": {"app": app}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": app, "namespace": space}, "spec": spec}


def with_bulk(item: Json) -> Json:
    """Adds what makes a real pod large, and what planning must skip: environment, probes, status, field ownership."""
    if item["kind"] != "Pod":
        return item
    item["spec"]["containers"][0] |= {
        "env": [{"name": f"SETTING_{i}", "value": f"some-ordinary-value-{i}"} for i in range(12)],
        "ports": [{"containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "livenessProbe": {"httpGet": {"path": "/live", "port": 8080}},
    }
    status = item["status"]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status["conditions"] = [status["conditions"][0] | {"type": kind} for kind in kinds]
    running = {"name": "main", "ready": True, "state": {"running": {"startedAt": status["startTime"]}}}
    status["containerStatuses"] = [
        running | {"imageID": "sha256:" + "a1" * 32, "containerID": "containerd://" + "b2" * 32}
    ]
    owned = {"f:spec": {f'k:{{"name":"SETTING_{i}"}}': {".": {}, "f:name": {}, "f:value": {}} for i in range(40)}}
    item["metadata"]["managedFields"] = [
        {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": owned}
    ]
    return item
