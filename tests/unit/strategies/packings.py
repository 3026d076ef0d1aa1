"""Small clusters to pack, and an exhaustive search to compare with."""

from descheduler.testing import node, pod
from tests.specs import ballast

SPARSE = [
    node("full"),
    node("q1"),
    node("q2"),
    ballast("full", 2000),
    pod("one", "q1"),
    pod("two", "q2", 300),
    pod("three", "q2", 300),
]


def fit(sizes, free):
    if not sizes:
        return True
    options = {room: index for index, room in enumerate(free) if room >= sizes[0]}
    return any(fit(sizes[1:], (*free[:i], room - sizes[0], *free[i + 1 :])) for room, i in options.items())


def layout(rng, nodes, low, high):
    loads = []
    for _ in range(nodes):
        sizes, goal = [], rng.randint(low, high)
        while sum(sizes) + (size := rng.choice([200, 300, 500, 700, 900, 1300])) <= goal or not sizes:
            sizes.append(size)
        loads.append(tuple(sizes))
    return loads, [node(f"n{i}") for i in range(nodes)] + [
        pod(f"p{i}-{j}", f"n{i}", size) for i, load in enumerate(loads) for j, size in enumerate(load)
    ]
