"""How far ConsolidateNodes ends from the least cost, on generated clusters."""

import random
import time
from itertools import product

import numpy as np

from tests.unit.fleets import MACHINES, Fleet, amounts, fleet, least_cost, packed

LANDINGS = ("direct", "steer")
SMALL_CLUSTERS = 100


def optimum(runs: int) -> None:
    print("percent above the reference: mean (worst)")
    for priced, landing in product((False, True), LANDINGS):
        goal = f"{'price' if priced else 'nodes'}, {landing}"
        small = [fleet(rng := random.Random(seed), rng.randint(4, 8), 4) for seed in range(SMALL_CLUSTERS)]
        _row(f"{goal}, 4 to 8 nodes, exhaustive", small, [least_cost(f, priced=priced) for f in small], landing, priced)
        for nodes in (100, 500):
            large = [fleet(random.Random(seed), nodes, 4) for seed in range(runs)]
            _row(f"{goal}, {nodes} nodes, bound", large, [bound(f, priced=priced) for f in large], landing, priced)


def _row(title: str, fleets: list[Fleet], references: list[float], landing: str, priced: bool) -> None:
    began = time.process_time()
    costs = [each.cost(packed(each, {landing: True}, priced=priced)[0], priced=priced) for each in fleets]
    gaps = 100 * (np.array(costs) / references - 1)
    seconds = (time.process_time() - began) / len(fleets)
    print(f"{title:42} {gaps.mean():5.1f} ({gaps.max():4.1f})  {seconds:5.2f} s of CPU each", flush=True)


def bound(start: Fleet, *, priced: bool) -> float:
    """No packing costs less, even of pods that could be split.

    Weigh the resources into one amount, and buy the nodes that give most of it for their cost, the last one in part,
    until they hold the pods. Every weighting gives a bound, and this is the highest on a grid of them.
    """
    capacity, sizes = amounts(start)
    np.add.at(capacity, start.homes, sizes)
    demand = np.sum(sizes, 0)[2:]  # GPUs, and the CPU and memory of pods without one
    shares, needed = capacity[:, 2:] / demand.clip(1), demand > 0
    costs = np.array([MACHINES[name][1] if priced else 1 for name in start.types])
    best = 0.0
    for weights in product(range(21), repeat=3):
        if need := needed @ weights:
            supply = shares @ weights
            order = np.argsort(-supply / costs)
            order = order[supply[order] > 0]
            best = max(best, float(np.interp(need, [0, *supply[order].cumsum()], [0, *costs[order].cumsum()])))
    return best if priced else float(np.ceil(best - 1e-9))
