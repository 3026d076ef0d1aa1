"""A guarded drain takes no step that does not help, and leaves the plain way its time."""

from unittest.mock import ANY

import pytest

from descheduler.execution import commands, events
from descheduler.execution.guard.guard import GuardAnswer
from descheduler.execution.state.store import StateStore
from descheduler.kube.client import Reply
from descheduler.model.pace import Deadline
from descheduler.model.pod import DAEMON_SET_POD, DO_NOT_DISRUPT
from descheduler.planning.config.settings import Pacing, Settings
from descheduler.planning.drains.command import deadline_of
from descheduler.planning.drains.deadlines import paces_for
from descheduler.planning.policy import Policy
from descheduler.testing import NOW, ago, budget, deployment, node, plan, pod, policy, replicas
from tests.specs import HOST, beside, needs, service_for, taints, thing
from tests.unit.drainers import Drainer
from tests.unit.execution.guard.scenarios import NODES, SPOT, WEB, drain, guarded, recreate, rules
from tests.unit.objects import shared_budget
from tests.unit.rig import Rig
from tests.unit.toy_api import DENIAL, THROTTLED
from tests.unit.toy_cluster import CRASHES, NEVER, is_stopped

BUSY = Reply(429, {"message": 'admission webhook "operator" denied the request: rebalancing'}, None)
AUTOSCALER, KARPENTER = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"


def web(old, new=0, **more):
    return [*deployment("web", ["old"] * old + ["new"] * new, 100, **more), service_for("web")]


def with_label(key, value):
    return [node("old", 64000, labels={key: value}), NODES[1]]


def seconds_until_evicted(rig, **how):
    drainer = Drainer(rig, "old", **how)
    rig.step_until(
        lambda: len(rig.evicted) + len(drainer.evicted) == len(drainer.pods) or rig.now > drainer.began + 400
    )
    return rig.now - drainer.began


# Which pods surge, and how many go at once


@pytest.mark.parametrize("pods", [(1, 2), (2, 0), (3, 0)], ids=str)
def test_a_replica_surges_neither_while_others_serve_nor_while_one_is_on_its_way(pods):
    rig = guarded(*web(*pods), floor=10)
    assert drain(rig).evicted == {} and rig.sent(commands.Release) == []
    assert rig.fewest["web"] == sum(pods) - 1 and min(rig.unready_for.values()) >= 3


