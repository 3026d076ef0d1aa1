"""What the undo of a surge does when something else goes wrong as well."""

import pytest

from descheduler.execution import commands, events
from descheduler.kube.client import Reply
from descheduler.model.pod import DELETION_COST, SURGE, TEMPLATE_HASH
from descheduler.testing import budget, deployment, node, policy
from tests.specs import ballast, service_for, taints
from tests.unit.execution.scenarios import SURGING, killed_in_mid_surge, outcomes
from tests.unit.objects import shared_budget
from tests.unit.rig import BLIND, Rig
from tests.unit.toy_api import DENIAL, LOST, SERVER_ERROR, Killed
from tests.unit.toy_cluster import CRASHES, NEVER, controller_of

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
WEB = deployment("web", ["old"])
WITH_GRACE = taints({"pacing": {"surge": "WhenNeeded", "trafficGrace": "3s", "minReadySeconds": 10}})
IDLE = policy({"pacing": {"waveTimeout": "10s"}}, RemovePodsViolatingInterPodAntiAffinity={})


def stop_after(rig, seconds):
    rig.after(seconds, lambda: rig.tell(events.Stop("told to stop")))


@pytest.mark.parametrize("ready_after", [1, 7], ids=["it serves", "it is about to"])
def test_an_undo_stops_the_traffic_of_the_replacement_first(ready_after):
    rig = Rig([*NODES, *WEB, service_for("web")])
    rig.fate = lambda _: [(ready_after, "Ready")]
    stop_after(rig, 4)
    rig.run(WITH_GRACE)
    rig.pass_time(5)
    ((name, seconds),) = rig.unready_for.items()
    assert name != "web-0" and seconds >= 3
    assert (rig.live("web"), rig.fewest["web"], rig.litter()) == ({"web-0": "old"}, 1, [])


@pytest.mark.parametrize("moment", [11.1, 11.2, 11.3, 11.4, 11.5, 12.5])
def test_a_stop_of_the_process_during_the_old_pods_grace_loses_no_request_either(moment):
    rig = Rig([*NODES, *WEB, service_for("web")])
    stop_after(rig, moment)
    rig.run(WITH_GRACE)
    rig.pass_time(5)
    assert min(rig.unready_for.values()) >= 3 and (rig.fewest["web"], rig.litter()) == (1, [])


@pytest.mark.parametrize("ending", ["killed", "refused"])
def test_a_replacement_serves_again_if_its_undo_comes_to_nothing(ending):
    rig = Rig([*NODES, *WEB, service_for("web")])
    stop_after(rig, 4)
    if ending == "refused":
        rig.api.fault = lambda verb, _, body: DENIAL if rig.sent(commands.GiveBack) and "status" not in body else None
    rig.run(WITH_GRACE, until=lambda command: ending == "killed" and isinstance(command, commands.StopTraffic))
    rig.pass_time(11)
    assert (rig.ready("web"), rig.fewest["web"]) == (2, 1)
    rig.api.fault = lambda *_: None
    rig.run(WITH_GRACE)
    assert (list(rig.live("web").values()), rig.fewest["web"], rig.litter()) == (["new"], 1, [])


def test_after_a_scale_in_the_old_pod_goes_and_no_other():
    rig = Rig([*NODES, *deployment("web", ["old", "new", "new"]), service_for("web")])
    rig.fate = lambda _: NEVER
    rig.after(2, lambda: rig.scale("web", 2))
    rig.run(taints({"pacing": {"surge": "Always", "trafficGrace": "3s"}}))
    assert (rig.evicted, sorted(rig.live("web")), rig.litter()) == (["web-0"], ["web-1", "web-2"], [])


def test_a_stop_spares_the_replacement_of_a_pod_on_a_dead_node():
    rig = Rig([*NODES, *WEB])
    rig.fate = lambda _: [(20, "Ready")]
    rig.after(2, lambda: rig.lose_node("old"))
    stop_after(rig, 3)
    (log,) = rig.run(SURGING).results
    assert log.still_surging and "its node old is not Ready" in log.remark
    rig.pass_time(30)
    rig.run(IDLE)
    assert (rig.evicted, list(rig.live("web").values()), rig.litter()) == (["web-0"], ["new"], [])


