"""Prometheus metrics: the Go descheduler's names and labels, and ours beside them."""

import platform
import re

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from descheduler.planning.plan import Eviction, Skip
from descheduler.planning.refusals import Code
from descheduler.service.cycle import Outcome
from descheduler.version import VERSION

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500)
_LIMITS = {
    Code.NODE_LIMIT: "maximum number of evicted pods per node reached",
    Code.NAMESPACE_LIMIT: "maximum number of evicted pods per namespace reached",
    Code.TOTAL_LIMIT: "maximum number of evicted pods per a descheduling cycle reached",
}
# Older names that dashboards still use. The client library cannot make a counter without `_total`, so they are copied.
_TWINS = {
    b"descheduler_pods_evicted_total": b"descheduler_pods_evicted",
    b"descheduler_loop_duration_seconds": b"descheduler_descheduler_loop_duration_seconds",
    b"descheduler_strategy_duration_seconds": b"descheduler_descheduler_strategy_duration_seconds",
}
_TWINNED = re.compile(rb"^((?:# \w+ )?)(%b)(.*\n)" % b"|".join(_TWINS), re.M)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"descheduler_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(
                f"descheduler_{name}_duration_seconds", meaning, labels, buckets=buckets, registry=registry
            )

        self._evicted = counter(
            "pods_evicted", "Eviction attempts, by result.", "result", "strategy", "profile", "namespace", "node"
        )
        self._refusals = counter("refusals", "Pods held back, by reason.", "code", "strategy", "profile")
        self._outcomes = counter("outcomes", "What became of evictions.", "outcome", "kind", "strategy")
        self._placements = counter(
            "placements", "Where replacements landed.", "expected_node", "actual_node", "strategy"
        )
        self._cycles = counter("cycles", "Finished cycles.", "result")
        self._loop = histogram("loop", "Time that a cycle takes.", _BUCKETS)
        self._strategy = histogram(
            "strategy", "Time that a strategy takes to plan.", _BUCKETS[:-2], "strategy", "profile"
        )
        self._last = Gauge(
            "descheduler_last_success_timestamp_seconds", "When a cycle last succeeded.", registry=registry
        )
        build = {
            "GoVersion": f"python{platform.python_version()}",
            "AppVersion": VERSION,
            "DeschedulerVersion": f"v{VERSION}",
            "GitBranch": "",
            "GitSha1": "",
        }
        Gauge("descheduler_build_info", "The running version.", list(build), registry=registry).labels(**build).set(1)
        for result in ("success", "error"):
            self._cycles.labels(result)

    def render(self) -> bytes:
        text = generate_latest(self._registry)
        # Go writes a whole-number bucket as le="1", and queries match the label as text.
        text = re.sub(rb'(le="[0-9]+)\.0"', rb'\1"', text)
        return text + b"".join(head + _TWINS[name] + rest for head, name, rest in _TWINNED.findall(text))

    def observe(self, outcome: Outcome | None, seconds: float) -> None:
        self._loop.observe(seconds)
        succeeded = outcome is not None and not outcome.failures
        self._cycles.labels("success" if succeeded else "error").inc()
        if succeeded:
            self._last.set_to_current_time()
        if outcome is None:
            return
        plan, record, _ = outcome
        for step, spent in plan.seconds:
            self._strategy.labels(step.name, step.profile).observe(spent)
        for skip in plan.skipped + (record.dropped if record else []):
            self._refusals.labels(skip.refusal.code, skip.step.name, skip.step.profile).inc()
            if skip.refusal.code in _LIMITS:
                self._count(_LIMITS[skip.refusal.code], skip)
        for eviction in plan.evictions if record is None else ():
            self._count("success", eviction)
        for eviction, _ in record.refused if record else ():
            self._count("error", eviction)
        for flight in record.flights if record else ():
            eviction, strategy = flight.eviction, flight.eviction.step.name
            self._count("background" if flight.outcome == "InBackground" else "success", eviction)
            self._outcomes.labels(flight.outcome, flight.workload.kind, strategy).inc()
            expected = flight.landed if flight.landed in eviction.expected else next(iter(eviction.expected), "")
            if expected or flight.landed:
                self._placements.labels(expected, flight.landed, strategy).inc()

    def _count(self, result: str, about: Eviction | Skip) -> None:
        step = about.step
        self._evicted.labels(result, step.name, step.profile, about.pod.namespace, about.pod.node).inc()
