"""The guard in virtual time: which evictions it holds, for how long, and what it does meanwhile."""

import json

import pytest

from descheduler.decoding.entries import Name
from descheduler.execution import commands, events
from descheduler.execution.state.store import StateStore
from descheduler.service.webhook.evictions import review_eviction
from descheduler.testing import budget, deployment, node, pod, replicas
from tests.specs import thing
from tests.unit.execution.guard.scenarios import NODES, SPOT, WEB, drain, ends, guarded, recreate, rules
from tests.unit.objects import shared_budget
from tests.unit.rig import BLIND, Rig
from tests.unit.toy_api import DENIAL
from tests.unit.toy_cluster import CRASHES, NEVER


def test_an_only_replica_is_held_surged_taken_out_of_its_service_and_evicted_by_us():
    rig = guarded(*WEB)
    drainer = drain(rig)
    assert (drainer.evicted, rig.evicted, rig.fewest["web"]) == ({}, ["web-0"], 1)
    assert rig.unready_for["web-0"] >= 3 and ends(rig) == {"web-0": "Moved"} and rig.litter() == []


def test_replicas_without_a_budget_go_a_quarter_at_a_time_each_after_an_earlier_ones_replacement():
    rig = guarded(*replicas("set", ["old"] * 8, owner="CloneSet"))
    rig.fate = lambda _: [(7, "Ready")]
    drainer = drain(rig)
    assert (drainer.evicted, len(rig.evicted), rig.fewest["set"]) == ({}, 8, 6)


def test_an_only_replica_that_cannot_surge_is_let_through_at_once_and_recorded_as_downtime():
    rig = guarded(*replicas("db", ["old"], owner="StatefulSet"))
    drainer = drain(rig)
    assert (drainer.answers, list(drainer.evicted), ends(rig)) == ({}, ["db-0"], {"db-0": "Downtime"})


def test_pods_that_serve_nobody_or_belong_to_the_node_are_let_through():
    others = [
        pod("unready", "old", ready=False),
        pod("job", "old", owner="Job", restartPolicy="Never"),
        pod("agent", "old", owner="DaemonSet"),
        pod("bare", "old", owner=None),
    ]
    rig = guarded(*others)
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    answers = [rig.executor.guard.answer("default", each["metadata"]["name"], rig.now).code for each in others]
    assert answers == [0] * 4 and rig.executor.is_idle


def test_a_cordon_alone_starts_nothing_and_nor_does_an_eviction_on_an_open_node():
    rig = guarded(*WEB)
    assert rig.executor.guard.answer("default", "web-0", rig.now).code == 0
    rig.change_node("old", unschedulable=True)
    rig.step_for(30)
    assert rig.commands == []


@pytest.mark.parametrize("objects", [WEB, replicas("web", ["old", "new"])], ids=["surge", "spare replica"])
@pytest.mark.parametrize(("asked", "sent"), [(600, 600), (31, 31), (30, None), (0, None), (None, None)])
def test_our_eviction_gives_the_pod_as_long_to_stop_as_its_drainer_would_have(objects, asked, sent):
    rig = guarded(*objects)
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    assert rig.executor.guard.answer("default", "web-0", rig.now, grace_seconds=asked).code == 429
    rig.step_until(lambda: rig.evicted)
    assert [each.grace_seconds for each in rig.commands if isinstance(each, commands.Evict)] == [sent]


def test_a_drainers_grace_period_outlasts_a_restart():
    rig = guarded(*WEB)
    rig.fate = lambda _: [(15, "Ready")]
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    rig.executor.guard.answer("default", "web-0", rig.now)
    rig.step_for(2)
    rig.executor.guard.answer("default", "web-0", rig.now, grace_seconds=120)
    rig.step_for(2)
    rig.store = StateStore()
    rig.store.absorb(rig.stored, rig.now)
    rig.start(rules())
    rig.step_until(lambda: rig.evicted)
    assert [each.grace_seconds for each in rig.commands if isinstance(each, commands.Evict)] == [120]


