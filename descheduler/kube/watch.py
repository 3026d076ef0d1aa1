"""Follows one kind in a thread, from the version at which it was listed."""

import queue
import threading
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
import urllib3

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED
from descheduler.errors import DeschedulerError
from descheduler.kube.client import NETWORK_ERRORS, Client
from descheduler.kube.resources import RESOURCES

_SESSION_SECONDS = 60  # the server ends each watch after this, so a longer silence is a stall


class Change(NamedTuple):
    kind: str
    deleted: bool
    raw: bytes


class _Event(wire.Wire):
    type: str
    object: msgspec.Raw


class _Version(wire.Wire):
    resource_version: str = ""


class _Versioned(wire.Wire):
    metadata: _Version


class Watch:
    """`live` is set while changes are flowing. Once `expired`, only a new list can close the gap."""

    def __init__(self, client: Client, kind: str, version: str, changes: "queue.Queue[Change]") -> None:
        self._client, self._kind, self._version, self._changes = client, kind, version, changes
        self._closed = threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None
        self.live = self.expired = False
        self.problem = ""
        threading.Thread(target=self._run, daemon=True, name=f"watch {kind}").start()

    def close(self) -> None:
        self._closed.set()
        if response := self._response:
            with suppress(*NETWORK_ERRORS, ValueError, RuntimeError):
                response.shutdown()

    def _run(self) -> None:
        while not (self._closed.is_set() or self.expired):
            try:
                self._follow()
            except (DeschedulerError, *NETWORK_ERRORS, *MALFORMED) as error:
                self.problem = str(error)
            self.live = False
            self._closed.wait(0.5)

    def _follow(self) -> None:
        query = {
            "watch": 1,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _SESSION_SECONDS,
        }
        path = f"{RESOURCES[self._kind].path()}?{urlencode(query)}"
        with self._client.open("GET", path, timeout=_SESSION_SECONDS + 10) as response:
            self._response = response
            self.expired = response.status == 410
            if response.status != 200 or self._closed.is_set():
                raise DeschedulerError(f"watch {RESOURCES[self._kind]}: HTTP {response.status}")
            self.live, rest = True, b""
            for chunk in iter(lambda: response.read1(1 << 16), b""):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = msgspec.json.decode(line, type=_Event)
                    if event.type == "ERROR" or self._closed.is_set():  # an expired watch is HTTP 200, then this
                        self.expired = True
                        return
                    self._version = msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version
                    if event.type != "BOOKMARK":
                        self._changes.put(Change(self._kind, event.type == "DELETED", bytes(event.object)))
