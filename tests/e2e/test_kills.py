"""The descheduler is killed in each phase of a move."""

import pytest

from tests.cluster.kubelets import is_ready
from tests.cluster.statuses import condition
from tests.e2e.apps import Web, server
from tests.e2e.policies import gentle
from tests.e2e.release import PERIODIC
from tests.e2e.stage import OLD


def is_released(pod):
    return pod["metadata"]["ownerReferences"][0]["kind"] == "Deployment"


def is_starting(pod):
    return pod["spec"].get("nodeName") != OLD and pod["status"]["phase"] == "Running" and not is_ready(pod)


def is_in_its_grace(pod):
    return condition(pod, "Ready").get("reason") == "TrafficStopped"


@pytest.mark.parametrize(
    ("replicas", "phase"),
    [
        pytest.param(1, is_released, id="after-the-release"),
        pytest.param(1, is_starting, id="while-the-replacement-starts"),
        pytest.param(1, is_in_its_grace, id="in-the-grace-of-a-surge"),
        pytest.param(2, is_in_its_grace, id="in-the-grace-of-a-spare"),
    ],
)
def test_the_restarted_container_ends_the_move_and_no_request_is_lost(stage, release, replicas, phase):
    stage.deploy(Web("web", replicas, main=server(starts_in=5)))
    release.install(PERIODIC | {"deschedulerPolicy": gentle()})
    (ours,) = release.pods()
    before = stage.names("web")
    with stage.traffic() as traffic:
        stage.close(OLD)
        stage.await_pod("that phase", phase)
        release.kill(ours)
        assert set(before) <= set(stage.names("web")), "the kill came after the eviction"
        stage.await_gone_from(OLD)
    assert (traffic.failures, release.restarts()) == ([], 1)
    stage.assert_tidy()


def test_a_pod_serves_again_if_nobody_comes_back_after_a_kill_in_its_grace(stage):
    stage.deploy(Web("web", 2))
    before = stage.names("web")
    with stage.traffic() as traffic:
        stage.close(OLD)
        run = stage.start(gentle())
        stage.await_pod("its grace", is_in_its_grace)
        run.process.kill()
        stage.settle()
    assert (traffic.failures, stage.names("web")) == ([], before)
    stage.assert_tidy()
