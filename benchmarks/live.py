"""The harness of the live benchmarks: apps on a real control plane, and a descheduler that runs against them."""

import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import webhook
from benchmarks.apps import NAMESPACE, App
from benchmarks.clusters import Json
from benchmarks.processes import OURS
from benchmarks.witness import Witness
from tests.cluster.kubelets import Kubelets
from tests.cluster.plane import Plane, free_port, wait_for

Placement = Counter[tuple[str, str]]  # pods, by app and node; Pending pods have the node ""


class Cycle(NamedTuple):
    """One live run of ours."""

    report: Json
    seconds: float
    cpu_seconds: float


class LiveCluster:
    """The real scheduler and controllers, with a stand-in for the kubelets."""

    def __init__(self, plane: Plane) -> None:
        self.plane, self.witness = plane, Witness(plane)
        self._kubeconfig = plane.kubeconfig("descheduler", {"token": plane.tokens["descheduler"]})

    def fill(self, nodes: Iterable[Json], apps: list[App]) -> None:
        for node in nodes:
            self.plane.create(node)
        self.plane.start_scheduler([{"schedulerName": "default-scheduler"}])
        for app in apps:
            for item in app.pods():
                self.plane.create(item, with_status="status" in item)
            for item in app.owners():
                self.plane.create(item)
        wait_for("the scheduler", lambda: all(pod["status"].get("conditions") for pod in self._pods()), 300)
        self.witness.settle()
        # Last, since a controller that has not seen its pods yet would start others in their place.
        self.plane.start_controllers()
        wait_for("the controllers", self._controllers_agree, 300)
        self.witness.settle()
        self.witness.forget()

    def placement(self) -> Placement:
        return Counter((pod["metadata"]["labels"]["app"], pod["spec"].get("nodeName", "")) for pod in self._pods())

    def run(self, command: list[str], policy: Json | str, *flags: str) -> str:
        """Takes the Go descheduler as well as ours, and returns what it prints."""
        path = self.plane.folder / "policy.json"
        path.write_text(policy if isinstance(policy, str) else json.dumps(policy))
        line = [*command, f"--policy-config-file={path}", f"--kubeconfig={self._kubeconfig}", *flags]
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{command[0]} failed:\n{done.stderr[-4000:]}")
        return done.stdout

    def plan(self, policy: Json) -> Json:
        return json.loads(self.run(OURS, policy, "--dry-run", "--output=json", "--secure-port=0"))

    def cycle(self, policy: Json) -> Cycle:
        """With the webhook registered, and with no limit on the rate of requests."""
        port, began = free_port(), os.times()
        webhook.register(self.plane, port, namespace=NAMESPACE)
        flags = [*webhook.serving_flags(self.plane, port), "--client-connection-qps=-1", "--output=json"]
        report, ended = json.loads(self.run(OURS, policy, *flags)), os.times()
        self.witness.settle()
        cpu_seconds = ended.children_user + ended.children_system - began.children_user - began.children_system
        return Cycle(report, seconds=ended.elapsed - began.elapsed, cpu_seconds=cpu_seconds)

    def eviction_codes(self) -> list[int]:
        """How the API server answered each request to evict."""
        return [write["responseStatus"]["code"] for write in self._writes("pods", "eviction")]

    def node_writes(self) -> int:
        return len(self._writes("nodes"))

    def _writes(self, resource: str, subresource: str | None = None) -> list[Json]:
        return [
            write
            for write in self.plane.audit()
            if (write["objectRef"]["resource"], write["objectRef"].get("subresource")) == (resource, subresource)
            and "dryRun" not in write["requestURI"]
        ]

    def _pods(self) -> list[Json]:
        return self.plane.items("/api/v1/pods")

    def _controllers_agree(self) -> bool:
        time.sleep(1)  # these lists are large
        owners = [f"/apis/apps/v1/{kind}" for kind in ("replicasets", "statefulsets", "deployments")]
        counted = all(o["status"].get("replicas") == o["spec"]["replicas"] for p in owners for o in self.plane.items(p))
        budgets = self.plane.items("/apis/policy/v1/poddisruptionbudgets")
        return counted and all(budget["status"]["expectedPods"] for budget in budgets)


@contextmanager
def live_cluster(nodes: Iterable[Json], apps: list[App]) -> Iterator[LiveCluster]:
    with tempfile.TemporaryDirectory() as folder, Plane(Path(folder)) as plane:
        kubelets, cluster = Kubelets(plane), LiveCluster(plane)
        try:
            cluster.fill(nodes, apps)
            yield cluster
        finally:
            kubelets.running = False
