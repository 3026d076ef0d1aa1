"""A pod leaves its Services before it is evicted, and whatever happens meanwhile, it serves again or is evicted."""

from dataclasses import replace

import pytest

from descheduler.execution import commands, events
from descheduler.model.pod import stop_intent_at
from descheduler.testing import budget, deployment, node, plan, replicas
from tests.specs import PRE_STOP, ballast, service_for, taints
from tests.unit.execution.scenarios import dropped, on_first
from tests.unit.objects import shared_budget
from tests.unit.rig import BLIND, WATCHING, Rig
from tests.unit.toy_api import DENIAL, SERVER_ERROR, Killed
from tests.unit.toy_cluster import is_ready, is_stopped

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
ONLY = [*deployment("web", ["old"]), service_for("web")]
SPARE = [*replicas("web", ["old", "new"], owner="CloneSet"), service_for("web")]
BOTH = pytest.mark.parametrize("web", [ONLY, SPARE], ids=["surge", "spare"])


def rules(**pacing):
    return taints({"pacing": {"waveTimeout": "20s", "surge": "WhenNeeded", "trafficGrace": "3s", **pacing}})


def while_stopped(rig, action):
    """Once, a second into the first stop."""
    actions = [action]
    rig.before = lambda c: rig.after(1, actions.pop()) if isinstance(c, commands.StopTraffic) and actions else None


def is_status_patch(verb, body):
    return verb == "patch" and "conditions" in body.get("status", {})


@BOTH
def test_the_pod_is_out_of_its_service_for_the_grace_before_it_is_evicted(web):
    rig = Rig([*NODES, *web])
    (result,) = rig.run(rules()).evictions
    assert result.pod.name == "web-0" and result.stopped_traffic and result.available
    assert 3 <= rig.unready_for["web-0"] < 3.6
    assert rig.fewest["web"] == 1 and rig.sent(commands.ResumeTraffic) == []


@pytest.mark.parametrize(
    ("web", "stops"),
    [
        (ONLY, True),
        (SPARE, True),
        (deployment("web", ["old"]), False),
        ([*deployment("web", ["old"], container=PRE_STOP), service_for("web")], False),
        ([*deployment("web", ["old"]), service_for("web", publishNotReadyAddresses=True)], False),
        ([*replicas("web", ["old"], owner="StatefulSet"), service_for("web")], False),
    ],
    ids=["surge", "spare", "no Service", "preStop", "publishes unready pods", "last endpoint"],
)
def test_only_a_pod_that_gains_from_it_waits_and_the_plan_says_which(web, stops):
    rig = Rig([*NODES, *web])
    rig.run(rules())
    assert [row.stops_traffic for row in plan(rules(), [*NODES, *web]).evictions] == [stops]
    assert bool(rig.unready_for["web-0"]) == bool(rig.sent(commands.StopTraffic)) == stops


@pytest.mark.parametrize("surge", ["Always", "Never"])
def test_waits_run_side_by_side_even_where_the_landing_is_a_tie(surge):
    apps = [f"app{number}" for number in range(12)]
    objects = [each for app in apps for each in (*deployment(app, ["old", "new"]), service_for(app))]
    rig = Rig([*NODES, node("new2", 64000), ballast("new2", 6100), *objects])
    at_once = []
    rig.before = lambda _: at_once.append(sum(map(is_stopped, rig.pods.values())))
    rig.run(rules(surge=surge))
    assert sorted(rig.evicted) == sorted(f"{app}-0" for app in apps)
    assert min(rig.unready_for.values()) >= 3 and max(at_once) >= 4


def test_two_workloads_under_one_budget_never_leave_their_services_together():
    objects = [each for app in "ab" for each in (*replicas(app, ["old", "new"]), service_for(app))]
    rig = Rig([*NODES, *objects, shared_budget("ab", 3)])
    rig.run(rules())
    assert sorted(rig.evicted) == ["a-0", "b-0"] and min(rig.unready_for.values()) >= 3
    assert [broken for _, _, broken in rig.losses] == [[], []]


