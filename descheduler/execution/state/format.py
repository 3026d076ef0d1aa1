"""The format of the state ConfigMap. Fields are only added, so that an older release still reads it."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

FORMAT_VERSION = 1
KEY, DAMAGED_KEY = "state.json", "state.damaged"
Moment = Annotated[float, Meta(ge=0, le=1e11)]  # Unix seconds
Amount = Annotated[float, Meta(ge=0)]


class Backoff(Struct, frozen=True, omit_defaults=True):
    failures: Annotated[int, Meta(ge=1)]
    until: Moment
    node: str = ""  # where the workload's replacements failed, if all of them did so on one node


class Suspicion(Struct, frozen=True):
    """One replacement has failed on a node. A second, of another workload, tells whose fault that was."""

    workload: str
    until: Moment


class StartingPod(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A replacement that is looked at again: it was still starting when its run ended, or has only just succeeded."""

    profile: str
    strategy: str
    source: str
    until: Moment  # when it is no longer looked at
    may_recover: bool = False  # from a crash, as in a drain


class PastMove(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    at: Moment
    workload: str  # namespace/kind/name
    pod: str
    source: str = ""
    destination: str = ""
    strategy: str
    reason: str = ""
    outcome: str
    cause: str = ""
    evicted: bool = True  # false for a surge that was undone, and for a replacement that failed after its own run
    surge: bool = False
    downtime_seconds: float = 0
    replacement: str = ""


class PastHold(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Someone else's eviction, which the guard was asked about."""

    at: Moment
    workload: str
    pod: str
    node: str
    seconds: float = 0
    end: str
    detail: str = ""
    downtime: bool = False


class PastRun(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    started_at: Moment
    finished_at: Moment
    moves: tuple[PastMove, ...] = ()
    moves_cut: int = 0  # left out for their size
    errors: tuple[str, ...] = ()
    holds: tuple[PastHold, ...] = ()


class Sighting(Struct, frozen=True):
    """A node's reading has been too high in every cycle since `first`."""

    first: Moment
    last: Moment
    causes: dict[str, float]  # the percentages of the node that its largest pods used last


class MovingPod(Struct, frozen=True):
    """Until its replacement has a reading that proves something, that is expected to use the same."""

    use: tuple[Amount, Amount]  # millicores and bytes
    until: Moment


class MeasuredMove(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Apart from its PastMove, since a later run adds to it. Each pair is CPU and memory."""

    ended: Moment
    source: str
    before: tuple[Amount, Amount]  # of its node, in percent
    after: tuple[Amount, Amount] | None = None
    for_load: bool = False


class State(Struct, rename="camel"):
    """Workloads are keyed by namespace/kind/name."""

    version: int
    backoff: dict[str, Backoff] = field(default_factory=dict)  # workloads that are left alone
    last_run: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, Backoff] = field(default_factory=dict)  # nodes that get no pod
    suspects: dict[str, Suspicion] = field(default_factory=dict)  # by node
    down: dict[str, Moment] = field(default_factory=dict)  # workloads that we took down, and when
    resting: dict[str, Moment] = field(default_factory=dict)  # workloads that no move takes down until then
    starting: dict[str, StartingPod] = field(default_factory=dict)  # by the pod's uid
    no_direct_until: Moment = 0
    runs: list[PastRun] = field(default_factory=list)  # those that did something, the oldest first
    unreplaced: dict[str, Moment] = field(default_factory=dict)  # short of a pod, and when the newest was made
    succeeded: dict[str, StartingPod] = field(default_factory=dict)  # by the pod's uid
    holds: dict[str, Moment] = field(default_factory=dict)  # by the pod's uid: when its node's drain began
    held_names: dict[str, Moment] = field(default_factory=dict)  # that a new pod reuses: when each was last asked for
    high: dict[str, Sighting] = field(default_factory=dict)  # by node/profile/resource
    moving: dict[str, MovingPod] = field(default_factory=dict)  # by namespace/name, from when it is planned
    measured: dict[str, MeasuredMove] = field(default_factory=dict)  # by the move's workload/pod/time
    grace_periods: dict[str, int] = field(default_factory=dict)  # by a held pod's uid: its drainer's, if that is longer


def parse_state(text: str) -> State:
    """Raises ValueError."""
    try:
        state = msgspec.json.decode(text, type=State)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if state.version != FORMAT_VERSION:
        raise ValueError(f"format version {state.version} is not known to this release")
    return state
