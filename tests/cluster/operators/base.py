"""What all stand-in operators share: a loop over the pods of one world, and admission webhooks on loopback."""

import base64
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from descheduler.testing import pod
from tests.cluster.kubelets import is_ready, pod_path
from tests.cluster.plane import wait_for

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
POD_CPU = 10  # so small that room decides nothing
ALLOWED = {"allowed": True}


def name_of(item):
    return item["metadata"]["name"]


def refused(message):
    return {"allowed": False, "status": {"code": 429, "message": message}}


class Operator:
    """A subclass has `build`, which makes its first objects, and `reconcile`, which is given its live pods by name."""

    flags = ()  # that `drain` needs
    workloads = ()  # ordinary ones, for its world to make
    size = 0  # how many pods `build` leads to

    def __init__(self, world):
        self.world, self.plane = world, world.plane
        self.acted = None  # when it let go of the drained node's pod, on the monotonic clock
        self._stopped, self._exits = threading.Event(), ExitStack()

    def __enter__(self):
        with self._exits:
            self.build()
            wait_for("the operator's pods", lambda: sum(map(is_ready, self.pods().values())) == self.size)
            for each in self.pods().values():
                self.world.kubelets.set_status(each, age=3600)
            wait_for("its budgets and Services", self._is_steady)
            self.reconcile(self.pods())  # so that it knows its pods before a drainer can take one
            self._loop = self._exits.enter_context(ThreadPoolExecutor(1)).submit(self._run)
            self._exits = self._exits.pop_all()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._exits.close()
        self._loop.result()  # a stand-in's own crash must not look like a fault of the drainer

    def _run(self):
        while not self._stopped.wait(0.1):
            self.reconcile(self.pods())

    def _is_steady(self):
        world = self.world
        budgets = [each["status"] for each in self.plane.items(world.budgets)]
        served = [each for each in self.plane.items(world.slices) if each["endpoints"]]
        return (
            all(each["currentHealthy"] == each["expectedPods"] > 0 for each in budgets)
            and len(served) == len(self.plane.items(f"{world.core}/services"))
            and all(endpoint["conditions"]["ready"] for each in served for endpoint in each["endpoints"])
        )

    def pods(self):
        found = self.plane.items(f"{self.world.core}/pods?labelSelector=operated")
        return {name_of(each): each for each in found if "deletionTimestamp" not in each["metadata"]}

    def template(self, labels, **spec):
        world = self.world
        spec = pod("operated", None, POD_CPU, nodeSelector={"pool": world.name}, **spec)["spec"]
        return {"metadata": {"labels": labels | {"operated": "yes", "kubelets": world.name}}, "spec": spec}

    def add_pod(self, name, labels, owner, on=None, annotations=None, **spec):
        """The scheduler places it, unless `on` names a node."""
        made = self.template(labels, **spec)
        made["metadata"] |= {"name": name, "ownerReferences": [owner], "annotations": annotations}
        made["spec"]["nodeName"] = on and self.world.node_name(on)
        return self.plane.call("POST", f"{self.world.core}/pods", made)

    def is_gone(self, name):
        return self.plane.call("GET", f"{self.world.core}/pods/{name}", may_fail=True).get("code") == 404

    def delete(self, pod):
        reply = self.plane.call(
            "DELETE", pod_path(pod), {"preconditions": {"uid": pod["metadata"]["uid"]}}, may_fail=True
        )
        assert reply.get("code") in (None, 404, 409), reply  # a drainer may have been quicker

    def is_due(self, since, seconds):
        """Whether it is time for its one act. If so, that counts as done."""
        if self.acted or not since or time.monotonic() < since + seconds:
            return False
        self.acted = time.monotonic()
        return True

    def answer_evictions(self, answer):
        """`answer` is given a pod's name, and whether the request is a dry run."""

        def review(request):
            options = request["object"].get("deleteOptions", {})  # kubectl states a dry run here
            return answer(request["name"], bool(request["dryRun"] or options.get("dryRun")))

        self._add_webhook("validating", "pods/eviction", review)

    def mutate_pods(self, patch_for):
        """`patch_for` is given each new pod, and returns a JSON patch."""

        def review(request):
            patch = base64.b64encode(json.dumps(patch_for(request["object"])).encode()).decode()
            return ALLOWED | {"patchType": "JSONPatch", "patch": patch}

        self._add_webhook("mutating", "pods", review)

    def _add_webhook(self, kind, resource, review):
        plane, space, probed = self.plane, self.world.name, threading.Event()

        def review_unless_probe(request):
            if request["name"] == "probe":
                probed.set()
                return refused("a probe")
            return review(request)

        hook = {
            "name": "operator.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "clientConfig": {
                "url": self._serve(review_unless_probe),
                "caBundle": base64.b64encode(plane.ca.read_bytes()).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}],
        }
        hooks = f"{ADMISSION}/{kind}webhookconfigurations"
        plane.call("POST", hooks, {"metadata": {"name": f"{space}-operator"}, "webhooks": [hook]})
        self._exits.callback(plane.call, "DELETE", f"{hooks}/{space}-operator")

        # The API server learns of a webhook a moment after it has been registered.
        probe = {"metadata": {"name": "probe"}}
        if resource == "pods":
            path, probe = "pods", self.template({}) | probe
        else:
            path, probe = "pods/probe/eviction", {"apiVersion": "policy/v1", "kind": "Eviction"} | probe
        path = f"{self.world.core}/{path}?dryRun=All"
        wait_for("the webhook", lambda: plane.call("POST", path, probe, may_fail=True) and probed.is_set())

    def _serve(self, review):
        """Returns the URL."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = asked.pop("request")
                body = json.dumps(asked | {"response": review(request) | {"uid": request["uid"]}}).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.plane.ca, self.plane.folder / "key.pem")
        server = self._exits.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._exits.callback(server.shutdown)
        return f"https://127.0.0.1:{server.server_port}"
