"""The guard behind a real API server, with the real kubectl drain."""

import base64
import http.client
import json
import ssl

import pytest

from descheduler.service.webhook.evictions import GUARD_PATH
from descheduler.testing import node, policy
from tests.cluster.plane import free_port, make_certificate, wait_for

trial = pytest.mark.trial
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


class Guard:
    """The registered webhook, and the processes that serve it."""

    def __init__(self, stage, kubectl):
        self._stage, self._kubectl, self.port = stage, kubectl, free_port()
        self._certificate = make_certificate(stage.folder)
        hook = {
            "name": "guard.descheduler.alpha.kubernetes.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 5,
            "clientConfig": {
                "url": f"https://127.0.0.1:{self.port}{GUARD_PATH}",
                "caBundle": base64.b64encode(self._certificate.read_bytes()).decode(),
            },
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
            ],
        }
        stage.plane.call("POST", HOOKS, {"metadata": {"name": stage.namespace}, "webhooks": [hook]})

    def start(self, *flags, port=None, hold_for="5m"):
        top = {"pacing": {"trafficGrace": "1s"}, "drains": {"guard": True, "holdFor": hold_for}}
        port, stage = port or self.port, self._stage
        serving = (f"--tls-cert-file={self._certificate}", f"--tls-private-key-file={stage.folder / 'key.pem'}")
        run = stage.start(
            policy(top, RemovePodsViolatingInterPodAntiAffinity={}),
            *("--descheduling-interval=1h", stage.state_flag, f"--secure-port={port}", *serving, *flags),
        )
        wait_for("the guard", lambda: self.request("GET", "/readyz", port=port)[0] == 200)
        return run

    def request(self, method, path, body=None, *, port=None):
        context = ssl.create_default_context(cafile=self._certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", port or self.port, context=context, timeout=10)
        try:
            connection.request(method, path, body)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        except ConnectionError:
            return 0, ""
        finally:
            connection.close()

    def drain(self, *flags, node="old"):
        admin = f"--kubeconfig={self._stage.plane.admin_config}"
        return self._stage.spawn([self._kubectl, admin, "drain", node, "--timeout=100s", *flags])


@pytest.fixture
def guard(stage, tool):
    stage.nodes("old")
    yield Guard(stage, tool("kubectl"))
    stage.plane.call("DELETE", f"{HOOKS}/{stage.namespace}")


def open_new_node(stage):
    stage.rolled_out()
    stage.nodes("new")
    stage.prove("new")


def cordon(stage):
    stage.plane.call("PATCH", "/api/v1/nodes/old", {"spec": {"unschedulable": True}})


def evict(stage, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return stage.plane.call("POST", f"{stage.core}/pods/{name}/eviction", body, may_fail=True)


def holds(stage):
    return {hold["pod"]: hold["end"] for run in stage.state()["runs"] for hold in run.get("holds", ())}


def test_kubectl_drain_moves_each_pod_once_and_takes_down_only_what_cannot_surge(stage, endpoints, guard):
    stage.deployment("one")
    stage.deployment("budgeted")
    stage.app("pair", ["old"] * 2, 100, kind="StatefulSet")
    stage.app("db", ["old"], 100, kind="StatefulSet")
    open_new_node(stage)
    stage.budget("budgeted", available=1)
    endpoints.await_all()
    moved = [*stage.names("one"), *stage.names("budgeted"), "pair-0", "pair-1"]
    guard.start()
    drain = guard.drain()
    assert drain.code == 0 and "the descheduler is moving this pod without downtime" in drain.log
    stage.settle()
    assert (stage.went_down(), endpoints.gaps()) == ({"db"}, set())
    assert sorted(name for name, code in stage.evictions() if code == 201) == sorted(moved)
    kills = [event for event in stage.plane.items(f"{stage.core}/events") if event["reason"] == "SuccessfulCreate"]
    assert sum(event.get("count", 1) for event in kills if event["involvedObject"]["name"] == "pair") == 2
    wait_for("the history", lambda: holds(stage) == {**dict.fromkeys(moved, "Moved"), "db-0": "Downtime"})
    assert {"EvictionHeld", "EvictionHoldMoved", "EvictionHoldDowntime"} <= {each["reason"] for each in stage.events()}
    wait_for("the Events", lambda: {hold.pod: hold.end for hold in stage.told_by_events().holds} == holds(stage))
    metrics = guard.request("GET", "/metrics")[1]
    assert 'descheduler_guarded_evictions_total{end="Moved"} 4.0' in metrics and "descheduler_open_holds 0.0" in metrics
    stage.assert_tidy()


def test_a_moved_pod_gets_the_grace_period_that_kubectl_asked_for(stage, guard):
    stage.deployment("one")
    open_new_node(stage)
    (name,) = stage.names("one")
    guard.start()
    drain = guard.drain("--grace-period=600")
    assert drain.code == 0 and "the descheduler is moving this pod without downtime" in drain.log
    assert stage.kubelets.grace_periods[stage.namespace, name] == 600


@pytest.mark.parametrize("way", ["guard", pytest.param("drain", marks=trial)])
def test_a_surge_leaves_the_only_place_of_a_pod_whose_traffic_is_stopping(stage, endpoints, guard, way):
    pool = {"pool": "a"}
    stage.plane.call("PATCH", "/api/v1/nodes/old", {"metadata": {"labels": pool}})
    stage.deployment("one", cpu=500)
    stage.deployment("tied", cpu=500, nodeSelector=pool)
    stage.rolled_out()
    stage.plane.call("PATCH", "/api/v1/nodes/old", {"spec": {"unschedulable": True}})
    stage.nodes(node("full", 500, labels=pool))
    stage.change("tied", replicas=2)
    stage.rolled_out()
    stage.nodes(node("emptier", 900, labels=pool), node("other", 600))
    stage.prove("emptier", "other")
    endpoints.await_all()
    if way == "guard":
        guard.start()
    run = guard.drain() if way == "guard" else stage.spawn(stage.command("drain", "old", "--min-ready-seconds=0"))
    assert run.code == 0
    assert (stage.placement("one"), stage.placement("tied")) == (["other"], ["emptier", "full"])


@trial
@pytest.mark.parametrize("way", ["guard", "drain"])
@pytest.mark.parametrize("replicas", [1, 2], ids=["surges", "evictions"])
def test_small_pods_leave_the_large_pod_of_a_later_wave_its_place(stage, endpoints, guard, way, replicas):
    small = [f"small{number}" for number in range(4)]
    stage.plane.call("PATCH", "/api/v1/nodes/old", {"spec": {"unschedulable": True}})
    stage.nodes(node("drained", 9000))
    stage.deployment("large", replicas=2, cpu=3000)
    for name in small:
        stage.deployment(name, cpu=450)
    stage.rolled_out()
    stage.plane.call("PATCH", "/api/v1/nodes/drained", {"spec": {"unschedulable": True}})
    stage.nodes(node("full", 1800 * (replicas - 1)))
    for name in small:
        stage.change(name, replicas=replicas)
    stage.rolled_out()
    stage.nodes(node("a", 4000), node("b", 4000))
    stage.prove("a", "b")
    endpoints.await_all()
    if way == "guard":
        guard.start()
    command = stage.command("drain", "drained", "--min-ready-seconds=0")
    assert (guard.drain(node="drained") if way == "guard" else stage.spawn(command)).code == 0
    stage.rolled_out()
    assert stage.placement("large") == ["a", "b"]


def test_a_dry_run_a_forged_call_and_an_eviction_on_an_open_node_start_nothing(stage, guard):
    stage.deployment("web")
    stage.deployment("other")
    open_new_node(stage)
    guard.start()
    (web,), (other,) = stage.names("web"), stage.names("other")
    request = {"uid": "1", "operation": "CREATE", "namespace": stage.namespace, "name": web}
    forged = json.dumps({"request": request | {"object": {"kind": "Eviction"}}})
    assert all(json.loads(guard.request("POST", GUARD_PATH, forged)[1])["response"]["allowed"] for _ in range(100))
    assert guard.request("POST", GUARD_PATH, "{")[0] == 400
    assert evict(stage, other)["code"] == 201
    cordon(stage)
    assert guard.drain("--dry-run=server").code == 0
    assert [entry for entry in stage.writes() if entry["objectRef"]["resource"] != "configmaps"] == []


@trial
def test_a_holds_time_goes_on_after_a_kill_and_ends_with_an_event(stage, guard):
    stage.deployment("web")
    open_new_node(stage)
    stage.kubelets.never_start.add("web")
    first, (web,) = guard.start(hold_for="12s"), stage.names("web")
    cordon(stage)
    assert evict(stage, web)["code"] == 429
    (since,) = wait_for("the hold to be stored", lambda: stage.state().get("holds")).values()
    first.process.kill()
    guard.start(hold_for="12s")
    assert evict(stage, web)["code"] == 429 and list(stage.state()["holds"].values()) == [since]
    wait_for("the hold to end", lambda: evict(stage, web)["code"] == 201)
    wait_for("its Event", lambda: any("to be Ready" in each["note"] for each in stage.events()))


@trial
def test_a_replica_that_does_not_lead_passes_evictions_on_and_takes_over(stage, guard):
    stage.deployment("web")
    open_new_node(stage)
    stage.kubelets.never_start.add("web")
    lease = ("--leader-elect", f"--leader-elect-resource-namespace={stage.namespace}", "--leader-elect-retry-period=1s")
    leader = guard.start(*lease, port=free_port())
    wait_for("its first cycle", lambda: "Number of evictions" in leader.log)
    follower = guard.start(*lease)
    wait_for("the follower", lambda: "Waiting for the lease" in follower.log)
    drain = guard.drain()
    wait_for("the surge", lambda: "Released pod" in leader.log)
    leader.process.terminate()
    wait_for("the follower's first cycle", lambda: "Number of evictions" in follower.log)
    stage.kubelets.never_start.clear()
    assert drain.code == 0 and stage.went_down() == set() and "Released pod" not in follower.log
