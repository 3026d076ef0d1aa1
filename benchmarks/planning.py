"""CPU time of planning alone, in this process."""

import gc
import json
import time
from collections.abc import Iterable
from itertools import chain

from benchmarks.clusters import PODS_PER_NODE, SHAPES, Json, objects, six_strategies
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy, read_policy
from descheduler.simulation.profile import Schedulers
from descheduler.testing import NOW, _snapshot, pod, policy
from tests.specs import STEER


def timed(rules: Json, items: Iterable[Json], runs: int) -> tuple[float, int]:
    snapshot, loaded, seconds = _snapshot(items), parse_policy(json.dumps(rules)).policy, []
    gc.disable()  # as in a cycle
    for _ in range(runs):
        gc.collect()
        began = time.process_time()
        plan = make_plan(snapshot, loaded, Schedulers(), NOW)
        seconds.append(time.process_time() - began)
    if plan.failures:
        raise SystemExit(plan.failures[0])
    return sorted(seconds)[runs // 2], len(plan.evictions)


def shapes(nodes: int, runs: int) -> None:
    print(f"CPU seconds (evictions) at {nodes * PODS_PER_NODE // 10:,} and {nodes * PODS_PER_NODE:,} pods")
    for shape in SHAPES:
        (small, few), (large, many) = (
            timed(six_strategies(), objects(count, shape), runs) for count in (nodes // 10, nodes)
        )
        print(f"{shape:20} {small:6.2f} ({few:4})  {large:6.2f} ({many:5})  x{large / small:.1f}", flush=True)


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
        print("{:24} {:6.2f} s ({} evictions)".format(name, *timed(rules, chain(items, pending), runs)), flush=True)
