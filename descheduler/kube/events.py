"""Events about pods, sent at once so that none is lost at exit."""

import socket
import time
from datetime import UTC, datetime

import structlog

from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.resources import RESOURCES
from descheduler.model.pod import Pod

_CONTROLLER = "sigs.k8s.io.descheduler"
_TIMEOUT = 5.0
log = structlog.get_logger()


def micro_time() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


class Events:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._complained = False

    def emit(self, pod: Pod, reason: str, note: str, *, warning: bool = False) -> None:
        event = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": f"{pod.name[:230].rstrip('.-')}.{time.time_ns():x}", "namespace": pod.namespace},
            "eventTime": micro_time(),
            "type": "Warning" if warning else "Normal",
            "action": "Descheduled",
            "reason": reason[:128],
            "note": note.encode()[:1000].decode(errors="ignore"),
            "reportingController": _CONTROLLER,
            "reportingInstance": f"{_CONTROLLER}-{socket.gethostname()}"[:128],
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
        }
        try:
            reply = self._client.send("POST", RESOURCES["Event"].path(pod.namespace), event, timeout=_TIMEOUT)
            problem = reply.message if reply.status >= 300 else ""
        except ClusterError as error:
            problem = str(error)
        if problem and not self._complained:
            self._complained = True
            log.warning("Events cannot be recorded", err=problem)
