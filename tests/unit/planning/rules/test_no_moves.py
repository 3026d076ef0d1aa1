"""The `no-moves` annotation, on a pod, on its workload and on a Namespace."""

import json
from datetime import datetime

import pytest

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.decoding.saved import SnapshotWriter, read_snapshot
from descheduler.execution.cache import ClusterCache
from descheduler.model.pod import NO_MOVES
from descheduler.planning.kinds import kinds_needed
from descheduler.policy.loader import parse_policy
from descheduler.testing import deployment, node, plan, policy, replicas
from tests.specs import held, moves, taints, thing, too_old, why
from tests.unit.drainers import Drainer
from tests.unit.objects import snapshot_of
from tests.unit.rig import Rig

NODES = [node("old", taints=["old"]), node("new")]
OFFICE_HOURS = "CRON_TZ=Europe/Berlin 0 9 * * mon-fri 8h"


def namespace(text):
    return thing("Namespace", "default", metadata={"annotations": {NO_MOVES: text}})


def annotated(text, on):
    if on == "pod":
        return replicas("web", ["old"], annotations={NO_MOVES: text})
    return [namespace(text), *replicas("web", ["old"])]


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("on", ["pod", "Namespace"])
@pytest.mark.parametrize(
    ("text", "time", "stays"),
    [
        (OFFICE_HOURS, "2026-01-05T07:59:59Z", False),  # a Monday, and Berlin is one hour ahead
        (OFFICE_HOURS, "2026-01-05T08:00:00Z", True),
        (OFFICE_HOURS, "2026-01-05T15:59:59Z", True),
        (OFFICE_HOURS, "2026-01-05T16:00:00Z", False),
        (OFFICE_HOURS, "2026-07-06T07:30:00Z", True),  # two hours in summer
        (OFFICE_HOURS, "2026-01-10T10:00:00Z", False),  # a Saturday
        (f" {OFFICE_HOURS} ;\n0 22 * * fri  12h;\n", "2026-01-10T09:00:00Z", True),
    ],
)
def test_a_pod_stays_exactly_while_one_of_its_windows_is_open(on, text, time, stays):
    report = plan(taints(), [*NODES, *annotated(text, on)], now=at(time))
    assert (held(report), list(moves(report))) == (({"web-0": "OptedOut"}, []) if stays else ({}, ["web-0"]))


def test_a_removal_waits_too_but_not_that_of_a_finished_pod():
    done = replicas("done", ["old"], ready=False, status={"phase": "Succeeded"})
    report = plan(too_old(), [*NODES, *annotated("@daily 24h", "Namespace"), *done])
    assert (held(report), list(moves(report))) == ({"web-0": "OptedOut"}, ["done-0"])


@pytest.mark.parametrize("on", ["pod", "Namespace"])
@pytest.mark.parametrize(
    "text", ["", "true", "9-17", "0 9 * * mon-fri", "0 9 * * * 0s", "0 0 31 2 * 1h", "TZ=Mars 0 9 * * * 1h", ";" * 2000]
)
def test_a_malformed_one_keeps_the_pod_and_warns(on, text):
    report = plan(taints(), [*NODES, *annotated(text, on)])
    (warning,) = (each for each in report.warnings if NO_MOVES in each)
    assert held(report) == {"web-0": "OptedOut"} and f"on the {on} default" in warning


def test_a_window_never_holds_up_a_drain():
    always = {NO_MOVES: "@daily 24h"}
    rig = Rig([node("old"), node("new"), namespace("@daily 24h"), *deployment("web", ["old"], annotations=always)])
    rig.start(policy({"drains": {"guard": True}}, RemovePodsViolatingNodeTaints={}))
    Drainer(rig, "old")
    rig.step_for(10)
    assert (rig.evicted, rig.fewest["web"]) == (["web-0"], 1)


def test_a_process_that_stays_awake_follows_a_namespaces_annotation():
    rig = Rig([*NODES, *annotated("@daily 24h", "Namespace")])
    rig.start(taints())
    rig.submit()
    assert rig.plan.evictions == []
    rig.on_change(thing("Namespace", "default"), False)
    rig.step_for(1)
    rig.submit()
    assert [move.pod.name for move in rig.plan.evictions] == ["web-0"]


