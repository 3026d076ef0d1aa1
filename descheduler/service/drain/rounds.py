"""Moves the pods of the cordoned nodes: plans on the live cluster, carries that out, and plans again for the rest."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.errors import ClusterError
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.record import MoveResult, Record
from descheduler.execution.tries import Tries
from descheduler.kube.reader import Reading
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.counts import CycleCounts
from descheduler.planning.drains.remaining import still_there, strategy_of, with_flags_as_remedies
from descheduler.planning.drains.step import COMMAND, drain_step
from descheduler.planning.drains.waiting import is_settling, why_waiting_is_useless
from descheduler.planning.plan import Plan
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.report.drain import drained_nodes
from descheduler.report.reporter import Reporter
from descheduler.report.rows import Report
from descheduler.service.drain.progress import Progress
from descheduler.service.live import LiveCluster
from descheduler.service.source import Source
from descheduler.service.state import SavedState
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.supervisor import Supervisor

_PAUSE = 0.5
_CORDON_SECONDS = 15.0  # for the watch to show our cordons
_LOST_NODE_SECONDS = 10.0  # no kubelet confirms that a pod has stopped
_STOP_SECONDS = 600.0  # without --timeout, for a pod to stop
_CAME_BACK = Refusal(Code.WOULD_LOOP, "it tolerates the cordon, and has come to the node during the drain")


class _Round(NamedTuple):
    cluster: Cluster
    policy: Policy
    plan: Plan


class Rounds:
    def __init__(
        self,
        source: Source,
        reading: Reading[SnapshotBuilder],
        config: RunConfig,
        *,
        options: Options,
        supervisor: Supervisor,
        is_interrupted: Callable[[], bool],
        deadline: float,
        skip_wait_after: float,
    ) -> None:
        self._source, self._config, self._strategy = source, config, strategy_of(config.policy)
        self._is_interrupted, self._deadline, self._skip_wait_after = is_interrupted, deadline, skip_wait_after
        self._first_pods = {pod.uid for pod in reading.builder.snapshot.pods}
        self._live = LiveCluster(
            source.client,
            reading,
            config,
            SavedState(options, source),
            supervisor=supervisor,
            webhook=None,
            stopping=self._stopping,
            count=lambda _: None,
            has_stated_version=True,
        )
        self._progress = Progress(self._live, self._strategy, sys.stderr)
        self._counts = CycleCounts()  # of the latest batch: what has failed stays stopped
        self._results: dict[str, MoveResult] = {}  # by the pod's uid
        self._record = Record()
        self._tries: defaultdict[str, Tries] = defaultdict(Tries)  # by the pod's uid
        self._terminating_since: dict[str, float] = {}
        self._progressed_at = time.monotonic()

    def run(self) -> tuple[Report, bool]:
        """Also returns whether anything has failed."""
        self._live.start()
        try:
            self._await_cordons()
            first = current = self._plan()
            reporter = Reporter(first.plan, first.cluster.snapshot, first.policy, self._source.name)
            while not (self._stopping() or self._live.failure):
                if current.plan.evictions:
                    self._carry_out(current)
                elif self._is_worth_waiting(current):
                    time.sleep(_PAUSE)
                else:
                    break
                self._take_in(self._live.take_standing_record())
                self._progress.show()
                current = self._plan()
        finally:
            self._live.stop(self._stopping() or "the drain has ended")
        self._take_in(self._live.take_standing_record())
        return self._report(reporter, first.plan)

    def _stopping(self) -> str:
        if self._is_interrupted():
            return "the drain was interrupted"
        return "the --timeout has passed" if time.monotonic() > self._deadline else ""

    def _await_cordons(self) -> None:
        self._live.await_watches()
        patience = time.monotonic() + _CORDON_SECONDS
        while self._live.uncordoned(self._strategy.nodes) and time.monotonic() < patience and not self._stopping():
            time.sleep(0.02)

    def _plan(self) -> _Round:
        return self._plan_on(self._live.copy())

    def _plan_on(self, snapshot: Snapshot) -> _Round:
        cluster = Cluster(snapshot)
        for pod in (pod for node in self._strategy.nodes for pod in self._strategy.pods_to_go(cluster, node)):
            if pod.uid not in self._first_pods and cluster.nodes.open_to(pod.shape.rules)[cluster.home(pod)]:
                self._tries[pod.uid].given_up = _CAME_BACK
        given_up = {uid: tries.given_up for uid, tries in self._tries.items() if tries.given_up is not None}
        step = drain_step(COMMAND, structs.replace(self._strategy, given_up=given_up))
        policy = structs.replace(self._config.policy, steps=(step,))
        planner = Planner(cluster, policy, self._config.schedulers, self._source.clock.now(), self._new_counts())
        return _Round(cluster, policy, planner.run(advise=False))

    def _new_counts(self) -> CycleCounts:
        counts = CycleCounts(avoided=self._counts.avoided)
        counts.halted, counts.moves_halted = dict(self._counts.halted), self._counts.moves_halted
        return counts

    def _carry_out(self, current: _Round) -> None:
        self._counts, config = self._new_counts(), replace(self._config, policy=current.policy)
        pods, now = current.cluster.pods, time.monotonic()
        moves = [move for move in current.plan.evictions if now >= self._tries[move.pod.uid].next_at]
        batch = self._live.submit(Request(moves=moves, config=config, counts=self._counts, planned_on=pods))
        self._live.wait_for(batch, lambda _: self._progress.show())
        for skip in () if self._stopping() else batch.record.dropped:
            self._tries[skip.pod.uid].note_end(skip.pod, batch.record, None, config.rules, time.monotonic())
        self._take_in(replace(batch.record, warnings=batch.record.not_cleared_up))
        if not batch.record.results:
            time.sleep(_PAUSE)

    def _take_in(self, record: Record) -> None:
        """A move that outlasts its batch is reported twice, and the later result counts."""
        for result in record.results:
            self._results[result.pod.uid] = replace(result, reported=None)
            self._progressed_at = time.monotonic()
        self._record.add(Record(warnings=record.warnings, errors=record.errors))
        self._record.tainted |= record.tainted

    def _is_worth_waiting(self, current: _Round) -> bool:
        cluster, rules, now = current.cluster, current.policy.rules, time.monotonic()
        pods = [pod for node in self._strategy.nodes for pod in self._strategy.pods_to_go(cluster, node)]
        has_timeout = self._deadline < float("inf")
        for pod in (pod for pod in pods if pod.terminating):
            waited = now - self._terminating_since.setdefault(pod.uid, now)
            if waited < self._patience_with(is_node_ready=cluster.snapshot.nodes[pod.node].ready):
                return True
            if self._skip_wait_after:
                self._strategy = structs.replace(self._strategy, not_awaited=self._strategy.not_awaited | {pod.uid})
        skips = [skip for skip in current.plan.skipped if self._tries[skip.pod.uid].given_up is None]
        may_pass = (not why_waiting_is_useless(cluster, skip.pod, skip.refusal, rules) for skip in skips)
        if self._live.open_surges() or (has_timeout and any(may_pass)):
            return True
        is_recent = now < self._progressed_at + self._config.wave_seconds
        is_in_flux = any(pod.released for pod in pods if pod.active)
        return is_recent and (
            is_in_flux
            or any(is_settling(cluster, skip.pod, skip.refusal, rules, self._source.clock.now()) for skip in skips)
        )

    def _patience_with(self, *, is_node_ready: bool) -> float:
        """For a terminating pod."""
        if self._skip_wait_after:
            return self._skip_wait_after
        if not is_node_ready:
            return _LOST_NODE_SECONDS
        return _STOP_SECONDS if self._deadline == float("inf") else float("inf")

    def _report(self, reporter: Reporter, first_plan: Plan) -> tuple[Report, bool]:
        """The watches have ended, so the verdict comes from a new reading."""
        cluster, policy, plan = self._final_round()
        why = self._stopping() or self._live.failure or "the drain ended before its turn"
        remaining = list(map(with_flags_as_remedies, still_there(cluster, policy, plan, why_not_begun=why)))
        record = replace(self._record, results=list(self._results.values()))
        for result in record.results:
            if result.evicted and result.planned.stops_traffic and not result.stopped_traffic:
                record.warnings.append(f"{result.pod.key} was evicted without its traffic being stopped first")
        first_plan.skipped = remaining
        report = reporter.report(record)
        cordoned = [name for name, node in cluster.snapshot.nodes.items() if node.cordoned]
        report.drained = drained_nodes(cluster, self._strategy, remaining, cordoned=cordoned)
        return report, bool(record.failures)

    def _final_round(self) -> _Round:
        try:
            return self._plan_on(self._source.read_live(self._config.policy).builder.snapshot)
        except ClusterError as error:
            self._record.add_error(f"the nodes could not be read once more, so this is how they last looked: {error}")
            return self._plan_on(self._live.copy())
