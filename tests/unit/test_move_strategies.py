import pytest

from descheduler.errors import DeschedulerError
from descheduler.testing import node, plan, pod, policy, replicas
from tests.specs import (
    HOST,
    LOW,
    PREFERRED,
    REQUIRED,
    ZONE,
    apart,
    ballast,
    held,
    moves,
    needs,
    prefers,
    spread,
    thing,
    why,
)

ABC = [node(name, 10000, zone=name) for name in "abc"]
GPU = "example.test/gpu"


def run(objects, top=None, **strategies):
    return plan(policy(top, **strategies), objects)


def evicted(objects, top=None, **strategies):
    return list(moves(run(objects, top, **strategies)))


@pytest.mark.parametrize(
    ("on", "expected"), [("aaa", ["web-0", "web-1"]), ("aaaa", ["web-0", "web-1"]), ("aabb", []), ("abc", [])]
)
def test_duplicates_leave_each_node_its_share(on, expected):
    assert evicted(ABC + replicas("web", on), RemoveDuplicates={}) == expected


def test_duplicates_stay_when_they_are_as_even_as_room_allows():
    assert held(run([*ABC, ballast("c", 10000), *replicas("web", "aab")], RemoveDuplicates={})) == {
        "web-0": "NoFit",
        "web-1": "NoFit",
    }


@pytest.mark.parametrize(
    "args",
    [
        {"excludeOwnerKinds": ["ReplicaSet"]},
        {"namespaces": {"exclude": ["default"]}},
        {"namespaces": {"include": ["x"]}},
    ],
)
def test_duplicates_arguments(args):
    assert evicted(ABC + replicas("web", "aa"), RemoveDuplicates=args) == []


def test_pods_with_other_images_are_no_duplicates():
    assert (
        evicted(
            [*ABC, pod("one", "a", app="web"), pod("two", "a", app="web", containers=[{"image": "other"}])],
            RemoveDuplicates={},
        )
        == []
    )


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["hard"]),
        ({"includePreferNoSchedule": True}, ["hard", "soft"]),
        ({"excludedTaints": ["k=v"]}, []),
        ({"excludedTaints": ["k=other"]}, ["hard"]),
        ({"includedTaints": ["k"]}, ["hard"]),
        ({"includedTaints": []}, []),
        ({"labelSelector": {"matchLabels": {"app": "x"}}}, []),
    ],
)
def test_taints(args, expected):
    nodes = [
        node("a", taints=["k=v"]),
        node("b", taints=["s:PreferNoSchedule"]),
        node("c", taints=["e:NoExecute"]),
        node("d"),
    ]
    pods = [
        pod("hard", "a"),
        pod("tolerant", "a", tolerations=[{"key": "k", "operator": "Exists"}]),
        pod("soft", "b"),
        pod("late", "c"),
    ]
    assert evicted(nodes + pods, RemovePodsViolatingNodeTaints=args) == expected


def test_no_strategy_acts_on_the_steering_taint():
    steered = node("a", taints=["descheduler.alpha.kubernetes.io/avoid-until=99:PreferNoSchedule"])
    assert (
        evicted([steered, node("b"), pod("web", "a")], RemovePodsViolatingNodeTaints={"includePreferNoSchedule": True})
        == []
    )


def test_required_node_affinity():
    pods = [
        pod("lost", "a", affinity=needs(ZONE, "b")),
        pod("home", "a", affinity=needs(ZONE, "a")),
        pod("plain", "a", nodeSelector={ZONE: "b"}),
    ]
    assert moves(run(ABC + pods, RemovePodsViolatingNodeAffinity={"nodeAffinityType": [REQUIRED]})) == {"lost": "b"}


@pytest.mark.parametrize(("load", "expected"), [(5000, {"web": "c"}), (10000, {})])
def test_preferred_node_affinity_needs_room_on_the_better_node(load, expected):
    objects = [*ABC, ballast("c", load), pod("web", "a", affinity=prefers(ZONE, "c"))]
    assert moves(run(objects, RemovePodsViolatingNodeAffinity={"nodeAffinityType": [PREFERRED]})) == expected


def test_of_a_conflicting_pair_the_less_important_goes():
    pair = [pod(name, "a", app="web", priority=rank, affinity=apart("web")) for name, rank in (("high", 9), ("low", 1))]
    assert moves(run(ABC + pair, RemovePodsViolatingInterPodAntiAffinity={})) == {"low": "b c"}


