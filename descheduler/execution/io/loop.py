"""Runs the executor on a thread of its own, feeds it with events and the time, and has its commands carried out."""

import gc
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial

import structlog

from descheduler.errors import ClusterError
from descheduler.execution import commands, events
from descheduler.execution.executor import Executor
from descheduler.execution.io.effects import Effects
from descheduler.execution.io.informers import Informer
from descheduler.execution.io.writers import Writers
from descheduler.kube.reader import ESSENTIAL
from descheduler.planning.kinds import ASSUMPTIONS
from descheduler.supervisor import IO_SECONDS, WORK_SECONDS, Supervisor

log = structlog.get_logger()
BLIND_SECONDS = 45.0  # how long an API server may take to come back, before the open batches are given up
ANNOUNCEMENTS, _GATES = "announcements", "gates"
_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 0.25
_NEXT_CALL_SECONDS, _LONGEST_WAIT_FOR_CALLS = 0.01, 0.2
# A step visits every move. Without a pause, steps would leave the watches and the writers little of the interpreter.
_PAUSE_FOR_EACH_MOVE = 1e-4
_MOST_FAULTS = 3  # of the executor itself
_LAST_WRITE_SECONDS = 6.0
_CATCH_UP_SECONDS = 3.0
_COLLECT_SECONDS = 0.5
_RETRY_SECONDS = 10.0  # for every refused watch to be tried again