@BOTH
def test_a_pod_that_its_kubelet_makes_ready_again_starts_its_wait_over(web):
    rig = Rig([*NODES, *web])
    ticks = [10, 2.9]
    rig.next_tick = lambda _: ticks.pop()
    rig.run(rules())
    assert len(rig.sent(commands.StopTraffic)) == 2 and rig.unready_for["web-0"] >= 3


@BOTH
def test_a_pod_that_is_made_ready_just_before_its_eviction_is_not_evicted_then(web):
    rig = Rig([*NODES, *web])
    flips = [lambda: rig.report(rig.pods["web-0"], "Ready")]
    rig.before = lambda command: flips.pop()() if isinstance(command, commands.Evict) and flips else None
    record = rig.run(rules())
    assert rig.evicted == ["web-0"] and rig.unready_for["web-0"] >= 3 and record.failures == []


def test_a_pod_that_someone_else_deletes_during_its_grace_holds_up_no_run():
    rig = Rig([*NODES, *SPARE])
    while_stopped(rig, lambda: rig.delete("web-0"))
    began, record = rig.now, rig.run(rules())
    assert dropped(record) == {"web-0": "PodChanged"} and rig.now < began + 10


def intend(rig, name):
    """As another process would."""
    rig.pods[name]["status"]["conditions"][0]["reason"] = stop_intent_at(rig.now)
    rig.changed(rig.pods[name])


@pytest.mark.parametrize(("is_ours_first", "evicted"), [(True, ["web-0"]), (False, [])])
@pytest.mark.parametrize("shared", [budget("web", 1, 2), service_for("web", name="more")], ids=["budget", "Service"])
def test_of_two_processes_that_are_about_to_stop_the_last_two_pods_the_earlier_one_does(shared, is_ours_first, evicted):
    rig = Rig([*NODES, *SPARE, shared])

    def the_other(command):
        if isinstance(command, commands.IntendStop):
            rig.after(0.01, lambda: intend(rig, "web-1")) if is_ours_first else intend(rig, "web-1")

    rig.before = the_other
    rig.run(rules())
    assert (rig.evicted, len(rig.sent(commands.StopTraffic))) == (evicted, len(evicted))
    assert rig.litter() == ["web-1"]


def test_an_intent_that_a_killed_process_has_left_holds_up_nobody_for_long():
    rig = Rig([*NODES, *SPARE, budget("web", 1, 2)])
    rig.run(rules(), until=lambda command: isinstance(command, commands.IntendStop))
    assert rig.ready("web") == 2 and rig.litter() == ["web-0"]
    intend(rig, "web-1")
    rig.pass_time(20)
    assert rig.run(rules()).evictions[0].stopped_traffic


def test_a_pod_whose_intent_the_kubelet_has_removed_gets_a_new_one_before_its_stop():
    rig = Rig([*NODES, *SPARE])
    rig.before = on_first(commands.StopTraffic, lambda: rig.report(rig.pods["web-0"], "Ready"))
    rig.run(rules())
    assert len(rig.sent(commands.IntendStop)) == 2 and rig.unready_for["web-0"] >= 3


@BOTH
def test_a_pod_that_will_not_stay_unready_is_evicted_in_the_end_with_a_warning(web):
    rig = Rig([*NODES, *web])
    rig.next_tick = lambda _: 1
    record = rig.run(rules())
    assert rig.evicted == ["web-0"] and not record.evictions[0].stopped_traffic
    assert record.warnings == ["default/web-0 was evicted without pacing.trafficGrace: it became Ready again 4 times"]


@pytest.mark.parametrize("is_spent_meanwhile", [False, True])
def test_a_stop_that_was_refused_takes_nothing_from_the_budget_and_holds_up_no_run(is_spent_meanwhile):
    rig = Rig([*NODES, *replicas("web", ["old", "old", "new"]), service_for("web"), budget("web", 1, 3)])
    rig.api.fault = lambda verb, _, body: DENIAL if is_status_patch(verb, body) else None
    if is_spent_meanwhile:
        rig.after(0.05, lambda: rig.report(rig.pods["web-2"], "NotReady"))
    began = rig.now
    rig.run(rules(maxUnavailablePerWorkload="100%"))
    assert rig.evicted == ([] if is_spent_meanwhile else ["web-0", "web-1"]) and rig.now < began + 30


