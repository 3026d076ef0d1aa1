"""What a policy with none of our keys does: whom it keeps, and how it moves the rest."""

import pytest
from msgspec.structs import replace

from descheduler.kube.permissions import Feature
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy
from descheduler.service.rights import without
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, _snapshot, _text, deployment, node, plan, pod, policy, replicas
from tests.specs import CONSOLIDATE, EVICT, GENTLE, LOW, ballast, held, moves, service_for, spread, thing, too_old, why

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
LOCAL = {"evictLocalStoragePods": True}
BALANCE = policy(GENTLE, DefaultEvictor=LOCAL, LowNodeUtilization=LOW)
TAINTS = policy(GENTLE, DefaultEvictor=LOCAL, RemovePodsViolatingNodeTaints={"includePreferNoSchedule": True})
BUSY = [node("a"), node("b"), ballast("a", 1800)]
JOB = thing("Job", "train", spec={"backoffLimit": 6})


def database(on="a", **more):
    return replicas("db", on, owner="StatefulSet", **more)


def from_go(**strategies):
    written = {key: value for key, value in policy(**strategies).items() if key != "pacing"}
    return parse_policy(_text(written)).policy


def planned(loaded, objects):
    return make_plan(_snapshot(objects), loaded, Schedulers(), NOW)


# Pacing


def test_an_only_replica_surges_and_leaves_its_service_first():
    (move,) = planned(from_go(LowNodeUtilization=LOW), [*BUSY, *deployment("web", "a"), service_for("web")]).evictions
    assert (move.surge, move.stops_traffic, move.downtime) == (True, True, False)


@pytest.mark.parametrize(
    ("workload", "code"), [(database(), "Downtime"), ([JOB, pod("train", "a", owner="Job")], "LostWork")]
)
def test_balance_takes_nothing_down_and_stops_no_job(workload, code):
    made = planned(from_go(LowNodeUtilization=LOW), [*BUSY, *workload])
    assert not made.evictions and code in {skip.refusal.code for skip in made.skipped}


@pytest.mark.parametrize(("downtime", "lost_work"), [(True, True), ("HardRules", "HardRules"), (False, "HardRules")])
def test_only_a_policy_that_allows_all_downtime_allows_all_lost_work(downtime, lost_work):
    assert replace(from_go().settings.pacing, allow_downtime=downtime).lost_work == lost_work


def test_without_the_right_to_patch_an_only_replica_stays_and_is_told_why():
    limited = without(from_go(LowNodeUtilization=LOW), Feature.SURGE, why="for lack of permission to patch pods")
    made = planned(limited, [*BUSY, *deployment("web", "a")])
    (refusal,) = [skip.refusal for skip in made.skipped if skip.pod.name == "web-0"]
    assert not made.evictions and refusal.code == "Downtime"
    assert refusal.detail.endswith("it cannot surge: pacing.surge is off, for lack of permission to patch pods")


def test_a_plugins_test_gets_plain_evictions_from_a_policy_of_its_own_too():
    written = {key: value for key, value in policy(LowNodeUtilization=LOW).items() if key != "pacing"}
    assert moves(plan(written, [*BUSY, pod("api", "a")])) == {"api": "b"}


def test_a_plugins_test_that_forbids_downtime_may_still_stop_a_job():
    no_downtime = policy({"pacing": {"allowDowntime": False}}, LowNodeUtilization=LOW)
    assert list(moves(plan(no_downtime, [*BUSY, JOB, pod("train", "a", owner="Job")]))) == ["train"]


# Data in an emptyDir


def empty_dirs(*names, **source):
    return [{"name": name, "emptyDir": source} for name in names]


def mounting(container, *volumes):
    return {"name": container, "restartPolicy": "Always", "volumeMounts": [{"name": name} for name in volumes]}


