"""What outlives a cycle. Two runs may share one ConfigMap, so each writes only what it has changed."""

from collections.abc import Callable
from copy import deepcopy
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from descheduler.execution.state.format import (
    DAMAGED_KEY,
    FORMAT_VERSION,
    KEY,
    Backoff,
    PastRun,
    StartingPod,
    State,
    Suspicion,
    parse_state,
)
from descheduler.execution.state.history import bounded
from descheduler.execution.state.loads import MOST_MOVING, RELIEVED_SECONDS, SIGHTING_SECONDS
from descheduler.execution.state.risks import Risks
from descheduler.planning.counts import CycleCounts
from descheduler.planning.drains.guard import MOST_HOLDS, RETRY_SECONDS

T = TypeVar("T")
FIRST_BACKOFF, LONGEST_BACKOFF = 600.0, 86400.0
REST_SECONDS = 3600.0
MOST_WORKLOADS = 500  # under 200 KB with the longest names; a ConfigMap holds 1 MiB
_MOST_OTHERS = 200  # entries of each other table
_MOST_DAMAGED = 100_000


class StateStore:
    """The state as this process knows it. Others read `state`, and change it only through these methods."""

    def __init__(self) -> None:
        self.state = State(FORMAT_VERSION)
        self._stored = State(FORMAT_VERSION)  # as the ConfigMap was last seen
        self._being_stored = self._stored  # the state goes on changing while a write is out

    def new_counts(self) -> CycleCounts:
        """For a new cycle."""
        return CycleCounts(
            self.backoff(), avoided=self.avoided_nodes(), resting=self.state.resting, unreplaced=self.state.unreplaced
        )

    def avoided_nodes(self) -> dict[str, float]:
        return {node: backoff.until for node, backoff in self.state.nodes.items()}

    def backoff(self) -> dict[str, float]:
        return {workload: setback.until for workload, setback in self.state.backoff.items()}

    def setback(self, workload: str, now: float, *, node: str = "") -> float:
        """Returns for how long the workload is left alone: twice as long for each new incident."""
        return _set_back(self.state.backoff, workload, now, node=node)

    def excuse(self, node: str, now: float) -> list[str]:
        """Ends the back-off of the workloads that have failed only on this node, and returns them."""
        excused = [name for name, each in self.state.backoff.items() if each.node == node and each.until > now]
        for name in excused:
            self.state.backoff[name] = replace(self.state.backoff[name], until=int(now))
        return excused

    def note(self, risks: Risks | None) -> None:
        if risks and risks.down_since is not None:
            self.state.down[risks.workload] = risks.down_since
        if risks and risks.newest_pod is not None:
            self.state.unreplaced[risks.workload] = risks.newest_pod

    def noted(self, workload: str) -> Risks:
        return Risks(workload, self.state.down.get(workload), self.state.unreplaced.get(workload))

    def restore(self, noted: Risks) -> None:
        """For an eviction that was noted ahead, and did not happen."""
        self.state.down.pop(noted.workload, None)
        self.state.unreplaced.pop(noted.workload, None)
        self.note(noted)

    def avoid(self, node: str, now: float) -> float:
        """Returns for how long the node gets no pod: twice as long each time."""
        self.state.suspects.pop(node, None)
        return _set_back(self.state.nodes, node, now)

    def success(self, workload: str, now: float) -> None:
        _forgive(self.state.backoff, workload, now)

    def trust(self, node: str, now: float) -> None:
        self.state.suspects.pop(node, None)
        _forgive(self.state.nodes, node, now)

    def suspect(self, node: str, workload: str, now: float) -> None:
        self.state.suspects[node] = Suspicion(workload, round(now + FIRST_BACKOFF))

    def is_avoided(self, node: str, now: float) -> bool:
        return node in self.state.nodes and self.state.nodes[node].until > now

    def may_direct(self, now: float) -> bool:
        return self.state.no_direct_until <= now

    def suspend_direct(self, now: float) -> None:
        self.state.no_direct_until = round(now + FIRST_BACKOFF)

    def starting_pods(self) -> list[tuple[str, StartingPod]]:
        return list(self.state.starting.items())

    def watch_starting(self, uid: str, starting: StartingPod) -> None:
        self.state.starting[uid] = starting

    def forget_starting(self, uid: str) -> None:
        self.state.starting.pop(uid, None)
        self.state.succeeded.pop(uid, None)

    def recent_successes(self, now: float) -> list[tuple[str, StartingPod]]:
        return [(uid, each) for uid, each in self.state.succeeded.items() if each.until > now]

    def watch_success(self, uid: str, origin: StartingPod) -> None:
        self.state.succeeded[uid] = origin

    def holds(self) -> list[tuple[str, float]]:
        return list(self.state.holds.items())

    def note_hold(self, uid: str, since: float) -> None:
        self.state.holds[uid] = round(since, 1)

    def forget_hold(self, uid: str) -> None:
        self.state.holds.pop(uid, None)
        self.state.grace_periods.pop(uid, None)

    def grace_period(self, uid: str) -> int:
        return self.state.grace_periods.get(uid, 0)

    def note_grace_period(self, uid: str, seconds: int) -> None:
        self.state.grace_periods[uid] = seconds

    def note_held_name(self, key: str, asked_at: float) -> None:
        self.state.held_names[key] = round(asked_at)

    def forget_held_name(self, key: str) -> None:
        self.state.held_names.pop(key, None)

    def replaced(self, workload: str) -> None:
        self.state.unreplaced.pop(workload, None)

    def add_run(self, run: PastRun) -> None:
        """Runs that only fail in the same way share one entry, or they would push all others out."""
        runs = self.state.runs
        if runs and not (run.moves or run.holds or runs[-1].moves or runs[-1].holds) and runs[-1].errors == run.errors:
            runs, run = runs[:-1], replace(run, started_at=runs[-1].started_at)
        self.state.runs = [*runs, run]

    def note_last_run(self, summary: dict[str, object]) -> None:
        self.state.last_run = summary

    def back_up(self, workload: str) -> None:
        """A workload that we took down is available again, and rests."""
        if (since := self.state.down.pop(workload, None)) is not None:
            self.state.resting[workload] = round(since + REST_SECONDS)

    def absorb(self, data: dict[str, str], now: float) -> None:
        """Takes in a ConfigMap's data. Raises ValueError if it is damaged."""
        theirs = parse_state(data[KEY]) if KEY in data else State(FORMAT_VERSION)
        ours, base = self.state, self._stored
        ours.backoff = _merged(base.backoff, ours.backoff, theirs.backoff)
        ours.nodes = _merged(base.nodes, ours.nodes, theirs.nodes)
        ours.suspects = _merged(base.suspects, ours.suspects, theirs.suspects)
        ours.down = _merged(base.down, ours.down, theirs.down)
        ours.resting = _merged(base.resting, ours.resting, theirs.resting)
        ours.starting = _merged(base.starting, ours.starting, theirs.starting)
        ours.succeeded = _merged(base.succeeded, ours.succeeded, theirs.succeeded)
        ours.holds = _merged(base.holds, ours.holds, theirs.holds)
        ours.grace_periods = _merged(base.grace_periods, ours.grace_periods, theirs.grace_periods)
        ours.held_names = _merged(base.held_names, ours.held_names, theirs.held_names)
        ours.unreplaced = _merged(base.unreplaced, ours.unreplaced, theirs.unreplaced)
        ours.high = _merged(base.high, ours.high, theirs.high)
        ours.moving = _merged(base.moving, ours.moving, theirs.moving)
        ours.measured = _merged(base.measured, ours.measured, theirs.measured)
        if ours.no_direct_until == base.no_direct_until:
            ours.no_direct_until = theirs.no_direct_until
        ours.last_run = ours.last_run or theirs.last_run
        folded = {run for run in base.runs if not (run.moves or run.holds)}.difference(ours.runs)
        added = set(ours.runs).difference(base.runs, theirs.runs)
        ours.runs = [*(run for run in theirs.runs if run not in folded), *added]
        self._stored = theirs
        self.trim(now)

    def stored_over(self, data: dict[str, str], now: float) -> dict[str, str]:
        """The new data. What another run wrote meanwhile is kept, and a damaged state is set aside."""
        try:
            self.absorb(data, now)
        except ValueError:
            data = data | {DAMAGED_KEY: data[KEY][:_MOST_DAMAGED]}
            self.trim(now)
        self._being_stored = deepcopy(self.state)
        return data | {KEY: msgspec.json.encode(self.state).decode()}

    def saved(self) -> None:
        """What `stored_over` returned is now in the ConfigMap."""
        self._stored = self._being_stored

    def trim(self, now: float) -> None:
        # A setback is kept for a day after its end, so that the next one is longer.
        state, yesterday = self.state, now - LONGEST_BACKOFF
        state.backoff = _latest(state.backoff, lambda setback: setback.until, after=yesterday, most=MOST_WORKLOADS)
        state.nodes = _latest(state.nodes, lambda setback: setback.until, after=yesterday)
        state.suspects = _latest(state.suspects, lambda suspicion: suspicion.until, after=now)
        state.high = _latest(state.high, lambda seen: seen.last, after=now - SIGHTING_SECONDS)
        state.moving = _latest(state.moving, lambda pod: pod.until, after=now, most=MOST_MOVING)
        # A large plan for balance must not push out the moves for load.
        state.measured = _latest(state.measured, lambda move: move.ended + move.for_load * RELIEVED_SECONDS, after=0)
        state.down = _latest(state.down, float, after=0)
        state.resting = _latest(state.resting, float, after=now)
        state.starting = _latest(state.starting, lambda starter: starter.until, after=now)
        state.succeeded = _latest(state.succeeded, lambda each: each.until, after=now, most=MOST_WORKLOADS)
        state.holds = _latest(state.holds, float, after=yesterday, most=MOST_HOLDS)
        state.grace_periods = {uid: seconds for uid, seconds in state.grace_periods.items() if uid in state.holds}
        state.held_names = _latest(state.held_names, float, after=now - RETRY_SECONDS, most=MOST_WORKLOADS)
        state.unreplaced = _latest(state.unreplaced, float, after=0)
        state.runs = bounded(state.runs)


