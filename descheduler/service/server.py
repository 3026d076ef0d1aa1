"""HTTPS /metrics and /healthz. It answers only reads, on threads of its own, so no client can stall a cycle."""

import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from descheduler.errors import InputError
from descheduler.options import Serving
from descheduler.service.tls import server_context

CLIENT_SECONDS = 10.0
MOST_CLIENTS = 32
_Route = Callable[[], tuple[int, bytes]]


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    server_version, sys_version = "descheduler", ""

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        self._answer(*(route() if route else (404, b"not found\n")))

    def _refuse(self) -> None:
        self._answer(405, b"only GET is allowed\n")

    do_HEAD = do_GET
    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _refuse

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, allow_reuse_address = True, False, True
    request_queue_size = 128

    def __init__(self, serving: Serving, routes: dict[str, _Route]) -> None:
        self.routes, self._tls = routes, server_context(serving)
        self._clients: dict[ssl.SSLSocket, None] = {}
        self._lock = threading.Lock()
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
        request.settimeout(CLIENT_SECONDS)
        with (
            suppress(OSError),
            self._tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False) as client,
        ):
            try:
                with self._lock:
                    self._clients[client] = None
                    if len(self._clients) > MOST_CLIENTS:  # the oldest makes way, so idlers cannot lock out a probe
                        oldest = next(iter(self._clients))
                        del self._clients[oldest]
                        with suppress(OSError):
                            socket.socket.shutdown(oldest, socket.SHUT_RDWR)
                client.do_handshake()
                super().finish_request(client, client_address)
            finally:
                with self._lock:
                    self._clients.pop(client, None)

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass


@contextmanager
def serve(serving: Serving, metrics: Callable[[], bytes], healthy: Callable[[], bool]) -> Iterator[None]:
    def health() -> tuple[int, bytes]:
        return (200, b"ok") if healthy() else (500, b"the descheduling loop is stuck")

    routes: dict[str, _Route] = {"/healthz": health, "/healthz/Descheduler": health}
    if serving.metrics:
        routes["/metrics"] = lambda: (200, metrics())
    try:
        server = _Server(serving, routes)
    except OSError as error:
        raise InputError(
            f"cannot listen on {serving.address}:{serving.port}: {error.strerror}; see --secure-port"
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True, name="server").start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
