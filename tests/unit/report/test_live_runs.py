"""The report of a live run, held against the toy cluster's own account of what happened."""

import io
import json
import random
from collections import Counter

import msgspec
import pytest

from descheduler.decoding.builder import put_in_order
from descheduler.execution import commands, events
from descheduler.report.html import plan_page
from descheduler.report.markdown import plan_markdown
from descheduler.report.reporter import Reporter
from descheduler.report.terminal import Terminal
from descheduler.report.text import write_plan
from descheduler.testing import deployment, node, plan, pod, policy
from tests.specs import CONSOLIDATE, STEER, ballast, taints
from tests.unit.rig import Rig
from tests.unit.toy_cluster import is_live

DIRECT = {"placement": {"direct": True}}
GPU = "example.com/gpu"


def live_report(rig, rules, *, meanwhile=lambda: None):
    """`meanwhile` changes the cluster between the first plan and its first move."""
    rig.start(rules, stays_awake=False)
    snapshot = put_in_order(rig.cache.copy())
    batch = rig.submit(while_planning=lambda: (meanwhile(), rig.pass_time(0.1)))
    reporter = Reporter(rig.plan, snapshot, batch.config.policy, "toy")
    rig.step_until(lambda: rig.executor.ended)
    return reporter.report(batch.record), batch.record


def table(report):
    write_plan(report, Terminal(out := io.StringIO()))
    return " ".join(out.getvalue().split())


def cpu_percent(rig):
    """On nodes of four cores, without the pods that a test put in the way."""
    used = Counter()
    for name, each in rig.pods.items():
        if is_live(each) and name != "squatter" and each["spec"].get("nodeName"):
            used[each["spec"]["nodeName"]] += int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1])
    return {name: pytest.approx(cpu / 40, abs=0.06) for name, cpu in used.items()}


def reported_percent(report):
    return {row.name: row.after.cpu for row in report.nodes if row.after.cpu}


def diverted():
    """The plan names b, which then fills up, so that c is the only place left."""
    rig = Rig([node("a", taints=["old"]), node("b"), node("c"), ballast("c", 1000), *deployment("web", "a", 1000)])
    rig.misplace = lambda _: "c"  # the toy scheduler counts pods, and knows nothing of room
    report, record = live_report(rig, taints(), meanwhile=lambda: rig.add(pod("squatter", "b", 3900, owner=None)))
    return rig, report, record


def test_a_landing_that_the_first_plan_did_not_name_is_not_shown_as_expected():
    rig, report, record = diverted()
    (row,) = json.loads(msgspec.json.encode(report))["evictions"]
    assert list(rig.live("web").values()) == ["c"]
    assert (row["plannedBy"], row["plannedNodes"], row["expectedNodes"]) == ("FirstPlan", ["b"], ["c"])
    assert (row["actualNode"], row["outcome"]) == ("c", "Replanned")
    assert record.results[0].outcome == "AsExpected"  # the metrics go on measuring the forecast
    assert [(each.after.cpu, each.planned.cpu) for each in report.nodes] == [(0, 0), (0, 25), (50, 25)]


@pytest.mark.parametrize("render", [table, plan_page, plan_markdown])
def test_every_format_says_where_the_run_left_its_plan_and_what_really_moved(render):
    text = render(diverted()[1]).replace("&#8594;", "->").replace("\N{RIGHTWARDS ARROW}", "->")
    assert "The run left its first plan of 1 eviction: 1 replacement landed on a node that it had not named." in text
    assert "first plan" in text and "c (Replanned)" in text and "AsExpected" not in text
    assert "25% -> 50%" in text and "0% -> 25%" not in text


def test_a_node_that_joined_during_the_run_and_got_a_pod_is_named_as_missing_from_the_usage():
    rig = Rig([node("a", taints=["old"]), node("b"), *deployment("web", "a")])
    rig.misplace = lambda _: "c"
    report, _ = live_report(rig, taints(), meanwhile=lambda: rig.add_node(node("c")))
    assert list(rig.live("web").values()) == ["c"]
    assert "pods landed on c, which joined during the run and is not in the usage table" in report.warnings


def test_a_run_that_keeps_to_its_plan_says_nothing_of_leaving_it():
    rig = Rig([node("a", taints=["old"]), node("b"), *deployment("web", "a")])
    report, _ = live_report(rig, taints())
    assert [row.outcome for row in report.evictions] == ["AsExpected"] and "left its first plan" not in table(report)


