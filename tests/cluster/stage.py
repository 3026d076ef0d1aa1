"""One test's nodes and apps on the shared control plane, and the descheduler run against them."""

import json
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cached_property

from descheduler.execution.state.from_events import state_from_events
from descheduler.model.pod import DELETION_COST
from descheduler.testing import node, pod
from tests.cluster.kubelets import TICK_SECONDS, is_ready
from tests.cluster.plane import wait_for

OUR_PREFIX = "descheduler.alpha.kubernetes.io/"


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
    def rows(self):
        """The evictions and the undone surges, by their workload's name."""
        return {row["workload"].partition("/")[2]: row for row in self.report["evictions"] + self.report["undone"]}

    @property
    def warnings(self):
        return "\n".join(self.report["warnings"])

    @property
    def held(self):
        return {skip["pod"]: skip["code"] for skip in self.report["skipped"]}


class Stage:
    def __init__(self, plane, kubelets, folder):
        self.plane, self.kubelets, self.folder = plane, kubelets, folder
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.core, self.apps = (f"/{root}/v1/namespaces/{self.namespace}" for root in ("api", "apis/apps"))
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
        self.kubelets.fates.clear()
        self.kubelets.tick_seconds = TICK_SECONDS
        owners = [f"{self.apps}/{plural}" for plural in ("deployments", "replicasets", "statefulsets")]
        for path in (*owners, self.budgets, f"{self.core}/services", "/api/v1/nodes"):
            self.plane.call("DELETE", path)

        def are_gone():
            # The controller of a deleted Deployment can still make its ReplicaSet again, and nothing collects that.
            self.plane.call("DELETE", f"{self.apps}/replicasets")
            return not self.plane.call("DELETE", f"{self.core}/pods", {"gracePeriodSeconds": 0})["items"]

        wait_for("pods to go", are_gone)

    def nodes(self, *nodes):
        for each in nodes:
            self.plane.create(node(each) if isinstance(each, str) else each)

    def taint(self, name, key="old"):
        self.plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})

    def await_scheduler(self, name):
        """Until it has seen every change of a node so far. It shows that by placing a pod that needs a later one."""
        label, pods = {"seen": uuid.uuid4().hex}, "/api/v1/namespaces/default/pods"
        self.plane.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": label}})
        spec = pod("probe", None, 0, nodeSelector=label, tolerations=[{"operator": "Exists"}])["spec"]
        self.plane.call("POST", pods, {"metadata": {"name": self.namespace}, "spec": spec})
        wait_for("the scheduler", lambda: "nodeName" in self.plane.call("GET", f"{pods}/{self.namespace}")["spec"])
        self.plane.call("DELETE", f"{pods}/{self.namespace}", {"gracePeriodSeconds": 0})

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
            self.plane.call("POST", f"{self.apps}/{kind.lower()}s", {"metadata": {"name": name}, "spec": owner})
            wait_for("adoption", lambda: all("ownerReferences" in item["metadata"] for item in self.pods(name)))
        if budget is not None:
            self.budget(name, budget)

    def deployment(self, name, replicas=1, cpu=100, *, more=None, **spec):
        """With a Service. The scheduler places its pods; `more` goes into the Deployment's spec."""
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod(name, None, cpu, **spec)["spec"]}
        wanted = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template} | (more or {})
        self.plane.call("POST", f"{self.apps}/deployments", {"metadata": {"name": name}, "spec": wanted})
        service = {"selector": labels, "ports": [{"port": 80}]}
        self.plane.call("POST", f"{self.core}/services", {"metadata": {"name": name}, "spec": service})

    def change(self, deployment, **spec):
        self.plane.call("PATCH", f"{self.apps}/deployments/{deployment}", {"spec": spec})

    def rolled_out(self):
        def complete(deployment):
            status, replicas = deployment["status"], deployment["spec"]["replicas"]
            counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
            return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == {replicas}

        wait_for("the Deployments", lambda: all(map(complete, self.plane.items(f"{self.apps}/deployments"))), 90)

    def prove(self, *nodes):
        """Each gets a pod that has long been Ready, which shows that pods can run there."""
        for name in nodes:
            self.app(f"settled-{name}", [name], 10, kind=None)
            self.kubelets.set_status(self.pods(f"settled-{name}")[0], age=3600)

    def budget(self, app, unavailable=None, name=None, *, available=None):
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": unavailable, "minAvailable": available}
        self.plane.call("POST", self.budgets, {"metadata": {"name": name or app}, "spec": spec})
        wait_for(
            "the budget's status",
            lambda: self.plane.call("GET", f"{self.budgets}/{name or app}")["status"]["currentHealthy"],
        )

    def pods(self, app=None):
        selector = f"?labelSelector=app={app}" if app else ""
        found = self.plane.items(f"{self.core}/pods{selector}")
        return [item for item in found if "deletionTimestamp" not in item["metadata"]]

    def placement(self, app):
        return sorted(item["spec"].get("nodeName", "") for item in self.pods(app))

    def settle(self):
        wait_for("pods to be Ready", lambda: all(map(is_ready, self.plane.items(f"{self.core}/pods"))))

    def fewest_ready(self, app):
        return self.kubelets.lowest.get((self.namespace, app))

    def went_down(self):
        return {app for namespace, app in list(self.kubelets.went_down) if namespace == self.namespace}

    def names(self, app):
        return sorted(item["metadata"]["name"] for item in self.pods(app))

    def leftovers(self):
        """What a surge or a directed landing may leave on a pod."""
        found = []
        for item in self.pods():
            meta = item["metadata"]
            marks = [key for key in meta.get("annotations", {}) if key.startswith(OUR_PREFIX) or key == DELETION_COST]
            marks += [gate["name"] for gate in item["spec"].get("schedulingGates", [])]
            marks += [owner["kind"] for owner in meta.get("ownerReferences", []) if not owner.get("controller")]
            if "generateName" in meta and not any(owner.get("controller") for owner in meta.get("ownerReferences", [])):
                marks.append("no controller")
            found += [f"{meta['name']}: {mark}" for mark in marks]
        return found

    def assert_tidy(self):
        """The controllers may need a moment to adopt a pod and delete the surplus, but nothing else mends a mark."""

        def problems():
            wanted = {
                d["metadata"]["name"]: d["spec"]["replicas"] for d in self.plane.items(f"{self.apps}/deployments")
            }
            miscounted = [f"{app}: {self.names(app)}" for app, count in wanted.items() if len(self.pods(app)) != count]
            return self.leftovers() + miscounted

        with suppress(TimeoutError):
            wait_for("a tidy namespace", lambda: not problems(), 20)
        assert not problems(), problems()

    @property
    def state_flag(self):
        return f"--state-configmap={self.namespace}/state"

    def state(self):
        return json.loads(self.plane.call("GET", f"{self.core}/configmaps/state")["data"]["state.json"])

    def writes(self):
        """What the descheduler has sent, apart from dry runs and questions about its permissions."""
        entries = self.plane.audit()[self._audit_start :]
        made = [entry for entry in entries if "dryRun" not in entry["requestURI"]]
        return [entry for entry in made if entry["objectRef"]["resource"] != "selfsubjectaccessreviews"]

    def all_writes(self):
        return self.plane.audit()[self._audit_start :]

    def evictions(self):
        """Pod and status code of each eviction request that reached the API server."""
        sent = [entry for entry in self.writes() if entry["objectRef"].get("subresource") == "eviction"]
        return [(entry["objectRef"]["name"], entry["responseStatus"]["code"]) for entry in sent]

    def events(self):
        found = self.plane.items(f"/apis/events.k8s.io/v1/namespaces/{self.namespace}/events")
        return [event for event in found if "descheduler" in event.get("reportingController", "")]

    def told_by_events(self):
        [run] = state_from_events(self.plane.items(f"{self.core}/events")).runs
        return run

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
