"""Follows one kind from the version at which it was listed."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlencode

import msgspec
import urllib3

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED
from descheduler.errors import ClusterError, DeschedulerError
from descheduler.kube.client import NETWORK_ERRORS, Client, retry_after
from descheduler.kube.resources import RESOURCES
from descheduler.supervisor import IO_SECONDS, WORK_SECONDS, Supervisor

_SESSION_SECONDS = 60  # the server ends each watch after this, so a longer silence is a stall
_CATCH_UP_SECONDS = 1
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.5, 4.0, 300.0


class _Event(wire.Wire):
    type: str
    object: msgspec.Raw


class _Version(wire.Wire):
    resource_version: str = ""


class _Versioned(wire.Wire):
    metadata: _Version


class Watch:
    """Hands each change to `take`, as the object and whether it was deleted."""

    def __init__(
        self, client: Client, kind: str, version: str, take: Callable[[bytes, bool], None], supervisor: Supervisor
    ) -> None:
        self._client, self._kind, self._version, self._hand_on = client, kind, version, take
        self._pulse, self._closed = supervisor.pulse, threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None
        self._caught_up, self._expired = False, not version
        self._live_until = 0.0
        self._silent_since = float("inf")  # while a session that follows a complete one waits for news
        self._retry_after = 0.0
        self.refused_since = 0.0  # perhaps only for now: a starting API server says 403 until it has read the roles
        self.problem = ""  # why it is not live, if that is known

    @property
    def live(self) -> bool:
        """Whether every change up to a moment ago has been handed on."""
        now = time.monotonic()
        return now < self._live_until or now > self._silent_since + _CATCH_UP_SECONDS

    def close(self) -> None:
        self._closed.set()
        if response := self._response:
            with suppress(*NETWORK_ERRORS, ValueError, RuntimeError):
                response.shutdown()

    def run(self) -> None:
        """Returns when the watch is closed, or has expired, so that only a new list closes the gap."""
        pause = _FIRST_PAUSE
        try:
            while not (self._closed.is_set() or self._expired):
                self._pulse(IO_SECONDS)
                try:
                    self._follow()
                    pause = _FIRST_PAUSE
                except (DeschedulerError, *NETWORK_ERRORS, *MALFORMED) as error:
                    self.problem, self._caught_up = str(error), False
                    self._live_until, self._silent_since = 0, float("inf")
                    self._closed.wait(max(pause, self._retry_after))
                    pause = min(pause * 2, _LONGEST_PAUSE)
        finally:
            self._live_until, self._silent_since = 0, float("inf")

    def _follow(self) -> None:
        """One session. Until it has caught up they are short: the server sends all that it has before it ends one."""
        began, seconds = time.monotonic(), _SESSION_SECONDS if self._caught_up else _CATCH_UP_SECONDS
        query = {"watch": 1, "resourceVersion": self._version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        path = f"{RESOURCES[self._kind].path()}?{urlencode(query)}"
        self._retry_after = 0
        with self._client.open("GET", path, timeout=_SESSION_SECONDS + 10) as response:
            self._response, opened = response, time.monotonic()
            self._accept(response)
            present = None if self._caught_up and opened - began < _CATCH_UP_SECONDS else self._present_version()
            self._note(present)
            heard_at, rest = opened, b""
            while chunk := self._read(response):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    if not self._take(line):
                        return
                heard_at = time.monotonic()
                self._note(present)
            if rest.strip() and not self._take(rest):
                return
        if time.monotonic() - opened < _CATCH_UP_SECONDS / 2:
            raise DeschedulerError(f"watch {RESOURCES[self._kind]}: the server ended it at once")
        self._caught_up = self.live or time.monotonic() - heard_at > _CATCH_UP_SECONDS / 2
        self._live_until = min(self._live_until, time.monotonic() + _CATCH_UP_SECONDS)  # for the next session to open

    def _accept(self, response: urllib3.BaseHTTPResponse) -> None:
        self._expired = response.status in (404, 410)  # a list shows whether the kind is still served
        self._retry_after = min(retry_after(response) or 0, _LONGEST_RETRY_AFTER)
        self.refused_since = (self.refused_since or time.monotonic()) if response.status == 403 else 0
        if self.refused_since:
            raise ClusterError(f"missing permission: watch {RESOURCES[self._kind]}")
        if response.status != 200 or self._closed.is_set():
            raise ClusterError(f"watch {RESOURCES[self._kind]}: HTTP {response.status}")
        self.problem = ""

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        if self._caught_up:
            self._silent_since = time.monotonic()
        self._pulse(IO_SECONDS)
        chunk = response.read1(1 << 16)
        self._pulse(WORK_SECONDS)
        is_live = time.monotonic() > self._silent_since + _CATCH_UP_SECONDS
        self._live_until, self._silent_since = float("inf") if is_live else self._live_until, float("inf")
        return chunk

    def _take(self, line: bytes) -> bool:
        """False if the watch is over."""
        event = msgspec.json.decode(line, type=_Event)
        if event.type == "ERROR" or self._closed.is_set():  # an expired watch is HTTP 200, then this
            self._expired = True
            return False
        self._version = msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version
        if event.type != "BOOKMARK":
            self._hand_on(bytes(event.object), event.type == "DELETED")
        return True

    def _present_version(self) -> str:
        """From a list that holds nothing. It counts writes to every kind, so a quiet watch may never reach it."""
        path = RESOURCES[self._kind].path("default" if self._kind == "Pod" else "")
        reply = self._client.send("GET", f"{path}?fieldSelector=metadata.name%3D-", throttled=False)
        return str(reply.body.get("metadata", {}).get("resourceVersion", ""))

    def _note(self, present: str | None) -> None:
        comparable = present is not None and present.isdecimal() and self._version.isdecimal()
        if present is None or (comparable and int(self._version) >= int(present)):
            self._live_until = float("inf")