@BOTH
def test_a_refused_write_costs_only_the_grace(web):
    rig = Rig([*NODES, *web])
    rig.api.fault = lambda verb, _, body: DENIAL if is_status_patch(verb, body) else None
    record = rig.run(rules())
    assert rig.unready_for == {"web-0": 0} and record.failures == []
    assert "was evicted without pacing.trafficGrace" in record.warnings[0] and "denied" in record.warnings[0]


def test_a_pod_whose_eviction_would_be_refused_keeps_its_traffic():
    rig = Rig([*NODES, *SPARE])
    rig.api.fault = lambda verb, *_: DENIAL if "evict" in verb else None
    record = rig.run(rules())
    assert rig.losses == [] and [str(skip.refusal.code) for skip in record.dropped] == ["EvictionRefused"]


@BOTH
def test_a_pod_whose_eviction_is_refused_after_all_serves_again_at_once(web):
    rig = Rig([*NODES, *web])
    rig.next_tick = lambda _: None
    rig.api.fault = lambda verb, *_: DENIAL if verb == "evict" else None
    rig.run(rules())
    assert is_ready(rig.pods["web-0"]) and rig.evicted == []
    rig.pass_time(3)
    assert rig.litter() == [] and rig.fewest["web"] == 1


@BOTH
def test_the_pod_serves_again_when_the_other_endpoint_fails_in_mid_wait(web):
    rig = Rig([*NODES, *web])
    rig.next_tick = lambda _: None
    serving = []

    def crash():
        (other,) = rig.live("web").keys() - {"web-0"}
        rig.report(rig.pods[other], "CrashLoopBackOff")
        rig.after(0.3, lambda: serving.append(is_ready(rig.pods["web-0"])))

    while_stopped(rig, crash)
    rig.run(rules())
    assert serving == [True] and rig.evicted == []


def test_the_pod_serves_again_when_its_budget_is_spent_by_someone_else_in_mid_wait():
    rig = Rig([*NODES, *replicas("web", ["old", "new", "new"]), service_for("web"), budget("web", 1)])
    rig.next_tick, serving = lambda _: None, []

    def lose_one():
        rig.report(rig.pods["web-1"], "NotReady")
        rig.after(0.3, lambda: serving.append(is_ready(rig.pods["web-0"])))

    while_stopped(rig, lose_one)
    rig.run(rules())
    assert serving == [True] and rig.evicted == []


@BOTH
@pytest.mark.parametrize("event", [events.Stop("told to stop"), BLIND], ids=["SIGTERM", "no watch"])
def test_the_pod_serves_again_when_the_process_cannot_go_on(web, event):
    rig = Rig([*NODES, *web])
    rig.next_tick = lambda _: None
    while_stopped(rig, lambda: rig.tell(event))
    rig.start(rules())
    rig.submit()
    rig.step_for(8)
    assert is_ready(rig.pods["web-0"]) and rig.evicted == []
    assert event is BLIND or rig.litter() == []


@BOTH
@pytest.mark.parametrize("tick", [4, None], ids=["its kubelet", "the next run"])
def test_after_a_kill_the_pod_is_made_ready_again_and_then_gets_a_whole_grace(web, tick):
    rig = Rig([*NODES, *web])
    rig.next_tick = lambda _: tick

    def die_once_stopped():
        if is_stopped(rig.pods["web-0"]):
            raise Killed

    rig.api.after_write = die_once_stopped
    assert rig.run(rules()) is None
    rig.api.after_write, rig.next_tick = lambda: None, lambda _: 10
    for _ in range(3):
        rig.run(rules())
        rig.pass_time(21)
    assert rig.unready_for["web-0"] >= 3 and rig.litter() == []


def test_another_plan_leaves_a_stopped_pod_and_its_siblings_alone():
    rig = Rig([*NODES, *replicas("web", ["old", "old", "new"]), service_for("web")])
    rig.start(rules())
    rig.submit()
    rig.step_until(lambda: any(map(is_stopped, rig.pods.values())))
    rig.step_for(1)
    rig.submit()
    assert rig.plan.evictions == [] and {str(skip.refusal.code) for skip in rig.plan.skipped} == {"Pacing"}


