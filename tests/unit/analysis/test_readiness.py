"""Which workloads and Services a plan and `advise` name, because their Ready proves too little."""

import io
import json

import msgspec
import pytest
from msgspec.structs import replace

from descheduler.analysis.advise.advice import advise
from descheduler.cli.proposal import propose
from descheduler.decoding.probes import mark_probes_unknown
from descheduler.execution.record import MoveResult, Outcome, Record
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy
from descheduler.report.advice import write_advice
from descheduler.report.html import plan_page
from descheduler.report.markdown import plan_markdown
from descheduler.report.readiness import caveat_lines
from descheduler.report.reporter import Reporter
from descheduler.report.terminal import Terminal
from descheduler.report.text import write_plan
from descheduler.simulation.cluster.pods import workload_of
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, budget, deployment, node, plan, pod, replicas
from tests.specs import IP_TARGETS, PROBE, READINESS_GATES, service_for, taints
from tests.unit.objects import snapshot_of

NODES = [node("a", 64_000, taints=["old"]), node("b", 64_000)]
SURGING = taints({"pacing": {"surge": "WhenNeeded"}})
NO_PROBE = {"NoReadinessProbe": ["default/Deployment/web"]}
NO_GATE = {"NoReadinessGate": ["default/Service/web"]}
WEB, ON_AWS = service_for("web"), service_for("web", annotations=IP_TARGETS, type="LoadBalancer")
NEG_STATUS = {"cloud.google.com/neg-status": '{"network_endpoint_groups":{"80":"k8s1-shop"}}'}
MESHED = [{"name": "app"}, {"name": "istio-proxy", **PROBE}]
FLOOR = budget("web", 0, 2) | {"spec": {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 2}}


def named(report):
    return {str(caveat.code): caveat.subjects for caveat in report.readiness}


def advised(*objects):
    return advise(snapshot_of(*NODES, *objects), propose, Schedulers(), NOW)


def table(report, write=write_plan):
    write(report, Terminal(out := io.StringIO()))
    return out.getvalue()


