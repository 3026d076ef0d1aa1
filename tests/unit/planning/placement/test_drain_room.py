"""A move that can wait does not take the room that the pods of a drain need, or an autoscaler would buy a node."""

import pytest

from descheduler.testing import ago, budget, deployment, node, plan, pod, policy, replicas
from tests.specs import LOW, ZONE, ballast, held, mounts, moves, needs, taints, volume, why
from tests.unit.drainers import Drainer
from tests.unit.rig import Rig

KARPENTER = "karpenter.sh/disrupted"
BALANCE, DUPLICATES = policy(LowNodeUtilization=LOW), policy(RemoveDuplicates={})


def cluster(*leaving, bought=2000, taint=KARPENTER, full_taints=()):
    """Only `bought` has room."""
    nodes = [node("full", 1000, taints=full_taints), node("going", taints=[taint]), node("bought", bought)]
    return [*nodes, *replicas("web", ["full"] * 2, 500), *leaving]


def terminating(one):
    one["metadata"]["deletionTimestamp"] = ago(-30)
    return one


@pytest.mark.parametrize("taint", [KARPENTER, "ToBeDeletedByClusterAutoscaler=1700000000"])
@pytest.mark.parametrize("rules", [BALANCE, DUPLICATES], ids=["balance", "duplicates"])
@pytest.mark.parametrize("sizes", [[1600], [600, 600, 600], [1000, 400, 400]], ids=str)
def test_the_node_that_was_bought_for_a_drain_is_left_to_its_pods(rules, taint, sizes):
    leaving = [pod(f"app{number}", "going", cpu) for number, cpu in enumerate(sizes)]
    report = plan(rules, cluster(*leaving, taint=taint))
    assert not report.evictions and held(report)["web-0"] == "LeftToAutoscaler"
    assert why(report, "web-0") == "the room on bought is needed for the pods of a node that is being drained"


def test_a_statefulset_needs_its_room_until_the_old_pod_has_gone():
    assert not plan(DUPLICATES, cluster(terminating(pod("db-0", "going", 1600, owner="StatefulSet")))).evictions


@pytest.mark.parametrize(
    "objects",
    [
        cluster(pod("app", "going", 1600), bought=4000),
        cluster(pod("app", "going", 1600), taint="DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule"),
        cluster(pod("agent", "going", 1600, owner="DaemonSet")),
        cluster(ballast("going", 1600)),
        cluster(terminating(pod("app", "going", 1600))),
        cluster(pod("app", "going", 3000)),
        cluster(pod("app", "going", 1600, affinity=needs(ZONE, "b"))),
        cluster(pod("app", "going", 1600, volumes=mounts("data")), *volume("data", zone="b")),
    ],
    ids=["plenty", "no drain", "daemon", "bare", "replaced already", "too large", "other zone", "volume elsewhere"],
)
def test_room_that_no_drain_needs_may_be_taken(objects):
    assert list(moves(plan(DUPLICATES, objects)).values()) == ["bought"]


def test_a_hard_rule_does_not_wait():
    report = plan(taints(), cluster(pod("app", "going", 1600), full_taints=["old"]))
    assert moves(report) == {"web-0": "bought", "web-1": "bought"}


def test_the_moves_of_a_plan_leave_that_room_together():
    others = [each for app in "abc" for each in replicas(app, ["full"] * 2, 500)]
    nodes = [node("full", 3000), node("going", taints=[KARPENTER]), node("bought", 2200)]
    assert len(plan(DUPLICATES, [*nodes, *others, *replicas("app", ["going"] * 2, 500)]).evictions) == 2


def test_the_room_of_a_pod_that_the_guard_holds_is_left_too():
    nodes = [node("full", 1000), node("old"), node("new", 2000)]
    rig = Rig([*nodes, *replicas("web", ["full"] * 2, 500), *deployment("app", ["old"] * 3, 600), budget("app", 1)])
    rig.fate = lambda _: [(5, "Ready")]
    rig.change_node("old", unschedulable=True)
    rig.start(policy({"drains": {"guard": True}, "pacing": {"trafficGrace": "3s"}}, RemoveDuplicates={}))
    drainer = Drainer(rig, "old")
    rig.step_for(1)
    batch = rig.submit()
    rig.step_until(lambda: drainer.is_done or rig.now > drainer.began + 60)
    assert drainer.is_done and sorted(rig.live("web")) == ["web-0", "web-1"]
    assert [skip.refusal.code for skip in batch.record.dropped] == ["LeftToAutoscaler"]
