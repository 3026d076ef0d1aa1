"""Writes any report to standard output, in the format asked for."""

import sys

import msgspec

from descheduler.analysis.capacity import Capacity
from descheduler.analysis.explain import Explanation
from descheduler.report.capacity import write_capacity
from descheduler.report.explanation import write_explanation
from descheduler.report.rows import Report
from descheduler.report.terminal import Terminal
from descheduler.report.text import write_plan


def write_report(report: Report | Capacity | Explanation, output: str) -> None:
    if output == "json":
        _write_json(report)
    elif isinstance(report, Explanation):
        write_explanation(report, Terminal(sys.stdout))
    elif output == "html":
        from descheduler.report import html  # Jinja2 is slow to import

        sys.stdout.write(html.plan_page(report) if isinstance(report, Report) else html.capacity_page(report))
    elif isinstance(report, Report):
        write_plan(report, Terminal(sys.stdout))
    else:
        write_capacity(report, Terminal(sys.stdout))
    sys.stdout.flush()


def _write_json(report: msgspec.Struct) -> None:
    """One line, written piece by piece: a large plan's text would take more memory than the plan."""
    out, encode = sys.stdout.buffer, msgspec.json.encode
    sys.stdout.flush()
    for position, field in enumerate(msgspec.structs.fields(report)):
        out.write((b"," if position else b"{") + encode(field.encode_name) + b":")
        value = getattr(report, field.name)
        if isinstance(value, list) and value:
            out.writelines((b"," if index else b"[") + encode(item) for index, item in enumerate(value))
            out.write(b"]")
        else:
            out.write(encode(value))
    out.write(b"}\n")
