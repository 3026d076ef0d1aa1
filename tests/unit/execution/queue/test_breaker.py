"""How many moves run at once, and which failures stop the rest."""

from descheduler.execution import commands
from descheduler.execution.state.store import StateStore
from descheduler.testing import deployment, node
from tests.specs import ballast
from tests.unit.execution.scenarios import apps, dropped, pacing
from tests.unit.rig import Rig
from tests.unit.toy_cluster import CRASHES, HEALTHY, app_of

OLD = node("old", 64000, taints=["old"])
PROVEN = [node("new", 64000), ballast("new", 100)]


def test_few_moves_at_first_and_more_with_each_success_up_to_the_cap():
    rig, times = Rig([OLD, *PROVEN, *apps("web", 20, 2)]), []
    rig.fate = lambda _: [(9, "Ready")]
    rig.before = lambda command: times.append(rig.now) if isinstance(command, commands.Evict) else None
    rig.run(pacing(maxInFlight=6))
    assert len(rig.evicted) == 40 and rig.most_in_flight == 6
    assert sum(moment < times[0] + 9 for moment in times) == 2


def test_failures_of_three_workloads_end_the_cycles_moves():
    rig = Rig([OLD, *(item for n in "abcd" for item in (node(n), ballast(n, 100))), *apps("web", 8, 2)])
    rig.fate = lambda _: [(1, "ImagePullBackOff")]
    record = rig.run(pacing())
    assert rig.evicted == ["web0-0", "web1-0", "web2-0"] and dropped(record)["web7-0"] == "ClusterIncident"


def test_two_spare_pods_convict_an_unproven_node_and_no_only_replica_goes_there():
    rig = Rig([OLD, node("bad", 64000), *apps("a-only", 3, 1), *apps("spare", 3, 2)])
    rig.fate = lambda _: CRASHES
    rig.run(pacing())
    assert (rig.evicted, rig.most_in_flight) == (["spare0-0", "spare1-0"], 1)
    stored, rig.store = rig.stored, StateStore()
    rig.store.absorb(stored, rig.now)
    rig.run(pacing())
    held = next(skip.refusal for skip in rig.plan.skipped if skip.pod.name == "a-only0-0")
    assert rig.plan.evictions == [] and "bad, which gets no pod until" in held.detail


def test_one_broken_workload_convicts_no_node_and_blocks_nobody():
    rig = Rig([OLD, node("new", 64000), *deployment("broken", ["old"] * 2), *apps("only", 2, 1), *apps("spare", 1, 2)])
    rig.fate = lambda new: CRASHES if app_of(new) == "broken" else HEALTHY
    record = rig.run(pacing())
    assert dropped(record) == {"broken-1": "Backoff"} and rig.store.state.nodes == rig.store.state.suspects == {}


def test_a_workload_that_we_took_down_counts_until_it_is_back_even_after_a_kill():
    rig = Rig([OLD, *PROVEN, *apps("only", 3, 1)])
    rig.fate = lambda new: [(100, "Ready")] if app_of(new) == "only0" else HEALTHY
    rig.run(pacing(), until=lambda command: isinstance(command, commands.Evict))
    rig.store = StateStore()
    rig.store.absorb(rig.stored, rig.now)
    rig.pass_time(5)
    assert dropped(rig.run(pacing())) == {"only1-0": "Downtime", "only2-0": "Downtime"}
    rig.pass_time(100)
    record = rig.run(pacing())
    assert (rig.evicted, rig.most_down) == (["only0-0", "only1-0", "only2-0"], 1)
    assert [round(log.downtime_seconds) for log in record.evictions] == [1, 1]
    assert rig.store.state.down == {} and len(rig.store.state.resting) == 3
