"""`descheduler drain` on a real control plane."""

import random
import signal
from collections import Counter

import pytest

from descheduler.testing import node
from tests.cluster.kubelets import is_ready, pod_path
from tests.cluster.plane import wait_for
from tests.cluster.proxy import refusal
from tests.cluster.statuses import CRASH

QUICK = ("--traffic-grace=1s", "--min-ready-seconds=1", "--output=json")


def drain(stage, *words):
    return stage.spawn(stage.command("drain", *QUICK, *words))


def verdicts(run):
    return {row["name"]: {pod["pod"]: pod["code"] for pod in row["remaining"]} for row in run.report["drained"]}


def cordoned(stage):
    return [
        item["metadata"]["name"] for item in stage.plane.items("/api/v1/nodes") if item["spec"].get("unschedulable")
    ]


@pytest.fixture
def web(stage, endpoints):
    stage.nodes("old")
    stage.deployment("web")
    stage.rolled_out()
    stage.nodes("new")
    endpoints.await_all()
    return stage.names("web")


def test_what_would_go_down_stays_until_that_is_allowed(stage, endpoints, web):
    stage.app("db", ["old"], kind="StatefulSet")
    stage.app("bare", ["old"], kind=None)
    rehearsal = drain(stage, "old", "--dry-run")
    assert verdicts(rehearsal) == {"old": {"db-0": "Downtime", "bare-0": "NoReplacement"}} and stage.all_writes() == []
    first = drain(stage, "old")
    assert (first.code, first.evicted, verdicts(first)) == (1, web, verdicts(rehearsal))
    assert (stage.went_down(), endpoints.gaps(), cordoned(stage)) == (set(), set(), ["old"])
    second = drain(stage, "old", "--allow-downtime", "--force")
    assert (second.code, sorted(second.evicted), verdicts(second)) == (0, ["bare-0", "db-0"], {"old": {}})
    assert {item["spec"]["nodeName"] for item in stage.plane.items(f"{stage.core}/pods")} == {"new"}


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.trial)])
def test_after_an_interruption_running_it_again_carries_on(stage, endpoints, web, number):
    stage.kubelets.never_start.add("web")
    first = drain(stage, "old")
    wait_for("the replacement", lambda: len(stage.pods("web")) == 2)
    first.process.send_signal(number)
    if number == signal.SIGINT:
        assert (first.code, [row["cordoned"] for row in first.report["drained"]]) == (1, [True])
        stage.assert_tidy()
    first.process.wait()
    stage.kubelets.never_start.clear()
    second = drain(stage, "old")
    assert (second.code, second.evicted, endpoints.gaps()) == (0, web, set())
    stage.assert_tidy()


@pytest.mark.trial
@pytest.mark.parametrize(("floor", "is_finished"), [(3, True), (60, False)])
def test_an_interruption_finishes_a_surge_that_is_near_its_end(stage, endpoints, web, floor, is_finished):
    run = drain(stage, "old", f"--min-ready-seconds={floor}")
    wait_for("the replacement", lambda: sum(map(is_ready, stage.pods("web"))) == 2)
    run.process.send_signal(signal.SIGINT)
    assert (run.evicted, endpoints.gaps()) == (web if is_finished else [], set())
    assert is_finished or run.code == 1  # after a finished surge, it depends on whether the old pod has stopped yet
    stage.assert_tidy()


def test_a_pod_whose_replacement_crashes_stays_and_the_verdict_says_why(stage, endpoints, web):
    stage.kubelets.fates["new"] = CRASH
    run = drain(stage, "old")
    ((pod,),) = (row["remaining"] for row in run.report["drained"])
    assert run.code == 1 and "CrashLoopBackOff" in pod["detail"] and endpoints.gaps() == set()
    stage.assert_tidy()


def test_a_replacement_that_has_crashed_once_and_recovered_stops_nothing(stage, endpoints):
    stage.nodes("old")
    stage.deployment("web", 3)
    stage.rolled_out()
    stage.nodes("new")
    stage.kubelets.fates["new"] = CRASH
    first, run = stage.names("web"), drain(stage, "old")
    wait_for("the crash", lambda: any(CRASH in str(each["status"]) for each in stage.pods("web")))
    stage.kubelets.fates.clear()
    assert (run.code, sorted(run.evicted)) == (0, sorted(first))