def test_a_drainers_grace_period_does_not_end_the_hold_on_a_spot_node():
    rig = guarded(*WEB, nodes=[node("old", labels={"eks.amazonaws.com/capacityType": "SPOT"}), node("new")])
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    assert rig.executor.guard.answer("default", "web-0", rig.now, grace_seconds=120).code == 429


def test_the_policys_protections_windows_and_limits_do_not_apply():
    rig = Rig(
        [*NODES, *deployment("web", ["old"], annotations={"karpenter.sh/do-not-disrupt": "true"}, priority=2 * 10**9)]
    )
    closed = {"windows": [{"schedule": "0 0 1 6 *", "duration": "1m"}], "surge": "Never"}
    rig.start(rules(pacing=closed, maxNoOfPodsToEvictTotal=0))
    drain(rig, taint="karpenter.sh/disrupted")
    assert (rig.evicted, rig.fewest["web"]) == (["web-0"], 1)


def test_the_answer_names_the_failure_and_the_hold_still_ends_in_time():
    rig = guarded(*WEB, hold_for="1m")
    rig.fate, began = lambda _: CRASHES, rig.now
    drainer = drain(rig)
    assert "CrashLoopBackOff" in drainer.answers["web-0"][-1] and 60 <= drainer.evicted["web-0"] - began < 66
    assert len(rig.sent(commands.Release)) == 2 and ends(rig) == {"web-0": "Expired"}


@pytest.mark.parametrize(("taint", "seconds"), [(SPOT, 80), ("ToBeDeletedByClusterAutoscaler", 100)])
def test_a_hold_ends_before_a_drainer_with_two_minutes_gives_up(taint, seconds):
    rig = guarded(*WEB)
    rig.fate, began = lambda _: NEVER, rig.now
    assert seconds <= drain(rig, taint=taint).evicted["web-0"] - began < seconds + 6


def test_a_hold_ends_within_the_thirty_seconds_of_an_azure_spot_node():
    rig = guarded(*WEB, nodes=[node("old", labels={"kubernetes.azure.com/scalesetpriority": "spot"}), NODES[1]])
    rig.fate, began = lambda _: NEVER, rig.now
    assert drain(rig, taint="remediator.kubernetes.azure.com/unschedulable").evicted["web-0"] - began < 21


def test_with_no_room_the_old_pod_serves_until_the_autoscalers_node_has_come():
    rig = guarded(*WEB, nodes=NODES[:1])
    rig.after(150, lambda: rig.add_node(node("fresh", 64000)))
    drainer = drain(rig)
    assert "a node with room" in drainer.answers["web-0"][5]
    assert (drainer.evicted, rig.fewest["web"], list(rig.live("web").values())) == ({}, 1, ["fresh"])


def test_an_uncordon_undoes_the_surge():
    rig = guarded(*WEB)
    rig.fate = lambda _: NEVER
    drainer = drain(rig, seconds=10)
    drainer.is_running = False
    rig.change_node("old", unschedulable=False)
    rig.step_for(10)
    assert (rig.live("web"), rig.litter(), ends(rig)) == ({"web-0": "old"}, [], {"web-0": "CalledOff"})
    assert rig.store.state.holds == {} and rig.executor.is_idle


def test_an_urgent_taint_starts_every_move_at_once_with_only_replicas_first_and_takes_nothing_down():
    singles = [each for number in range(6) for each in deployment(f"one{number}", ["old"])]
    rig = guarded(*deployment("a-pair", ["old", "new"]), *singles, *replicas("db", ["old"], owner="StatefulSet"))
    rig.fate = lambda _: [(20, "Ready")]
    rig.change_node("old", taints=[{"key": SPOT, "effect": "NoSchedule"}])
    rig.step_for(10)
    first_writes = [each.pod.name for each in rig.sent(commands.Release | commands.Evict)]
    assert first_writes == [*(f"one{n}-0" for n in range(6)), "a-pair-0"]
    rig.step_for(30)
    assert len(rig.evicted) == 7 and rig.live("db") == {"db-0": "old"}


