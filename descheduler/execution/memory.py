"""What outlives a cycle: the workloads to leave alone, and a summary of the last run."""

from typing import Annotated, Any

import msgspec

FORMAT_VERSION = 1
KEY, DAMAGED_KEY = "state.json", "state.damaged"
FIRST_BACKOFF, LONGEST_BACKOFF = 600.0, 86400.0
MOST_WORKLOADS = 500  # under 200 KB with the longest names; a ConfigMap holds 1 MiB
_MOST_DAMAGED = 100_000


class Setback(msgspec.Struct):
    failures: Annotated[int, msgspec.Meta(ge=1)]
    until: Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class State(msgspec.Struct, rename="camel"):
    version: int
    backoff: dict[str, Setback] = msgspec.field(default_factory=dict)  # by namespace/kind/name
    last_run: dict[str, Any] = msgspec.field(default_factory=dict)


def parse_state(text: str) -> State:
    """Raises ValueError."""
    try:
        state = msgspec.json.decode(text, type=State)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if state.version != FORMAT_VERSION:
        raise ValueError(f"format version {state.version} is not known to this release")
    return state


class Memory:
    def __init__(self) -> None:
        self._backoff: dict[str, Setback] = {}
        self._forgiven: set[str] = set()
        self.last_run: dict[str, Any] = {}

    def backoff(self) -> dict[str, float]:
        return {workload: setback.until for workload, setback in self._backoff.items()}

    def setback(self, workload: str, now: float) -> float:
        """Returns for how long the workload is left alone: twice as long each time."""
        failures = self._backoff[workload].failures + 1 if workload in self._backoff else 1
        seconds: float = min(FIRST_BACKOFF * 2 ** min(failures - 1, 20), LONGEST_BACKOFF)
        self._backoff[workload] = Setback(failures, round(now + seconds))
        self._forgiven.discard(workload)
        self._trim(now)
        return seconds

    def success(self, workload: str, now: float) -> None:
        if workload in self._backoff and self._backoff[workload].until <= now:
            del self._backoff[workload]
            self._forgiven.add(workload)

    def absorb(self, data: dict[str, str], now: float) -> None:
        """Takes in a ConfigMap's data. Raises ValueError if it is damaged."""
        for workload, stored in parse_state(data[KEY]).backoff.items() if KEY in data else ():
            known = self._backoff.get(workload)
            if (known is None or known.until < stored.until) and (workload not in self._forgiven or stored.until > now):
                self._backoff[workload] = stored
        self._trim(now)

    def stored_over(self, data: dict[str, str], now: float) -> dict[str, str]:
        """The new data. What another run wrote meanwhile is kept, and a damaged state is set aside."""
        try:
            self.absorb(data, now)
        except ValueError:
            data = data | {DAMAGED_KEY: data[KEY][:_MOST_DAMAGED]}
        return data | {KEY: msgspec.json.encode(State(FORMAT_VERSION, self._backoff, self.last_run)).decode()}

    def _trim(self, now: float) -> None:
        recent = [item for item in self._backoff.items() if item[1].until > now - LONGEST_BACKOFF]
        self._backoff = dict(sorted(recent, key=lambda item: -item[1].until)[:MOST_WORKLOADS])
