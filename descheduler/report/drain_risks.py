"""The part of `advise` about drains, as text."""

from descheduler.analysis.advise.drains import AtRisk, DrainRisks
from descheduler.report.terminal import Terminal, count

_MOST_NAMES = 4
_INDENT = "   "
_TURNING_IT_ON = (
    "The advised policy leaves the guard off. To turn it on, install the chart with --set kind=Deployment "
    "--set webhook.guard=true. A replacement needs room on another node, which is not checked here."
)


def write_drain_risks(risks: DrainRisks, terminal: Terminal) -> None:
    terminal.heading("If a node were drained today")
    if risks.unknown_pods:
        terminal.paragraph(f"That is not known for {count(risks.unknown_pods, 'pod')} saved without a status.")
    elif not (risks.down.count or risks.blocking.count):
        terminal.paragraph("No workload would go down, and no budget would block the drain for good.")
    _write_workloads(risks.down, "would go down", "save", terminal)
    _write_workloads(risks.blocking, "would block the drain with a budget", "move", terminal)
    if budgets := risks.needless_budgets:
        terminal.paragraph(
            f"With the guard on, {count(len(budgets), 'PodDisruptionBudget')} would only keep an autoscaler from its "
            f"work: {_first_of(budgets)}. Karpenter and cluster-autoscaler read budgets first, and never ask to evict "
            "such an only replica. Delete such a budget once the guard runs.",
            hanging="",
        )
    if risks.down.saved or risks.blocking.saved:
        terminal.paragraph(_TURNING_IT_ON, hanging="")


def _write_workloads(workloads: AtRisk, harm: str, help_: str, terminal: Terminal) -> None:
    if not workloads.count:
        return
    saved, unsaved = workloads.saved, workloads.unsaved
    helped = f"{len(saved):,}: {_first_of(saved)}" if saved else "none"
    rest = f" It cannot {help_} {len(unsaved):,}:" if saved and unsaved else ""
    terminal.paragraph(
        f"{count(workloads.count, 'workload')} {harm}. The guard would {help_} {helped}.{rest}", hanging=""
    )
    for each in unsaved[:_MOST_NAMES]:
        terminal.paragraph(f"{each.workload}: {each.reason}", "dim", indent=_INDENT)
    if len(unsaved) > _MOST_NAMES:
        terminal.paragraph(f"and {len(unsaved) - _MOST_NAMES:,} more, which --output json lists", "dim", indent=_INDENT)


def _first_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
