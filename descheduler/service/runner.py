"""Runs one cycle, or one at each tick of APScheduler, as the leader if there is an election."""

import gc
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import structlog

from descheduler.decoding.documents import read_text
from descheduler.errors import ClusterError, DeschedulerError, InputError
from descheduler.options import Options
from descheduler.planning.policy import Policy
from descheduler.policy.loader import parse_policy
from descheduler.policy.namespace import narrowed
from descheduler.policy.scheduler import read_schedulers
from descheduler.service.allocator import share_one_arena
from descheduler.service.cycle import CycleResult, Cycles
from descheduler.service.lifecycle import Interrupted, Lifecycle
from descheduler.service.source import Source
from descheduler.service.state import SavedState
from descheduler.supervisor import IO_SECONDS

if TYPE_CHECKING:
    from descheduler.kube.lease import Elector
    from descheduler.service.webhook.port import WebhookPort

log = structlog.get_logger()
_MAIN_SECONDS = 300  # for one round of the main thread, which may write the state
_WAKE_SECONDS = 10
_Observer = Callable[[CycleResult | None, float], None]
_POLL_SECONDS = 0.05
_SWITCH_SECONDS = 0.0005  # beside a plan, any other thread waits this long for the interpreter after each read or write
_REPORT_SECONDS = 5.0  # for the last reports, once the executor has cleared up


