"""A move has succeeded only when its replacement is available."""

import pytest

from descheduler.execution import commands
from descheduler.execution.state.format import KEY
from descheduler.testing import deployment, node
from tests.specs import ballast
from tests.unit.execution.scenarios import apps, dropped, pacing
from tests.unit.rig import Rig
from tests.unit.toy_cluster import CRASHES

OLD = node("old", 64000, taints=["old"])
PROVEN = [node("new", 64000), ballast("new", 100)]


def with_min_ready(objects, seconds):
    for item in objects:
        if item["kind"] == "ReplicaSet":
            item["spec"]["minReadySeconds"] = seconds
    return objects


@pytest.mark.parametrize(
    ("fate", "reason"),
    [
        (CRASHES, "CrashLoopBackOff"),
        ([(1, "ImagePullBackOff")], "ImagePullBackOff"),
        ([(1, "Ready"), (4, "CrashLoopBackOff")], "CrashLoopBackOff"),
        ([(1, "Ready"), (4, "NotReady"), (4.01, "Ready")], "NotReady"),
    ],
)
def test_a_replacement_that_fails_within_min_ready_seconds_stops_its_workload(fate, reason):
    rig = Rig([OLD, *PROVEN, *with_min_ready(deployment("web", ["old"] * 3), 8)])
    rig.fate = lambda _: fate
    record = rig.run(pacing())
    assert rig.evicted == ["web-0"] and dropped(record) == {"web-1": "Backoff", "web-2": "Backoff"}
    assert record.failures == [f"the replacement of default/web-0 failed on new: {reason}"]
    assert "default/Deployment/web" in rig.stored[KEY]


def test_the_next_wave_waits_for_min_ready_seconds():
    rig, times = Rig([OLD, *PROVEN, *with_min_ready(deployment("web", ["old"] * 2), 30)]), []
    rig.before = lambda command: times.append(rig.now) if isinstance(command, commands.Evict) else None
    assert rig.run(pacing()).failures == []
    assert rig.evicted == ["web-0", "web-1"] and times[1] - times[0] > 31


def test_refused_creation_is_a_failure_in_the_controllers_words():
    rig = Rig([OLD, *PROVEN, *apps("one", 3, 1)])
    rig.refusal = "violates PodSecurity"
    record = rig.run(pacing())
    assert record.failures == ["the replacement of default/one0-0 failed: FailedCreate: violates PodSecurity"]
    assert dropped(record) == {"one1-0": "Downtime", "one2-0": "Downtime"}


def test_a_full_quota_gets_time_to_free_the_old_pods_share():
    rig = Rig([OLD, *PROVEN, *apps("web", 1, 2)])
    rig.refusal = "exceeded quota: tight"
    rig.after(6, lambda: (setattr(rig, "refusal", ""), rig.scale("web0", 2)))
    assert rig.run(pacing()).failures == [] and rig.evicted == ["web0-0", "web0-1"]


def test_a_slow_start_is_no_failure_and_the_next_run_reports_how_it_ended():
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old"] * 2)])
    rig.fate = lambda _: [(60, "CrashLoopBackOff")]
    first = rig.run(pacing())
    assert (first.failures, dropped(first)) == ([], {"web-1": "Deferred"})
    rig.pass_time(120)
    (failure,) = rig.run(pacing()).failures
    assert failure.endswith("which replaces a pod that was evicted earlier, failed on new: CrashLoopBackOff")
    assert rig.run(pacing()).failures == [] and rig.evicted == ["web-0"]


def test_a_pod_that_was_broken_before_proves_nothing_by_failing_again():
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old"], ready=False)])
    rig.fate = lambda _: CRASHES
    assert rig.run(pacing()).failures == [] and rig.evicted == ["web-0"]
