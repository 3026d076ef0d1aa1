"""Ready for a moment is not available, and a replacement that fails soon after its success is reported."""

from descheduler.execution.state.history import past_run
from descheduler.testing import deployment, node, replicas
from tests.specs import ballast, taints
from tests.unit.rig import Rig

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
CRASHES_AT_8 = [(1, "Ready"), (8, "CrashLoopBackOff")]


def rules(**pacing):
    return taints({"pacing": {"surge": "WhenNeeded", **pacing}})


def test_a_surge_is_undone_if_its_replacement_crashes_within_the_floor():
    rig = Rig([*NODES, *deployment("web", ["old"])])
    rig.fate = lambda _: CRASHES_AT_8
    (result,) = rig.run(rules(minReadySeconds=10)).results
    assert rig.evicted == [] and result.failure.reason == "CrashLoopBackOff" and rig.fewest["web"] == 1


def test_the_next_wave_waits_out_the_floor():
    rig = Rig([*NODES, *replicas("web", ["old"] * 3)])
    rig.fate = lambda _: CRASHES_AT_8
    rig.run(rules(minReadySeconds=10))
    assert rig.evicted == ["web-0"]


def test_an_owners_longer_wait_still_holds():
    objects = deployment("web", ["old"])
    objects[1]["spec"]["minReadySeconds"] = 30
    rig = Rig([*NODES, *objects])
    rig.fate = lambda _: [(1, "Ready"), (25, "CrashLoopBackOff")]
    rig.run(rules(minReadySeconds=10))
    assert rig.evicted == []


def test_a_sibling_that_has_only_just_become_ready_is_waited_for():
    rig = Rig([*NODES, *replicas("web", ["old"]), replicas("web", ["new"] * 2, age=1)[1]])
    began = rig.now
    (result,) = rig.run(rules(minReadySeconds=10)).evictions
    assert result.pod.name == "web-0" and 9 <= result.began - began < 10


def test_the_next_run_reports_a_replacement_that_failed_after_its_success_and_the_outage():
    rig = Rig([*NODES, *deployment("web", ["old"])])
    rig.fate = lambda _: CRASHES_AT_8
    assert rig.run(rules()).failures == []
    rig.pass_time(60)
    record = rig.run(rules())
    (move,) = past_run(record, started_at=rig.now, finished_at=rig.now).moves
    assert (move.outcome, move.cause, move.evicted) == ("Failed", "CrashLoopBackOff", False)
    assert 50 < move.downtime_seconds < 60 and "default/Deployment/web" in rig.store.state.down
    assert rig.run(rules()).failures == []


def test_a_process_that_stays_awake_reports_it_when_it_happens():
    rig = Rig([*NODES, *deployment("web", ["old"])])
    rig.fate = lambda _: [(1, "Ready"), (60, "CrashLoopBackOff")]
    rig.start(rules())
    rig.submit()
    rig.step_for(62)
    assert [each.failure.reason for each in rig.executor.take_standing_record(rig.now).failed] == ["CrashLoopBackOff"]


def test_a_blip_and_a_failure_long_after_are_not_the_moves():
    rig = Rig([*NODES, *deployment("web", ["old"])])
    rig.fate = lambda _: [(1, "Ready"), (30, "NotReady"), (35, "Ready"), (700, "CrashLoopBackOff")]
    rig.start(rules())
    rig.submit()
    rig.step_for(720)
    assert rig.executor.take_standing_record(rig.now).failed == []


def test_an_only_replica_that_crashed_and_recovered_between_two_runs_counts_as_downtime():
    rig = Rig([*NODES, *deployment("web", ["old"])])
    rig.run(rules())
    (new,) = rig.live("web")
    rig.pods[new]["status"]["containerStatuses"] = [{"name": "main", "restartCount": 1, "state": {"running": {}}}]
    (result,) = rig.run(rules()).failed
    assert (result.failure.reason, result.downtime_seconds, rig.store.state.down) == ("Restarted", 1, {})
