"""Chooses a replacement's node: the webhook gates the new pod, and we nominate its node and lift the gate."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from descheduler.execution.cache import ClusterCache
from descheduler.execution.commands import Command, Expect, Forget, LiftAllGates, Reserve, Ungate, Unreserve
from descheduler.execution.config import RunConfig
from descheduler.execution.events import Ungated
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.groups import GroupProgress
from descheduler.execution.poll import Poll
from descheduler.execution.record import Record
from descheduler.model.pod import LANDING_GATE, Pod
from descheduler.planning.disruptions import Room

_RENOMINATE_SECONDS = 0.2  # for the watch to show a nomination
_GRACE_SECONDS = 2.0  # for a gate that we did not ask for: another run may be about to nominate its pod
_LONGEST_PAUSE = 4.0
_MOST_PATIENT_TRIES = 8  # to lift a gate, before a batch no longer waits for that


@dataclass
class _Gated:
    pod: Pod
    tries: Poll
    problem: str = ""  # of the last try


class Nominations:
    """Lifts every gate of ours, whichever process it was set for, and tries again until it has."""

    def __init__(self, cache: ClusterCache, config: RunConfig) -> None:
        self._cache, self._covers = cache, config.clears_up
        self._expected: list[ActiveMove] = []  # the webhook gates their owners' new pods
        self._nominated: dict[ActiveMove, Pod] = {}  # and its replacement, whose landing is yet to be seen
        self._namespaces: set[str] = set()  # in which pods were expected
        self._gated: dict[str, _Gated] = {}  # by uid
        self._reserved: dict[Room, float] = {}  # and when its Pending pod may be nominated again
        self._failure = ""
        for pod in filter(None, map(cache.pod, sorted(cache.marked))):
            self.see(pod, -_GRACE_SECONDS)

    @property
    def has_gated_pods(self) -> bool:
        return bool(self._gated)

    @property
    def is_lifting(self) -> bool:
        return any(gated.tries.answers < _MOST_PATIENT_TRIES for gated in self._gated.values())

    @property
    def reserved_pods(self) -> list[str]:
        return [room.beneficiary.uid for room in self._reserved]

    def stuck_gates(self) -> Iterator[str]:
        for gated in self._gated.values():
            if gated.problem:
                yield f"{gated.pod.key} keeps our scheduling gate, and cannot run: {gated.problem}"

    def give_up(self, why: str) -> None:
        """A gate or a nomination has not taken, so moves should go by the forecast for a while."""
        self._failure = self._failure or why

    def take_failure(self) -> str:
        failure, self._failure = self._failure, ""
        return failure

    def hear(self, answer: Ungated, record: Record, now: float) -> None:
        if gated := self._gated.get(answer.pod.uid):
            gated.tries.answered(now)
            gated.problem = "" if answer.evicted else answer.problem
        if answer.problem:
            self.give_up(f"the scheduling gate of {answer.pod.key} could not be lifted ({answer.problem})")
        else:
            record.cleared_up.append(f"lift the scheduling gate of {answer.pod.key}")
        if answer.evicted:
            record.warnings.append(f"{answer.pod.key} was evicted before it ran, since its gate could not be lifted")

    def see(self, pod: Pod, now: float) -> None:
        if not (LANDING_GATE in pod.shape.gates and pod.active and self._covers(pod)):
            self._gated.pop(pod.uid, None)
        elif pod.uid not in self._gated:
            is_expected = any(move.controller in pod.owners for move in self._expected)
            not_before = now if is_expected else now + _GRACE_SECONDS
            self._gated[pod.uid] = _Gated(pod, Poll(not_before=not_before, longest_pause=_LONGEST_PAUSE))

    def prepare(self, move: ActiveMove, now: float, *, may_reserve: bool) -> list[Command]:
        """What must be done just before the move's first write."""
        commands: list[Command] = []
        group, owner = move.planned.group, move.controller
        if may_reserve and isinstance(group, Room) and group not in self._reserved:
            commands.append(self._reserve(group, now))
        if move.planned.direct and owner:
            self._expected.append(move)
            self._namespaces.add(move.pod.namespace)
            name = move.pod.name if owner.type.reuses_pod_names else ""
            commands.append(Expect(move.pod, owner, name, seconds=move.settings.wave_seconds))
        return commands

    def follow(self, moves: Iterable[ActiveMove], groups: Sequence[GroupProgress], now: float) -> list[Command]:
        """`groups` are those that have begun, and are not concluded."""
        commands: list[Command] = []
        awaited = [move for move in moves if move.is_awaited]
        gates_resist = any(gated.problem for gated in self._gated.values())
        for move in list(self._expected):
            if move.result.replacement or gates_resist or move not in awaited:
                self._expected.remove(move)
                commands.append(Forget(move.pod))
                self._await_nomination(move)
        nominees = {pod.uid: move.planned.expected[0] for move, pod in self._nominated.items()}
        for uid, gated in self._gated.items():  # a scale-up's pod may have been gated too, and goes where it likes
            if gated.tries.due(now):
                commands.append(Ungate(gated.pod, nominees.get(uid, "")))
        begun = {progress.group for progress in groups} | {move.planned.group for move in awaited}
        return commands + self._verify_landings() + self._keep_rooms(begun, now)

    def close(self) -> list[Command]:
        commands: list[Command] = [Forget(move.pod) for move in self._expected]
        commands += [Ungate(gated.pod) for gated in self._gated.values()]
        commands += [Unreserve(pod, move.planned.expected[0]) for move, pod in self._nominated.items()]
        if self._namespaces:
            commands.append(LiftAllGates(tuple(sorted(self._namespaces))))
        return commands + [Unreserve(room.beneficiary) for room in self._reserved]

    def _await_nomination(self, move: ActiveMove) -> None:
        if (new := move.result.replacement) is None:
            return
        if new.uid not in self._gated and not self._cache.latest(new).terminating:
            self.give_up(f"the webhook did not gate {new.key}")
        elif new.shape.gates == (LANDING_GATE,):  # behind another gate, a nomination would only hold room
            self._nominated[move] = new

    def _verify_landings(self) -> list[Command]:
        commands: list[Command] = []
        for move, nominee in list(self._nominated.items()):
            pod, chosen = self._cache.latest(nominee), move.planned.expected[0]
            if pod.active and not pod.node and move.is_unlanded:
                continue
            del self._nominated[move]
            if pod.node not in ("", chosen):
                self.give_up(f"{pod.key} was nominated for {chosen}, and landed on {pod.node}")
            elif pod.active and not pod.node:
                commands.append(Unreserve(pod, chosen))
        return commands

    def _keep_rooms(self, begun: Collection[object], now: float) -> list[Command]:
        """The scheduler may clear a nomination each time that it fails to place the pod."""
        commands: list[Command] = []
        for room, again_at in list(self._reserved.items()):
            pod = self._cache.latest(room.beneficiary)
            has_place = pod.node or pod.status.nominated or pod.uid in self._cache.reserved
            if room not in begun:
                del self._reserved[room]
                commands.append(Unreserve(pod))
            elif pod.active and not has_place and now >= again_at:
                commands.append(self._reserve(room, now))
        return commands

    def _reserve(self, room: Room, now: float) -> Command:
        self._reserved[room] = now + _RENOMINATE_SECONDS
        return Reserve(room.beneficiary, room.node)
