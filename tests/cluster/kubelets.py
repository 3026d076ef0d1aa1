"""Stands in for the kubelets: starts bound pods, finishes deleted ones, and notes each app's fewest Ready pods."""

import http.client
import json
import threading
import time
from contextlib import suppress

START_SECONDS, STOP_SECONDS = 0.3, 0.6
BROKEN = (OSError, ValueError, KeyError, http.client.HTTPException)  # the API server is restarting


def pod_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def is_ready(pod):
    up = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return up and "deletionTimestamp" not in pod["metadata"]


class Kubelets:
    def __init__(self, plane):
        self._plane, self._due, self._handled, self._ready = plane, [], set(), {}
        self.running = True
        self.never_start = set()  # apps
        self.lowest = {}  # namespace and app: the fewest Ready pods that any eviction has left
        for loop in (self._watch, self._work):
            threading.Thread(target=loop, daemon=True).start()

    def _watch(self):
        while self.running:
            with suppress(*BROKEN):
                connection = self._plane.connect()
                connection.request("GET", "/api/v1/pods?watch=1", headers=self._plane.headers())
                for line in connection.getresponse():
                    self._see(**json.loads(line))
            time.sleep(0.2)

    def _see(self, type, object):
        meta = object["metadata"]
        app = (meta["namespace"], meta.get("labels", {}).get("app"))
        ready = self._ready.setdefault(app, set())
        if is_ready(object) and type != "DELETED":
            ready.add(meta["uid"])
        elif meta["uid"] in ready:
            ready.remove(meta["uid"])
            if any(c["type"] == "DisruptionTarget" for c in object["status"].get("conditions", [])):
                self.lowest[app] = min(len(ready), self.lowest.get(app, len(ready)))
        stopping = "deletionTimestamp" in meta
        waiting = object["status"].get("phase") == "Pending" and app[1] not in self.never_start
        if "nodeName" in object["spec"] and (stopping or waiting) and (meta["uid"], stopping) not in self._handled:
            self._handled.add((meta["uid"], stopping))
            self._due.append((time.monotonic() + (STOP_SECONDS if stopping else START_SECONDS), stopping, object))

    def _work(self):
        while self.running:
            for job in [job for job in self._due if job[0] <= time.monotonic()]:
                with suppress(*BROKEN):
                    self._act(*job[1:])
                    self._due.remove(job)
            time.sleep(0.03)

    def _act(self, stopping, pod):
        uid, now = pod["metadata"]["uid"], time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        if stopping:
            self._plane.call(
                "DELETE", pod_path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}, may_fail=True
            )
            return
        conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in ("PodScheduled", "Ready")]
        status = {"phase": "Running", "startTime": now, "conditions": conditions}
        self._plane.call(
            "PATCH", pod_path(pod) + "/status", {"metadata": {"uid": uid}, "status": status}, may_fail=True
        )
