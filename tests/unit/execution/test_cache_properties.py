"""After any sequence of watch events and new lists, the kept cluster gives the verdicts that a fresh one gives."""

import copy
import json
import os
import random

import pytest

from descheduler.decoding import wire
from descheduler.decoding.builder import SnapshotBuilder, put_in_order
from descheduler.decoding.entries import Name
from descheduler.execution import events
from descheduler.execution.cache import ClusterCache
from descheduler.execution.config import RunConfig
from descheduler.execution.executor import Executor
from descheduler.execution.state.store import StateStore
from descheduler.model.node import HOSTNAME, ZONE
from descheduler.planning.disruptions import Move, Rank
from descheduler.planning.planner import Planner, make_plan
from descheduler.planning.refusals import Refusal
from descheduler.policy.loader import parse_policy
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, budget, deployment, node, pod, policy
from tests.specs import LOW

SEEDS = int(os.environ.get("CACHE_SEEDS", 40))
NODES, APPS = [f"n{number}" for number in range(5)], [f"app{number}" for number in range(4)]
RULES = policy(
    {"pacing": {"surge": "WhenNeeded", "allowDowntime": "HardRules"}},
    DefaultEvictor={"namespaceLabelSelector": {"matchExpressions": [{"key": "frozen", "operator": "DoesNotExist"}]}},
    RemovePodsViolatingNodeTaints={},
    RemoveDuplicates={},
    LowNodeUtilization=LOW,
)
POLICY = parse_policy(json.dumps(RULES)).policy


def thing(kind, name, namespace="default", **fields):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def spec_of(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME}
    in_thawed = term | {"namespaceSelector": {"matchExpressions": [{"key": "thawed", "operator": "Exists"}]}}
    spread = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": term["labelSelector"]}
    return {
        "app0": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}},
        "app1": {"topologySpreadConstraints": [spread]},
        "app2": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
        "app3": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [in_thawed]}}},
    }[app]


def random_node(rng):
    made = node(
        rng.choice(NODES),
        rng.choice([2000, 4000]),
        zone=rng.choice("ab"),
        taints=rng.choice([[], [], ["old"]]),
        ready=rng.random() < 0.9,
        cordoned=rng.random() < 0.1,
    )
    made["status"]["images"] = [{"names": [f"{app}:1"], "sizeBytes": 900 * 2**20} for app in rng.sample(APPS, 2)]
    return made


def random_pod(rng):
    app = rng.choice(APPS)
    labels = {"pod-template-hash": "1", **rng.choice([{}, {}, {"role": "primary"}])}
    on = rng.choice([*NODES, None])
    return pod(f"{app}-{rng.randrange(4)}", on, app=app, labels=labels, ready=rng.random() < 0.85, **spec_of(app))


def random_other(rng):
    app, count = rng.choice(APPS), rng.randint(1, 3)
    owners = deployment(app, ["n0"] * count, rng.choice([500, 900]))[:2]
    owners[1]["metadata"]["ownerReferences"][0]["name"] = rng.choice([app, app, app, "other"])
    owners[0]["spec"]["paused"] = rng.random() < 0.2
    selector = rng.choice([{"app": app}, {"app": app, "role": "primary"}, {"app": app, "pod-template-hash": "1"}])
    claim = thing("PersistentVolumeClaim", "data", spec={"volumeName": "disk", "accessModes": ["ReadOnlyMany"]})
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    volume = thing("PersistentVolume", "disk", "", spec={"csi": {"driver": "disks"}})
    volume["metadata"]["labels"] = rng.choice([{}, {ZONE: "a"}])
    driver = {"name": "disks", "allocatable": {"count": rng.randrange(3)}}
    attached = {"nodeName": rng.choice(NODES), "source": {"persistentVolumeName": "disk"}}
    space = thing("Namespace", "default", "")
    space["metadata"]["labels"] = rng.choice([{}, {"thawed": "yes"}, {"thawed": "yes"}, {"frozen": "yes"}])
    others = [
        budget(app, rng.randrange(2), count, name=rng.choice(["one", "two"])),
        thing("Service", rng.choice(["a", "b"]), spec={"selector": selector}),
        thing("ResourceQuota", "pods", status={"hard": {"pods": 10}, "used": {"pods": rng.choice([5, 10])}}),
        thing("CSINode", rng.choice(NODES), "", spec={"drivers": rng.choice([[], [driver]])}),
        thing("VolumeAttachment", "attached", "", spec=attached),
    ]
    return rng.choice([*owners, *owners, claim, volume, space, *others])


def key_of(item):
    return item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"]


