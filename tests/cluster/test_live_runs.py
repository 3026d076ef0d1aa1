"""Whole runs against the real API server, controllers and scheduler."""

import json
import random

import pytest

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.kube.client import Client
from descheduler.kube.lists import list_objects, list_pods_quickly
from descheduler.testing import node, pod, policy
from tests.cluster.plane import wait_for
from tests.cluster.proxy import before
from tests.cluster.random_cluster import RandomCluster
from tests.program.terminal import on_terminal
from tests.specs import CONSOLIDATE, EVICT, LOW, PRE_STOP, READINESS_GATES, STEER, STEERING_KEY, beside, taints

WEB = ["web-0", "web-1", "web-2"]
QUICK = {"pacing": {"waveTimeout": "3s"}}
UNPACED = {"pacing": {"maxUnavailablePerWorkload": "100%"}}
NEEDS_NOBODY = beside("nobody")
CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}}
STATE = {"name": "main", "image": "x", "imageID": "x", "ready": False, "restartCount": 3}
BUSY_POD = pod(
    "busy", "n1-0", annotations={EVICT: "false", "other": "x"}, hostNetwork=True,
    volumes=[
        {"name": "a", "emptyDir": {}},
        {"name": "b", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}},
        {"name": "c", "emptyDir": {"medium": "Memory"}},
    ],
    container=PRE_STOP, readinessGates=READINESS_GATES,
    initContainers=[{"name": "setup", "image": "x"}],
    status={
        "reason": "Odd",
        "containerStatuses": [
            STATE | {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "allocatedResources": {"cpu": "2"}}
        ],
        "initContainerStatuses": [
            STATE | {"name": "setup", "state": {"terminated": {"reason": "Error", "exitCode": 2}}}
        ],
    },
)  # fmt: skip


def test_a_dry_run_writes_nothing_and_lists_what_the_live_run_evicts(drain):
    drain.app("db", ["old"], budget=0)
    dry = drain.run(taints(), "--dry-run", f"--state-configmap={drain.namespace}/state")
    assert (dry.evicted, dry.held, drain.all_writes()) == (WEB, {"db-0": "DisruptionBudget"}, [])

    live = drain.run(taints())
    assert live.evicted == WEB and drain.evictions() == [(name, 201) for name in WEB]
    first_named = {row["pod"]: row["expectedNodes"] for row in dry.report["evictions"]}
    for row in live.report["evictions"]:  # the scheduler breaks a tie at random, and later moves follow from that
        assert row["actualNode"] in row["expectedNodes"]
        assert row["outcome"] == ("AsExpected" if row["actualNode"] in first_named[row["pod"]] else "Replanned")
    assert "old" not in drain.placement("web") and drain.fewest_ready("web") == 2
    assert {(event["reason"], event["regarding"]["name"]) for event in drain.events()} == {
        ("RemovePodsViolatingNodeTaints", name) for name in [*WEB, "web"]
    }
    on_owner = sorted(event["note"] for event in drain.events() if event["regarding"]["kind"] == "ReplicaSet")
    landings = {row["pod"]: row["actualNode"] for row in live.report["evictions"]}
    cause = "does not tolerate the taint old:NoSchedule"
    assert on_owner == [f"moved {name} from old to {landings[name]}: {cause}" for name in WEB]
    assert {entry["verb"] for entry in drain.writes()} == {"create"}
    request = drain.writes()[0]["requestObject"]
    assert (request["apiVersion"], list(request["deleteOptions"]), list(request["deleteOptions"]["preconditions"])) == (
        "policy/v1",
        ["preconditions"],
        ["uid"],
    )


def test_a_budget_of_one_paces_without_a_refusal(drain):
    drain.budget("web", 1)
    assert drain.run(taints(UNPACED | {"gracePeriodSeconds": 7})).evicted == WEB
    assert drain.evictions() == [(name, 201) for name in WEB] and drain.fewest_ready("web") == 2
    assert drain.writes()[0]["requestObject"]["deleteOptions"]["gracePeriodSeconds"] == 7


def test_a_slow_starter_defers_its_own_workload_and_holds_up_no_other(drain):
    drain.app("db", ["old"] * 2, kind="StatefulSet")
    drain.kubelets.never_start.add("web")
    run = drain.run(taints(QUICK))
    assert sorted(run.evicted) == ["db-0", "db-1", "web-0"] and run.held == {"web-1": "Deferred", "web-2": "Deferred"}
    assert "old" not in drain.placement("db")
    assert drain.run(taints(QUICK)).held == {"web-1": "Pacing", "web-2": "Pacing"}


