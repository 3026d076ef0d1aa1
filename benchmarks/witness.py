"""What happens to the pods, as the API server tells it. No figure has to rest on a descheduler's own report."""

import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

from benchmarks.clusters import Json
from tests.cluster.kubelets import BROKEN, is_ready
from tests.cluster.plane import Plane, wait_for

_QUIET_SECONDS = 2.0  # longer than the scheduler's back-off, and than a pod takes to start or stop


class Witness:
    """Watches all pods for as long as the control plane runs."""

    def __init__(self, plane: Plane) -> None:
        self.went_down: set[str] = set()  # apps that lost their last Ready pod, if only for a moment
        self.bindings: Counter[tuple[str, str]] = Counter()  # app and node
        self._bound: set[str] = set()  # uids
        self._ready: dict[str, set[str]] = defaultdict(set)  # each app's uids
        self._in_motion: set[str] = set()  # uids of the pods that are starting or stopping
        self._changed_at = time.monotonic()
        self._thread = threading.Thread(target=self._watch, args=(plane,), daemon=True)
        self._thread.start()

    def settle(self) -> None:
        """Waits until every bound pod is Ready and nothing changes any more."""
        self._changed_at = time.monotonic()
        wait_for("the pods to settle", self._settled, 300)

    def forget(self) -> None:
        self.went_down.clear()
        self.bindings.clear()

    def _settled(self) -> bool:
        if not self._thread.is_alive():
            raise SystemExit("the watch on pods broke off, so the figures would be wrong")
        return not self._in_motion and time.monotonic() > self._changed_at + _QUIET_SECONDS

    def _watch(self, plane: Plane) -> None:
        """The API server turns a watch away while it starts, and ends one that falls behind. Both go on from there."""
        version = "0"
        with suppress(*BROKEN):
            while True:
                connection = plane.connect()
                connection.request("GET", f"/api/v1/pods?watch=1&resourceVersion={version}", headers=plane.headers())
                reply = connection.getresponse()
                for event in map(json.loads, reply if reply.status == 200 else ()):
                    version = event["object"]["metadata"]["resourceVersion"]  # an ERROR has none, and ends the thread
                    self._see(event["object"], gone=event["type"] == "DELETED")
                time.sleep(0.1)

    def _see(self, pod: Json, *, gone: bool) -> None:
        self._changed_at = time.monotonic()
        app, uid, node = pod["metadata"]["labels"]["app"], pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if node and uid not in self._bound:
            self._bound.add(uid)
            self.bindings[app, node] += 1
        if node and not gone and not is_ready(pod):
            self._in_motion.add(uid)
        else:
            self._in_motion.discard(uid)
        if is_ready(pod) and not gone:
            self._ready[app].add(uid)
        elif uid in self._ready[app]:
            self._ready[app].remove(uid)
            if not self._ready[app]:
                self.went_down.add(app)
