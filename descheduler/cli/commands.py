"""The commands that read a cluster or a snapshot."""

import logging
import sys
from argparse import Namespace

import structlog

from descheduler.analysis.capacity import capacity_of
from descheduler.analysis.explain import explain, find_pod
from descheduler.cli.flags import IGNORED_FLAGS, IGNORED_SWITCHES
from descheduler.cli.settings import machine, reading_options, run_options
from descheduler.decoding.saved import SnapshotWriter
from descheduler.errors import InputError
from descheduler.execution.memory import Memory
from descheduler.logs import configure_logs
from descheduler.options import Options
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.settings import Settings
from descheduler.policy.loader import read_policy
from descheduler.policy.plugins import Plugins
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.output import write_report
from descheduler.report.terminal import Progress
from descheduler.service.runner import Runner
from descheduler.service.source import Source, time_of
from descheduler.simulation.cluster import Cluster

log = structlog.get_logger()


def run_command(command: str, flags: Namespace) -> int:
    options = reading_options(flags) if command else run_options(flags)
    configure_logs(logging.INFO if flags.v or options.periodic else logging.WARNING, flags.logging_format == "json")
    if not command:
        ignored = IGNORED_FLAGS + IGNORED_SWITCHES
        if idle := [f"--{name}" for name in ignored if getattr(flags, name.replace("-", "_")) is not None]:
            log.warning("These flags have no effect here", flags=" ".join(idle))
        return Runner(options).run()
    progress = Progress()
    try:
        {"snapshot": _snapshot, "explain": _explain, "capacity": _capacity}[command](flags, options, progress)
    finally:
        progress()
    return 0


def _policy(options: Options) -> Policy | None:
    return read_policy(options.policy_file).policy if options.policy_file else None


def _snapshot(_: Namespace, options: Options, progress: Progress) -> None:
    from descheduler.kube.reader import read_cluster

    policy = _policy(options)
    writer = read_cluster(Source(options, progress).client, policy, SnapshotWriter, progress, everything=True).builder
    progress()
    for warning in writer.snapshot.warnings:
        log.warning(warning)
    writer.write(sys.stdout.buffer)
    sys.stdout.flush()


def _explain(flags: Namespace, options: Options, progress: Progress) -> None:
    policy, schedulers, source = _policy(options), read_schedulers(options.scheduler_file), Source(options, progress)
    snapshot = source.read(policy)
    pod, policy = find_pod(snapshot, flags.pod), policy or Policy(Settings(), ())
    planner = Planner(Cluster(snapshot), policy, schedulers, time_of(snapshot), source.ledger(Memory(), snapshot))
    found = explain(planner, pod, policy, schedulers, Plugins()["MakeRoomForPendingPods"]())
    progress()
    write_report(found, options.output)


def _capacity(flags: Namespace, options: Options, progress: Progress) -> None:
    if flags.reserved and not flags.node_size:
        raise InputError("--reserved needs --node-size: the present nodes' allocatable already leaves it out")
    reserved = machine(flags.reserved) if flags.reserved else {}
    sizes = {
        text: {name: value - reserved.get(name, 0) for name, value in machine(text).items()} for text in flags.node_size
    }
    for text, size in sizes.items():
        if min(size.values()) <= 0 or not {"cpu", "memory"} <= size.keys():
            raise InputError(f"--node-size {text} must leave some of both cpu and memory, after --reserved")
    schedulers, snapshot = read_schedulers(options.scheduler_file), Source(options, progress).read(None)
    if not snapshot.nodes:
        raise InputError("there are no nodes")
    progress("repacking")
    report = capacity_of(snapshot, schedulers, flags.pool_label, sizes)
    progress()
    write_report(report, options.output)
