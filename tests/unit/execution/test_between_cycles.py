"""What a periodic process does between its cycles."""

from descheduler.execution import commands, events
from descheduler.model.pod import LANDING_GATE, NOMINATED
from descheduler.testing import deployment, node, pod
from tests.specs import ballast, taints
from tests.unit.execution.scenarios import deployments
from tests.unit.rig import Rig
from tests.unit.toy_api import SERVER_ERROR
from tests.unit.toy_cluster import HEALTHY, NEVER

OLD, NEW = node("old", 64000, taints=["old"]), [node("new", 64000), ballast("new", 100)]
SURGING = taints({"pacing": {"waveTimeout": "10s", "surge": "WhenNeeded"}})


def after_a_cycle(fate, rules=SURGING, on=("old",)):
    rig = Rig([OLD, *NEW, *deployment("web", on)])
    rig.fate = lambda _: fate
    rig.start(rules)
    batch = rig.submit()
    rig.step_until(lambda: batch.ended)
    return rig, batch.record


def test_a_slow_surge_is_finished_after_its_cycle_and_counted_once():
    rig, record = after_a_cycle([(20, "Ready")])
    assert ([str(result.outcome) for result in record.results], record.evictions) == (["StillSurging"], [])
    rig.step_for(15)
    (result,) = rig.executor.take_standing_record(rig.now).evictions
    assert (result.pod.name, str(result.outcome), rig.fewest["web"]) == ("web-0", "AsExpected", 1)
    assert record.results[0].still_surging and rig.executor.take_standing_record(rig.now).results == []


def test_a_deployment_that_is_scaled_to_zero_between_cycles_stops_serving():
    rig, _ = after_a_cycle(NEVER)
    rig.scale("web", 0)
    rig.step_for(5)
    assert rig.live("web") == {}


def test_a_stop_between_cycles_undoes_an_open_surge():
    rig, _ = after_a_cycle(NEVER)
    rig.tell(events.Stop("told to stop"))
    rig.step_until(lambda: rig.executor.ended)
    assert (rig.live("web"), rig.litter()) == ({"web-0": "old"}, [])
    assert [str(result.outcome) for result in rig.executor.take_standing_record(rig.now).results] == ["Undone"]


def test_a_replacement_that_fails_after_its_cycle_is_reported_at_once_and_as_no_second_eviction():
    rig, record = after_a_cycle([(30, "CrashLoopBackOff")], on=("old", "new"))
    assert (len(record.evictions), record.failures) == (1, [])
    rig.step_for(25)
    later = rig.executor.take_standing_record(rig.now)
    assert (later.evictions, later.failures) == (
        [],
        ["the replacement of default/web-0 failed on new: CrashLoopBackOff"],
    )
    assert rig.store.backoff() and rig.store.state.starting == {}


def test_a_broken_off_cycle_leaves_its_surge_to_be_finished():
    rig = Rig([OLD, *NEW, *deployments("web", 3, ["old"])])
    rig.fate = lambda _: [(5, "Ready")]
    rig.start(SURGING)
    batch = rig.submit()
    rig.after(2, lambda: rig.tell(events.BrokenOff("the API server is away")))
    rig.step_for(10)
    assert batch.record.errors == ["the cycle was broken off: the API server is away"]
    assert (rig.evicted, rig.executor.ended, rig.litter()) == (["web0-0", "web1-0"], False, [])


def test_what_turns_up_between_cycles_is_cleared_up_with_retries():
    rig, _ = after_a_cycle(HEALTHY)
    recovers_at = rig.now + 100
    rig.api.fault = lambda *_: SERVER_ERROR if rig.now < recovers_at else None
    gated = pod("gated", None, schedulingGates=[{"name": LANDING_GATE}])
    nominated = pod("nominated", None, annotations={NOMINATED: "new"}, status={"nominatedNodeName": "new"})
    rig.schedule = lambda _: None
    rig.add(gated)
    rig.add(nominated)
    rig.step_for(140)
    assert "schedulingGates" not in gated["spec"] and "nominatedNodeName" not in nominated["status"]
    assert len(rig.sent(commands.Unreserve)) < 12


def test_deleted_pods_are_freed():
    rig, _ = after_a_cycle(HEALTHY)
    for number in range(50):
        rig.add(pod(f"short-{number}", "new", owner=None))
        rig.delete(f"short-{number}")
    rig.step_for(5)
    assert sorted(each.name for each in rig.cache.cluster().pods) == sorted(rig.pods)
