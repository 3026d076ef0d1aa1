"""Prices, headroom, autoscalers, spares and a policy's reach. Every figure is worked out by hand, or from sums."""

import io
import json
import math
import random
from argparse import Namespace

import msgspec
import pytest

from descheduler.cli.capacity import run_capacity
from descheduler.decoding.saved import SnapshotWriter, read_snapshot
from descheduler.errors import InputError
from descheduler.model.node import ZONE
from descheduler.options import Options
from descheduler.policy.loader import parse_policy
from descheduler.report import capacity as text
from descheduler.report.wording import group_lines
from descheduler.testing import budget, deployment, node, plan, pod, policy, replicas
from tests.specs import HOST, apart, mounts, needs, thing, volume
from tests.unit.fleets import TYPE

SPOT = {"matchLabels": {"market": "spot"}, "perHour": 0.25}
PRICES = {"perHour": {"m": 1}, "rules": [SPOT]}
DIRECT = {"placement": {"direct": True}}


def machine(name, market="fixed", **more):
    return node(name, labels={TYPE: "m", "market": market}, **more)


def autoscaler(app, most, kind="Deployment", name=None):
    spec = {"scaleTargetRef": {"kind": kind, "name": app}, "maxReplicas": most}
    return thing("HorizontalPodAutoscaler", name or app, spec=spec) | {"apiVersion": "autoscaling/v2"}


def packing(top=None, **arguments):
    return policy(DIRECT | (top or {}), ConsolidateNodes={"thresholds": {"cpu": 60}, **arguments})


@pytest.fixture
def capacity(tmp_path):
    def run(objects, rules=None, *, sizes=(), headroom=0, pools=""):
        cluster, policy_file = tmp_path / "cluster.json", tmp_path / "policy.json"
        cluster.write_text(json.dumps({"kind": "List", "items": objects}))
        policy_file.write_text(json.dumps(rules))
        flags = Namespace(reserved=None, node_size=sizes, headroom=headroom, pool_label=pools)
        options = Options(snapshot_files=(str(cluster),), policy_file=rules and str(policy_file))
        return run_capacity(flags, options, lambda _: None)

    return run


def figures(spend):
    return spend.per_hour, spend.after_per_hour, spend.saving_percent


def said(report):
    return " ".join(text.findings(report))


def test_the_first_rule_wins_and_per_hour_serves_the_rest(capacity):
    in_b = {"matchLabels": {"market": "spot", ZONE: "b"}, "perHour": 0.5}
    nodes = [machine("a"), machine("b", "spot", zone="b"), machine("c", "spot")]
    report = capacity(nodes + replicas("web", "abc"), packing({"prices": PRICES | {"rules": [in_b, SPOT]}}))
    assert figures(report.spend) == (1.75, 0.25, 85.7)
    assert msgspec.to_builtins(report)["spend"]["perHour"] == 1.75
    assert "1.75 an hour (1,277.50 a month) now, 0.250 (182.50) after, a saving of 85.7%" in said(report)


def test_a_plan_empties_the_dearer_node_of_one_type_and_gives_the_spend():
    for dear, cheap in ("ab", "ba"):
        report = plan(packing({"prices": PRICES}), [machine(dear), machine(cheap, "spot"), *replicas("web", "ab")])
        assert ([row.node for row in report.evictions], figures(report.spend)) == ([dear], (1.25, 0.25, 80))
        assert "a saving of 80.0%" in group_lines(report)[-1]


def test_rules_alone_will_do_and_what_they_miss_is_not_free(capacity):
    rules = packing({"prices": {"rules": [SPOT]}})
    spend = capacity([machine("a"), machine("b", "spot"), *replicas("web", "ab", 3000)], rules).spend
    assert (figures(spend), spend.unpriced_nodes) == ((0.25, 0.25, 0), 1)
    assert figures(capacity([machine("a"), pod("web", "a")], rules).spend) == (None, None, None)


