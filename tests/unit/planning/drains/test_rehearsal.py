"""What a rehearsal says of where a replacement goes, and of whether the node would be empty."""

import pytest

from descheduler.simulation.scheduler.profile import SchedulerProfile, Schedulers
from descheduler.testing import ago, budget, deployment, node, pod, replicas
from tests.operated import stateful
from tests.specs import HOST, PROBE, ballast, service_for, spread
from tests.unit.planning.drains.rehearsals import rehearsed

TWO = [node("a"), node("b")]
EVERYTHING = [{"operator": "Exists"}]


@pytest.mark.parametrize(("policy", "codes"), [("Honor", {}), ("Ignore", {"web-0": "NoFit"})])
def test_the_cordon_brings_its_taint(policy, codes):
    objects = deployment("web", "abcd", topologySpreadConstraints=[spread("web", HOST, nodeTaintsPolicy=policy)])
    assert rehearsed(objects).codes == codes


def full_of(spare, *more, **web):
    return [ballast("b", 1000), *spare, *more, *deployment("web", "a", 1000, **web)]


def spares(**more):
    return deployment("spare", "bbb", 1000, **{"priority": -10} | more)


def test_each_replacement_preempts_placeholders_of_its_own():
    result = rehearsed(full_of(spares(), *deployment("api", "a", 2000), *deployment("late", "a", 500)), nodes=TWO)
    victims = {name: len(move.preempts) for name, move in result.moves.items()}
    assert victims == {"api-0": 2, "web-0": 1} and result.codes == {"late-0": "NoFit"}
    assert "by preempting placeholders" in result.notes[0]


@pytest.mark.parametrize(
    "objects",
    [
        full_of(spares(priority=0), priority=10),
        full_of(spares(), service_for("spare")),
        full_of(spares(), budget("spare", 1)),
        full_of(spares(container=PROBE)),
        full_of(replicas("batch", "bbb", 1000, owner="Job", priority=-10)),
        full_of(deployment("consumer", "bbb", 1000, priority=-10)),
        full_of(spares(), pod("lower", "b", 0, owner="Job", priority=-20)),
        full_of(spares(), preemptionPolicy="Never"),
        full_of(spares(), schedulerName="other"),
    ],
    ids=[
        "ordinary",
        "Service",
        "budget",
        "probe",
        "Job",
        "worker",
        "a lower pod",
        "never preempts",
        "unknown scheduler",
    ],
)
def test_no_other_preemption_is_counted_on(objects):
    assert rehearsed(objects, nodes=TWO).codes == {"web-0": "NoFit"}


def test_placeholders_that_are_terminating_give_their_room_to_the_nominated_pod_alone():
    *_, leaving, _, _ = objects = spares()
    leaving["metadata"]["deletionTimestamp"] = ago(-20)
    nominated = pod("first", None, 1000, status={"nominatedNodeName": "b"})
    assert len(rehearsed(full_of(objects, nominated), nodes=TWO).moves["web-0"].preempts) == 2


@pytest.mark.parametrize("on", ["a", "aaa"])
def test_a_placeholder_may_itself_be_left_pending(on):
    result = rehearsed([ballast("b", 4000), *deployment("spare", on, priority=-10)], nodes=TWO)
    assert list(result.waves.values()) == [1] * len(on)


@pytest.mark.parametrize(("notes", "codes"), [({"vpaUpdates": "cpu request"}, {}), ({}, {"web-0": "NoFit"})])
def test_a_vertical_autoscaler_sizes_the_replacement(notes, codes):
    top, replica_set, *pods = deployment("web", "ab", 500, annotations=notes)
    replica_set["spec"]["template"]["spec"] = pod("web", None, 3900)["spec"]
    assert rehearsed([top, replica_set, *pods], nodes=TWO).codes == codes


def test_no_new_node_is_advised_for_a_pinned_pod():
    objects = stateful("db", "aab", nodeSelector={HOST: "a"})
    assert {refusal.remedy[:15] for refusal in rehearsed(objects).staying.values()} == {"--allow-pending"}
    assert "new node" not in rehearsed(objects, pending=True).staying["db-1"].detail


@pytest.mark.parametrize("ready", [True, False])
@pytest.mark.parametrize("tie", [{"nodeName": "a"}, {"nodeSelector": {HOST: "a"}, "tolerations": EVERYTHING}])
def test_a_pod_that_can_only_come_back_stays(tie, ready):
    result = rehearsed(deployment("web", "a", ready=ready, **tie), pending=True, downtime=True, force=True)
    assert result.codes == {"web-0": "WouldLoop"}


def test_a_landing_that_rests_on_default_spreading_is_promised_only_of_a_known_scheduler():
    objects = [ballast("b", 1000), *deployment("web", "a", 400, tolerations=EVERYTHING)]
    assert rehearsed(objects, nodes=TWO).codes == {"web-0": "SchedulerWouldNotHelp"}
    known = Schedulers({"default-scheduler": SchedulerProfile()})
    assert rehearsed(objects, nodes=TWO, schedulers=known).moves["web-0"].expected == ("b",)


def on_a_dead_node(*taints, **flags):
    stopping = pod("stopping", "a", ready=False)
    stopping["metadata"]["deletionTimestamp"] = ago(30)
    objects = [stopping, pod("web", "a", ready=False), pod("done", "a", ready=False, status={"phase": "Failed"})]
    return rehearsed(objects, nodes=[node("a", ready=False, taints=taints), node("b")], **flags)


def test_no_kubelet_confirms_a_stop_on_a_dead_node():
    result = on_a_dead_node()
    assert result.moves.keys() == {"web", "done"} and result.codes == dict.fromkeys(["web", "stopping"], "Terminating")


def test_a_dead_node_is_empty_where_no_kubelet_is_needed():
    assert not on_a_dead_node("node.kubernetes.io/out-of-service:NoExecute").staying
    assert not on_a_dead_node(skip_wait_after=10).staying
    assert on_a_dead_node(grace=0).codes == {"stopping": "Terminating"}


def test_a_pod_without_a_status_is_not_taken_for_unready():
    *owners, saved = deployment("web", "a")
    del saved["status"]
    assert rehearsed([*owners, saved], force=True).codes == {"web-0": "PlacementUnknown"}
