"""A capacity report as tables."""

from collections.abc import Iterator

from descheduler.analysis.capacity import Capacity, Pool
from descheduler.model.quantity import format_amount
from descheduler.report.terminal import Terminal, count

KEY = (
    "LARGEST POD still fits today. TOO BIG counts pods. "
    "ONE NODE is the share of requests lost if the fullest node fails."
)


def headline(report: Capacity) -> str:
    apart = sum(pool.nodes_needed for pool in report.pools)
    nodes = count(report.merged.nodes, "node")
    return (
        f"{nodes} now; {apart} needed if each pool is repacked, {report.merged.nodes_needed} if the pools are merged."
    )


def title(pool: Pool) -> str:
    return pool.name or "(no pool)"


def tables(report: Capacity) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    pools = (*report.pools, report.merged)
    yield (
        "Now (CPU / memory)",
        ["Pool", "Nodes", "Requests", "Slack", "Largest pod", "One node"],
        [
            [
                title(p),
                str(p.nodes),
                _amounts(p.requests),
                _percents(p.slack_percent),
                _amounts(p.largest_pod),
                f"{p.node_loss_percent:.1f}%",
            ]
            for p in pools
        ],
    )
    yield (
        "Repacked",
        ["Pool", "Nodes needed", "Slack", "One node"],
        [
            [title(p), str(p.nodes_needed), _percents(p.repacked_slack_percent), f"{p.repacked_node_loss_percent:.1f}%"]
            for p in pools
        ],
    )
    if report.merged.sizes:
        yield (
            "On other machine sizes",
            ["Pool", "Size", "Nodes", "Slack", "Too big", "One node"],
            [
                [
                    title(p),
                    s.size,
                    str(s.nodes_needed),
                    _percents(s.slack_percent),
                    str(s.pods_too_big),
                    f"{s.node_loss_percent:.1f}%",
                ]
                for p in pools
                for s in p.sizes
            ],
        )


def write_capacity(report: Capacity, terminal: Terminal) -> None:
    terminal.paragraph(headline(report), "bold")
    for heading, header, rows in tables(report):
        terminal.heading(heading)
        terminal.table([name.upper() for name in header], rows)
    terminal.line()
    terminal.paragraph(f"Each pool repacked leaves {_percents(report.repacked_slack_percent)} slack in all.")
    terminal.paragraph(KEY, "dim")
    for warning in report.warnings:
        terminal.paragraph(f"Warning: {warning}", "yellow")


def _amounts(amounts: dict[str, int]) -> str:
    return " / ".join(format_amount(name, value) for name, value in amounts.items())


def _percents(percents: dict[str, float]) -> str:
    return " / ".join(f"{value:.1f}%" for value in percents.values())