def test_anti_affinity_is_read_as_the_scheduler_reads_it():
    args = {"RemovePodsViolatingInterPodAntiAffinity": {}}
    assert evicted(ABC + replicas("web", "aa", affinity=apart("web", "no-such-key")), **args) == []
    namesakes = [pod("web", "a", affinity=apart("web", namespaceSelector={})), pod("web", "a", namespace="other")]
    assert [row.namespace for row in run(ABC + namesakes, **args).evictions] == ["default"]
    pair = replicas("web", "aa", affinity=apart("web"))
    pair[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert evicted(ABC + pair, **args) == []


def test_preferred_anti_affinity_is_opt_in_and_stops_when_nothing_is_better():
    def outcome(on, **args):
        return evicted(
            ABC + replicas("web", on, affinity=apart("web", weight=50)), RemovePodsViolatingInterPodAntiAffinity=args
        )

    assert (outcome("aab"), outcome("aab", includePreferred=True), outcome("aabc", includePreferred=True)) == (
        [],
        ["web-0"],
        [],
    )


def spreading(objects, **args):
    return run(objects, RemovePodsViolatingTopologySpreadConstraint=args)


def web(on, *rules, **more):
    return replicas("web", on, topologySpreadConstraints=list(rules or [spread("web")]), **more)


@pytest.mark.parametrize(
    ("on", "skew", "sources"),
    [
        ("aa", 1, "a"),
        ("aaaa", 1, "aa"),
        ("aaaaaa", 1, "aaaa"),
        ("aaabbb", 1, "ab"),
        ("aaaaaa", 2, "aaa"),
        ("aabc", 1, ""),
    ],
)
def test_spread_takes_the_fewest_moves(on, skew, sources):
    assert "".join(row.node for row in spreading(ABC + web(on, spread("web", maxSkew=skew))).evictions) == sources


def test_spread_finishes_what_a_single_sweep_would_leave():
    assert sorted(row.node for row in spreading([*ABC, node("d", zone="d"), *web("bcccddd")]).evictions) == ["c", "d"]


def test_spread_moves_the_least_important_pod():
    pods = [
        pod(name, "a", app="web", priority=rank, topologySpreadConstraints=[spread("web")])
        for name, rank in (("high", 1000), ("low", 0))
    ]
    assert moves(spreading(ABC[:2] + pods)) == {"low": "b"}


def test_protected_pods_still_count_in_their_zone():
    pods = web("aaabbb")
    for protected in pods[3:]:
        protected["spec"]["volumes"] = [{"name": "tmp", "emptyDir": {}}]
    assert moves(spreading(ABC[:2] + pods)) == {}


def test_soft_constraints_are_opt_in():
    objects = ABC[:2] + web("aa", spread("web", hard=False))
    assert (moves(spreading(objects)), moves(spreading(objects, constraints=["ScheduleAnyway"]))) == (
        {},
        {"web-0": "b"},
    )


def test_constraints_are_judged_together():
    nodes, rules = [*map(node, "abc"), node("d", zone="b")], [spread("web", key, hard=False) for key in (ZONE, HOST)]
    assert moves(spreading(nodes + web("abcddd", *rules), constraints=["ScheduleAnyway"])) == {}
    both = spreading([node("a"), node("b"), node("c", zone="z"), *web("aab", spread("web"), spread("web", HOST))])
    assert moves(both) == {"web-0": "c"}


def test_below_min_domains_only_one_pod_fits_each_zone():
    assert moves(spreading(ABC[:2] + web("aaaa", spread("web", minDomains=3)))) == {"web-0": "b"}


def test_match_label_keys_count_each_revision_apart():
    rule = {"topologySpreadConstraints": [spread("web", matchLabelKeys=["rev"])]}
    pods = [pod(f"web-{rev}", "a", app="web", labels={"rev": rev}, **rule) for rev in "12"]
    assert moves(spreading(ABC + pods)) == {}


def test_inclusion_policies_decide_which_zones_count():
    nodes = [*ABC[:2], node("c", zone="c", taints=["x"])]
    assert set(held(spreading(nodes + web("aabb"))).values()) == {"NoFit"}
    assert held(spreading(nodes + web("aabb", spread("web", nodeTaintsPolicy="Honor")))) == {}
    assert held(spreading(ABC + web("aabb", affinity=needs(ZONE, "a", "b")))) == {}
    assert held(
        spreading(ABC + web("aabb", spread("web", nodeAffinityPolicy="Ignore"), affinity=needs(ZONE, "a", "b")))
    )


def test_a_cordoned_zone_stops_spreading_unless_the_check_is_waived():
    objects = [node("a"), node("a2"), node("b", zone="b", cordoned=True), *web("aa")]
    assert (moves(spreading(objects)), moves(spreading(objects, topologyBalanceNodeFit=False))) == ({}, {"web-0": ""})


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
