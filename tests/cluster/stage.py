"""One test's nodes and apps on the shared control plane, and the descheduler run against them."""

import json
import subprocess
import sys
import uuid
from functools import cached_property

from descheduler.testing import node, pod
from tests.cluster.kubelets import is_ready
from tests.cluster.plane import wait_for


class Run:
    """The program as its own process. Reading a result waits for it to end."""

    def __init__(self, command, folder, **more):
        self._out, self._err = (folder / f"{uuid.uuid4()}.{stream}" for stream in ("out", "err"))
        with open(self._out, "w") as out, open(self._err, "w") as err:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, **more)

    @property
    def log(self):
        return self._err.read_text()

    @property
    def output(self):
        return self._out.read_text()

    @cached_property
    def code(self):
        code = self.process.wait(150)
        print(self.log[-6000:])
        assert "Traceback" not in self.log
        return code

    @property
    def report(self):
        assert self.code in (0, 1)
        return json.loads(self.output.splitlines()[-1])

    @property
    def evicted(self):
        return [eviction["pod"] for eviction in self.report["evictions"]]

    @property
    def held(self):
        return {skip["pod"]: skip["code"] for skip in self.report["skipped"]}


class Stage:
    def __init__(self, plane, kubelets, folder):
        self.plane, self.kubelets, self.folder = plane, kubelets, folder
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.core, self._apps = (f"/{root}/v1/namespaces/{self.namespace}" for root in ("api", "apis/apps"))
        self.budgets = f"/apis/policy/v1/namespaces/{self.namespace}/poddisruptionbudgets"
        self.kubeconfig = plane.kubeconfig("descheduler", {"token": plane.tokens["descheduler"]})
        self.policy_file = folder / "policy.json"
        self._runs, self._audit_start = [], len(plane.audit())
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})

    def clear(self):
        for run in self._runs:
            run.process.kill()
            run.process.wait()
        self.kubelets.never_start.clear()
        for path in (f"{self._apps}/replicasets", f"{self._apps}/statefulsets", self.budgets, "/api/v1/nodes"):
            self.plane.call("DELETE", path)
        wait_for(
            "pods to go", lambda: not self.plane.call("DELETE", f"{self.core}/pods", {"gracePeriodSeconds": 0})["items"]
        )

    def nodes(self, *nodes):
        for each in nodes:
            self.plane.create(node(each) if isinstance(each, str) else each)

    def taint(self, name, key="old"):
        self.plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})

    def taints(self):
        found = {
            n["metadata"]["name"]: [t["key"] for t in n["spec"].get("taints", [])]
            for n in self.plane.items("/api/v1/nodes")
        }
        return {name: keys for name, keys in found.items() if keys}

    def app(self, name, on, cpu=500, *, kind="ReplicaSet", budget=None, annotations=None, **spec):
        """Pods `name-0`, `name-1`... start on the nodes given, and their owner adopts them."""
        model = pod(name, None, cpu, **spec)["spec"]
        template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": model}
        for number, where in enumerate(on):
            meta = template["metadata"] | {"name": f"{name}-{number}"}
            self.plane.call("POST", f"{self.core}/pods", {"metadata": meta, "spec": model | {"nodeName": where}})

        def settled(item):
            return is_ready(item) or any(
                c.get("reason") == "Unschedulable" for c in item["status"].get("conditions", [])
            )

        # An owner that is made before its controller has seen the pods would start others in their place.
        wait_for(f"{name} to start", lambda: all(map(settled, self.pods(name))))
        if kind:
            owner = {"replicas": len(on), "selector": {"matchLabels": {"app": name}}, "template": template}
            if kind == "StatefulSet":
                owner |= {"serviceName": name, "updateStrategy": {"type": "OnDelete"}}
            self.plane.call("POST", f"{self._apps}/{kind.lower()}s", {"metadata": {"name": name}, "spec": owner})
            wait_for("adoption", lambda: all("ownerReferences" in item["metadata"] for item in self.pods(name)))
        if budget is not None:
            self.budget(name, budget)

    def budget(self, app, unavailable, name=None):
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": unavailable}
        self.plane.call("POST", self.budgets, {"metadata": {"name": name or app}, "spec": spec})
        wait_for(
            "the budget's status",
            lambda: self.plane.call("GET", f"{self.budgets}/{name or app}")["status"]["currentHealthy"],
        )

    def pods(self, app=None):
        found = self.plane.items(f"{self.core}/pods" + f"?labelSelector=app={app}" * bool(app))
        return [item for item in found if "deletionTimestamp" not in item["metadata"]]

    def placement(self, app):
        return sorted(item["spec"].get("nodeName", "") for item in self.pods(app))

    def settle(self):
        wait_for("pods to be Ready", lambda: all(map(is_ready, self.plane.items(f"{self.core}/pods"))))

    def fewest_ready(self, app):
        return self.kubelets.lowest.get((self.namespace, app))

    def writes(self):
        """What the descheduler has sent, apart from asking about its permissions."""
        entries = self.plane.audit()[self._audit_start :]
        return [entry for entry in entries if entry["objectRef"]["resource"] != "selfsubjectaccessreviews"]

    def all_writes(self):
        return self.plane.audit()[self._audit_start :]

    def evictions(self):
        """Pod and status code of each eviction request that reached the API server."""
        sent = [entry for entry in self.writes() if entry["objectRef"].get("subresource") == "eviction"]
        return [(entry["objectRef"]["name"], entry["responseStatus"]["code"]) for entry in sent]

    def events(self):
        found = self.plane.items(f"/apis/events.k8s.io/v1/namespaces/{self.namespace}/events")
        return [event for event in found if "descheduler" in event.get("reportingController", "")]

    def spawn(self, command, **more):
        self._runs.append(Run(command, self.folder, **more))
        return self._runs[-1]

    def command(self, *arguments, kubeconfig=None):
        return [
            sys.executable,
            "-m",
            "descheduler",
            *map(str, arguments),
            f"--kubeconfig={kubeconfig or self.kubeconfig}",
        ]

    def start(self, policy, *flags, kubeconfig=None):
        if policy:
            self.policy_file.write_text(json.dumps(policy))
        fixed = (
            "--policy-config-file",
            self.policy_file,
            "--output=json",
            "-v=1",
            "--secure-port=0",
            "--bind-address=127.0.0.1",
        )
        return self.spawn(self.command(*fixed, "--client-connection-qps=-1", *flags, kubeconfig=kubeconfig))

    def run(self, policy, *flags, kubeconfig=None, code=0):
        run = self.start(policy, *flags, kubeconfig=kubeconfig)
        assert run.code == code
        return run
