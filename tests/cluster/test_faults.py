"""Faults between the program and a real API server. In doubt it must evict nothing, and say why."""

import gzip
import json
import sys
from itertools import pairwise

import pytest

from descheduler.testing import node
from tests.cluster.plane import make_certificate, wait_for
from tests.cluster.proxy import Proxy, answer, before, cut_short, hang_up, lose_the_answer, refusal, stall
from tests.specs import taints

WEB = ["web-0", "web-1", "web-2"]
EVICTION = "POST .*/eviction"
ONE = {"maxNoOfPodsToEvictTotal": 1}


@pytest.fixture
def single(stage):
    stage.nodes(node("old", taints=["old"]), "new")
    stage.app("web", ["old"])
    return stage


@pytest.mark.parametrize(
    ("listing", "fault"),
    [
        ("poddisruptionbudgets", refusal(403)),
        ("poddisruptionbudgets", refusal(404)),
        ("poddisruptionbudgets", refusal(500, Retry_After=0)),
        ("poddisruptionbudgets", answer(200, b"<html>Sign in</html>")),
        ("poddisruptionbudgets", answer(200, {"kind": "Status"})),
        ("poddisruptionbudgets", answer(200, b"")),
        ("pods", cut_short),
        ("nodes", refusal(410)),
        ("replicasets", hang_up),
    ],
)
def test_a_failed_list_never_yields_a_plan(single, proxy, listing, fault):
    proxy.inject(f"GET .*/{listing}\\?limit", fault)
    run = single.run(taints(), kubeconfig=proxy.kubeconfig, code=1)
    assert listing in run.log and not run.output and single.evictions() == []


def test_a_list_that_expires_between_pages_starts_again(drain, proxy):
    proxy.inject("continue=", refusal(410), times=1)
    proxy.inject("v1/pods\\?limit", lambda exchange: exchange.forward(exchange.path.replace("limit=1000", "limit=2")))
    assert drain.run(taints(), "--dry-run", kubeconfig=proxy.kubeconfig).evicted == WEB
    assert len(proxy.times_of("continue=")) == 2


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_large_clusters_list_that_is_cut_off_is_not_taken_for_whole(single, proxy, encoding):
    single.nodes(*(f"n{number}" for number in range(100)))

    def relay(exchange, end=None):
        reply, pack = exchange.upstream(), gzip.compress if encoding == "gzip" else bytes
        headers = {"Content-Type": reply.getheader("Content-Type"), "Content-Encoding": encoding}
        exchange.answer(200, pack(reply.read())[:end], headers)

    proxy.inject("pods\\?resourceVersion=0", relay, times=1)
    assert single.run(taints(), "--dry-run", kubeconfig=proxy.kubeconfig).evicted == ["web-0"]
    proxy.inject("pods\\?resourceVersion=0", lambda exchange: relay(exchange, -40))
    assert "cut off" in single.run(taints(), kubeconfig=proxy.kubeconfig, code=1).log


@pytest.mark.parametrize(("kind", "held"), [("poddisruptionbudgets", "StaleBudget"), ("v1/pods", "NoBetterNode")])
def test_one_odd_object_costs_only_the_decisions_it_touches(single, proxy, kind, held):
    def with_an_odd_one(exchange):
        body = json.load(exchange.upstream())
        body["items"].append(
            {
                "metadata": {"name": "odd", "namespace": single.namespace},
                "spec": {"nodeName": "new", "selector": 1, "priority": "x"},
            }
        )
        exchange.answer(200, body, {})

    proxy.inject(f"{kind}\\?limit", with_an_odd_one)
    run = single.run(taints(), kubeconfig=proxy.kubeconfig)
    assert run.held == {"web-0": held} and "/odd" in run.report["warnings"][0]