def test_an_old_pod_that_has_failed_is_evicted_and_not_given_back():
    rig = Rig([*NODES, *WEB])
    rig.fate = lambda _: [(3, "CrashLoopBackOff"), (6, "Ready")]
    rig.after(2, lambda: rig.report(rig.pods["web-0"], "Failed"))
    rig.run(SURGING)
    rig.pass_time(10)
    assert (rig.evicted, rig.ready("web"), rig.sent(commands.GiveBack), rig.litter()) == (["web-0"], 1, [], [])


def test_a_pod_whose_replica_set_has_gone_serves_on_until_another_does():
    rig = Rig([*NODES, *WEB])
    rig.fate = lambda _: NEVER
    killed_in_mid_surge(rig)
    rig.objects[:] = [item for item in rig.objects if item["kind"] != "ReplicaSet"]
    rig.pass_time(3600)
    (log,) = rig.run(IDLE).results
    assert "no ReplicaSet to go back to" in log.remark and rig.ready("web") == 1
    assert controller_of(rig.pods["web-0"])["kind"] == "Deployment"


def test_an_undo_takes_no_ready_pod_from_a_budget_that_has_none_to_spare():
    rig = Rig([*NODES, *WEB, *deployment("api", ["new"]), shared_budget(["web", "api"], 2)])
    killed_in_mid_surge(rig)
    rig.fate = lambda _: NEVER
    rig.delete("api-0")
    rig.pass_time(3600)
    (log,) = rig.run(IDLE).results
    assert "PodDisruptionBudget web-api has no Ready pod to spare" in log.remark and rig.ready("web") == 2


@pytest.mark.parametrize("writes", [1, 2, 3], ids=["release", "deletion cost", "undo"])
def test_a_kill_after_each_write_of_an_undo_is_mended_by_the_next_run(writes):
    rig, left = Rig([*NODES, *WEB]), iter(range(writes - 1, -99, -1))
    rig.fate = lambda _: CRASHES

    def die_in_turn():
        if next(left) == 0:
            raise Killed

    rig.api.after_write = die_in_turn
    assert rig.run(SURGING) is None
    rig.pass_time(5)
    rig.run(IDLE)
    rig.pass_time(5)
    assert (rig.live("web"), rig.fewest["web"], rig.api.orphaned, rig.litter()) == ({"web-0": "old"}, 1, [], [])


def owner_patches(rig, answer):
    """Gives `answer` to the patches that hand the pod back. Returns the patches that change its owners."""
    sent = []

    def fault(verb, name, body):
        if verb == "patch" and (owners := body["metadata"].get("ownerReferences")):
            sent.append(body["metadata"])
            return answer(owners[-1]) if owners[-1]["kind"] == "ReplicaSet" else None
        return None

    rig.fate, rig.api.fault = lambda _: CRASHES, fault
    return sent


def test_a_release_and_its_undo_are_one_patch_each_and_leave_the_pod_as_it_was():
    rig = Rig([*NODES, *WEB])
    labels, controller = dict(rig.pods["web-0"]["metadata"]["labels"]), controller_of(rig.pods["web-0"])
    sent = owner_patches(rig, lambda _: None)
    rig.run(SURGING)
    assert [sorted(patch) for patch in sent[:1]] == [["annotations", "ownerReferences", "resourceVersion"]]
    assert len(sent) == 2 and rig.pods["web-0"]["metadata"]["labels"] == labels
    assert rig.pods["web-0"]["metadata"]["ownerReferences"] == [controller | {"blockOwnerDeletion": True}]


