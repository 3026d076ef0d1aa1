"""Each kind of move under traffic, made by the image as the chart installs it."""

import pytest

from tests.cluster.plane import wait_for
from tests.e2e.apps import Web
from tests.e2e.policies import gentle
from tests.e2e.release import PERIODIC
from tests.e2e.stage import OLD

DIRECT = gentle({"placement": {"direct": True}})


def empty_the_old_node(stage):
    with stage.traffic() as traffic:
        stage.close(OLD)
        stage.await_gone_from(OLD)
    assert traffic.failures == []
    stage.assert_tidy()


def nominations(versions):
    """Of the pods that the webhook has gated."""
    gated = [pod for pod in versions if "schedulingGates" in pod["spec"] and "nominatedNodeName" in pod["status"]]
    return {pod["metadata"]["name"]: pod["status"]["nominatedNodeName"] for pod in gated}


@pytest.mark.parametrize(
    ("apps", "surge"),
    [
        pytest.param([Web("only"), Web("guarded", budget={"minAvailable": 1})], True, id="surge"),
        pytest.param([Web("pair", 2), Web("trio", 3, budget={"maxUnavailable": 1})], False, id="spare"),
        pytest.param([Web("set", 2, kind="StatefulSet")], False, id="spare-of-a-stateful-set"),
    ],
)
def test_the_default_policy_loses_no_request(stage, release, apps, surge):
    stage.deploy(*apps)
    release.install(PERIODIC)
    empty_the_old_node(stage)
    moves = release.await_moves(sum(app.replicas for app in apps))
    assert {(move.surge, move.downtime_seconds, move.cause) for move in moves} == {(surge, 0, "")}


def test_a_surge_loses_no_request_to_a_service_that_selects_on_the_hash(stage, release):
    stage.deploy(Web("web"))
    (pod,) = stage.pods()
    stage.plane.call("PATCH", f"{stage.core}/services/web", {"spec": {"selector": pod["metadata"]["labels"]}})
    release.install(PERIODIC)
    empty_the_old_node(stage)
    assert [move.surge for move in release.await_moves(1)] == [True]


def test_a_plain_drain_does_lose_requests(stage):
    """Otherwise the other tests might pass because they cannot see a loss."""
    stage.deploy(Web("only"))
    with stage.traffic() as traffic:
        stage.close()
        stage.plane.run("kubectl", "drain", OLD)
        stage.await_gone_from(OLD)
    assert traffic.failures


def test_directed_moves_with_two_replicas_behind_the_webhooks_service(stage, release):
    """The Service sends about half of the calls to the replica that does not lead."""
    stage.deploy(*(Web(f"only{number}") for number in range(4)), Web("pair", 2), Web("set", 2, kind="StatefulSet"))
    release.install(PERIODIC | {"replicas": 2, "leaderElection": {"enabled": True}, "deschedulerPolicy": DIRECT})
    with stage.versions() as versions:
        empty_the_old_node(stage)
    assert nominations(versions) == {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in stage.pods()}
    assert (len(release.pods()), release.restarts()) == (2, 0)


@pytest.mark.parametrize("policy", [{}, DIRECT], ids=["default", "directed"])
def test_the_cron_job(stage, release, policy):
    stage.deploy(Web("only"), Web("pair", 2))
    with stage.traffic() as traffic, stage.versions() as versions:
        stage.close(OLD)
        release.install({"schedule": "* * * * *", "deschedulerPolicy": policy})
        stage.await_gone_from(OLD)
    assert (traffic.failures, len(nominations(versions))) == ([], 3 if policy else 0)
    wait_for("its runs to end", lambda: all(pod["status"]["phase"] == "Succeeded" for pod in release.pods()), 90)
    assert (len(release.await_moves(3)), release.restarts()) == (3, 0)
    stage.assert_tidy()
