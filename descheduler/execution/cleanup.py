"""A standing duty: compares what we have put on pods and nodes with what should be there, and mends the difference.

Scheduling gates are the business of `Nominations`, which lifts those that a killed process has left as well.
"""

from collections.abc import Collection, Iterator

from descheduler.execution.cache import ClusterCache, has_our_marks
from descheduler.execution.commands import CleanupWrite, Command, RestoreCost, ResumeTraffic, Unmark, Unreserve, Untaint
from descheduler.execution.config import RunConfig
from descheduler.execution.events import CleanupAnswered
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.execution.moves.start import late_failure, resume_starting, resume_surge
from descheduler.execution.moves.undo import is_surplus
from descheduler.execution.moves.verdicts import fails_after_success
from descheduler.execution.poll import Poll
from descheduler.execution.record import Record
from descheduler.execution.state.store import StateStore
from descheduler.model.owners import DEPLOYMENT
from descheduler.model.pod import DELETION_COST, LANDING_GATE, NOMINATED, SURGE, TEMPLATE_HASH, Pod
from descheduler.model.snapshot import Snapshot
from descheduler.model.surge import LOWEST_DELETION_COST, SurgeMark
from descheduler.simulation.cluster.pods import workload_of

_PASS_SECONDS = 0.5
_GRACE_SECONDS = 5.0  # for a mark that turns up while we watch: whoever wrote it may be about to remove it
_LONGEST_PAUSE = 30.0
_MOST_AT_ONCE = 8
_FOREVER = 10**18


class Cleanup:
    def __init__(self, cache: ClusterCache, store: StateStore, moves: ActiveMoves) -> None:
        self._cache, self._store, self._moves = cache, store, moves
        self._retries: dict[str, Poll] = {}  # by what each does
        self._inherited: set[str] | None = None  # the writes of the first pass that have yet to be tried
        self._next_pass = 0.0

    @property
    def is_busy(self) -> bool:
        """With what an earlier process has left. New moves wait for that."""
        return self._inherited is None or bool(self._inherited)

    def abandoned_moves(self, config: RunConfig, now: float) -> list[ActiveMove]:
        """What no move of this process follows: surges, starting replacements, and those that have failed late."""
        if now < self._next_pass:
            return []
        found, snapshot = list[ActiveMove](), self._cache.snapshot
        for pod in self._marked_pods(config):
            mark = pod.surge_mark if pod.released and not self._moves.knows(pod, now) else None
            if mark and not _is_reserved(mark, config, now):
                found.append(resume_surge(self._cache, pod, mark, config, now))
        for uid, starting in self._store.starting_pods():
            if (new := self._cache.pod(uid)) is None or new.terminating:
                self._store.forget_starting(uid)
            elif config.covers(new) and not self._moves.knows(new, now):
                found.append(resume_starting(self._cache, new, starting, config, now))
        for uid, origin in self._store.recent_successes(now):
            new = self._cache.pod(uid)
            if new and not ((node := snapshot.nodes.get(new.node)) and node.ready):
                self._store.forget_starting(uid)  # whatever follows is the node's fault
            elif new and config.covers(new) and fails_after_success(snapshot, new, now, may_recover=origin.may_recover):
                self._store.forget_starting(uid)
                found.append(late_failure(self._cache, new, origin, config, now))
        return found

    def due_writes(self, config: RunConfig, now: float, *, in_use: Collection[str]) -> list[Command]:
        """`in_use` holds the uids of the pods that we keep nominated or stopped, and the nodes that we keep tainted."""
        if now < self._next_pass:
            return []
        self._next_pass = now + _PASS_SECONDS
        wanted = {what_it_does(write): write for write in self._wanted(config, in_use, now)}
        not_before = now if self._inherited is None else now + _GRACE_SECONDS
        self._inherited = set(wanted) if self._inherited is None else self._inherited & wanted.keys()
        self._retries = {
            what: self._retries.get(what) or Poll(not_before=not_before, longest_pause=_LONGEST_PAUSE)
            for what in wanted
        }
        room, commands = _MOST_AT_ONCE - sum(poll.is_out for poll in self._retries.values()), list[Command]()
        for what, poll in self._retries.items():
            if len(commands) < room and poll.due(now):
                commands.append(wanted[what])
        return commands

    def hear(self, answer: CleanupAnswered, record: Record, now: float) -> None:
        what = what_it_does(answer.write)
        if poll := self._retries.get(what):
            poll.answered(now)
            self._next_pass = 0
        if self._inherited:
            self._inherited.discard(what)
        if not answer.problem:
            record.cleared_up.append(what)
        elif poll is None or poll.answers <= 1:
            record.not_cleared_up.append(f"could not {what}: {answer.problem}")
            record.warnings.append(record.not_cleared_up[-1])

    def _marked_pods(self, config: RunConfig) -> list[Pod]:
        pods = filter(None, map(self._cache.pod, self._cache.marked))
        return sorted(filter(config.clears_up, pods), key=lambda pod: pod.key)

    def _wanted(self, config: RunConfig, in_use: Collection[str], now: float) -> Iterator[CleanupWrite]:
        snapshot, pods = self._cache.snapshot, self._marked_pods(config)
        surging = {workload_of(snapshot, pod) for pod in pods if pod.released}
        for pod in pods:
            if NOMINATED in pod.annotations and LANDING_GATE not in pod.shape.gates and pod.uid not in in_use:
                yield Unreserve(pod)
            if (mark := pod.surge_mark) and not pod.released:  # it is back in its ReplicaSet
                yield Unmark(pod, mark)
            is_cheapest = pod.annotations.get(DELETION_COST) == LOWEST_DELETION_COST
            if is_cheapest and workload_of(snapshot, pod) not in surging and not is_surplus(self._cache.cluster(), pod):
                yield RestoreCost(pod)
            is_left_stopped = (
                pod.traffic_stopped and pod.uid not in in_use and (config.clean_up or not pod.is_in_traffic_stop(now))
            )
            if is_left_stopped and (node := snapshot.nodes.get(pod.node)) and node.ready:
                yield ResumeTraffic(pod)
        expired_by = _FOREVER if config.clean_up else int(now)  # a taint that has not expired may be another run's
        for name in sorted(self._cache.steered.difference(in_use)):
            if (snapshot.nodes[name].steered_until or 0) <= expired_by:
                yield Untaint(name, expired_by)


