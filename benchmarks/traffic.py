"""Failed requests while pods move between real nodes: by us, by a rollout, by plain evictions and by drains.

Each Service has a client on new connections, one through Traefik with its default settings, and one on a keep-alive
connection, which it opens again if the server has closed it while idle. Node.js and Traefik come from conda-forge.
"""

import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks import servers
from tests.cluster.kubelets import pod_path
from tests.cluster.plane import version_of, wait_for
from tests.e2e import sandbox
from tests.e2e.apps import Web
from tests.e2e.cluster import Cluster
from tests.e2e.launch import launch
from tests.e2e.policies import guarding
from tests.e2e.release import Release
from tests.e2e.stage import NEW, OLD, RealStage
from tests.e2e.traffic import Client

SERVERS = {"abrupt": "Exit at once", "tidy": "Shut down tidily"}
# Twenty pods for each kind of server, which the first word of the name gives.
APPS = tuple(
    Web(f"{kind}-{shape}{number}", replicas, budget=budget, main=servers.container(kind))
    for kind in SERVERS
    for shape, count, replicas, budget in (
        ("only", 7, 1, None),
        ("needed", 1, 1, {"minAvailable": 1}),
        ("pair", 3, 2, None),
        ("trio", 2, 3, {"maxUnavailable": 1}),
    )
    for number in range(count)
)
PODS = sum(app.replicas for app in APPS)
STUCK = [app.name for app in APPS if (app.budget or {}).get("minAvailable") == app.replicas]
NEW_CONNECTIONS, INGRESS, KEEP_ALIVE = ROUTES = (
    "On new connections",
    "Through the ingress",
    "On keep-alive connections",
)
NODES = (OLD, NEW[0])
ROUND_SECONDS = 600

Mover = Callable[[str], object]  # moves the pods off the node that has just been tainted


@contextmanager
def ours(stage: RealStage) -> Iterator[Mover]:
    release = Release(stage.plane)
    release.install({"kind": "Deployment", "deschedulingInterval": "5s"})
    yield lambda _: None
    release.uninstall()


@contextmanager
def rollout(stage: RealStage) -> Iterator[Mover]:
    yield lambda _: stage.plane.run("kubectl", "rollout", "restart", "deployment", "-n", stage.namespace)


@contextmanager
def evictions(stage: RealStage) -> Iterator[Mover]:
    """As fast as the budgets allow. A pod whose budget will never allow it is deleted, as an operator would."""

    def evict_all(node: str) -> bool:
        left = [pod for pod in stage.pods() if pod["spec"].get("nodeName") == node]
        for pod in left:
            if pod["metadata"]["labels"]["app"] in STUCK:
                stage.plane.call("DELETE", pod_path(pod))
            else:
                eviction = {
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": pod["metadata"]["name"]},
                }
                stage.plane.call("POST", f"{pod_path(pod)}/eviction", eviction, may_fail=True)
        time.sleep(0.5)
        return not left

    yield lambda node: wait_for("the evictions", lambda: evict_all(node), ROUND_SECONDS)


@contextmanager
def unguarded_drain(stage: RealStage) -> Iterator[Mover]:
    """It would never end under a budget that needs an only replica, so those pods are deleted first."""
    stuck = ",".join(STUCK)

    def drain(node: str) -> None:
        stage.plane.run("kubectl", "delete", "pods", "-n", stage.namespace, "-l", f"app in ({stuck})", "--wait=false")
        stage.plane.run("kubectl", "drain", node, f"--pod-selector=app notin ({stuck})")

    yield drain


@contextmanager
def guarded_drain(stage: RealStage) -> Iterator[Mover]:
    release = Release(stage.plane)
    release.install(guarding(minReadySeconds=10))
    yield lambda node: stage.plane.run("kubectl", "drain", node)
    release.uninstall()


@contextmanager
def our_drain(stage: RealStage) -> Iterator[Mover]:
    def drain(node: str) -> None:
        run = stage.spawn(stage.command("drain", node, "--yes"))
        assert run.process.wait(ROUND_SECONDS) == 0, run.output + run.log

    yield drain


