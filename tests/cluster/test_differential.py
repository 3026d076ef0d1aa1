"""The simulation against the real kube-scheduler, on seeded random clusters that use every filter and score."""

import json
import os
import random
import re
from collections import Counter

import numpy as np

from descheduler import testing
from descheduler.decoding.saved import read_snapshot
from descheduler.model.version import find_version
from descheduler.policy.scheduler import read_schedulers
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler import filters, scores
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.feasible import FeasibleNodes
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.unknowns import unjudgeable
from tests.cluster.kubelets import pod_path
from tests.cluster.plane import version_of, wait_for
from tests.cluster.random_cluster import PROFILES, RandomCluster
from tests.cluster.random_devices import API

CLUSTERS = int(os.environ.get("DIFFERENTIAL_CLUSTERS", 16))
PROBES = int(os.environ.get("DIFFERENTIAL_PROBES", 8))  # pods placed in each cluster
FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", 0))
SCORE_LINE = re.compile(r'"Calculated node\'s final score for pod".* pod="[^/]+/([^"]+)" node="([^"]+)" score=(\d+)')
STEADY = (
    "/api/v1/nodes", "/api/v1/namespaces", "/api/v1/services", "/api/v1/persistentvolumes",
    "/api/v1/persistentvolumeclaims", "/apis/apps/v1/replicasets", "/apis/storage.k8s.io/v1/csinodes",
    "/apis/storage.k8s.io/v1/volumeattachments",
)  # fmt: skip
STEADY_DEVICES = (f"{API}/deviceclasses", f"{API}/resourceslices")


def real_choice(plane, probe, log):
    """The scheduler's feasible nodes, with their total scores."""
    path = f"/api/v1/namespaces/{probe['metadata']['namespace']}/pods/{probe['metadata']['name']}"

    def verdict():
        pod = plane.call("GET", path)
        decided = any(c.get("reason") != "SchedulingGated" for c in pod["status"].get("conditions", ()))
        return decided and pod

    judged = wait_for("the scheduler", verdict)
    if "nodeName" not in judged["spec"]:
        plane.call("DELETE", path, {"gracePeriodSeconds": 0})
        return {}
    lines = SCORE_LINE.findall(log.read_text())
    scored = {node: int(score) for name, node, score in lines if name == probe["metadata"]["name"]}
    return scored or {judged["spec"]["nodeName"]: 0}  # a lone feasible node is not scored


def start_scheduler(plane):
    """Returns its log. A new one fills its caches first, whereas nothing shows when a running one has caught up."""
    plane.start_scheduler(PROFILES, "--vmodule=schedule_one=10")
    log = plane.folder / "kube-scheduler.log"
    real_choice(plane, plane.create(testing.pod("fits-nowhere", None, owner=None, nodeSelector={"no": "node"})), log)
    for pod in plane.items("/api/v1/pods"):
        if "nominatedNodeName" in pod["status"]:  # it heeds a gated pod's nomination only from that pod's next change
            plane.call("PATCH", pod_path(pod), {"metadata": {"annotations": {"changed": "yes"}}})
    return log


def test_the_forecast_agrees_with_the_real_scheduler(new_plane, tmp_path):
    cases, wrong_filter, wrong_score, exercised = 0, [], [], Counter()
    version = version_of("kube-scheduler")
    devices = min(find_version(version), find_version(version_of("kube-apiserver"))) >= (1, 34)
    with new_plane("--feature-gates=ImageVolume=true") as plane:
        for seed in range(FIRST_SEED, FIRST_SEED + CLUSTERS):
            world = RandomCluster(plane, random.Random(seed), seed, devices=devices, image_volumes=True)
            log = start_scheduler(plane)
            schedulers = read_schedulers(str(plane.scheduler_config))
            steady = [plane.call("GET", path) for path in (STEADY + STEADY_DEVICES if devices else STEADY)]
            changing = ["/api/v1/pods", f"{API}/resourceclaims"] if devices else ["/api/v1/pods"]
            for number in range(PROBES):
                lists = steady + [plane.call("GET", path) for path in changing]
                *claims, probe = world.probe(number)
                (tmp_path / "cluster.json").write_text("\n".join(map(json.dumps, [*lists, *claims, probe])))
                snapshot = read_snapshot(str(tmp_path / "cluster.json"))
                snapshot.version = version
                cluster = Cluster(snapshot)
                pod = next(pod for pod in cluster.pods if pod.name == probe["metadata"]["name"])
                attempt = SchedulingCycle(cluster, pod, schedulers[pod.shape.scheduler])
                feasible, real = Forecast(attempt).candidates, real_choice(plane, probe, log)
                assert unjudgeable(cluster, pod) is None
                if claims:
                    exercised.update(["claims devices", "gets devices" if real else "gets no devices"])
                cases += 1
                exercised.update(
                    name for name in filters.FILTERS if not filters.feasible(attempt, frozenset({name})).all()
                )
                rejected = filters.rejections(filters.checks(attempt), cluster.nodes.all)
                exercised.update(reason for reason in rejected if "nominated" in reason)
                if set(cluster.nodes.names_of(feasible)) != real.keys():
                    wrong_filter.append(pod.name)
                    print(pod.name, sorted(real), {why: cluster.nodes.names_of(mask) for why, mask in rejected.items()})
                    (tmp_path / "cluster.json").rename(tmp_path / f"{pod.name}.json")
                elif len(real) > 1:
                    exercised.update(["scored"])
                    weighted = scores.weighted(attempt, FeasibleNodes(cluster.nodes, np.flatnonzero(feasible)))
                    exercised.update(f"score {name}" for name, values in weighted.items() if np.ptp(values))
                    cluster.terminating_count = (
                        0  # here the terminating pods never go, so only the view with them applies
                    )
                    snapshot.storage.installed.clear()  # the scheduler does not ask whether a volume can be mounted
                    ours = {cluster.nodes.names[node] for node in Forecast(attempt).landing(cluster.nodes.all).nodes()}
                    if ours != {node for node, score in real.items() if score == max(real.values())}:
                        wrong_score.append(pod.name)
                        print(pod.name, real, weighted)
                        (tmp_path / "cluster.json").rename(tmp_path / f"{pod.name}.json")
            plane.stop("kube-scheduler")
            log.unlink()
            world.remove()
    print(f"\n{version}, {cases} cases: {len(wrong_filter)} feasible sets and {len(wrong_score)} top sets differ")
    print(dict(exercised))
    assert wrong_filter == []
    assert len(wrong_score) <= max(cases // 1000, 1), wrong_score
    # A pod that names its node never reaches the scheduler, and an API server before 1.35 drops declared features.
    expected = {*filters.FILTERS, *(f"score {name}" for name in scores.SCORES)} - {"NodeName", "NodeDeclaredFeatures"}
    assert (expected | {"gets devices"} if devices else expected - {"DynamicResources"}) <= exercised.keys()