def test_a_useless_eviction_leads_to_a_back_off_that_outlives_the_process(stage):
    stage.nodes(node("a", 5000), "b")
    for name in ("one", "two"):
        stage.app(name, ["a"], 1500, schedulerName="packer")  # it packs, which the descheduler is not told
    state, rules = (
        f"--state-configmap={stage.namespace}/state",
        policy({"maxNoOfPodsToEvictTotal": 1}, LowNodeUtilization=LOW),
    )
    stage.plane.call(
        "POST", f"{stage.core}/configmaps", {"metadata": {"name": "state"}, "data": {"state.json": "{oops"}}
    )

    first = stage.run(rules, state)
    assert [(row["pod"], row["actualNode"], row["outcome"]) for row in first.report["evictions"]] == [
        ("one-0", "a", "DidNotHelp")
    ]
    assert any("damaged" in warning for warning in first.report["warnings"])
    assert any(event["reason"] == "EvictionBackoff" and "10m" in event["note"] for event in stage.events())
    stored = stage.plane.call("GET", f"{stage.core}/configmaps/state")["data"]
    assert (stored["state.damaged"], json.loads(stored["state.json"])["lastRun"]["outcomes"]) == (
        "{oops",
        {"DidNotHelp": 1},
    )
    stage.settle()
    assert list(stage.run(rules, state, "--dry-run").held.values()) == ["Backoff"]


def test_replacements_that_stay_pending_stop_their_workload_and_then_the_cycle(stage):
    stage.nodes("old", "new")
    for name in "abcde":
        stage.app(name, ["old"] * 2, 100)
        # Something that the forecast cannot see, as a webhook might add.
        template = {"template": {"spec": {"containers": [{"name": "main", "image": "x"}], "affinity": NEEDS_NOBODY}}}
        stage.plane.call("PATCH", f"/apis/apps/v1/namespaces/{stage.namespace}/replicasets/{name}", {"spec": template})
    stage.taint("old")
    run = stage.run(taints(QUICK), code=1)
    assert "Unschedulable: 0/2 nodes are available" in run.report["evictions"][0]["cause"]
    assert [(row["pod"], row["outcome"]) for row in run.report["evictions"]] == [
        (f"{name}-0", "StayedPending") for name in "abc"
    ]
    assert (run.held["a-1"], run.held["e-0"]) == ("Backoff", "ClusterIncident")


def test_a_move_that_no_longer_helps_is_replaced_by_one_that_does(stage, proxy):
    stage.nodes("a", "b")
    stage.app("large", ["a"], 1500)
    stage.app("small", ["a"], 500)
    stage.app("fixed", ["a"], 1500, kind=None)
    proxy.inject("pods\\?watch", before(lambda: stage.app("newcomer", ["b"], 750, kind=None)), times=1)
    run = stage.run(policy(LowNodeUtilization=LOW), kubeconfig=proxy.kubeconfig)
    assert (run.evicted, run.held["large-0"]) == (["small-0"], "NoBetterNode")


@pytest.fixture
def sparse(stage):
    stage.nodes("full", "quiet")
    stage.app("base", ["full"], 2000, kind=None)
    stage.app("web", ["quiet"] * 2, 300)
    return stage


