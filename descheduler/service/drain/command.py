"""Shows what a drain will do, asks, cordons the nodes, has their pods moved, and gives the verdict."""

import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass

from descheduler.errors import ClusterError, InputError
from descheduler.execution.config import RunConfig
from descheduler.model.selectors import Selector
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.drains.command import deadline_of
from descheduler.planning.drains.rehearsal import rehearse
from descheduler.planning.drains.remaining import strategy_of
from descheduler.planning.policy import Policy
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.drain import drained_nodes
from descheduler.report.output import write_report
from descheduler.report.reporter import Reporter
from descheduler.report.rows import Report
from descheduler.report.terminal import StatusLine, Terminal, count, plain
from descheduler.report.text import write_plan
from descheduler.service.lifecycle import Interrupted, Lifecycle
from descheduler.service.source import Source, time_of
from descheduler.spelling import closest


@dataclass(frozen=True, kw_only=True)
class DrainOptions:
    names: tuple[str, ...]
    selector: Selector | None
    policy_for: Callable[[tuple[str, ...]], Policy]  # from the names of the nodes
    timeout: float  # 0: for as long as there is progress


class DrainCommand:
    def __init__(self, options: Options, drain: DrainOptions) -> None:
        self._options, self._drain = options, drain
        self._status, self._lifecycle = StatusLine(), Lifecycle()
        self._has_failed = False
        self._source, self._schedulers = Source(options, self._status), read_schedulers(options.scheduler_file)

    def run(self) -> int:
        self._lifecycle.catch_signals(signal.SIGHUP)  # a laptop's terminal may be closed
        try:
            report = self._rehearse_only() if self._options.dry_run else self._drain_live()
        except Interrupted:
            report = None
        finally:
            self._status()
        if report is None:
            print("Nothing was changed.", file=sys.stderr)
            return 1
        write_report(report, self._options.output)
        return 0 if report.drained and all(node.empty for node in report.drained) and not self._has_failed else 1

    def _rehearse_only(self) -> Report:
        snapshot = self._source.read(self._drain.policy_for(()))
        return self._rehearse(snapshot, self._drain.policy_for(self._chosen(snapshot)))

    def _drain_live(self) -> Report | None:
        from descheduler.service.drain.rounds import Rounds
        from descheduler.service.rights import permitted

        reading = self._source.read_live(self._drain.policy_for(()))
        nodes = self._chosen(reading.builder.snapshot)
        policy = permitted(self._source.client, self._drain.policy_for(nodes), self._options)
        rehearsal = self._rehearse(reading.builder.snapshot, policy)
        self._status()
        if not self._is_agreed(rehearsal, nodes):
            return None
        with self._lifecycle.acting(), self._lifecycle.supervisor.watching():
            self._cordon(nodes, reading.builder.snapshot)
            config = RunConfig(
                policy=policy,
                schedulers=self._schedulers,
                stays_awake=True,
                replan=False,
                only_nodes=frozenset(nodes),
                deadline=deadline_of(self._drain.timeout, policy, self._source.clock.steady_now()),
            )
            rounds = Rounds(
                self._source,
                reading,
                config,
                options=self._options,
                supervisor=self._lifecycle.supervisor,
                is_interrupted=lambda: self._lifecycle.signalled,
            )
            report, self._has_failed = rounds.run()
        return report

    def _chosen(self, snapshot: Snapshot) -> tuple[str, ...]:
        if selector := self._drain.selector:
            names = sorted(name for name, node in snapshot.nodes.items() if selector.matches(node.labels))
            if not names:
                raise InputError("no node matches the selector")
            return tuple(names)
        for name in self._drain.names:
            if name not in snapshot.nodes:
                similar = closest(name, snapshot.nodes)
                raise InputError(f"there is no node {name!r}" + (f"; did you mean {similar}?" if similar else ""))
        return tuple(dict.fromkeys(self._drain.names))

    def _rehearse(self, snapshot: Snapshot, policy: Policy) -> Report:
        self._status("planning")
        strategy = strategy_of(policy).as_of(time_of(snapshot))
        cordoned = [name for name in strategy.nodes if snapshot.nodes[name].cordoned]
        cluster, plan, staying = rehearse(snapshot, policy, self._schedulers, time_of(snapshot))
        if plan.failures:
            raise ClusterError("; ".join(plan.failures))
        report = Reporter(plan, cluster.snapshot, policy, self._source.name).report()
        report.drained = drained_nodes(cluster, strategy, staying, cordoned=cordoned)
        return report

    def _is_agreed(self, rehearsal: Report, nodes: tuple[str, ...]) -> bool:
        """With JSON on standard output, the rehearsal goes to standard error, so that there is one document."""
        out = sys.stdout if self._options.output == "table" else sys.stderr
        write_plan(rehearsal, Terminal(out))
        print(file=out, flush=True)
        if not self._options.ask:
            return True
        question = f"Cordon and drain {count(len(nodes), 'node')} in the cluster {plain(rehearsal.cluster)}? [y/N] "
        print(question, end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def _cordon(self, nodes: tuple[str, ...], snapshot: Snapshot) -> None:
        """All of them before any pod moves, so that none moves twice."""
        from descheduler.kube.updates import cordon

        cordoned = {name for name in nodes if snapshot.nodes[name].cordoned}
        for name in nodes:
            if self._lifecycle.signalled:
                return
            try:
                cordon(self._source.client, name)
            except ClusterError as error:
                left = f"still cordoned: {' '.join(sorted(cordoned))}" if cordoned else "no other node is cordoned"
                raise ClusterError(f"{error}\n  no pod was moved; {left}") from None
            cordoned.add(name)
