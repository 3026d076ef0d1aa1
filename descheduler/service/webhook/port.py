"""Starts and supervises the process that serves the webhooks, and keeps it up to date."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from queue import SimpleQueue

import structlog

from descheduler.errors import DeschedulerError, InputError
from descheduler.options import Serving
from descheduler.service.guard import GuardCalls
from descheduler.service.http.server import NoteValidities
from descheduler.service.webhook.admission import Expectation
from descheduler.service.webhook.calls import Peer
from descheduler.service.webhook.relay import own_address
from descheduler.supervisor import IO_SECONDS, Supervisor

log = structlog.get_logger()
_START_SECONDS = 20.0  # enough for the process to start on a throttled CPU
_STALL_SECONDS = 10.0
_PUSH_SECONDS = 0.25


class WebhookPort:
    """Each call has taken effect when it returns, unless the supervisor has a failure by then."""

    def __init__(self, process: "subprocess.Popen[bytes]", peer: Peer, supervisor: Supervisor, address: str) -> None:
        self.process, self._peer, self._supervisor = process, peer, supervisor
        self.address = address  # at which other replicas reach it
        self.guard: GuardCalls | None = None
        self.closed = threading.Event()

    def expect(self, key: str, *, namespace: str, owner_uid: str, name: str, seconds: float) -> None:
        self._order("expect", key, Expectation(namespace, owner_uid, name), seconds)

    def forget(self, key: str) -> None:
        self._order("forget", key)

    def follow(self, leader: str) -> None:
        self._order("follow", leader)

    def push_holds(self) -> None:
        """Also without a guard, since the answers show that the process lives. Killing it frees all who wait for it."""
        asked: list[str] = []
        while not self.closed.wait(_PUSH_SECONDS):
            self._supervisor.pulse(IO_SECONDS)
            repeats = self.guard.repeats(asked) if self.guard else {}
            self._supervisor.pulse(_STALL_SECONDS, on_stall=self.process.kill)
            asked = self._order("holds", repeats)

    def _order(self, function: str, *arguments: object) -> list[str]:
        with suppress(OSError):
            return self._peer.call(function, *arguments) or []
        if not self.closed.is_set():
            self._supervisor.fail("the webhook's process has failed")
        return []


@contextmanager
def serve_with_webhook(
    serving: Serving,
    supervisor: Supervisor,
    metrics: Callable[[], bytes],
    ready: Callable[[], bool] = lambda: True,
    *,
    note_validities: NoteValidities = lambda _: None,
) -> Iterator[WebhookPort]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            # It must import what we do, and nothing from the working directory.
            [sys.executable, "-P", "-m", "descheduler.service.webhook.port_process", str(theirs.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C is for us
        )
    peer = Peer(ours)
    port = WebhookPort(process, peer, supervisor, own_address(serving))
    answers: dict[str, Callable[..., object]] = {
        "metrics": metrics,
        "healthy": lambda: not supervisor.failure,
        "ready": ready,
        "validities": note_validities,
        "log": lambda level, entry: getattr(log, level)(**entry),
        "guard": lambda *pod: port.guard.answer(*pod) if port.guard else (0, ""),
    }

    try:
        supervisor.start("pipe", partial(_answer_questions, peer, answers, supervisor))
        try:
            fault = peer.call("listen", serving, seconds=_START_SECONDS)
        except OSError as error:
            raise DeschedulerError(f"the webhook could not be started: {str(error) or 'it does not answer'}") from None
        if fault:
            raise InputError(fault)
        supervisor.start("webhook", port.push_holds)
        yield port
    finally:
        port.closed.set()
        process.kill()
        process.wait()


def _answer_questions(peer: Peer, answers: dict[str, Callable[..., object]], supervisor: Supervisor) -> None:
    """None waits behind one that needs a forecast. Threads are kept, since starting one takes longer than an answer."""
    questions, idle = SimpleQueue[Callable[[], None]](), threading.Semaphore(0)

    def work() -> None:
        while True:
            supervisor.pulse(float("inf"))
            supervisor.run(questions.get())
            idle.release()

    def hand_on(question: Callable[[], None]) -> None:
        questions.put(question)
        if not idle.acquire(blocking=False):
            supervisor.start("answer", work)

    supervisor.pulse(float("inf"))  # if this thread stalls, so does the one that pushes the holds
    peer.serve(answers, run=hand_on)
