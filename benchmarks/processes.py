"""Whole processes against a real API server: time, memory, and the Go descheduler beside ours."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from benchmarks.bulk import bulky_objects
from benchmarks.clusters import NAMESPACES, Json, node_name, objects, six_strategies, with_bulk
from benchmarks.etcd import Etcd
from descheduler.kube.resources import RESOURCES
from tests.cluster.plane import Plane, free_port, wait_for

OURS = [str(Path(sys.executable).with_name("descheduler"))]
_DEFAULT_POLICY = "--policy-config-file=policies/default.yaml"
_TWO_POLICIES = ("policies/default.yaml", "policies/high-availability.yaml")
_LISTED = ("Node", "Pod", "ReplicaSet", "Namespace", "Service", "Deployment", "ResourceQuota", "PodDisruptionBudget")
_ENCODINGS = {"protobuf": "application/vnd.kubernetes.protobuf", "JSON": "application/json"}


@contextmanager
def filled_plane(nodes: int, *, bulky: bool = False) -> Iterator[Plane]:
    """Objects go straight into etcd, which takes seconds where the API would take many minutes."""
    with tempfile.TemporaryDirectory() as folder, Plane(Path(folder)) as plane:
        for number in range(NAMESPACES):
            plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{number:02}"}})
        etcd = Etcd(plane)
        items = bulky_objects(nodes) if bulky else map(with_bulk, objects(nodes))
        while batch := list(islice(items, 100)):
            etcd.write(put=batch)
        last = {"metadata": {"name": "last"}, "spec": {"containers": [{"name": "x", "image": "x"}]}}
        plane.call("POST", "/api/v1/namespaces/default/pods", last)
        wait_for(
            "the API server's cache", lambda: plane.items("/api/v1/namespaces/default/pods?resourceVersion=0"), 900
        )
        plane.call("DELETE", "/api/v1/namespaces/default/pods/last")
        yield plane


def measure(command: list[str], output: Path) -> dict[str, float]:
    with open(output, "wb") as out, tempfile.TemporaryFile("w+") as err:
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out, stderr=err).pid, 0)
        wall = time.monotonic() - began
        err.seek(0)
        log = err.read()
    lacks_controllers = "error: the replacement of" in log  # a filled plane has none, so nothing is replaced there
    if status and not lacks_controllers:
        raise SystemExit(f"{command[0]} failed:\n{log[-2000:]}")
    phases = {f"{phase}_s": float(seconds) for phase, seconds in re.findall(r'phase="(\w+)" seconds=([\d.]+)', log)}
    return {
        **phases,
        "wall_s": wall,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mib": usage.ru_maxrss / 1024,
        "evictions": log.count('"Evicted pod'),
    }


def _in_turns(commands: dict[str, list[str]], runs: int) -> dict[str, list[dict[str, float]]]:
    """The commands take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: measure(command, Path(os.devnull)) for name, command in commands.items()} for _ in range(runs)]
    return {name: [each[name] for each in rounds] for name in commands}


def download(plane: Plane, pods_as: str) -> dict[str, float]:
    """The lists that a dry run reads, gzipped, and neither unpacked nor decoded."""
    began, connection = time.monotonic(), plane.connect()
    for kind in _LISTED:
        wishes = {"Accept": pods_as if kind == "Pod" else "application/json", "Accept-Encoding": "gzip"}
        connection.request("GET", f"{RESOURCES[kind].path()}?resourceVersion=0", headers=plane.headers() | wishes)
        reply = connection.getresponse()
        while reply.read(1 << 20):
            pass
    return {"wall_s": time.monotonic() - began}


def show(rows: dict[str, list[dict[str, float]]]) -> None:
    for name, runs in rows.items():
        print(
            f"{name:26}", *(f"{key}={statistics.median(run[key] for run in runs):.6g}" for key in runs[0]), flush=True
        )


def _flags(plane: Plane, node_fit: bool = True) -> list[str]:
    path = plane.folder / f"policy-{node_fit}.json"
    path.write_text(json.dumps(six_strategies(node_fit)))
    return [
        f"--policy-config-file={path}",
        f"--kubeconfig={plane.admin_config}",
        "--secure-port=0",
        "--dry-run",
        "-v=1",
    ]


