"""One cycle: read the cluster, plan, and unless it is a dry run, act."""

import gc
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import structlog

from descheduler.errors import ClusterError
from descheduler.execution.memory import Memory
from descheduler.logs import log_eviction
from descheduler.model.pod import EVICTION_IN_PROGRESS, REQUEST_EVICT_ONLY
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.ledger import Ledger
from descheduler.planning.plan import Plan
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.report.output import write_report
from descheduler.report.reporter import Reporter
from descheduler.report.rows import Report
from descheduler.report.terminal import Progress, Terminal, plain
from descheduler.report.text import write_plan
from descheduler.service.lifecycle import Lifecycle
from descheduler.service.source import Source, time_of
from descheduler.simulation.cluster import Cluster
from descheduler.simulation.profile import Schedulers

if TYPE_CHECKING:
    from descheduler.execution.record import Record

log = structlog.get_logger()
BACKGROUND_SECONDS = 600  # for how long an eviction accepted in the background counts without its annotation


class Outcome(NamedTuple):
    plan: Plan
    record: "Record | None"
    failures: list[str]


class Cycles:
    """Holds what one cycle hands to the next."""

    def __init__(self, options: Options, schedulers: Schedulers, lifecycle: Lifecycle) -> None:
        self._options, self._schedulers, self._lifecycle = options, schedulers, lifecycle
        self._progress = Progress()
        self.source = Source(options, self._progress)
        self.leading: Callable[[], bool] = lambda: True
        self.span: Callable[[str], AbstractContextManager[object]] = nullcontext
        self._memory = Memory()
        self._background: dict[str, float] = {}  # uid, and when its eviction was accepted

    def run(self, policy: Policy) -> Outcome:
        try:
            with self.span("cycle"):
                return self._rehearse(policy) if self._options.dry_run else self._perform(policy)
        finally:
            self._progress()

    def _rehearse(self, policy: Policy) -> Outcome:
        with self._timed("read"):
            snapshot = self.source.read(policy)
        plan = self._plan(snapshot, policy, self.source.ledger(self._memory, snapshot))
        for eviction in plan.evictions:
            log_eviction(eviction, "Evicted pod in dry run mode")
        self._publish(Reporter(plan, snapshot, policy, self.source.name).report(), policy)
        return Outcome(plan, None, plan.failures)

    def _perform(self, policy: Policy) -> Outcome:
        from descheduler.execution.executor import Executor, Orders
        from descheduler.execution.record import Announcer, Record
        from descheduler.execution.steering import sweep
        from descheduler.kube.events import Events

        options, client = self._options, self.source.client
        with self._timed("read"):
            reading = self.source.read_live(policy)
        snapshot = reading.builder.snapshot
        sweep(client, snapshot)
        ledger = self.source.ledger(self._memory, snapshot)
        plan = self._plan(snapshot, policy, ledger)
        reporter, record = Reporter(plan, snapshot, policy, self.source.name), Record()
        if options.ask and plan.evictions and not self._confirmed(reporter.report()):
            return Outcome(plan, record, [])
        announcer = Announcer(Events(client), self._memory, policy.settings)
        announcer.limits(plan)
        with self._lifecycle.acting(), self.span("evict"):
            if plan.evictions:
                orders = Orders(
                    policy,
                    self._schedulers,
                    ledger,
                    self._stopping,
                    self._progress,
                    not options.ask,
                    options.background_evictions,
                )
                record = Executor(client, reading, orders, announcer).run(plan.evictions)
            self._background |= {f.pod.uid: time.time() for f in record.flights if f.outcome == "InBackground"}
            failures = plan.failures + record.failures
            self._remember(plan, record, failures)
            self._publish(reporter.report(record), policy)
        return Outcome(plan, record, failures)

    def _plan(self, snapshot: Snapshot, policy: Policy, ledger: Ledger) -> Plan:
        self._progress("planning")
        with self._timed("plan"):
            cluster = Cluster(snapshot)
            if self._options.background_evictions:
                self._count_background(cluster, ledger)
            return Planner(cluster, policy, self._schedulers, time_of(snapshot), ledger).run(time.monotonic)

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        # Both phases make many objects and few cycles, so the collector would only slow them.
        began = time.monotonic()
        gc.disable()
        try:
            with self.span(phase):
                yield
        finally:
            gc.enable()
        log.info("Phase finished", phase=phase, seconds=round(time.monotonic() - began, 3))

    def _stopping(self) -> str:
        return (
            "the process was told to stop"
            if self._lifecycle.signalled
            else ""
            if self.leading()
            else "leadership was lost"
        )

    def _count_background(self, cluster: Cluster, ledger: Ledger) -> None:
        """Evictions that are still under way are not asked for again, and count against every limit."""
        self._background = {uid: at for uid, at in self._background.items() if at > time.time() - BACKGROUND_SECONDS}
        for pod in cluster.pods:
            under_way = EVICTION_IN_PROGRESS in pod.annotations or pod.uid in self._background
            if under_way and REQUEST_EVICT_ONLY in pod.annotations and pod.active:
                ledger.charge(cluster.journal, pod, cluster.workload(pod))

    def _remember(self, plan: Plan, record: "Record", failures: list[str]) -> None:
        from descheduler.kube.updates import update_config_map

        self._memory.last_run = {
            "finishedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "planned": len(plan.evictions),
            "evicted": len(record.flights),
            "outcomes": Counter(str(flight.outcome) for flight in record.flights),
            "heldBack": Counter(str(skip.refusal.code) for skip in plan.skipped + record.dropped),
            "failures": [failure[:500] for failure in failures[:5]],
        }
        if self._options.state:
            try:
                update_config_map(
                    self.source.client, *self._options.state, lambda data: self._memory.stored_over(data, time.time())
                )
            except ClusterError as error:
                record.warnings.append(f"the state ConfigMap cannot be written: {error}")

    def _confirmed(self, report: Report) -> bool:
        self._progress()
        write_plan(report, Terminal(sys.stdout))
        try:
            answer = input(f"\nEvict {len(report.evictions)} pod(s) in the cluster {plain(report.cluster)}? [y/N] ")
        except EOFError:
            answer = ""
        agreed = answer.strip().lower() in ("y", "yes")
        print("" if agreed else "Nothing was evicted.")
        return agreed

    def _publish(self, report: Report, policy: Policy) -> None:
        self._progress()
        if not (
            self._options.output == "table" and sys.stdout.isatty() and sys.stderr.isatty()
        ):  # else the table has them
            for warning in report.warnings:
                if warning not in policy.warnings:
                    log.warning(warning)
        in_background = sum(row.outcome == "InBackground" for row in report.evictions)
        log.info(
            "Number of evictions/requests",
            totalEvicted=len(report.evictions) - in_background,
            evictionRequests=in_background,
        )
        write_report(report, self._options.output)
