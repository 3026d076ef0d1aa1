"""Make before break, with the real controllers. Whatever happens in mid-surge, nothing is down or left behind."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from descheduler.model.pod import DELETION_COST, SURGE
from descheduler.testing import node, policy
from tests.cluster.kubelets import is_ready, pod_path
from tests.cluster.plane import wait_for
from tests.cluster.proxy import kill_after, refusal
from tests.cluster.statuses import CRASH
from tests.specs import taints

trial = pytest.mark.trial
SURGING = taints({"pacing": {"surge": "WhenNeeded"}})
UNRELATED = policy(RemoveFailedPods={})  # surge is off, and there is nothing to evict
DENIAL = refusal(403, 'admission webhook "guard" denied the request')


def with_wait(wave_timeout):
    return taints({"pacing": {"surge": "WhenNeeded", "waveTimeout": wave_timeout}})


def singles(stage, endpoints, *apps):
    """Single replicas on a node that has just been tainted. Returns their pods' names."""
    stage.nodes(node("old", 8000))
    for app in apps:
        stage.deployment(app)
    stage.rolled_out()
    endpoints.await_all()
    stage.nodes(node("new", 8000))
    stage.prove("new")
    stage.taint("old")
    return {app: stage.names(app)[0] for app in apps}


def in_mid_surge(stage, app):
    """Waits until the replacement is bound, and returns the old pod and the new one."""

    def pair():
        pods = sorted(stage.pods(app), key=lambda item: SURGE not in item["metadata"].get("annotations", {}))
        released = pods and SURGE in pods[0]["metadata"].get("annotations", {})
        newcomers = [item for item in pods[1:] if "nodeName" in item["spec"] and not is_ready(item)]
        return (pods[0], newcomers[0]) if released and newcomers else None

    return wait_for(f"the surge of {app}", pair, 120)


def assert_unharmed(stage, endpoints):
    stage.assert_tidy()
    assert (stage.went_down(), endpoints.gaps()) == (set(), set())


@pytest.fixture
def web(stage, endpoints):
    return singles(stage, endpoints, "web")["web"]


@pytest.fixture
def slow(stage, web):
    stage.kubelets.never_start.add("web")
    return web


@pytest.mark.parametrize("count", [6, pytest.param(50, marks=trial)])
def test_single_replicas_move_and_no_service_is_ever_without_an_endpoint(stage, endpoints, count):
    apps = [f"app{number}" for number in range(count)]
    singles(stage, endpoints, *apps)
    for app in apps[::2]:
        stage.budget(app, available=1)
    stage.budget(apps[1], available="100%")
    stage.budget(apps[3], 1)
    run = stage.run(SURGING)
    rows = {app: (row["surge"], row["downtime"], row["outcome"]) for app, row in run.rows.items()}
    assert rows == dict.fromkeys(apps, (True, False, "AsExpected"))
    assert [stage.placement(app) for app in apps] == [["new"]] * count
    assert [code for _, code in stage.evictions()] == [201] * count
    assert {item["metadata"]["generation"] for item in stage.plane.items(f"{stage.apps}/deployments")} == {1}
    assert {entry["objectRef"]["resource"] for entry in stage.writes()} == {"pods", "events"}
    assert_unharmed(stage, endpoints)


def test_the_watch_of_endpoints_does_show_a_move_without_a_surge(stage, endpoints, web):
    assert stage.run(taints()).rows["web"]["downtime"]
    assert (stage.went_down(), endpoints.gaps()) == ({"web"}, {"web"})


REAL_EVICTION = "POST .*/eviction\\?timeout"  # and not its dry run
WRITES = {
    "release": ("PATCH .*/pods/", f'"{SURGE}": ?"'),
    "eviction": (REAL_EVICTION, ""),
    "deletion cost": ("PATCH .*/pods/", DELETION_COST),
    "giving back": ("PATCH .*/pods/", f'"{SURGE}": ?null'),
}


@pytest.mark.parametrize(
    ("write", "next_policy", "ends_on"),
    [
        ("release", UNRELATED, "new"),
        ("deletion cost", UNRELATED, "old"),
        pytest.param("release", SURGING, "new", marks=trial),
        ("eviction", SURGING, "new"),
        pytest.param("eviction", UNRELATED, "new", marks=trial),
        pytest.param("deletion cost", SURGING, "old", marks=trial),
        ("giving back", UNRELATED, "old"),
        pytest.param("giving back", SURGING, "new", marks=trial),
    ],
    ids=lambda value: value if isinstance(value, str) else "on" if value is SURGING else "off",
)
def test_a_kill_after_each_write_is_mended_by_the_next_run(stage, endpoints, proxy, web, write, next_policy, ends_on):
    if write in ("deletion cost", "giving back"):  # both pods are Ready then, so the ReplicaSet might delete either
        proxy.inject(REAL_EVICTION, DENIAL)
    runs, (pattern, body) = [], WRITES[write]
    proxy.inject(pattern, kill_after(runs), times=1, body=body)
    runs.append(stage.start(SURGING, kubeconfig=proxy.kubeconfig))
    assert runs[0].code == -9
    stage.run(next_policy)
    assert_unharmed(stage, endpoints)
    assert stage.placement("web") == [ends_on] and (stage.names("web") == [web]) == (ends_on == "old")