CASES = {
    "it surges": (deployment("web", "a"), NO_PROBE),
    "it surges for its budget": ([*deployment("web", "ab"), FLOOR], NO_PROBE),
    "a Service selects it": ([*deployment("web", "ab"), WEB], NO_PROBE),
    "only its mesh's proxy has a probe": (deployment("web", "a", containers=MESHED), NO_PROBE),
    "it has a probe": ([*deployment("web", "a", container=PROBE), WEB], {}),
    "it has a startup probe": (deployment("web", "a", container={"startupProbe": {}}), {}),
    "nothing waits for it": (deployment("web", "ab"), {}),
    "it cannot surge, and has no Service": (replicas("web", "a", owner="StatefulSet"), {}),
    "its Service ignores Ready": ([*deployment("web", "ab"), service_for("web", publishNotReadyAddresses=True)], {}),
    "the Service is in another namespace": ([*deployment("web", "ab"), service_for("web", namespace="other")], {}),
    "it is not serving": ([*deployment("web", "a", ready=False), ON_AWS], {}),
    "it runs to completion": ([*replicas("web", "ab", restartPolicy="Never"), ON_AWS], {}),
    "it has no gate": ([*deployment("web", "ab", container=PROBE), ON_AWS], NO_GATE),
    "it has neither": ([*deployment("web", "a"), ON_AWS], NO_PROBE | NO_GATE),
    "it has a gate": ([*deployment("web", "a", container=PROBE, readinessGates=READINESS_GATES), ON_AWS], {}),
    "its balancer sends to nodes": (
        [*deployment("web", "a", container=PROBE), service_for("web", type="LoadBalancer")],
        {},
    ),
    "the balancer is another's": (
        [*deployment("web", "a", container=PROBE), WEB, service_for("shop", annotations=IP_TARGETS)],
        {},
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_a_plan_and_advise_name_the_same(objects, expected):
    report = plan(SURGING, [*NODES, *objects])
    assert [row.pod for row in report.evictions] == ["web-0"]
    assert named(report) == named(advised(*objects)) == expected


def test_only_advise_names_what_does_not_move():
    objects = [*deployment("web", "b"), ON_AWS, *replicas("db", "b", owner="StatefulSet"), service_for("db")]
    assert named(plan(SURGING, [*NODES, *objects])) == {}
    assert named(advised(*objects)) == NO_GATE | {
        "NoReadinessProbe": ["default/Deployment/web", "default/StatefulSet/db"]
    }


@pytest.mark.parametrize("owner", ["DaemonSet", None])
def test_advise_leaves_out_pods_that_no_move_replaces(owner):
    assert named(advised(pod("web", "b", owner=owner), ON_AWS)) == {}


def test_advise_finds_the_one_replica_that_is_older_than_its_gate():
    gated = replicas("web", "bb", container=PROBE, readinessGates=READINESS_GATES)
    assert named(advised(*gated, pod("web-2", "b", app="web", container=PROBE), ON_AWS)) == NO_GATE


def test_a_plan_names_a_workload_whose_second_pod_waits_for_the_first():
    report = plan(SURGING, [*NODES, *deployment("web", "aab")])
    assert [row.wave for row in report.evictions] == [1, 2] and named(report) == NO_PROBE


def test_a_profile_in_dry_run_names_them_too():
    rules = SURGING | {"profiles": [SURGING["profiles"][0] | {"dryRun": True}]}
    report = plan(rules, [*NODES, *deployment("web", "a")])
    assert not report.evictions and named(report) == NO_PROBE


def test_a_live_run_names_what_it_evicted_although_that_is_not_ready_any_more():
    rules = parse_policy(json.dumps(SURGING)).policy
    snapshot = snapshot_of(*NODES, *deployment("dropped", "a"), *deployment("web", "ab"), WEB)
    planned = make_plan(snapshot, rules, Schedulers(), NOW)
    reporter, (_, move) = Reporter(planned, snapshot, rules, "test"), planned.evictions
    move.pod.terminating, move.pod.status = True, replace(move.pod.status, ready=False)
    facts = {"owner": None, "began": NOW, "evicted": True, "outcome": Outcome.AS_EXPECTED}
    result = MoveResult(planned=move, workload=workload_of(snapshot, move.pod), **facts)
    assert named(reporter.report(Record(results=[result]))) == NO_PROBE


def test_what_was_not_read_is_not_said_to_be_missing():
    rules, snapshot = parse_policy(json.dumps(SURGING)).policy, snapshot_of(*NODES, *deployment("web", "a"), ON_AWS)
    mark_probes_unknown(snapshot.pods)
    report = Reporter(make_plan(snapshot, rules, Schedulers(), NOW), snapshot, rules, "test").report()
    advice = advise(snapshot, propose, Schedulers(), NOW)
    assert named(report) == named(advice) == {"ProbesUnknown": ["default/Deployment/web"]}
    assert "of 1 workload are not known" in caveat_lines(report.readiness)[0]


@pytest.mark.parametrize("render", [table, plan_page, plan_markdown])
def test_every_format_says_what_follows_and_what_to_do(render):
    text = " ".join(render(plan(SURGING, [*NODES, *deployment("web", "a"), ON_AWS])).split())
    for words in ("What Ready does not prove", "1 workload has no readiness probe", "default/Deployment/web"):
        assert words in text
    for words in ("may lose requests", "Add a readinessProbe", "default/Service/web", "elbv2.k8s.aws/"):
        assert words in text
    assert "GKE" not in text
    assert "does not prove" not in render(plan(SURGING, [*NODES, *deployment("web", "a", container=PROBE)]))


def test_json_has_the_cloud():
    objects = [*deployment("web", "a", container=PROBE), service_for("web", annotations=NEG_STATUS)]
    report = plan(SURGING, [*NODES, *objects])
    assert msgspec.to_builtins(report)["readiness"] == [
        {"code": "NoReadinessGate", "count": 1, "subjects": ["default/Service/web"], "clouds": ["GKE"]}
    ]
    assert "restart the workload" in caveat_lines(report.readiness)[0]


def test_many_workloads_give_a_count_and_the_first_names():
    advice = advised(*(item for number in range(105) for item in deployment(f"w{number:03}", "b", 10)))
    (caveat,) = advice.readiness
    assert (caveat.count, len(caveat.subjects)) == (105, 100)
    text = " ".join(table(advice, write_advice).split())
    assert "105 workloads have no readiness probe: default/Deployment/w000," in text and "w003 and 101 more." in text


def test_the_advised_policy_stops_traffic_first_and_lets_a_replacement_settle():
    pacing = parse_policy(advised().policy, strict=True).policy.settings.pacing
    assert (pacing.traffic_grace, pacing.min_ready_seconds) == ("3s", 10)
