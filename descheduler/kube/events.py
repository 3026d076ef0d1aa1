"""Events about pods and their owners, sent at once so that none is lost at exit."""

import socket
import time
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.resources import RESOURCES
from descheduler.model.owners import Owner
from descheduler.model.pod import Pod

CONTROLLER = "sigs.k8s.io.descheduler"
_TIMEOUT = 5.0
_MOST_SILENCES = 3  # in a row; each costs the timeout
_REST_SECONDS = 60.0  # after those, Events are dropped for this long
log = structlog.get_logger()


def micro_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


class Subject(NamedTuple):
    """The object that an Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, pod: Pod) -> "Subject":
        return cls("v1", "Pod", pod.namespace, pod.name, pod.uid)

    @classmethod
    def owner(cls, namespace: str, owner: Owner) -> "Subject":
        return cls(owner.api_version, owner.kind, namespace, owner.name, owner.uid)


class Events:
    """A failure to record one is logged once, and stops nothing."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._complained = False
        self._silences = 0
        self._resting_until = 0.0

    def emit(
        self,
        subject: Subject,
        reason: str,
        note: str,
        *,
        warning: bool = False,
        throttled: bool = True,
        annotations: dict[str, str] | None = None,
    ) -> None:
        """An Event that goes with an eviction need not wait for the rate limit, since that has."""
        if time.monotonic() < self._resting_until:
            return
        name = f"{subject.name[:230].rstrip('.-')}.{time.time_ns():x}"
        event = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": subject.namespace, "annotations": annotations},
            "eventTime": micro_time(self._client.clock.now()),
            "type": "Warning" if warning else "Normal",
            "action": "Descheduled",
            "reason": reason[:128],
            "note": note.encode()[:1000].decode(errors="ignore"),
            "reportingController": CONTROLLER,
            "reportingInstance": f"{CONTROLLER}-{socket.gethostname()}"[:128],
            "regarding": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
        }
        try:
            path = RESOURCES["Event"].path(subject.namespace)
            reply = self._client.send("POST", path, event, throttled=throttled, timeout=_TIMEOUT)
            self._silences = 0
            problem = reply.message if reply.status >= 300 else ""
        except ClusterError as error:
            problem, self._silences = str(error), self._silences + 1
        if self._silences >= _MOST_SILENCES:
            self._resting_until = time.monotonic() + _REST_SECONDS
        if problem and not self._complained:
            self._complained = True
            log.warning("Events cannot be recorded", err=problem)
