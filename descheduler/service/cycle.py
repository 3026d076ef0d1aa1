"""One cycle: read the cluster, plan, and unless it is a dry run, hand the plan to the executor and wait for it."""

import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import structlog
from msgspec.structs import replace

from descheduler.errors import ClusterError, DeschedulerError
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.moves.verdicts import fails_after_success
from descheduler.execution.record import Outcome, Record
from descheduler.logs import log_eviction, log_progress
from descheduler.model.duration import Duration, format_time
from descheduler.model.owners import DEPLOYMENT, READABLE_KINDS, REPLICA_SET
from descheduler.model.pod import EVICTION_IN_PROGRESS, REQUEST_EVICT_ONLY
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.config.settings import Pacing, Settings
from descheduler.planning.counts import CycleCounts
from descheduler.planning.disruptions import mends_hard_rule
from descheduler.planning.plan import Plan
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.request_rules import Priority
from descheduler.report.reporter import Reporter
from descheduler.report.terminal import StatusLine
from descheduler.service.allocator import release_freed_memory
from descheduler.service.collector import collector_paused
from descheduler.service.console import confirm, publish
from descheduler.service.lifecycle import Lifecycle
from descheduler.service.source import Source, time_of
from descheduler.service.state import SavedState
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload
from descheduler.simulation.scheduler.profile import Schedulers

if TYPE_CHECKING:
    from descheduler.decoding.builder import SnapshotBuilder
    from descheduler.execution.commands import Announcing
    from descheduler.execution.io.effects import Webhook
    from descheduler.kube.reader import Reading
    from descheduler.service.live import LiveCluster

log = structlog.get_logger()
BACKGROUND_SECONDS = 600  # for how long an eviction accepted in the background counts without its annotation
_PROGRESS_SECONDS = 10
_CANNOT_REMEMBER = "until it can, no run sees that a load lasts, and no node is relieved"
_CLEAN_UP_WAIT = Duration("10s")  # for a surge that can be neither undone nor finished


class CycleResult(NamedTuple):
    """What one cycle came to."""

    plan: Plan
    record: Record | None  # None for a dry run
    failures: list[str]
    nodes: frozenset[str] = frozenset()


