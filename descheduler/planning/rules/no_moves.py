"""The `no-moves` annotation: the hours in which a team's pods stay where they are."""

from collections.abc import Iterator
from functools import lru_cache

from descheduler.model.duration import Duration, format_time
from descheduler.model.owners import BUILT_IN, DEPLOYMENT
from descheduler.model.pod import NO_MOVES, Pod
from descheduler.model.schedule import Schedule
from descheduler.model.snapshot import Bearer, Snapshot
from descheduler.planning.config.settings import Window
from descheduler.planning.refusals import Code, Refusal

_LONGEST_TEXT, _MOST_WINDOWS = 1024, 16
_MOST_WARNINGS = 10
_SOME_MONDAY = 1767571200  # 2026-01-05
_EXAMPLE = '"CRON_TZ=Europe/Berlin 0 9 * * mon-fri 8h"'


def no_moves_refusal(snapshot: Snapshot, pod: Pod, now: float) -> Refusal | None:
    """The windows of the pod, its owners and its Namespace all hold. A finished pod has nothing left to disturb."""
    texts = [("its", pod.annotations.get(NO_MOVES))]
    texts += [(f"its {bearer.kind}'s", snapshot.no_moves[bearer]) for bearer in _bearers_over(snapshot, pod)]
    for whose, text in texts:
        if text is not None and not pod.finished and (refusal := _refusal(whose, text, int(now))) is not None:
            return refusal
    return None


def _bearers_over(snapshot: Snapshot, pod: Pod) -> list[Bearer]:
    controller = snapshot.controller_of(pod)
    owners = filter(None, (pod.owner, controller and controller.parent))
    # A custom owner may share a built-in one's kind and name.
    bearers = [Bearer(pod.namespace, each.kind, each.name) for each in owners if each.type is BUILT_IN.get(each.kind)]
    bearers.append(Bearer.of("Namespace", "", pod.namespace))
    return [bearer for bearer in bearers if bearer in snapshot.no_moves and not _is_copy(snapshot, bearer)]


def _is_copy(snapshot: Snapshot, bearer: Bearer) -> bool:
    """A Deployment copies its annotations to its ReplicaSet, and never removes one there. So its own word counts."""
    parent = controller.parent if (controller := snapshot.controllers.get(bearer)) else None
    return parent is not None and parent.type is DEPLOYMENT and (bearer.namespace, parent.name) in snapshot.deployments


def _name_of(bearer: Bearer) -> str:
    name = bearer.name if bearer.kind == "Namespace" else f"{bearer.namespace}/{bearer.name}"
    return f"the {bearer.kind} {name}"


def malformed_no_moves(snapshot: Snapshot) -> Iterator[str]:
    """One warning for each text, since replicas share theirs."""
    found_on = sorted(snapshot.no_moves.items(), reverse=True)
    bearers = {text: _name_of(bearer) for bearer, text in found_on if not _is_copy(snapshot, bearer)}
    for pod in snapshot.pods:
        if pod.annotations and NO_MOVES in pod.annotations:
            bearers.setdefault(pod.annotations[NO_MOVES], f"the pod {pod.key}")
    broken = [(bearer, found) for text, bearer in bearers.items() if isinstance(found := _windows(text), str)]
    for bearer, problem in broken[:_MOST_WARNINGS]:
        yield f"{NO_MOVES} on {bearer} cannot be read, so no pod that it applies to is moved: {problem}"
    if more := len(broken[_MOST_WARNINGS:]):
        yield f"{more:,} more values of {NO_MOVES} cannot be read"


@lru_cache(1024)
def ever_allows_moves(text: str) -> bool:
    """Judged by a sample: each third hour of one week."""
    return any(_refusal("", text, _SOME_MONDAY + hour * 3600) is None for hour in range(0, 7 * 24, 3))


@lru_cache(1024)
def _refusal(whose: str, text: str, now: int) -> Refusal | None:
    if isinstance(windows := _windows(text), str):
        return Refusal(
            Code.OPTED_OUT, f"{whose} annotation {NO_MOVES} cannot be read: {windows}", "mend the annotation"
        )
    ends = [start + window.duration.seconds for window in windows if (start := window.opens(now)) <= now]
    if not ends:
        return None
    return Refusal(Code.OPTED_OUT, f"{whose} annotation {NO_MOVES} keeps it until at least {format_time(max(ends))}")


@lru_cache(1024)
def _windows(text: str) -> tuple[Window, ...] | str:
    """Or what is wrong with the text."""
    parts = [part.split() for part in text[:_LONGEST_TEXT].split(";") if part.strip()]
    if len(text) > _LONGEST_TEXT or len(parts) > _MOST_WINDOWS:
        return f"it may have at most {_MOST_WINDOWS} windows and {_LONGEST_TEXT:,} characters"
    try:
        windows = tuple(
            Window(duration=Duration(words[-1]), schedule=Schedule(" ".join(words[:-1]))) for words in parts
        )
    except ValueError as error:
        return f"{error}; write a schedule and then a duration, as in {_EXAMPLE}"
    if not windows or not all(window.duration.seconds and window.schedule.fires for window in windows):
        return f"a window must open at some time and last a while, as {_EXAMPLE} does"
    return windows
