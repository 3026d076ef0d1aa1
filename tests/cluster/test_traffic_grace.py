"""pacing.trafficGrace on a real API server, with its EndpointSlices and budgets, and under the chart's rights."""

from datetime import datetime

import pytest

from tests.cluster.charts import account_token, answer_to
from tests.cluster.kubelets import is_ready
from tests.cluster.plane import wait_for
from tests.cluster.proxy import refusal
from tests.specs import taints

pytest_plugins = ["tests.cluster.charts"]
GRACE = taints({"pacing": {"surge": "WhenNeeded", "trafficGrace": "2s"}})


@pytest.fixture
def apps(stage, endpoints):
    """An only replica whose budget needs it, and two replicas whose budget can spare one."""
    stage.nodes("old")
    stage.deployment("one")
    stage.deployment("two", 2)
    stage.rolled_out()
    stage.budget("one", available=1)
    stage.budget("two", 1)
    stage.nodes("new")
    stage.prove("new")
    endpoints.await_all()
    stage.taint("old")
    return stage.names("one") + stage.names("two")


def account(stage, release, policy):
    kubeconfig = stage.plane.kubeconfig(
        "account", {"token": account_token(stage, release({"deschedulerPolicy": policy}))}
    )
    probe = f"{stage.core}/pods/{stage.pods()[0]['metadata']['name']}/status?dryRun=All"
    change = {"metadata": {"labels": {"probe": "x"}}}
    wait_for("its admission policy", lambda: answer_to(stage.plane, kubeconfig, probe, change) == "refused")
    return kubeconfig


def last_write(stage, pod, subresource):
    of_pod = [entry for entry in stage.writes() if entry["objectRef"].get("name") == pod]
    entry = [each for each in of_pod if each["objectRef"].get("subresource") == subresource][-1]
    return datetime.fromisoformat(entry["requestReceivedTimestamp"])


def test_each_pod_is_unready_for_the_grace_and_no_service_is_left_without_an_endpoint(stage, endpoints, apps):
    run = stage.run(GRACE)
    assert sorted(run.evicted) == apps and all(row["stopsTraffic"] for row in run.report["evictions"])
    for pod in apps:
        assert (last_write(stage, pod, "eviction") - last_write(stage, pod, "status")).total_seconds() >= 2
    assert endpoints.gaps() == set()
    stage.assert_tidy()


def test_the_charts_account_may_stop_traffic(stage, release, apps):
    run = stage.run(GRACE, kubeconfig=account(stage, release, GRACE))
    assert [row["stopsTraffic"] for row in run.report["evictions"]] == [True] * 3


def test_where_the_stop_is_refused_pods_move_without_it_and_the_report_says_so(stage, apps, proxy):
    proxy.inject("PATCH .*/status", refusal(403))
    run = stage.run(GRACE, kubeconfig=proxy.kubeconfig)
    assert sorted(run.evicted) == apps and run.warnings.count("was evicted without pacing.trafficGrace") == 3


def test_the_account_may_change_that_one_condition_and_nothing_else(stage, release):
    stage.nodes("old")
    stage.app("web", ["old"])
    kubeconfig = account(stage, release, taints({"pacing": {"trafficGrace": "3s"}}))
    path = f"{stage.core}/pods/web-0/status"
    stage.kubelets.tick_seconds = 3600

    def ask(*, without="", more=(), **changes):
        present = stage.pods("web")[0]["status"]["conditions"]
        conditions = [each | changes.get(each["type"], {}) for each in present if each["type"] != without]
        return answer_to(stage.plane, kubeconfig, path, {"status": {"conditions": [*conditions, *more]}})

    stopped, resumed = {"status": "False", "reason": "TrafficStopped"}, {"status": "True", "reason": None}
    intended = {"reason": "TrafficStopIntendedAt1"}
    answers = [
        ask(Ready={"reason": "Other"}),
        ask(Ready=intended | {"lastTransitionTime": "2020-01-01T00:00:00Z"}),
        ask(Ready={"status": "False", "reason": "Other"}),
        ask(Ready=stopped, ContainersReady={"status": "False"}),
        ask(Ready=stopped, more=[{"type": "example.test/gate", "status": "True"}]),
        ask(without="Ready"),
        answer_to(stage.plane, kubeconfig, path, {"status": {"nominatedNodeName": "old"}}),
        answer_to(stage.plane, kubeconfig, path, {"status": {"phase": "Failed"}}),
    ]
    assert answers == ["refused"] * 8
    steps = (intended, resumed, intended, stopped, resumed)
    assert [ask(Ready=step) for step in steps] == ["allowed"] * 5 and is_ready(stage.pods("web")[0])
    unwell = [{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}]
    stage.plane.call("PATCH", path, {"status": {"conditions": unwell}})
    assert [ask(Ready=resumed), ask(Ready=resumed | intended)] == ["refused"] * 2