class Cycles:
    """Holds what one cycle hands to the next. A periodic process runs each cycle on a thread of its own."""

    def __init__(self, options: Options, schedulers: Schedulers, lifecycle: Lifecycle) -> None:
        self._options, self._schedulers, self._lifecycle = options, schedulers, lifecycle
        self._status = StatusLine()
        self.source = Source(options, self._status)
        self._now = self.source.clock.now
        self.state = SavedState(options, self.source)
        self.leading: Callable[[], bool] = lambda: True
        self.span: Callable[[str], AbstractContextManager[object]] = nullcontext
        self.count: Callable[[Announcing], None] = lambda _: None
        self.webhook: Webhook | None = None
        self.live: LiveCluster | None = None  # of a periodic process
        self.planning = threading.Lock()  # held from a cycle's start until its plan is submitted
        self._tick_counts = CycleCounts()  # of all cycles since the clock last started one
        self._background: dict[str, float] = {}  # uid, and until when its eviction counts
        self._logged_at = 0.0
        self._unmeasured = ""  # why the last plan lacked readings

    def run(self, policy: Policy, *, change: str = "") -> CycleResult:
        """`change` is what calls for the cycle, if the clock does not."""
        try:
            with self.span("cycle"):
                return self._dry_run(policy) if self._options.dry_run else self._live_run(policy, change)
        finally:
            self._status()

    def wake(self, policy: Policy) -> "LiveCluster":
        """For a periodic process: reads the cluster, and from then on watches it and clears up in it."""
        if self.live is None:
            reading = self._read(policy)
            self.live = self._new_live_cluster(reading, self._config(policy))
            self.live.start()
            self.live.await_watches()
        return self.live

    def record_between_cycles(self) -> None:
        """Logs and keeps what the executor has done outside any cycle."""
        record = self.live.take_standing_record() if self.live else Record()
        for warning in record.warnings + record.errors:
            log.warning(warning)
        began = min([self._now(), *(each.began for each in record.results), *(each.began for each in record.holds)])
        if self.state.add_to_history(record, started_at=began) and (problem := self.state.write()):
            log.warning(problem)

    def clean_up(self) -> list[str]:
        """Ends every surge, lifts every gate and removes every taint of ours. Returns what it did."""
        from descheduler.execution.cleanup import disbelieved_marks, has_leftovers

        policy = Policy(Settings(pacing=Pacing(wave_timeout=_CLEAN_UP_WAIT, min_ready_seconds=0)), ())
        reading, config = self._read(policy), self._config(policy, clean_up=True)
        left, record = list(disbelieved_marks(reading.builder.snapshot, config)), Record()
        if has_leftovers(reading.builder.snapshot, config, self._now()):
            record = self._carry_out_alone(Request(moves=[], config=config, counts=CycleCounts()), reading)
        ended = [each for each in record.results if not each.still_surging]
        done = [f"{'finish' if each.evicted else 'undo'} the surge of {each.pod.key}" for each in ended]
        left += [f"the surge of {each.pod.key}: {each.remark}" for each in record.undone if each.still_surging]
        if left := left + record.errors + record.not_cleared_up:
            raise ClusterError("\n  ".join(["not everything could be cleared up:", *left[:20]]))
        return sorted(set(record.cleared_up)) + sorted(done)

    def _dry_run(self, policy: Policy) -> CycleResult:
        with self.planning, collector_paused():
            with self._timed("read"):
                is_watched = self._options.periodic and not self._options.snapshot_file
                snapshot = self._watched_snapshot(policy) if is_watched else self.source.read(policy)
            release_freed_memory(pods=len(snapshot.pods))
            plan = self._plan(snapshot, policy, self.state.new_counts(snapshot))
            release_freed_memory(pods=len(snapshot.pods), with_cycles=True)  # the simulation has many
            for eviction in plan.evictions:
                log_eviction(eviction, "Evicted pod in dry run mode")
            self._status()
            publish(Reporter(plan, snapshot, policy, self.source.name).report(), policy, self._options.output)
        return CycleResult(plan, None, plan.failures, frozenset(snapshot.nodes))

    def _live_run(self, policy: Policy, change: str) -> CycleResult:
        started_at, reading = self._now(), None
        with ExitStack() as stack:
            with self.planning:
                try:
                    with self._timed("read"):
                        reading = None if self._options.periodic else self._read(policy)
                        snapshot = reading.builder.snapshot if reading else self._watched_snapshot(policy)
                    request, plan = self._request(snapshot, policy, change)
                except DeschedulerError as error:
                    self.state.record_failed_start(error, started_at=started_at)
                    raise
                reporter = Reporter(plan, snapshot, request.config.policy, self.source.name)
                nodes = frozenset(snapshot.nodes)
                self._status()
                if self._options.ask and plan.evictions and not confirm(reporter.report()):
                    return CycleResult(plan, Record(), [], nodes)
                self.state.note_load(snapshot, plan)
                stack.enter_context(self._lifecycle.acting())
                stack.enter_context(self.span("evict"))
                finish = self._submit(request, plan, reading)
            record = finish()
            in_background = (result for result in record.evictions if result.outcome == Outcome.BACKGROUND)
            self._background |= {result.pod.uid: time.monotonic() + BACKGROUND_SECONDS for result in in_background}
            failures = plan.failures + record.failures
            try:
                self.state.add_to_history(record, started_at=started_at)
                self.state.note_cycle(plan, record, failures)
                if problem := self.state.write():
                    forgets = plan.high and not self._options.periodic
                    record.warnings += [problem, *([_CANNOT_REMEMBER] if forgets else ())]
            finally:
                self._status()
                publish(reporter.report(record), policy, self._options.output)
        return CycleResult(plan, record, failures, nodes)

    def _request(self, snapshot: Snapshot, policy: Policy, change: str) -> tuple[Request, Plan]:
        from descheduler.execution.cleanup import disbelieved_marks

        counts = self.state.new_counts(snapshot, is_dry_run=self._options.ask)  # whoever is asked judges the plan
        if not change:
            self._tick_counts = CycleCounts()
        counts.share_limits_with(self._tick_counts)
        config = self._config(self._with_guard_warning(self._with_usable_landings(policy)))
        snapshot.warnings += [*disbelieved_marks(snapshot, config), *(self.live.open_surges() if self.live else ())]
        plan = self._plan(_without_expired_taints(snapshot, self._now()), config.policy, counts)
        if any(mends_hard_rule(move.disruption) for move in plan.evictions):
            config = dataclasses.replace(config, policy=config.policy.with_rules(priority=Priority.HARD_RULE))
        request = Request(
            moves=plan.evictions,
            config=config,
            counts=counts,
            held_back=plan.skipped,
            planned_on=snapshot.pods if self.live else [],
            supersedes=True,
        )
        return request, plan

    def _submit(self, request: Request, plan: Plan, reading: "Reading[SnapshotBuilder] | None") -> Callable[[], Record]:
        """Returns a function that waits for the record."""
        from descheduler.execution.cleanup import has_leftovers

        settings, live = request.config.policy.settings, self.live
        if live is None:
            assert reading is not None
            snapshot, state = reading.builder.snapshot, self.state.store.state
            watched = (pod for pod in snapshot.pods if pod.uid in state.succeeded) if state.succeeded else ()
            has_failed = any(
                fails_after_success(snapshot, pod, self._now(), may_recover=state.succeeded[pod.uid].may_recover)
                for pod in watched
            )
            has_inherited = state.starting or state.down or state.unreplaced or has_failed
            has_limit_events = settings.eviction_failure_event_notification and plan.skipped
            if (
                request.moves
                or has_inherited
                or has_limit_events
                or has_leftovers(snapshot, request.config, self._now())
            ):
                return partial(self._carry_out_alone, request, reading, plan)
            return Record
        live.recorder.limits(plan, settings)
        batch = live.submit(request)

        def finish() -> Record:
            live.wait_for(batch, self._show)
            return batch.record

        return finish

    def _carry_out_alone(
        self, request: Request, reading: "Reading[SnapshotBuilder]", plan: Plan | None = None
    ) -> Record:
        """The executor of a process that does not stay awake ends with its one request."""
        live = self._new_live_cluster(reading, request.config)
        if plan:
            live.recorder.limits(plan, request.config.policy.settings)
        batch = live.submit(request)
        live.start()
        live.wait_for(batch, self._show)
        live.join()
        return batch.record

    def _new_live_cluster(self, reading: "Reading[SnapshotBuilder]", config: RunConfig) -> "LiveCluster":
        from descheduler.service.live import LiveCluster

        self._logged_at = time.monotonic()
        return LiveCluster(
            self.source.client,
            reading,
            config,
            self.state,
            supervisor=self._lifecycle.supervisor,
            webhook=self.webhook,
            stopping=self._stopping,
            count=self.count,
            has_stated_version=bool(self._options.kubernetes_version),
        )

    def _config(self, policy: Policy, *, clean_up: bool = False) -> RunConfig:
        options = self._options
        return RunConfig(
            policy=policy,
            schedulers=self._schedulers,
            stays_awake=options.periodic,
            dry_run=options.dry_run and not clean_up,
            replan=not options.ask,
            background=options.background_evictions,
            namespace=options.namespace or "",
            clean_up=clean_up,
            own_pod=options.own_pod,
        )

    def _read(self, policy: Policy) -> "Reading[SnapshotBuilder]":
        self.state.read()  # it says which owners are needed; the cycle's own reading reports what goes wrong
        return self.source.read_live(policy, extra_kinds=self._absent_owners)

    def _watched_snapshot(self, policy: Policy) -> Snapshot:
        if self.live:
            self.live.refresh(policy, self._absent_owners)
        return self.wake(policy).copy()

    def _absent_owners(self, snapshot: Snapshot) -> set[str]:
        """Owners are read for the kinds that pods name, and a workload that we took down may have no pod to do so."""
        with self.state.lock:
            kinds = {Workload.parse(name).kind for name in self.state.store.state.down}
        if DEPLOYMENT.kind in kinds:
            kinds.add(REPLICA_SET.kind)
        return kinds.intersection(READABLE_KINDS)

    def _show(self, summary: str) -> None:
        if sys.stderr.isatty():
            self._status(summary)
        elif time.monotonic() > self._logged_at + _PROGRESS_SECONDS:
            self._logged_at = time.monotonic()
            log_progress(summary)

    def _with_usable_landings(self, policy: Policy) -> Policy:
        from descheduler.kube.permissions import Feature
        from descheduler.service.rights import without

        if not policy.settings.placement.direct:
            return policy
        if self.webhook is None:
            why = "since its webhook needs --secure-port and --tls-cert-file"
            return without(policy, Feature.DIRECT, why=why)
        if (until := self.state.store.state.no_direct_until) > self._now():
            return without(
                policy, Feature.DIRECT, why=f"until {format_time(until)}, since a gate or a nomination failed"
            )
        return policy

    def _with_guard_warning(self, policy: Policy) -> Policy:
        if policy.settings.drains.guard and not self._options.periodic:
            return policy.with_warning("drains.guard is off, since it needs a process that keeps running")
        if policy.settings.drains.guard and self.webhook is None:
            why = "since its webhook needs --secure-port and --tls-cert-file"
            return policy.with_warning(f"drains.guard holds no eviction, {why}")
        return policy

    def _plan(self, snapshot: Snapshot, policy: Policy, counts: CycleCounts) -> Plan:
        self._status("planning")
        with self._timed("plan"):
            cluster = Cluster(snapshot)
            with self.state.lock:  # the executor may be counting against the same limits
                if self._options.background_evictions:
                    self._count_background(cluster, counts)
                own_counts = counts.fork()
            plan = Planner(cluster, policy, self._schedulers, time_of(snapshot), own_counts).run(time.monotonic)
        self._logged_at = time.monotonic()
        self._say_once(plan)
        return plan

    def _say_once(self, plan: Plan) -> None:
        """A process that keeps running tells of missing readings when that begins, and not in every cycle."""
        cause = plan.unmeasured.partition(":")[0]
        if cause and cause == self._unmeasured:
            (plan.notes if plan.unmeasured in plan.notes else plan.warnings).remove(plan.unmeasured)
        self._unmeasured = cause

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        began = time.monotonic()
        with collector_paused(), self.span(phase):
            yield
        log.info("Phase finished", phase=phase, seconds=round(time.monotonic() - began, 3))

    def _stopping(self) -> str:
        if self._lifecycle.signalled:
            return "the process was told to stop"
        return "" if self.leading() else "leadership was lost"

    def _count_background(self, cluster: Cluster, counts: CycleCounts) -> None:
        """Evictions that are still under way are not asked for again, and count against every limit."""
        self._background = {uid: until for uid, until in self._background.items() if until > time.monotonic()}
        for pod in cluster.pods:
            under_way = EVICTION_IN_PROGRESS in pod.annotations or pod.uid in self._background
            if under_way and REQUEST_EVICT_ONLY in pod.annotations and pod.active:
                counts.charge(cluster.journal, pod, cluster.workload(pod))


def _without_expired_taints(snapshot: Snapshot, now: float) -> Snapshot:
    """The executor removes those before it starts a move."""
    expired = (node for node in snapshot.nodes.values() if node.steered_until is not None and node.steered_until <= now)
    return replace(snapshot, nodes=snapshot.nodes | {node.name: replace(node, steered_until=None) for node in expired})
