import json

import pytest

from descheduler.testing import budget, deployment, node, pod, policy, replicas
from tests.specs import LOW, apart, ballast, spread


@pytest.fixture
def explain(cli, saved):
    def run(name, objects, rules=None, output="json"):
        flags = ["--policy-config-file", saved(rules, "policy.json")] if rules else []
        text = cli("explain", f"default/{name}", "--snapshot", saved(objects), "--output", output, *flags).stdout
        return json.loads(text) if output == "json" else text

    return run


@pytest.fixture
def capacity(cli, saved):
    return lambda objects, *flags: json.loads(
        cli("capacity", "--snapshot", saved(objects), "--pool-label=pool", "--output=json", *flags).stdout
    )


def test_explain_names_the_budget_the_rejecting_nodes_the_scores_and_the_way_out(explain):
    objects = [
        *map(node, "abc"),
        node("gpu", taints=["gpu"]),
        ballast("c", 4000),
        *replicas("web", "aa"),
        budget("web", 0, name="strict"),
    ]
    rules = policy(RemoveDuplicates={}, LowNodeUtilization=LOW)
    found = explain("web-0", objects, rules)
    duplicates, utilization = found["strategies"]
    assert (found["verdict"], duplicates["code"]) == ("It stays.", "DisruptionBudget") and "strict" in duplicates[
        "remedy"
    ]
    assert "cpu 25%, not above targetThresholds" in utilization["detail"]
    assert found["rejected"] == {"untolerated taint": ["gpu"], "insufficient cpu": ["c"]}
    assert [each["name"] for each in found["best"]] == ["b", "a"]
    assert "PodDisruptionBudget strict" in explain("web-0", objects, rules, "table")
    assert "expected on b" in explain("web-0", objects[:-1], rules)["strategies"][0]["detail"]


def test_explain_says_whether_moves_would_help_a_pending_pod(explain):
    cluster = [node("a"), node("b"), *deployment("one", "a", 2000), *deployment("two", "b", 1800)]
    helped = explain("big", [*cluster, pod("big", None, 3000)])
    assert helped["rejected"] == {"insufficient cpu": ["a", "b"]}
    assert helped["makingRoom"].startswith("Yes: it would fit on b after moving default/two-0 to a")
    assert "too small even when empty" in explain("big", [*cluster, pod("big", None, 5000)])["makingRoom"]


def pools():
    objects = []
    for name, used, count in (("a", 9200, 4), ("b", 5100, 2), ("c", 2600, 2), ("d", 1300, 1)):
        objects += [node(f"{name}{i}", labels={"pool": name}) for i in range(count)]
        sizes = [500] * (used // 500) + [used % 500]
        objects += [
            pod(f"{name}-{i}", f"{name}{i % count}", size, nodeSelector={"pool": name}) for i, size in enumerate(sizes)
        ]
    return objects


def test_the_worked_example(capacity):
    report = capacity(pools())
    assert [(p["name"], p["nodes"], p["nodesNeeded"]) for p in report["pools"]] == [
        ("a", 4, 3),
        ("b", 2, 2),
        ("c", 2, 1),
        ("d", 1, 1),
    ]
    assert report["repackedSlackPercent"]["cpu"] == 35.0
    assert (report["merged"]["nodesNeeded"], report["merged"]["repackedSlackPercent"]["cpu"]) == (5, 9.0)
    assert (report["pools"][3]["largestPod"]["cpu"], report["pools"][3]["nodeLossPercent"]) == (2700, 100)


def test_repacking_keeps_real_constraints_and_daemon_set_overhead(capacity):
    nodes = list(map(node, "abcd"))
    assert capacity(nodes + replicas("web", "abc", 100, affinity=apart("web")))["merged"]["nodesNeeded"] == 3
    assert capacity(nodes + replicas("web", "abcd", 1000))["merged"]["nodesNeeded"] == 1
    assert (
        capacity(nodes + replicas("web", "abcd", 1000) + replicas("agent", "abcd", 100, owner="DaemonSet"))["merged"][
            "nodesNeeded"
        ]
        == 2
    )


def test_machine_sizes(capacity):
    objects = [node("a", 8000), *replicas("web", "aaaa", 1000), pod("large", "a", 3000)]
    sizes = capacity(objects, "--node-size=2x8Gi", "--node-size=cpu=8,memory=32Gi", "--reserved=cpu=100m")["merged"][
        "sizes"
    ]
    assert [(s["nodesNeeded"], s["podsTooBig"], s["nodeLossPercent"]) for s in sizes] == [(4, 1, 25), (1, 0, 100)]


def test_large_pods_do_not_take_the_nodes_that_spread_pods_need(capacity):
    nodes = [node("a1"), node("a2"), node("b1", zone="b")]
    pods = replicas("large", ["a1", "a2"], 3500) + replicas(
        "web", ["a1", "b1"], topologySpreadConstraints=[spread("web")]
    )
    assert capacity(nodes + pods)["merged"]["nodesNeeded"] == 2