class Loop:
    """It decides nothing. Whoever touches the executor, its cache or its store holds `lock`, and only briefly."""

    def __init__(
        self,
        executor: Executor,
        effects: Effects,
        *,
        lock: AbstractContextManager[object],
        now: Callable[[], float],
        supervisor: Supervisor,
    ) -> None:
        self._executor, self._effects, self._lock, self._now = executor, effects, lock, now
        self._supervisor, self.writers = supervisor, Writers(supervisor)
        self._informers: dict[str, Informer] = {}
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None
        self._last_sight = now()
        self._calls_until = self._collected_at = self._no_drop_until = 0.0

    def start(self, versions: Mapping[str, str]) -> None:
        """`versions` are those of the lists that the cache holds."""
        for kind, version in versions.items():
            self._new_informer(kind).start(version)
        self._thread = self._supervisor.start("executor", self._run)

    def join(self, timeout: float | None = None) -> bool:
        """Whether the executor has ended, and its last commands have been carried out."""
        if self._thread:
            self._thread.join(timeout)
        return self.has_ended

    @property
    def has_ended(self) -> bool:
        return self._thread is not None and not self._thread.is_alive()

    @property
    def kinds(self) -> list[str]:
        return list(self._informers)

    @property
    def drop_reasons(self) -> list[str]:
        """One for each kind that the cache does without while it is refused."""
        return [informer.problem for informer in self._informers.values() if informer.is_dropped and informer.problem]

    def take(self, event: events.Event) -> None:
        with self._lock:
            try:
                self._executor.take(event, self._now())
            except Exception as error:  # noqa: BLE001 - the supervisor logs it, and the wind-down needs the watches
                self._supervisor.note_fault(error)
            can_wait = (
                isinstance(event, events.Changed) and self._executor.is_idle and not self._executor.guard.has_news
            )
        if not can_wait:
            self._wake.set()

    def wake(self) -> None:
        self._wake.set()

    def expect_another_call(self) -> None:
        """A drainer asks for many pods at once. With a step between any two, the last would miss its timeout."""
        self._calls_until = time.monotonic() + _NEXT_CALL_SECONDS

    def await_watches(self) -> None:
        """The executor hears at once that they have caught up, since the guard holds nothing until then."""
        self.unwatched(self._informers)
        with self._lock:
            self._executor.take(events.Watching(is_current=not self._blind_kinds()), self._now())

    def unwatched(self, kinds: Iterable[str]) -> list[str]:
        """Those of them that no watch keeps up to date, given a moment to catch up. A dropped kind is not one."""
        deadline, known = time.monotonic() + _CATCH_UP_SECONDS, self._informers
        stale = list(kinds)
        while stale := [kind for kind in stale if kind not in known or known[kind].is_behind]:
            if time.monotonic() > deadline or known.keys().isdisjoint(stale):
                break
            time.sleep(_BUSY_SECONDS)
        return stale

    def relist(self, kind: str) -> None:
        """On the caller's thread. Raises ClusterError, and then goes on trying."""
        if (old := self._informers.get(kind)) and old.is_newly_refused(BLIND_SECONDS):  # that may well pass
            raise ClusterError(f"nothing is evicted: {old.problem}")
        informer, version = self._new_informer(kind), ""
        try:
            version = informer.list_all()
        finally:
            informer.start(version)

    def forget(self, kind: str) -> None:
        self._informers[kind].close()
        self._informers = {other: each for other, each in self._informers.items() if other != kind}
        self._empty(kind)

    def _empty(self, kind: str) -> None:
        with self._lock:
            self._executor.take(events.Relisted(kind, set[str]()), self._now())
            self._effects.builder.snapshot.kinds.discard(kind)

    def _new_informer(self, kind: str) -> Informer:
        client, builder = self._effects.client, self._effects.builder
        informer = Informer(kind, client, builder, lock=self._lock, take=self.take, supervisor=self._supervisor)
        if old := self._informers.get(kind):
            old.close()
        self._informers = self._informers | {kind: informer}  # a new dict, since the executor's thread walks the old
        return informer

    def _run(self) -> None:
        faults, ended, is_idle = 0, False, False
        while not ended:
            self._supervisor.pulse(WORK_SECONDS)
            self._wake.wait(_IDLE_SECONDS if is_idle else _BUSY_SECONDS)
            latest = time.monotonic() + _LONGEST_WAIT_FOR_CALLS
            while (pause := min(self._calls_until, latest) - time.monotonic()) > 0:
                time.sleep(pause)
            self._wake.clear()
            with self._lock:
                try:
                    for command in self._step() if faults < _MOST_FAULTS else self._executor.end(self._now()):
                        self._carry_out(command)
                    is_idle = self._executor.is_idle
                except BaseException as error:  # noqa: BLE001 - the supervisor logs it, and only this thread clears up
                    self._supervisor.note_fault(error)
                    faults += 1
                ended = self._executor.ended or faults > _MOST_FAULTS
            if not is_idle:
                self._collect_garbage()
                time.sleep(min(self._executor.move_count * _PAUSE_FOR_EACH_MOVE, _BUSY_SECONDS))
        self._supervisor.pulse(IO_SECONDS)
        for informer in self._informers.values():
            informer.close()
        if not self.writers.wait(patience=_LAST_WRITE_SECONDS):
            self.take(events.Trouble("the API server does not answer, so clearing up is left to the next run"))

    def _collect_garbage(self) -> None:
        """A plan pauses the collector for the whole process, and each check of a move leaves reference cycles."""
        if not gc.isenabled() and time.monotonic() > self._collected_at + _COLLECT_SECONDS:
            gc.collect(generation=0)
            self._collected_at = time.monotonic()

    def _step(self) -> list[commands.Command]:
        now, informers = self._now(), self._informers
        self._drop_refused_kinds()
        blind = self._blind_kinds()
        self._executor.take(events.Watching(is_current=not blind), now)
        if failure := self._supervisor.failure:
            if not self._executor.failure:
                self._executor.take(events.Stop(f"the cycle was broken off: {failure}", error=True), now)
        elif reason := self._effects.stopping():
            self._executor.take(events.Stop(reason), now)
        if not blind:
            self._last_sight = now
        elif now > self._last_sight + BLIND_SECONDS:
            problem = "; ".join(dict.fromkeys(informers[kind].problem or f"{kind} lags" for kind in blind))
            why = f"the cluster could not be watched for {BLIND_SECONDS:.0f}s: {problem}"
            self._executor.take(events.BrokenOff(why), now)
            self.writers.submit(ANNOUNCEMENTS, partial(log.error, "No pod is moved or held", err=why))
            self._last_sight = now
        return self._executor.step(now)

    def _blind_kinds(self) -> list[str]:
        return sorted(kind for kind, informer in self._informers.items() if informer.is_behind)

    def _drop_refused_kinds(self) -> None:
        """The guard needs every watch, and the next cycle may be hours away. A dropped kind is still asked for."""
        now, informers = time.monotonic(), self._informers
        if any(informers[kind].refused_since for kind in ESSENTIAL if kind in informers):
            self._no_drop_until = now + _RETRY_SECONDS  # it would not help, and all rights may come back together
        may_drop = self._executor.guard.is_on and now > self._no_drop_until
        for kind, informer in informers.items():
            if informer.is_dropped and informer.is_live:
                informer.relist()
            elif may_drop and not informer.is_dropped and 0 < informer.refused_since < now - BLIND_SECONDS:
                informer.is_dropped = True
                self._empty(kind)
                facts = {"kind": kind, "err": informer.problem, "effect": ASSUMPTIONS.get(kind, "it is not seen")}
                self.writers.submit(ANNOUNCEMENTS, partial(log.warning, "Going on without a refused kind", **facts))

    def _carry_out(self, command: commands.Command) -> None:
        if isinstance(command, commands.Relist):
            self._informers["Pod"].relist()
            return
        self.writers.submit(_order_of(command), partial(self._write, command))
        if isinstance(command, commands.Expect):  # the webhook must know of it before the move's first write
            self.writers.submit(command.pod.uid, partial(self.writers.wait, key=_GATES, patience=IO_SECONDS))

    def _write(self, command: commands.Command) -> None:
        if reply := self._effects.carry_out(command):
            self.take(reply)


def _order_of(command: commands.Command) -> Hashable:
    """Commands with the same key are carried out one after another."""
    if isinstance(command, commands.Announcing):
        return ANNOUNCEMENTS
    if isinstance(command, commands.Expect | commands.Forget | commands.LiftAllGates):
        return _GATES
    if isinstance(command, commands.Taint | commands.Untaint | commands.KeepTainted):
        return "nodes"
    if isinstance(command, commands.SaveState | commands.Replan):
        return type(command).__name__
    assert not isinstance(command, commands.Relist)
    return command.pod.uid