def _set_back(table: dict[str, Backoff], key: str, now: float, *, node: str = "") -> float:
    earlier = table.get(key)
    node = node if earlier is None or earlier.node == node else ""
    if earlier and earlier.until > now:  # nothing starts during a back-off, so this is more of the same incident
        table[key] = replace(earlier, node=node)
        return earlier.until - round(now)
    failures = earlier.failures + 1 if earlier else 1
    seconds: float = min(FIRST_BACKOFF * 2 ** min(failures - 1, 20), LONGEST_BACKOFF)
    table[key] = Backoff(failures, round(now + seconds), node)
    return seconds


def _forgive(table: dict[str, Backoff], key: str, now: float) -> None:
    if key in table and table[key].until <= now:
        del table[key]


def _merged(base: dict[str, T], ours: dict[str, T], theirs: dict[str, T]) -> dict[str, T]:
    """Their table, with our changes since `base`. We remove no entry that they have changed."""
    removed = {key for key in base.keys() - ours.keys() if theirs.get(key) == base[key]}
    kept = {key: value for key, value in theirs.items() if key not in removed}
    return kept | {key: value for key, value in ours.items() if base.get(key) != value}


def _latest(
    table: dict[str, T], time_of: Callable[[T], float], *, after: float, most: int = _MOST_OTHERS
) -> dict[str, T]:
    recent = [item for item in table.items() if time_of(item[1]) > after]
    return dict(sorted(recent, key=lambda item: -time_of(item[1]))[:most])
