"""Owners that make no replacement, rightly or not."""

import pytest

from descheduler.execution import commands
from descheduler.testing import node, pod, policy, replicas
from tests.specs import ballast
from tests.unit.execution.scenarios import held, outcomes, rules
from tests.unit.rig import Rig
from tests.unit.toy_cluster import controller_of

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]


@pytest.mark.parametrize("kind", ["CloneSet", "StatefulSet"])
def test_a_custom_owner_loses_one_wave_and_no_more_until_it_has_made_a_pod(kind):
    pods = replicas("clone", ["old"] * 8, owner=kind)
    for each in pods:
        controller_of(each)["apiVersion"] = "apps.kruise.io/v1beta1"
    rig = Rig([*NODES, *pods])
    rig.idle_controllers.add("clone")
    record = rig.run(rules(waveTimeout="3s"))
    assert outcomes(record) == dict.fromkeys(["clone-0", "clone-1"], "NotReplaced") and len(record.failures) == 2
    rig.pass_time(86400)
    rig.run(rules())
    assert set(held(rig).values()) == {"NoReplacement"} and len(rig.evicted) == 2
    rig.idle_controllers.clear()
    rig.control("clone")
    rig.pass_time(5)
    assert rig.run(rules()).failures == [] and set(rig.live("clone").values()) == {"new"}


def test_a_custom_owner_is_remembered_even_if_the_run_dies_right_after_the_eviction():
    rig = Rig([*NODES, *replicas("clone", ["old"] * 4, owner="CloneSet")])
    rig.idle_controllers.add("clone")
    rig.run(rules(), until=lambda command: isinstance(command, commands.Evict))
    rig.pass_time(600)
    rig.run(rules())
    assert rig.evicted == ["clone-0"]


def test_a_pod_that_runs_once_is_removed_with_no_replacement_and_no_failure():
    rig = Rig([*NODES, pod("step", "new", owner="Workflow", restartPolicy="Never")])
    rig.idle_controllers.add("step")
    record = rig.run(policy(PodLifeTime={"maxPodLifeTimeSeconds": 60}))
    assert (outcomes(record), record.failures) == ({"step": "NotReplaced"}, [])


@pytest.mark.parametrize(("spec", "fails"), [({}, True), ({"suspend": True}, False)])
def test_a_job_that_still_wants_a_pod_and_makes_none_is_a_failure(spec, fails):
    job = {"kind": "Job", "metadata": {"name": "etl", "namespace": "default"}, "spec": spec}
    rig = Rig([*NODES, job, pod("etl", "old", owner="Job", restartPolicy="Never")])
    rig.idle_controllers.add("etl")
    record = rig.run(rules())
    assert (outcomes(record), bool(record.failures)) == ({"etl": "NotReplaced"}, fails)


def test_a_custom_owner_that_stops_after_one_replacement_loses_no_more():
    rig = Rig([*NODES, *replicas("clone", ["old"] * 8, owner="CloneSet")])
    rig.on_create = lambda _: rig.idle_controllers.add("clone")
    rig.wanted["clone"] = 7
    assert sorted(outcomes(rig.run(rules())).values()) == ["AsExpected", "NotReplaced"]
    rig.pass_time(86400)
    rig.run(rules())
    assert len(rig.live("clone")) == 7
