"""LowNodeUtilization."""

import pytest

from descheduler.errors import DeschedulerError
from descheduler.testing import node, pod, replicas
from tests.specs import (
    LOW,
    PREFERRED,
    ZONE,
    apart,
    ballast,
    held,
    moves,
    prefers,
    thing,
    why,
)
from tests.unit.strategies.plans import evicted, run

GPU = "example.test/gpu"


def test_low_utilization_stops_at_the_target_and_says_what_it_measured():
    report = run([node("a"), node("b"), *(pod(f"p{i}", "a") for i in range(6))], LowNodeUtilization=LOW)
    assert moves(report) == {"p0": "b", "p1": "b"}
    assert "by requests" in report.notes[0]


def test_low_utilization_takes_the_least_important_and_then_the_one_that_mends_most():
    objects = [node("a"), node("b"), pod("small", "a", 100), pod("enough", "a", 1000), pod("large", "a", 1800)]
    assert evicted(objects, LowNodeUtilization=LOW) == ["enough"]
    ranked = [
        pod(name, "a", cpu, priority=rank) for name, cpu, rank in (("idle", 0, 0), ("low", 600, 1), ("high", 1800, 2))
    ]
    assert evicted([node("a"), node("b"), *ranked], LowNodeUtilization=LOW) == ["low"]


def test_a_pod_that_would_overload_any_node_stays():
    assert held(run([node("a"), node("b"), pod("big", "a", 3000)], LowNodeUtilization=LOW)) == {"big": "NoBetterNode"}


def test_low_utilization_chooses_a_pod_that_can_go():
    nodes = [node("a", 10000), node("b", 10000, zone="b"), node("c", 10000, zone="b")]
    assert evicted(
        [*nodes, ballast("a", 6000), *replicas("db", "ab", 1000, affinity=apart("db", ZONE)), pod("free", "a")],
        LowNodeUtilization=LOW,
    ) == ["free"]


HOT = [node("a"), node("b"), *(pod(f"p{i}", "a") for i in range(8))]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"numberOfNodes": 1}, []),
        ({"evictionLimits": {"node": 1}}, ["p0"]),
        ({"evictionLimits": {"node": 0}}, []),
        ({"evictableNamespaces": {"exclude": ["default"]}}, []),
    ],
)
def test_low_utilization_arguments(args, expected):
    assert evicted(HOT, LowNodeUtilization=LOW | args) == expected


def test_deviation_thresholds_follow_the_mean():
    args = {"useDeviationThresholds": True, "thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 25}}
    assert evicted(HOT, LowNodeUtilization=args) == ["p0", "p1"]


def test_a_node_exactly_at_the_threshold_is_under_it():
    objects = [node("a", 1000), node("b", 1000), ballast("a", 800), pod("web", "a", 100), ballast("b", 550)]
    assert evicted(objects, LowNodeUtilization={"thresholds": {"cpu": 55}, "targetThresholds": {"cpu": 80}}) == ["web"]


def test_an_extended_resource_is_balanced_and_does_not_block_cpu():
    def trainer(name):
        return pod(name, "a", containers=[{"resources": {"limits": {GPU: 1}}}])

    args, gpus = (
        {"thresholds": {"cpu": 20, GPU: 20}, "targetThresholds": {"cpu": 50, GPU: 50}},
        {"allocatable": {GPU: "2"}},
    )
    assert moves(
        run([node("a", **gpus), node("b", **gpus), trainer("t1"), trainer("t2")], LowNodeUtilization=args)
    ) == {"t1": "b"}
    objects = [node("a", **gpus), node("b"), trainer("t1"), trainer("t2"), ballast("a", 2000), pod("web", "a")]
    assert evicted(objects, LowNodeUtilization=args) == ["web"]


def test_a_lower_rank_may_not_undo_a_higher_one():
    objects = [node("a"), node("b", zone="b"), ballast("a", 2500), pod("web", "a", affinity=prefers(ZONE, "a"))]
    report = run(objects, RemovePodsViolatingNodeAffinity={"nodeAffinityType": [PREFERRED]}, LowNodeUtilization=LOW)
    assert why(report, "web") == "on every better node it would make work for RemovePodsViolatingNodeAffinity"


MEASURED = LOW | {"metricsUtilization": {"source": "KubernetesMetrics"}}


def test_measured_usage_picks_the_busy_pod_and_leaves_out_a_silent_node():
    usage = [thing("NodeMetrics", name, usage={"cpu": cpu}) for name, cpu in (("a", "3"), ("b", "100m"))]
    usage += [
        thing("PodMetrics", name, containers=[{"usage": {"cpu": cpu}}])
        for name, cpu in (("idle", "1m"), ("busy", "1200000000n"))
    ]
    pods = [pod("idle", "a", priority=0), pod("busy", "a", priority=5), ballast("silent", 3000)]
    report = run([node("a"), node("b"), node("silent"), *pods, *usage], LowNodeUtilization=MEASURED)
    assert moves(report) == {"busy": "b"}
    assert "by usage" in report.notes[0]
    assert "silent" in report.warnings[0]


def test_without_measurements_requests_do_not_stand_in():
    with pytest.raises(DeschedulerError, match="needs usage from the metrics API"):
        run(HOT, LowNodeUtilization=MEASURED)


def test_prometheus_takes_one_pod_from_each_hot_node():
    args = {"thresholds": {"MetricResource": 29}, "targetThresholds": {"MetricResource": 70}}
    args["metricsUtilization"] = {"source": "Prometheus", "prometheus": {"query": "load"}}
    assert evicted(
        [*HOT, thing("PrometheusResult", "q", query="load", values={"a": 0.99, "b": 0.29})], LowNodeUtilization=args
    ) == ["p0"]
