"""Leader election on a Lease, by client-go's protocol, so that the Go descheduler can share one during a switch.

The `kubernetes` package's elector has no timeouts and cannot say, at the moment of an eviction, that it still leads.
"""

import math
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

import structlog

from descheduler.errors import ClusterError, DeschedulerError
from descheduler.kube.client import Client
from descheduler.kube.events import micro_time
from descheduler.kube.resources import RESOURCES
from descheduler.options import Election
from descheduler.supervisor import IO_SECONDS, Supervisor

log = structlog.get_logger()
# "IDENTITY HOST:PORT". It names its writer, since the Go descheduler keeps it when it takes the Lease.
ADDRESS = "descheduler.alpha.kubernetes.io/leader-address"
_FAILURES = (DeschedulerError, AttributeError, KeyError, TypeError)  # the last three, from a malformed Lease


class Elector:
    """Competes for the Lease on a thread of its own.

    As the leader it publishes `address`. It tells `follow` the address that another leader has published, or nothing.
    """

    def __init__(
        self,
        client: Client,
        election: Election,
        supervisor: Supervisor,
        *,
        address: str = "",
        follow: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._client, self._election, self._supervisor = client, election, supervisor
        self._address, self._follow = address, follow
        self._path = RESOURCES["Lease"].path(election.namespace, election.name)
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.elected = False
        self.is_following = False  # it has seen that someone else leads
        self._until = 0.0
        self._seen: tuple[object, float] = (None, 0)  # the record, and when it last changed by this machine's clock
        self._closed = threading.Event()
        self._thread = supervisor.start("lease", self._run)

    def leading(self) -> bool:
        """True only for renewDeadline after the last renewal began, which ends before anyone may take over."""
        return time.monotonic() < self._until

    def close(self) -> None:
        """Hands the Lease on, so that a successor need not wait for it to run out."""
        self._closed.set()
        self._thread.join(2)
        if self.leading():
            self._until = 0
            try:
                lease = self._send("GET", self._path)
                if lease and (lease.get("spec") or {}).get("holderIdentity") == self.identity:
                    lease["spec"] |= {"holderIdentity": "", "leaseDurationSeconds": 1}
                    self._send("PUT", self._path, lease)
            except _FAILURES as error:
                log.warning("The lease could not be released", err=str(error))

    def _run(self) -> None:
        while not (self._closed.is_set() or (self.elected and not self.leading())):
            self._supervisor.pulse(IO_SECONDS + self._election.retry_period)
            began = time.monotonic()
            try:
                if self._claim() and (self.leading() or not self.elected):
                    if not self.elected:
                        self._follow("")
                        log.info("Started leading", lease=self._election.name, identity=self.identity)
                    self._until, self.elected = began + self._election.renew_deadline, True
            except _FAILURES as error:
                log.warning("The lease could not be renewed or acquired", err=str(error))
            self._closed.wait(self._election.retry_period)

    def _claim(self) -> bool:
        election, stamp = self._election, micro_time(self._client.clock.now())
        mine = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(election.lease_duration),
            "renewTime": stamp,
        }
        lease = self._send("GET", self._path)
        if lease is None:
            spec = mine | {"acquireTime": stamp, "leaseTransitions": 0}
            made = {
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": self._signed({"name": election.name}),
                "spec": spec,
            }
            return self._send("POST", RESOURCES["Lease"].path(election.namespace), made) is not None
        record = lease.get("spec") or {}
        if record != self._seen[0]:
            self._seen = (record, time.monotonic())
        if record.get("holderIdentity") != self.identity:
            self._until = 0
            running = time.monotonic() < self._seen[1] + (record.get("leaseDurationSeconds") or 0)
            if self.elected or (record.get("holderIdentity") and running):
                self._follow(_holders_address(lease))
                self.is_following = True
                return False
            mine |= {"acquireTime": stamp, "leaseTransitions": (record.get("leaseTransitions") or 0) + 1}
        claimed = lease | {"metadata": self._signed(lease["metadata"]), "spec": record | mine}
        return self._send("PUT", self._path, claimed) is not None

    def _signed(self, metadata: dict[str, Any]) -> dict[str, Any]:
        if not self._address:
            return metadata
        annotations = metadata.get("annotations") or {}
        return metadata | {"annotations": annotations | {ADDRESS: f"{self.identity} {self._address}"}}

    def _send(self, method: str, path: str, body: object = None) -> dict[str, Any] | None:
        """None if the Lease is missing, or someone else wrote first."""
        timeout = min(self._election.renew_deadline / 2, 5)
        reply = self._client.send(method, path, body, throttled=False, timeout=timeout)
        if reply.status == 409 or (reply.status, method) == (404, "GET"):
            return None
        if reply.status >= 300:
            raise ClusterError(reply.message, reply.status)
        if reply.body.get("kind") != "Lease":  # a proxy may say 200 with anything
            raise ClusterError("the answer is no Lease")
        return reply.body


def _holders_address(lease: dict[str, Any]) -> str:
    published: str = (lease["metadata"].get("annotations") or {}).get(ADDRESS, "")
    writer, _, address = published.rpartition(" ")
    return address if writer == (lease.get("spec") or {}).get("holderIdentity") else ""