class Runner:
    def __init__(self, options: Options) -> None:
        if not options.policy_file:
            raise InputError("--policy-config-file is required; see --help")
        self._options, self._path = options, options.policy_file
        try:
            self._text = read_text(self._path, "policy")
            self._policy, schedulers = self._parsed(self._text), read_schedulers(options.scheduler_file)
        except InputError as error:
            self._record_failed_start(SavedState(options, Source(options, lambda _: None)), error)
            raise
        self._lifecycle = Lifecycle()
        self._supervisor = self._lifecycle.supervisor
        self._cycles = Cycles(options, schedulers, self._lifecycle)
        self._scheduled: threading.Thread | None = None  # the latest cycle that the clock has started
        self._is_first = True
        self._next_wake = time.monotonic() + _WAKE_SECONDS
        self._fatal: BaseException | None = None  # what a cycle has met, and the process cannot go on after
        self._observe: _Observer = lambda *_: None
        self._webhook: WebhookPort | None = None
        self._elector: Elector | None = None
        self._reviewed: Policy | None = None  # the policy as the permissions allow it

    def run(self) -> int:
        self._lifecycle.catch_signals()
        if self._options.periodic:
            share_one_arena()
        try:
            with self._supervisor.watching(), ExitStack() as stack:
                self._start(stack)
                if self._options.periodic:
                    self._repeat(stack)
                    return 0
                failures = self._cycle().failures
        except Interrupted:
            return 0
        if failures or self._supervisor.failure:
            raise DeschedulerError("; ".join(failures) or self._supervisor.failure)
        return 0

    def _start(self, stack: ExitStack) -> None:
        options = self._options
        if options.serving or options.pushgateway:
            from descheduler.service.telemetry.monitoring import Monitoring

            monitoring = Monitoring(options, self._is_guard_unavailable)
            self._observe, self._cycles.count = monitoring.observe, monitoring.count
            self._webhook = monitoring.serve(stack, self._supervisor, self._is_ready)
            self._cycles.webhook = self._webhook
            if self._webhook and options.periodic and not options.dry_run:
                from descheduler.service.guard import GuardCalls

                self._webhook.guard = GuardCalls(self._cycles, lambda: self._policy.settings.drains)
        if options.tracing:
            from descheduler.service.telemetry.tracing import tracer

            self._cycles.span = stack.enter_context(tracer(options.tracing))
        self._review()

    def _is_ready(self) -> bool:
        """Whether the guard's calls should be sent here. A lost watch does not count: no other replica would guard."""
        live = self._cycles.live
        return not self._has_to_guard() or (live is not None and live.is_awake)

    def _is_guard_unavailable(self) -> bool:
        live = self._cycles.live
        return self._has_to_guard() and not (self._webhook and live and live.is_awake and live.is_current)

    def _has_to_guard(self) -> bool:
        """A replica that does not lead passes the calls on."""
        is_standby = self._elector is not None and self._elector.is_following
        has_guard = self._policy.settings.drains.guard and self._options.periodic and not self._options.dry_run
        return has_guard and not is_standby

    def _review(self) -> Policy:
        """Names each missing permission. A dry run asks nothing, since even a review is a POST."""
        if self._reviewed:
            return self._reviewed
        policy, options = self._policy, self._options
        for warning in policy.warnings:
            log.warning(f"policy: {warning}")
        if not options.dry_run:
            from descheduler.service.rights import permitted

            try:
                policy = permitted(self._cycles.source.client, policy, options)
            except ClusterError as error:
                self._record_failed_start(self._cycles.state, error)
                raise
        self._reviewed = policy
        return policy

    def _record_failed_start(self, state: SavedState, error: DeschedulerError) -> None:
        if not self._options.dry_run:
            state.record_failed_start(error)

    def _cycle(self, change: str = "") -> CycleResult:
        if not self._options.ask:  # nobody knows when the user will answer
            self._supervisor.pulse(self._policy.settings.pacing.cycle_timeout.seconds + IO_SECONDS)
        began, outcome = time.monotonic(), None
        try:
            outcome = self._cycles.run(self._review(), change=change)
            return outcome
        finally:
            self._observe(outcome, time.monotonic() - began)
            if self._reviewed is not self._policy:  # a right that was missing may be granted by the next cycle
                self._reviewed = None

    def _repeat(self, stack: ExitStack) -> None:
        from descheduler.service.ticks import ticks

        sys.setswitchinterval(_SWITCH_SECONDS)
        self._lift_gates()
        elector = self._elect(stack)
        tick = threading.Event()
        stack.enter_context(ticks(self._options, self._supervisor, tick.set))
        stack.callback(self._wind_down)  # before the Lease is given up
        with self._lifecycle.acting():
            if self._options.schedule and not self._options.snapshot_file:  # its first tick may be hours away
                self._supervisor.start("first read", self._wake)
            while not self._lifecycle.signalled:
                self._check_health()
                if elector and not elector.leading():
                    log.warning("Leader lost")
                    return
                self._start_cycle_if_due(tick)
                self._wake_for_the_guard()
                self._cycles.record_between_cycles()
                time.sleep(_POLL_SECONDS)

    def _lift_gates(self) -> None:
        """A pod that a killed process left gated must not wait for the Lease."""
        if self._options.election and not self._options.dry_run:
            from descheduler.kube import gates, lookups

            client = self._cycles.source.client
            with suppress(ClusterError):  # the leader tries again, and says what is wrong
                for pod in lookups.gated_pods(client, self._options.namespace or ""):
                    gates.ungate(client, pod)

    def _wake_for_the_guard(self) -> None:
        """If the first cycle could not read the cluster, the guard must not wait for the next."""
        is_needed = self._policy.settings.drains.guard and not self._options.dry_run and self._cycles.live is None
        if is_needed and not self._cycles.planning.locked() and time.monotonic() > self._next_wake:
            self._next_wake = time.monotonic() + _WAKE_SECONDS
            self._supervisor.start("first read", self._wake)

    def _wake(self) -> None:
        try:
            with self._cycles.planning:
                self._cycles.wake(self._review())
        except DeschedulerError as error:
            log.error("The cluster could not be read; it is tried again", err=str(error))

    def _wind_down(self) -> None:
        if live := self._cycles.live:
            why = "the process was told to stop" if self._cycles.leading() else "leadership was lost"
            live.stop(self._supervisor.failure or why)
            self._lifecycle.await_actors(_REPORT_SECONDS)
            self._cycles.record_between_cycles()

    def _check_health(self) -> None:
        if self._fatal:
            raise self._fatal
        if self._supervisor.failure:
            raise DeschedulerError(self._supervisor.failure)
        self._supervisor.pulse(_MAIN_SECONDS)

    def _start_cycle_if_due(self, tick: threading.Event) -> None:
        """Scheduled cycles never overlap. One that a change calls for starts beside the others' moves."""
        live, change = self._cycles.live, ""
        is_scheduled_running = self._scheduled is not None and self._scheduled.is_alive()
        if is_scheduled_running and self._options.schedule:  # like a CronJob under Forbid; an overdue interval waits
            tick.clear()
        if self._cycles.planning.locked():
            return
        if tick.is_set() and not is_scheduled_running:
            tick.clear()
        elif not (live and (change := live.take_due_change())):
            return
        self._reload()  # first, since pacing.onChange may be what was edited
        if change and not self._policy.settings.pacing.on_change:
            return
        if change:
            log.info("Planning after a change", cause=change)
        thread = self._supervisor.start("cycle", lambda: self._run_cycle(change))
        self._scheduled = self._scheduled if change else thread

    def _run_cycle(self, change: str) -> None:
        try:
            for failure in self._cycle(change).failures:
                log.error("Cycle failed", err=failure)
        except DeschedulerError as error:
            if self._is_first and isinstance(error, InputError):  # bad input must not look healthy
                self._fatal = error
            else:
                log.error("Cycle failed", err=str(error))
            if change and self._cycles.live:
                self._cycles.live.plan_again(change)
        except BrokenPipeError as error:
            self._fatal = error
        except Exception:
            log.exception("Cycle failed")
        self._is_first = False
        gc.collect()  # the simulation holds reference cycles, and the next one must not be built beside it

    def _elect(self, stack: ExitStack) -> "Elector | None":
        if not self._options.election:
            return None
        from descheduler.kube.lease import Elector

        client, election, port = self._cycles.source.client, self._options.election, self._webhook
        if port:
            elector = Elector(client, election, self._supervisor, address=port.address, follow=port.follow)
        else:
            elector = Elector(client, election, self._supervisor)
        stack.callback(elector.close)
        self._elector, self._cycles.leading = elector, elector.leading
        log.info("Waiting for the lease", identity=elector.identity)
        while not elector.elected:
            self._check_health()
            time.sleep(0.1)
        return elector

    def _parsed(self, text: str) -> Policy:
        return narrowed(parse_policy(text, self._path).policy, self._options.namespace)

    def _reload(self) -> None:
        try:
            text = self._text if self._path == "-" else read_text(self._path, "policy")
            if text != self._text:
                self._text = text
                self._policy, self._reviewed = self._parsed(text), None
                log.info("Policy reloaded", file=self._path)
        except InputError as error:
            log.error("The changed policy is not used; the last good one stays", err=str(error))
