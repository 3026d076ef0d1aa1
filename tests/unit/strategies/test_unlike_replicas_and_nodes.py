"""Replicas that differ from their siblings, and nodes that differ from the workers."""

import pytest

from descheduler.testing import node, plan, pod, policy, replicas
from tests.specs import LOW, ZONE, ballast, held, moves, needs, spread, thing

ABC = [node(name, 10000, zone=name, labels={"pool": "new"}) for name in "abc"]
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
ANYWHERE = [{"operator": "Exists"}]
UNEVEN = {"useDeviationThresholds": True, "thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 10}}
GPU = "example.test/gpu"


def singles(on):
    return [pod(f"app{number}", name, 1000) for number, name in enumerate(on)]


@pytest.mark.parametrize("odd", range(6))
@pytest.mark.parametrize("selector", [{"pool": "retired"}, {ZONE: "a"}])
def test_one_stale_or_pinned_replica_does_not_hide_its_siblings_duplicates(odd, selector):
    pods = replicas("db", "aaaaaa", owner="StatefulSet")
    pods[odd]["spec"]["nodeSelector"] = selector
    moved = moves(plan(policy(RemoveDuplicates={}), ABC + pods))
    assert len(moved) == 4 and f"db-{odd}" not in moved


def test_replicas_pinned_elsewhere_do_not_raise_the_share():
    pinned = [pod(f"old-{i}", "x", app="web", nodeSelector={ZONE: "x"}) for i in range(4)]
    free = replicas("web", "aa", nodeSelector={"pool": "new"})
    assert list(moves(plan(policy(RemoveDuplicates={}), [*ABC, node("x", zone="x"), *pinned, *free]))) == ["web-0"]


@pytest.mark.parametrize("hard", [True, False])
@pytest.mark.parametrize("zones", ["a", "ab"])
def test_a_pinned_sibling_does_not_freeze_the_spread(hard, zones):
    rules = {"topologySpreadConstraints": [spread("web", hard=hard)]}
    canary = pod("canary", "a", labels={"app": "web"}, priority=10, affinity=needs(ZONE, *zones), **rules)
    enabled = policy(RemovePodsViolatingTopologySpreadConstraint={"constraints": ["DoNotSchedule", "ScheduleAnyway"]})
    report = plan(enabled, [*ABC, canary, *replicas("web", "aaaaa", priority=0, **rules)])
    assert sorted(row.expected_nodes[0] for row in report.evictions) == ["b", "b", "c", "c"]


def test_a_node_outside_every_zone_mends_no_spread():
    pods = replicas("web", "aaa", topologySpreadConstraints=[spread("web", hard=False)])
    objects = [ABC[0], ABC[1], ballast("b", 10000), node("nowhere", zone=None), *pods]
    assert not plan(
        policy(RemovePodsViolatingTopologySpreadConstraint={"constraints": ["ScheduleAnyway"]}), objects
    ).evictions


IDLE = {
    "control plane": {"taints": [CONTROL_PLANE]},
    "virtual": {"taints": ["virtual-kubelet.io/provider=azure"]},
    "cordoned": {"cordoned": True},
    "about to go": {"taints": ["DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule"]},
    "no place for a pod": {"allocatable": {"pods": "0"}},
}


@pytest.mark.parametrize("kind", IDLE)
def test_nodes_that_could_take_no_pod_do_not_skew_the_mean(kind):
    idle = [node(name, 10000, **IDLE[kind]) for name in "lmn"]
    tolerant = singles("aaaaaaaabbbb")
    tolerant[-1]["spec"]["tolerations"] = ANYWHERE
    tolerant += [ballast(name, 100, tolerations=ANYWHERE) for name in "lmn"]
    report = plan(policy(LowNodeUtilization=UNEVEN), [*idle, *ABC[:2], *tolerant])
    assert moves(report) == {"app0": "b"}


@pytest.mark.parametrize("kind", IDLE)
def test_nodes_that_could_take_no_pod_do_not_start_balancing(kind):
    dns = pod("dns", "b", 0, priority=2_000_000_000, tolerations=ANYWHERE)
    objects = [node("m", 10000, **IDLE[kind]), *ABC[:2], ballast("b", 3000), dns, *singles("aaaaaa")]
    assert not plan(policy(LowNodeUtilization=LOW), objects).evictions


def test_an_empty_tainted_node_is_filled_with_the_pods_that_tolerate_it():
    pods = singles("aaaaaa")
    pods[3]["spec"]["tolerations"] = ANYWHERE
    objects = [node("spot", 10000, taints=["spot"]), *ABC[:2], ballast("b", 3000), *pods]
    assert moves(plan(policy(LowNodeUtilization=LOW), objects)) == {"app3": "spot"}


@pytest.mark.parametrize(
    ("on", "args", "said"),
    [
        ("aaaabbb", {}, "c stays underused, since no node is above targetThresholds: the nearest is a, at 40% cpu"),
        ("aaaaaabbbbccc", {}, "is under thresholds: the nearest is c, at 30% cpu against 20%"),
        ("aaaaaabbbb", {"numberOfNodes": 1}, "no more than numberOfNodes (1) are underused"),
    ],
)
def test_the_threshold_in_the_way_is_named(on, args, said):
    report = plan(policy(LowNodeUtilization=LOW | args), ABC + singles(on))
    assert not report.evictions and not held(report)
    assert said in report.notes[-1]


def test_beside_the_metrics_api_an_extended_resource_counts_by_requests():
    pods = singles("aaa")
    for each in pods:
        each["spec"]["containers"][0]["resources"]["requests"][GPU] = "1"
    quiet = {"usage": {"cpu": "100m", "memory": "1Mi"}}
    usage = [thing("NodeMetrics", name, **quiet) for name in "ab"]
    usage += [thing("PodMetrics", each["metadata"]["name"], containers=[quiet]) for each in pods]
    args = {
        "thresholds": {"cpu": 20, GPU: 20},
        "targetThresholds": {"cpu": 50, GPU: 50},
        "metricsUtilization": {"source": "KubernetesMetrics"},
    }
    nodes = [node(name, 10000, allocatable={GPU: "4"}) for name in "ab"]
    report = plan(policy(LowNodeUtilization=args), nodes + pods + usage)
    assert moves(report) == {"app0": "b"}
    assert any(f"does not measure {GPU}" in warning for warning in report.warnings)


def test_dedicated_pools_make_up_the_mean_where_no_node_is_general():
    objects = [node("m", 10000, taints=[CONTROL_PLANE])]
    for pool in "xyz":
        own = {"tolerations": [{"key": pool, "operator": "Exists"}]}
        objects += [node(f"{pool}{i}", 10000, taints=[pool]) for i in (1, 2)]
        objects += [pod(f"{pool}-{i}", f"{pool}{1 if i < 8 else 2}", 1000, **own) for i in range(12)]
    assert moves(plan(policy(LowNodeUtilization=UNEVEN), objects)) == {"x-0": "x2", "y-0": "y2", "z-0": "z2"}