def dry_runs(nodes: int, runs: int, peer: str | None, other: str | None = None) -> None:
    with filled_plane(nodes) as plane:
        saved, ours = plane.folder / "cluster.json", [*OURS, *_flags(plane), "--output=json"]
        measure([*OURS, "snapshot", f"--kubeconfig={plane.admin_config}"], saved)
        commands = {"ours": ours, "ours, from a snapshot": [*ours, f"--snapshot={saved}"]}
        if other:
            commands["the other version"] = [other, *ours[1:]]
        if peer:
            commands |= {"Go, nodeFit on": [peer, *_flags(plane)], "Go, nodeFit off": [peer, *_flags(plane, False)]}
        rows: dict[str, list[dict[str, float]]] = {}
        for _ in range(runs):
            for name, media_type in _ENCODINGS.items():
                rows.setdefault(f"download, pods as {name}", []).append(download(plane, media_type))
            for name, command in commands.items():
                rows.setdefault(name, []).append(measure(command, plane.folder / "out"))
        rows["ours, live for 30 s"] = [measure(_live(plane), plane.folder / "out")]  # last, since it evicts
        show(rows)


def _live(plane: Plane) -> list[str]:
    """As in a pod, with the metrics port open. No controller runs here, so only the memory is of interest."""
    path = plane.folder / "policy-live.json"
    path.write_text(json.dumps(six_strategies() | {"pacing": {"cycleTimeout": "30s"}}))
    serving = [f"--secure-port={free_port()}", "--bind-address=127.0.0.1"]
    return [*OURS, f"--policy-config-file={path}", f"--kubeconfig={plane.admin_config}", "-v=1", *serving]


def bulk(nodes: int, runs: int, other: str | None) -> None:
    """Each command on a saved cluster with real bulk, and on a tenth of it."""
    with tempfile.TemporaryDirectory() as folder:
        commands: dict[str, list[str]] = {}
        for count in (nodes // 10, nodes):
            saved = Path(folder, f"cluster-{count}.json")
            _save(bulky_objects(count), saved)
            flags = [f"--snapshot={saved}", "--output=json"]
            plan = ["--dry-run", "-v=1", _DEFAULT_POLICY, *flags]
            commands[f"{count}: plan"] = [*OURS, *plan]
            if other:
                commands[f"{count}: the other version"] = [other, *plan]
            commands[f"{count}: explain"] = [*OURS, "explain", "team-00/app-000000-00000", _DEFAULT_POLICY, *flags]
            commands[f"{count}: explain a node"] = [*OURS, "explain", f"node/{node_name(3)}", _DEFAULT_POLICY, *flags]
            commands[f"{count}: diff"] = [*OURS, "diff", *_TWO_POLICIES, *flags]
            commands[f"{count}: capacity"] = [*OURS, "capacity", *flags]
            commands[f"{count}: advise"] = [*OURS, "advise", *flags]
        show(_in_turns(commands, runs))


def bulk_live(nodes: int) -> None:
    with filled_plane(nodes, bulky=True) as plane:
        show({"live for 30 s": [measure(_live(plane), plane.folder / "out")]})
        for done, memory in _memory_after_cycles([*_live(plane), "--descheduling-interval=1s"], 3, "VmHWM"):
            print(f"periodic, the peak up to cycle {done}: {memory}", flush=True)


def _save(items: Iterable[Json], path: Path) -> None:
    with path.open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [')
        file.writelines(("," if position else "") + json.dumps(item) for position, item in enumerate(items))
        file.write("]}")


def start_up(runs: int) -> None:
    commands = {
        "import kubernetes": [sys.executable, "-c", "import kubernetes"],
        "version": [*OURS, "version"],
        "validate": [*OURS, "validate", "policies/default.yaml"],
    }
    rows = _in_turns(commands, 5 * runs)
    show({name: [{"wall_s": run["wall_s"]} for run in row] for name, row in rows.items()})


def cycles(nodes: int, count: int = 200) -> None:
    with filled_plane(nodes) as plane:
        command = [*OURS, *_flags(plane), "--descheduling-interval=1ms", "--client-connection-qps=-1"]
        for done, memory in _memory_after_cycles(command, count, "VmRSS"):
            if done in (1, 10) or done % 50 == 0:
                print(f"cycle {done:3}: {memory}", flush=True)


def _memory_after_cycles(command: list[str], count: int, field: str) -> Iterator[tuple[int, str]]:
    """That field of a periodic process's /proc/PID/status, at the end of each of its first cycles."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        finished = (line for line in process.stderr or () if "Number of evictions" in line)
        for done, _ in enumerate(islice(finished, count), 1):
            (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            yield done, f"{int(kibibytes) // 1024} MiB"
        process.kill()