WAYS: dict[str, tuple[str, Callable[[RealStage], AbstractContextManager[Mover]]]] = {
    "unguarded-drain": ("`kubectl drain` alone", unguarded_drain),
    "guarded-drain": ("`kubectl drain`, with the guard", guarded_drain),
    "our-drain": ("`descheduler drain`", our_drain),
    "rollout": ("`kubectl rollout restart`", rollout),
    "evictions": ("Plain evictions, as fast as the budgets allow", evictions),
    "ours": ("This, with the default policy", ours),
}


def main(moves: int, ways: list[str]) -> None:
    if not sandbox.is_inside():
        servers.install()
        sys.exit(launch([sys.executable, "-m", "benchmarks", *sys.argv[1:]]))
    print(
        f"Kubernetes {version_of('kubelet')}; {PODS} pods of {len(APPS)} Services go back and forth between two nodes"
    )
    times, notes = {}, list[str]()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), workers=NODES) as cluster:
        stage = RealStage(cluster, Path(folder))
        servers.load(cluster)
        stage.deploy(*APPS)
        ingress = servers.start_ingress(stage)
        _print_head("Pods are moved by", "Servers", "Moves", *ROUTES)
        for name in ways or WAYS:
            title, way = WAYS[name]
            for host in cluster.hosts.values():
                host.forget_unanswered_connections()  # or one way would lose requests for the way before it
            with way(stage) as move:
                times[name] = _measure(title, stage, move, ingress, notes, rounds=-(-moves // PODS))
    _print_times(times)
    print("", *notes, sep="\n")


def _measure(title: str, stage: RealStage, move: Mover, ingress: str, notes: list[str], *, rounds: int) -> list[float]:
    """Prints a row for each kind of server. Returns the median times of a round."""
    clients = {}
    for app, address in stage.addresses.items():
        clients[app, NEW_CONNECTIONS] = Client(address)
        clients[app, INGRESS] = Client(ingress, host=servers.host_of(app), keeps_alive=True)
        clients[app, KEEP_ALIVE] = Client(address, keeps_alive=True)
    with stage.traffic(per_second=3, clients=clients) as traffic:
        time.sleep(1)  # the connections must be open before a pod moves
        times = [_empty_a_node(stage, move) for _ in range(rounds)]
    failed = [client for client, *_ in traffic.failures]
    for kind, behaviour in SERVERS.items():
        cells = []
        for route in ROUTES:
            meant = [(app.name, route) for app in APPS if app.name.startswith(kind)]
            cells.append(f"{sum(map(failed.count, meant)):,} of {sum(map(traffic.sent.get, meant)):,}")
        _print_row(title, behaviour, str(rounds * PODS // len(SERVERS)), *cells)
    kept = [(app.name, KEEP_ALIVE) for app in APPS]
    reuse = sum(map(traffic.sent.get, kept)) / sum(clients[each].connections for each in kept)
    notes.append(f"{title}: {reuse:.0f} requests for each keep-alive connection; load average {os.getloadavg()[0]:.0f}")
    for route in ROUTES:
        if its := [(app, at, error) for (app, way), at, error in traffic.failures if way == route]:
            errors = ", ".join(f"{count} {error}" for error, count in Counter(error for *_, error in its).items())
            notes.append(f"  {route}, in {len({app for app, *_ in its})} of {len(APPS)} Services: {errors}")
            notes += [f"    {' '.join(failure)}" for failure in its if len(its) <= 10]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def _empty_a_node(stage: RealStage, move: Mover) -> tuple[float, float]:
    """The seconds until the mover has returned, and until every pod is Ready on the other node."""
    (node,) = {pod["spec"]["nodeName"] for pod in stage.pods()}
    stage.close(node)
    began = time.monotonic()
    move(node)
    returned = time.monotonic()
    stage.await_gone_from(node, seconds=ROUND_SECONDS)
    return returned - began, time.monotonic() - began


def _print_times(times: dict[str, list[float]]) -> None:
    _print_head("Pods are moved by", "The drain takes", "Times kubectl's", "All pods are Ready elsewhere after")
    for name, (command, settled) in times.items():
        is_drain, plain = name.endswith("drain"), times.get("unguarded-drain")
        ratio = f"{command / plain[0]:.1f}" if is_drain and plain else ""
        _print_row(WAYS[name][0], f"{command:.0f} s" if is_drain else "", ratio, f"{settled:.0f} s")


def _print_head(*cells: str) -> None:
    print()
    _print_row(*cells)
    print("|---" * len(cells) + "|")


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
