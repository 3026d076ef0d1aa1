"""What evictions achieve on clusters that have aged, for ours and for the Go descheduler."""

import random
from collections import Counter

from benchmarks.apps import ANYWHERE, App
from benchmarks.clusters import LOW_UTILIZATION
from benchmarks.live import Placement, live_cluster
from benchmarks.processes import OURS
from descheduler.testing import node, policy
from tests.cluster.plane import Plane
from tests.specs import REQUIRED, ZONE, apart, needs, spread

CYCLES, OLD_NODES, SSD_NODES, NODE_CPU = 3, 18, 6, 8000
_FIRST_LOAD = 0.62
_NEEDS_SSD = {"affinity": needs("disk", "ssd")}
_COLUMNS = ("faults", "left", "evictions", "wasted", "refused", "stranded", "outages")


class AgedCluster:
    """The real scheduler fills the old nodes. Then new ones arrive, one is tainted and one loses a label."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)
        self.old_nodes = [
            node(f"n{i}", NODE_CPU, zone="abc"[i % 3], labels={"disk": "ssd"} if i < SSD_NODES else {})
            for i in range(OLD_NODES)
        ]
        self._new_nodes = [node(f"new{i}", NODE_CPU, zone="abcd"[i % 4]) for i in range(rng.randint(4, 6))]
        self._new_nodes += [node(f"gpu{i}", 2 * NODE_CPU, taints=["gpu"]) for i in range(2)]
        self.apps: list[App] = []
        while sum(app.cpu * len(app.on) for app in self.apps) < _FIRST_LOAD * OLD_NODES * NODE_CPU:
            self.apps.append(_random_app(f"app{len(self.apps)}", rng))
        self._unlabelled, self._tainted = f"n{rng.randrange(SSD_NODES)}", f"n{rng.randrange(SSD_NODES, OLD_NODES)}"

    def age(self, plane: Plane) -> None:
        for new in self._new_nodes:
            plane.create(new)
        plane.call("PATCH", f"/api/v1/nodes/{self._unlabelled}", {"metadata": {"labels": {"disk": None}}})
        taint = {"key": "old", "effect": "NoSchedule"}
        plane.call("PATCH", f"/api/v1/nodes/{self._tainted}", {"spec": {"taints": [taint]}})

    def faults(self, placement: Placement) -> int:
        """Misplaced pods, zone skew above one, and whole cores requested above half of a node."""
        zones = {n["metadata"]["name"]: n["metadata"]["labels"][ZONE] for n in self.old_nodes + self._new_nodes}
        requested = [sum(app.cpu * placement[app.name, home] for app in self.apps) for home in zones]
        count = sum(max(0, cpu - NODE_CPU // 2) for cpu in requested) // 1000
        for app in self.apps:
            count += placement[app.name, self._tainted]
            if app.spec == _NEEDS_SSD:
                count += placement[app.name, self._unlabelled]
            if "topologySpreadConstraints" in app.spec:
                in_zone: Counter[str] = Counter()
                for home, zone in zones.items():
                    in_zone[zone] += placement[app.name, home]
                count += max(0, max(in_zone.values()) - min(in_zone.values()) - 1)
        return count


def _random_app(name: str, rng: random.Random) -> App:
    size = rng.choice([1, 2, 2, 3, 3, 4, 6, 9])
    app = App(name, [ANYWHERE] * size, cpu=rng.choice([100, 250, 250, 500, 500, 1000]), kind="ReplicaSet")
    app.spec = rng.choice(
        [{}, {}, {}, {"topologySpreadConstraints": [spread(name)]}, {"affinity": apart(name)}, _NEEDS_SSD]
    )
    if not app.spec and rng.random() < 0.2:
        app.kind, app.volume_zone = "StatefulSet", rng.choice("abc")
    if size > 1 and rng.random() < 0.4:
        app.max_unavailable = 1
    return app


def compare(seeds: int, peer: str | None) -> None:
    print(f"{'':12}", *(f"{column:>9}" for column in _COLUMNS))
    for name, command in ({"ours": OURS, "Go": [peer]} if peer else {"ours": OURS}).items():
        total: Counter[str] = Counter()
        for seed in range(1, seeds + 1):
            figures = _mend(AgedCluster(seed), command)
            _show(f"{name}, seed {seed}", figures)
            total.update(figures)
        _show(f"{name}, all", total)


def _show(title: str, figures: dict[str, int]) -> None:
    print(f"{title:12}", *(f"{figures[column]:9}" for column in _COLUMNS), flush=True)


def _mend(aged: AgedCluster, command: list[str]) -> dict[str, int]:
    """Each runs with its default flags, and with nodeFit, which is the Go descheduler's best setting."""
    rules = policy(
        DefaultEvictor={"nodeFit": True},
        RemovePodsViolatingNodeTaints={},
        RemovePodsViolatingNodeAffinity={"nodeAffinityType": [REQUIRED]},
        RemoveDuplicates={},
        RemovePodsViolatingTopologySpreadConstraint={},
        LowNodeUtilization=LOW_UTILIZATION,
    )
    with live_cluster(aged.old_nodes, aged.apps) as cluster:
        aged.age(cluster.plane)
        cluster.witness.settle()
        first = last = cluster.placement()
        moved = 0
        for _ in range(CYCLES):
            cluster.run(command, rules, "--secure-port=0")
            cluster.witness.settle()
            before, last = last, cluster.placement()
            moved += sum(pods for (_, home), pods in (before - last).items() if home)
        codes = cluster.eviction_codes()
        evictions = sum(1 for code in codes if code < 300)
        return {
            "faults": aged.faults(first),
            "left": aged.faults(last),
            "evictions": evictions,
            "wasted": evictions - moved,  # they changed no app's count on any node
            "refused": len(codes) - evictions,
            "stranded": sum(pods for (_, home), pods in (last - first).items() if not home),
            "outages": sum(1 for app in aged.apps if len(app.on) > 1 and app.name in cluster.witness.went_down),
        }