def test_a_snapshot_keeps_both(tmp_path):
    writer = SnapshotWriter()
    for item in (namespace(OFFICE_HOURS), *annotated("@daily 1h", "pod")):
        writer.snapshot.kinds.add(item["kind"])
        writer.add(item["kind"], writer.decode(item["kind"], json.dumps(item).encode()))
    with open(tmp_path / "saved.json", "wb") as file:
        writer.write(file)
    snapshot = read_snapshot(str(tmp_path / "saved.json"))
    assert snapshot.no_moves == {("default", "Namespace", "default"): OFFICE_HOURS}
    assert snapshot.pods[0].annotations[NO_MOVES] == "@daily 1h"


def workload(kind, text):
    """The annotation is on the object that a team writes."""
    marked = {"annotations": {NO_MOVES: text}}
    if kind == "Deployment":
        top, *rest = deployment("web", ["old"])
        return [top | {"metadata": top["metadata"] | marked}, *rest]
    if kind == "CronJob":
        parent = {"apiVersion": "batch/v1", "kind": kind, "name": "nightly", "controller": True}
        job = thing("Job", "web", metadata={"ownerReferences": [parent]})
        return [thing(kind, "nightly", metadata=marked), job, *replicas("web", ["old"], owner="Job")]
    return [thing(kind, "web", metadata=marked), *replicas("web", ["old"], owner=kind)]


KINDS = ["Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "DaemonSet", "Job", "CronJob"]
ANY_POD = too_old({"placement": {"check": "Disabled"}}, evictDaemonSetPods=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_workloads_own_annotation_keeps_its_pods(kind):
    closed, opened, broken = (plan(ANY_POD, NODES + workload(kind, t)) for t in ("@daily 1h", "0 9 * * * 1h", "yes"))
    assert held(closed) == held(broken) == {"web-0": "OptedOut"} and list(moves(opened)) == ["web-0"]
    assert why(closed, "web-0").startswith(f"its {kind}'s annotation")
    assert [f"on the {kind} default/" in warning for warning in broken.warnings] == [True]


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_that_bears_it_is_read_even_if_nothing_else_needs_that(kind):
    objects = workload(kind, "@daily 1h")
    assert kind in kinds_needed(parse_policy(json.dumps(ANY_POD)).policy, snapshot_of(*objects))


@pytest.mark.parametrize("kind", KINDS)
def test_a_process_that_stays_awake_follows_a_workloads_annotation(kind):
    top, *rest = workload(kind, "@daily 24h")
    cache = ClusterCache(builder := SnapshotBuilder())
    for item in (top, *rest[:-1]):
        cache.apply(item["kind"], builder.convert(item["kind"], item), deleted=False)
    assert [bearer.kind for bearer in cache.snapshot.no_moves] == [kind]
    (missing,) = cache.missing_from(kind, set())
    cache.apply(
        kind, builder.convert(kind, {"metadata": {"name": missing.name, "namespace": "default"}}), deleted=False
    )
    assert cache.snapshot.no_moves == {} and cache.snapshot.namespaces == {}


@pytest.mark.parametrize("text", ["@daily 24h", "broken"])
def test_the_copy_that_a_replica_set_keeps_counts_only_while_its_deployment_is_unknown(text):
    top, replica_set, web = deployment("web", ["old"])
    replica_set["metadata"]["annotations"] = {NO_MOVES: text}
    report = plan(taints(), [*NODES, top, replica_set, web])
    assert (list(moves(report)), report.warnings) == (["web-0"], [])
    assert held(plan(taints(), [*NODES, replica_set, web])) == {"web-0": "OptedOut"}


def test_a_custom_owner_does_not_take_the_annotation_of_its_built_in_namesake():
    top, web = workload("StatefulSet", "@daily 24h")
    web["metadata"]["ownerReferences"][0]["apiVersion"] = "apps.kruise.io/v1beta1"
    assert list(moves(plan(taints(), [*NODES, top, web]))) == ["web-0"]
