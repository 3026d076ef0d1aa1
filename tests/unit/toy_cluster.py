"""A toy cluster in virtual time. Nothing here sleeps.

It has ReplicaSets that adopt, release and replace pods, Deployments that roll out, budgets, a scheduler that takes the
emptiest node, and kubelets. An app is known by its pods' label `app`.
"""

import copy
import heapq
import math
from collections import Counter
from itertools import count

from descheduler.model.pod import (
    DAEMON_SET_POD,
    DELETION_COST,
    DO_NOT_DISRUPT,
    LANDING_GATE,
    NOMINATED,
    SURGE,
    TEMPLATE_HASH,
    TRAFFIC_STOPPED,
)
from descheduler.testing import NOW, ago

HEALTHY, CRASHES, NEVER = [(1, "Ready")], [(1, "CrashLoopBackOff")], []
STOP_SECONDS = 2
_NEWS_SECONDS = 6  # by then any watch, and any reply, has shown a change


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def name_of(item):
    return item["metadata"]["name"]


def is_live(pod):
    return "deletionTimestamp" not in pod["metadata"]


def is_ready(pod):
    return is_live(pod) and any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"]["conditions"])


def is_stopped(pod):
    return is_live(pod) and any(c.get("reason") == TRAFFIC_STOPPED for c in pod["status"]["conditions"])


def is_active(pod):
    return is_live(pod) and pod["status"]["phase"] not in ("Succeeded", "Failed")


