"""`descheduler drain --snapshot`: what would move, what would stay, and why."""

import json
import time

import pytest

from descheduler.cli.main import main
from descheduler.model.duration import format_time
from descheduler.testing import budget, deployment, node, pod, replicas
from tests.specs import apart, beside, mounts, service_for, thing, volume

POOL = {"labels": {"pool": "old"}}
NODES = [node("old1", **POOL), node("old2", **POOL), node("new")]
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


@pytest.fixture
def rehearse(tmp_path, capsys):
    def run(objects, *flags, nodes=NODES, output="json"):
        path = tmp_path / "cluster.json"
        path.write_text(json.dumps({"kind": "List", "items": [*nodes, *objects]}))
        code = main(["drain", "--snapshot", str(path), "-o", output, *(flags or ("-l", "pool=old"))])
        out, err = capsys.readouterr()
        return code, json.loads(out) if output == "json" and out else out or err

    return run


def staying(report):
    return {each["pod"]: (each["code"], each["remedy"]) for row in report["drained"] for each in row["remaining"]}


@pytest.mark.parametrize(("overdue", "ignored"), [(-20, []), (5, []), (15, ["default/web-0"])])
def test_the_wait_for_a_terminating_pod_is_skipped_by_the_end_of_its_grace_period(rehearse, overdue, ignored):
    *owners, stopping = deployment("web", ["old1"])
    stopping["metadata"]["deletionTimestamp"] = format_time(time.time() - overdue)
    _, report = rehearse([*owners, stopping], "old1", "--skip-wait-for-delete-timeout=10")
    assert report["drained"][0]["ignored"] == ignored


def test_replicas_go_as_far_as_their_budget_allows_and_a_broken_one_holds_up_none(rehearse):
    *rest, broken = deployment("api", ["old2", "old2", "new", "new"], 100, age=300)
    broken["status"]["conditions"][0]["status"] = "False"
    _, report = rehearse([*deployment("web", ["old1"] * 4 + ["new"] * 4, 100), budget("web", 4, 8), *rest, broken])
    waves = {row["pod"]: row["wave"] for row in report["evictions"]}
    assert waves == {**{f"web-{number}": 1 for number in range(4)}, "api-0": 1, "api-1": 2}


@pytest.mark.parametrize(("broken", "stays"), [(0, {"db-1": ("Downtime", "--allow-downtime")}), (2, {})])
def test_an_ordered_statefulsets_pod_stays_only_behind_a_broken_one(rehearse, broken, stays):
    pods = replicas("db", ["new", "old1", "new", "new"], 100, owner="StatefulSet")
    pods[broken]["status"]["conditions"][0]["status"] = "False"
    owner = thing("StatefulSet", "db", spec={"replicas": 4}, metadata={"uid": "default-db"})
    assert staying(rehearse([owner, *pods])[1]) == stays


def test_each_pod_of_the_pool_lands_outside_it_even_if_it_tolerates_the_cordon(rehearse):
    tolerant = deployment("dns", ["old1"], tolerations=[{"operator": "Exists"}])
    full = replicas("agent", ["old1", "old2"], 2000, owner="DaemonSet")
    objects = [
        *deployment("web", ["old1"]),
        service_for("web"),
        *deployment("api", ["old2"] * 2, 100),
        *tolerant,
        *full,
    ]
    code, report = rehearse(objects, "-l", "pool=old", "--ignore-daemonsets")
    rows = {row["pod"]: (row["surge"], row["stopsTraffic"], row["expectedNodes"]) for row in report["evictions"]}
    assert rows == {
        "web-0": (True, True, ["new"]),
        "dns-0": (True, False, ["new"]),
        "api-0": (False, False, ["new"]),
        "api-1": (False, False, ["new"]),
    }
    assert code == 0 and [(row["empty"], len(row["ignored"])) for row in report["drained"]] == [(True, 1)] * 2