@pytest.mark.trial
def test_no_failure_keeps_pods_on_a_node_that_is_about_to_be_lost(stage, endpoints):
    stage.nodes("old")
    stage.deployment("web", 3)
    stage.rolled_out()
    stage.nodes("new")
    stage.taint("old", "aws-node-termination-handler/spot-itn")
    stage.kubelets.fates["new"] = CRASH
    run = drain(stage, "old", "--allow-downtime")
    wait_for("the node to be empty", lambda: "old" not in stage.placement("web") or run.process.poll(), 100)
    assert "old" not in stage.placement("web")
    stage.kubelets.fates.clear()
    assert verdicts(run) == {"old": {}}


@pytest.mark.trial
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_pods_that_no_new_node_could_take_are_not_waited_for(stage, kind):
    stage.nodes("old", "new")
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "old"}}
    stage.deployment("web", **pinned) if kind == "Deployment" else stage.app("db", ["old"] * 2, kind=kind, **pinned)
    stage.rolled_out()
    run = drain(stage, "old", "--allow-downtime", "--allow-pending")
    wait_for("the drain to end", lambda: run.process.poll() is not None, 40)
    assert (run.code, verdicts(run)) == (0, {"old": {}})


@pytest.mark.trial
def test_a_surge_that_has_waited_for_a_node_in_vain_is_not_begun_again(stage, endpoints):
    stage.nodes("old")
    stage.deployment("web")
    stage.rolled_out()
    first, run = stage.names("web"), drain(stage, "old", "--allow-pending")
    run.process.wait(420)
    assert (run.code, verdicts(run), stage.names("web")) == (1, {"old": {first[0]: "Backoff"}}, first)
    stage.assert_tidy()


@pytest.mark.parametrize(
    ("tie", "evictions"), [({"tolerations": [{"operator": "Exists"}]}, 1), ({"nodeName": "old"}, 0)]
)
def test_a_pod_that_comes_back_is_evicted_once_or_if_that_is_certain_never(stage, tie, evictions):
    stage.nodes("old", node("new", 1))
    stage.kubelets.never_start.add("agent")
    stage.deployment("agent", **tie)
    wait_for("its pod", lambda: stage.placement("agent") == ["old"])
    run = drain(stage, "old")
    assert (run.code, len(run.evicted), list(verdicts(run)["old"].values())) == (1, evictions, ["WouldLoop"])


def test_the_pods_of_a_node_that_is_deleted_meanwhile_are_evicted_all_the_same(stage, endpoints):
    stage.nodes("old")
    stage.deployment("web", 3)
    stage.rolled_out()
    stage.nodes("new")
    first, run = stage.names("web"), drain(stage, "old")
    wait_for("a traffic stop", lambda: not all(map(is_ready, stage.pods("web"))))
    stage.plane.call("DELETE", "/api/v1/nodes/old")
    assert (run.code, sorted(run.evicted)) == (0, sorted(first))
    stage.assert_tidy()


@pytest.mark.parametrize("replicas", [1, pytest.param(3, marks=pytest.mark.trial)])
def test_a_replacement_whose_node_shuts_down_is_no_failure(stage, endpoints, replicas):
    stage.nodes("old")
    stage.deployment("web", replicas)
    stage.rolled_out()
    stage.nodes("spot")
    first, run = stage.names("web"), drain(stage, "old", "--min-ready-seconds=3")
    (new,) = wait_for(
        "a replacement",
        lambda: [pod for pod in stage.pods("web") if is_ready(pod) and pod["spec"]["nodeName"] == "spot"],
    )
    stage.nodes("new")
    stage.taint("spot", "node.kubernetes.io/not-ready")
    stage.plane.call("PATCH", f"{pod_path(new)}/status", {"status": {"phase": "Failed", "reason": "Terminated"}})
    assert (run.code, sorted(run.evicted)) == (0, sorted(first))


@pytest.mark.trial
def test_refusals_that_pass_are_waited_out_and_are_no_failure(stage, proxy):
    stage.nodes("old", "new")
    stage.app("db", ["old", "new"], kind="StatefulSet")
    proxy.inject("/eviction", refusal(429, Retry_After=0), times=4)
    proxy.inject("/eviction", refusal(429, 'admission webhook "operator" denied the request'), times=1)
    run = stage.spawn(stage.command("drain", *QUICK, "old", kubeconfig=proxy.kubeconfig))
    assert (run.code, run.evicted) == (0, ["db-0"])


