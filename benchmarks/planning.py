"""CPU time of planning alone, in this process."""

import gc
import json
import statistics
import time
from collections.abc import Iterable
from itertools import chain

from benchmarks.clusters import PODS_PER_NODE, SHAPES, Json, objects, six_strategies
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy, read_policy
from descheduler.simulation.profile import Schedulers
from descheduler.testing import NOW, _snapshot, pod, policy
from tests.specs import STEER


class Trial:
    """A policy and a cluster, planned as often as asked."""

    def __init__(self, rules: Json, items: Iterable[Json]) -> None:
        self._snapshot, self._policy = _snapshot(items), parse_policy(json.dumps(rules)).policy
        self._seconds: list[float] = []
        self.evictions = 0

    def run(self) -> None:
        gc.collect()
        gc.disable()  # as in a cycle
        began = time.process_time()
        plan = make_plan(self._snapshot, self._policy, Schedulers(), NOW)
        self._seconds.append(time.process_time() - began)
        gc.enable()
        if plan.failures:
            raise SystemExit(plan.failures[0])
        self.evictions = len(plan.evictions)

    @property
    def median(self) -> float:
        return statistics.median(self._seconds)


def shapes(nodes: int, runs: int) -> None:
    """The shapes take turns, so that a slow spell of the machine falls on all of them."""
    for count in (nodes // 10, nodes):
        trials = {shape: Trial(six_strategies(), objects(count, shape)) for shape in SHAPES}
        for _ in range(runs):
            for trial in trials.values():
                trial.run()
        print(f"CPU seconds (evictions) at {count * PODS_PER_NODE:,} pods, and the ratio to the ordinary shape")
        for shape, trial in trials.items():
            ratio = trial.median / trials["ordinary"].median
            print(f"{shape:20} {trial.median:6.2f} ({trial.evictions:5})  x{ratio:.2f}", flush=True)


def packing(nodes: int, runs: int) -> None:
    """The idle nodes are left out, so that the 100 Pending pods, all of different sizes, fit nowhere."""
    idle = {f"node-{number:04}" for number in range(nodes * 9 // 10, nodes)}
    pending = [pod(f"large-{number}", None, 28000 + 10 * number) for number in range(100)]
    for name, rules in (
        ("default policy", read_policy("policies/default.yaml").document),
        ("MakeRoomForPendingPods", policy(STEER, MakeRoomForPendingPods={})),
        (
            "ConsolidateNodes",
            policy(STEER, ConsolidateNodes={"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 85}}),
        ),
    ):
        items = (item for item in objects(nodes) if item["metadata"]["name"] not in idle)
        trial = Trial(rules, chain(items, pending))
        for _ in range(runs):
            trial.run()
        print(f"{name:24} {trial.median:6.2f} s ({trial.evictions} evictions)", flush=True)
