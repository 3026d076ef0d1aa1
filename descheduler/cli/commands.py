"""The commands that read a cluster or a snapshot."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import structlog

from descheduler.cli.advise import run_advise
from descheduler.cli.capacity import run_capacity
from descheduler.cli.diff import run_diff
from descheduler.cli.drain import drain
from descheduler.cli.explain import run_explain
from descheduler.cli.flags import IGNORED_FLAGS, IGNORED_SWITCHES, RUN
from descheduler.cli.history import run_history
from descheduler.cli.policies import given_policy
from descheduler.cli.settings import reading_options, run_options
from descheduler.decoding.saved import SnapshotWriter
from descheduler.logs import configure_logs
from descheduler.model.snapshot import AUTOSCALER
from descheduler.options import Options
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.diff import Diff
from descheduler.report.output import AnyReport, write_report
from descheduler.report.terminal import StatusLine, plain
from descheduler.service.collector import collector_paused
from descheduler.service.cycle import Cycles
from descheduler.service.lifecycle import Lifecycle
from descheduler.service.runner import Runner
from descheduler.service.source import Source

log = structlog.get_logger()


def run_command(command: str, flags: Namespace) -> int:
    options = run_options(flags) if command == RUN else reading_options(flags)
    configure_logs(logging.INFO if flags.v or options.periodic else logging.WARNING, flags.logging_format == "json")
    if command == RUN:
        ignored = IGNORED_FLAGS + IGNORED_SWITCHES
        if idle := [f"--{name}" for name in ignored if getattr(flags, name.replace("-", "_")) is not None]:
            log.warning("These flags have no effect here", flags=" ".join(idle))
        return Runner(options).run()
    if command == "drain":
        return drain(flags, options)
    progress = StatusLine()
    with collector_paused():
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
