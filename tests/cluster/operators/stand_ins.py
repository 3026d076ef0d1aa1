"""Stand-ins for the ways in which operators take part in a drain of the node `old`."""

import time

from descheduler.model.node import HOSTNAME
from tests.cluster.drains.scenario import OPEN, ROLLING, STATEFUL, Workload
from tests.cluster.drains.world import owner
from tests.cluster.kubelets import app_of, is_ready, pod_path
from tests.cluster.operators.base import ALLOWED, Operator, name_of, refused
from tests.cluster.plane import wait_for
from tests.cluster.statuses import ENDED

# In seconds.
LIFT = 6  # until a budget is lifted; longer than kubectl's pause, so that a drainer must ask more than once
MOVE = 3  # from an eviction request until the operator moves the pod


class Database(Operator):
    """As CloudNativePG: the cordon starts a switchover, which takes the pod out of the primary's budget."""

    size, leaver = 3, "db-1"
    _OWNER = owner("Cluster", "db")

    def build(self):
        ours = {"app": "db"}
        primary, self._standby = (ours | {"role": role} for role in ("primary", "standby"))
        self.add_pod("db-1", primary, self._OWNER, "old")
        self.add_pod("db-2", self._standby, self._OWNER, "a0")
        self.add_pod("db-3", self._standby, self._OWNER, "b0")
        for name, labels in (("db-rw", primary), ("db-ro", self._standby), ("db-r", ours)):
            self.world.add_service(name, labels)
        for name, labels in (("db-primary", primary), ("db", self._standby)):
            self.world.add_budget(name, labels, {"minAvailable": 1}, self._OWNER)

    def reconcile(self, pods):
        if self.is_due(self.world.cordoned, LIFT):
            for name, role in (("db-2", "primary"), ("db-1", "standby")):
                self.plane.call("PATCH", pod_path(pods[name]), {"metadata": {"labels": {"role": role}}})
        for name in {"db-1", "db-2", "db-3"} - pods.keys():
            if self.is_gone(name):
                self.add_pod(name, self._standby, self._OWNER)


class StorageAgents(Operator):
    """As Longhorn: each node has an agent, whose budget stays until no other pod there can need its volumes."""

    workloads = (Workload("web", ROLLING, ("old", "b0")),)
    size, leaver = 4, "agent-old"
    _unused = None  # since when

    def build(self):
        disk = [{"name": "host", "hostPath": {"path": "/var/lib/storage"}}]
        for node in ("old", *OPEN):
            name, labels = f"agent-{node}", {"app": "agent", "node": self.world.node_name(node)}
            self.add_pod(name, labels, owner("InstanceManager", name), node, restartPolicy="Never", volumes=disk)
            self.world.add_budget(name, labels, {"minAvailable": 1})

    def reconcile(self, _pods):
        if not self._unused and self.world.cordoned and self.world.pods_on("old") == [self.leaver]:
            self._unused = time.monotonic()
        if self.is_due(self._unused, LIFT):
            self.plane.call("DELETE", f"{self.world.budgets}/{self.leaver}")


class Brokers(Operator):
    """As Strimzi with its Drain Cleaner: it refuses each eviction, and after a real request moves the pod itself."""

    size, leaver = 3, "broker-0"
    disruptions = 0  # that its budget allows
    _OWNER = owner("PodSet", "broker")
    _BUDGET_OWNERS = (_OWNER,)
    _asked = None

    def build(self):
        self._labels = {"app": "broker"}
        for number, node in enumerate(("old", "a0", "b0")):
            self.add_pod(f"broker-{number}", self._labels, self._OWNER, node)
        self.world.add_service("broker", self._labels)
        self.world.add_budget(
            "broker", self._labels, {"minAvailable": self.size - self.disruptions}, *self._BUDGET_OWNERS
        )
        self.answer_evictions(self._answer)

    def _answer(self, name, is_dry_run):
        if self.is_gone(name):
            return ALLOWED  # so that the drainer gets its 404
        if name == self.leaver and not is_dry_run:
            self._asked = self._asked or time.monotonic()
        return refused("the operator will roll this pod")

    def reconcile(self, pods):
        if self.is_due(self._asked, MOVE):
            self.delete(pods[self.leaver])
        # Under the old name, kubectl's next request would be for the new pod, and it would never end.
        if self.acted and "broker-3" not in pods and self.is_gone(self.leaver):
            self.add_pod("broker-3", self._labels, self._OWNER)


class BrokersWithOneToSpare(Brokers):
    disruptions = 1


class UnmarkedBrokers(Brokers):
    """Neither the budget nor the pods' owner shows that anything will act on a request."""

    _OWNER, _BUDGET_OWNERS = owner("CloneSet", "broker"), ()
    flags = ("--timeout=45s",)