class World:
    """The objects as the API server has them, and a cache that hears of each change unless its watch has broken."""

    def __init__(self, rng):
        self.rng, self.objects, self.broken, self.executor = rng, {}, set(), None
        for _ in range(90):
            self.change()
        self.builder = self.read(keeps_images=True)
        self.cache = ClusterCache(self.builder)
        self.executor = Executor(RunConfig(policy=POLICY, schedulers=Schedulers()), self.cache, StateStore())

    def read(self, **more):
        builder = SnapshotBuilder(**more)
        builder.snapshot.kinds.update(wire.KINDS)
        for item in self.objects.values():
            builder.add(item["kind"], builder.convert(item["kind"], item))
        builder.finish()
        return builder

    def change(self):
        rng = self.rng
        if self.executor and rng.random() < 0.2:
            self.tell(self.objects.pop(rng.choice(sorted(self.objects))), deleted=True)
            return
        item = rng.choice([random_node, random_pod, random_pod, random_other, random_other])(rng)
        if item["kind"] == "Pod":
            self.continue_pod(item, self.objects.get(key_of(item)))
        self.objects[key_of(item)] = item
        self.tell(item)

    def continue_pod(self, item, known):
        """A pod keeps its uid and its node, and never stops terminating."""
        item["metadata"]["uid"] = known["metadata"]["uid"] if known else f"uid{self.rng.random()}"
        if known and "nodeName" in known["spec"]:
            item["spec"]["nodeName"], item["status"]["phase"] = known["spec"]["nodeName"], "Running"
        if known and ("deletionTimestamp" in known["metadata"] or self.rng.random() < 0.1):
            item["metadata"]["deletionTimestamp"] = item["metadata"]["creationTimestamp"]

    def tell(self, item, *, deleted=False):
        if self.executor and item["kind"] not in self.broken:
            raw = self.builder.convert(item["kind"], copy.deepcopy(item))
            self.executor.take(events.Changed(item["kind"], raw, deleted), NOW)

    def relist(self, kind):
        self.broken.discard(kind)
        items = [item for item in self.objects.values() if item["kind"] == kind]
        for item in items:
            self.tell(item)
        seen = {item["metadata"]["uid"] if kind == "Pod" else Name(*key_of(item)[1:]) for item in items}
        self.executor.take(events.Relisted(kind, seen), NOW)


def verdicts(cluster, pods):
    """What the last check before a move would say of each pod."""
    planner, found = Planner(cluster, POLICY, Schedulers(), NOW), {}
    for each in pods:
        with cluster.journal.trial():
            verdict = planner.checker.submit(Move(step=POLICY.steps[0], pod=each, reason="", rank=Rank.HARD))
        is_refused = isinstance(verdict, Refusal)
        found[each.key] = (
            verdict if is_refused else (verdict.expected, verdict.surge, verdict.downtime, verdict.no_surge)
        )
    return found


def contents(cluster):
    """What each node holds, and which pods each workload has."""
    names = cluster.nodes.names
    on_nodes = [sorted(each.key for each in cluster.pods_on(at) if not each.finished) for at in range(len(names))]
    members = {(name, each.key) for name, pods in cluster.index.workloads.items() for each in pods if not each.finished}
    return names, on_nodes, cluster.used.tolist(), cluster.allocatable.tolist(), cluster.terminating_count, members


def planned(snapshot):
    plan = make_plan(snapshot, POLICY, Schedulers(), NOW)
    moves = [(move.pod.key, move.expected, move.surge, move.wave) for move in plan.evictions]
    return moves, [(skip.pod.key, skip.refusal) for skip in plan.skipped]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_kept_cluster_and_a_fresh_one_give_the_same_verdicts_and_the_same_plan(seed):
    world = World(rng := random.Random(seed))
    cache = world.cache
    for _ in range(25):
        world.broken.update(rng.sample(sorted({kind for kind, _, _ in world.objects}), rng.choice([0, 0, 0, 2])))
        for _ in range(rng.randint(1, 4)):
            world.change()
        for kind in sorted(world.broken):
            world.relist(kind)
        fresh = world.read().snapshot
        if rng.random() < 0.2:
            copied = put_in_order(cache.copy())
            assert planned(copied) == planned(fresh)
            cache.adopt(copied.pods)
        fresh.images = cache.snapshot.images  # only a plan counts the nodes' images again
        bound = [each for each in fresh.pods if each.active and each.node in fresh.nodes]
        assert verdicts(cache.cluster(), [cache.pod(each.uid) for each in bound]) == verdicts(Cluster(fresh), bound)
        assert contents(cache.cluster()) == contents(Cluster(fresh))


def test_no_change_to_a_node_or_an_owner_rebuilds_the_cluster():
    world = World(random.Random(0))
    kept = world.cache.cluster()
    for _ in range(300):
        world.change()
        assert world.cache.cluster() is kept