@BOTH
def test_a_pod_whose_node_is_lost_in_mid_wait_is_not_put_back_into_its_service(web):
    rig = Rig([*NODES, *web])
    rig.next_tick = lambda _: None

    def lose_node():
        rig.objects[0]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
        rig.on_change(rig.objects[0], False)
        rig.after(0.1, lambda: rig.tell(events.Stop("told to stop")))

    while_stopped(rig, lose_node)
    rig.run(rules())
    assert is_stopped(rig.pods["web-0"]) and rig.sent(commands.ResumeTraffic) == []


def test_a_surge_keeps_the_grace_under_a_budget_whose_status_lacks_the_replacement():
    lagging = budget("web", 1, 1)
    rig = Rig([*NODES, *ONLY, lagging])
    rig._count_for_budget = lambda _: None
    rig.run(rules())
    assert rig.unready_for["web-0"] >= 3


@BOTH
def test_the_renewal_of_a_watch_does_not_start_the_wait_over(web):
    rig = Rig([*NODES, *web])
    while_stopped(rig, lambda: (rig.tell(BLIND), rig.after(0.3, lambda: rig.tell(WATCHING))))
    rig.run(rules())
    assert len(rig.sent(commands.StopTraffic)) == 1 and rig.evicted == ["web-0"]


def test_putting_a_pod_back_is_tried_until_it_works():
    rig = Rig([*NODES, *SPARE])
    rig.next_tick, errors = lambda _: None, [SERVER_ERROR] * 7

    def stop():
        rig.api.fault = lambda verb, _, body: errors.pop() if is_status_patch(verb, body) and errors else None
        rig.tell(events.Stop("told to stop"))

    while_stopped(rig, stop)
    rig.run(rules())
    assert errors == [] and is_ready(rig.pods["web-0"])


def test_a_stopped_pod_is_not_evicted_while_its_budget_still_counts_it():
    rig = Rig([*NODES, *replicas("web", ["old", "new", "new"]), service_for("web"), budget("web", 1)])
    rig._count_for_budget = lambda _: None
    rig.start(rules())
    batch = rig.submit()
    rig.step_until(lambda: batch.ended)
    assert rig.evicted == [] and "out of date" in batch.record.dropped[0].refusal.detail and rig.litter() == []


def test_a_replacement_that_has_crashed_unseen_keeps_the_old_pod():
    rig = Rig([*NODES, *ONLY])

    def crash_unseen():
        (new,) = rig.live("web").keys() - {"web-0"}
        rig._watch_at = rig.now + 4
        rig.report(rig.pods[new], "CrashLoopBackOff")

    while_stopped(rig, crash_unseen)
    rig.run(rules())
    assert rig.evicted == [] and is_ready(rig.pods["web-0"])


def test_a_workload_whose_real_evictions_are_denied_is_not_stopped_in_every_run():
    rig = Rig([*NODES, *replicas("web", ["old"] * 3), service_for("web")])
    rig.api.fault = lambda verb, *_: DENIAL if verb == "evict" else None
    for _ in range(3):
        rig.run(rules())
        rig.pass_time(120)
    assert len(rig.sent(commands.StopTraffic)) == 1


@BOTH
def test_a_budget_that_means_never_and_comes_during_the_grace_keeps_the_pod(web):
    rig = Rig([*NODES, *web])
    never = budget("web", 0, 2)
    while_stopped(rig, lambda: rig.objects.append(never | {"status": never["status"] | {"desiredHealthy": 1}}))
    if web is SPARE:
        rig._count_for_budget = lambda each: each["status"].update(desiredHealthy=2, currentHealthy=rig.ready("web"))
    rig.run(rules())
    assert rig.evicted == [] and is_ready(rig.pods["web-0"])


@BOTH
def test_under_the_rules_of_a_drain_an_uncordon_ends_the_stop_at_once(web):
    rig = Rig([node("old", 64000, taints=["old"], cordoned=True), *NODES[1:], *web])
    rig.start(rules())
    rig._config = replace(rig._config, policy=rig._config.policy.with_rules(while_draining=True))
    while_stopped(rig, lambda: rig.change_node("old", unschedulable=False))
    rig.submit()
    rig.step_until(lambda: is_stopped(rig.pods["web-0"]))
    rig.step_for(1.5)
    assert is_ready(rig.pods["web-0"])
