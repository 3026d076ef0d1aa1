"""What the installed descheduler runs and has done, as far as the user's rights let us read it."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from descheduler.errors import ClusterError, InputError
from descheduler.execution.state.format import FORMAT_VERSION, KEY, PastHold, PastMove, PastRun, State, parse_state
from descheduler.execution.state.from_events import not_recorded_in, state_from_events
from descheduler.kube.client import Client
from descheduler.kube.events import CONTROLLER
from descheduler.kube.installation import SCHEDULER, STATE, Installation, find_installation
from descheduler.kube.lookups import items_of, read_object
from descheduler.planning.policy import Policy
from descheduler.policy.loader import parse_policy
from descheduler.policy.scheduler import parse_schedulers
from descheduler.simulation.scheduler.profile import Schedulers

_NOT_FOUND = "no installation of the chart was found"
_NO_RIGHT = "no permission to get the chart's ConfigMaps under their usual names, or to list configmaps"
_DRAINS_UNSEEN = "evictions by `descheduler drain` and by runs without this state: no permission to list events"


class Past(NamedTuple):
    """What earlier runs did, and where that was read."""

    state: State
    source: str
    from_events: bool = False
    missing: tuple[str, ...] = ()
    only_in_events: tuple[PastMove | PastHold, ...] = ()  # a drain writes no state, and the guard writes it late

    @property
    def with_events(self) -> State:
        """For looking up a name."""
        moves = tuple(each for each in self.only_in_events if isinstance(each, PastMove))
        holds = tuple(each for each in self.only_in_events if isinstance(each, PastHold))
        run = PastRun(started_at=0, finished_at=0, moves=moves, holds=holds)
        return replace(self.state, runs=[*self.state.runs, run])


class Installed:
    """`state` is what --state-configmap said, which also chooses among several installations."""

    def __init__(self, client: Client, state: tuple[str, str] | None) -> None:
        self._client, self._state = client, state
        self.sources: list[str] = []
        self.missing: list[str] = []

    @cached_property
    def _installation(self) -> Installation | str:
        """Or why there is none."""
        if self._state and self._state[1].endswith(STATE):
            return Installation(self._state[0], self._state[1].removesuffix(STATE))
        try:
            return find_installation(self._client) or _NOT_FOUND
        except ClusterError as error:
            if error.status != 403:
                raise
            return _NO_RIGHT

    @property
    def state(self) -> tuple[str, str] | None:
        if self._state or isinstance(found := self._installation, str):
            return self._state
        return found.namespace, found.name + STATE

    def policy(self) -> Policy | None:
        found = self._installation
        text = self._read("policy.yaml")
        if text is None:
            why = found if isinstance(found, str) else f"the ConfigMap {found} has none, or may not be read"
            self.missing.append(
                f"the policy: {why}; pass --policy-config-file, or --state-configmap to name the chart's"
            )
            return None
        self.sources.append(f"the policy in the ConfigMap {found}")
        policy = parse_policy(text, f"the ConfigMap {found}").policy
        if policy.prometheus:  # the user's credentials must not go to a URL that the user has not named
            self.missing.append("measured load: Prometheus is asked only for a policy from --policy-config-file")
        return replace(policy, prometheus=None)

    def schedulers(self) -> Schedulers:
        if (text := self._read("scheduler.yaml", SCHEDULER)) is None:
            return Schedulers()
        source = f"the ConfigMap {self._installation}{SCHEDULER}"
        self.sources.append(f"the scheduler configuration in {source}")
        return parse_schedulers(text, source)

    def past(self, namespaces: Iterable[str]) -> Past:
        """From the state, and from the Events in `namespaces`, where "" is all or else the context's."""
        source = f"the ConfigMap {'/'.join(self.state)}" if self.state else ""
        recorded, events = self._recorded(source), self._events_by_namespace(namespaces)
        told = state_from_events(item for items in events.values() for item in items or ())
        readable = [namespace for namespace, items in events.items() if items is not None]
        if isinstance(recorded, State):
            unseen = (_DRAINS_UNSEEN,) if len(readable) < len(events) else ()
            return Past(recorded, source, missing=unseen, only_in_events=not_recorded_in(recorded, of=told))
        if not readable:
            raise ClusterError(f"no history can be read: {recorded}; events may not be listed either, so try -n", 403)
        missing = [f"back-offs, downtime, and moves whose Events have expired (after an hour, by default): {recorded}"]
        if readable != [""] and "" in events:
            missing.append("other namespaces: no permission to list their events")
        where = "all namespaces" if readable == [""] else f"the namespace {', '.join(readable)}"
        return Past(told, f"the Events of {where}", from_events=True, missing=tuple(missing))

    def _recorded(self, source: str) -> State | str:
        """Or why there is no state."""
        if self.state is None:
            return str(self._installation)
        try:
            if (found := read_object(self._client, "ConfigMap", *self.state)) is None:
                return f"{source} does not exist"
        except ClusterError as error:
            if error.status != 403:
                raise
            return f"no permission to get {source}"
        try:
            text = (found.get("data") or {}).get(KEY)
            return State(FORMAT_VERSION) if text is None else parse_state(text)
        except ValueError as error:
            raise InputError(f"{source} is damaged ({error}); the next live run sets it aside") from None

    def _events_by_namespace(self, namespaces: Iterable[str]) -> dict[str, list[dict[str, object]] | None]:
        """None for one whose Events may not be listed."""
        events = {namespace: self._events(namespace) for namespace in dict.fromkeys(namespaces)}
        if events.get("") is not None:
            return {"": events[""]}
        if "" in events:
            events[self._client.namespace] = self._events(self._client.namespace)
        return events

    def _events(self, namespace: str) -> list[dict[str, object]] | None:
        try:
            query = {"fieldSelector": f"reportingComponent={CONTROLLER}"}
            return list(items_of(self._client, "CoreEvent", namespace, query))
        except ClusterError as error:
            if error.status != 403:
                raise
            return None

    def _read(self, key: str, suffix: str = "") -> str | None:
        found = self._installation
        try:
            return None if isinstance(found, str) else found.read(self._client, key, suffix)
        except ClusterError as error:
            if error.status != 403:
                raise
            return None
