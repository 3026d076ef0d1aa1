"""What a move costs its workload, and when downtime is allowed."""

import json

from descheduler.planning.counts import CycleCounts
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, deployment, node, plan, pod, policy, replicas
from tests.specs import (
    LOW,
    ballast,
    held,
    moves,
    taints,
    thing,
    why,
)
from tests.unit.objects import snapshot_of
from tests.unit.planning.manners import changed, manners

NODES = [node("old", taints=["old"]), node("new")]
SURGE = {"pacing": {"surge": "WhenNeeded"}}
DIRECT = {"placement": {"direct": True}}


def with_counts(rules, objects, cycle):
    made = make_plan(snapshot_of(*objects), parse_policy(json.dumps(rules)).policy, Schedulers(), NOW, cycle)
    return [eviction.pod.name for eviction in made.evictions], {s.pod.name: s.refusal.code for s in made.skipped}


def test_a_spare_replica_goes_before_a_job_and_both_before_an_only_replica():
    job = thing("Job", "b-job", spec={"backoffLimit": 6})
    pods = [pod("a-only", "hot"), pod("b-job", "hot", owner="Job"), job, *replicas("c-spare", ["hot", "far"])]
    objects = [node("hot"), node("idle", 64000), node("far"), ballast("far", 1000), *pods]
    order = [list(moves(plan(policy(LowNodeUtilization=LOW), [*objects, ballast("hot", cpu)]))) for cpu in (1000, 1500)]
    assert order == [["c-spare-0"], ["c-spare-0", "b-job"]]


def test_downtime_is_marked_and_can_be_forbidden():
    objects = [*NODES, pod("only", "old"), *replicas("web", ["old", "new"])]
    assert manners(plan(taints(), objects)) == {"only": "downtime", "web-0": "spare"}
    for pacing in ({"allowDowntime": False}, {"maxWorkloadsDown": 0}):
        assert held(plan(taints({"pacing": pacing}), objects)) == {"only": "Downtime"}


def test_a_pod_that_is_still_starting_is_no_free_move_but_a_broken_one_is():
    crashing = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
    young = {"ready": False, "age": 30}
    report = plan(taints(), [*NODES, pod("starting", "old", **young), pod("broken", "old", **young, status=crashing)])
    assert (list(moves(report)), held(report)) == (["broken"], {"starting": "Starting"})


def test_a_sibling_within_min_ready_seconds_is_not_available():
    web = changed(deployment("web", ["old", "new"]), "ReplicaSet", minReadySeconds=60)
    web[-1] = deployment("web", ["old", "new"], age=30)[-1]
    assert "1 of 2 pods are available" in why(plan(taints(), [*NODES, *web]), "web-0")
    assert list(moves(plan(taints(), [*NODES, *web], now=NOW + 31))) == ["web-0"]


def test_a_workload_that_was_down_rests_unless_it_can_surge():
    objects, resting = [*NODES, *deployment("web", ["old"])], {"default/Deployment/web": NOW + 1}
    assert with_counts(taints(), objects, CycleCounts(resting=resting)) == ([], {"web-0": "Resting"})
    assert with_counts(taints(SURGE), objects, CycleCounts(resting=resting)) == (["web-0"], {})


def test_no_pod_is_sent_to_an_avoided_node_not_even_by_a_removal_unless_it_is_directed_past_it():
    objects = [*NODES, node("bad", 64000), pod("web", "old")]
    too_old = policy(PodLifeTime={"maxPodLifeTimeSeconds": 60})
    for rules in (taints(), too_old):
        assert with_counts(rules, objects, CycleCounts(avoided={"bad": NOW + 1})) == ([], {"web": "Backoff"})
        assert with_counts(rules, objects, CycleCounts(avoided={"bad": NOW})) == (["web"], {})
    assert with_counts(taints(DIRECT), objects, CycleCounts(avoided={"bad": NOW + 1})) == (["web"], {})
