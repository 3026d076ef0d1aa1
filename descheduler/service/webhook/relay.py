"""The Service sends a review to any replica, but only the leader knows what it awaits. A follower asks it."""

import socket
import ssl
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from descheduler.options import Serving
from descheduler.service.http.tls import dns_names

# These are answered on the spot, so two replicas cannot pass a review back and forth.
RELAYED_PATH, RELAYED_GUARD_PATH = "/gate/relayed", "/guard/relayed"
_MOST_IDLE = 8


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
    def __init__(self, cert_file: str = "") -> None:
        self.cert_file, self._leader = cert_file, ""

    def follow(self, leader: str) -> None:
        """Takes the leader's host:port, or nothing if we lead or nobody does."""
        self._leader = leader

    def ask(self, path: str, body: bytes, seconds: float) -> bytes | None:
        """None if there is nobody to ask, or no answer."""
        if not (leader := self._leader):
            return None
        own, authority = Path(self.cert_file), b""
        with suppress(OSError):
            authority = (own.parent / "ca.crt").read_bytes()
        with suppress(OSError, ValueError, urllib3.exceptions.HTTPError):
            reply = _pool(leader, own.read_bytes(), authority).urlopen(
                "POST", path, body, {"Content-Type": "application/json"}, retries=False, timeout=seconds
            )
            return reply.data if reply.status == 200 else None
        return None


@lru_cache(maxsize=1)
def _pool(leader: str, certificate: bytes, authority: bytes) -> urllib3.HTTPConnectionPool:
    """Talks only to a holder of our own certificate, since a review holds the pod's whole spec.

    Replicas get a renewed certificate at different times. So one for our fullest DNS name counts too, if the ca.crt
    that lies beside ours has signed it, as in a Secret of cert-manager's.
    """
    own = x509.load_pem_x509_certificate(certificate)
    name = max(dns_names(own), key=len, default="")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the leader's address is in no certificate
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=own.public_bytes(Encoding.DER))
    if name and authority:
        with suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=authority.decode())
    return urllib3.connection_from_url(
        f"https://{leader}", maxsize=_MOST_IDLE, ssl_context=context, assert_hostname=name or False
    )