@pytest.mark.parametrize("render", [table, plan_page, plan_markdown])
def test_an_eviction_that_was_dropped_and_the_one_that_a_later_plan_added_are_both_named(render):
    objects = [node("a", taints=["old"]), node("b"), *deployment("first", "a", 3000), *deployment("second", "a", 900)]
    rules, rig = taints({"maxNoOfPodsToEvictTotal": 1}), Rig(objects)
    assert [row.pod for row in plan(rules, objects).evictions] == ["first-0"]
    report, _ = live_report(rig, rules, meanwhile=lambda: rig.add(pod("squatter", "b", 2000, owner=None)))
    assert rig.evicted == ["second-0"] and reported_percent(report) == cpu_percent(rig)
    assert [(row.pod, row.planned_by, row.outcome) for row in report.evictions] == [
        ("second-0", "LaterPlan", "Replanned")
    ]
    assert [(row.pod, row.cause.partition(":")[0]) for row in report.abandoned] == [("first-0", "NoFit")]
    text = render(report)
    assert "1 eviction did not happen; a later plan added 1 eviction" in text
    assert "(added later)" in text and "In the first plan, but not evicted" in text


def packing():
    quiet = [each for name in ("q1", "q2") for each in (node(name), *deployment(f"app{name}", [name], 200))]
    return Rig([node("full"), ballast("full", 2000), node("spare"), *quiet])


@pytest.mark.parametrize("render", [table, plan_page, plan_markdown])
def test_it_names_the_nodes_that_were_really_tainted(render):
    report, _ = live_report(rig := packing(), policy(STEER, ConsolidateNodes=CONSOLIDATE))
    tainted = sorted({taint.node for taint in rig.sent(commands.Taint)})
    assert report.steered_nodes == tainted and "spare" in tainted
    assert all("spare" in row.steer_from for row in report.evictions)
    held = {hold.node for hold in rig.sent(commands.KeepTainted)}
    assert {group.node for group in report.groups if group.taint_held_for} == held == {"q1", "q2"}
    assert f"{len(tainted)} nodes had a PreferNoSchedule taint while pods moved: {', '.join(tainted)}" in render(report)


def test_a_node_that_was_not_emptied_is_not_said_to_stay_tainted():
    rig = packing()
    report, _ = live_report(
        rig, policy(DIRECT, ConsolidateNodes=CONSOLIDATE), meanwhile=lambda: rig.add(pod("squatter", "q1", owner=None))
    )
    assert [hold.node for hold in rig.sent(commands.KeepTainted)] == ["q2"]
    assert {group.node: bool(group.taint_held_for) for group in report.groups} == {"q1": False, "q2": True}


def test_a_hold_that_the_api_server_refuses_is_not_reported_as_made():
    rig = packing()
    rig.before = lambda write: (
        isinstance(write, commands.KeepTainted) and rig.tell(events.NodeWritten(write, "forbidden"))
    )
    report, _ = live_report(rig, policy(DIRECT, ConsolidateNodes=CONSOLIDATE))
    assert [(group.result, group.taint_held_for) for group in report.groups] == [("Emptied", 0)] * 2


def test_extended_resources_follow_the_real_landing():
    gpu = {"container": {"resources": {"requests": {"cpu": "500m", GPU: "1"}}}}
    nodes = [node(name, allocatable={GPU: "2"}, taints=["old"] * (name == "a")) for name in "abc"]
    rig = Rig([*nodes, ballast("c", 1000), *deployment("train", "a", **gpu)])
    rig.misplace = lambda _: "c"
    report, _ = live_report(rig, taints())
    assert [each.extended[0].after.requested for each in report.nodes] == [0, 0, 1]


@pytest.mark.parametrize("seed", range(8))
def test_with_any_landings_the_usage_is_the_clusters_and_expected_means_the_dry_run(seed):
    rng, good = random.Random(seed), "bcde"
    apps = [each for n in range(5) for each in deployment(f"app{n}", ["a", rng.choice(good)], rng.choice([100, 300]))]
    objects = [node("a", taints=["old"]), *map(node, good), *apps]
    rules, rig = taints({"pacing": {"surge": rng.choice(["Never", "Always"])}}), Rig(objects)
    rig.misplace = lambda _: rng.choice(good)
    report, _ = live_report(rig, rules)
    named = {row.pod: row.expected_nodes for row in plan(rules, objects).evictions}
    assert len(report.evictions) == 5 and reported_percent(report) == cpu_percent(rig)
    for row in report.evictions:
        assert row.planned_nodes == named[row.pod]
        assert row.outcome != "AsExpected" or row.actual_node in named[row.pod]
