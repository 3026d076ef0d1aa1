"""What plans and diffs say, in each format."""

import io
import json
import re

import msgspec
import pytest
from markdown_it import MarkdownIt

from descheduler.execution.record import Failure, MoveResult, Outcome, Record
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy
from descheduler.report.html import plan_page
from descheduler.report.markdown import plan_markdown
from descheduler.report.reporter import Reporter
from descheduler.report.terminal import Terminal
from descheduler.report.text import write_plan
from descheduler.simulation.cluster.pods import workload_of
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, _snapshot, budget, node, plan, pod, policy, replicas
from tests.specs import CONSOLIDATE, STEER, taints

OLD_AND_NEW = [node("a", taints=["old"]), node("b")]


def table(report):
    write_plan(report, Terminal(out := io.StringIO()))
    return out.getvalue()


@pytest.mark.parametrize("render", [table, plan_page, plan_markdown])
def test_every_format_counts_downtime_first_marks_it_and_says_why_there_is_no_surge(render):
    rules = taints({"pacing": {"surge": "WhenNeeded"}, "placement": {"direct": True}})
    report = plan(rules, [*OLD_AND_NEW, pod("db", "a", owner="StatefulSet"), *replicas("web", "ab")])
    assert {row.pod: (row.surge, row.downtime) for row in report.evictions} == {
        "db": (False, True),
        "web-0": (False, False),
    }
    text = render(report).replace("\n", " ") if render is plan_page else render(report)
    rows = re.split("<tr|\n", text.lower())
    assert "Plan: 2 evictions in 1 wave, 1 with downtime; 0 held back." in text
    assert re.search("direct.*downtime.*no surge: .*statefulset", next(row for row in rows if "default/db" in row))
    assert "downtime" not in next(row for row in rows if "default/web-0" in row).partition("</tr>")[0]


def test_held_pods_are_grouped_with_what_can_be_acted_on_first():
    objects = [
        *OLD_AND_NEW,
        *replicas("agent", "aaa", 10, owner="DaemonSet"),
        *replicas("huge", "aa", 10, nodeSelector={"kubernetes.io/hostname": "gone"}, ready=False, age=1),
        *replicas("pay", "aa", 10),
        budget("pay", 0, 2),
    ]
    report = plan(taints(), objects)
    assert [(row.workload, row.code, row.pods) for row in report.held_back] == [
        ("ReplicaSet/pay", "DisruptionBudget", 2),
        ("DaemonSet/agent", "Protected", 3),
        ("ReplicaSet/huge", "Starting", 2),
    ]
    assert table(report).count("default/ReplicaSet/pay") == 1 and report.cut == {}


def test_a_large_plan_keeps_every_eviction_and_says_what_it_cut():
    nodes = [node("a", 10**6, taints=["old"]), *(node(f"n{i}", 10**6) for i in range(99))]
    movers = [pod(f"app{i}", "a", 0) for i in range(150)]
    report = plan(taints(), [*nodes, *movers, *(pod(f"bare{i}", "a", 0, owner=None) for i in range(2100))])
    assert (len(report.evictions), report.held_pods) == (150, 2100)
    assert (len(report.skipped), len(report.held_back)) == (2000, 1000)
    cut_names = sum(row.expected_nodes_cut or 0 for row in report.evictions)
    assert report.cut == {"skipped": 100, "heldBack": 1100, "expectedNodes": cut_names}
    assert max(len(row.expected_nodes) for row in report.evictions) == 3
    assert len(plan_markdown(report)) < 65_536 and "and 2,090 more rows" in table(report)


def test_emptied_nodes_are_priced():
    prices = {"prices": {"label": "size", "perHour": {"s": 0.1}}}
    objects = [*(node(name, labels={"size": "s"}) for name in "ab"), pod("one", "a"), pod("two", "b", 2000)]
    report = plan(policy(STEER | prices, ConsolidateNodes=CONSOLIDATE), objects)
    assert (report.saving.per_hour, "saves 0.100 an hour" in table(report)) == (0.1, True)
    assert "saving" not in msgspec.to_builtins(plan(policy(STEER, ConsolidateNodes=CONSOLIDATE), objects))