@pytest.mark.parametrize(
    "workload",
    [
        deployment("db", "a", volumes=empty_dirs("data")),
        database("ab", volumes=empty_dirs("data")),
        deployment("db", "a", volumes=empty_dirs("data", "tmp"), annotations={f"{SAFE}-local-volumes": "tmp"}),
        deployment("db", "a", volumes=empty_dirs("data"), annotations={SAFE: "yes"}),
        deployment(
            "db",
            "a",
            volumes=empty_dirs("data"),
            container={"volumeMounts": [{"name": "data"}]},
            initContainers=[mounting("istio-proxy", "data")],
        ),
    ],
)
def test_data_that_no_other_pod_has_is_not_thrown_away_for_balance(workload):
    report = plan(BALANCE, [node("a"), node("b"), node("c"), ballast("a", 1800), *workload])
    assert not report.evictions and held(report)["db-0"] == "LostData"
    assert why(report, "db-0") == "no other pod has what its emptyDir volume data holds"


@pytest.mark.parametrize("ready", [True, False])
def test_nor_for_packing_or_for_its_age(ready):
    db = deployment("db", "a", volumes=empty_dirs("data"), ready=ready)
    objects = [node("a"), node("b"), ballast("b", 2000), *db]
    packing = policy(GENTLE | {"placement": {"direct": True}}, DefaultEvictor=LOCAL, ConsolidateNodes=CONSOLIDATE)
    for wanted in (packing, policy(GENTLE, DefaultEvictor=LOCAL, PodLifeTime={"maxPodLifeTimeSeconds": 60})):
        assert not plan(wanted, objects).evictions
        assert list(moves(plan(wanted | {"pacing": {"allowLostWork": True}}, objects))) == ["db-0"]


@pytest.mark.parametrize(
    ("more", "lost"),
    [
        ({"volumes": empty_dirs("data"), "annotations": {SAFE: "true"}}, ("data",)),
        ({"volumes": empty_dirs("data"), "annotations": {EVICT: ""}}, ("data",)),
        ({"volumes": empty_dirs("a", "b"), "annotations": {f"{SAFE}-local-volumes": "b, a"}}, ("a", "b")),
        ({"volumes": empty_dirs("shm", medium="Memory")}, ()),
        ({"volumes": empty_dirs("pages", medium="HugePages-2Mi")}, ()),
        ({"volumes": empty_dirs("istio-data"), "container": {"volumeMounts": [{"name": "istio-data"}]}}, ()),
        ({"volumes": empty_dirs("lock"), "initContainers": [mounting("linkerd-init", "lock")]}, ()),
    ],
)
def test_scratch_space_holds_nothing_back_and_nor_does_data_that_may_go(more, lost):
    (row,) = plan(BALANCE, [*BUSY, *deployment("web", "a", **more)]).evictions
    assert (row.pod, row.lost_volumes, row.leaves_data) == ("web-0", lost, bool(lost))


def test_nor_does_the_scratch_space_of_interchangeable_replicas():
    (row,) = plan(BALANCE, [*BUSY, node("c"), *deployment("web", "ac", volumes=empty_dirs("data"))]).evictions
    assert (row.pod, row.leaves_data) == ("web-0", False)


def test_a_hard_rule_goes_ahead_and_says_what_is_lost():
    (row,) = plan(TAINTS, [node("a", taints=["old"]), node("b"), *database(volumes=empty_dirs("data"))]).evictions
    assert (row.pod, row.lost_volumes, row.leaves_data) == ("db-0", ("data",), True)


@pytest.mark.parametrize("other_taints", [[], ["old"]])
def test_a_cordon_takes_no_data_that_kubectl_drain_would_have_refused_to_take(other_taints):
    cordoned = node("a", cordoned=True, taints=[*other_taints, "node.kubernetes.io/unschedulable"])
    objects = [cordoned, node("b"), *database(volumes=empty_dirs("data"))]
    assert held(plan(TAINTS, objects)) == {"db-0": "LostData"}
    assert list(moves(plan(TAINTS | {"pacing": {"allowLostWork": True}}, objects))) == ["db-0"]


