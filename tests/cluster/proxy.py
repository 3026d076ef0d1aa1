"""A proxy on loopback, between the descheduler and the real API server, that injects faults."""

import http.client
import json
import re
import socket
import threading
import time
import weakref
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def answer(status, body, **headers):
    return lambda exchange: exchange.answer(status, body, {key.replace("_", "-"): str(v) for key, v in headers.items()})


def refusal(status, message="refused", *, cause=None, kind=None, **headers):
    details = {"causes": [{"reason": cause}] if cause else None, "kind": kind}
    return answer(
        status,
        {"kind": "Status", "status": "Failure", "code": status, "message": message, "details": details},
        **headers,
    )


def before(action):
    """Runs `action`, then lets the request through."""
    return lambda exchange: (action(), exchange.forward())


def hang_up(exchange):
    exchange.connection.shutdown(socket.SHUT_RDWR)


def lose_the_answer(exchange):
    exchange.upstream().read()
    hang_up(exchange)


def kill_after(runs):
    """The write takes effect, and the last of the runs dies before it hears so."""

    def fault(exchange):
        reply = exchange.upstream()
        if reply.status >= 300:  # such as a conflict, after which the write comes again
            exchange.server.faults.insert(0, exchange.rule | {"times": 1, "skip": 0})
            return exchange.answer(reply.status, reply.read(), {})
        runs[-1].process.kill()
        runs[-1].process.wait()
        return hang_up(exchange)

    return fault


def cut_short(exchange):
    """Half the body, as a well-formed HTTP response."""
    body = exchange.upstream().read()
    exchange.answer(200, body[: len(body) // 2], {})


def stall(exchange):
    exchange.server.closed.wait(120)


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        with suppress(OSError, http.client.HTTPException):
            self.server.fault_for(self)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def upstream(self, path=None):
        connection = self.server.plane.connect()
        connection.request(self.command, path or self.path, self.body, dict(self.headers))
        with self.server.lock:
            self.server.upstreams.add(connection.sock)
        return connection.getresponse()

    def forward(self, path=None):
        reply = self.upstream(path)
        kept = ("Content-Type", "Content-Encoding", "Retry-After")
        self.head(reply.status, {key: value for key, value in reply.getheaders() if key in kept})
        while chunk := reply.read1(1 << 16):
            self.wfile.write(chunk)

    def answer(self, status, body, headers):
        self.head(status, headers)
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode() + b"\n")

    def head(self, status, headers):
        self.send_response(status)
        for key, value in (headers | {"Connection": "close"}).items():
            self.send_header(key, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.plane, self.closed, self.lock = plane, threading.Event(), threading.Lock()
        self.faults, self.requests, self.upstreams = [], [], weakref.WeakSet()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.kubeconfig = plane.kubeconfig(
            f"proxy-{self.server_port}", {"token": plane.tokens["descheduler"]}, server=self.url
        )
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        with self.lock:
            for upstream in self.upstreams:  # a quiet watch would keep its thread and its connection for minutes
                with suppress(OSError):
                    upstream.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def inject(self, pattern, fault, times=float("inf"), skip=0, body=""):
        """`pattern` is searched for in "METHOD /path?query", and `body` in what the request carries."""
        self.faults.append({"pattern": pattern, "fault": fault, "times": times, "skip": skip, "body": body.encode()})

    def times_of(self, pattern):
        return [at for at, line, _ in self.requests if re.search(pattern, line)]

    def fault_for(self, exchange):
        line = f"{exchange.command} {exchange.path}"
        with self.lock:
            self.requests.append((time.monotonic(), line, exchange.headers))
            for rule in self.faults:
                if rule["times"] and re.search(rule["pattern"], line) and re.search(rule["body"], exchange.body):
                    rule["skip"] -= 1
                    if rule["skip"] < 0:
                        rule["times"] -= 1
                        exchange.rule = rule
                        return rule["fault"]
        return _Exchange.forward

    def handle_error(self, *_):
        pass
