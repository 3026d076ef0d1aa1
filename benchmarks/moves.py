"""How long a live run takes to move pods off a tainted node, beside the waits that it cannot do without."""

import json
import time
from collections import Counter
from pathlib import Path

from benchmarks.apps import NAMESPACE, App
from benchmarks.live import live_cluster
from benchmarks.processes import OURS
from descheduler.execution.queue.breaker import FIRST_WINDOW
from descheduler.policy.loader import read_policy
from descheduler.testing import node
from tests.cluster.kubelets import START_SECONDS

_POLICY = "policies/default.yaml"
_TAINT = {"key": "example.test/retired", "effect": "NoSchedule"}
_REPLICAS = {
    "9 pods of 6 Services": [1, 1, 1, 2, 2, 2],
    "3 pods of 1 Service": [3],
    "60 pods of 60 Services": [1] * 60,
    "60 pods of 30 Services": [2] * 30,
}


def main(other: str | None) -> None:
    pacing = read_policy(_POLICY).policy.settings.pacing
    one_move = pacing.traffic_grace.seconds + START_SECONDS + pacing.min_ready_seconds
    for name, replicas in _REPLICAS.items():
        forced = one_move * _rounds(replicas)
        for who, command in {"ours": OURS, **({"the other version": [other]} if other else {})}.items():
            seconds = _time(command, replicas, settle_seconds=pacing.min_ready_seconds)
            print(f"{name:24} {who:18} {seconds:.1f} s, of which {forced:.1f} s are forced: {seconds / forced:.2f}")


def _rounds(replicas: list[int]) -> int:
    """Each of these workloads moves one pod at a time, and each success lets one more move start."""
    left, window, rounds = Counter(dict(enumerate(replicas))), FIRST_WINDOW, 0
    while left:
        moved = Counter(app for app, _ in left.most_common(window))
        left, window, rounds = left - moved, window + moved.total(), rounds + 1
    return rounds


def _time(command: list[str], replicas: list[int], *, settle_seconds: int) -> float:
    """Each of the other nodes runs a pod already, which proves it."""
    others = ("first", "second", "third")
    apps = [App(f"app-{number:02}", ["old"] * count, cpu=10) for number, count in enumerate(replicas)]
    with live_cluster([node(name, 8000) for name in ("old", *others)], [*apps, App("resident", [*others], 10)]) as live:
        for app in apps:
            service = {"metadata": {"name": app.name}, "spec": {"selector": {"app": app.name}, "ports": [{"port": 80}]}}
            live.plane.call("POST", f"/api/v1/namespaces/{NAMESPACE}/services", service)
        live.plane.start_controllers("endpointslice", name="endpoints")
        time.sleep(settle_seconds + 2)
        live.plane.call("PATCH", "/api/v1/nodes/old", {"spec": {"taints": [_TAINT]}})
        began = time.monotonic()
        report = json.loads(live.run(command, Path(_POLICY).read_text(), "--output=json", "--secure-port=0", "--yes"))
        seconds = time.monotonic() - began
        if len(report["evictions"]) != sum(replicas) or live.witness.went_down:
            raise SystemExit(f"{len(report['evictions'])} pods moved, and {len(live.witness.went_down)} apps went down")
        return seconds
