"""One copy of a scenario's cluster, in a namespace and a node pool of its own, so that many share a control plane."""

import json
import re
import socket
import threading
import time
import uuid
from contextlib import suppress

from descheduler.model.node import ZONE
from descheduler.testing import node, pod
from tests.cluster.drains import scenario as s
from tests.cluster.drains.timeline import BOUGHT, Sighting
from tests.cluster.kubelets import BROKEN, Kubelets, app_of, is_ready, pod_path
from tests.cluster.plane import wait_for
from tests.cluster.stage import OUR_PREFIX
from tests.cluster.statuses import NO_IMAGE, condition

POD_CPU = 100
MISSING_IMAGE = "gone:1"
SPOT_LABEL = {"kubernetes.azure.com/scalesetpriority": "spot"}
SPOT_TAINT = {"key": "remediator.kubernetes.azure.com/unschedulable", "effect": "NoSchedule"}
SYSTEM = "system"  # the label of a system's pods, and the name of all that its members share
_EVERY_NAMESPACE = re.compile(
    r"^(/api/v1|/apis/[^/]+/v1)/"
    r"(pods|services|events|deployments|replicasets|statefulsets|poddisruptionbudgets|endpointslices)(?=\?|$)"
)


def owner(kind, name, api_version="example.test/v1"):
    """A reference to an object that need not exist, since no garbage collector runs beside a world."""
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"{kind}-{name}", "controller": True}