def controller_of(pod):
    return next((owner for owner in pod["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def apps_under(budget):
    selector = budget["spec"]["selector"]
    return [selector["matchLabels"]["app"]] if "matchLabels" in selector else selector["matchExpressions"][0]["values"]


class ToyCluster:
    def __init__(self, objects):
        self.now = NOW
        self.objects = [copy.deepcopy(item) for item in objects if item["kind"] != "Pod"]
        self.pods = {name_of(item): copy.deepcopy(item) for item in objects if item["kind"] == "Pod"}
        owned = [pod for pod in self.pods.values() if controller_of(pod)]
        self.revisions = {app_of(pod): [copy.deepcopy(pod)] for pod in owned}  # a model pod of each, the newest last
        self.wanted = Counter(map(app_of, owned))
        self.fate = lambda pod: HEALTHY
        self.misplace = lambda pod: None  # a node, to overrule the scheduler
        self.on_create = lambda pod: None  # as a mutating webhook
        self.on_change = lambda item, deleted: None
        self.refusal = ""  # of every pod's creation
        self.idle_controllers = set()  # apps whose owner makes and adopts no pod
        self.tainted, self.expected, self.webhook_works = set(), {}, True
        self.fewest, self.most_down, self.most_in_flight = dict(self.wanted), 0, 0
        self.losses = []  # of Ready pods, by our doing: pod, pods of its app left, and the budgets that it broke
        self._upset_at = {}  # by app: when someone else last took a Ready pod from it
        self.next_tick = lambda pod: 10  # seconds until its kubelet makes a stopped pod Ready again; None for never
        self.unready_for = {}  # by pod that we evicted: for how long it had been out of its Services
        self.given_back = set()  # pods whose ReplicaSets have yet to notice that
        self._stopped_at = {}
        self._forgetful, self._scaled_down = set(), set()
        self._due, self._numbers = [], count()

    # Time

    def pass_time(self, seconds):
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            self.now, _, action = heapq.heappop(self._due)
            action()
        self.now = max(end, self.now)

    def after(self, seconds, action):
        self.at(self.now + seconds, action)

    def at(self, moment, action):
        heapq.heappush(self._due, (moment, next(self._numbers), action))

    # What others do

    def scale(self, app, replicas):
        if replicas < self.wanted[app]:
            self._scaled_down.add(app)
        self.wanted[app] = replicas
        self.control(app)

    def roll_out(self, app, *, keep_history=True):
        model, name = copy.deepcopy(self.revisions[app][-1]), f"{app}-r{next(self._numbers)}"
        replica_set = copy.deepcopy(self._owner_object(model))
        replica_set["metadata"] |= {"name": name, "uid": name}
        replica_set["spec"]["selector"]["matchLabels"][TEMPLATE_HASH] = model["metadata"]["labels"][TEMPLATE_HASH] = (
            name
        )
        controller_of(model).update(name=name, uid=name)
        self.objects.append(replica_set)
        self.revisions[app].append(model)
        if not keep_history:
            self._forgetful.add(app)
        self.control(app)

    def lose_node(self, name):
        node = next(item for item in self.objects if item["kind"] == "Node" and name_of(item) == name)
        node["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
        self.on_change(node, False)
        for pod in list(self.pods.values()):
            if pod["spec"].get("nodeName") == name:
                self.report(pod, "NotReady")

    def change_node(self, name, **spec):
        node = next(item for item in self.objects if item["kind"] == "Node" and name_of(item) == name)
        node["spec"] |= spec
        self.on_change(node, False)

    def add_node(self, node):
        self.objects.append(node)
        self.on_change(node, False)
        for pod in list(self.pods.values()):
            self.schedule(pod)

    def delete_node(self, name):
        """Its pods stay as they are, as they do until the pod collector comes."""
        node = next(item for item in self.objects if item["kind"] == "Node" and name_of(item) == name)
        self.objects.remove(node)
        self.on_change(node, True)

    def delete(self, name, *, by_us=False):
        if not is_live(pod := self.pods[name]):
            return
        was_ready = is_ready(pod)
        if by_us:
            self.unready_for[name] = round(self.now - self._stopped_at[name], 1) if is_stopped(pod) else 0
        pod["metadata"]["deletionTimestamp"] = ago(NOW - self.now)
        self.changed(pod)
        self.after(STOP_SECONDS, lambda: self.changed(self.pods.pop(name), deleted=True))
        self.after(0.05, lambda: self.control(app_of(pod)))
        if was_ready and by_us:
            self._note_loss(pod)
        elif was_ready:
            self._upset_at[app_of(pod)] = self.now

    def add(self, pod):
        self.pods[name_of(pod)] = pod
        self.changed(pod)

    def report(self, pod, state):
        """As its kubelet. A state that is not named here is the reason for which the container waits."""
        if not is_active(pod) or (state == "Ready" and pod["spec"]["nodeName"] not in self._ready_nodes()):
            return
        if (is_ready(pod) or is_stopped(pod)) and state != "Ready":
            self._upset_at[app_of(pod)] = self.now
        ready = {"type": "Ready", "status": str(state == "Ready"), "lastTransitionTime": ago(NOW - self.now)}
        pod["status"] = {"phase": state if state in ("Succeeded", "Failed") else "Running", "conditions": [ready]}
        if state.startswith("Init:"):
            waiting = {"name": "init", "restartCount": 1, "state": {"waiting": {"reason": state[5:]}}}
            pod["status"]["initContainerStatuses"] = [waiting]
        elif state not in ("Ready", "NotReady", "Succeeded", "Failed"):
            pod["status"]["containerStatuses"] = [{"name": "main", "state": {"waiting": {"reason": state}}}]
        self.changed(pod)
        self.after(0.05, lambda: self.control(app_of(pod)))

    def note_traffic_stop(self, pod, serving_conditions):
        started = self._stopped_at[name_of(pod)] = self.now
        self._note_loss(pod)
        self.take_stock()

        def tick():
            if is_stopped(pod) and self._stopped_at[name_of(pod)] == started:
                pod["status"]["conditions"] = [each | {"reason": ""} for each in serving_conditions]
                self.changed(pod)

        if (seconds := self.next_tick(pod)) is not None:
            self.after(seconds, tick)

    def note_intent(self, pod):
        (ready,) = (each for each in pod["status"]["conditions"] if each["type"] == "Ready")

        def tick():
            if is_ready(pod) and any(each is ready for each in pod["status"]["conditions"]):
                ready["reason"] = ""
                self.changed(pod)

        self.after(10, tick)

    def changed(self, pod, *, deleted=False):
        pod["metadata"]["resourceVersion"] = str(next(self._numbers))
        self.on_change(pod, deleted)

    # What a test sees

    def live(self, app):
        return {name_of(pod): pod["spec"].get("nodeName") for pod in self._pods_of(app) if is_live(pod)}

    def ready(self, app):
        return sum(map(is_ready, self._pods_of(app)))

    def litter(self):
        def is_marked(pod):
            own = self.revisions[app_of(pod)][0]["metadata"]["annotations"].keys()
            marks = {SURGE, DELETION_COST, NOMINATED, DO_NOT_DISRUPT, DAEMON_SET_POD} & (
                pod["metadata"]["annotations"].keys() - own
            )
            has_reason = any(c.get("reason", "").startswith("TrafficStop") for c in pod["status"]["conditions"])
            return marks or has_reason or pod["spec"].get("schedulingGates") or not controller_of(pod)

        pods = [pod for pod in self.pods.values() if is_live(pod) and app_of(pod) in self.revisions]
        active = Counter(app_of(pod) for pod in pods if is_active(pod))
        surplus = [app for app, wanted in self.wanted.items() if active[app] > wanted * len(self.revisions[app])]
        return [name_of(pod) for pod in pods if is_marked(pod)] + surplus + sorted(self.tainted) + list(self.expected)

    def current_objects(self):
        """All but the pods, with the status that their controllers would give them."""
        for item in self.objects:
            if item["kind"] == "PodDisruptionBudget":
                self._count_for_budget(item)
            elif item["kind"] == "Deployment":
                wanted = item["spec"]["replicas"] = self.wanted[name_of(item)]
                counts = [len(self._owned(model)) for model in self.revisions[name_of(item)]]
                item["status"] |= {"replicas": wanted + sum(counts[:-1]), "updatedReplicas": wanted}
        for app, models in self.revisions.items():
            for model in models:
                if replica_set := self._owner_object(model):
                    wanted = replica_set["spec"]["replicas"] = self._wanted_of(app, model)
                    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
                    refused = self.refusal and len(self._owned(model)) < wanted
                    replica_set["status"]["conditions"] = [failure | {"message": self.refusal}] if refused else []
        return self.objects

    def budgets_of(self, app):
        objects = self.current_objects()
        return [item for item in objects if item["kind"] == "PodDisruptionBudget" and app in apps_under(item)]

    # The controllers and the scheduler

    def control(self, app):
        for pod in self._pods_of(app):  # the garbage collector
            if name_of(pod) in self.given_back and not self._owner_object(pod):
                self.delete(name_of(pod))
        for model in [] if app in self.idle_controllers else list(self.revisions.get(app, ())):
            adopted = self._adopt_and_release(model)
            owned, wanted = sorted(self._owned(model), key=_deletion_order), self._wanted_of(app, model)
            for pod in owned[: max(len(owned) - wanted, 0)]:
                is_owners_wish = app in self._scaled_down or model is not self.revisions[app][-1]
                self.delete(name_of(pod), by_us=adopted and not is_owners_wish)
            for _ in range(0 if self.refusal else wanted - len(owned)):
                self._create(model)
            if app in self._forgetful and model is not self.revisions[app][-1] and not (owned or wanted):
                self.objects.remove(self._owner_object(model))
                self.revisions[app].remove(model)
        self.take_stock()

    def schedule(self, pod):
        if not is_live(pod) or pod["spec"].get("schedulingGates") or "nodeName" in pod["spec"]:
            return
        load, ready = Counter(other["spec"].get("nodeName") for other in self.pods.values()), self._ready_nodes()
        nodes = [name for name, item in ready.items() if not (item["spec"]["taints"] or item["spec"]["unschedulable"])]
        nominee = pod["status"].get("nominatedNodeName")
        best = min(nodes, key=lambda name: (name in self.tainted, load[name]), default=None)
        if not (node := self.misplace(pod) or (nominee if nominee in nodes else best)):
            pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
            self.changed(pod)
            return
        pod["spec"]["nodeName"] = node
        self.changed(pod)
        starting = [p for p in self.pods.values() if is_live(p) and p["status"]["phase"] == "Pending"]
        self.most_in_flight = max(self.most_in_flight, len(starting))
        for delay, state in self.fate(pod):
            self.after(delay, lambda state=state: self.report(pod, state))

    def take_stock(self):
        ready = {app: self.ready(app) for app, wanted in self.wanted.items() if wanted}
        self.fewest = {app: min(least, ready.get(app, least)) for app, least in self.fewest.items()}
        self.most_down = max(self.most_down, sum(not pods for pods in ready.values()))

    def _create(self, model):
        pod, name = copy.deepcopy(model), f"{app_of(model)}-new{next(self._numbers):04}"
        pod["metadata"] |= {"name": name, "uid": name, "creationTimestamp": ago(NOW - self.now)}
        pod["status"] = {"phase": "Pending", "conditions": []}
        del pod["spec"]["nodeName"]
        self.on_create(pod)
        if app_of(pod) in self.expected.values() and self.webhook_works:
            pod["spec"].setdefault("schedulingGates", []).append({"name": LANDING_GATE})
        self.after(0.05, lambda: self.schedule(pod))
        self.add(pod)

    def _adopt_and_release(self, model):
        """Whether it adopted a pod, or was given one back."""
        given_back = self.given_back.intersection(map(name_of, self._owned(model)))
        owner, adopted, self.given_back = controller_of(model), bool(given_back), self.given_back - given_back
        for pod in self._pods_of(app_of(model)):
            meta = pod["metadata"]
            matches = meta["labels"].get(TEMPLATE_HASH) == model["metadata"]["labels"].get(TEMPLATE_HASH)
            if is_active(pod) and matches and not controller_of(pod):
                meta["ownerReferences"], adopted = [*meta["ownerReferences"], dict(owner)], True
                self.changed(pod)
            elif is_active(pod) and not matches and controller_of(pod) == owner:
                meta["ownerReferences"] = [other for other in meta["ownerReferences"] if other != owner]
                self.changed(pod)
        return adopted

    def _wanted_of(self, app, model):
        """An old revision shrinks as the newest one's pods become Ready."""
        newest = self.revisions[app][-1]
        if model is newest:
            return self.wanted[app]
        return max(self.wanted[app] - sum(map(is_ready, self._owned(newest))), 0)

    def _count_for_budget(self, budget):
        status, apps = budget["status"], apps_under(budget)
        if isinstance(share := budget["spec"].get("minAvailable"), str):
            controlled = [app for app in apps if any(controller_of(pod) and is_live(pod) for pod in self._pods_of(app))]
            status["desiredHealthy"] = math.ceil(int(share[:-1]) * sum(self.wanted[app] for app in controlled) / 100)
        healthy = sum(map(self.ready, apps))
        status |= {"currentHealthy": healthy, "disruptionsAllowed": max(healthy - status["desiredHealthy"], 0)}

    def _note_loss(self, pod):
        """What the descheduler could not have known yet is not held against it."""
        app, budgets = app_of(pod), self.budgets_of(app_of(pod))
        neighbours = {app, *(other for budget in budgets for other in apps_under(budget))}
        if all(self.now > self._upset_at.get(other, 0) + _NEWS_SECONDS for other in neighbours):
            broken = [name_of(b) for b in budgets if b["status"]["currentHealthy"] < b["status"]["desiredHealthy"]]
            self.losses.append((name_of(pod), self.ready(app) if self.wanted[app] else None, broken))

    def _pods_of(self, app):
        return [pod for pod in self.pods.values() if app_of(pod) == app]

    def _owned(self, model):
        uid, pods = controller_of(model)["uid"], filter(is_active, self._pods_of(app_of(model)))
        return [pod for pod in pods if (controller_of(pod) or {}).get("uid") == uid]

    def _owner_object(self, model):
        uid = controller_of(model)["uid"]
        return next((item for item in self.objects if item["metadata"].get("uid") == uid), None)

    def _ready_nodes(self):
        nodes = (item for item in self.objects if item["kind"] == "Node")
        return {name_of(item): item for item in nodes if item["status"]["conditions"][0]["status"] == "True"}


def _deletion_order(pod):
    meta = pod["metadata"]
    newest_first = [-ord(letter) for letter in meta["creationTimestamp"]]
    return "nodeName" in pod["spec"], is_ready(pod), int(meta["annotations"].get(DELETION_COST, 0)), newest_first