def test_an_undo_does_not_wait_for_the_replica_sets_controller():
    rig = Rig([*NODES, *WEB])
    rig.fate = lambda _: CRASHES
    rig.after(0.9, lambda: rig.idle_controllers.add("web"))
    assert outcomes(rig.run(SURGING)) == {"web-0": "Failed"}
    rig.run(IDLE)
    (new,) = (pod for name, pod in rig.pods.items() if name.startswith("web-new"))
    assert controller_of(rig.pods["web-0"])["kind"] == "ReplicaSet" and DELETION_COST in new["metadata"]["annotations"]


def test_an_undo_that_keeps_failing_leaves_the_pod_its_controller_and_its_mark():
    rig = Rig([*NODES, *WEB])
    owner_patches(rig, lambda _: SERVER_ERROR)
    assert outcomes(rig.run(SURGING)) == {"web-0": "StillSurging"}
    assert SURGE in rig.pods["web-0"]["metadata"]["annotations"] and rig.api.orphaned == []


def test_an_undo_whose_answer_is_lost_is_done():
    rig = Rig([*NODES, *WEB])
    sent = owner_patches(rig, lambda _: LOST)
    assert (outcomes(rig.run(SURGING)), len(sent), rig.litter()) == ({"web-0": "Failed"}, 2, [])


def test_where_no_reference_may_block_a_deletion_the_pod_goes_back_without_that():
    rig = Rig([*NODES, *WEB])
    refusal = Reply(403, {"message": "cannot set blockOwnerDeletion if an ownerReference refers to a resource"}, None)
    owner_patches(rig, lambda owner: refusal if owner.get("blockOwnerDeletion") else None)
    rig.run(SURGING)
    assert (rig.live("web"), rig.litter()) == ({"web-0": "old"}, [])


def test_a_pod_is_not_given_to_a_replica_set_that_has_gone_unseen():
    rig = Rig([*NODES, *WEB])
    rig.fate, rig.watches_others = lambda _: CRASHES, False
    rig.after(0.9, lambda: rig.objects.remove(next(each for each in rig.objects if each["kind"] == "ReplicaSet")))
    rig.after(0.9, lambda: rig.idle_controllers.add("web"))
    rig.run(SURGING)
    assert controller_of(rig.pods["web-0"])["kind"] == "Deployment"


@pytest.mark.parametrize(("fate", "outcome"), [(NEVER, "Undone"), ([(1, "Ready")], "StillSurging")])
def test_without_the_watches_a_stop_undoes_only_what_deletes_no_ready_pod(fate, outcome):
    rig = Rig([*NODES, *WEB])
    rig.fate, rig.endpoints_follow = lambda _: fate, False
    rig.after(2.5, lambda: rig.tell(BLIND))
    stop_after(rig, 3)
    assert outcomes(rig.run(SURGING)) == {"web-0": outcome}


def test_an_undo_that_is_refused_is_an_error():
    rig = Rig([*NODES, *WEB])
    rig.fate = lambda _: NEVER
    rig.after(1, lambda: setattr(rig.api, "fault", lambda *_: DENIAL))
    stop_after(rig, 2)
    assert "the surge of default/web-0 could not be undone" in rig.run(SURGING).failures[0]


def test_a_deletion_cost_of_the_owners_is_not_overwritten():
    rig, patches = Rig([*NODES, *deployment("web", ["old"], annotations={DELETION_COST: "7"})]), []
    rig.fate, rig.api.fault = lambda _: CRASHES, lambda verb, name, body: patches.append(name)
    rig.run(SURGING)
    assert set(patches) == {"web-0"} and rig.live("web") == {"web-0": "old"}


def test_a_replacement_that_is_ready_goes_whatever_cost_its_template_gives_it():
    rig = Rig([*NODES, *deployment("web", ["old"], annotations={DELETION_COST: "7"})])
    rig.pods["web-0"]["metadata"]["annotations"][DELETION_COST] = "1"
    rig.endpoints_follow = False
    stop_after(rig, 3)
    rig.run(SURGING)
    assert rig.live("web") == {"web-0": "old"}


