"""The top-level keys of a policy."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from descheduler.model.duration import Duration
from descheduler.model.node import Node
from descheduler.model.schedule import Schedule, time_zone
from descheduler.model.selectors import Labels, SelectorText
from descheduler.planning.config.arguments import Arguments, Count, Percent
from descheduler.planning.config.drains import Drains

Allowance = bool | Literal["HardRules"]  # HardRules: only to mend a hard rule, or for a removal
Price = Annotated[float, Meta(ge=0)]
LONGEST_TRAFFIC_GRACE = 8  # seconds


class Share(str):
    """A count such as `2`, or a percentage such as `25%`."""

    def __init__(self, text: str) -> None:
        if not re.fullmatch(r"[0-9]{1,9}|(100|[0-9]{1,2})%", text):
            raise ValueError(f"{text[:40]!r} is neither a count nor a percentage up to 100%")

    def of(self, whole: int) -> int:
        return whole * int(self[:-1]) // 100 if self.endswith("%") else int(self)

    @property
    def zero(self) -> bool:
        return self.of(100) == 0

    def at_least_one_of(self, whole: int) -> int:
        """A share of a small cluster rounds down to nothing, which only a written zero should mean."""
        return 0 if self.zero else max(self.of(whole), 1)


class Placement(Arguments, frozen=True, kw_only=True):
    check: Literal["Enforce", "Disabled"] = "Enforce"
    allow_pending: bool = False
    allow_unknown: bool = False
    steer: bool = False
    scoring_strategy: Literal["LeastAllocated", "MostAllocated"] | None = None
    direct: bool = False
    min_chance: Percent | None = None

    def cautions(self) -> Iterator[tuple[str, str]]:
        if self.direct and not self.checked:
            yield "direct", "has no effect under check: Disabled, which chooses no node"
        if self.min_chance is not None and 0 < self.min_chance < 1:
            yield "minChance", "is a percentage: write 50 for one half"

    def least_chance(self, *, downtime: bool) -> float:
        """Of a helpful landing, when the scheduler scores only a sample of the nodes."""
        if self.min_chance is None:
            return 0.9 if downtime else 0.5
        return max(self.min_chance / 100, 1e-9)  # a landing that cannot happen is never enough

    @property
    def checked(self) -> bool:
        return self.check == "Enforce"


class Window(Arguments, frozen=True, kw_only=True):
    schedule: Schedule
    duration: Duration
    time_zone: str = ""

    def problems(self) -> Iterator[tuple[str, str]]:
        if not self.duration.seconds:
            yield "duration", "must be longer than zero"
        try:
            time_zone(self.time_zone)
        except ValueError as error:
            yield "timeZone", str(error)

    def opens(self, now: float) -> float:
        """The start of the window that is open now, or else of the next."""
        return self.schedule.next_after(max(now - self.duration.seconds, 0), time_zone(self.time_zone))


class Pacing(Arguments, frozen=True, kw_only=True):
    max_unavailable_per_workload: Share = Share("25%")
    wave_timeout: Duration = Duration("2m")
    cycle_timeout: Duration = Duration("10m")
    max_not_ready_nodes: Share = Share("30%")
    windows: tuple[Window, ...] = ()
    surge: Literal["Never", "WhenNeeded", "Always"] = "WhenNeeded"
    allow_downtime: Allowance = "HardRules"
    allow_lost_work: Allowance | None = None
    max_in_flight: Annotated[int, Meta(ge=1)] = 50
    max_workloads_down: Share = Share("2%")
    on_change: bool = False
    traffic_grace: Duration = Duration("3s")
    min_ready_seconds: Annotated[int, Meta(ge=0, le=3600)] = 10

    def problems(self) -> Iterator[tuple[str, str]]:
        for key, timeout in (("waveTimeout", self.wave_timeout), ("cycleTimeout", self.cycle_timeout)):
            if not timeout.seconds:
                yield key, "must be longer than zero"
        if self.traffic_grace.seconds > LONGEST_TRAFFIC_GRACE:
            why = "since the kubelet makes a pod Ready again within ten seconds"
            yield "trafficGrace", f"must be at most {LONGEST_TRAFFIC_GRACE}s, {why}"

    @property
    def lost_work(self) -> Allowance:
        """Unless it is set, only a policy that may take a service down for balance may stop a Job for it."""
        if self.allow_lost_work is None:
            return True if self.allow_downtime is True else "HardRules"
        return self.allow_lost_work

    def closed(self, now: float) -> str | None:
        """Outside every window, says when the next one opens."""
        opens = min((window.opens(now) for window in self.windows), default=now)
        if opens <= now:
            return None
        when = f"at {datetime.fromtimestamp(opens, UTC):%Y-%m-%dT%H:%M:%SZ}" if opens < float("inf") else "never"
        return f"outside pacing.windows; the next window opens {when}"


class PriceRule(Arguments, frozen=True, kw_only=True):
    match_labels: dict[str, str]
    per_hour: Price

    def matches(self, labels: Labels) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items())


class Prices(Arguments, frozen=True, kw_only=True):
    """What a node costs for an hour: by the first rule that it matches, or else by the value of one of its labels."""

    label: Annotated[str, Meta(min_length=1)] = "node.kubernetes.io/instance-type"
    per_hour: dict[str, Price] = field(default_factory=dict)
    rules: tuple[PriceRule, ...] = ()

    def problems(self) -> Iterator[tuple[str, str]]:
        if not (self.per_hour or self.rules):
            yield "perHour", "perHour or rules is required, and cannot be empty"

    def cautions(self) -> Iterator[tuple[str, str]]:
        for number, rule in enumerate(self.rules):
            if (first := self.rule_for(rule.match_labels)) and first is not rule:
                yield "rules", f"rules[{number}] has no effect, since rules[{self.rules.index(first)}] matches first"

    def rule_for(self, labels: Labels) -> PriceRule | None:
        return next((rule for rule in self.rules if rule.matches(labels)), None)

    def of(self, node: Node) -> float | None:
        rule = self.rule_for(node.labels)
        return rule.per_hour if rule else self.per_hour.get(node.labels.get(self.label, ""))


class SecretReference(Arguments, frozen=True, kw_only=True):
    namespace: str
    name: str


class AuthToken(Arguments, frozen=True, kw_only=True):
    secret_reference: SecretReference


class Prometheus(Arguments, frozen=True, kw_only=True):
    url: str
    auth_token: AuthToken | None = None

    def problems(self) -> Iterator[tuple[str, str]]:
        if not re.fullmatch(r"https?://[^\s/]+(/\S*)?", self.url):
            yield "url", "must be an http:// or https:// address"


class Settings(Arguments, frozen=True, kw_only=True):
    """The top-level keys that hold for all profiles."""

    node_selector: SelectorText | None = None
    max_no_of_pods_to_evict_per_node: Count | None = None
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    max_no_of_pods_to_evict_total: Count | None = None
    grace_period_seconds: int | None = None
    eviction_failure_event_notification: bool = False
    placement: Placement = Placement()
    pacing: Pacing = Pacing()
    prices: Prices | None = None
    drains: Drains = Drains()
