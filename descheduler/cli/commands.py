"""Starts a command that reads a cluster or a snapshot."""

import logging
from argparse import Namespace

import structlog

from descheduler.cli.flags import IGNORED_FLAGS, IGNORED_SWITCHES, RUN
from descheduler.cli.settings import reading_options, run_options
from descheduler.logs import configure_logs
from descheduler.options import Options
from descheduler.service.collector import collector_paused

log = structlog.get_logger()


def run_command(command: str, flags: Namespace) -> int:
    options = run_options(flags) if command == RUN else reading_options(flags)
    configure_logs(logging.INFO if flags.v or options.periodic else logging.WARNING, flags.logging_format == "json")
    if command == RUN:
        return _run(flags, options)
    if command == "drain":
        with collector_paused():
            from descheduler.cli.drain import drain

        return drain(flags, options)
    with collector_paused():
        from descheduler.cli.reports import run_report

        return run_report(command, flags, options)


def _run(flags: Namespace, options: Options) -> int:
    with collector_paused():
        from descheduler.service.runner import Runner

    ignored = IGNORED_FLAGS + IGNORED_SWITCHES
    if idle := [f"--{name}" for name in ignored if getattr(flags, name.replace("-", "_")) is not None]:
        log.warning("These flags have no effect here", flags=" ".join(idle))
    return Runner(options).run()
