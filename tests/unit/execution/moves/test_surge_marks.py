"""Which surge marks a run acts on."""

import json

import pytest

from descheduler.model.pod import SURGE
from descheduler.testing import deployment, node, pod, policy
from tests.specs import ballast
from tests.unit.execution.scenarios import killed_in_mid_surge, outcomes
from tests.unit.rig import Rig

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
WEB = deployment("web", ["old"])
IDLE = policy({"pacing": {"waveTimeout": "10s"}}, RemovePodsViolatingInterPodAntiAffinity={})
RULES = ("whileDraining", "reservedFor")


@pytest.mark.parametrize("owner", ["StatefulSet", "ReplicaSet", None])
def test_a_copied_mark_gets_no_pod_evicted_or_written_to(owner):
    mark = killed_in_mid_surge(Rig([*NODES, *WEB]))["annotations"]
    rig = Rig([*NODES, pod("db", "new", owner=owner, annotations=mark)])
    rig.pass_time(3600)
    assert (rig.run(IDLE).results, rig.commands, rig.evicted) == ([], [], [])


@pytest.mark.parametrize(
    "forgery", [{"podUid": "another"}, {"since": 10**400}, {"deploymentUid": "x"}, {"hash": "a b"}, {"until": 0}]
)
def test_a_mark_that_does_not_fit_its_pod_is_named_and_not_acted_on(forgery):
    annotations = killed_in_mid_surge(rig := Rig([*NODES, *WEB]))["annotations"]
    annotations[SURGE] = json.dumps(json.loads(annotations[SURGE]) | forgery)
    assert (rig.run(IDLE).results, rig.evicted) == ([], [])
    assert "default/web-0 is outside its ReplicaSet" in rig.disbelieved[0]


def test_a_run_for_another_namespace_leaves_a_surge_alone():
    killed_in_mid_surge(rig := Rig([*NODES, *WEB]))
    assert (rig.run(IDLE, namespace="shop").results, rig.evicted) == ([], [])
    assert outcomes(rig.run(IDLE, namespace="default")) == {"web-0": "Elsewhere"}


@pytest.mark.parametrize(
    ("stated", "outcome"),
    [
        pytest.param({"strategy": "Any", "whileDraining": True}, {"web-0": "Undone"}, id="while draining"),
        pytest.param({"strategy": "Any", "reservedFor": 120}, {}, id="reserved"),
        pytest.param({"strategy": "Drain", "whileDraining": False}, {"web-0": "Elsewhere"}, id="a name alone"),
        pytest.param({"strategy": "DrainGuard"}, {"web-0": "Undone"}, id="the guard of 0.1.0"),
        pytest.param({"strategy": "Drain"}, {}, id="a drain of 0.1.0"),
        pytest.param({}, {"web-0": "Elsewhere"}, id="a policy of 0.1.0"),
    ],
)
def test_a_periodic_process_follows_the_rules_that_a_mark_states_on_a_node_that_is_open(stated, outcome):
    annotations = killed_in_mid_surge(rig := Rig([*NODES, *WEB]))["annotations"]
    mark = {key: value for key, value in json.loads(annotations[SURGE]).items() if key not in RULES}
    annotations[SURGE] = json.dumps(mark | stated)
    rig.start(IDLE)
    rig.step_for(20)
    assert outcomes(rig.executor.take_standing_record(rig.now)) == outcome


def test_a_reference_that_is_no_controller_gives_no_pod_back():
    meta = killed_in_mid_surge(rig := Rig([*NODES, *WEB]))
    meta["ownerReferences"].append(WEB[-1]["metadata"]["ownerReferences"][0] | {"controller": False})
    assert outcomes(rig.run(IDLE)) == {"web-0": "Elsewhere"} and rig.evicted == ["web-0"]
