"""Which replacements count as failed, and which back-offs follow."""

import pytest

from descheduler.testing import deployment, node
from tests.specs import ballast
from tests.unit.execution.scenarios import outcomes, rules
from tests.unit.rig import Rig
from tests.unit.toy_cluster import CRASHES, HEALTHY, app_of

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
WEB = deployment("web", ["old"])


@pytest.mark.parametrize(
    "error", ["ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "Init:CrashLoopBackOff"]
)
@pytest.mark.parametrize("passes", [True, False])
def test_an_error_while_starting_counts_only_if_it_is_still_there_when_the_wait_ends(error, passes):
    rig = Rig([*NODES, *deployment("web", ["old", "new"])])
    rig.fate = lambda _: [(1, error), (8 if passes else 99, "Ready")]
    (log,) = rig.run(rules()).results
    assert (log.available, log.cause) == ((True, "") if passes else (False, error.removeprefix("Init:")))


def test_an_error_that_is_there_when_the_cycle_times_out_counts_too():
    rig = Rig([*NODES, *deployment("web", ["old", "new"])])
    rig.fate = lambda _: [(1, "ImagePullBackOff")]
    assert rig.run(rules(waveTimeout="2m", cycleTimeout="30s")).failures[0].endswith("ImagePullBackOff")


@pytest.mark.parametrize(("more", "cause"), [({}, "Completed"), ({"restartPolicy": "OnFailure"}, "")])
def test_succeeded_is_success_only_for_a_pod_that_runs_to_completion(more, cause):
    rig = Rig([*NODES, *deployment("web", ["old", "new"], **more)])
    fates = [HEALTHY, [(1, "Succeeded")]]
    rig.fate = lambda _: fates.pop()
    assert [log.cause for log in rig.run(rules()).results] == [cause]


def test_replacements_that_crash_together_are_one_back_off():
    rig, started = Rig([*NODES, *deployment("web", ["old"] * 40, 100)]), []
    rig.fate = lambda new: HEALTHY if started.append(new) or len(started) <= 10 else [(8, "CrashLoopBackOff")]
    assert len(rig.run(rules()).failures) > 4
    assert 500 < rig.store.backoff()["default/Deployment/web"] - rig.now <= 601


def test_once_a_node_is_convicted_the_workloads_that_failed_only_there_go_on():
    rig = Rig([*NODES, node("bad", 640000), *WEB, *deployment("api", ["old"])])
    rig.fate = lambda new: CRASHES if new["spec"]["nodeName"] == "bad" else HEALTHY
    rig.misplace = lambda new: "new" if rig.store.state.nodes else "bad"
    rules_with_direct = rules({"direct": True}, surge="WhenNeeded")
    assert set(outcomes(rig.run(rules_with_direct)).values()) == {"Failed"} and list(rig.store.state.nodes) == ["bad"]
    rig.pass_time(30)
    rig.run(rules_with_direct)
    assert {app_of(each): each["spec"]["nodeName"] for each in rig.pods.values()}.items() >= {
        ("web", "new"),
        ("api", "new"),
    }


def test_an_exception_in_the_last_check_is_an_error_and_no_change_of_the_pod(monkeypatch):
    monkeypatch.setattr("descheduler.execution.queue.recheck.assume_pending", lambda _: 1 / 0)
    record = (rig := Rig([*NODES, *WEB])).run(rules())
    assert ([str(skip.refusal.code) for skip in record.dropped], rig.evicted) == (["CheckFailed"], [])
    assert "ZeroDivisionError" in record.failures[0]
