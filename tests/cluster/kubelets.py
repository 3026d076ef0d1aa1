"""Stands in for the kubelets: starts bound pods, or fails them, finishes deleted ones, and notes what was Ready."""

import http.client
import ipaddress
import json
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count

from tests.cluster.statuses import CRASH, ENDED, READY, STARTING, condition, status_of

START_SECONDS, STOP_SECONDS = 0.3, 0.6
TICK_SECONDS = 10
BROKEN = (OSError, ValueError, KeyError, http.client.HTTPException)  # the API server is restarting
_FIRST_ADDRESS = ipaddress.ip_address("10.244.0.1")


def pod_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def is_ready(pod):
    up = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return up and "deletionTimestamp" not in pod["metadata"]


def app_of(pod):
    return pod["metadata"].get("labels", {}).get("app")


class Kubelets:
    """An app is known by its namespace and its label `app`. With `node`, it sees to that node's pods alone.

    It does one thing at a time, so a test with many pods in motion shares them out: pods with the label `kubelets` are
    seen to only by the instance that was given its value as `group`.
    """

    def __init__(self, plane, node=None, group=None):
        self._plane, self._due, self._handled, self._ready = plane, [], set(), {}
        self._numbers = count()
        self._failing, self._down = {}, set()
        self._addresses, self._crashed, self._overruled = {}, set(), {}
        self._path = "/api/v1/pods?watch=1&resourceVersion=0" + (f"&fieldSelector=spec.nodeName={node}" if node else "")
        self._path += f"&labelSelector=kubelets%3D{group}" if group else "&labelSelector=!kubelets"
        self.running, self._socket = True, None
        self.tick_seconds = TICK_SECONDS  # at each tick, it puts back a Ready that someone else has changed
        self.never_start = set()  # apps, nodes, or pairs of both; their pods start once they are taken out of it
        self.fates = {}  # an app, a node or an image, and CRASH or NO_IMAGE; its pods recover once the entry has gone
        self.start_seconds = {}  # by the label `app`, for those that take longer than START_SECONDS
        self.grace_periods = {}  # by namespace and name: the seconds that each deleted pod was first given to stop
        self.lowest = {}  # by app: the fewest Ready pods that any eviction has left
        self.went_down = set()  # the apps that have lost their last Ready pod, for whatever cause
        self.most_down = Counter()  # by namespace: apps that were down at one moment
        for loop in (self._watch, self._work):
            threading.Thread(target=loop, daemon=True).start()

    def close(self):
        self.running = False
        with suppress(OSError, AttributeError):  # it may not be watching just now
            self._socket.shutdown(socket.SHUT_RDWR)

    def set_status(self, pod, fate=None, *, age=0):
        """Ready since `age` seconds, unless a fate is given."""
        uid, since = pod["metadata"]["uid"], time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
        address = self._addresses.setdefault(uid, pod["status"].get("podIP", str(_FIRST_ADDRESS + next(self._numbers))))
        if fate == CRASH:
            self._crashed.add(uid)
        status = status_of(pod, fate or READY, since=since, address=address, crashed=uid in self._crashed)
        self._report(pod, status)

    def _report(self, pod, status, **preconditions):
        patch = {"metadata": {"uid": pod["metadata"]["uid"], **preconditions}, "status": status}
        self._plane.call("PATCH", pod_path(pod) + "/status", patch, may_fail=True, strategic=True)

    def _watch(self):
        while self.running:
            with suppress(*BROKEN):
                connection = self._plane.connect()
                connection.request("GET", self._path, headers=self._plane.headers())
                self._socket = connection.sock
                for line in connection.getresponse():
                    self._see(**json.loads(line))
            time.sleep(0.2)

    def _see(self, type, object):
        if type == "ERROR":  # the watch ends, and another begins
            return
        meta = object["metadata"]
        self._count(object, ready=is_ready(object) and type != "DELETED")
        stopping = "deletionTimestamp" in meta
        if stopping:
            self.grace_periods.setdefault((meta["namespace"], meta["name"]), meta.get("deletionGracePeriodSeconds"))
        serves, ready = (condition(object, kind).get("status") for kind in ("ContainersReady", "Ready"))
        is_overruled = serves == "True" and (ready == "False" or condition(object, "Ready").get("reason"))
        if is_overruled and not stopping and type != "DELETED":
            self._overruled[meta["uid"]] = object
        else:
            self._overruled.pop(meta["uid"], None)
        waiting = object["status"].get("phase") == "Pending"
        if "nodeName" in object["spec"] and (stopping or waiting) and (meta["uid"], stopping) not in self._handled:
            self._handled.add((meta["uid"], stopping))
            start = self.start_seconds.get(app_of(object), START_SECONDS)
            self._due.append((time.monotonic() + (STOP_SECONDS if stopping else start), stopping, object))

    def _count(self, pod, *, ready):
        namespace, uid = pod["metadata"]["namespace"], pod["metadata"]["uid"]
        app = (namespace, app_of(pod))
        serving = self._ready.setdefault(app, set())
        if ready:
            serving.add(uid)
            self._down.discard(app)
        elif uid in serving:
            serving.remove(uid)
            if any(c["type"] == "DisruptionTarget" for c in pod["status"].get("conditions", [])):
                self.lowest[app] = min(len(serving), self.lowest.get(app, len(serving)))
            if not serving and app[1]:
                self._down.add(app)
                self.went_down.add(app)
                down_here = sum(1 for other, _ in self._down if other == namespace)
                self.most_down[namespace] = max(self.most_down[namespace], down_here)

    def _work(self):
        ticked = time.monotonic()
        while self.running:
            if time.monotonic() - ticked >= self.tick_seconds:
                ticked = time.monotonic()
                with suppress(*BROKEN):
                    self._tick()
            for job in [job for job in self._due if job[0] <= time.monotonic()]:
                _, stopping, pod = job
                with suppress(*BROKEN):
                    if self._stop(pod) if stopping else self._start(pod):
                        self._due.remove(job)
            time.sleep(0.03)

    def _tick(self):
        """A kubelet never knew of the change, so Ready comes back with the time that it had before."""
        for pod in list(self._overruled.values()):
            ready = condition(pod, "ContainersReady") | {"type": "Ready", "reason": None, "message": None}
            self._report(pod, {"conditions": [ready]}, resourceVersion=pod["metadata"]["resourceVersion"])

    def _stop(self, pod):
        if pod["status"].get("phase") == "Running":
            self.set_status(pod, ENDED)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._plane.call("DELETE", pod_path(pod), options, may_fail=True)
        return True

    def _start(self, pod):
        """False while the pod is held up or failing, so that it is looked at again."""
        uid, app, node = pod["metadata"]["uid"], app_of(pod), pod["spec"]["nodeName"]
        if (uid, True) in self._handled:
            return True
        if not self.never_start.isdisjoint([app, node, (app, node)]):
            if uid not in self._addresses:  # it has no status of ours yet
                self.set_status(pod, STARTING)
            return False
        fate = self.fates.get(app) or self.fates.get(node) or self.fates.get(pod["spec"]["containers"][0]["image"])
        if fate is None or uid not in self._failing:
            self.set_status(pod, fate)
            self._failing[uid] = fate
        return fate is None