def _is_reserved(mark: SurgeMark, config: RunConfig, now: float) -> bool:
    """The process that began the surge may well be at work beside one that watches the whole cluster."""
    return config.stays_awake and not config.only_nodes and abs(now - mark.since) < mark.reserved_for


def what_it_does(write: CleanupWrite) -> str:
    match write:
        case Untaint(node):
            return f"remove the steering taint of {node}"
        case Unreserve(pod):
            return f"withdraw the nomination of {pod.key}"
        case Unmark(pod):
            return f"remove the marks of a surge from {pod.key}"
        case ResumeTraffic(pod):
            return f"put {pod.key} back into its Services"
        case RestoreCost(pod):
            return f"restore the deletion cost of {pod.key}"


def has_leftovers(snapshot: Snapshot, config: RunConfig, now: float) -> bool:
    """Whether a process with nothing to evict has cause to start the executor all the same."""
    expiries = (node.steered_until for node in snapshot.nodes.values() if node.steered_until is not None)
    if any(config.clean_up or expiry <= now for expiry in expiries):
        return True
    return any(has_our_marks(pod) and config.covers(pod) for pod in snapshot.pods)


def disbelieved_marks(snapshot: Snapshot, config: RunConfig) -> Iterator[str]:
    """Warnings about pods that a surge seems to have released, and that we can do nothing for."""
    for pod in snapshot.pods:
        if SURGE not in pod.annotations or pod.surge_mark:
            continue
        is_outside = pod.owner.type is DEPLOYMENT if pod.owner else TEMPLATE_HASH not in pod.labels
        if is_outside and pod.active and config.covers(pod):
            yield f"{pod.key} is outside its ReplicaSet, and its annotation {SURGE} is not valid for it; delete the pod"
