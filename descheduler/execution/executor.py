"""Works through a plan in waves. Workloads advance independently, and every eviction is checked again first."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.errors import ClusterError, DeschedulerError
from descheduler.execution.flights import Flight, Outcome
from descheduler.execution.groups import EMPTIED, Progress
from descheduler.execution.mirror import Mirror
from descheduler.execution.recheck import CROWDED, helpful_nodes, recheck
from descheduler.execution.record import Announcer, Record
from descheduler.execution.steering import Steering
from descheduler.kube.client import LONGEST_RETRY_AFTER, Client
from descheduler.kube.evictions import Answer, Result, evict
from descheduler.kube.reader import Reading
from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.planning.budgets import budgets_for
from descheduler.planning.disruptions import Drain, Group
from descheduler.planning.ledger import Ledger, Passage
from descheduler.planning.plan import Eviction, Skip
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.planning.refusals import Code, Refusal
from descheduler.simulation.pods import Workload
from descheduler.simulation.profile import Schedulers

MOST_STRANDED = 3  # replacements Pending against the forecast, after which the forecast is not trusted
MOST_TRIES = 4
MOST_ERRORS = 5
_MOST_REPLANS = 3
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 3.0  # for a budget or a workload that this cycle has not drawn on
_SIGHT_SECONDS = 10.0  # for the watch to show an eviction
_TAINT_SECONDS = 0.3  # for the scheduler to see a taint
_PASSING = (Code.PACING, Code.BUDGET, Code.STALE_BUDGET)
_WORTH_REPLANNING = (Code.NO_FIT, Code.NO_BETTER_NODE, Code.WOULD_LOOP, Code.FORECAST)
_ERRORS = (Result.THROTTLED, Result.WEBHOOK_DOWN, Result.FORBIDDEN, Result.REJECTED, Result.UNCERTAIN)


@dataclass
class Orders:
    policy: Policy
    schedulers: Schedulers
    ledger: Ledger
    stopping: Callable[[], str]  # why no more may be evicted, or ""
    progress: Callable[[str], None]
    replan: bool = True  # False once someone has confirmed this very plan
    background: bool = False


@dataclass(eq=False)
class _Task:
    eviction: Eviction
    workload: Workload
    not_before: float = 0
    blocked_at: float | None = None
    tries: int = 0
    steerings: int = 0


class Executor:
    def __init__(self, client: Client, reading: Reading[SnapshotBuilder], orders: Orders, announcer: Announcer) -> None:
        self._client, self._orders, self._announcer = client, orders, announcer
        self._ledger, self._settings = orders.ledger, orders.policy.settings
        self._wave_seconds = self._settings.pacing.wave_timeout.seconds
        self._deadline = time.monotonic() + self._settings.pacing.cycle_timeout.seconds
        self._record = Record()
        self._tasks: list[_Task] = []
        self._active: list[Flight] = []
        self._groups: dict[Group, Progress] = {}
        self._drawn_on: dict[object, float] = {}  # workloads and budgets, and when they last gave up a pod
        self._prepared: tuple[str, ...] = ()  # taints for the move that is about to be made
        self._confirmed = False  # the view of the cluster has been shown to be current
        self._quiet_until = 0.0
        self._misjudged = self._strandings = 0
        self._steering = Steering(client, self._wave_seconds)
        self._mirror = Mirror(client, reading, self._adopt)

    def run(self, evictions: list[Eviction]) -> Record:
        halt = ""
        try:
            for replans_left in range(_MOST_REPLANS, -1, -1):
                self._enqueue(evictions)
                halt = self._work()
                if halt or not (replans_left and self._wants_replan() and (evictions := self._replan())):
                    break
        except DeschedulerError as error:
            halt = f"the cycle was broken off: {error}"
            self._record.failures.append(halt)
        finally:
            self._finish(halt)
        return self._record

    def _enqueue(self, evictions: list[Eviction]) -> None:
        cluster = self._mirror.cluster()
        self._tasks = [_Task(eviction, cluster.workload(eviction.pod)) for eviction in evictions]
        for group, size in Counter(e.group for e in evictions).items():
            if group:
                self._groups[group] = Progress(group, size)
                self._ledger.closed[group.node] = group

    def _work(self) -> str:
        """Returns why it stopped early, if it did."""
        pause = 0.0
        while True:
            self._mirror.pump(pause)
            now = time.monotonic()
            self._follow(now)
            if not (self._tasks or self._outstanding()):
                return ""
            if halt := self._halt(now):
                return halt
            self._orders.progress(f"{len(self._record.flights)} evicted, {len(self._tasks)} to go")
            task = self._next(now)
            pause = 0 if task else 0.05
            if task:
                self._attempt(task)
            elif now > self._quiet_until and not any(flight.binding(now) for flight in self._active):
                self._steering.keep_only(self._taints_needed(), self._orders.stopping)

    def _halt(self, now: float) -> str:
        if now > self._deadline:
            return f"pacing.cycleTimeout ({self._settings.pacing.cycle_timeout}) has passed"
        return self._orders.stopping() or (self._tasks and self._settings.pacing.closed(time.time())) or ""

    def _outstanding(self) -> bool:
        waits_for_ready = self._wants_replan()  # a new plan should not find them all unavailable
        flying = any(flight.open and (waits_for_ready or flight.outcome is None) for flight in self._active)
        return flying or any(not progress.result for progress in self._groups.values())

    def _wants_replan(self) -> bool:
        return bool(self._misjudged) and self._orders.replan and self._settings.placement.check == "Enforce"

    def _next(self, now: float) -> _Task | None:
        unseen = [f for f in self._active if f.awaited and not self._mirror.latest(f.pod).terminating]
        if unseen and now - unseen[0].sent > _SIGHT_SECONDS:
            self._mirror.relist("Pod")
        if unseen or not self._mirror.current or now < self._quiet_until or any(f.binding(now) for f in self._active):
            return None
        suspects = [flight for flight in self._active if flight.suspect]
        doubtful = len(suspects) + self._stranded() >= MOST_STRANDED
        waves = {flight.workload: flight.eviction.wave for flight in reversed(self._active) if flight.open}
        waves |= {flight.workload: 0 for flight in suspects}
        for task in self._tasks:
            wave = task.eviction.wave
            earliest = waves[task.workload] = min(waves.get(task.workload, wave), wave)
            if wave == earliest and task.not_before <= now and not (doubtful and suspects and task.eviction.is_move):
                return task
        return None

    def _attempt(self, task: _Task) -> None:
        mirror, request = self._mirror, task.eviction.disruption
        self._prepared = ()
        group = [t for t in self._tasks if t is not task and request.group and t.eviction.group is request.group]
        pods = [mirror.latest(each.eviction.pod) for each in (task, *group)]
        if pods[0].terminating:
            return self._drop(task, Refusal(Code.CHANGED, "it was deleted, replaced or evicted by someone else"))
        budgets = budgets_for(mirror.cluster(), pods[0])
        if not self._confirmed and not mirror.confirms(pods[0]):
            return self._postpone(task, Refusal(Code.CHANGED, "it has changed since the cluster was read"), [])
        self._confirmed = True
        self._client.throttle("/api/v1")  # before the check, so that nothing waits between that and the eviction
        mirror.refresh_budgets(budgets)
        mirror.pump(0)
        gate = self._gate()
        requests = [
            replace(t.eviction.disruption, pod=mirror.latest(pod)) for t, pod in zip((task, *group), pods, strict=True)
        ]
        late = [f for f in self._active if f.outcome is None and f.replacement is None and f.eviction.expected]
        verdict = recheck(gate, requests[:1] + [r for r in requests[1:] if not r.pod.terminating], late)
        accounts = [task.workload, *((budget.namespace, budget.name) for budget in budgets)]
        if isinstance(verdict, Refusal):
            if verdict.code in _PASSING or verdict is CROWDED:
                return self._postpone(task, verdict, accounts + [each.workload for each in group])
            if verdict.code in _WORTH_REPLANNING:
                self._misjudged += 1 + len(group)
            return self._drop(task, verdict)
        self._prepared = verdict.steer
        if self._steering.keep_only(self._taints_needed(), self._orders.stopping):
            self._quiet_until, task.steerings = time.monotonic() + _TAINT_SECONDS, task.steerings + 1
            if task.steerings > MOST_TRIES:
                self._drop(task, Refusal(Code.FORECAST, "the nodes to steer it away from keep changing"))
        elif mirror.current and not self._halt(time.monotonic()):
            self._send(task, replace(verdict, wave=task.eviction.wave), gate, accounts)
        return None

    def _gate(self) -> Planner:
        cluster, policy, steering = self._mirror.cluster(), self._orders.policy, self._steering
        others = self._mirror.steered - steering.ours.keys() - steering.released
        cluster.steered = cluster.nodes.named(others | steering.held | self._taints_needed())
        return Planner(cluster, policy, self._orders.schedulers, time.time(), self._ledger)

    def _taints_needed(self) -> set[str]:
        nodes = {
            *self._prepared,
            *(n for flight in self._active if flight.outcome is None for n in flight.eviction.steer),
        }
        if self._settings.placement.steer:  # nothing should settle on a node that is half cleared
            nodes.update(
                group.node for group, progress in self._groups.items() if progress.flights and not progress.result
            )
        return nodes

    def _send(self, task: _Task, eviction: Eviction, gate: Planner, accounts: Sequence[object]) -> None:
        pod, step, was_ready = eviction.pod, eviction.step, eviction.pod.ready
        answer = evict(self._client, pod, self._settings.grace_period_seconds, f"{step.profile}/{step.name}")
        now, task.tries, self._prepared = time.monotonic(), task.tries + 1, ()
        background = (
            answer.result == Result.IN_BACKGROUND and self._orders.background and REQUEST_EVICT_ONLY in pod.annotations
        )
        if answer.result in (Result.ACCEPTED, Result.UNCERTAIN) or background:
            self._ledger.charge(gate.scene.cluster.journal, pod, task.workload, step)
        if answer.result != Result.ACCEPTED and not background:
            return self._refused(task, eviction, answer)
        self._tasks.remove(task)
        self._drawn_on |= dict.fromkeys(accounts, now)
        replaced = pod.active and bool(pod.owners) and not background
        awaited = replaced and (was_ready or eviction.is_move)
        flight = Flight(eviction, task.workload, helpful_nodes(gate, eviction), now, awaited)
        flight.outcome = None if awaited else Outcome.BACKGROUND if background else Outcome.REMOVED
        self._record.flights.append(flight)
        if replaced or eviction.group:
            self._active.append(flight)
        if eviction.group:
            self._groups[eviction.group].flights.append(flight)
        if eviction.is_move:
            self._ledger.leave(gate.scene.cluster.journal, task.workload, eviction.node)
        if background:
            self._ledger.halted[task.workload] = "one of its pods is being evicted in the background"
        else:
            self._announcer.evicted(eviction)
        return None

    def _refused(self, task: _Task, eviction: Eviction, answer: Answer) -> None:
        now, pause = time.monotonic(), answer.retry_after
        if pause is not None and answer.result == Result.THROTTLED:  # that concerns every request
            self._quiet_until = now + pause
        if pause is not None and pause <= LONGEST_RETRY_AFTER and task.tries < MOST_TRIES:
            task.not_before = now + pause
            return
        self._record.refused.append((eviction, answer))
        self._announcer.refused(eviction, answer)
        self._drop(task, Refusal(Code.REFUSED, f"{answer.result}: {answer.message}"))
        if answer.result in (Result.UNCERTAIN, Result.IN_BACKGROUND):
            self._ledger.halted[task.workload] = f"the eviction of {eviction.pod.key} may still take effect"
        if answer.result in _ERRORS:
            self._record.failures.append(f"evicting {eviction.pod.key} failed: {answer.message}")
            if len(self._record.failures) >= MOST_ERRORS or answer.result == Result.THROTTLED:
                raise ClusterError("the API server keeps failing evictions")

    def _postpone(self, task: _Task, refusal: Refusal, accounts: Sequence[object]) -> None:
        """Waits for what this cycle has taken to come back, and a moment for anything else."""
        now = time.monotonic()
        task.blocked_at = task.blocked_at or now
        ours = max(
            (self._drawn_on[account] + self._wave_seconds for account in accounts if account in self._drawn_on),
            default=0,
        )
        if refusal is not CROWDED and now > max(ours, task.blocked_at + _PATIENCE_SECONDS):
            self._drop(task, refusal)
        task.not_before = now + _POLL_SECONDS

    def _drop(self, task: _Task, refusal: Refusal) -> None:
        if task not in self._tasks:
            return
        self._tasks.remove(task)
        request = task.eviction.disruption
        self._record.dropped.append(Skip(request.pod, request.step, refusal))
        if request.group and task.eviction.pod.terminating and refusal.code == Code.CHANGED:
            self._groups[request.group].size -= 1  # it has left the node anyway
        elif request.group:
            self._break(request.group, f"{request.pod.key} stays")

    def _drop_where(self, test: Callable[[_Task], object], refusal: Refusal) -> None:
        for task in list(filter(test, self._tasks)):
            self._drop(task, refusal)

    def _break(self, group: Group, why: str) -> None:
        if not self._groups[group].broken:
            self._groups[group].broken = True
            refusal = Refusal(Code.INCOMPLETE, f"its group of moves was stopped, since {why}")
            self._drop_where(lambda task: task.eviction.group is group, refusal)

    def _adopt(self, pod: Pod) -> None:
        if flight := next((flight for flight in self._active if flight.claims(pod)), None):
            flight.replacement = pod
            self._ledger.replacements.add(pod.key)

    def _stranded(self) -> int:
        return self._strandings

    def _follow(self, now: float) -> None:
        for flight in list(self._active):
            if flight.advance(self._mirror, now, self._wave_seconds):
                self._landed(flight)
            if flight.awaited and not (flight.open or flight.ready):
                late = Refusal(
                    Code.DEFERRED,
                    f"the replacement of {flight.pod.key} is not Ready; the rest waits for the next cycle",
                )
                self._defer(flight, late)
            if not flight.open and (flight.awaited or flight.replacement or flight.overdue):
                self._active.remove(flight)
        self._conclude(final=False)

    def _defer(self, flight: Flight, refusal: Refusal) -> None:
        self._drop_where(
            lambda task: task.workload == flight.workload and task.eviction.wave > flight.eviction.wave, refusal
        )

    def _landed(self, flight: Flight) -> None:
        ledger, eviction, journal = self._ledger, flight.eviction, self._mirror.cluster().journal
        if flight.landed and eviction.is_move and flight.landed != eviction.node:
            ledger.land(journal, flight.workload, Passage(flight.pod, eviction.node, flight.landed))
        if not (why := self._announcer.landed(flight)):
            return
        self._record.warnings.append(why)
        if eviction.expected:  # without a forecast nothing has gone against one, and the plan goes on
            ledger.halted[flight.workload] = why
            self._drop_where(lambda task: task.workload == flight.workload, Refusal(Code.BACKOFF, why))
        if eviction.group:
            self._break(eviction.group, why)
        if flight.outcome == Outcome.PENDING:
            self._strandings += 1
        if self._stranded() >= MOST_STRANDED and not ledger.moves_halted:
            ledger.moves_halted = (
                f"{MOST_STRANDED} replacements stayed Pending against the forecast, so this cycle moves no more"
            )
            self._record.warnings.append(ledger.moves_halted)

    def _conclude(self, *, final: bool) -> None:
        for group, progress in self._groups.items():
            if progress.result:
                continue
            for flight in progress.flights:
                flight.overdue = time.monotonic() - flight.sent > self._wave_seconds
            progress.result = self._record.groups[group] = progress.conclude(self._mirror, final=final)
            if (
                progress.result == EMPTIED
                and isinstance(group, Drain)
                and group.hold
                and self._settings.placement.steer
            ):
                self._steering.hold(group.node, group.hold)

    def _replan(self) -> list[Eviction]:
        """Stands in for the moves that were dropped, and never adds to their number."""
        orders, room, self._misjudged = self._orders, self._misjudged, 0
        self._mirror.reload_budgets()
        self._ledger.closed = {g.node: g for g, progress in self._groups.items() if progress.flights}
        cluster = self._mirror.cluster(fresh=True)
        with cluster.journal.trial():
            evictions = Planner(cluster, orders.policy, orders.schedulers, time.time(), self._ledger).run().evictions
        refused = {eviction.pod for eviction, _ in self._record.refused}
        cut = {e.group for i, e in enumerate(evictions) if i >= room or e.pod in refused} - {None}
        return [e for e in evictions[:room] if e.group not in cut and e.pod not in refused]

    def _finish(self, halt: str) -> None:
        try:
            if self._tasks and halt:
                self._record.warnings.append(f"{len(self._tasks)} eviction(s) wait for the next cycle: {halt}")
            self._drop_where(bool, Refusal(Code.DEFERRED, halt or "the cycle ended"))
            self._conclude(final=True)
        except ClusterError as error:
            self._record.failures.append(str(error))
        finally:
            self._steering.close()
            self._mirror.close()
        for flight in self._record.flights:
            flight.outcome = flight.outcome or Outcome.UNKNOWN
