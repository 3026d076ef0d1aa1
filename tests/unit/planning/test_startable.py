"""No pod is sent where it cannot run, and what is kept about pods follows a live run."""

import json

import pytest

from descheduler.model.node import ARCHITECTURE, OS
from descheduler.planning.planner import Planner
from descheduler.policy.loader import parse_policy
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, ago, deployment, node, plan, pod, policy, replicas
from tests.specs import ballast, held, moves, prefers, spread, taints, too_old, why
from tests.unit.objects import snapshot_of
from tests.unit.policy.test_shipped_policies import shipped

LINUX = {OS: "linux", ARCHITECTURE: "amd64"}
OLD = node("old", taints=["old"], labels=LINUX)
WINDOWS, ARM = node("new", labels=LINUX | {OS: "windows"}), node("new", labels=LINUX | {ARCHITECTURE: "arm64"})


def landings(rules, *objects):
    return {row.pod: row.expected_nodes for row in plan(rules, objects).evictions}


@pytest.mark.parametrize("other", [WINDOWS, ARM])
@pytest.mark.parametrize("top", [None, {"placement": {"allowPending": True}}])
def test_a_pod_stays_rather_than_go_to_another_platform(other, top):
    assert held(plan(taints(top), [OLD, other, pod("web", "old")])) == {"web": "NoFit"}


def test_a_replica_or_a_selector_shows_that_another_architecture_will_do():
    chosen = pod("chosen", "old", nodeSelector={ARCHITECTURE: "arm64"})
    assert set(landings(taints(), OLD, ARM, chosen, *replicas("web", ["old", "new"]))) == {"chosen", "web-0"}


@pytest.mark.parametrize("way", ["direct", "steer"])
def test_it_is_guided_past_the_windows_node_that_the_scheduler_prefers(way):
    objects = [OLD, WINDOWS, node("busy", labels=LINUX), ballast("busy", 2000), pod("web", "old")]
    assert "may put it on new, where it cannot run" in why(plan(taints(), objects), "web")
    assert landings(taints({"placement": {way: True}}), *objects) == {"web": ("busy",)}


def test_a_removal_waits_while_the_scheduler_would_pick_such_a_node():
    report = plan(too_old(), [node("old", labels=LINUX), WINDOWS, pod("web", "old")])
    assert why(report, "web").endswith("where it cannot run: its operating system is not linux")


def test_an_image_that_is_never_pulled_must_be_on_the_node():
    web = pod("web", "old", containers=[{"name": "main", "image": "app", "imagePullPolicy": "Never"}])
    new = node("new")
    assert "never pulled" in why(plan(taints(), [OLD, new, web]), "web")
    new["status"]["images"] = [{"names": ["docker.io/library/app:latest"], "sizeBytes": 1}]
    assert landings(taints(), OLD, new, web) == {"web": ("new",)}


@pytest.mark.parametrize(("age", "ready", "moved"), [(20, False, []), (20, True, ["web"]), (3600, False, ["web"])])
def test_a_young_node_takes_pods_once_its_agents_are_ready(age, ready, moved):
    new = node("new")
    new["metadata"]["creationTimestamp"] = ago(age)
    objects = [OLD, new, pod("agent", "new", owner="DaemonSet", ready=ready), pod("web", "old")]
    assert list(moves(plan(taints(), objects))) == moved


@pytest.mark.parametrize(
    "taint", ["node.cilium.io/agent-not-ready", "ebs.csi.aws.com/agent-not-ready", "cni.istio.io/not-ready"]
)
def test_a_startup_taint_drains_a_node_only_under_a_policy_that_does_not_ignore_it(taint):
    objects = [node("a", taints=[taint]), node("b"), *deployment("web", "a")]
    assert (moves(plan(shipped("default"), objects)), list(moves(plan(taints(), objects)))) == ({}, ["web-0"])


def test_steering_does_not_part_replicas_against_their_preference():
    objects = [node("a", labels={"pool": "spot"}), node("b"), *replicas("web", "aa", affinity=prefers("pool", "spot"))]
    report = plan(policy({"placement": {"steer": True}}, RemoveDuplicates={}), objects)
    assert (moves(report), set(held(report).values())) == ({}, {"AgainstPreferences"})


def planned_twice(rules, objects, arrivals):
    """The plans before and after pods arrive in the same cluster, as in a live run."""
    cluster, loaded = Cluster(snapshot_of(*objects)), parse_policy(json.dumps(rules)).policy
    with cluster.journal.trial():
        before = Planner(cluster, loaded, Schedulers(), NOW).run(advise=False)
    for arrival in snapshot_of(*arrivals).pods:
        cluster.admit(arrival)
    return before, Planner(cluster, loaded, Schedulers(), NOW).run(advise=False)


def test_the_preemption_guard_sees_a_weaker_pod_that_has_just_arrived():
    objects = [OLD, node("new"), ballast("new", 3000, priority=10), pod("web", "old", 2000, priority=10)]
    before, after = planned_twice(taints({"placement": {"allowPending": True}}), objects, [pod("weak", "new")])
    assert [eviction.pod.name for eviction in before.evictions] == ["web"]
    assert [(skip.pod.name, skip.refusal.code) for skip in after.skipped] == [("web", "WouldPreempt")]


def test_the_spread_constraint_of_pods_that_have_just_arrived_counts():
    web = replicas("web", "aa", topologySpreadConstraints=[spread("web")])
    rules = policy(RemovePodsViolatingTopologySpreadConstraint={})
    _, after = planned_twice(rules, [node("a"), node("b", zone="b"), ballast("a", 100)], web)
    assert [eviction.pod.name for eviction in after.evictions] == ["web-0"]
