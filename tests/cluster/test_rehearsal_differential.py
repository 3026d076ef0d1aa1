"""A drain's rehearsal against the real kube-scheduler, where a cordon's taint or preemption decides the landing."""

import os
import random
from collections import Counter

from descheduler.model.node import CORDON
from descheduler.testing import node, pod
from tests.cluster.kubelets import pod_path
from tests.cluster.plane import wait_for
from tests.cluster.statuses import condition
from tests.specs import HOST, ZONE, apart, spread
from tests.unit.planning.drains.rehearsals import rehearsed

CLUSTERS = int(os.environ.get("DIFFERENTIAL_CLUSTERS", 14))
PODS = "/api/v1/namespaces/default/pods"
PRIORITIES = {"lowest": -20, "spare": -10, "low": -5, "ordinary": 0, "high": 100}
PLACEHOLDER = "spare"


def ranked(name, on, cpu, rank, **more):
    return pod(name, on, cpu, priorityClassName=rank, **more)


def spread_out(rng, names):
    """One replica on each node or in each zone, so that the emptied one decides."""
    key = rng.choice([HOST, ZONE])
    rule = spread("web", key, nodeTaintsPolicy=rng.choice(["Honor", "Honor", "Ignore"]))
    return [pod(f"web-{on}", on, 100, app="web", topologySpreadConstraints=[rule]) for on in names]


def filled(rng, names):
    """No node has room, and some hold placeholders or real work of a low priority."""
    rules = {"affinity": apart("batch")} if rng.random() < 0.2 else {}
    rank, cpu = rng.choice(["ordinary", "high"]), rng.choice([500, 1000, 2000])
    pods = [ranked(f"web-{on}", on, cpu * (on == "a"), rank, app="web", **rules) for on in names[:2]]
    for on in names[1:]:
        sizes = rng.choices([500, 1000], k=rng.randint(0, 3))
        pods += [ranked(f"spare-{on}{i}", on, size, "spare", app=PLACEHOLDER) for i, size in enumerate(sizes)]
        batch = rng.choices(["ordinary", "low", "lowest"], [8, 4, 1])[0]
        pods += [ranked(f"batch-{on}", on, 500, batch, app="batch", owner="Job")]
        pods += [ranked(f"rest-{on}", on, 3500 - sum(sizes), "high", owner=None)]
    return pods


def real_outcome(plane, old):
    """Its replacement's node or nominated node, and the pods that were preempted for it."""
    plane.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    wait_for("the taint", lambda: CORDON.key in str(plane.call("GET", "/api/v1/nodes/a")["spec"].get("taints")))
    plane.call("DELETE", pod_path(old), {"gracePeriodSeconds": 0})
    spec = {key: value for key, value in old["spec"].items() if key != "nodeName"}
    new = plane.create(old | {"metadata": old["metadata"] | {"name": "new"}, "spec": spec})
    plane.start_scheduler([{"schedulerName": "default-scheduler"}])  # a new one fills its caches first

    def judged():
        now = plane.call("GET", pod_path(new))
        return condition(now, "PodScheduled") and now

    verdict = wait_for("the scheduler", judged)
    if nominated := verdict["status"].get("nominatedNodeName"):
        # Victims are deleted in the background. Each goes at once here, until the pod has its node.
        victims = set()

        def is_bound():
            for each in (each for each in plane.items(PODS) if "deletionTimestamp" in each["metadata"]):
                victims.add(each["metadata"]["name"])
                plane.call("DELETE", pod_path(each), {"gracePeriodSeconds": 0})
            return "nodeName" in plane.call("GET", pod_path(new))["spec"]

        wait_for("the preemption", is_bound)
        return nominated, victims
    return verdict["spec"].get("nodeName"), set()


def test_a_rehearsal_agrees_with_the_real_scheduler(new_plane):
    wrong, seen = [], Counter()
    with new_plane() as plane:
        plane.start_controllers("nodelifecycle")  # it adds the taint
        for name, value in PRIORITIES.items():
            head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
            plane.create(head | {"metadata": {"name": name}, "value": value})
        for seed in range(CLUSTERS):
            rng = random.Random(seed)
            names = "abcde"[: rng.randint(3, 5)]
            nodes = [plane.create(node(name, zone=rng.choice([name, name, "b"]))) for name in names]
            old, *others = (spread_out if seed % 3 == 0 else filled)(rng, names)
            pods = [plane.create(each, with_status=True) for each in (old, *others)]
            result = rehearsed(pods, nodes=nodes)
            landed, victims = real_outcome(plane, old)
            only_placeholders = all(name.startswith(PLACEHOLDER) for name in victims)
            if move := result.moves.get("web-a"):
                seen["preempts" if move.preempts else "lands"] += 1
                same_number = landed != move.assumed_node or len(victims) == len(move.preempts)
                is_right = landed in move.expected and only_placeholders and same_number
            else:
                seen["would take real work" if victims and not only_placeholders else "stays"] += 1
                has_doubt = any(each["spec"]["priority"] < PRIORITIES["spare"] for each in pods)
                is_right = landed is None or not only_placeholders or has_doubt
            wrong += [] if is_right else [(seed, landed, victims, result.codes, move and move.expected)]
            plane.stop("kube-scheduler")
            plane.call("DELETE", PODS, {"gracePeriodSeconds": 0})
            plane.call("DELETE", "/api/v1/nodes")
    print(f"\n{CLUSTERS} clusters: {dict(seen)}")
    assert wrong == []
    assert seen.keys() == {"lands", "preempts", "stays", "would take real work"}