def test_a_pod_that_never_started_has_no_data_to_keep():
    stuck = database(volumes=empty_dirs("data"), ready=False, status={"phase": "Pending"})
    (row,) = plan(too_old(GENTLE, **LOCAL), [node("a"), node("b"), *stuck]).evictions
    assert (row.pod, row.leaves_data) == ("db-0", False)


def test_a_pending_pod_is_told_what_keeps_the_pods_that_are_in_its_way():
    in_the_way = [*deployment("grafana", "a", 2000, volumes=empty_dirs("data")), *database("b", cpu=1800)]
    making_room = policy(GENTLE, DefaultEvictor=LOCAL, MakeRoomForPendingPods={})
    detail = why(plan(making_room, [node("a"), node("b"), *in_the_way, pod("big", None, 3000)]), "big")
    assert "held back as LostData (1 node)" in detail and "held back as Downtime (1 node)" in detail


# Taints that are no hard rule

PASSING = [f"node.kubernetes.io/{kind}-pressure" for kind in ("memory", "disk", "pid")]


@pytest.mark.parametrize("taint", [*PASSING, "node.cilium.io/agent-not-ready", "busy:PreferNoSchedule"])
def test_a_taint_that_passes_or_only_prefers_moves_only_what_moves_for_free(taint):
    workloads = [*database(), JOB, pod("train", "a", owner="Job"), *deployment("web", "a")]
    workloads += deployment("grafana", "a", volumes=empty_dirs("data"))
    report = plan(TAINTS, [node("a", taints=[taint]), node("b"), *workloads])
    assert [(row.pod, row.surge) for row in report.evictions] == [("web-0", True)]
    assert held(report) == {"db-0": "Downtime", "train": "LostWork", "grafana-0": "LostData"}


def test_a_lasting_taint_beside_it_is_still_a_hard_rule():
    (row,) = plan(TAINTS, [node("a", taints=[PASSING[0], "old"]), node("b"), *database()]).evictions
    assert row.downtime and row.reason.endswith("old:NoSchedule")


@pytest.mark.parametrize(("taint", "evictions"), [(PASSING[0], 0), ("old", 1)])
def test_a_skew_that_comes_from_a_passing_taint_is_no_hard_rule(taint, evictions):
    nodes = [node("a", taints=[taint]), node("spare"), node("b", zone="b")]
    rule = spread("db", nodeTaintsPolicy="Honor")
    db = database("aabb", volumes=empty_dirs("data"), topologySpreadConstraints=[rule])
    spreading = policy(GENTLE, DefaultEvictor=LOCAL, RemovePodsViolatingTopologySpreadConstraint={})
    assert len(plan(spreading, nodes + db).evictions) == evictions


# Beside an autoscaler


@pytest.mark.parametrize("taint", ["ToBeDeletedByClusterAutoscaler=1700000000", "karpenter.sh/disrupted"])
@pytest.mark.parametrize("strategy", ["RemovePodsViolatingNodeTaints", "RemoveDuplicates", "PodLifeTime"])
def test_a_node_that_an_autoscaler_drains_is_left_to_it(taint, strategy):
    args = {"maxPodLifeTimeSeconds": 60} if strategy == "PodLifeTime" else {}
    objects = [node("a", taints=[taint, "old"]), node("b"), node("c"), *deployment("web", "aa")]
    report = plan(policy(**{strategy: args}), objects)
    assert not report.evictions and set(held(report).values()) == {"LeftToAutoscaler"}


def test_a_node_that_it_only_considers_is_not():
    considered = node("a", taints=["DeletionCandidateOfClusterAutoscaler:PreferNoSchedule", "old"])
    assert moves(plan(TAINTS, [considered, node("b"), *deployment("web", "a")])) == {"web-0": "b"}