def test_an_undo_spares_a_replacement_that_has_become_a_services_only_endpoint():
    primary = {
        "kind": "Service",
        "metadata": {"name": "writes", "namespace": "default"},
        "spec": {"selector": {"role": "a"}},
    }
    rig = Rig([*NODES, *WEB, primary])
    rig.on_create, rig.endpoints_follow = lambda new: new["metadata"]["labels"].update(role="a"), False
    stop_after(rig, 3)
    (log,) = rig.run(SURGING).results
    assert "the only endpoint of the Service writes" in log.remark and rig.ready("web") == 2


def test_an_expired_surge_is_not_finished_past_a_budget_that_means_never():
    killed_in_mid_surge(rig := Rig([*NODES, *WEB]))
    rig.objects.append(budget("web", 0, 1))
    rig.pass_time(3600)
    rig.run(IDLE)
    assert (rig.evicted, rig.live("web")) == ([], {"web-0": "old"})


def test_a_pod_that_an_orphaning_delete_leaves_in_mid_surge_is_adopted():
    rig = Rig([*NODES, *WEB])
    rig.fate, old = lambda _: NEVER, rig.pods["web-0"]
    rig.after(2, lambda: (old["metadata"].update(ownerReferences=[]), rig.changed(old)))
    assert rig.run(SURGING).failures == []
    rig.control("web")
    assert rig.live("web") == {"web-0": "old"} and controller_of(old)["kind"] == "ReplicaSet"


def test_a_released_pod_whose_annotation_someone_spoils_is_reported():
    rig = Rig([*NODES, *WEB])
    rig.fate, old = lambda _: NEVER, rig.pods["web-0"]
    rig.after(2, lambda: (old["metadata"]["annotations"].update({SURGE: "{"}), rig.changed(old)))
    assert "serves on without a ReplicaSet" in rig.run(SURGING).failures[0]
    rig.run(IDLE)
    assert "default/web-0 is outside its ReplicaSet" in rig.disbelieved[0]


def test_a_rollout_that_recreates_ends_the_old_pod_at_once():
    rig = Rig([*NODES, *WEB])
    rig.fate = lambda _: NEVER
    killed_in_mid_surge(rig)
    for item in rig.objects:
        if item["kind"] == "Deployment":
            item["spec"]["strategy"] = {"type": "Recreate"}
    rig.roll_out("web")
    rig._wanted_of = lambda _, model: 0
    rig.control("web")
    rig.run(IDLE)
    assert "web-0" not in rig.live("web")


@pytest.mark.parametrize("keeps_history", [True, False])
@pytest.mark.parametrize("kind", ["Service", "PodDisruptionBudget"])
def test_a_rollout_takes_the_old_pod_that_only_a_selector_on_its_hash_still_wants(kind, keeps_history):
    by_hash = {"app": "web", TEMPLATE_HASH: "1"}
    tied = service_for("web", selector=by_hash) if kind == "Service" else shared_budget(["web"], 1)
    rig = Rig([*NODES, *WEB, tied])
    if kind == "Service":
        rig.endpoints_follow = False
    else:
        rig.objects[-1]["spec"]["selector"], rig._count_for_budget = {"matchLabels": by_hash}, lambda _: None
    rig.fate = lambda new: NEVER if new["metadata"]["labels"][TEMPLATE_HASH] == "1" else [(3, "Ready")]
    rig.after(2, lambda: rig.roll_out("web", keep_history=keeps_history))
    rig.run(SURGING)
    rig.pass_time(10)
    rig.run(IDLE)
    assert (list(rig.live("web").values()), rig.fewest["web"], rig.litter()) == (["new"], 1, [])


def test_a_pod_that_someone_gives_back_by_hand_loses_its_mark():
    rig = Rig([*NODES, *WEB])
    rig.fate, owners = (lambda _: NEVER), rig.pods["web-0"]["metadata"]["ownerReferences"]

    def give_back():
        rig.pods["web-0"]["metadata"]["ownerReferences"] = owners
        rig.changed(rig.pods["web-0"])
        rig.control("web")

    rig.after(3, give_back)
    record = rig.run(SURGING)
    assert (len(rig.sent(commands.Unmark)), record.errors, rig.litter()) == (1, [], [])