class Upsets:
    """What others may do in mid-surge. Each method has a Deployment of its name, with three nodes of its own."""

    def __init__(self, stage):
        self.stage = stage

    def rollout(self, app, old, new):
        self._hold(app, "new")
        self.stage.change(app, template={"metadata": {"labels": {"version": "2"}}, "spec": self._only_on(app, "spare")})

    def forgetful(self, app, old, new):
        """A rollout under revisionHistoryLimit 0, which deletes the ReplicaSet that the old pod came from."""
        self.rollout(app, old, new)

    def grow(self, app, old, new):
        self.stage.change(app, replicas=3)
        wait_for("the scale-up", lambda: len(self.stage.pods(app)) == 4)

    def shrink(self, app, old, new):
        self._hold(app, "new")
        self.stage.change(app, replicas=1)

    def zero(self, app, old, new):
        self._hold(app, "new")
        self.stage.change(app, replicas=0)

    def delete(self, app, old, new):
        self._hold(app, "new")
        self.stage.plane.call("DELETE", f"{self.stage.apps}/deployments/{app}")

    def source(self, app, old, new):
        """A drain of the old pod's node, which the budget holds up until the replacement is Ready."""
        assert self._drain(old).get("code") == 429
        self.stage.kubelets.never_start.discard(app)
        wait_for("the drain", lambda: self._drain(old).get("code") in (201, 404))

    def target(self, app, old, new):
        """A drain of the replacement's node."""
        assert self._drain(new).get("code") == 201

    def manual(self, app, old, new):
        """An operator undoes the surge by hand."""
        self._hold(app, "new")
        owners = {"ownerReferences": new["metadata"]["ownerReferences"]}
        self.stage.plane.call("PATCH", pod_path(old), {"metadata": owners})

    def _hold(self, app, role):
        self.stage.kubelets.never_start.add(f"{app}-{role}")

    def _only_on(self, app, role):
        self._cordon(f"{app}-{role}", False)
        return {"nodeSelector": {"kubernetes.io/hostname": f"{app}-{role}"}}

    def _cordon(self, name, cordoned=True):
        self.stage.plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": cordoned}})

    def _drain(self, pod):
        self._cordon(pod["spec"]["nodeName"])
        self._cordon(f"{pod['metadata']['labels']['app']}-spare", False)
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
        return self.stage.plane.call("POST", f"{pod_path(pod)}/eviction", body, may_fail=True)


# The nodes on which each Deployment must end.
UPSETS = {
    "rollout": ["spare"],
    "forgetful": ["spare"],
    "grow": ["new"] * 3,
    "shrink": None,
    "zero": [],
    "delete": [],
    "source": ["new"],
    "target": ["spare"],
    "manual": ["old"],
}


# A run begins with two moves, so that is how many a kill can leave.
PAIRS = [("rollout", "forgetful"), ("grow", "shrink"), ("zero", "delete"), ("source", "target"), ("manual",)]


@pytest.mark.parametrize(
    ("apps", "watched"),
    [pytest.param(list(UPSETS), True, id="watched")]
    + [pytest.param(pair, False, id=f"{' and '.join(pair)} after a kill", marks=trial) for pair in PAIRS],
)
def test_whatever_others_do_in_mid_surge_nothing_is_down_or_left(stage, endpoints, apps, watched):
    for app in apps:
        stage.nodes(node(f"{app}-old", labels={"pool": app}))
        history = {"revisionHistoryLimit": 0} if app == "forgetful" else None
        stage.deployment(app, 2 if app == "shrink" else 1, more=history, nodeSelector={"pool": app})
    stage.rolled_out()
    endpoints.await_all()
    for app in apps:
        stage.nodes(node(f"{app}-new", labels={"pool": app}), node(f"{app}-spare", labels={"pool": app}, cordoned=True))
        stage.taint(f"{app}-old")
        stage.budget(app, available=1)
    stage.kubelets.never_start.update(apps)

    def upset(app):
        getattr(Upsets(stage), app)(app, *in_mid_surge(stage, app))
        stage.kubelets.never_start.discard(app)

    pacing = {"surge": "Always", "waveTimeout": "60s"}
    run = stage.start(taints({"pacing": pacing, "maxNoOfPodsToEvictPerNode": 1}))
    if not watched:
        for app in apps:
            in_mid_surge(stage, app)
        run.process.kill()
        run.process.wait()
    with ThreadPoolExecutor(len(apps)) as threads:
        list(threads.map(upset, apps))
    if not watched:
        run = stage.start(UNRELATED)
    assert run.code == 0 and "StillSurging" not in {row["outcome"] for row in run.rows.values()}
    stage.assert_tidy()
    for app in apps:
        assert UPSETS[app] is None or stage.placement(app) == [f"{app}-{role}" for role in UPSETS[app]]
    assert stage.went_down() == endpoints.gaps() == {"zero", "delete"}.intersection(apps)