@pytest.mark.parametrize(
    "name",
    [
        "<img src=x onerror=alert(1)>",
        "a|b\\|c",
        "[x](http://example.test) ![y](z) www.example.test",
        "**bold** _it_ ~~gone~~ `code` &amp; $x$",
        "`@team` \\@team #12 :smile:",
    ],
)
def test_in_markdown_a_name_stays_text(name):
    text = plan_markdown(plan(taints(), [*OLD_AND_NEW, pod(name, "a")]))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    cells = [tokens[at + 1].children for at, token in enumerate(tokens) if token.type == "td_open"]
    assert {part.type for cell in cells for part in cell} <= {"text", "code_inline"}
    assert ["".join(part.content for part in cell) for cell in cells[1:4]] == [f"default/{name}", "a", "b"]
    assert not any(re.search(r"[@#]|://|www\.|:smile:", part.content) for part in cells[1] if part.type == "text")


def test_diff_lists_what_is_added_removed_and_changed(cli, saved):
    objects = [*OLD_AND_NEW, *replicas("web", "ab"), pod("only", "a"), pod("ancient", "b", age=9 * 86400)]
    old = saved(taints(), "old.json")
    top = {"pacing": {"allowDowntime": False}, "placement": {"direct": True}}
    lifetime = {"maxPodLifeTimeSeconds": 60, "labelSelector": {"matchLabels": {"app": "crashing"}}}
    new = saved(policy(top, RemovePodsViolatingNodeTaints={}, PodLifeTime=lifetime), "new.json")
    cluster = f"--snapshot={saved([*objects, pod('crashing', 'b', ready=False)])}"
    found = json.loads(cli("diff", old, new, cluster, "-o", "json").stdout)
    assert [row["pod"] for row in found["added"]] == ["crashing"]
    assert [(row["pod"], row["downtime"], row["code"]) for row in found["removed"]] == [("only", True, "Downtime")]
    assert [(pair["old"]["direct"], pair["new"]["direct"]) for pair in found["changed"]] == [(False, True)]
    page = cli("diff", old, cluster, new, "-o", "markdown").stdout
    assert page.startswith("### 1 added, 1 removed, 1 changed.") and "| default/only | a | b | DOWNTIME |" in page
    assert cli("diff", old, old, cluster).stdout.startswith("No change: both policies plan the same 2 evictions.")


@pytest.mark.parametrize("render", [table, plan_page, plan_markdown])
def test_a_live_run_names_failures_in_the_words_of_kubernetes(render):
    rules = parse_policy(json.dumps(taints())).policy
    snapshot = _snapshot([*OLD_AND_NEW, pod("db", "a"), pod("web", "a")])
    planned = make_plan(snapshot, rules, Schedulers(), NOW)
    database, web = planned.evictions

    def result(eviction, failure, **more):
        workload = workload_of(snapshot, eviction.pod)
        return MoveResult(
            planned=eviction, workload=workload, owner=None, began=NOW, outcome=Outcome.FAILED, failure=failure, **more
        )

    crashed = result(database, Failure("CrashLoopBackOff", "back-off 10s"), evicted=True, downtime_seconds=42)
    undone = result(msgspec.structs.replace(web, surge=True, downtime=False), Failure("ErrImagePull", "not found"))
    text = render(Reporter(planned, snapshot, rules, "test").report(Record(results=[crashed, undone])))
    assert "Evicted 1 pod, 1 with downtime; 2 replacements failed; 1 surge undone; 0 held back." in text
    assert "Failed: CrashLoopBackOff: back-off 10s. Down for 42s" in text
    assert text.index("Surges that evicted nothing") < text.index("Failed: ErrImagePull: not found")

    undone.failure, undone.outcome, undone.remark = None, Outcome.UNDONE, "the old pod was deleted by someone else"
    text = render(Reporter(planned, snapshot, rules, "test").report(Record(results=[undone])))
    assert "deleted by someone else" in " ".join(text.split()) and "old pods keep running" not in text