class World:
    """Its methods take a node by the scenario's name for it."""

    def __init__(self, plane, scenario):
        self.plane, self.scenario, self.name = plane, scenario, f"w{uuid.uuid4().hex[:6]}"
        self.kubelets = Kubelets(plane, group=self.name)
        self.kubelets.fates[MISSING_IMAGE] = NO_IMAGE
        self.core, self.apps = (f"/{root}/v1/namespaces/{self.name}" for root in ("api", "apis/apps"))
        self.budgets = f"/apis/policy/v1/namespaces/{self.name}/poddisruptionbudgets"
        self.slices = f"/apis/discovery.k8s.io/v1/namespaces/{self.name}/endpointslices"
        self.nodes = f"/api/v1/nodes?labelSelector=pool%3D{self.name}"
        self.drained = ["old", "old2"] if scenario.has(s.OTHER_NODE) else ["old"]
        self.sightings = []  # on the monotonic clock
        self.cordoned = None  # when `old` was
        self._unplaced, self._sockets, self._watches = {}, [], []

    def __enter__(self):
        self.plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        return self

    def __exit__(self, *_):
        self.kubelets.close()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        owners = [f"{self.apps}/{plural}" for plural in ("deployments", "statefulsets")]
        for path in (*owners, self.budgets, f"{self.core}/services", self.slices, self.nodes):
            self.plane.call("DELETE", path)

        def are_gone():
            self.plane.call("DELETE", f"{self.apps}/replicasets")
            return not self.plane.call("DELETE", f"{self.core}/pods", {"gracePeriodSeconds": 0})["items"]

        wait_for("pods to go", are_gone)

    def node_name(self, name):
        return f"{self.name}-{name}"

    def confine(self, path):
        """Narrows a list or a watch to this world. Otherwise a process of ours would follow other worlds' surges."""
        if re.match(r"/api/v1/nodes(\?|$)", path):
            return f"{self.nodes}&{path.partition('?')[2]}"
        return _EVERY_NAMESPACE.sub(rf"\1/namespaces/{self.name}/\2", path)

    # Building it

    def build(self):
        """The nodes stay cordoned until every pod has been bound by hand, so that all copies start alike."""
        workloads, free = self.scenario.workloads, dict(zip(s.OPEN, self.scenario.free, strict=True))
        homes = [home for each in workloads if not each.rule for home in each.homes]
        for name in (*self.drained, *s.OPEN):
            self._add_node(name, homes.count(name) + free.get(name, 0) + 1, cordoned=True)
        for name in s.OPEN:  # a pod that has long been Ready shows us that the node works
            spec = pod("resident", self.node_name(name), POD_CPU)["spec"]
            meta = {"name": f"resident-{name}", "labels": {"kubelets": self.name}}
            self.plane.call("POST", f"{self.core}/pods", {"metadata": meta, "spec": spec})
        for each in workloads:
            self._add_workload(each)
        if system := self.scenario.system:
            self._add_shared(system)
        self._bind({each.name: list(each.homes) for each in workloads})
        for each in self.plane.items(f"{self.core}/pods"):
            self.kubelets.set_status(each, age=3600)
        self.kubelets.start_seconds |= {each.name: each.start for each in workloads}
        for name in ("old", *s.OPEN):  # old2 stays cordoned, as in the upgrade of a pool, so that no pod lands there
            self.patch_node(name, unschedulable=False)
        wait_for("the controllers", self._is_steady, 90)

    def _add_node(self, name, pods, *, cordoned=False):
        labels = {"pool": self.name} | (SPOT_LABEL if name == "old" and self.scenario.has(s.SPOT) else {})
        zone = s.ZONES.get(name, "a")
        self.plane.create(node(self.node_name(name), pods * POD_CPU, zone=zone, labels=labels, cordoned=cordoned))

    def _add_workload(self, workload):
        name, labels = workload.name, {"app": workload.name}
        selector, meta = {"matchLabels": labels}, {"name": name}
        term = {"topologyKey": ZONE, "labelSelector": selector}
        rules = {
            s.SPREAD: {"topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
            s.APART: {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}},
        }.get(workload.rule, {})
        model = pod(name, None, 0 if workload.rule else POD_CPU, nodeSelector={"pool": self.name}, **rules)["spec"]
        template = {"metadata": {"labels": labels | {"kubelets": self.name}}, "spec": model}
        if self.scenario.system_of(workload):
            template["metadata"]["labels"][SYSTEM] = "yes"
            meta["ownerReferences"] = [owner("Cluster", SYSTEM)]
        spec = {"replicas": workload.replicas, "selector": selector, "template": template} | {
            # A rollout then takes no pod down by itself.
            s.ROLLING: {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}},
            s.RECREATE: {"strategy": {"type": "Recreate"}},
            s.STATEFUL: {"serviceName": name},
        }[workload.kind]
        self.plane.call("POST", self._owners(workload), {"metadata": meta, "spec": spec})
        if workload.budget:
            self.add_budget(name, labels, dict([workload.budget]))
        services = {name: labels} if workload.services else {}
        if workload.services == s.EACH:
            names = [f"{name}-{number}" for number in range(workload.replicas)]
            services |= {each: {"statefulset.kubernetes.io/pod-name": each} for each in names}
        for service, selected in services.items():
            self.add_service(service, selected)

    def _add_shared(self, system):
        if system.shares_service:
            self.add_service(SYSTEM, {SYSTEM: "yes"})
        if system.shares_budget:
            self.add_budget(SYSTEM, {SYSTEM: "yes"}, {"maxUnavailable": 1})

    def add_service(self, name, labels):
        spec = {"selector": labels, "ports": [{"port": 80}]}
        self.plane.call("POST", f"{self.core}/services", {"metadata": {"name": name}, "spec": spec})

    def add_budget(self, name, labels, terms, *owners):
        meta, spec = {"name": name, "ownerReferences": owners}, {"selector": {"matchLabels": labels}} | terms
        self.plane.call("POST", self.budgets, {"metadata": meta, "spec": spec})

    def _owners(self, workload):
        return f"{self.apps}/{'statefulsets' if workload.kind == s.STATEFUL else 'deployments'}"

    def _bind(self, homes):
        def all_are_ready():
            time.sleep(0.25)
            pods = self.plane.items(f"{self.core}/pods")
            for each in (each for each in pods if "nodeName" not in each["spec"]):
                target = {"name": self.node_name(homes[app_of(each)].pop(0))}
                binding = {"metadata": {"name": each["metadata"]["name"]}, "target": target}
                self.plane.call("POST", f"{pod_path(each)}/binding", binding)
            return not any(homes.values()) and all(map(is_ready, pods))

        wait_for("the first pods", all_are_ready, 90)

    def _is_steady(self):
        time.sleep(0.25)
        wanted = {each.name: each.replicas for each in self.scenario.workloads}
        if system := self.scenario.system:
            wanted[SYSTEM] = sum(each.replicas for each in system.members)
        owners = self.plane.items(f"{self.apps}/deployments") + self.plane.items(f"{self.apps}/statefulsets")
        counts = [(each, "availableReplicas") for each in owners]
        counts += [(each, "currentHealthy") for each in self.plane.items(self.budgets)]
        endpoints = [each for item in self.plane.items(self.slices) for each in item["endpoints"] or [None]]
        return all(each["status"].get(key) == wanted[each["metadata"]["name"]] for each, key in counts) and all(
            each and each["conditions"]["ready"] for each in endpoints
        )

    # Changing it

    def patch_node(self, name, **spec):
        self.plane.call("PATCH", f"/api/v1/nodes/{self.node_name(name)}", {"spec": spec})

    def change(self, luck):
        workload = next(each for each in self.scenario.workloads if each.name == luck.target)
        if luck.kind in (s.ROLLOUT, s.STUCK):
            container = {"name": "main", "image": MISSING_IMAGE if luck.kind == s.STUCK else "next:2"}
            spec = {"template": {"spec": {"containers": [container]}}}
        else:
            spec = {"replicas": workload.replicas + (luck.by if luck.kind == s.SCALE_OUT else -luck.by)}
        self.plane.call("PATCH", f"{self._owners(workload)}/{workload.name}", {"spec": spec}, strategic=True)

    def buy_node_if_needed(self):
        """As an autoscaler would, with one node that is large enough for all. Says whether it did."""
        overdue = any(time.monotonic() - since > s.PURCHASE for since in list(self._unplaced.values()))
        if overdue and self.scenario.room != s.FULL:
            self._add_node(BOUGHT, 50)
            return True
        return False

    # Watching it

    def watch(self):
        pods = self.plane.call("GET", f"{self.core}/pods")
        for each in pods["items"]:
            self._see_pod("ADDED", each)
        self._follow(f"{self.core}/pods?resourceVersion={pods['metadata']['resourceVersion']}", self._see_pod)
        self._follow(f"{self.nodes}&resourceVersion=0", self._see_node)

    def _follow(self, path, see):
        connection = self.plane.connect()
        connection.request("GET", f"{path}&watch=1", headers=self.plane.headers())
        self._sockets.append(connection.sock)

        def read(response):
            with suppress(*BROKEN):
                for line in response:
                    see(**json.loads(line))

        self._watches.append(threading.Thread(target=read, args=(connection.getresponse(),), daemon=True))
        self._watches[-1].start()

    def pods_on(self, name):
        """Their names, also of those that are stopping or have finished."""
        pods = self.plane.items(f"{self.core}/pods?fieldSelector=spec.nodeName%3D{self.node_name(name)}")
        return [each["metadata"]["name"] for each in pods]

    def has_seen_everything(self):
        return all(each.is_alive() for each in self._watches)

    def _see_node(self, type, object):
        if object["metadata"]["name"] == self.node_name("old") and object["spec"].get("unschedulable"):
            self.cordoned = self.cordoned or time.monotonic()

    def _see_pod(self, type, object):
        meta, home, now = object["metadata"], object["spec"].get("nodeName"), time.monotonic()
        stopping = type == "DELETED" or "deletionTimestamp" in meta
        if "Insufficient cpu" in condition(object, "PodScheduled").get("message", "") and not (home or stopping):
            self._unplaced.setdefault(meta["uid"], now)
        else:
            self._unplaced.pop(meta["uid"], None)
        if app_of(object):
            seen = Sighting(
                now,
                meta["uid"],
                meta["name"],
                app_of(object),
                home and home.removeprefix(self.node_name("")),
                ready=is_ready(object) and not stopping,
                stopping=stopping,
                gone=type == "DELETED",
                evicted=bool(condition(object, "DisruptionTarget")),
                marks=_marks(object),
            )
            self.sightings.append(seen)

    def leftovers(self):
        latest = {seen.uid: seen for seen in list(self.sightings)}
        return [seen.state for seen in latest.values() if seen.marks and not seen.stopping]


def _marks(pod):
    meta, conditions = pod["metadata"], pod["status"].get("conditions", [])
    marks = list(meta.get("annotations", {}))  # no template has any
    marks += [key for key in (*meta["labels"], *(each["type"] for each in conditions)) if key.startswith(OUR_PREFIX)]
    if [owner["kind"] for owner in meta.get("ownerReferences", [])] not in (["ReplicaSet"], ["StatefulSet"]):
        marks.append("released")
    if [condition(pod, kind).get("status") for kind in ("ContainersReady", "Ready")] == ["True", "False"]:
        marks.append("traffic stopped")
    elif is_ready(pod) and condition(pod, "Ready").get("reason"):
        marks.append("about to be stopped")
    return tuple(mark.removeprefix(OUR_PREFIX) for mark in marks)
