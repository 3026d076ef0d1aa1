"""The verdict on each node of a drain."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from descheduler.model.quantity import format_amount
from descheduler.planning.drains.command import NodeDrain
from descheduler.planning.plan import Skip
from descheduler.planning.refusals import Code
from descheduler.planning.workloads.pinning import why_pinned
from descheduler.report.rows import DrainedNode, RemainingPod, Report
from descheduler.report.terminal import Terminal, count
from descheduler.simulation.cluster.cluster import Cluster

_MOST_LISTED = 10  # pods of one node


def drained_nodes(
    cluster: Cluster, strategy: NodeDrain, remaining: Iterable[Skip], *, cordoned: Collection[str]
) -> list[DrainedNode]:
    by_node: defaultdict[str, list[Skip]] = defaultdict(list)
    for skip in sorted(remaining, key=lambda skip: skip.pod.key):
        by_node[skip.pod.node].append(skip)
    rows = []
    for name in strategy.nodes:
        position = cluster.nodes.index.get(name)
        pods = [] if position is None else cluster.pods_on(position)
        rows.append(
            DrainedNode(
                name=name,
                empty=not by_node[name],
                remaining=list(map(_remaining_row, by_node[name])),
                ignored=sorted(pod.key for pod in pods if strategy.ignores(pod)),
                missing_room=_missing_room(cluster, by_node[name]),
                cordoned=name in cordoned,
            )
        )
    return rows


def write_drained(nodes: list[DrainedNode], report: Report, terminal: Terminal) -> None:
    terminal.heading("Nodes")
    evicted, would = Counter(row.node for row in report.evictions), report.dry_run
    for node in nodes:
        gone = f"{count(evicted[node.name], 'pod')} {'to evict' if would else 'evicted'}"
        if node.empty:
            terminal.paragraph(f"{node.name} {'would be' if would else 'is'} empty: {gone}.", "green")
            continue
        left = f"{len(node.remaining):,} {'would stay' if would else 'still there'}"
        terminal.paragraph(f"{node.name} {'would not be' if would else 'is not'} empty: {gone}, {left}.", "red")
        for pod in node.remaining[:_MOST_LISTED]:
            terminal.paragraph(f"{pod.namespace}/{pod.pod}: {pod.code}", indent="  ")
        if more := len(node.remaining[_MOST_LISTED:]):
            terminal.paragraph(f"and {more:,} more; see --output json.", "dim", "  ")
    for line in _closing_lines(nodes, dry_run=would):
        terminal.paragraph(line, "bold")


def _closing_lines(nodes: list[DrainedNode], *, dry_run: bool) -> Iterable[str]:
    codes = Counter(pod.code for node in nodes for pod in node.remaining)
    if down := codes[Code.DOWNTIME]:
        yield f"Moving {count(down, 'pod')} would mean downtime, which --allow-downtime accepts."
    room = sum((Counter(node.missing_room) for node in nodes), Counter[str]())
    if pods := room.pop("pods", 0):
        amounts = ", ".join(f"{format_amount(name, value)} of {name}" for name, value in room.items())
        yield f"There is no room for {count(pods, 'pod')}, with requests of {amounts or 'nothing'} in all."
    if not dry_run and (cordoned := [node.name for node in nodes if node.cordoned]):
        yield f"Still cordoned: {' '.join(cordoned)}. To open them again, pass these names to kubectl uncordon."


def _remaining_row(skip: Skip) -> RemainingPod:
    pod, refusal = skip.pod, skip.refusal
    return RemainingPod(
        namespace=pod.namespace, pod=pod.name, code=str(refusal.code), detail=refusal.detail, remedy=str(refusal.remedy)
    )


def _missing_room(cluster: Cluster, skips: list[Skip]) -> dict[str, int]:
    room: Counter[str] = Counter()
    for skip in skips:
        if skip.refusal.code in (Code.NO_FIT, Code.WOULD_PREEMPT) and not why_pinned(cluster, skip.pod):
            room.update({**dict(skip.pod.shape.demand.requests), "pods": 1})
    return dict(room)
