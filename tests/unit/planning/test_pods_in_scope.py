"""Which pods a policy reaches: on lone and dead nodes, without a node, by pattern, and in a profile's dry run."""

import pytest

from descheduler.testing import budget, node, plan, pod, policy, replicas
from tests.specs import LOW, STEER, ballast, held, moves, taints, too_old

STUCK = {"maxPodLifeTimeSeconds": 600, "states": ["Pending"]}
WITH_A_DEAD_NODE = [node("a"), node("b"), node("dead", ready=False)]


def failed(name, on):
    return pod(name, on, ready=False, status={"phase": "Failed"})


def pending(name, on, **more):
    return pod(name, on, ready=False, status={"phase": "Pending"}, **more)


def test_a_single_node_is_cleaned_up_but_loses_no_ready_pod():
    report = plan(too_old(), [node("a"), failed("done", "a"), pod("web", "a")])
    assert (list(moves(report)), held(report)) == (["done"], {"web": "NoBetterNode"})


def test_a_selector_for_one_node_still_drains_it():
    objects = [node("a", taints=["old"], labels={"pool": "old"}), node("b"), pod("web", "a")]
    assert moves(plan(taints({"nodeSelector": "pool=old"}), objects)) == {"web": "b"}


def test_on_a_dead_node_only_what_does_no_work_goes():
    pods = [failed("done", "dead"), pending("stuck", "dead"), pod("silent", "dead", ready=False), pod("up", "dead")]
    assert list(moves(plan(policy(RemoveFailedPods={}), WITH_A_DEAD_NODE + pods))) == ["done"]
    assert sorted(moves(plan(too_old(), WITH_A_DEAD_NODE + pods))) == ["done", "stuck"]
    unready = policy(PodLifeTime={"conditions": [{"type": "Ready", "status": "False"}]})
    assert sorted(moves(plan(unready, WITH_A_DEAD_NODE + pods))) == ["done", "silent", "stuck"]
    incident = [*WITH_A_DEAD_NODE, node("dead-too", ready=False)]
    assert sorted(moves(plan(unready, incident + pods))) == ["done", "stuck"]


def test_a_dead_node_outside_the_selector_is_left_alone():
    rules = policy({"nodeSelector": "kubernetes.io/hostname in (a,b)"}, RemoveFailedPods={})
    assert not plan(rules, [*WITH_A_DEAD_NODE, failed("done", "dead")]).evictions


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"maxPodLifeTimeSeconds": 600}, []),
        (STUCK, ["huge"]),
        ({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}, ["huge"]),
    ],
)
def test_a_pod_that_was_never_bound_goes_where_the_policy_asks(args, expected):
    queued = pod("queued", None, schedulingGates=[{"name": "example.test/queue"}])
    rules = policy(DefaultEvictor={"nodeFit": True, "minPodAge": "5m"}, PodLifeTime=args)
    objects = [node("a"), node("b"), pod("huge", None, 9000, status={"startTime": None}), queued]
    assert list(moves(plan(rules, objects))) == expected


def test_a_pending_pod_that_fits_is_left_to_the_scheduler_for_a_while():
    pods = [pod("new", None, age=30), pod("forgotten", None)]
    report = plan(policy(PodLifeTime={"states": ["Pending"]}), [node("a"), node("b"), *pods])
    assert (list(moves(report)), held(report)) == (["forgotten"], {"new": "Recovered"})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"exclude": ["platform-*"]}, ["platform", "team-a", "team-ab"]),
        ({"include": ["team-?", "platform"]}, ["platform", "team-a"]),
        ({"include": ["team-[a]"]}, []),
    ],
)
def test_namespaces_take_patterns(names, expected):
    pods = [pod(name, "a", namespace=name) for name in ("platform", "platform-dns", "team-a", "team-ab")]
    rules = policy(PodLifeTime={"maxPodLifeTimeSeconds": 60, "namespaces": names})
    assert sorted(moves(plan(rules, [node("a"), node("b"), *pods]))) == expected


def beside_a_dry_run(acting, **strategies):
    trial = policy(**strategies)["profiles"][0] | {"name": "trial", "dryRun": True}
    return acting | {"profiles": [trial, *acting["profiles"]]}


def test_a_profile_in_dry_run_is_reported_and_uses_up_nothing():
    acting = policy({"maxNoOfPodsToEvictTotal": 2}, RemoveDuplicates={})
    objects = [node("a"), node("b"), *replicas("web", "aa"), budget("web", 1, 2), pod("old", "a"), pod("older", "b")]
    alone = plan(acting, objects)
    both = plan(beside_a_dry_run(acting, PodLifeTime={"maxPodLifeTimeSeconds": 60}), objects)
    assert (both.evictions, both.nodes) == (alone.evictions, alone.nodes) and list(moves(both)) == ["web-0"]
    assert [(row.pod, row.profile) for row in both.dry_run_evictions] == [("old", "trial")]
    assert held(both)["older"] == "TotalLimit"


def test_a_profile_in_dry_run_assumes_no_scoring_for_the_others():
    acting = policy(LowNodeUtilization=LOW)
    objects = [node("a"), node("b"), *replicas("web", "aaaaaa")]
    trial = beside_a_dry_run(acting, HighNodeUtilization={"thresholds": {"cpu": 10}}, RemoveDuplicates={})
    assert moves(plan(trial, objects)) == moves(plan(acting, objects)) == {"web-0": "b", "web-1": "b"}


def test_a_profile_in_dry_run_vetoes_no_move():
    objects = [node("a"), node("b"), ballast("a", 2000), *replicas("web", "ab")]
    acting = policy(STEER, LowNodeUtilization=LOW)
    assert held(plan(policy(STEER, LowNodeUtilization=LOW, RemoveDuplicates={}), objects))["web-0"] == "WouldLoop"
    assert moves(plan(beside_a_dry_run(acting, RemoveDuplicates={}), objects)) == {"web-0": "b"}