@pytest.mark.parametrize(
    ("fault", "result", "code", "requests"),
    [
        (refusal(429, cause="DisruptionBudget"), "BudgetSpent", 0, 1),
        (refusal(429, cause="DisruptionBudget", Retry_After=0), "BudgetStale", 0, 4),
        (answer(429, b"Too many requests", Retry_After=0), "Throttled", 1, 4),
        (answer(429, b"Too many requests", Retry_After=3600), "Throttled", 1, 1),
        (refusal(429, 'admission webhook "x" denied the request'), "WebhookDenied", 0, 1),
        (refusal(404, 'admission webhook "x" denied the request'), "WebhookDenied", 0, 1),
        (refusal(404, kind="pods"), "PodGone", 0, 1),
        (refusal(403, cause="NamespaceTerminating"), "NamespaceTerminating", 0, 1),
        (refusal(403, kind="poddisruptionbudget"), "BudgetBroken", 0, 1),
        (refusal(403, kind="pods"), "Forbidden", 1, 1),
        (refusal(422), "Rejected", 1, 1),
        (refusal(500, "failed calling webhook x"), "WebhookUnreachable", 1, 1),
        (refusal(504, Retry_After=10), "Uncertain", 1, 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_answer_is_told_apart_and_retries_are_bounded(single, proxy, fault, result, code, requests):
    proxy.inject(EVICTION, fault)
    run = single.run(taints({"evictionFailureEventNotification": True}), kubeconfig=proxy.kubeconfig, code=code)
    assert run.evicted == [] and run.report["skipped"][0]["detail"].startswith(result)
    assert len(proxy.times_of(EVICTION)) == requests
    assert [event["reason"] for event in single.events()] == ["EvictionFailed"]


def test_retry_after_is_respected(single, proxy):
    proxy.inject(EVICTION, answer(429, b"Too many requests", Retry_After=1), times=2)
    assert single.run(taints(), kubeconfig=proxy.kubeconfig).evicted == ["web-0"]
    assert [later - earlier >= 1 for earlier, later in pairwise(proxy.times_of(EVICTION))] == [True, True]


@pytest.mark.parametrize(
    ("result", "status"),
    [("SeveralBudgets", 500), ("BudgetSpent", 429), ("PodReplaced", 409), ("NamespaceTerminating", 403)],
)
def test_the_real_servers_refusals_when_things_change_at_the_last_moment(single, proxy, result, status):
    def recreate():
        old = single.plane.call("DELETE", f"{single.core}/pods/web-0", {"gracePeriodSeconds": 0})
        single.plane.call("POST", f"{single.core}/pods", {"metadata": {"name": "web-0"}, "spec": old["spec"]})

    change = {
        "SeveralBudgets": lambda: [single.budget("web", 1, name) for name in "ab"],
        "BudgetSpent": lambda: single.budget("web", 0),
        "PodReplaced": recreate,
        "NamespaceTerminating": lambda: wait_for(
            "admission to see it",
            lambda: (
                single.plane.call("DELETE", single.core, may_fail=True)
                and single.plane.call(
                    "POST", f"{single.core}/configmaps", {"metadata": {"generateName": "x"}}, may_fail=True
                ).get("code")
                == 403
            ),
        ),
    }
    proxy.inject(EVICTION, before(change[result]), times=1)
    run = single.run(taints(), kubeconfig=proxy.kubeconfig)
    assert run.report["skipped"][0]["detail"].startswith(result) and single.evictions() == [("web-0", status)]
    assert "web-0" in [item["metadata"]["name"] for item in single.pods()]


@pytest.mark.parametrize(
    ("fault", "evicted", "code"), [(lose_the_answer, ["web-0"], 0), (hang_up, [], 1), (stall, [], 1)]
)
def test_an_unanswered_eviction_is_looked_up_not_sent_again(drain, proxy, fault, evicted, code):
    proxy.inject(EVICTION, fault, times=1)
    assert drain.run(taints(ONE if evicted else None), kubeconfig=proxy.kubeconfig, code=code).evicted == evicted
    assert len(proxy.times_of(EVICTION)) == 1


def test_the_api_server_restarts_in_mid_cycle(drain):
    run = drain.start(taints())
    wait_for("the first landing", lambda: '"Replacement"' in run.log)
    drain.plane.restart_api_server()
    assert run.code in (0, 1)
    drain.settle()
    drain.run(taints())
    assert sorted(drain.evictions()) == [(name, 201) for name in WEB] and drain.fewest_ready("web") == 2


def test_an_expired_watch_is_mended_by_a_new_list(drain, proxy):
    proxy.inject("pods\\?watch", answer(200, {"type": "ERROR", "object": {"kind": "Status", "code": 410}}), times=1)
    assert drain.run(taints(), kubeconfig=proxy.kubeconfig).evicted == WEB
    assert len(proxy.times_of("v1/pods\\?limit")) == 2 and drain.fewest_ready("web") == 2


def test_a_cycle_that_cannot_watch_evicts_nothing_and_ends(single, proxy):
    proxy.inject("nodes\\?watch", stall)
    run = single.run(taints({"pacing": {"cycleTimeout": "2s"}}), kubeconfig=proxy.kubeconfig)
    assert run.held == {"web-0": "Deferred"} and single.evictions() == []


@pytest.mark.parametrize("change", ["cordon", "delete"])
def test_the_destination_goes_away_between_waves(stage, proxy, change):
    def remove_it():
        stage.plane.call(
            *("DELETE", "/api/v1/nodes/new")
            if change == "delete"
            else ("PATCH", "/api/v1/nodes/new", {"spec": {"unschedulable": True}})
        )

    stage.nodes(node("old", taints=["old"]), "new", node("tiny", 100))
    stage.app("web", ["old"] * 3)
    proxy.inject(
        "POST .*/events",
        before(lambda: (wait_for("the landing", lambda: "new" in stage.placement("web")), remove_it())),
        times=1,
    )
    run = stage.run(taints(), kubeconfig=proxy.kubeconfig)
    assert (run.evicted, run.held) == (["web-0"], {"web-1": "NoFit", "web-2": "NoFit"})


def test_an_upgrade_that_drains_at_the_same_time_uses_up_the_pacing(drain, proxy):
    def someone_else_evicts():
        drain.kubelets.never_start.add("web")
        drain.plane.call(
            "POST",
            f"{drain.core}/pods/web-2/eviction",
            {"metadata": {"name": "web-2"}, "apiVersion": "policy/v1", "kind": "Eviction"},
        )

    proxy.inject("pods\\?watch", before(someone_else_evicts), times=1)
    run = drain.run(taints(), kubeconfig=proxy.kubeconfig)
    assert (run.evicted, run.held["web-0"], drain.fewest_ready("web")) == ([], "Pacing", 2)


def test_two_overlapping_runs_keep_the_budget_and_the_limit(drain, proxy):
    drain.budget("web", 1)
    proxy.inject(
        "pods\\?watch",
        before(lambda: wait_for("both to have planned", lambda: len(proxy.times_of("pods\\?watch")) >= 2)),
    )
    rules = taints({"maxNoOfPodsToEvictTotal": 2})
    runs = [drain.start(rules, kubeconfig=proxy.kubeconfig), drain.start(None, kubeconfig=proxy.kubeconfig)]
    assert [run.code for run in runs] == [0, 0]
    assert {name for name, code in drain.evictions() if code == 201} == {"web-0", "web-1"} and drain.fewest_ready(
        "web"
    ) == 2


@pytest.mark.parametrize("step", ["selfsubjectaccessreviews", "pods\\?limit", "pods\\?watch"])
def test_sigterm_before_the_first_eviction_ends_the_run_at_once(single, proxy, step):
    proxy.inject(step, stall)
    run = single.start(taints(), kubeconfig=proxy.kubeconfig)
    wait_for("that step", lambda: proxy.times_of(step))
    run.process.terminate()
    assert (run.process.wait(10), single.evictions()) == (0, [])


def test_a_rotated_token_is_picked_up_in_mid_cycle(drain, proxy):
    token = drain.folder / "token"
    token.write_text(drain.plane.tokens["admin"])

    def first_token_expires(exchange):
        if drain.plane.tokens["admin"] not in exchange.headers["Authorization"]:
            return exchange.forward()
        token.write_text(drain.plane.tokens["descheduler"])
        return refusal(401)(exchange)

    proxy.inject(EVICTION, first_token_expires, skip=1)
    assert (
        drain.run(
            taints(), kubeconfig=drain.plane.kubeconfig("rotating", {"tokenFile": str(token)}, server=proxy.url)
        ).evicted
        == WEB
    )


@pytest.mark.parametrize("works", [True, False])
def test_an_exec_plugin_that_fails_sends_nothing_and_leaks_nothing(single, proxy, works):
    token = single.plane.tokens["descheduler"]
    answer = json.dumps({"status": {"token": token}})
    script = f"import sys; print({answer!r}); print({token!r}, file=sys.stderr); sys.exit({int(not works)})"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    run = single.run(
        taints(), kubeconfig=single.plane.kubeconfig("exec", {"exec": plugin}, server=proxy.url), code=int(not works)
    )
    assert token not in run.log + run.output and bool(proxy.requests) == works == bool(single.evictions())


def test_the_token_reaches_no_log_event_or_redirect(single, proxy):
    token = single.plane.tokens["descheduler"]
    proxy.inject(EVICTION, refusal(400, f"bad request with Authorization: Bearer {token}"))
    run = single.run(taints({"evictionFailureEventNotification": True}), "-v=10", kubeconfig=proxy.kubeconfig, code=1)
    assert "[redacted]" in run.log and token not in run.log + run.output + json.dumps(single.events())
    with Proxy(single.plane) as elsewhere:
        proxy.inject("GET", answer(307, b"", Location=f"{elsewhere.url}/api/v1/nodes"))
        single.run(taints(), kubeconfig=proxy.kubeconfig, code=1)
        assert elsewhere.requests == []


def test_tls_is_verified_unless_the_kubeconfig_says_otherwise(single):
    user = {"token": single.plane.tokens["descheduler"]}
    wrong = {"certificate-authority-data": None, "certificate-authority": str(make_certificate(single.folder))}
    assert "not trusted" in single.run(taints(), kubeconfig=single.plane.kubeconfig("wrong", user, **wrong), code=1).log
    lax = single.plane.kubeconfig("lax", user, **{"certificate-authority-data": None, "insecure-skip-tls-verify": True})
    assert single.run(taints(), kubeconfig=lax).evicted == ["web-0"]


def test_impersonation_is_honoured(single):
    limited = single.plane.kubeconfig("as", {"token": single.plane.tokens["descheduler"], "as": "nobody"})
    assert "lack of permission to list nodes" in single.run(taints(), kubeconfig=limited, code=1).log


def test_outside_the_window_nothing_is_sent(single):
    run = single.run(taints({"pacing": {"windows": [{"schedule": "0 0 29 2 *", "duration": "1s"}]}}))
    assert run.held == {"web-0": "OutsideWindow"} and "-02-29T00:00:00Z" in run.log and single.evictions() == []


def test_an_eviction_in_the_background_is_not_asked_for_again_and_counts_against_the_limit(stage, proxy):
    marks = {f"descheduler.alpha.kubernetes.io/{name}": "" for name in ("request-evict-only", "eviction-in-progress")}
    stage.nodes(node("old", taints=["old"]), "new")
    stage.app("vm", ["old"], annotations={"descheduler.alpha.kubernetes.io/request-evict-only": ""})
    stage.app("web", ["old"])
    proxy.inject(
        "vm-0/eviction", refusal(429, 'admission webhook "x" denied the request: Eviction triggered evacuation of VMI')
    )
    gate = "--feature-gates=EvictionsInBackground=true"
    assert stage.run(taints(ONE), gate, kubeconfig=proxy.kubeconfig).report["evictions"][0]["outcome"] == "InBackground"
    stage.plane.call("PATCH", f"{stage.core}/pods/vm-0", {"metadata": {"annotations": marks}})
    assert stage.run(taints(ONE), gate, kubeconfig=proxy.kubeconfig).held == {
        "vm-0": "AlreadyEvicted",
        "web-0": "TotalLimit",
    }
