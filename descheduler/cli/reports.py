"""The commands that read once, print their answer, and end."""

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import structlog

from descheduler.cli.advise import run_advise
from descheduler.cli.capacity import run_capacity
from descheduler.cli.diff import run_diff
from descheduler.cli.explain import run_explain
from descheduler.cli.history import run_history
from descheduler.cli.policies import given_policy
from descheduler.decoding.saved import SnapshotWriter
from descheduler.model.snapshot import AUTOSCALER
from descheduler.options import Options
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.diff import Diff
from descheduler.report.forms import AnyReport
from descheduler.report.output import write_report
from descheduler.report.terminal import StatusLine, plain
from descheduler.service.cycle import Cycles
from descheduler.service.lifecycle import Lifecycle
from descheduler.service.source import Source

log = structlog.get_logger()


def run_report(command: str, flags: Namespace, options: Options) -> int:
    progress = StatusLine()
    try:
        report = _COMMANDS[command](flags, options, progress)
    finally:
        progress()
    if report is not None:
        write_report(report, options.output)
    return 2 if isinstance(report, Diff) and flags.exit_code and report.differs else 0


def _snapshot(_: Namespace, options: Options, progress: StatusLine) -> None:
    from descheduler.kube.reader import read_cluster

    policy = given_policy(options)
    new_writer = partial(SnapshotWriter, policy.annotations if policy else ())
    client = Source(options, progress).client
    writer = read_cluster(
        client, policy, new_writer, progress, everything=True, extra_kinds=lambda _: {AUTOSCALER}
    ).builder
    progress()
    for warning in writer.snapshot.warnings:
        log.warning(warning)
    writer.write(sys.stdout.buffer)
    sys.stdout.flush()


def _clean_up(_: Namespace, options: Options, progress: StatusLine) -> None:
    lifecycle = Lifecycle()
    with lifecycle.supervisor.watching():
        done = Cycles(replace(options, state=None), read_schedulers(None), lifecycle).clean_up()
    progress()
    print("\n".join(f"Done: {plain(line)}" for line in done) or "Nothing was left behind.")


_COMMANDS: dict[str, Callable[[Namespace, Options, StatusLine], AnyReport | None]] = {
    "advise": run_advise,
    "capacity": run_capacity,
    "clean-up": _clean_up,
    "diff": run_diff,
    "explain": run_explain,
    "history": run_history,
    "snapshot": _snapshot,
}
