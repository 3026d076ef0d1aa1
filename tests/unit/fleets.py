"""Seeded clusters of mixed machines, what ConsolidateNodes leaves of them, and the best that anything could."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from descheduler.testing import node, plan, pod, policy

GPU, TYPE = "nvidia.com/gpu", "node.kubernetes.io/instance-type"


class Size(NamedTuple):
    cpu: int  # millicores
    memory: int  # GiB
    gpus: int = 0


# Invented, and not in proportion to size, so that the cheapest nodes are not simply the fewest.
MACHINES = {
    "small": (Size(4000, 16), 0.17),
    "compute": (Size(16000, 32), 0.62),
    "memory": (Size(8000, 64), 0.55),
    "large": (Size(32000, 128), 1.65),
    "gpu": (Size(32000, 128, 4), 4.2),
}
TRAINER = Size(6000, 24, 1)
PODS = [Size(500, 1), Size(1000, 2), Size(1500, 8), Size(3000, 4), Size(2000, 20), Size(7000, 12), TRAINER]
PRICES = {"perHour": {name: price for name, (_, price) in MACHINES.items()}}


def sized_node(name, size, **more):
    extra = {GPU: str(size.gpus)} if size.gpus else {}
    return node(name, size.cpu, allocatable={"memory": f"{size.memory}Gi", **extra}, **more)


def sized_pod(name, on, size, **more):
    requests = {"cpu": f"{size.cpu}m", "memory": f"{size.memory}Gi", **({GPU: str(size.gpus)} if size.gpus else {})}
    return pod(name, on, containers=[{"name": "main", "resources": {"requests": requests}}], **more)


@dataclass
class Fleet:
    types: list[str]
    pods: list[Size]
    homes: list[int]

    @property
    def capacity(self):
        return np.array([MACHINES[name][0] for name in self.types])

    def cost(self, nodes, *, priced):
        return sum(MACHINES[self.types[index]][1] if priced else 1 for index in nodes)

    def objects(self):
        nodes = [sized_node(f"n{i}", MACHINES[self.types[i]][0], labels={TYPE: self.types[i]}) for i in set(self.homes)]
        return nodes + [sized_pod(f"p{i}", f"n{self.homes[i]}", size) for i, size in enumerate(self.pods)]


def fleet(rng, nodes, most_pods):
    """Each node gets from one to `most_pods` random pods, as far as they fit."""
    made = Fleet(rng.choices(list(MACHINES), k=nodes), [], [])
    for index, free in enumerate(made.capacity):
        for _ in range(rng.randint(1, most_pods)):
            if fitting := [size for size in PODS if (free >= size).all()]:
                made.pods.append(rng.choice(fitting))
                made.homes.append(index)
                free -= made.pods[-1]
    return made


def packed(start, landing, *, priced):
    """The nodes left in use, and the moves, when plans are applied until one is empty."""
    top = {"placement": landing, **({"prices": PRICES} if priced else {})}
    rules = policy(top, ConsolidateNodes={"thresholds": {"cpu": 100}, "maxNodesPerCycle": 9999})
    now, moved = Fleet(start.types, start.pods, list(start.homes)), []
    while evictions := plan(rules, now.objects()).evictions:
        for row in evictions:
            now.homes[int(row.pod[1:])] = int(row.expected_nodes[0][1:])
            moved.append(row.pod)
    return set(now.homes), moved


def amounts(start):
    """Each node's free room and each pod's size, in CPU, memory, GPUs, and two more amounts.

    Those are the CPU and memory for pods without a GPU, which may not take what goes with a free one.
    """
    free = start.capacity.astype(float)
    np.subtract.at(free, start.homes, start.pods)
    beside_a_gpu = np.array(TRAINER[:2] if TRAINER in start.pods else (0.001, 0.001))
    usable = np.minimum(free[:, 2], (free[:, :2] // beside_a_gpu).min(1))
    sizes = [(*size, 0, 0) if size.gpus else (*size, size.cpu, size.memory) for size in start.pods]
    return np.hstack((free, free[:, :2] - usable[:, None] * beside_a_gpu)), sizes


def least_cost(start, *, priced):
    """By trying every set of nodes, and every way to put the other nodes' pods into the room that is free there."""
    nodes, (free, sizes) = range(len(start.types)), amounts(start)
    sets = (kept for count in nodes for kept in combinations(nodes, count + 1))
    for kept in sorted(sets, key=lambda kept: start.cost(kept, priced=priced)):
        moving = sorted(size for size, home in zip(sizes, start.homes, strict=True) if home not in kept)
        if _fit(moving[::-1], [tuple(free[index]) for index in kept], set()):
            return start.cost(kept, priced=priced)
    raise AssertionError("keeping every node always does")


def _fit(sizes, rooms, seen):
    if not sizes:
        return True
    state = (len(sizes), *sorted(rooms))
    if state in seen or any(map(np.greater, map(sum, zip(*sizes, strict=True)), map(sum, zip(*rooms, strict=True)))):
        return False
    seen.add(state)
    for index, room in enumerate(rooms):
        left = tuple(have - need for have, need in zip(room, sizes[0], strict=True))
        if min(left) >= 0 and _fit(sizes[1:], [*rooms[:index], left, *rooms[index + 1 :]], seen):
            return True
    return False
