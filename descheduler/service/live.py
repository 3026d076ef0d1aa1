"""The watched cluster and its executor, as the cycles of one process use them."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager

from descheduler.decoding.builder import SnapshotBuilder, put_in_order
from descheduler.errors import ClusterError, MissingPermission
from descheduler.execution import commands, events
from descheduler.execution.batch import Batch
from descheduler.execution.cache import ClusterCache
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.executor import Executor
from descheduler.execution.guard.guard import GuardAnswer
from descheduler.execution.io.effects import Effects, Webhook
from descheduler.execution.io.event_recorder import EventRecorder
from descheduler.execution.io.loop import ANNOUNCEMENTS, Loop
from descheduler.execution.record import Record
from descheduler.kube.client import Client
from descheduler.kube.reader import ESSENTIAL, OPTIONAL, Reading, kinds_to_read, server_version
from descheduler.kube.resources import RESOURCES
from descheduler.kube.usage import read_usage
from descheduler.model.node import Node
from descheduler.model.pace import Pace
from descheduler.model.pod import Pod
from descheduler.model.snapshot import Snapshot
from descheduler.planning.policy import Policy
from descheduler.service.state import SavedState
from descheduler.simulation.cluster.pods import Workload
from descheduler.supervisor import Supervisor

_POLL_SECONDS = 0.02
_TERMINATION = "its containers to stop, and any finalizers to go"
_ANNOUNCEMENT_SECONDS = 5.0  # a report waits this long for the kubelet's words about a failure


class LiveCluster:
    """Several threads may call it. It starts from a reading, and from then on watches what it has read."""

    def __init__(
        self,
        client: Client,
        reading: Reading[SnapshotBuilder],
        config: RunConfig,
        state: SavedState,
        *,
        supervisor: Supervisor,
        webhook: Webhook | None,
        stopping: Callable[[], str],
        count: Callable[[commands.Announcing], None],
        has_stated_version: bool,
    ) -> None:
        self._client, self._builder, self._versions, self._count = client, reading.builder, reading.versions, count
        self._lock: AbstractContextManager[object] = state.lock
        self._has_stated_version = has_stated_version  # of Kubernetes, by --kubernetes-version
        self._now = client.clock.steady_now
        self._cache = ClusterCache(reading.builder)
        self._executor = Executor(config, self._cache, state.store)
        effects = Effects(
            client=client,
            builder=reading.builder,
            announce=self._announce,
            webhook=webhook,
            stopping=lambda: supervisor.failure or stopping(),
            save_state=state.write,
        )
        self._loop = Loop(self._executor, effects, lock=self._lock, now=self._now, supervisor=supervisor)
        self._supervisor, self.is_awake = supervisor, False
        self.recorder = EventRecorder(client, self._loop.writers)

    def start(self) -> None:
        self._loop.start(self._versions)

    def await_watches(self) -> None:
        """Gives them a moment to bring what has changed since the lists."""
        self._loop.await_watches()
        self.is_awake = True

    @property
    def is_current(self) -> bool:
        """Whether every watch has caught up."""
        return self._cache.is_current

    @property
    def failure(self) -> str:
        """The error that stops the executor, if any."""
        return self._executor.failure or self._supervisor.failure

    def stop(self, why: str) -> None:
        """Returns when the executor has cleared up."""
        self._loop.take(events.Stop(why))
        self.join()

    def join(self) -> None:
        while not self._loop.join(_POLL_SECONDS):  # in steps, so that the main thread can take a signal
            pass

    def refresh(self, policy: Policy, extra_kinds: Callable[[Snapshot], set[str]]) -> None:
        """Reads what the policy needs and no watch keeps up to date. One cycle at a time. Raises ClusterError."""
        warnings, measured = self._read_what_is_not_watched(policy, extra_kinds), SnapshotBuilder()
        read_usage(self._client, policy, measured)
        version = server_version(self._client)
        with self._lock:
            snapshot = self._cache.snapshot
            snapshot.usage, snapshot.taken_at = measured.snapshot.usage, round(self._client.clock.now(), 3)
            snapshot.usage_problem = measured.snapshot.usage_problem
            snapshot.warnings = [*self._builder.doubts(), *warnings, *measured.snapshot.warnings]
            if not self._has_stated_version and version != snapshot.version:
                snapshot.version = version
                self._cache.release_cluster()  # it simulates the scheduler of the old version

    def copy(self) -> Snapshot:
        """To plan on."""
        with self._lock:
            self._executor.triggers.planning()
            snapshot = self._cache.copy()
        return put_in_order(snapshot)

    def submit(self, request: Request) -> Batch:
        with self._lock:
            batch = self._executor.submit(request, self._now())
        self._loop.wake()
        return batch

    def wait_for(self, batch: Batch, show: Callable[[str], None]) -> None:
        while True:
            with self._lock:
                if batch.ended or self._loop.has_ended:
                    break
                summary = batch.summary
            show(summary)
            time.sleep(_POLL_SECONDS)
        self._loop.writers.wait(key=ANNOUNCEMENTS, patience=_ANNOUNCEMENT_SECONDS)

    def answer_eviction(
        self, namespace: str, name: str, uid: str, grace_seconds: int | None, *, node_was_read: bool = False
    ) -> GuardAnswer:
        self._loop.expect_another_call()
        with self._lock:
            was_idle = self._executor.is_idle
            verdict = self._executor.guard.answer(
                namespace, name, self._now(), uid=uid, grace_seconds=grace_seconds, node_was_read=node_was_read
            )
            self._loop.expect_another_call()
        if verdict.code and was_idle:
            self._loop.wake()
        return verdict

    def exchange_holds(self, asked: list[str]) -> tuple[dict[str, tuple[str, str, float]], set[str]]:
        """Tells the guard which pods were asked for again, and returns its `repeats` and its `known_keys`."""
        with self._lock:
            guard, now = self._executor.guard, self._now()
            guard.note_repeats(asked, now)
            return guard.repeats(now), guard.known_keys()

    def look_up(self, namespace: str, name: str) -> tuple[Pod | None, Node | None]:
        """Without the lock, since it only reads single entries. What it misses may be there all the same."""
        pod = self._cache.named(namespace, name) if self._cache.has_names else None
        return pod, self._cache.snapshot.nodes.get(pod.node) if pod else None

    @property
    def paces(self) -> Mapping[Workload, Pace]:
        return self._cache.paces

    def uncordoned(self, names: Iterable[str]) -> list[str]:
        with self._lock:
            nodes = self._cache.snapshot.nodes
            return [name for name in names if name in nodes and not nodes[name].cordoned]

    def pods_on(self, names: Iterable[str]) -> dict[str, list[tuple[Pod, str]]]:
        """Each pod comes with what its move is waiting for, if it has one."""
        found: dict[str, list[tuple[Pod, str]]] = {name: [] for name in names}
        with self._lock:
            awaited = self._executor.awaited()
            for pod in self._cache.with_pods().pods:
                if pod.node in found:
                    found[pod.node].append((pod, _TERMINATION if pod.terminating else awaited.get(pod.uid, "")))
        return found

    def refusals_so_far(self, batch: Batch) -> Record:
        """Of a batch that may still be open."""
        with self._lock:
            return Record(dropped=list(batch.record.dropped), refused=list(batch.record.refused))

    def moving_pods(self) -> set[str]:
        """The uids of those whose moves are under way."""
        with self._lock:
            return set(self._executor.awaited())

    def open_surges(self) -> list[str]:
        """A warning for each surge that an earlier cycle has left under way."""
        with self._lock:
            results = [surge.report_so_far() for surge in self._executor.open_surges]
        return [f"the surge of {each.pod.key}, from an earlier cycle, is under way: {each.remark}" for each in results]

    def take_standing_record(self) -> Record:
        with self._lock:
            record = self._executor.take_standing_record(self._now())
        if record.results:
            self._loop.writers.wait(key=ANNOUNCEMENTS, patience=_ANNOUNCEMENT_SECONDS)
        return record

    def take_due_change(self) -> str:
        with self._lock:
            return self._executor.triggers.take_due(self._now()) if self._cache.is_current else ""

    def plan_again(self, cause: str) -> None:
        with self._lock:
            self._executor.triggers.again(cause, self._now())

    def _read_what_is_not_watched(self, policy: Policy, extra_kinds: Callable[[Snapshot], set[str]]) -> list[str]:
        """Returns warnings."""
        if not policy.annotations <= self._builder.annotations:
            self._builder.keep_annotations(policy.annotations)
            self._loop.relist("Pod")
        done: set[str] = set()
        warnings: list[str] = []
        wanted = self._loop.kinds  # also those that no policy needs any more, since the cache still holds them
        while wanted:  # what one list brings may call for another
            warnings += filter(None, map(self._relist, self._loop.unwatched(wanted)))
            done.update(wanted)
            with self._lock:
                snapshot = self._cache.with_pods()
                kinds = (*sorted(extra_kinds(snapshot)), *kinds_to_read(policy, snapshot))
            wanted = [kind for kind in dict.fromkeys(kinds) if kind not in done]
        return [*warnings, *self._loop.drop_reasons]

    def _relist(self, kind: str) -> str:
        """Returns a warning, if the cycle can go on without the kind."""
        try:
            self._loop.relist(kind)
        except ClusterError as error:
            if error.status != 403 and not (error.status == 404 and kind in OPTIONAL):
                raise
            if kind in ESSENTIAL:
                raise MissingPermission(f"list {RESOURCES[kind]}") from None
            self._loop.forget(kind)
            return f"missing permission: list {RESOURCES[kind]}" if error.status == 403 else ""
        return ""

    def _announce(self, announcement: commands.Announcing) -> None:
        self._count(announcement)
        self.recorder.announce(announcement)
