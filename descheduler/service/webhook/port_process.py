"""The process that keeps the port when there is a webhook. It ends with the descheduler, even after a kill.

A thread would not do: collecting a large cluster's garbage holds the interpreter for tenths of a second, and every
pod that is created meanwhile would wait.
"""

import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import structlog

from descheduler.errors import InputError
from descheduler.options import Serving
from descheduler.service.http.server import CLIENT_SECONDS, Reviewer, serve
from descheduler.service.webhook.admission import WEBHOOK_PATH, Gatekeeper
from descheduler.service.webhook.calls import Peer
from descheduler.service.webhook.evictions import GUARD_PATH, HoldTable, review_eviction
from descheduler.service.webhook.relay import RELAYED_GUARD_PATH, RELAYED_PATH, Relay
from descheduler.supervisor import Supervisor

_GUARD_SECONDS = 4.0  # of the five after which the API server lets the eviction through
_GATE_SECONDS = 0.3  # to connect to the leader, and again to be answered: both fit in the API server's one second
_TAKEOVER_PAUSE = 0.2


class _NotAwake(Exception):
    """This replica does not lead, or has yet to read the cluster."""


class _Port:
    def __init__(self, parent: Peer) -> None:
        self._parent, self._supervisor, self._stack = parent, Supervisor(), ExitStack()
        self._gatekeeper, self._holds, self._relay = Gatekeeper(), HoldTable(), Relay()

    def run(self) -> None:
        orders: dict[str, Callable[..., object]] = {
            "listen": self._listen,
            "expect": self._gatekeeper.expect,
            "forget": self._gatekeeper.forget,
            "follow": self._relay.follow,
            "holds": self._holds.replace,
        }
        structlog.configure(processors=[structlog.processors.format_exc_info, self._log_in_parent])
        with self._supervisor.watching(), self._stack:
            self._parent.serve(orders, run=self._obey)

    def _obey(self, order: Callable[[], None]) -> None:
        if self._supervisor.failure:  # the descheduler winds down when we have gone
            sys.exit(1)
        order()

    def _listen(self, serving: Serving) -> str:
        """Returns what is wrong, if anything."""
        self._relay.cert_file = serving.cert_file or ""
        review_pod = self._gatekeeper.review
        reviewers: dict[str, Reviewer] = {
            GUARD_PATH: partial(self._review_eviction, may_relay=True),
            RELAYED_GUARD_PATH: partial(self._review_eviction, may_relay=False),
            WEBHOOK_PATH: lambda body: self._relay.ask(RELAYED_PATH, body, _GATE_SECONDS) or review_pod(body),
            RELAYED_PATH: review_pod,
        }
        metrics, healthy, ready = (
            partial(self._parent.call, name, seconds=CLIENT_SECONDS) for name in ("metrics", "healthy", "ready")
        )
        note = partial(self._parent.tell, "validities")
        try:
            self._stack.enter_context(
                serve(serving, self._supervisor, metrics, reviewers, healthy, ready, note_validities=note)
            )
        except InputError as error:
            return str(error)
        return ""

    def _review_eviction(self, body: bytes, *, may_relay: bool) -> bytes | None:
        """While a new leader is taking over, the eviction waits a moment for it."""
        deadline = time.monotonic() + _GUARD_SECONDS
        while not (relayed := self._relay.ask(RELAYED_GUARD_PATH, body, _GUARD_SECONDS) if may_relay else None):
            with suppress(_NotAwake):
                return review_eviction(body, partial(self._ask_guard, deadline))
            time.sleep(_TAKEOVER_PAUSE)
        return relayed

    def _ask_guard(self, deadline: float, namespace: str, name: str, uid: str, grace: int | None) -> tuple[int, str]:
        repeated = None if grace else self._holds.repeat(namespace, name, uid)  # the guard must hear of a grace period
        try:
            answer = repeated or self._parent.call("guard", namespace, name, uid, grace, seconds=_GUARD_SECONDS)
        except OSError:  # a fault of ours must not stand in a drain's way
            return 0, ""
        if answer is None and time.monotonic() < deadline:
            raise _NotAwake
        return answer or (0, "")

    def _log_in_parent(self, _logger: object, level: str, entry: Mapping[str, Any]) -> NoReturn:
        with suppress(OSError):
            self._parent.tell("log", level, entry)
        raise structlog.DropEvent


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGINT):  # the descheduler decides when to stop
        signal.signal(number, signal.SIG_IGN)
    _Port(Peer(Connection(int(sys.argv[1])))).run()
