"""Turns the flags of `descheduler drain` into its options."""

import sys
from argparse import Namespace
from dataclasses import replace

from descheduler.cli.flags import DRAIN_BURST, DRAIN_QPS
from descheduler.errors import InputError
from descheduler.model.duration import Duration
from descheduler.model.selectors import Selector
from descheduler.options import Options
from descheduler.planning.config.settings import LONGEST_TRAFFIC_GRACE
from descheduler.planning.drains.command import NodeDrain, drain_policy
from descheduler.planning.policy import Policy
from descheduler.service.drain.command import DrainCommand, DrainOptions


def drain(flags: Namespace, options: Options) -> int:
    if bool(flags.nodes) == (flags.selector is not None):
        raise InputError("name the nodes to drain, or choose them with --selector, but not both")
    if flags.disable_eviction:
        raise InputError("--disable-eviction would pass PodDisruptionBudgets by, and here they always hold")
    if flags.traffic_grace.seconds > LONGEST_TRAFFIC_GRACE:
        raise InputError(f"--traffic-grace must be at most {LONGEST_TRAFFIC_GRACE}s")
    if not 0 <= flags.min_ready_seconds <= 3600:
        raise InputError("--min-ready-seconds must be from 0 to 3600")

    def policy_for(nodes: tuple[str, ...]) -> Policy:
        strategy = NodeDrain(
            nodes=nodes,
            pod_selector=flags.pod_selector or Selector(),
            force=flags.force,
            delete_emptydir_data=flags.delete_emptydir_data or flags.delete_local_data,
            ignore_daemonsets=flags.ignore_daemonsets,
            skip_wait_after=max(flags.skip_wait_for_delete_timeout, 0),
        )
        return drain_policy(
            strategy,
            allow_downtime=flags.allow_downtime,
            allow_pending=flags.allow_pending,
            surge=flags.surge,
            traffic_grace=Duration(flags.traffic_grace),
            min_ready_seconds=flags.min_ready_seconds,
            grace_period_seconds=flags.grace_period if flags.grace_period >= 0 else None,
            has_timeout=bool(flags.timeout),
        )

    options = replace(
        options,
        dry_run=flags.dry_run or bool(options.snapshot_files),
        ask=not flags.yes and bool(sys.stdin) and sys.stdin.isatty(),
        qps=options.qps or DRAIN_QPS,
        burst=options.burst or DRAIN_BURST,
    )
    wanted = DrainOptions(
        names=tuple(name.removeprefix("node/").removeprefix("nodes/") for name in flags.nodes),
        selector=flags.selector,
        policy_for=policy_for,
        timeout=flags.timeout,
    )
    return DrainCommand(options, wanted).run()
