"""Function calls in both directions over one pipe, between the descheduler and the process that keeps its port."""

import itertools
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import structlog

log = structlog.get_logger()
_MOST_UNANSWERED = 512  # each may have a thread in the other process, and anyone who reaches the port can cause one


class Peer:
    """The other process. Any thread may call it, while one thread runs `serve`."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._sending = pipe, threading.Lock()
        self._numbers = itertools.count()
        self._unanswered: dict[int, Future[Any]] = {}

    def call(self, function: str, *arguments: object, seconds: float | None = None) -> Any:
        """Raises OSError if the other process has gone, fails, or takes longer than `seconds`."""
        return self.tell(function, *arguments).result(seconds)

    def tell(self, function: str, *arguments: object) -> Future[Any]:
        """Like `call`, without waiting for the answer."""
        if len(self._unanswered) >= _MOST_UNANSWERED:
            raise TimeoutError("the other process is busy")
        number, answer = next(self._numbers), Future[Any]()
        self._unanswered[number] = answer
        self._send(number, function, arguments)
        return answer

    def serve(
        self, functions: Mapping[str, Callable[..., object]], run: Callable[[Callable[[], None]], object]
    ) -> None:
        """Has `run` carry out each call that comes. Returns when the other process has gone, however it went."""
        try:
            with suppress(EOFError, OSError):
                while True:
                    number, function, value = self._pipe.recv()
                    if function:
                        run(partial(self._answer, number, functions[function], value))
                    else:
                        answer = self._unanswered.pop(number)
                        answer.set_exception(value) if isinstance(value, OSError) else answer.set_result(value)
        finally:
            with self._sending:
                self._pipe.close()
            for answer in self._unanswered.copy().values():
                answer.set_exception(ConnectionError("the other process has ended"))

    def _answer(self, number: int, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        try:
            value = function(*arguments)
        except Exception as error:
            log.exception("A request to the port failed")
            value = OSError(repr(error))
        with suppress(OSError):
            self._send(number, "", value)

    def _send(self, *message: object) -> None:
        with self._sending:
            self._pipe.send(message)