class VirtualMachine(Operator):
    """As KubeVirt: an eviction request starts a migration, and the pod of a hot-plugged disk is deleted after it."""

    size, leaver = 2, "launcher-source"
    _asked = None

    def build(self):
        self.early_requests = 0  # to evict the hot-plug pod while the machine ran beside it
        source = self._add_launcher(self.leaver, "old")
        its_launcher = owner("Pod", self.leaver, "v1") | {"uid": source["metadata"]["uid"]}
        here = {"key": HOSTNAME, "operator": "In", "values": [self.world.node_name("old")]}
        terms = {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}
        }
        self.add_pod("hot-plug", {"app": "hot-plug"}, its_launcher, "old", affinity={"nodeAffinity": terms})
        self.answer_evictions(self._answer)

    def _add_launcher(self, name, on=None):
        machine = owner("VirtualMachineInstance", "vm", "kubevirt.io/v1")
        notes = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}
        return self.add_pod(name, {"app": "vm"}, machine, on, notes, restartPolicy="Never")

    def _answer(self, name, is_dry_run):
        source = self.pods().get(self.leaver)
        if not source or source["status"]["phase"] != "Running":
            return ALLOWED
        if name != self.leaver:
            self.early_requests += name == "hot-plug" and not is_dry_run
            return ALLOWED
        if not is_dry_run:
            self._asked = self._asked or time.monotonic()
        return refused(f'Eviction triggered evacuation of VMI "{self.world.name}/vm"')

    def reconcile(self, pods):
        source, target = pods.get(self.leaver), pods.get("launcher-target")
        if self.is_due(self._asked, MOVE):
            self._add_launcher("launcher-target")
        elif target and is_ready(target) and source and source["status"]["phase"] == "Running":
            self.world.kubelets.set_status(source, ENDED)
            if "hot-plug" in pods:
                self.delete(pods["hot-plug"])


class ModelGroups(Operator):
    """As LeaderWorkerSet: one StatefulSet has the leaders, each leader owns one of workers, and a group restarts whole.

    The real one also labels its pods in a webhook. Here that adds the group's name as the label `app`.
    """

    # The leader's node comes first.
    groups = (Workload("llm-0", STATEFUL, ("a0", "old", "b0")), Workload("llm-1", STATEFUL, ("b0", "c0", "old")))
    size = 6
    _KEY = "leaderworkerset.sigs.k8s.io/"

    def build(self):
        self._homes = {(each.name, index): home for each in self.groups for index, home in enumerate(each.homes)}
        self._members, self._leaders = {}, {}  # uids, by group
        self.world.kubelets.start_seconds |= {each.name: 2 for each in self.groups}
        self.mutate_pods(self._label)
        leaders = {f"{self._KEY}name": "llm", f"{self._KEY}worker-index": "0"}
        self._add_stateful_set("llm", leaders, owner("LeaderWorkerSet", "llm", "leaderworkerset.x-k8s.io/v1"))
        self.world.add_service("llm", leaders)
        wait_for("the leaders", lambda: self.reconcile(self.pods()) or len(self._leaders) == len(self.groups))

    def _add_stateful_set(self, name, labels, owned_by, **more):
        """There are two leaders, and each has two workers."""
        spec = {"replicas": 2, "podManagementPolicy": "Parallel", "serviceName": "llm", **more}
        spec |= {"selector": {"matchLabels": labels}, "template": self.template(labels)}
        spec["template"]["metadata"]["annotations"] = {f"{self._KEY}size": "3"}
        meta = {"name": name, "ownerReferences": [owned_by]}
        self.plane.call("POST", f"{self.world.apps}/statefulsets", {"metadata": meta, "spec": spec})

    def _label(self, pod):
        _, group, index, *_ = [*name_of(pod).split("-"), "0"]  # llm-1 leads llm-1-1 and llm-1-2
        marks = {"group-index": group, "worker-index": index, "group-key": f"key{group}"}
        labels = pod["metadata"]["labels"] | {self._KEY + key: value for key, value in marks.items()}
        patch = [{"op": "add", "path": "/metadata/labels", "value": labels | {"app": f"llm-{group}"}}]
        if home := self._homes.pop((f"llm-{group}", int(index)), None):  # the scheduler places its successors
            patch.append({"op": "add", "path": "/spec/nodeName", "value": self.world.node_name(home)})
        return patch

    def reconcile(self, pods):
        for name in (each.name for each in self.groups):
            if name in pods:
                self._give_workers(pods[name])
            live = {each["metadata"]["uid"]: each for each in pods.values() if app_of(each) == name}
            known, self._members[name] = self._members.get(name, set()), set(live)
            if known - live.keys():
                for uid in known & live.keys():
                    self.delete(live[uid])
                self._members[name] -= known

    def _give_workers(self, leader):
        name, uid = name_of(leader), leader["metadata"]["uid"]
        its_leader = owner("Pod", name, "v1") | {"uid": uid}
        if name not in self._leaders:
            keys = [self._KEY + key for key in ("name", "group-index", "group-key")]
            labels = {key: leader["metadata"]["labels"][key] for key in keys}
            self._add_stateful_set(name, labels, its_leader, ordinals={"start": 1})
        elif self._leaders[name] != uid:
            patch = {"metadata": {"ownerReferences": [its_leader]}}
            self.plane.call("PATCH", f"{self.world.apps}/statefulsets/{name}", patch)
        self._leaders[name] = uid
