"""Stands in for the Client, so that the real writes to pods run against the toy cluster, one request at a time."""

import copy
from types import SimpleNamespace

from descheduler.errors import ClusterError
from descheduler.kube.client import Reply, Unanswered
from tests.unit.toy_cluster import app_of, controller_of, is_live, is_ready, is_stopped, name_of

LOST = "the write takes effect, and its answer is lost"
DENIAL = Reply(403, {"message": 'admission webhook "guard" denied the request'}, None)
SERVER_ERROR, THROTTLED = Reply(500, {"message": "etcd changed its leader"}, None), Reply(429, {}, 1)


class Killed(BaseException):
    """The process dies."""


class ToyApi:
    def __init__(self, cluster):
        self._cluster = cluster
        self.clock = SimpleNamespace(now=lambda: cluster.now)
        self.fault = lambda verb, name, body: None  # a Reply, or LOST; the verbs are patch, evict and their dry runs
        self.after_write = lambda: None  # may raise Killed
        self.evicted, self.refused, self.orphaned = [], [], []

    def throttle(self, path):
        pass

    def pause(self, seconds):
        self._cluster.pass_time(seconds)

    def get(self, path, **_):
        if "/pods?" in path:
            unbound = [pod for pod in self._cluster.pods.values() if "nodeName" not in pod["spec"]]
            return {"kind": "PodList", "items": copy.deepcopy(unbound)}
        if "/replicasets?" in path:
            name = path.partition("metadata.name%3D")[2].partition("&")[0]
            found = [item for item in self._cluster.objects if (item["kind"], name_of(item)) == ("ReplicaSet", name)]
            return {"kind": "ReplicaSetList", "items": copy.deepcopy(found)}
        reply = self.send("GET", path)
        if reply.status != 200:
            raise ClusterError(reply.message, reply.status)
        return reply.body

    def send(self, method, path, body=None, **_):
        path, _, query = path.partition("?")
        name = path.partition("/pods/")[2].partition("/")[0]
        if (pod := self._cluster.pods.get(name)) is None:
            return Reply(404, {"details": {"kind": "pods"}}, None)
        if method == "GET":
            return Reply(200, copy.deepcopy(pod), None)
        verb, dry = "patch" if method == "PATCH" else "evict", "dryRun" in query
        fault = self.fault(f"dry {verb}" if dry else verb, name, body)
        if isinstance(fault, Reply):
            return fault
        reply = self._patch(pod, body, dry=dry) if verb == "patch" else self._evict(pod, body, dry=dry)
        if reply.status < 300 and not dry:
            self.after_write()
        if fault == LOST:
            raise Unanswered("the connection was closed")
        return reply

    def _patch(self, pod, patch, *, dry):
        if patch["metadata"]["resourceVersion"] != pod["metadata"]["resourceVersion"]:
            return Reply(409, {}, None)
        if not dry:
            was_ready, conditions = is_ready(pod), pod["status"]["conditions"]
            _merge(pod, copy.deepcopy(patch))
            if "ownerReferences" in patch["metadata"] and controller_of(pod)["kind"] == "ReplicaSet":
                self._cluster.given_back.add(name_of(pod))
            if was_ready and is_stopped(pod):
                self._cluster.note_traffic_stop(pod, conditions)
            elif is_ready(pod) and "conditions" in patch.get("status", {}):
                self._cluster.note_intent(pod)
            self._cluster.changed(pod)
            if not controller_of(pod):
                self.orphaned.append(name_of(pod))
            self._cluster.after(0.05, lambda: (self._cluster.control(app_of(pod)), self._cluster.schedule(pod)))
        return Reply(200, {"kind": "Pod"}, None)

    def _evict(self, pod, eviction, *, dry):
        version = eviction["deleteOptions"]["preconditions"].get("resourceVersion")
        if version not in (None, pod["metadata"]["resourceVersion"]):
            return Reply(409, {}, None)
        budgets = self._cluster.budgets_of(app_of(pod))
        spent = is_ready(pod) and any(not budget["status"]["disruptionsAllowed"] for budget in budgets)
        spent |= is_stopped(pod) and any(b["status"]["currentHealthy"] < b["status"]["desiredHealthy"] for b in budgets)
        if not dry and (spent or not is_live(pod)):
            self.refused.append(name_of(pod))
        elif not dry:
            self.evicted.append(name_of(pod))
            self._cluster.delete(name_of(pod), by_us=True)
            self._cluster.take_stock()
        return (
            Reply(429, {"message": "it would violate the pod's disruption budget"}, None)
            if spent
            else Reply(201, {}, None)
        )


def _merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = value
