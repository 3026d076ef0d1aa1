"""An explanation as text."""

from descheduler.analysis.explain import Explanation
from descheduler.report.terminal import Terminal, count, some


def write_explanation(found: Explanation, terminal: Terminal) -> None:
    where = f"on {found.node}" if found.node else "without a node"
    terminal.paragraph(f"{found.namespace}/{found.pod} is {found.phase or 'Pending'} {where}. {found.verdict}", "bold")
    if found.strategies:
        terminal.heading("Strategies")
    for view in found.strategies:
        profile = f" ({view.profile})" if len({each.profile for each in found.strategies}) > 1 else ""
        style = "green" if view.evicts else "yellow" if view.code else ""
        terminal.paragraph(
            f"{view.strategy}{profile}: {f'held back, {view.code}: ' * bool(view.code)}{view.detail}", style, "  "
        )
        if view.remedy:
            terminal.paragraph(f"to change that: {view.remedy}", "", "    ")
    if found.holds:
        terminal.heading("Protections and budgets")
    for line in found.holds:
        terminal.paragraph(line, "", "  ")
    rejected = sum(map(len, found.rejected.values()))
    terminal.heading(
        f"Nodes for {'its replacement' if found.node else 'it'}: {found.feasible} of {found.feasible + rejected} fit"
    )
    for reason, nodes in found.rejected.items():
        terminal.paragraph(f"{count(len(nodes), 'node')}: {reason} ({some(nodes, 5)})", "", "  ")
    if found.best:
        terminal.heading("Best scores (the highest wins; plugins that score all nodes alike are left out)")
        rows = [
            [
                node.name + " (its own)" * (node.name == found.node),
                str(node.total),
                ", ".join(f"{k} {v}" for k, v in node.scores.items()),
            ]
            for node in found.best
        ]
        terminal.table(["NODE", "TOTAL", "BY PLUGIN"], rows, prose=1)
    if found.making_room:
        terminal.heading("Would moving other pods help?")
        terminal.paragraph(found.making_room, "", "  ")
    for warning in found.warnings:
        terminal.paragraph(f"Warning: {warning}", "yellow")
