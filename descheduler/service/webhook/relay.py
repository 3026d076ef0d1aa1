"""The Service sends a review to any replica, but only the leader knows what it awaits. A follower asks it."""

import http.client
import socket
import ssl
import threading
from contextlib import suppress
from ipaddress import ip_address

from descheduler.options import Serving
from descheduler.service.http.tls import ReplicaConnection

# These are answered on the spot, so two replicas cannot pass a review back and forth.
RELAYED_PATH, RELAYED_GUARD_PATH = "/gate/relayed", "/guard/relayed"
_SECONDS = 0.3  # to connect, and again to be answered: both fit in the API server's one second
_MOST_IDLE = 4
_LONGEST_ANSWER = 1 << 16


def own_address(serving: Serving) -> str:
    """As host:port. In a pod, the kubelet's /etc/hosts gives the pod's address for its host name."""
    host = serving.address
    if ip_address(host).is_unspecified:
        try:
            host = str(socket.getaddrinfo(socket.gethostname(), None)[0][4][0])
        except OSError:
            return ""
    return f"[{host}]:{serving.port}" if ":" in host else f"{host}:{serving.port}"


class Relay:
    """Talks only to a holder of our own certificate, since a review holds the pod's whole spec."""

    def __init__(self, cert_file: str = "", *, path: str = RELAYED_PATH, seconds: float = _SECONDS) -> None:
        self.cert_file, self._path, self._seconds = cert_file, path, seconds
        self._leader = ""
        self._idle: list[http.client.HTTPSConnection] = []
        self._lock = threading.Lock()

    def follow(self, leader: str) -> None:
        """Takes the leader's host:port, or nothing if we lead or nobody does."""
        with self._lock:
            if leader != self._leader:
                self._leader = leader
                while self._idle:
                    self._idle.pop().close()

    def ask(self, body: bytes) -> bytes | None:
        """None if there is nobody to ask, or no answer."""
        with self._lock:
            leader, kept = self._leader, self._idle.pop() if self._idle else None
        if not leader:
            return None
        with suppress(OSError, ValueError, http.client.HTTPException):
            if kept:
                with suppress(ConnectionError, ssl.SSLError):  # the leader closes idle connections
                    return self._exchange(kept, leader, body)
            return self._exchange(ReplicaConnection(leader, self.cert_file, timeout=self._seconds), leader, body)
        return None

    def _exchange(self, connection: http.client.HTTPSConnection, leader: str, body: bytes) -> bytes | None:
        try:
            connection.request("POST", self._path, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            answer = reply.read(_LONGEST_ANSWER)
        except BaseException:
            connection.close()
            raise
        answered = reply.status == http.client.OK and reply.isclosed()
        with self._lock:
            if answered and leader == self._leader and len(self._idle) < _MOST_IDLE:
                self._idle.append(connection)
            else:
                connection.close()
        return answer if answered else None