def test_after_a_restart_a_holds_time_does_not_begin_again():
    rig = guarded(*WEB, hold_for="1m")
    rig.fate, began = lambda _: NEVER, rig.now
    drainer = drain(rig, seconds=41)
    rig.store = StateStore()
    rig.store.absorb(rig.stored, rig.now)
    rig.start(rules("1m"))
    rig.step_until(lambda: drainer.is_done)
    assert 60 <= drainer.evicted["web-0"] - began < 66


def test_our_own_pod_moves_after_the_others():
    rig = guarded(*deployment("descheduler", ["old"]), *deployment("web", ["old"] * 3), own_pod="default/descheduler-0")
    assert drain(rig).evicted == {} and rig.evicted == ["web-0", "web-1", "web-2", "descheduler-0"]


def test_our_standby_replica_moves_after_the_other_workloads_and_before_us():
    rig = guarded(*deployment("ours", ["old", "old"]), *WEB, own_pod="default/ours-0")
    starts = rig.fate
    rig.fate = lambda new: [(20, "Ready")] if new["metadata"]["labels"]["app"] == "web" else starts(new)
    assert drain(rig).evicted == {} and rig.evicted == ["web-0", "ours-1", "ours-0"]


def test_a_drainer_that_never_pauses_causes_no_more_requests():
    sent = []
    for pause in (5, 0.01):
        rig = guarded(*WEB)
        drain(rig, pause=pause)
        sent.append([type(command) for command in rig.commands])
    assert sent[0] == sent[1]


def test_after_its_time_the_drainer_cannot_spend_what_a_surge_has_lent_the_budget():
    rig = Rig([*NODES, *WEB, shared_budget(["web"], 1)])
    rig.start(rules("10s", pacing={"minReadySeconds": 20}))
    rig.fate = lambda _: [(5, "Ready"), (20, "CrashLoopBackOff")]
    drainer = drain(rig, seconds=200, pause=1)
    assert (drainer.evicted, rig.evicted, rig.fewest["web"]) == ({}, [], 1)


def test_a_quota_with_room_for_one_more_pod_serves_each_surge_in_turn():
    quota = thing("ResourceQuota", "pods", spec={"hard": {"pods": "3"}}, status={"hard": {"pods": "3"}})
    rig = Rig([*NODES, *deployment("a", ["old"]), *deployment("b", ["old"]), quota])
    (quota,) = (each for each in rig.objects if each["kind"] == "ResourceQuota")
    objects = rig.current_objects
    rig.current_objects = lambda: quota["status"].update(used={"pods": str(len(rig.pods))}) or objects()
    rig.start(rules())
    assert drain(rig).evicted == {} and rig.fewest == {"a": 1, "b": 1}


def test_if_another_webhook_denies_our_eviction_the_drainer_gets_to_see_that_itself():
    rig = guarded(*WEB)
    rig.api.fault = lambda verb, *_: DENIAL if "evict" in verb else None
    assert len(drain(rig).answers["web-0"]) == 1 and rig.sent(commands.Release) != []


def test_a_budget_that_allows_nothing_is_left_to_the_api_server():
    rig = guarded(*WEB, budget("web", 0, 1))
    drainer = drain(rig, seconds=30)
    assert (drainer.answers, drainer.evicted, rig.evicted, ends(rig)) == ({}, {}, [], {})


def test_a_guard_that_cannot_watch_the_cluster_lets_evictions_through():
    rig = guarded(*WEB)
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    rig.tell(BLIND)
    rig.step_for(11)
    assert rig.executor.guard.answer("default", "web-0", rig.now).code == 0


def test_an_expired_hold_stays_so_for_a_drainer_that_pauses_and_counts_only_if_an_eviction_passes():
    rig = guarded(*WEB, hold_for="40s")
    rig.fate = lambda _: NEVER
    drain(rig, seconds=3).is_running = False
    rig.step_for(300)
    assert ends(rig) == {"web-0": "CalledOff"}
    drainer = drain(rig)
    (hold,) = rig.executor.take_standing_record(rig.now + 60).holds
    assert (drainer.answers, hold.end, hold.downtime) == ({}, "Expired", True)


