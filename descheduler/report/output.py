"""Writes any report to standard output, in the format asked for."""

import sys
from collections.abc import Callable
from typing import Any

import msgspec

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
from descheduler.report.text import write_plan

AnyReport = Report | Capacity | Explanation | Overview | Diff | Advice | History
_TABLES: dict[type, Callable[[Any, Terminal], None]] = {
    Report: write_plan,
    Capacity: write_capacity,
    Explanation: write_explanation,
    Overview: write_overview,
    Diff: write_diff,
    Advice: write_advice,
    History: write_history,
}


def write_report(report: AnyReport, output: str) -> None:
    if output == "json":
        _write_json(report)
    elif output == "table":
        _TABLES[type(report)](report, Terminal(sys.stdout))
    else:
        sys.stdout.write(_document(report, output))
    sys.stdout.flush()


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


def _write_json(report: msgspec.Struct) -> None:
    """One line, written piece by piece: a large plan's text would take more memory than the plan."""
    out, encode = sys.stdout.buffer, msgspec.json.encode
    sys.stdout.flush()
    values = {field.encode_name: getattr(report, field.name) for field in msgspec.structs.fields(report)}
    present = {key: value for key, value in values.items() if value is not msgspec.UNSET}
    for position, (key, value) in enumerate(present.items()):
        out.write((b"," if position else b"{") + encode(key) + b":")
        if isinstance(value, list) and value:
            out.writelines((b"," if index else b"[") + encode(item) for index, item in enumerate(value))
            out.write(b"]")
        else:
            out.write(encode(value))
    out.write(b"}\n")
