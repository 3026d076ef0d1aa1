"""Writes any report to standard output, in the format asked for."""

import sys
from typing import TYPE_CHECKING

import msgspec

from descheduler.report.rows import Report
from descheduler.report.terminal import Terminal
from descheduler.report.text import write_plan

if TYPE_CHECKING:
    from descheduler.report.forms import AnyReport


def write_report(report: "AnyReport", output: str) -> None:
    if output == "json":
        _write_json(report)
    elif output == "table" and isinstance(report, Report):
        write_plan(report, Terminal(sys.stdout))
    else:
        from descheduler.report.forms import write_for_people  # and with it every command's analysis

        write_for_people(report, output)
    sys.stdout.flush()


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
