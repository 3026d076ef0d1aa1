"""The thread that steps the executor: what it tells the executor, and in which order commands are carried out."""

import gc
import queue
import threading
import time
from types import SimpleNamespace

import pytest

from descheduler.execution import commands, events
from descheduler.execution.io import loop as loop_module
from descheduler.execution.io.loop import BLIND_SECONDS, Loop
from descheduler.supervisor import Supervisor

PATIENCE = 30
WEB, API = SimpleNamespace(uid="web"), SimpleNamespace(uid="api")


class ScriptedExecutor:
    """Each step runs the next function of `script`, which gives its commands. It ends when it is told to stop."""

    def __init__(self, lock):
        self._lock, self.script, self.heard = lock, queue.Queue(), queue.Queue()
        self.is_idle, self.ended, self.failure = False, False, ""
        self.move_count = 0
        self.guard = SimpleNamespace(has_news=False, is_on=True)

    def take(self, event, now):
        assert self._lock._is_owned()
        self.heard.put(event)
        if isinstance(event, events.Stop):
            self.failure = event.reason * event.error
            self.script.put(lambda: self.end(now))

    def step(self, now):
        assert self._lock._is_owned()
        return [] if self.script.empty() else self.script.get()()

    def end(self, now):
        self.ended = True
        return [commands.SaveState()]


class Bench:
    """A running loop. The commands in `slow` are not done until the test says so."""

    def __init__(self):
        self.lock, self.supervisor, self.now = threading.RLock(), Supervisor(), 0.0
        self.executor, self.begun, self.slow, self.replies = ScriptedExecutor(self.lock), queue.Queue(), {}, {}
        self.informers, self.why_to_stop = {}, ""
        effects = SimpleNamespace(
            client=None, builder=None, stopping=lambda: self.why_to_stop, carry_out=self._carry_out
        )
        self.loop = Loop(self.executor, effects, lock=self.lock, now=lambda: self.now, supervisor=self.supervisor)

    def informer(self, kind, *_, **__):
        self.informers[kind] = SimpleNamespace(
            is_behind=False, is_dropped=False, refused_since=0, problem="", start=id, close=threading.Event().set
        )
        return self.informers[kind]

    def step(self, *to_carry_out):
        """Returns when a whole step has run since the call."""
        done = threading.Event()
        with self.lock:
            self.executor.script.put(lambda: done.set() or to_carry_out)
        assert done.wait(PATIENCE)
        with self.lock:
            return [self.executor.heard.get() for _ in range(self.executor.heard.qsize())]

    def next_begun(self):
        return self.begun.get(timeout=PATIENCE)

    def hear(self, kind):
        while not isinstance(event := self.executor.heard.get(timeout=PATIENCE), kind):
            pass
        return event

    def _carry_out(self, command):
        assert not self.lock._is_owned()
        self.begun.put(command)
        if type(command) in self.slow:
            assert self.slow[type(command)].wait(PATIENCE)
        return self.replies.get(type(command), lambda: None)()


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    monkeypatch.setattr(loop_module, "Informer", bench.informer)
    bench.loop.start({"Node": "1", "Pod": "1", "Deployment": "1"})
    yield bench
    bench.why_to_stop = "the test is over"
    assert bench.loop.join(PATIENCE)


def test_the_reply_to_a_command_reaches_the_executor_also_while_a_plan_has_paused_the_collector(bench, monkeypatch):
    monkeypatch.setattr(gc, "isenabled", lambda: False)
    bench.replies[commands.SaveState] = lambda: events.Trouble("no ConfigMap")
    bench.executor.script.put(lambda: [commands.SaveState()])
    assert (bench.hear(events.Trouble).warning, bench.supervisor.failure) == ("no ConfigMap", "")


