"""The forms in which people read each kind of report."""

import sys
from collections.abc import Callable
from typing import Any

from descheduler.analysis.advise.advice import Advice
from descheduler.analysis.capacity.capacity import Capacity
from descheduler.analysis.explain.overview import Overview
from descheduler.analysis.explain.pod import Explanation
from descheduler.report.advice import helm_values, write_advice
from descheduler.report.capacity import write_capacity
from descheduler.report.diff import Diff, write_diff
from descheduler.report.explanation import write_explanation, write_overview
from descheduler.report.history import History, write_history
from descheduler.report.markdown import diff_markdown, plan_markdown
from descheduler.report.rows import Report
from descheduler.report.terminal import Terminal

AnyReport = Report | Capacity | Explanation | Overview | Diff | Advice | History
_TABLES: dict[type, Callable[[Any, Terminal], None]] = {
    Capacity: write_capacity,
    Explanation: write_explanation,
    Overview: write_overview,
    Diff: write_diff,
    Advice: write_advice,
    History: write_history,
}


def write_for_people(report: AnyReport, output: str) -> None:
    if output == "table":
        _TABLES[type(report)](report, Terminal(sys.stdout))
    else:
        sys.stdout.write(_document(report, output))


def _document(report: AnyReport, output: str) -> str:
    from descheduler.report import html  # Jinja2 is slow to import

    match report, output:
        case Report() as plan, "html":
            return html.plan_page(plan)
        case Capacity() as capacity, "html":
            return html.capacity_page(capacity)
        case Report() as plan, "markdown":
            return plan_markdown(plan)
        case Diff() as diff, "markdown":
            return diff_markdown(diff)
        case Advice() as advice, "policy":
            return advice.policy
        case Advice() as advice, "values":
            return helm_values(advice)
    raise ValueError(f"a {report.kind} has no {output} form")
