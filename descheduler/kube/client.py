"""HTTP to the API server: a timeout on every call, a rate limit, bounded retries, and no redirects.

It uses the `kubernetes` package's connection pool directly. The generated API classes take seconds to import, and
their models about 2 ms and 53 KB a pod.
"""

import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import urllib3

from descheduler.errors import ClusterError, InputError
from descheduler.kube.clock import Clock
from descheduler.kube.credentials import Credentials, Login
from descheduler.kube.library import ConfigException
from descheduler.kube.transport import pool_for
from descheduler.model.answer import LONGEST_RETRY_AFTER
from descheduler.version import VERSION

CONNECT_TIMEOUT = 5.0
READ_TIMEOUT = 15.0
ATTEMPTS = 4
_CHUNK = 1 << 18
_SHORTEST_SECRET = 8  # a shorter one would match ordinary words
Headers = Mapping[str, str] | None
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, HTTPException, OSError)


class Unanswered(ClusterError):
    """The request may or may not have taken effect."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Reply(NamedTuple):
    status: int
    body: dict[str, Any]  # empty when it is not a JSON object
    retry_after: float | None

    @property
    def message(self) -> str:
        return str(self.body.get("message") or f"HTTP {self.status}")[:500]


def retry_after(response: urllib3.BaseHTTPResponse) -> float | None:
    header = response.headers.get("Retry-After", "")
    return float(header) if header.isdecimal() else None


class _Bucket:
    """A rate limit that allows a burst."""

    def __init__(self, rate: float, burst: int) -> None:
        self._interval, self._slack = 1 / rate, (burst - 1) / rate
        self._next, self._lock = 0.0, threading.Lock()

    def take(self) -> None:
        with self._lock:
            now = time.monotonic()
            due = max(self._next, now - self._slack)
            self._next = due + self._interval
        time.sleep(max(due - now, 0))


class _Session(NamedTuple):
    """Credentials, and the connections made with them. They are replaced together."""

    credentials: Credentials
    pool: urllib3.PoolManager


class _Sessions:
    """Holds the current session. However many threads find it stale at once, one login serves them all."""

    def __init__(self, login: Login) -> None:
        self._login, self._lock = login, threading.Lock()
        self._failure: ClusterError | None = None
        self.latest = self._open()

    def current(self) -> _Session:
        session = self.latest
        return session if time.time() < session.credentials.renew_at else self.after(session)

    def after(self, stale: _Session) -> _Session:
        """Requests and watches under way keep the old pool, which closes when the last of them ends."""
        earlier_failure = self._failure
        with self._lock:
            if self.latest is not stale:
                return self.latest
            if self._failure and self._failure is not earlier_failure:  # the login that we waited for
                raise ClusterError(str(self._failure), 401)
            try:
                self.latest = self._open()
            except (ClusterError, InputError) as error:
                self._failure = ClusterError(f"the credentials cannot be renewed: {error}", 401)
                raise self._failure from None
            return self.latest

    def _open(self) -> _Session:
        credentials = self._login.load()
        return _Session(credentials, pool_for(credentials.configuration, credentials.certificate))


class Client:
    """One cluster's API server. Several threads may share it.

    As in the Go descheduler, a `qps` of 0 is 5 a second for each API group, and a negative one is no limit.
    """

    def __init__(
        self,
        kubeconfig: str | None,
        qps: float = 0,
        burst: int = 0,
        *,
        context: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.clock = clock or Clock()
        self._qps, self._burst = qps, burst
        self._buckets: dict[str, _Bucket] = {}
        self._secrets: deque[str] = deque(maxlen=4)  # the latest tokens, which no message may quote
        self._sessions = _Sessions(Login(kubeconfig, context))
        credentials = self._sessions.latest.credentials
        self.name, self.namespace = credentials.name, credentials.namespace

    @property
    def host(self) -> str:
        return str(self._sessions.latest.credentials.configuration.host)

    def throttle(self, path: str) -> None:
        if self._qps < 0:
            return
        by_group = self._qps == 0 and path.startswith("/apis/")
        group = path.split("/")[2] if by_group else ""
        self._buckets.setdefault(group, _Bucket(self._qps or 5, self._burst or 10)).take()

    def pause(self, seconds: float) -> None:
        """Between two tries of a write. Tests pass virtual time here."""
        time.sleep(seconds)

    def send(
        self, method: str, path: str, body: object = None, *, throttled: bool = True, timeout: float = READ_TIMEOUT
    ) -> Reply:
        """One attempt, whatever the status."""
        if throttled:
            self.throttle(path)
        return self._reply(self.open(method, path, body, timeout=timeout), path)

    def get(self, path: str, *, throttled: bool = True) -> dict[str, Any]:
        reply = self._reply(self.read(path, throttled=throttled), path)
        if not reply.body:
            raise ClusterError(f"GET {path}: the answer is not JSON")
        return reply.body

    def read(
        self,
        path: str,
        query: Mapping[str, object] | None = None,
        *,
        timeout: float = READ_TIMEOUT,
        wishes: Headers = None,
        throttled: bool = True,
        attempts: int = ATTEMPTS,
    ) -> urllib3.BaseHTTPResponse:
        """A GET that was answered 200, with its body unread. Passing failures are tried again."""
        for attempt in range(1, attempts + 1):
            if throttled or attempt > 1:
                self.throttle(path)
            try:
                response = self.open(
                    "GET", f"{path}?{urlencode(query)}" if query else path, timeout=timeout, wishes=wishes
                )
                if response.status == 200:
                    return response
                reply = self._reply(response, path)
            except Unanswered as error:
                if attempt == attempts or (error.timed_out and attempt > 1):
                    raise
                time.sleep(2**attempt / 4)
                continue
            pause = 2**attempt / 4 if reply.retry_after is None else reply.retry_after
            if attempt == attempts or reply.status not in (429, 500, 502, 503, 504) or pause > LONGEST_RETRY_AFTER:
                break
            time.sleep(pause)
        raise ClusterError(f"GET {path}: {reply.message}", reply.status)

    def chunks(
        self, response: urllib3.BaseHTTPResponse, path: str, deadline: float, *, is_strict: bool = False
    ) -> Iterator[bytes]:
        """With `is_strict`, it waits for no whole chunk, so an answer that trickles cannot outlast the deadline."""
        read = response.read1 if is_strict else response.read
        try:
            for chunk in iter(lambda: read(_CHUNK), b""):
                if time.monotonic() > deadline:
                    raise Unanswered(f"GET {path}: the answer is too slow", timed_out=True)
                yield chunk
        except NETWORK_ERRORS as error:
            raise self._unanswered(path, error) from None
        finally:
            response.close()

    def open(
        self, method: str, path: str, body: object = None, *, timeout: float = READ_TIMEOUT, wishes: Headers = None
    ) -> urllib3.BaseHTTPResponse:
        session = self._sessions.current()
        response = self._request(session, method, path, body, timeout, wishes)
        if response.status == 401:  # nothing was done, and the token may have been rotated
            response.close()
            response = self._request(self._sessions.after(session), method, path, body, timeout, wishes)
        return response

    def _request(
        self, session: _Session, method: str, path: str, body: object, timeout: float, wishes: Headers
    ) -> urllib3.BaseHTTPResponse:
        configuration = session.credentials.configuration
        headers = urllib3.HTTPHeaderDict(session.credentials.impersonation)
        headers.update({"Accept": "application/json", "User-Agent": f"descheduler/{VERSION}", **(wishes or {})})
        if body is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            bearer = configuration.auth_settings().get("BearerToken")
        except (ConfigException, OSError) as error:
            raise ClusterError(f"the credentials cannot be renewed: {error}", 401) from None
        if bearer and (token := (bearer["value"] or "").strip()):
            headers["Authorization"] = token
            if (secret := token.split()[-1]) not in self._secrets.copy():
                self._secrets.append(secret)
        asked_at = self.clock.uptime()
        try:
            response = session.pool.request(
                method,
                configuration.host + path,
                body=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout),
                retries=False,
                redirect=False,  # the token must not reach a host that a redirect names
                preload_content=False,
            )
        except NETWORK_ERRORS as error:
            raise self._unanswered(path, error) from None
        except ValueError:  # its text would quote the header
            raise ClusterError("the credentials hold characters that cannot be sent", 401) from None
        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(response.headers.get("Date", ""))
            if date.tzinfo and response.status < 500:  # a 5xx may come from a gateway, and not from the API server
                self.clock.correct(date.timestamp(), asked_at=asked_at)
        return response

    def _reply(self, response: urllib3.BaseHTTPResponse, path: str) -> Reply:
        data = b"".join(self.chunks(response, path, time.monotonic() + READ_TIMEOUT))
        if response.status >= 300:  # a proxy's error page may echo the request
            data = self._redact(data.decode(errors="replace")).encode()
        body = {}
        with suppress(msgspec.MsgspecError, ValueError, RecursionError):
            body = msgspec.json.decode(data, type=dict[str, Any])
        return Reply(response.status, body, retry_after(response))

    def _unanswered(self, path: str, error: BaseException) -> ClusterError:
        cause = next((arg for arg in error.args if isinstance(arg, ssl.SSLError)), None)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ClusterError(f"the certificate of {self.host} is not trusted: {cause.verify_message}", 495)
        refused = isinstance(error, urllib3.exceptions.NewConnectionError)
        timed_out = isinstance(error, urllib3.exceptions.TimeoutError | TimeoutError) and not refused
        why = "timed out" if timed_out else self._redact(str(error.__cause__ or error))[:200]
        return Unanswered(f"no answer from {self.host} to {path.partition('?')[0]}: {why}", timed_out=timed_out)

    def _redact(self, text: str) -> str:
        for secret in self._secrets.copy():
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return text