@pytest.mark.parametrize(
    ("prices", "complaint"),
    [
        ({"label": "x"}, "perHour or rules is required"),
        ({"rules": [{"perHour": 1}]}, "matchLabels is required"),
        ({"rules": [{"matchLabels": {"a": "b"}}]}, "perHour is required"),
        ({"rules": [SPOT | {"perHour": -1}]}, "too small"),
    ],
)
def test_bad_prices_are_refused(prices, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_policy(json.dumps(packing({"prices": prices})))


def test_a_rule_that_never_applies_is_warned_of():
    narrower = {"matchLabels": {"market": "spot", TYPE: "m"}, "perHour": 1}
    assert "rules[1] has no effect" in str(plan(packing({"prices": {"rules": [SPOT, narrower]}}), [node("a")]).warnings)


def test_a_size_has_a_stated_price_or_that_of_a_present_node_and_no_other(capacity):
    objects = [*map(machine, "abc"), *(machine(name, "spot") for name in "xyz"), *replicas("web", "abcxyz", 2000)]
    stated = {"matchLabels": {"market": "spot", TYPE: "16x64Gi"}, "perHour": 0.6}
    rules = packing({"prices": {"perHour": {"m": 1, "8x32Gi": 1.8}, "rules": [stated, SPOT]}})
    report = capacity(objects, rules, sizes=["4x16Gi", "8x32Gi", "16x64Gi"], pools="market")
    fixed, spot = ([figures(size.spend) for size in pool.sizes] for pool in report.pools)
    assert fixed == [(3, 2, 33.3), (3, 1.8, 40), (3, None, None)]
    assert spot == [(0.75, 0.5, 33.3), (0.75, None, None), (0.75, 0.6, 20)]


def test_equal_pods_need_what_division_says_with_any_headroom_and_maximum(capacity):
    for seed in range(15):
        rng = random.Random(seed)
        names, cpu, headroom = "abcdef"[: rng.randint(2, 6)], rng.choice([500, 1000]), rng.choice([0, 10, 25, 50])
        homes = [name for name in names for _ in range(rng.randint(1, 4))]
        most = len(homes) + rng.randint(0, 20)
        objects = [*map(node, names), *deployment("web", homes, cpu), autoscaler("web", most)]
        report, each = capacity(objects, headroom=headroom), 40 * (100 - headroom) // cpu
        for found, pods in ((report.merged, len(homes)), (report.at_max_replicas, most)):
            needed = math.ceil(pods / each)
            assert found.nodes_needed == needed, f"seed {seed}"
            surviving = max(needed, math.ceil(pods / (4000 // cpu)) + 1)
            assert found.surviving_node_loss.nodes_needed == surviving, f"seed {seed}"


def test_headroom_can_raise_the_bill(capacity):
    objects = [machine("a"), machine("b"), *replicas("web", "aabb", 2000)]
    report = capacity(objects, packing({"prices": PRICES}), headroom=25)
    assert figures(report.spend) == (2, 4, -100) and "a rise of 100.0%" in said(report)


def test_a_pod_too_large_for_the_headroom_has_a_node_to_itself(capacity):
    merged = capacity([node("a"), node("b"), pod("big", "a", 3500), pod("small", "a", 200)], headroom=25).merged
    assert (merged.nodes_needed, merged.pods_over_headroom, merged.unplaced_pods) == (2, 1, 0)


def test_each_zone_with_a_volume_needs_its_own_spare(capacity):
    objects = [node(name, zone=name) for name in "abc"]
    for name in "ab":
        objects += [*volume(name, zone=name), pod(f"db-{name}", name, volumes=mounts(name))]
    report = capacity(objects)
    merged = report.merged
    assert (merged.nodes_needed, merged.repacked_zones, merged.zones) == (2, 2, 3)
    assert merged.surviving_node_loss.nodes_needed == 4
    assert "the repacked cluster needs 4 nodes" in said(report) and "No: in today's cluster" in said(report)


def test_replicas_that_keep_apart_need_one_spare_whatever_their_zones(capacity):
    objects = [*(node(name, zone=name) for name in "abc"), *replicas("web", "abc", affinity=apart("web"))]
    assert capacity(objects).surviving_node_loss.nodes_needed == 4


def test_no_spare_is_bought_for_a_pod_that_is_tied_to_its_node(capacity):
    survival = capacity([node("a"), node("b"), pod("tied", "a", affinity=needs(HOST, "a"))]).surviving_node_loss
    assert (survival.nodes_needed, survival.tied_pods) == (1, 1)


def test_new_replicas_keep_their_rules(capacity):
    objects = [node("a"), node("b"), *deployment("web", "ab", 100, affinity=apart("web")), autoscaler("web", 7)]
    peak = capacity(objects).at_max_replicas
    assert (peak.nodes_needed, peak.unplaced_pods) == (7, 0)


def test_autoscalers_that_cannot_be_counted_are_named(capacity):
    scalers = [autoscaler("web", 5), autoscaler("web", 9, name="twin"), autoscaler("gone", 3)]
    objects = [node("a"), *deployment("web", "a", 1000), *deployment("api", "a", 0), autoscaler("api", 2**31 - 1)]
    report = capacity(objects + scalers)
    assert (report.autoscalers.added_pods, report.at_max_replicas.nodes_needed) == (8, 3)
    assert sorted(report.autoscalers.left_out) == ["default/api", "default/gone"] and "default/gone" in said(report)


def test_autoscalers_that_were_not_read_are_unknown(capacity):
    objects = [node("a"), pod("web", "a")]
    assert "HorizontalPodAutoscaler objects are unknown" in said(capacity(objects))
    none = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscalerList", "items": []}
    assert "There is no HorizontalPodAutoscaler" in said(capacity([*objects, none]))


def test_a_saved_snapshot_keeps_autoscalers(tmp_path):
    writer, out = SnapshotWriter(), io.BytesIO()
    for item in (node("a"), autoscaler("web", 9)):
        writer.add(item["kind"], writer.convert(item["kind"], item))
    writer.write(out)
    (tmp_path / "saved.json").write_bytes(out.getvalue())
    found = read_snapshot(str(tmp_path / "saved.json")).autoscalers["default", "web"]
    assert (found.target_kind, found.target_name, found.max_replicas) == ("Deployment", "web", 9)


def test_a_policy_is_planned_until_it_comes_to_rest_even_outside_its_window(capacity):
    never_now = {"pacing": {"windows": [{"schedule": "0 0 29 2 *", "duration": "1m"}]}, "prices": PRICES}
    objects = [*map(machine, "abcde"), *replicas("web", "abcd", 500)]
    reach = capacity(objects, packing(never_now, maxNodesPerCycle=1, minNodes=2)).policy
    assert (reach.nodes, reach.cycles, reach.already_empty, reach.at_rest) == (2, 2, 1, True)
    assert figures(reach.spend) == (5, 2, 60)
    assert [(each.remedy, len(each.nodes)) for each in reach.obstacles] == [("minNodes", 2)]


def test_what_stands_in_a_policys_way_is_named_for_each_node(capacity):
    objects = [
        *map(node, "abcd"),
        *replicas("db", "ab"),
        budget("db", 0, 2),
        *replicas("web", "c"),
        pod("x", "d", 2500),
    ]
    report = capacity(objects, packing())
    assert (report.merged.nodes_needed, report.policy.nodes, report.policy.removed_nodes) == (1, 3, ["c"])
    found = {each.code: each.nodes for each in report.policy.obstacles}
    assert found == {"DisruptionBudget": ["a", "b"], "NotChosen": ["d"]}


def test_a_policy_that_packs_nothing_reaches_nothing_and_still_comes_to_rest(capacity):
    rules = policy(PodLifeTime={"maxPodLifeTimeSeconds": 1})
    reach = capacity([node("a"), node("b"), *replicas("web", "ab", 3000)], rules).policy
    assert (reach.nodes, reach.at_rest, [each.code for each in reach.obstacles]) == (2, True, ["NoPacking"])


def test_a_policy_that_cannot_be_planned_still_gives_its_prices(capacity):
    evictor = {"priorityThreshold": {"name": "absent"}}
    rules = policy({"prices": PRICES}, DefaultEvictor=evictor, RemoveDuplicates={})
    report = capacity([machine("a"), pod("web", "a")], rules)
    assert (report.policy, report.spend.per_hour) == (None, 1) and "reach is unknown" in report.warnings[-1]
