"""The HTTPS port: /metrics, /healthz and the webhook. Each client has a thread, so none can stall a cycle.

cheroot would not do: it shakes hands on the thread that accepts, so one silent client holds up all others.
"""

import re
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import structlog

from descheduler.errors import InputError
from descheduler.options import Serving
from descheduler.service.http.tls import Certificates
from descheduler.service.http.validity import Validity, ValidityLog
from descheduler.supervisor import WORK_SECONDS, Supervisor

log = structlog.get_logger()
CLIENT_SECONDS = 10.0  # for a whole request, however slowly it drips
IDLE_SECONDS = 120.0  # the API server gives a connection up after 90, and so never finds one closed under it
MOST_CLIENTS = 256  # the API server opens one for each eviction that a drain sends at once
LONGEST_HEAD = 16 << 10
LONGEST_BODY = 512 << 10
_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_CERTIFICATE_SECONDS = 1.0  # between looks at its files, since a client that rejects it may never come
_REJECTION = re.compile(r"ALERT_\w*(CERTIFICATE|UNKNOWN_CA)\w*")
NoteValidities = Callable[[list[Validity]], object]
_Page = Callable[[], tuple[int, bytes]]
Reviewer = Callable[[bytes], bytes | None]  # JSON for JSON; None if it cannot be read


class _Clients:
    """The open connections, each with its deadline. The longest unused makes way, so idlers cannot lock others out."""

    def __init__(self) -> None:
        self._deadlines: dict[ssl.SSLSocket, float] = {}
        self._lock = threading.Lock()

    def allow(self, client: ssl.SSLSocket, seconds: float) -> None:
        with self._lock:
            self._deadlines.pop(client, None)
            self._deadlines[client] = time.monotonic() + seconds
            if len(self._deadlines) > MOST_CLIENTS:
                self._cut(next(iter(self._deadlines)))

    def remove(self, client: ssl.SSLSocket) -> None:
        with self._lock:
            self._deadlines.pop(client, None)

    def cut_overdue(self, now: float) -> None:
        with self._lock:
            for client in [client for client, deadline in self._deadlines.items() if deadline < now]:
                self._cut(client)

    def _cut(self, client: ssl.SSLSocket) -> None:
        del self._deadlines[client]
        with suppress(OSError):
            socket.socket.shutdown(client, socket.SHUT_RDWR)


class _Head:
    """Stands in for the stream while headers are read: http.server alone would take 6 MB of them."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._left = stream, LONGEST_HEAD

    def readline(self, most: int) -> bytes:
        line: bytes = self._stream.readline(min(most, self._left + 1))
        self._left -= len(line)
        if self._left < 0:
            raise ConnectionAbortedError("the headers are too long")
        return line


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    server_version, sys_version = "descheduler", ""
    protocol_version = "HTTP/1.1"  # a handshake for each review would cost more than the review
    disable_nagle_algorithm = True
    wbufsize = -1  # so that head and body leave in one write

    def parse_request(self) -> bool:
        self.server.clients.allow(self.connection, CLIENT_SECONDS)
        stream = self.rfile
        self.rfile = _Head(stream)  # type: ignore[assignment]
        try:
            return super().parse_request()
        finally:
            self.rfile = stream

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def do_GET(self) -> None:
        page = self.server.pages.get(self.path.partition("?")[0])
        status, body = page() if page else (404, b"not found\n")
        self._answer(status, body)

    def do_POST(self) -> None:
        reviewer = self.server.reviewers.get(self.path.partition("?")[0])
        length = self.headers.get("Content-Length", "")
        if not reviewer:
            self._refuse()
        elif not length.isdecimal():
            self._answer(411, b"Content-Length is required\n")
        elif float(length) > LONGEST_BODY:
            self._answer(413, b"the review is too large\n")
        elif answer := reviewer(self.rfile.read(int(length))):
            self._answer(200, answer, kind="application/json", keep_open=True)
            self.server.clients.allow(self.connection, IDLE_SECONDS)
        else:
            self._answer(400, b"this is no AdmissionReview\n")

    def _refuse(self) -> None:
        self._answer(405, b"only GET is allowed\n")

    do_HEAD = do_GET
    do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _refuse

    def _answer(self, status: int, body: bytes, *, kind: str = _TEXT, keep_open: bool = False) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if not keep_open:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        self.wfile.flush()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, allow_reuse_address = True, False, True
    request_queue_size, timeout = 512, 0.1

    def __init__(
        self, serving: Serving, pages: Mapping[str, _Page], reviewers: Mapping[str, Reviewer], note: NoteValidities
    ) -> None:
        self.pages, self.reviewers = pages, reviewers
        self.clients, self.closed = _Clients(), threading.Event()
        self._certificates, self._validity_log, self._note = Certificates(serving), ValidityLog(), note
        self.allow_reuse_port = serving.share_port
        # Like Go, the wildcard address takes both families: the kubelet probes an IPv6 pod over IPv6.
        both = serving.address == "0.0.0.0" and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if both or ":" in serving.address else socket.AF_INET
        super().__init__(("::" if both else serving.address, serving.port), _Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def finish_request(self, request: Any, client_address: Any) -> None:
        tls = self._certificates.context()
        with suppress(OSError), tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False) as client:
            self.clients.allow(client, CLIENT_SECONDS)
            try:
                client.do_handshake()
                super().finish_request(client, client_address)
            except ssl.SSLError as error:
                if self.reviewers and (alert := _REJECTION.search(str(error))):
                    self._validity_log.note_rejection(client_address[0], alert[0], time.time())
            finally:
                self.clients.remove(client)

    def accept_clients(self, supervisor: Supervisor) -> None:
        next_look = 0.0
        while not self.closed.is_set():
            supervisor.pulse(WORK_SECONDS)
            if time.monotonic() > next_look:
                next_look = time.monotonic() + _CERTIFICATE_SECONDS
                self._look_at_certificates()
            self.handle_request()
            self.clients.cut_overdue(time.monotonic())

    def _look_at_certificates(self) -> None:
        self._certificates.context()
        self._validity_log.check(self._certificates.validities, time.time())
        with suppress(OSError):  # the other process is busy, and hears of them the next time
            self._note(self._certificates.validities)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("A request to the port failed")


@contextmanager
def serve(
    serving: Serving,
    supervisor: Supervisor,
    metrics: Callable[[], bytes],
    reviewers: Mapping[str, Reviewer] | None = None,
    healthy: Callable[[], bool] = lambda: True,
    ready: Callable[[], bool] = lambda: True,
    *,
    note_validities: NoteValidities = lambda _: None,
) -> Iterator[None]:
    """`reviewers` answer POSTs, by path."""

    def health() -> tuple[int, bytes]:
        return (200, b"ok") if healthy() and not supervisor.failure else (500, b"a thread has died or stalled")

    pages: dict[str, _Page] = {"/healthz": health, "/healthz/Descheduler": health}
    pages["/readyz"] = lambda: (200, b"ok") if ready() else (503, b"the guard has yet to read the cluster")
    if serving.metrics:
        pages["/metrics"] = lambda: (200, metrics())
    try:
        server = _Server(serving, pages, reviewers or {}, note_validities)
    except OSError as error:
        raise InputError(
            f"cannot listen on {serving.address}:{serving.port}: {error.strerror}; see --secure-port"
        ) from None
    thread = supervisor.start("server", lambda: server.accept_clients(supervisor))
    try:
        yield
    finally:
        server.closed.set()
        thread.join(1)
        server.server_close()
        server.clients.cut_overdue(float("inf"))
