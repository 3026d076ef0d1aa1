"""Scheduling gates that stay, and nominations that do not take."""

from descheduler.execution import commands
from descheduler.testing import deployment, node, policy
from tests.specs import ballast
from tests.unit.execution.scenarios import DIRECTING, outcomes
from tests.unit.rig import Rig
from tests.unit.toy_api import DENIAL, SERVER_ERROR

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
IDLE = policy({"pacing": {"waveTimeout": "10s"}}, RemovePodsViolatingInterPodAntiAffinity={})


def test_no_pod_is_gated_if_a_dry_run_shows_that_the_gate_would_stay():
    rig = Rig([*NODES, *deployment("web", ["old"] * 2)])
    rig.api.fault = lambda verb, *_: DENIAL if "patch" in verb else None
    record = rig.run(DIRECTING)
    assert (rig.evicted, rig.sent(commands.Expect)) == (["web-0", "web-1"], [])
    assert "a gate could not be lifted" in record.warnings[0]


def test_a_pod_whose_gate_is_refused_for_good_makes_way_for_one_without():
    rig = Rig([*NODES, *deployment("web", ["old", "new"])])
    rig.api.fault = lambda verb, *_: DENIAL if verb == "patch" else None
    record = rig.run(DIRECTING)
    assert (outcomes(record), rig.ready("web"), rig.litter()) == ({"web-0": "AsExpected"}, 2, [])


def test_a_gate_that_stays_fails_the_run_and_no_more_pods_are_gated():
    rig = Rig([*NODES, *(item for app in "abc" for item in deployment(app, ["old", "new"]))])
    rig.api.fault = lambda verb, *_: SERVER_ERROR if verb == "patch" else None
    record = rig.run(DIRECTING)
    assert len(rig.sent(commands.Expect)) <= 2 and any("keeps our scheduling gate" in each for each in record.failures)
    assert "keeps our scheduling gate" in rig.run(IDLE).failures[0]


def test_a_pod_behind_another_gate_is_not_nominated_and_its_wait_is_a_failure():
    rig = Rig([*NODES, *deployment("web", ["old", "new"])])
    rig.on_create = lambda new: new["spec"].update(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    (log,) = rig.run(DIRECTING).results
    queued = rig.pods[log.replacement.name]
    assert log.cause == "SchedulingGated" and "nominatedNodeName" not in queued["status"]
    assert queued["spec"]["schedulingGates"] == [{"name": "kueue.x-k8s.io/admission"}]


def test_a_nomination_that_the_scheduler_never_takes_up_is_withdrawn():
    rig = Rig([*NODES, *deployment("web", ["old", "new"])])
    rig.schedule = lambda _: None
    (log,) = rig.run(DIRECTING).results
    assert log.cause == "NotScheduled" and "nominatedNodeName" not in rig.pods[log.replacement.name]["status"]