@pytest.mark.parametrize("allowed", [1, 3, 8])
def test_replicas_go_side_by_side_as_far_as_their_budget_allows(allowed):
    rig = guarded(*web(8, 4), budget("web", allowed, 12))
    rig.fate = lambda _: [(10, "Ready")]
    waves = -(-8 // allowed)
    assert seconds_until_evicted(rig) < waves * 15 - 9 and rig.fewest["web"] == 12 - allowed
    assert rig.sent(commands.ResumeTraffic) == [] and min(rig.unready_for.values()) >= 3


def test_replicas_that_each_have_a_service_go_in_turn():
    pods = [pod(f"db-{n}", "old", app="db", owner="CloneSet", labels={"index": str(n)}) for n in range(3)]
    rig = guarded(*pods, *(service_for("db", name=f"db-{n}", selector={"index": str(n)}) for n in range(3)))
    assert drain(rig).evicted == {} and rig.fewest["db"] == 2


def test_a_replica_that_is_broken_holds_up_no_other():
    rig = guarded(*web(2, 2))
    rig.report(rig.pods["web-3"], "CrashLoopBackOff")
    assert seconds_until_evicted(rig) < 12 and len(rig.evicted) == 2


def test_a_pod_bound_for_a_new_node_leaves_its_service_once():
    apps = [each for n in range(4) for each in (*deployment(f"app{n}", ["old"] * 2), service_for(f"app{n}"))]
    rig = guarded(*apps, floor=10)
    rig.fate = lambda _: [(15, "Ready")]
    assert seconds_until_evicted(rig) < 40 and len(rig.sent(commands.StopTraffic)) == 8


# Deadlines


@pytest.mark.parametrize(
    ("start", "has_floor", "has_grace"), [(1, True, True), (8, False, True), (14, False, False)], ids=str
)
def test_the_floor_is_dropped_first_and_then_the_grace_so_that_a_spot_node_is_emptied(start, has_floor, has_grace):
    pods = web(5 if start > 1 else 3, 1)
    for each in (each for each in pods if each["kind"] == "Pod"):
        each["metadata"]["creationTimestamp"] = pod("older", "old", age=86400 + start)["metadata"]["creationTimestamp"]
    rig = guarded(*pods, budget("web", 1, len(pods) - 3), floor=10)
    rig.fate = lambda _: [(start, "Ready")]
    began = []
    rig.before = lambda command: isinstance(command, commands.IntendStop | commands.Evict) and began.append(rig.now)
    assert seconds_until_evicted(rig, taint=SPOT) < 80 and (rig.unready_for["web-0"] >= 3) == has_grace
    first_wait = began[1 + has_grace] - began[has_grace]
    assert (first_wait >= start + 9) == has_floor


@pytest.mark.parametrize("label", [("karpenter.sh/capacity-type", "spot"), ("eks.amazonaws.com/capacityType", "SPOT")])
def test_the_drain_of_a_spot_node_is_taken_for_its_notice(label):
    rig = guarded(*WEB, nodes=with_label(*label))
    rig.fate = lambda _: NEVER
    assert 80 <= seconds_until_evicted(rig, taint=KARPENTER) < 86


def test_all_holds_of_a_node_end_together_although_its_drainer_asks_for_one_pod_after_another():
    rig = guarded(*WEB, *deployment("api", ["old"]), hold_for="1m")
    rig.fate, guard = lambda _: NEVER, rig.executor.guard
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    assert guard.answer("default", "web-0", rig.now).code == 429
    rig.step_for(50)
    assert guard.answer("default", "api-0", rig.now).code == 429
    rig.step_for(11)
    assert [guard.answer("default", name, rig.now).code for name in ("web-0", "api-0")] == [0, 0]


def test_where_a_budget_would_block_the_plain_way_for_ever_no_step_is_left_out():
    rig = guarded(*WEB, shared_budget(["web"], 1), hold_for="10s", floor=20)
    assert seconds_until_evicted(rig) > 23 and rig.unready_for["web-0"] >= 3


@pytest.mark.parametrize("start", [8, 10, 12, 14])
def test_a_pod_that_surges_near_the_deadline_leaves_its_service_once(start):
    rig = guarded(*WEB, hold_for="25s", floor=10)
    rig.fate = lambda _: [(start, "Ready")]
    assert drain(rig).evicted == {} and rig.fewest["web"] == 1
    assert len(rig.sent(commands.StopTraffic)) == 1 and rig.sent(commands.ResumeTraffic) == []


def sleeping(seconds):
    return {"container": {"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}}


@pytest.mark.parametrize(
    ("label", "spec", "latest"),
    [
        (("a", "b"), {"terminationGracePeriodSeconds": 30}, 80),
        (("a", "b"), {"terminationGracePeriodSeconds": 90}, 25),
        (("a", "b"), {"terminationGracePeriodSeconds": 600}, 0),
        (("cloud.google.com/gke-spot", "true"), sleeping(5), 15),
        (("cloud.google.com/gke-spot", "true"), sleeping(20), 5),
    ],
    ids=str,
)
def test_a_pod_keeps_the_time_that_it_needs_to_stop_before_its_node_is_lost(label, spec, latest):
    rig = guarded(*deployment("web", ["old"], **spec), nodes=with_label(*label))
    rig.fate = lambda _: NEVER
    assert latest <= seconds_until_evicted(rig, taint=SPOT, pause=1) < latest + 2


def test_a_pod_that_may_need_all_of_its_drainers_patience_is_not_held():
    rig = guarded(*deployment("web", ["old"], terminationGracePeriodSeconds=120))
    rig.fate = lambda _: NEVER
    assert seconds_until_evicted(rig, taint="aws-node-termination-handler/asg-lifecycle-termination") < 1


@pytest.mark.parametrize(
    ("timeout", "grace", "sleep", "evict_by"),
    [(30, 30, 0, 15), (300, 30, 0, 265), (300, 120, 60, 175), (300, 600, 0, 265), (300, 600, 60, 235)],
)
def test_a_timeout_leaves_a_pod_its_grace_period_or_its_sleep_if_the_plain_way_would(timeout, grace, sleep, evict_by):
    rig = guarded(pod("web", "old", terminationGracePeriodSeconds=grace, **sleeping(sleep)))
    shape = rig.cache.named("default", "web").shape
    assert deadline_of(timeout, Policy(Settings(), ()), now=0).for_pod(shape).evict_by == evict_by


@pytest.mark.parametrize(("stopping_for", "has_grace"), [(2, True), (20, False)])
def test_a_statefulset_that_is_slow_to_stop_does_without_the_grace_from_then_on(stopping_for, has_grace):
    owner = thing("StatefulSet", "db", spec={"replicas": 4}, status={}, metadata={"uid": "default-db"})
    first, *rest = replicas("db", ["old"] * 4, owner="StatefulSet")
    first["metadata"]["deletionTimestamp"] = ago(stopping_for - 30)
    evicted = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": ago(stopping_for)}
    first["status"]["conditions"].append(evicted)
    spent = budget("db", 0)
    spent["spec"]["maxUnavailable"], spent["status"]["expectedPods"] = 1, 4
    notice, paces = Deadline(NOW + 80 - stopping_for, is_lost=True, stop_by=NOW + 115 - stopping_for), {}
    for stopping in ([first], []):
        cluster = guarded(owner, spent, *stopping, *rest).cache.cluster()
        cluster.set_paces(paces)
        paces = paces_for(cluster, {"old": notice}, Pacing(), NOW)
        assert all(pace.grace for pace in paces.values()) == has_grace


@pytest.mark.parametrize(("needed", "is_down"), [(0, True), (1, False)])
def test_an_expired_hold_counts_as_downtime_unless_a_budget_keeps_the_pod(needed, is_down):
    rig = guarded(*WEB, shared_budget(["web"], needed), hold_for="10s")
    rig.fate = lambda _: NEVER
    drain(rig, seconds=20)
    holds = rig.executor.take_standing_record(rig.now + 60).holds
    assert any(hold.downtime for hold in holds) == is_down == (not rig.ready("web"))


@pytest.mark.parametrize(("has_budget", "moved"), [(True, 1), (False, 4)])
def test_after_its_drainer_has_stopped_only_the_pods_go_that_it_would_have_evicted(has_budget, moved):
    rig = guarded(*web(4), *([budget("web", 1, 4)] if has_budget else []), floor=10)
    drain(rig, seconds=2).is_running = False
    rig.step_for(100)
    assert len(rig.evicted) == moved


# Holds that cannot help


def test_a_statefulsets_pod_that_comes_back_to_the_node_is_not_moved_again():
    rig = guarded(*replicas("set", ["old", "new"], owner="StatefulSet"))
    rig.idle_controllers.add("set")
    drain(rig, pause=1000, seconds=8)
    recreate(rig, "set-0", "old")
    rig.step_for(1)
    assert rig.executor.guard.answer("default", "set-0", rig.now) == GuardAnswer(404, ANY)
    assert rig.executor.guard.answer("default", "set-0", rig.now, uid="second").code == 0


def test_a_young_replica_that_has_lost_its_readiness_is_not_waited_for():
    rig = guarded(*web(1, 1, age=30))
    rig.report(rig.pods["web-1"], "NotReady")
    assert seconds_until_evicted(rig) < 10 and rig.fewest["web"] == 1


PINS = {
    "selector": {"nodeSelector": {HOST: "old"}},
    "affinity": {"affinity": needs(HOST, "old", "gone")},
    "itself": {"affinity": beside("web")},
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("pin", PINS)
def test_a_pod_that_no_new_node_could_take_waits_for_none(pin, count):
    rig = guarded(*deployment("web", ["old"] * count, **PINS[pin]), service_for("web"))
    rig.change_node("new", unschedulable=True)  # the toy scheduler knows no other way to leave a pod Pending
    assert seconds_until_evicted(rig) < 16 and rig.sent(commands.Release) == []


def test_the_last_replica_does_not_wait_for_a_pod_that_an_ordered_statefulset_will_not_make():
    owner = thing("StatefulSet", "db", spec={"replicas": 3}, status={}, metadata={"uid": "default-db"})
    pods = replicas("db", ["old"] * 3, owner="StatefulSet")
    pods[0] = pod("db-0", None, app="db", owner="StatefulSet", age=5, nodeSelector={HOST: "old"})
    rig = guarded(owner, *pods, service_for("db"))
    rig.idle_controllers.add("db")
    assert seconds_until_evicted(rig) < 16


@pytest.mark.parametrize(
    "fate",
    [[(1, "CrashLoopBackOff"), (11, "NotReady"), (40, "Ready")], [(1, "Ready"), (3, "NotReady"), (8, "Ready")]],
    ids=["crash", "probe"],
)
def test_a_replacement_that_recovers_is_kept(fate):
    rig = guarded(*WEB, floor=10)
    rig.fate = lambda _: fate
    assert fate[-1][0] + 10 < seconds_until_evicted(rig) < fate[-1][0] + 18
    assert len(rig.sent(commands.Release)) == 1 and rig.fewest["web"] == 1


@pytest.mark.parametrize(("down_for", "has_failed"), [(10, False), (30, True)])
def test_so_is_one_that_crashes_after_its_success(down_for, has_failed):
    rig = guarded(*WEB)
    rig.fate = lambda _: [(1, "Ready"), (20, "CrashLoopBackOff"), (20 + down_for, "Ready")]
    drain(rig)
    rig.step_for(60)
    assert bool(rig.store.backoff()) == has_failed


@pytest.mark.parametrize("fate", [CRASHES, [(1, "ImagePullBackOff")], NEVER], ids=["crashes", "no image", "hangs"])
def test_an_only_replica_in_a_stuck_rollout_is_let_through_at_once(fate):
    rig = guarded(*WEB)
    rig.fate = lambda _: fate
    rig.roll_out("web")
    rig.step_for(5 if fate else 125)
    assert seconds_until_evicted(rig) < 6 and rig.evicted == []


def test_an_only_replica_in_a_rollout_that_goes_well_is_held_until_that_has_replaced_it():
    rig = guarded(*WEB)
    rig.fate = lambda _: [(30, "Ready")]
    rig.roll_out("web")
    rig.step_for(1)
    assert drain(rig).evicted == {} and rig.fewest["web"] == 1


@pytest.mark.parametrize("pods", [WEB, web(1, 1), [*WEB, shared_budget(["web"], 1)]], ids=["surge", "spare", "budget"])
@pytest.mark.parametrize("refusal", [DENIAL, BUSY], ids=["403", "429"])
def test_if_only_our_real_eviction_is_refused_the_drainer_evicts_and_nothing_is_done_twice(pods, refusal):
    rig = guarded(*pods)
    rig.api.fault = lambda verb, *_: refusal if verb == "evict" else None
    assert seconds_until_evicted(rig) < 11 and rig.fewest["web"] == 1
    assert len(rig.sent(commands.StopTraffic)) == 1 and rig.sent(commands.GiveBack) == []


def test_a_budget_whose_status_lags_for_a_moment_costs_only_a_moment():
    rig = guarded(*web(1, 2), budget("web", 1, 3))
    spent = [Reply(429, {"details": {"causes": [{"reason": "DisruptionBudget"}]}}, None)]
    rig.api.fault = lambda verb, *_: spent.pop() if verb == "dry evict" and spent else None
    assert seconds_until_evicted(rig) < 6 and rig.unready_for["web-0"] >= 3


@pytest.mark.parametrize(("budgets", "stated"), [([], {"uid", "resourceVersion"}), ([budget("web", 1, 3)], {"uid"})])
def test_under_a_budget_no_eviction_can_conflict_with_the_kubelet_since_that_would_spend_it(budgets, stated):
    rig, sent = guarded(*web(1, 2), *budgets), []
    rig.api.fault = lambda verb, _, body: sent.append(body) if verb == "evict" else None
    drain(rig)
    assert [set(body["deleteOptions"]["preconditions"]) for body in sent] == [stated]


def test_if_only_we_are_throttled_the_drainer_is_soon_let_through():
    rig = guarded(*WEB)
    rig.api.fault = lambda *_: THROTTLED
    assert seconds_until_evicted(rig) < 40


def test_an_eviction_that_is_let_through_cannot_spend_what_a_traffic_stop_has_just_taken():
    rig = guarded(*web(2, 2), budget("web", 1, 4), hold_for="1s")
    rig.change_node("old", unschedulable=True)
    rig.step_for(0.5)
    rig.watches_others, guard = False, rig.executor.guard  # the budget's status lags
    assert [guard.answer("default", name, rig.now).code for name in ("web-0", "web-1")] == [429, 429]
    rig.step_for(2)
    assert is_stopped(rig.pods["web-0"]) and guard.answer("default", "web-1", rig.now).code == 429


def test_a_flap_does_not_start_a_holds_time_again():
    rig = guarded(*WEB, hold_for="30s", nodes=NODES[:1])
    for moment in range(2, 60, 5):
        rig.after(moment, lambda: "web-0" in rig.pods and rig.report(rig.pods["web-0"], "NotReady"))
        rig.after(moment + 1, lambda: "web-0" in rig.pods and rig.report(rig.pods["web-0"], "Ready"))
    assert 30 <= seconds_until_evicted(rig) < 36


# Going forward


def restart(rig):
    rig.tell(events.Stop("told to stop"))
    rig.step_until(lambda: rig.executor.ended)
    rig.store = StateStore()
    rig.store.absorb(rig.stored, rig.now)
    rig.start(rules())


def test_a_guard_that_is_told_to_stop_leaves_its_surge_to_the_next():
    rig = guarded(*WEB)
    rig.fate = lambda _: [(20, "Ready")]
    drainer = drain(rig, seconds=6)
    restart(rig)
    rig.step_until(lambda: drainer.is_done)
    assert (rig.evicted, len(rig.sent(commands.Release)), rig.sent(commands.GiveBack)) == (["web-0"], 1, [])


def test_a_cycle_between_a_holds_plan_and_its_start_costs_it_nothing():
    rig = guarded(*WEB)
    rig.change_node("old", unschedulable=True)
    rig.step_for(1)
    assert rig.executor.guard.answer("default", "web-0", rig.now).code == 429
    rig.submit()
    rig.step_for(2)
    assert len(rig.sent(commands.Release)) == 1 and rig.executor.take_standing_record(rig.now + 60).errors == []


def test_a_name_that_was_held_is_known_after_a_restart_and_until_the_node_is_opened():
    rig = guarded(*replicas("set", ["old", "new"], owner="StatefulSet"))
    rig.idle_controllers.add("set")
    drain(rig, pause=1000, seconds=5)
    recreate(rig, "set-0")
    stored = rig.stored
    rig.step_for(1)
    rig.change_node("old", unschedulable=False)
    rig.step_for(1)
    assert rig.executor.guard.answer("default", "set-0", rig.now).code == 0
    rig.store = StateStore()
    rig.store.absorb(stored, rig.now)
    rig.start(rules())
    assert rig.executor.guard.answer("default", "set-0", rig.now).code == 404


def test_the_traffic_stop_of_a_replacement_whose_own_node_is_drained_is_no_failure():
    rig = guarded(*web(1, 2), nodes=[*NODES, node("third", 64000)], floor=10)
    drain(rig, seconds=6)
    (new,) = (each for name, each in rig.pods.items() if "new" in name)
    serving = new["status"]["conditions"]
    new["status"]["conditions"] = [serving[0] | {"status": "False", "reason": "TrafficStopped"}]
    rig.changed(new)
    rig.step_for(20)
    assert is_stopped(new) and rig.executor.take_standing_record(rig.now + 60).failed == []


def test_a_surge_that_has_ended_is_reported_once_and_not_as_under_way():
    rig = guarded(*WEB, nodes=NODES[:1])
    rig.after(8, lambda: rig.add_node(node("fresh", 64000)))
    drain(rig)
    record = rig.executor.take_standing_record(rig.now + 60)
    assert ([each.evicted for each in record.results], record.warnings) == ([True], [])


@pytest.mark.parametrize("placement", [{"direct": True}, {"steer": True}], ids=str)
def test_a_drains_pods_do_not_land_on_a_node_that_a_policy_is_emptying(placement):
    busy = [pod(f"busy{number}", "full", 1000, owner=None) for number in range(3)]
    rig = Rig([node("old"), node("quiet"), node("full", 6000), *busy, *WEB, *deployment("api", ["quiet"], 100)])
    rig.change_node("old", unschedulable=True)
    rig.fate = lambda _: [(20, "Ready")]
    top = {"placement": placement, "drains": {"guard": True}, "pacing": {"surge": "WhenNeeded"}}
    rig.start(policy(top, ConsolidateNodes={"thresholds": {"cpu": 10}}))
    rig.step_for(0.2)
    batch = rig.submit()
    drain(rig)
    assert (list(batch.record.groups.values()), list(rig.live("web").values())) == (["Emptied"], ["full"])


# Autoscalers


@pytest.mark.parametrize(
    ("taint", "added"), [(KARPENTER, {DO_NOT_DISRUPT: "86701s"}), (AUTOSCALER, {DAEMON_SET_POD: "true"}), (None, {})]
)
def test_a_released_pod_is_hidden_from_the_autoscaler_that_drains_its_node_until_the_undo(taint, added):
    rig = guarded(*WEB)
    rig.fate, annotations = lambda _: NEVER, rig.pods["web-0"]["metadata"]["annotations"]
    drain(rig, seconds=3, taint=taint).is_running = False
    assert {key: value for key, value in annotations.items() if "descheduler" not in key} == added
    rig.change_node("old", taints=[], unschedulable=False)
    rig.step_for(10)
    assert (annotations, rig.litter()) == ({}, [])


def test_an_annotation_that_the_pod_had_before_stays_as_it_is():
    rig = guarded(*deployment("web", ["old"], annotations={DO_NOT_DISRUPT: "10m"}))
    rig.fate = lambda _: NEVER
    drain(rig, seconds=3, taint=KARPENTER).is_running = False
    rig.change_node("old", taints=[])
    rig.step_for(10)
    assert rig.sent(commands.GiveBack) and rig.pods["web-0"]["metadata"]["annotations"] == {DO_NOT_DISRUPT: "10m"}


def test_a_budgets_last_disruption_waits_while_cluster_autoscaler_begins_another_nodes_drain():
    rig = guarded(*deployment("web", ["old", "next", "new"]), budget("web", 1, 3), nodes=[*NODES, node("next")])
    rig.change_node("next", taints=[{"key": AUTOSCALER, "value": str(int(rig.now)), "effect": "NoSchedule"}])
    assert 6 < seconds_until_evicted(rig, taint=AUTOSCALER) < 10


@pytest.mark.parametrize(("allowed", "moved"), [(1, []), (2, ["web-0"])])
@pytest.mark.parametrize("taint", [AUTOSCALER, KARPENTER])
def test_a_policy_leaves_an_autoscaler_the_disruptions_that_its_drain_needs(taint, allowed, moved):
    nodes = [node("old", taints=["old"]), node("next", taints=[taint]), node("new")]
    report = plan(taints(), [*nodes, *deployment("web", ["old", "next", "new"]), budget("web", allowed, 3)])
    assert [row.pod for row in report.evictions] == moved
