"""One test's apps on the shared real nodes."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.cluster.kubelets import BROKEN, is_ready
from tests.cluster.plane import wait_for
from tests.cluster.stage import Stage
from tests.e2e.traffic import Client, Traffic, failure_of

OLD, NEW = "old", ("new1", "new2")
PATIENCE = 180
_PROXIES_CATCH_UP_SECONDS = 2


class RealStage(Stage):
    """Apps start on the node `old`. `close(OLD)` then tells them to leave it for `new1` and `new2`."""

    def __init__(self, cluster, folder):
        super().__init__(cluster, None, folder)
        self.deployed, self.addresses = [], {}
        account = f"{self.core}/serviceaccounts/default"
        wait_for("the namespace's account", lambda: cluster.call("GET", account, may_fail=True).get("code") != 404)

    def clear(self):
        for run in self._runs:
            run.process.kill()
            run.process.wait()
        for path in (*(f"{self.apps}/{kind}" for kind in ("deployments", "replicasets", "statefulsets")), self.budgets):
            self.plane.call("DELETE", path)
        wait_for(
            "pods to go", lambda: not self.plane.call("DELETE", f"{self.core}/pods", {"gracePeriodSeconds": 1})["items"]
        )
        self.plane.call("DELETE", f"/api/v1/namespaces/{self.namespace}")
        self.close()

    def close(self, *nodes):
        """Taints these workers, and opens the others first."""
        for name in self.plane.workers:
            if name not in nodes:
                self.plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None, "unschedulable": None}})
        for name in nodes:
            self.taint(name, "closed")

    def deploy(self, *apps):
        """The other workers stay closed, so that no move begins before the traffic does."""
        others = [name for name in self.plane.workers if name != OLD]
        self.close(*others)
        self.deployed += apps
        for app in apps:
            service, *_ = (self.plane.create(item) for item in app.objects(self.namespace))
            self.addresses[app.name] = service["spec"]["clusterIP"]
        self.await_gone_from(*others)
        # A request that comes before the proxy's rule hangs until it times out.
        wait_for("the Services", lambda: not any(failure_of(each, timeout=1) for each in self.addresses.values()))

    def await_gone_from(self, *nodes, seconds=PATIENCE):
        """Until every app is complete and Ready elsewhere, and its old pods have ended."""

        def done():
            time.sleep(0.2)
            pods = self.plane.items(f"{self.core}/pods")
            settled = all(is_ready(pod) and pod["spec"]["nodeName"] not in nodes for pod in pods)
            return settled and len(pods) == sum(app.replicas for app in self.deployed)

        wait_for(f"all pods to be Ready, and none on {' or '.join(nodes)}", done, seconds)

    def await_pod(self, what, matches):
        return wait_for(what, lambda: next(filter(matches, self.plane.items(f"{self.core}/pods")), None), PATIENCE)

    @contextmanager
    def traffic(self, per_second=20, clients=None):
        """By default each Service has one client, which opens a connection for each request."""
        clients = clients or {app: Client(address) for app, address in self.addresses.items()}
        with Traffic(clients, per_second) as traffic:
            yield traffic
            time.sleep(_PROXIES_CATCH_UP_SECONDS)  # a stale rule could still lead to a pod that has gone
        assert all(traffic.sent.values())

    @contextmanager
    def versions(self):
        """A list that gets every version of every pod, since some last only a moment."""
        seen, connection = [], self.plane.connect()
        connection.request("GET", f"{self.core}/pods?watch=1&resourceVersion=0", headers=self.plane.headers())
        link, events = connection.sock, connection.getresponse()

        def record():
            with suppress(*BROKEN):
                for line in events:
                    seen.append(json.loads(line)["object"])

        threading.Thread(target=record, daemon=True).start()
        try:
            yield seen
        finally:
            link.shutdown(socket.SHUT_RDWR)
