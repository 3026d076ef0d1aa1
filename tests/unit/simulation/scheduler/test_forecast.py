from collections import Counter

import numpy as np
import pytest

from descheduler.errors import InputError
from descheduler.policy.scheduler import parse_schedulers
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler import scores
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.feasible import FeasibleNodes
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.profile import SchedulerProfile
from descheduler.testing import _snapshot, node, plan, pod, policy, replicas
from tests.specs import LOW, ZONE, ballast, held, moves, scheduler, taints, why

PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
UNEVEN = [node("old", taints=["old"]), node("busy"), node("idle"), ballast("busy", 2000)]


@pytest.mark.parametrize(
    ("scoring", "expected", "winner"), [("LeastAllocated", [12, 37, 75], 2), ("MostAllocated", [87, 62, 25], 0)]
)
def test_resource_scores_of_the_worked_example(scoring, expected, winner):
    loads = [ballast(name, cpu) for name, cpu in zip("abc", (3000, 2000, 500), strict=True)]
    cluster = Cluster(_snapshot([*map(node, "abc"), *loads, pod("new", None)]))
    attempt = SchedulingCycle(cluster, cluster.pods[-1], SchedulerProfile(scoring=scoring))
    assert scores.node_resources_fit(attempt, FeasibleNodes(cluster.nodes, np.arange(3))).tolist() == expected
    assert Forecast(attempt).landing(cluster.nodes.all).nodes().tolist() == [winner]


@pytest.mark.parametrize(
    ("scoring", "split", "large_fits"), [("LeastAllocated", [4, 5], False), ("MostAllocated", [1, 8], True)]
)
def test_nine_small_pods_then_a_large_one(scoring, split, large_fits):
    cluster = Cluster(_snapshot([node("a"), node("b"), *(pod(f"p{i}", None) for i in range(9)), pod("z", None, 2500)]))
    *small, large = (SchedulingCycle(cluster, each, SchedulerProfile(scoring=scoring)) for each in cluster.pods)
    for attempt in small:
        cluster.bind(attempt.pod, int(Forecast(attempt).landing(cluster.nodes.all).nodes()[0]))
    assert sorted(Counter(cluster.where[:9].tolist()).values()) == split
    assert Forecast(large).feasible.any() == large_fits


def test_a_tie_gives_a_set_of_nodes():
    assert moves(plan(taints(), [node("old", taints=["old"]), node("b"), node("c"), pod("web", "old")])) == {
        "web": "b c"
    }


def test_the_pod_chooses_its_profile():
    config = scheduler({"schedulerName": "default-scheduler"}, {"schedulerName": "packer", "pluginConfig": [PACKING]})
    names = {"a": "default-scheduler", "b": "packer", "c": "gke.io/optimize-utilization-scheduler", "d": "mystery"}
    report = plan(
        taints(), UNEVEN + [pod(name, "old", 100, schedulerName=s) for name, s in names.items()], scheduler=config
    )
    assert moves(report) == {"a": "idle", "b": "busy", "c": "busy", "d": "idle"}
    assert any("'mystery' is unknown" in warning for warning in report.warnings)


def test_the_short_form_of_the_scoring_strategy():
    assert moves(plan(taints({"placement": {"scoringStrategy": "MostAllocated"}}), [*UNEVEN, pod("web", "old")])) == {
        "web": "busy"
    }


def test_disabled_plugins_neither_filter_nor_score():
    unscored = scheduler({"plugins": {"score": {"disabled": [{"name": "*"}]}}})
    assert moves(plan(taints(), [*UNEVEN, pod("web", "old")], scheduler=unscored)) == {"web": "busy idle"}
    blind = scheduler({"plugins": {"multiPoint": {"disabled": [{"name": "NodeAffinity"}]}}})
    assert moves(plan(taints(), [*UNEVEN, pod("web", "old", nodeSelector={"no": "such"})], scheduler=blind)) == {
        "web": "idle"
    }


def test_default_constraints_are_mended_too():
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    config = scheduler(
        {
            "pluginConfig": [
                {"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": [rule]}}
            ]
        }
    )
    rules, objects = (
        policy(RemovePodsViolatingTopologySpreadConstraint={}),
        [node("a"), node("b", zone="b"), *replicas("web", "aa")],
    )
    assert (moves(plan(rules, objects)), moves(plan(rules, objects, scheduler=config))) == ({}, {"web-0": "b"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: Pod", "must hold one KubeSchedulerConfiguration"),
        (
            "kind: KubeSchedulerConfiguration\nprofiles:\n- pluginConfig:\n  - name: NodeResourcesFit\n"
            "    args: {scoringStrategy: {type: Most}}",
            "line 5",
        ),
    ],
)
def test_a_bad_scheduler_configuration_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_schedulers(text)


def test_a_pod_that_would_come_back_stays_and_the_plan_names_the_way_out():
    objects = [node("a"), node("b"), ballast("a", 2500), pod("web", "a")]
    packer = {"scoringStrategy": "MostAllocated"}
    report = plan(policy({"placement": packer}, LowNodeUtilization=LOW), objects)
    assert why(report, "web") == "the scheduler would put it back"
    assert any("placement.steer: true would help" in warning for warning in report.warnings)
    steered = plan(policy({"placement": packer | {"steer": True}}, LowNodeUtilization=LOW), objects).evictions
    assert [(row.pod, row.expected_nodes, row.steer_from) for row in steered] == [("web", ("b",), ("a",))]


def crowd(idle):
    """300 nodes, of which the scheduler scores 144 in a row; all but the idle ones are just at the target."""
    names = [f"n{number:03}" for number in range(300)]
    return [
        *map(node, names),
        *(ballast(name, 2000) for i, name in enumerate(names) if i not in idle),
        pod("web", "n001"),
    ]


def test_above_100_nodes_a_lone_idle_node_may_never_be_seen():
    report = plan(policy(LowNodeUtilization=LOW), crowd({200}))
    assert held(report)["web"] == "SchedulerWouldNotHelp"
    assert "48%" in why(report, "web")
    assert moves(
        plan(policy(LowNodeUtilization=LOW), crowd({200}), scheduler=scheduler(percentageOfNodesToScore=100))
    ) == {"web": "n200"}
    assert moves(plan(policy(LowNodeUtilization=LOW), crowd({0, 100, 200}))) == {"web": "n000 n100 n200"}


def test_allow_pending_lets_one_pod_of_a_workload_wait():
    objects = [node("old", taints=["old"]), node("b"), ballast("b", 4000), *replicas("web", ["old"] * 8, 100)]
    report = plan(taints({"placement": {"allowPending": True}}), objects)
    assert moves(report) == {"web-0": ""}
    assert "already waits" in why(report, "web-1")


def test_with_the_check_disabled_only_node_fit_holds_a_pod():
    objects, unchecked = (
        [node("old", taints=["old"]), node("b"), ballast("b", 4000), pod("web", "old")],
        {"placement": {"check": "Disabled"}},
    )
    assert moves(plan(taints(unchecked), objects)) == {"web": ""}
    assert held(plan(taints(unchecked, nodeFit=True), objects)) == {"web": "NoFit"}
