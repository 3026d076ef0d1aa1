"""How full the nodes are before and after a plan, in the shapes that the HTML page draws."""

from collections.abc import Iterable

from descheduler.report.rows import NodeRow

RESOURCES = {"cpu": "CPU", "memory": "Memory", "pods": "Pods"}


def by_place(nodes: list[NodeRow]) -> list[tuple[str, list[NodeRow]]]:
    """By zone, or by pool when there is only one zone."""
    by_pool = len({node.zone for node in nodes}) < 2
    places: dict[str, list[NodeRow]] = {}
    for node in nodes:
        kind, name = ("Pool", node.pool) if by_pool else ("Zone", node.zone)
        places.setdefault(f"{kind} {name}" if name else "Nodes", []).append(node)
    return sorted(places.items())


def change(node: NodeRow, resource: str) -> str:
    before, after = (f"{getattr(load, resource):.0f}%" for load in (node.before, node.after))
    return before if before == after else f"{before} \N{RIGHTWARDS ARROW} {after}"


def changed_cells(nodes: list[NodeRow]) -> list[list[str]]:
    return [[node.name, *(change(node, name) for name in RESOURCES)] for node in nodes if node.before != node.after]


def outline(percents: Iterable[float]) -> str:
    """SVG points of a staircase with one step for each node, the fullest first."""
    heights = sorted(100 - min(percent, 100) for percent in percents)
    return " ".join(f"{x},{y:.0f} {x + 1},{y:.0f}" for x, y in enumerate(heights))