def test_a_replacement_that_crashes_or_does_not_help_is_undone(stage, endpoints, proxy):
    old = singles(stage, endpoints, "crashes", "fine", "returns")
    stage.kubelets.fates["crashes"] = CRASH

    def only_the_old_node_is_open(exchange):
        stage.plane.call("PATCH", "/api/v1/nodes/old", {"spec": {"taints": None}})
        stage.taint("new")
        stage.await_scheduler("old")
        exchange.forward()

    proxy.inject(f"PATCH .*/{old['returns']}", only_the_old_node_is_open, times=1)
    run = stage.run(SURGING, kubeconfig=proxy.kubeconfig, code=1)
    outcomes = {app: row["outcome"] for app, row in run.rows.items()}
    assert outcomes == {"crashes": "Failed", "fine": "AsExpected", "returns": "DidNotHelp"}
    assert run.evicted == [old.pop("fine")] and run.rows["crashes"]["cause"].startswith(CRASH)
    assert_unharmed(stage, endpoints)
    assert {app: stage.names(app)[0] for app in old} == old


@pytest.mark.parametrize("end", ["SIGTERM", pytest.param("lost Lease", marks=trial)])
def test_a_run_that_must_stop_gives_the_pod_back(stage, endpoints, proxy, slow, end):
    election = ["--descheduling-interval=1h", "--leader-elect", f"--leader-elect-resource-namespace={stage.namespace}"]
    election += ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s"]
    flags = [*election, "--leader-elect-retry-period=300ms"] if end == "lost Lease" else []
    run = stage.start(SURGING, *flags, kubeconfig=proxy.kubeconfig)
    in_mid_surge(stage, "web")
    if end == "SIGTERM":
        run.process.terminate()
    else:
        proxy.inject("leases", refusal(500))
    assert (run.code, run.evicted, run.rows["web"]["outcome"]) == (0, [], "Undone")
    assert_unharmed(stage, endpoints)
    assert stage.names("web") == [slow] and [event["reason"] for event in stage.events()] == ["SurgeUndone"]
    assert [(move.pod, move.outcome, move.evicted) for move in stage.told_by_events().moves] == [
        (slow, "Undone", False)
    ]


@trial
@pytest.mark.parametrize("then", ["starts", "one is stopped"])
def test_a_second_run_in_mid_surge_starts_no_other(stage, endpoints, proxy, slow, then):
    first = stage.start(SURGING)
    in_mid_surge(stage, "web")
    second = stage.start(None, kubeconfig=proxy.kubeconfig)
    wait_for("the second run to follow it", lambda: len(proxy.times_of("pods\\?watch")) > 1)
    if then == "one is stopped":
        first.process.terminate()
    else:
        stage.kubelets.never_start.clear()
    assert (first.code, second.code) == (0, 0)
    assert_unharmed(stage, endpoints)
    expected = ([slow], ["new"]) if then == "starts" else ([], ["old"])
    assert (sorted({*first.evicted, *second.evicted}), stage.placement("web")) == expected


def test_a_slow_surge_spans_runs_until_it_is_finished_or_expires(stage, endpoints):
    old = singles(stage, endpoints, "slow", "stuck")
    stage.kubelets.never_start.update(old)
    first = stage.run(with_wait("2s"), stage.state_flag)
    assert {app: row["outcome"] for app, row in first.rows.items()} == dict.fromkeys(old, "StillSurging")
    assert "descheduler clean-up" in first.warnings
    stage.kubelets.never_start.discard("slow")
    expiry = json.loads(in_mid_surge(stage, "stuck")[0]["metadata"]["annotations"][SURGE])["until"]
    wait_for("the expiry", lambda: time.time() > expiry and all(map(is_ready, stage.pods("slow"))))
    second = stage.run(SURGING, stage.state_flag)
    assert (second.evicted, second.rows["stuck"]["outcome"]) == ([old["slow"]], "Undone")
    assert "expired" in second.rows["stuck"]["cause"]
    assert_unharmed(stage, endpoints)
    assert stage.names("stuck") == [old["stuck"]]
    assert stage.run(SURGING, stage.state_flag, "--dry-run").held == {old["stuck"]: "Backoff"}


@trial
def test_clean_up_undoes_what_a_killed_run_left(stage, endpoints):
    old = singles(stage, endpoints, "pending", "ready")
    stage.kubelets.never_start.update(old)
    run = stage.start(SURGING)
    for app in old:
        in_mid_surge(stage, app)
    run.process.kill()
    run.process.wait()
    stage.kubelets.never_start.discard("ready")
    wait_for("both pods to be Ready", lambda: all(map(is_ready, stage.pods("ready"))))
    cleaning = stage.spawn(stage.command("clean-up"))
    assert cleaning.code == 0
    assert cleaning.output.splitlines() == [
        f"Done: undo the surge of {stage.namespace}/{name}" for name in old.values()
    ]
    assert_unharmed(stage, endpoints)
    assert {app: stage.names(app)[0] for app in old} == old
    again = stage.spawn(stage.command("clean-up"))
    assert (again.code, again.output) == (0, "Nothing was left behind.\n")
