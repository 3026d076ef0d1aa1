"""Directed and steered replacements, and moves that wait for room."""

import pytest

from descheduler.execution import commands
from descheduler.testing import deployment, node, pod, policy
from tests.specs import CONSOLIDATE, LOW, STEER, ballast, taints
from tests.unit.execution.scenarios import dropped, on_first
from tests.unit.rig import Rig
from tests.unit.toy_cluster import app_of

OLD = node("old", 64000, taints=["old"])
PROVEN = [node("new", 64000), ballast("new", 100)]
DIRECT = {"placement": {"direct": True}}


def packing():
    quiet = [item for n in range(3) for item in (node(f"quiet{n}"), *deployment(f"web{n}", [f"quiet{n}"] * 2, 200))]
    return Rig([node("full", 8000), ballast("full", 4000), *quiet])


def test_directed_replacements_land_on_the_chosen_node_and_no_pod_stays_gated():
    record = (rig := packing()).run(policy(DIRECT, ConsolidateNodes=CONSOLIDATE))
    assert [log.landed for log in record.evictions] == ["full"] * 6 and rig.litter() == []


def test_a_scale_ups_pod_that_was_gated_too_is_let_in_without_a_nomination():
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old", "new"])])
    rig.before = on_first(commands.Evict, lambda: rig.scale("web", 3))
    rig.run(taints(DIRECT))
    assert [command.node for command in rig.sent(commands.Ungate)] == ["", "new"] and rig.litter() == []


@pytest.mark.parametrize("trouble", ["did not gate", "was nominated for"])
def test_if_a_gate_or_a_nomination_does_not_take_the_rest_goes_by_the_forecast(trouble):
    rig = Rig([OLD, *PROVEN, node("other"), ballast("other", 3000), *deployment("web", ["old"] * 3)])
    rig.webhook_works, rig.misplace = trouble != "did not gate", lambda _: "other"
    record = rig.run(taints(DIRECT))
    assert [log.planned.direct for log in record.evictions] == [True, False, False]
    assert any(trouble in warning and "by the forecast" in warning for warning in record.warnings)


def test_steering_taints_each_node_once_and_leaves_only_holds():
    record = (rig := packing()).run(policy(STEER, ConsolidateNodes=CONSOLIDATE))
    assert set(record.groups.values()) == {"Emptied"} and rig.litter() == []
    assert sorted(taint.node for taint in rig.sent(commands.Taint)) == ["quiet0", "quiet1", "quiet2"]
    assert (len(rig.sent(commands.KeepTainted)), rig.sent(commands.Untaint)) == (3, [])


def test_a_drain_whose_destination_fills_up_is_finished_by_a_new_plan():
    keepers = [node("full"), ballast("full", 3000), node("other"), ballast("other", 2000)]
    rig = Rig([*keepers, node("quiet"), *deployment("a", ["quiet", "other"], 200), *deployment("b", ["quiet"], 200)])
    fill_up = lambda: rig.add(pod("squatter", rig.plan.evictions[1].assumed_node, 9000, owner=None))  # noqa: E731
    rig.before = on_first(commands.Ungate, lambda: rig.after(0.1, fill_up))
    record = rig.run(policy(DIRECT, ConsolidateNodes=CONSOLIDATE))
    assert sorted(rig.evicted) == ["a-0", "b-0"] and list(record.groups.values())[-1] == "Emptied"


@pytest.mark.parametrize(
    ("stop_seconds", "evicted", "stays"), [(5, ["big-0", "web-0"], {}), (60, ["big-0"], {"web-0": "Deferred"})]
)
def test_a_move_onto_a_relieved_node_waits_until_the_evicted_pod_has_gone(monkeypatch, stop_seconds, evicted, stays):
    """While big-0 terminates, the scheduler prefers `far`, which is over its target."""
    monkeypatch.setattr("tests.unit.toy_cluster.STOP_SECONDS", stop_seconds)
    nodes = [node("hot", 4000), node("near", 4000, taints=["old"]), node("far", 40000), node("small", 1000)]
    web = deployment("web", ["hot"] * 2, 1500, tolerations=[{"key": "old", "operator": "Exists"}])
    rig = Rig([*nodes, ballast("far", 20000), *deployment("big", ["near"], 2400), *web])
    rig.misplace = lambda pod: {"big": "far", "web": "near"}[app_of(pod)]
    present = []
    rig.before = lambda command: present.append("big-0" in rig.pods) if isinstance(command, commands.Evict) else None
    record = rig.run(
        policy({"pacing": {"waveTimeout": "10s"}}, RemovePodsViolatingNodeTaints={}, LowNodeUtilization=LOW)
    )
    assert [(e.pod.name, e.expected) for e in rig.plan.evictions] == [("big-0", ("far",)), ("web-0", ("near",))]
    assert rig.evicted == evicted and dropped(record) == stays
    assert not any(present[1:])
