"""Moves the pods of the cordoned nodes: plans on the live cluster, carries that out, and plans again for the rest."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.errors import ClusterError
from descheduler.execution.batch import Batch
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.record import MoveResult, Outcome, Record
from descheduler.execution.tries import Tries
from descheduler.kube.reader import Reading
from descheduler.model.answer import Result
from descheduler.model.node import CORDON, tolerates
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.counts import CycleCounts
from descheduler.planning.drains.command import NodeDrain
from descheduler.planning.drains.remaining import still_there, strategy_of, with_flags_as_remedies
from descheduler.planning.drains.step import CAME_BACK, COMMAND, drain_step
from descheduler.planning.drains.waiting import is_settling, recovering_beside, why_waiting_is_useless
from descheduler.planning.plan import Plan, PlannedMove
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.health import STARTING_SECONDS
from descheduler.planning.workloads.operators import has_an_operator
from descheduler.report.drain import drained_nodes
from descheduler.report.reporter import Reporter
from descheduler.report.rows import Report
from descheduler.service.drain.progress import Progress
from descheduler.service.live import LiveCluster
from descheduler.service.source import Source
from descheduler.service.state import SavedState
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload
from descheduler.supervisor import Supervisor

_ASKED_AGAIN = (Result.BUDGET_SPENT, Result.BUDGET_STALE, Result.DENIED)
_POLL_SECONDS, _PAUSE = 0.02, 0.5
_PLANNING_SHARE = 0.2  # of the time, while moves are under way
_CORDON_SECONDS = 15.0  # for the watch to show our cordons
_STATUS_SECONDS = 2.0  # for a budget's status to follow its pods, and an owner to replace one
_STABLE_SECONDS = 60.0  # of readiness, after which a member's next loss is a new one
_LOST_NODE_SECONDS = 10.0  # no kubelet confirms that a pod has stopped
_LONGEST_WAIT = STARTING_SECONDS + 60.0  # without --timeout: for a pod past its grace period, or for any other change


class _Round(NamedTuple):
    cluster: Cluster
    policy: Policy
    plan: Plan
    now: float  # for which it was planned
    seconds: float  # that it took

    @property
    def moves(self) -> list[PlannedMove]:
        """Those that need not wait for another pod to leave."""
        strategy = strategy_of(self.policy).as_of(self.now)
        return [move for move in self.plan.evictions if not strategy.goes_after(self.cluster, move.pod)]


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
    ) -> None:
        self._source, self._config, self._is_interrupted = source, config, is_interrupted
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
        self._progress = Progress(self._live, sys.stderr)
        self._batches: dict[Batch, dict[str, Pod]] = {}  # those that have not ended, and their pods by uid
        self._begun: set[Workload] = set()
        self._unreported: set[str] = set()  # the uids of the pods whose moves have yet to tell how they ended
        self._counts = CycleCounts()  # what has failed stays stopped
        self._results: dict[str, MoveResult] = {}  # by the pod's uid
        self._record = Record()
        self._tries: defaultdict[str, Tries] = defaultdict(Tries)  # by the pod's uid
        self._terminating_since: dict[str, float] = {}
        self._recovering_since: dict[str, float] = {}  # by uid; a pod's own status forgets all but its last flap
        self._progressed_at, self._settling_at = time.monotonic(), 0.0

    def run(self) -> tuple[Report, bool]:
        """Also returns whether anything has failed."""
        self._live.start()
        try:
            self._await_cordons()
            first = current = self._plan()
            reporter = Reporter(first.plan, first.cluster.snapshot, first.policy, self._source.name)
            while not (self._stopping() or self._live.failure):
                self._submit(current)
                if not (self._batches or current.moves or self._is_worth_waiting(current)):
                    break
                self._wait(current)
                current = self._plan()
        finally:
            self._live.stop(self._stopping() or "the drain has ended")
        self._take_in_ended(current.cluster)
        return self._report(reporter, first.plan)

    @property
    def _strategy(self) -> NodeDrain:
        return strategy_of(self._config.policy).as_of(self._source.clock.now())

    def _stopping(self) -> str:
        if self._is_interrupted():
            return "the drain was interrupted"
        deadline = self._config.deadline
        return "the --timeout has passed" if deadline and self._source.clock.steady_now() > deadline.ends_at else ""

    def _await_cordons(self) -> None:
        self._live.await_watches()
        patience = time.monotonic() + _CORDON_SECONDS
        while self._live.uncordoned(self._strategy.nodes) and time.monotonic() < patience and not self._stopping():
            time.sleep(0.02)

    def _plan(self) -> _Round:
        return self._plan_on(self._live.copy())

    def _plan_on(self, snapshot: Snapshot) -> _Round:
        began, cluster, strategy = time.monotonic(), Cluster(snapshot), self._strategy
        nodes = [snapshot.nodes[name] for name in strategy.nodes if name in snapshot.nodes]
        if nodes and all(map(self._config.policy.settings.drains.is_urgent, nodes)):
            self._counts = CycleCounts()  # a pod that stayed would be lost with its node
        cluster.set_paces(self._live.paces)
        for pod in (pod for pod in strategy.all_to_go(cluster) if pod.uid not in self._first_pods):
            # Else the scheduler has bound it just before it saw the cordon.
            if cluster.workload(pod) in self._begun or tolerates(pod.shape.rules.tolerations, CORDON):
                self._tries[pod.uid].given_up = Refusal(Code.WOULD_LOOP, CAME_BACK)
            self._first_pods.add(pod.uid)
        given_up = {uid: tries.given_up for uid, tries in self._tries.items() if tries.given_up is not None}
        step = drain_step(COMMAND, structs.replace(strategy, given_up=given_up))
        now = self._source.clock.now()
        policy = structs.replace(self._config.policy, steps=(step,)).with_rules(unawaited=self._unawaited(cluster, now))
        counts, results = self._new_counts(), self._results.items()
        migrating = {uid for uid, result in results if result.outcome is Outcome.BACKGROUND}
        counts.evicted = {pod.key: pod for pod in strategy.all_to_go(cluster) if pod.uid in migrating and pod.active}
        planner = Planner(cluster, policy, self._config.schedulers, now, counts)
        return _Round(cluster, policy, planner.run(advise=False), now, time.monotonic() - began)

    def _unawaited(self, cluster: Cluster, now: float) -> frozenset[str]:
        for member in (pod for pod in cluster.pods if pod.uid in self._recovering_since and pod.ready):
            if now > (member.changed_at("Ready") or 0) + _STABLE_SECONDS:
                del self._recovering_since[member.uid]
        for pod in {cluster.workload(pod): pod for pod in self._strategy.all_to_go(cluster)}.values():
            for member in recovering_beside(cluster, pod, now):
                self._recovering_since.setdefault(member.uid, member.unready_since)
        return frozenset(uid for uid, since in self._recovering_since.items() if now >= since + STARTING_SECONDS)

    def _new_counts(self) -> CycleCounts:
        counts = CycleCounts(avoided=self._counts.avoided)
        counts.halted, counts.moves_halted = dict(self._counts.halted), self._counts.moves_halted
        return counts

    def _submit(self, current: _Round) -> None:
        """The moves of the workloads that no open batch has. A slow start of one holds up no other.

        Near a deadline, a pod that its workload's batch lacks does not wait for that to end.
        """
        now, workload_of = time.monotonic(), current.cluster.workload
        submitted = [pod for pods in self._batches.values() for pod in pods.values()]
        busy = {workload_of(pod) for pod in submitted if current.cluster.pace(pod).waves}
        taken = self._unreported.union(pod.uid for pod in submitted)
        due = (move for move in current.moves if now >= self._tries[move.pod.uid].next_at)
        if moves := [move for move in due if workload_of(move.pod) not in busy and move.pod.uid not in taken]:
            config, pods = replace(self._config, policy=current.policy), current.cluster.pods
            request = Request(moves=moves, config=config, counts=self._new_counts(), planned_on=pods)
            self._batches[self._live.submit(request)] = {move.pod.uid: move.pod for move in moves}
            self._begun.update(workload_of(move.pod) for move in moves)

    def _wait(self, current: _Round) -> None:
        """Until a batch has ended, or it is time for a new plan."""
        next_plan = time.monotonic() + max(_PAUSE, current.seconds / _PLANNING_SHARE if self._batches else 0)
        while time.monotonic() < next_plan and not (self._stopping() or any(each.ended for each in self._batches)):
            self._progress.show(self._strategy, partial(self._obstacles, current.plan))
            time.sleep(_POLL_SECONDS)
        self._take_in_ended(current.cluster)

    def _obstacles(self, plan: Plan) -> dict[str, str]:
        """By the pod's uid."""
        refused = {move.pod.uid: move.awaits or self._tries[move.pod.uid].problem for move in plan.evictions}
        return refused | {skip.pod.uid: skip.refusal.detail for skip in plan.skipped}

    def _take_in_ended(self, cluster: Cluster) -> None:
        for batch in list(self._batches):
            if not batch.ended:
                self._take_in_refused(batch, cluster, only_passing=True)
                continue
            self._live.wait_for(batch, lambda _: None)
            self._take_in_refused(batch, cluster, only_passing=False)
            del self._batches[batch]
            self._counts.halted |= batch.counts.halted
            self._counts.avoided |= batch.counts.avoided
            self._counts.moves_halted = self._counts.moves_halted or batch.counts.moves_halted
            self._take_in(replace(batch.record, warnings=batch.record.not_cleared_up))
        self._unreported = self._live.moving_pods()
        self._take_in(self._live.take_standing_record())

    def _take_in_refused(self, batch: Batch, cluster: Cluster, *, only_passing: bool) -> None:
        """A pod whose refusal may pass is tried again without waiting for the other workloads of its batch."""
        record, rules, pods = self._live.refusals_so_far(batch), batch.config.rules, self._batches[batch]
        may_pass = {move.pod.uid for move, answer in record.refused if answer.result in _ASKED_AGAIN}
        for skip in () if self._stopping() else record.dropped:
            is_due = not only_passing or skip.pod.uid in may_pass or skip.refusal.code in rules.passing_codes
            if is_due and (pod := pods.pop(skip.pod.uid, None)):
                has_operator = has_an_operator(cluster, pod)
                self._tries[pod.uid].note_end(pod, record, None, rules, time.monotonic(), has_operator=has_operator)

    def _take_in(self, record: Record) -> None:
        """A move that outlasts its batch is reported twice, and the later result counts."""
        for result in record.results:
            self._results[result.pod.uid] = replace(result, reported=None)
            self._progressed_at = time.monotonic()
            if result.expired and not self._config.deadline:  # it has outlasted its batch
                self._counts.halt(result.workload, f"the surge of {result.pod.key} is undone: {result.remark}")
        self._record.add(Record(warnings=record.warnings, errors=record.errors))
        self._record.tainted |= record.tainted

    def _is_worth_waiting(self, current: _Round) -> bool:
        cluster, rules, now = current.cluster, current.policy.rules, current.now
        pods = self._strategy.all_to_go(cluster)
        if any(self._may_yet_stop(cluster, pod) for pod in pods if pod.terminating) or self._live.open_surges():
            return True
        skips = [skip for skip in current.plan.skipped if self._tries[skip.pod.uid].given_up is None]
        may_pass = (not why_waiting_is_useless(cluster, skip.pod, skip.refusal, rules) for skip in skips)
        if self._config.deadline and any(may_pass):
            return True
        is_in_flux = any(pod.released for pod in pods if pod.active)
        if is_in_flux or any(is_settling(cluster, skip.pod, skip.refusal, rules, now) for skip in skips):
            self._settling_at = now
        has_settled = now > self._settling_at + (_STATUS_SECONDS if skips else 0)
        return not has_settled and time.monotonic() < self._progressed_at + _LONGEST_WAIT

    def _may_yet_stop(self, cluster: Cluster, pod: Pod) -> bool:
        node, now = cluster.snapshot.nodes.get(pod.node), self._source.clock.now()
        if self._strategy.skip_wait_after:  # it no longer counts once that has passed
            return True
        if not (node and node.ready):
            return now < self._terminating_since.setdefault(pod.uid, now) + _LOST_NODE_SECONDS
        return self._config.deadline is not None or now < pod.grace_ends + _LONGEST_WAIT

    def _report(self, reporter: Reporter, first_plan: Plan) -> tuple[Report, bool]:
        """The watches have ended, so the verdict comes from a new reading."""
        passing_errors, self._record.errors = self._record.errors, []
        cluster, policy, plan, *_ = self._final_round()
        why = self._stopping() or self._live.failure or "the drain ended before its turn"
        remaining = list(map(with_flags_as_remedies, still_there(cluster, policy, plan, why_not_begun=why)))
        record = replace(self._record, results=list(self._results.values()))
        # A request that failed is no failure of the drain, if a later one has moved the pod.
        (record.errors if remaining or self._live.failure else record.warnings).extend(dict.fromkeys(passing_errors))
        for result in record.results:
            if result.evicted and result.planned.stops_traffic and not result.stopped_traffic:
                record.warnings.append(f"{result.pod.key} was evicted without its traffic being stopped first")
        first_plan.skipped = remaining
        report = reporter.report(record)
        cordoned = [name for name, node in cluster.snapshot.nodes.items() if node.cordoned]
        report.drained = drained_nodes(cluster, strategy_of(policy), remaining, cordoned=cordoned)
        return report, bool(record.failures)

    def _final_round(self) -> _Round:
        try:
            return self._plan_on(self._source.read_live(self._config.policy).builder.snapshot)
        except ClusterError as error:
            self._record.add_error(f"the nodes could not be read once more, so this is how they last looked: {error}")
            return self._plan_on(self._live.copy())