@pytest.mark.parametrize(
    ("objects", "code", "flag"),
    [
        (replicas("it", ["old1"], owner="StatefulSet"), "Downtime", "--allow-downtime"),
        (replicas("it", ["old1"], owner=None), "NoReplacement", "--force"),
        (replicas("it", ["old1"], owner="Workflow", restartPolicy="Never"), "NoReplacement", "--force"),
        (replicas("it", ["old1"], owner="DaemonSet"), "Protected", "--ignore-daemonsets"),
        (deployment("it", ["old1"], **SCRATCH), "Protected", "--delete-emptydir-data"),
    ],
)
def test_a_pod_stays_until_the_flag_that_the_report_names_is_given(rehearse, objects, code, flag):
    exit_code, report = rehearse(objects, "old1")
    assert (exit_code, staying(report)) == (1, {"it-0": (code, flag)})
    assert rehearse(objects, "old1", flag)[0] == 0


def test_a_job_loses_no_more_pods_than_it_can_survive(rehearse):
    job = thing("Job", "batch", metadata={"uid": "default-batch"}, spec={"backoffLimit": 1, "parallelism": 3})
    _, report = rehearse([job, *replicas("batch", ["old1"] * 3, owner="Job", restartPolicy="Never")], "old1")
    assert [row["pod"] for row in report["evictions"]] == ["batch-0"]
    assert staying(report) == dict.fromkeys(["batch-1", "batch-2"], ("JobWouldFail", "--force"))


def test_no_flag_passes_a_budget(rehearse):
    objects = [*replicas("db", ["old1"], owner="StatefulSet"), budget("db", 0, 1)]
    code, report = rehearse(objects, "old1", "--force", "--allow-downtime", "--allow-pending")
    assert (code, staying(report)["db-0"][0]) == (1, "DisruptionBudget")


def test_a_finished_pod_needs_no_flag_and_a_pod_outside_the_selector_is_left(rehearse):
    done = pod("done", "old1", owner=None, ready=False, status={"phase": "Succeeded"}, labels={"x": "y"}, **SCRATCH)
    code, report = rehearse([done, *deployment("web", ["old1"])], "old1", "--pod-selector", "x=y")
    assert (code, [row["pod"] for row in report["evictions"]]) == (0, ["done"])
    assert report["drained"][0]["ignored"] == ["default/web-0"]


def test_the_missing_room_is_what_the_pods_that_fit_nowhere_ask_for(rehearse):
    objects = [each for app in "abc" for each in deployment(app, ["old1" if app == "a" else "old2"], 1500)]
    _, report = rehearse(objects)
    assert [row["missingRoom"] for row in report["drained"]] == [{}, {"cpu": 1500, "memory": 6000 << 20, "pods": 1}]
    assert "There is no room for 1 pod, with requests of 1500m of cpu" in rehearse(objects, output="table")[1]


def test_a_pod_with_a_claim_moves_within_its_volumes_zone(rehearse):
    nodes = [node("old1", **POOL), node("far", 64000, zone="b"), node("near")]
    objects = [*volume("data", zone="a"), pod("db-0", "old1", app="db", owner="StatefulSet", volumes=mounts("data"))]
    code, report = rehearse(objects, "old1", "--allow-downtime", nodes=nodes)
    assert (code, [(row["expectedNodes"], row["downtime"]) for row in report["evictions"]]) == (0, [(["near"], True)])


def test_a_place_that_one_move_opens_serves_another(rehearse):
    shy = deployment("a-shy", ["old1"], 900, affinity=apart("z-leaves", "topology.kubernetes.io/zone"))
    follower = deployment("a-follower", ["old1"], 200, affinity=beside("z-leaves"))
    leaves = deployment("z-leaves", ["old1"], 100, nodeSelector={"pool": "far"})
    leaves[-1]["spec"].pop("nodeSelector")
    nodes = [node("old1", **POOL), node("near"), node("far", 500, zone="b", labels={"pool": "far"})]
    _, report = rehearse([*shy, *follower, *leaves], "old1", nodes=nodes)
    landings = {row["pod"]: row["expectedNodes"] for row in report["evictions"]}
    assert landings == {"z-leaves-0": ["far"], "a-follower-0": ["far"], "a-shy-0": ["near"]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["old"], "there is no node 'old'; did you mean old"),
        (["-l", "pool=none"], "no node matches"),
        (["-l", " "], "the value is empty"),
        (["old1", "-l", "pool=old"], "but not both"),
        (["old1", "--disable-eviction"], "always hold"),
        (["old1", "--traffic-grace=9s"], "at most 8s"),
    ],
)
def test_bad_flags_are_refused(rehearse, flags, message):
    code, error = rehearse([], *flags)
    assert code == 1 and message in error