@pytest.mark.parametrize(
    ("asked", "code"), [({}, 404), ({"uid": "second"}, 0), ({"uid": "default-set-0-pod"}, 0)], ids=str
)
def test_only_an_eviction_by_name_is_told_that_a_pod_with_a_reused_name_has_gone(asked, code):
    rig = guarded(*replicas("set", ["old", "new"], owner="StatefulSet"))
    rig.idle_controllers.add("set")
    drain(rig, pause=1000, seconds=5)
    recreate(rig, "set-0")
    rig.step_for(1)
    for _ in range(3):  # a second drainer, and one that has paused
        verdict = rig.executor.guard.answer("default", "set-0", rig.now, **asked)
        assert verdict.code == code and (not code or verdict.unseen_node == "new")
        rig.step_for(100)


def eviction_review(*, dry_run=None, annotations=None, **request):
    eviction = {"kind": "Eviction", "metadata": {"annotations": annotations}, "deleteOptions": {"dryRun": dry_run}}
    fields = {"uid": "7", "operation": "CREATE", "namespace": "shop", "name": "web-0", "object": eviction}
    return json.dumps({"request": fields | request}).encode()


@pytest.mark.parametrize(
    ("body", "is_held"),
    [
        (eviction_review(), True),
        (eviction_review(dry_run=["All"]), False),
        (eviction_review(dryRun=True), False),
        (eviction_review(annotations={"requested-by": "sigs.k8s.io/descheduler"}), False),
        (eviction_review(object={"kind": "Pod"}), False),
    ],
)
def test_the_webhook_asks_the_guard_only_about_real_evictions_by_others(body, is_held):
    response = json.loads(review_eviction(body, lambda *key: (429, "/".join(key[:2]))))["response"]
    status = {"code": 429, "reason": "TooManyRequests", "message": "shop/web-0"}
    assert response == {"uid": "7", "allowed": not is_held, **({"status": status} if is_held else {})}


@pytest.mark.parametrize("body", [b"", b"[]", b"[" * 100_000, b"\xff", eviction_review(name="x" * 300)])
def test_what_is_no_review_never_reaches_the_guard(body):
    assert review_eviction(body, pytest.fail) is None


def test_only_a_hold_that_was_told_of_may_be_repeated_and_only_while_the_watches_work():
    rig = guarded(*WEB)
    guard = rig.executor.guard
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    assert (guard.repeats(rig.now), guard.known_keys()) == ({}, set())
    held, uid = guard.answer("default", "web-0", rig.now), rig.cache.named("default", "web-0").uid
    assert guard.repeats(rig.now) == {"default/web-0": (uid, held.message, pytest.approx(300))}
    rig.tell(BLIND)
    assert (guard.repeats(rig.now), guard.known_keys()) == ({}, {"default/web-0"})


def test_a_node_that_is_cordoned_again_in_the_middle_of_an_undo_is_not_kept_waiting_as_after_a_failure():
    rig = guarded(*WEB)
    starts, rig.fate = rig.fate, lambda _: NEVER
    drain(rig, seconds=10).is_running = False
    rig.change_node("old", unschedulable=False)
    rig.step_until(lambda: rig.store.state.holds == {})
    rig.fate = starts
    drainer = drain(rig, seconds=20)
    assert (drainer.is_done, drainer.evicted, rig.evicted, rig.fewest["web"]) == (True, {}, ["web-0"], 1)


def test_an_urgent_node_that_is_deleted_just_before_a_cycle_is_forgotten():
    rig = guarded(*WEB, nodes=[*NODES, node("spot", 64000)])
    rig.change_node("spot", taints=[{"key": SPOT, "effect": "NoSchedule"}])
    rig.step_for(1)
    rig.tell(events.Relisted("Node", {Name("", "old"), Name("", "new")}))
    rig.submit()
    rig.step_for(10)
    assert "spot" not in rig.cache.snapshot.nodes and rig.executor.is_idle
