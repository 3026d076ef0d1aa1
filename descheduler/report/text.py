"""A plan as tables."""

from collections import Counter
from collections.abc import Iterable

from descheduler.model.duration import format_duration
from descheduler.report.rows import EvictionRow, Report, SkipRow
from descheduler.report.terminal import Terminal, count, some

MOST_HELD_BACK = 15  # rows for each reason
MOST_NODES = 40


def pods_in(rows: Iterable[SkipRow]) -> int:
    """A pod has a row for each strategy that asked for it."""
    return len({(row.namespace, row.pod) for row in rows})


def headline(report: Report) -> str:
    if not report.dry_run:
        return f"Evicted {count(len(report.evictions), 'pod')}; {pods_in(report.skipped):,} held back."
    waves = max((row.wave for row in report.evictions), default=0)
    planned = f"{count(len(report.evictions), 'eviction')} in {count(waves, 'wave')}" if waves else "nothing to evict"
    return f"Plan: {planned}; {pods_in(report.skipped):,} held back."


def by_code(report: Report) -> dict[str, list[SkipRow]]:
    """The commonest reason first."""
    grouped: dict[str, list[SkipRow]] = {
        code: [] for code, _ in Counter(row.code for row in report.skipped).most_common()
    }
    for row in report.skipped:
        grouped[row.code].append(row)
    return grouped


def eviction_cells(report: Report, row: EvictionRow) -> list[str]:
    result = [] if report.dry_run else [f"{row.actual_node or '-'} ({row.outcome})"]
    return [
        str(row.wave),
        f"{row.namespace}/{row.pod}",
        row.node,
        some(row.expected_nodes, 2) or "-",
        *result,
        row.strategy,
        row.reason,
    ]


def eviction_header(report: Report) -> list[str]:
    return ["Wave", "Pod", "From", "Expected node", *([] if report.dry_run else ["Actual node"]), "Strategy", "Reason"]


def group_lines(report: Report) -> list[str]:
    return [
        f"{group.node}: {group.purpose}, in {count(group.moves, 'move')}"
        + f"; stays tainted for {format_duration(group.taint_held_for)}" * bool(group.taint_held_for)
        + (f". {group.result}" if group.result else "")
        for group in report.groups
    ]


def steered_nodes(report: Report) -> list[str]:
    return sorted({node for row in report.evictions for node in row.steer_from})


def write_plan(report: Report, terminal: Terminal) -> None:
    terminal.paragraph(headline(report), "bold")
    if report.evictions:
        terminal.line()
        terminal.table(
            [name.upper() for name in eviction_header(report)],
            [eviction_cells(report, row) for row in report.evictions],
            prose=2,
        )
    if report.groups:
        terminal.heading("Nodes cleared")
        for line in group_lines(report):
            terminal.paragraph(line)
    if steered := steered_nodes(report):
        terminal.heading("Steering")
        terminal.paragraph(f"Tainted PreferNoSchedule while pods move: {some(steered, MOST_NODES)}")
    _held_back(report, terminal)
    _usage(report, terminal)
    if report.notes or report.warnings:
        terminal.line()
    for note in report.notes:
        terminal.paragraph(note)
    for warning in report.warnings:
        terminal.paragraph(f"Warning: {warning}", "yellow")


def _held_back(report: Report, terminal: Terminal) -> None:
    if not report.skipped:
        return
    terminal.heading("Held back")
    grouped = by_code(report)
    shown = [row for rows in grouped.values() for row in rows[:MOST_HELD_BACK]]
    cells = [[f"{row.namespace}/{row.pod}", row.node or "-", row.code, row.strategy, row.detail] for row in shown]
    terminal.table(["POD", "NODE", "CODE", "STRATEGY", "WHY"], cells, prose=2)
    if more := [
        f"{len(rows) - MOST_HELD_BACK:,} {code}" for code, rows in grouped.items() if len(rows) > MOST_HELD_BACK
    ]:
        terminal.paragraph(f"and more: {', '.join(more)}. --output json lists them all.", "dim")


def _usage(report: Report, terminal: Terminal) -> None:
    nodes = report.nodes
    if len(nodes) > MOST_NODES:
        moved = sorted(
            nodes, key=lambda node: -abs(node.after.cpu - node.before.cpu) - abs(node.after.pods - node.before.pods)
        )
        nodes = [node for node in moved[:MOST_NODES] if node.before != node.after]
    if not nodes:
        return
    terminal.heading("Node usage by requests, before and after" + " (as planned)" * (not report.dry_run))
    rows = []
    for node in nodes:
        pairs = (
            (node.before.cpu, node.after.cpu),
            (node.before.memory, node.after.memory),
            (node.before.pods, node.after.pods),
        )
        rows.append([node.name, *(f"{a:3.0f}%" + f" -> {b:3.0f}%" * (a != b) for a, b in pairs), node.zone])
    terminal.table(["NODE", "CPU", "MEMORY", "PODS", "ZONE"], rows)
    if len(nodes) < len(report.nodes):
        terminal.paragraph(
            f"and {count(len(report.nodes) - len(nodes), 'node')} that change less, or not at all.", "dim"
        )