@pytest.mark.trial
def test_a_replica_that_is_stopping_elsewhere_is_waited_for(stage):
    stage.nodes("old", "new")
    stage.app("db", ["old", "new"], kind="StatefulSet", budget=1)
    cordon = {"spec": {"unschedulable": True}}
    stage.plane.call("PATCH", "/api/v1/nodes/old", cordon)
    path = f"{stage.core}/pods/db-1"
    stage.plane.call("PATCH", path, {"metadata": {"finalizers": ["example.test/slow"]}})
    stage.plane.call("DELETE", path)
    run = drain(stage, "old")
    wait_for("its progress", lambda: "1 pod left" in run.log or run.process.poll() is not None)
    stage.plane.call("PATCH", path, {"metadata": {"finalizers": None}})
    assert (run.code, run.evicted, stage.went_down()) == (0, ["db-0"], set())


@pytest.mark.trial
def test_with_downtime_allowed_a_surge_gives_way_to_the_timeout(stage, web):
    stage.kubelets.never_start.add("web")
    run = drain(stage, "old", "--allow-downtime", "--timeout=16s")
    assert (run.code, run.evicted, run.rows["web"]["downtime"]) == (0, web, True)


@pytest.mark.trial
def test_a_quota_with_room_for_one_more_pod_serves_each_surge_in_turn(stage, endpoints):
    stage.nodes("old")
    for app in "abcd":
        stage.deployment(app)
    stage.rolled_out()
    stage.nodes("new")
    quotas = f"{stage.core}/resourcequotas"
    stage.plane.call("POST", quotas, {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": "5"}}})
    wait_for("its status", lambda: stage.plane.call("GET", f"{quotas}/pods")["status"].get("used"))
    run = drain(stage, "old")
    assert (run.code, len(run.evicted), stage.went_down()) == (0, 4, set())


@pytest.mark.trial
def test_a_pool_of_twenty_nodes_is_replaced_with_each_pod_moved_once(stage, endpoints):
    rng, old = random.Random(1), [f"old{number}" for number in range(20)]
    stage.nodes(*(node(name, zone="ab"[number % 2], labels={"pool": "old"}) for number, name in enumerate(old)))
    sizes = {f"app{number}": rng.choice([1, 1, 1, 2, 3, 8]) for number in range(30)}
    for app, size in sizes.items():
        stage.deployment(
            app, size, rng.choice([100, 500]), more={"strategy": {"type": "Recreate"}} if app == "app7" else None
        )
    stage.app("queue", rng.sample(old, 3), kind="StatefulSet", budget=1)
    stage.app("db", ["old0"], kind="StatefulSet")
    stage.rolled_out()
    for app in rng.sample(sorted(sizes), 8):
        stage.budget(app, available=sizes[app])
    stage.nodes(*(node(f"new{number}", zone="ab"[number % 2]) for number in range(20)))
    endpoints.await_all()
    before = Counter(item["metadata"]["name"] for item in stage.pods())
    rehearsal = drain(stage, "-l", "pool=old", "--allow-downtime", "--dry-run")
    named = {app for app, row in rehearsal.rows.items() if row["downtime"]}
    assert rehearsal.code == 0 and "db" in named
    run = drain(stage, "-l", "pool=old", "--allow-downtime")
    run.process.wait(600)
    assert run.code == 0 and Counter(name for name, code in stage.evictions() if code == 201) == before
    assert stage.went_down() == named and endpoints.gaps() <= named
    assert all(item["spec"]["nodeName"].startswith("new") for item in stage.plane.items(f"{stage.core}/pods"))


@pytest.mark.trial
def test_near_the_timeout_pods_that_the_first_plan_lacked_do_not_wait_for_a_slow_start(stage):
    stage.nodes("old", node("full", 500))
    stage.app("web", ["old", "old", "old", "full"])
    stage.kubelets.never_start.add("web")
    run = drain(stage, "old", "--allow-pending", "--timeout=24s")
    wait_for("an eviction", stage.evictions)
    stage.nodes("bought")
    assert run.code in (0, 1) and verdicts(run) == {"old": {}}


@pytest.mark.trial
def test_a_refused_pod_is_asked_for_again_while_another_workload_is_still_starting(stage, proxy):
    stage.nodes("old", "new")
    stage.app("quick", ["old", "new"])
    stage.app("slow", ["old", "new"])
    stage.kubelets.never_start.add("slow")
    spent = refusal(429, "Cannot evict pod as it would violate the pod's disruption budget.")
    proxy.inject("POST .*/quick-0/eviction", spent, times=1)
    stage.spawn(stage.command("drain", *QUICK, "old", kubeconfig=proxy.kubeconfig))
    wait_for("the second request", lambda: "quick-0" not in stage.names("quick"), 30)
    assert len(proxy.times_of("POST .*/quick-0/eviction")) == 2
