"""Lists each kind once, watches it from there, and lists it again whenever its watch has expired."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder, only_named
from descheduler.decoding.entries import Name
from descheduler.errors import ClusterError
from descheduler.execution.events import Changed, Event, Relisted, Unreadable
from descheduler.kube.client import Client
from descheduler.kube.lists import list_objects
from descheduler.kube.watch import Watch
from descheduler.supervisor import IO_SECONDS, Supervisor

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0  # between lists, on top of the time that the last one took
_HEALTHY_SECONDS = 30.0  # a watch that has lasted this long starts the pauses afresh


class Informer:
    """One kind, on a thread of its own. It hands each event to `take` while it holds `lock`."""

    def __init__(
        self,
        kind: str,
        client: Client,
        builder: SnapshotBuilder,
        *,
        lock: AbstractContextManager[object],
        take: Callable[[Event], None],
        supervisor: Supervisor,
    ) -> None:
        self._kind, self._client, self._builder, self._lock, self._take = kind, client, builder, lock, take
        self._supervisor, self._closed = supervisor, threading.Event()
        self._watch: Watch | None = None
        self._list_problem, self._list_refused_since = "", 0.0
        self.is_dropped = False  # the cache does without the kind, until it has been listed again

    @property
    def is_live(self) -> bool:
        return self._watch is not None and self._watch.live

    @property
    def is_behind(self) -> bool:
        return not (self.is_live or self.is_dropped)

    def is_newly_refused(self, seconds: float) -> bool:
        return self._watch is not None and time.monotonic() - seconds < (self._watch.refused_since or float("-inf"))

    @property
    def refused_since(self) -> float:
        """By `time.monotonic`, or 0 if neither its list nor its watch is refused."""
        return self._list_refused_since or (self._watch.refused_since if self._watch else 0)

    @property
    def problem(self) -> str:
        return self._list_problem or (self._watch.problem if self._watch else "")

    def start(self, version: str) -> None:
        """From the version of a list that the cache holds."""
        self._supervisor.start(f"watch {self._kind}", lambda: self._run(version))

    def list_all(self) -> str:
        """Returns the list's version. Raises ClusterError."""
        uids, names, unreadable = set[str](), set[Name](), list[Unreadable]()

        def take(kind: str, raw: wire.Object) -> None:
            meta = raw.metadata
            uids.add(meta.uid) if kind == "Pod" else names.add(Name(meta.namespace, meta.name))
            self._hand_on(Changed(kind, raw))

        def doubt(kind: str, raw: bytes, error: Exception) -> None:
            unreadable.append(Unreadable(kind, raw, error))

        version = list_objects(self._client, self._kind, self._builder, take, doubt=doubt)
        with self._lock:
            self.is_dropped, self._list_refused_since = False, 0
            self._hand_on(Relisted(self._kind, uids or names))
        for event in unreadable:
            self._hand_on(event)
        return version

    def relist(self) -> None:
        if self._watch:
            self._watch.close()

    def close(self) -> None:
        self._closed.set()
        self.relist()

    def _run(self, version: str) -> None:
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            began, self._watch = time.monotonic(), Watch(self._client, self._kind, version, self._see, self._supervisor)
            if not self._closed.is_set():
                self._watch.run()
            pause = _FIRST_PAUSE if time.monotonic() > began + _HEALTHY_SECONDS else pause
            while not self._closed.wait(pause):
                self._supervisor.pulse(IO_SECONDS)
                began = time.monotonic()
                try:
                    version, self._list_problem = self.list_all(), ""
                    break
                except ClusterError as error:
                    self._list_problem = str(error)
                    self._list_refused_since = (self._list_refused_since or began) if error.status in (403, 404) else 0
                finally:
                    pause = min(pause * 2, _LONGEST_PAUSE + time.monotonic() - began)

    def _see(self, raw: bytes, deleted: bool) -> None:
        try:
            event: Event = Changed(self._kind, self._builder.decode(self._kind, raw), deleted)
        except MALFORMED as error:
            event = Changed(self._kind, only_named(raw), deleted) if deleted else Unreadable(self._kind, raw, error)
        self._hand_on(event)

    def _hand_on(self, event: Event) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._take(event)