def test_steering_empties_a_node_and_holds_it_without_losing_anothers_change(sparse, proxy):
    theirs = {"spec": {"taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]}}
    proxy.inject("PATCH", before(lambda: sparse.plane.call("PATCH", "/api/v1/nodes/quiet", theirs)), times=1)
    rules = policy(STEER, ConsolidateNodes=CONSOLIDATE)
    assert sparse.run(rules, "--dry-run").report["evictions"][0]["steerFrom"] == ["quiet"]
    run = sparse.run(rules, kubeconfig=proxy.kubeconfig)
    assert (sparse.placement("web"), run.report["groups"][0]["result"]) == (["full", "full"], "Emptied")
    assert sparse.taints() == {"quiet": ["theirs", STEERING_KEY]}
    sparse.run(rules)
    assert STEERING_KEY in sparse.taints()["quiet"]


def test_a_drain_that_fails_part_way_is_partial_and_leaves_no_taint(sparse):
    sparse.kubelets.never_start.add("web")
    run = sparse.run(policy(STEER | QUICK, ConsolidateNodes=CONSOLIDATE))
    assert (run.evicted, run.report["groups"][0]["result"], sparse.taints()) == (
        ["web-0"],
        "Partial: 1 of 2 pods moved",
        {},
    )


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_a_taint_goes_at_sigterm_and_after_a_kill_once_it_has_expired(sparse, signal):
    sparse.kubelets.never_start.add("web")
    rules = policy(STEER | {"pacing": {"waveTimeout": "4s"}}, ConsolidateNodes=CONSOLIDATE)
    run = sparse.start(rules)
    wait_for("the first eviction", lambda: "Evicted pod" in run.log)
    getattr(run.process, signal)()
    if signal == "terminate":
        assert (run.code, run.evicted, sparse.taints()) == (0, ["web-0"], {})
        return
    sparse.run(taints())
    assert sparse.taints() == {"quiet": [STEERING_KEY]}
    wait_for("a run after the expiry to sweep it", lambda: sparse.run(taints()) and not sparse.taints())


def test_several_moves_make_room_and_the_pending_pod_binds(stage):
    stage.nodes("a", "b", "c")
    for name, count in zip("abc", (4, 5, 5), strict=True):
        stage.app(f"on-{name}", [name] * count)
    stage.app("search", [None], 3400)
    run = stage.run(policy(STEER, MakeRoomForPendingPods={}))
    assert (run.evicted, run.report["groups"][0]["result"]) == (["on-a-0", "on-a-1", "on-a-2"], "Bound on a")
    assert (stage.placement("search"), stage.taints()) == (["a"], {})


def test_a_scheduler_configuration_lets_high_utilization_pack(stage):
    stage.nodes("full", "quiet")
    stage.app("base", ["full"], 2000, kind=None)
    stage.app("web", ["quiet"], schedulerName="packer")
    stage.run(
        policy(HighNodeUtilization={"thresholds": {"cpu": 20}}), f"--scheduler-config={stage.plane.scheduler_config}"
    )
    assert stage.placement("web") == ["full"]


@pytest.mark.parametrize(("typed", "flags", "evicts"), [("n\n", [], False), ("y\n", [], True), ("", ["--yes"], True)])
def test_on_a_terminal_it_names_the_cluster_and_asks(stage, typed, flags, evicts):
    stage.nodes(node("old", taints=["old"]), "new")
    stage.app("web", ["old"])
    stage.policy_file.write_text(json.dumps(taints()))
    shown = on_terminal(stage.command("--policy-config-file", stage.policy_file, *flags), typed)
    assert ("Evict 1 pod(s) in the cluster test-cluster (https://127.0.0.1" in shown) == bool(typed)
    assert stage.evictions() == [("web-0", 201)] * evicts


def test_a_snapshot_holds_no_secrets_and_gives_the_live_plan(drain):
    private = [
        {"name": "main", "image": "x", "command": ["hush-command"], "env": [{"name": "KEY", "value": "hush-value"}]}
    ]
    drain.app(
        "db",
        ["old"] * 2,
        kind="StatefulSet",
        budget=1,
        containers=private,
        annotations={"note": "hush-note", EVICT: "true"},
    )
    saved = drain.spawn(drain.command("snapshot"))
    assert saved.code == 0 and "hush" not in saved.output
    (drain.folder / "cluster.json").write_text(saved.output)
    live, offline = (
        drain.run(taints(), flag).report for flag in ("--dry-run", f"--snapshot={drain.folder}/cluster.json")
    )
    assert len(live["evictions"]) == 5 and live | {"cluster": ""} == offline | {"cluster": ""}
    asked = drain.spawn(drain.command("explain", f"{drain.namespace}/db-1", "--policy-config-file", drain.policy_file))
    assert asked.code == 0 and "evicts it in wave 2" in asked.output


def test_protobuf_and_json_give_the_same_pods(new_plane):
    with new_plane() as plane:
        world = RandomCluster(plane, random.Random(1), 1)
        for number in range(150):
            world.add_resident(f"more-{number}")
        plane.create(BUSY_POD, with_status=True)
        client = Client(str(plane.admin_config), qps=-1)

        def read(list_pods):
            list_pods(builder := SnapshotBuilder())
            return [[getattr(pod, name) for name in pod.__struct_fields__] for pod in builder.finish().pods]

        from_json = read(lambda builder: list_objects(client, "Pod", builder, builder.add))
        wait_for("the cache", lambda: len(read(lambda builder: list_pods_quickly(client, builder))) == len(from_json))
        assert wait_for("equal pods", lambda: read(lambda builder: list_pods_quickly(client, builder)) == from_json, 5)
        assert len(from_json) > 150