def test_a_slow_webhook_holds_up_only_the_expected_pods_write_and_the_other_orders(bench):
    bench.slow[commands.Expect] = threading.Event()
    expect, write, other = commands.Expect(WEB, None, "", 1), commands.ResumeTraffic(WEB), commands.ResumeTraffic(API)
    forget, lift = commands.Forget(API), commands.LiftAllGates(("shop",))
    bench.step(expect, write, forget, lift)
    assert bench.next_begun() is expect
    bench.step(other)
    assert bench.next_begun() is other and bench.begun.empty()
    bench.slow[commands.Expect].set()
    assert [bench.next_begun() for _ in range(3)] == [forget, lift, write]


def test_a_kind_that_is_not_live_for_long_breaks_the_batches_off_and_is_named(bench):
    with bench.lock:
        bench.informers["Deployment"].is_behind, bench.informers["Deployment"].problem = True, "missing permission"
        bench.now = BLIND_SECONDS
    assert bench.step()[-1] == events.Watching(is_current=False)
    bench.now += 1
    (broken_off,) = (event for event in bench.step() + bench.step() if isinstance(event, events.BrokenOff))
    assert broken_off.reason.endswith("missing permission")


def test_no_kind_is_dropped_while_pods_are_refused_too_or_just_after(bench):
    """The cache must not lose its Deployments over a binding that is deleted, and then made again."""
    with bench.lock:
        for kind in ("Pod", "Deployment"):
            bench.informers[kind].refused_since = time.monotonic() - BLIND_SECONDS - 1
    bench.step()
    bench.informers["Pod"].refused_since = 0
    bench.step()
    assert not any(informer.is_dropped for informer in bench.informers.values())


def test_the_loop_ends_only_when_its_last_writes_have(bench):
    bench.slow[commands.SaveState], bench.why_to_stop = threading.Event(), "a signal"
    assert (bench.hear(events.Stop), bench.next_begun()) == (events.Stop("a signal"), commands.SaveState())
    assert not bench.loop.has_ended
    bench.slow[commands.SaveState].set()
    assert bench.loop.join(PATIENCE)


def test_a_last_write_that_hangs_is_left_to_the_next_run(bench, monkeypatch):
    monkeypatch.setattr(loop_module, "_LAST_WRITE_SECONDS", 0)
    bench.slow[commands.SaveState], bench.why_to_stop = threading.Event(), "a signal"
    assert "left to the next run" in bench.hear(events.Trouble).warning
    bench.slow[commands.SaveState].set()


def test_a_writer_that_fails_stops_the_executor_and_goes_on_with_its_queue(bench):
    bench.replies[commands.ResumeTraffic] = lambda: 1 / 0
    writes = [commands.ResumeTraffic(WEB), commands.RestoreCost(WEB)]
    bench.executor.script.put(lambda: writes)
    stop = bench.hear(events.Stop)
    assert stop.error and "ZeroDivisionError" in stop.reason and bench.loop.join(PATIENCE)
    assert [each for each in bench.begun.queue if each in writes] == writes


@pytest.mark.parametrize("fault", [ZeroDivisionError, SystemExit])
def test_an_executor_whose_every_step_fails_still_takes_its_marks_back(bench, fault):
    def fail(now):
        raise fault

    bench.executor.step = fail
    assert bench.loop.join(PATIENCE) and bench.next_begun() == commands.SaveState()
    assert fault.__name__ in bench.executor.failure


def test_an_event_that_the_executor_fails_on_stops_it_and_spares_the_watch(bench):
    take = bench.executor.take
    bench.executor.take = lambda event, now: 1 / 0 if isinstance(event, events.Trouble) else take(event, now)
    bench.loop.take(events.Trouble("odd"))
    assert bench.hear(events.Stop).error


def test_the_executor_knows_that_the_watches_have_caught_up_as_soon_as_anyone_else_does(bench):
    with bench.lock:  # so no step comes between
        bench.executor.heard = queue.Queue()
        bench.loop.await_watches()
        assert bench.executor.heard.get_nowait() == events.Watching(is_current=True)
