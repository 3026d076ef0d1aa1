"""Rehearsals beside operators: their budgets, and the pods that they make."""

import pytest

from descheduler.planning.drains.command import NodeDrain
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.testing import ago, budget, deployment, pod, replicas
from tests.operated import agent, daemons, database, floor, hot_plugged, machine, owned, selecting, stateful, tasks
from tests.specs import mounts, service_for, volume
from tests.unit.objects import snapshot_of
from tests.unit.planning.drains.rehearsals import NODES, rehearsed

GPU = {"resources": {"requests": {"nvidia.com/GA102": "1"}}}


def test_a_primary_is_expected_to_switch_over_and_is_left_in_its_services():
    result = rehearsed(database("abc"))
    move = result.moves["db-0"]
    assert not (result.staying or move.downtime or move.stops_traffic)
    assert "CloudNativePG manages it, and switches over" in result.notes[0]


@pytest.mark.parametrize("on", ["a", "aa"], ids=["no standby", "a standby on its own node"])
def test_a_primary_with_no_standby_elsewhere_is_not_promised(on):
    refusal = rehearsed(database(on), downtime=True).staying["db-0"]
    assert (refusal.code, refusal.remedy) == ("DisruptionBudget", "")


def test_a_primary_is_judged_as_the_standby_that_it_will_be():
    assert "the Service standby" in rehearsed(database("ab")).staying["db-0"].detail


def shut(**more):
    return floor("kafka", 3, 3, app="kafka") | more


@pytest.mark.parametrize(
    "objects",
    [
        database("abc", group="example.test"),
        [*stateful("kafka", "abc"), owned(shut(), "Kafka", "kafka", controller=False)],
        [*stateful("kafka", "abc"), owned(shut(), "StatefulSet", "kafka", "apps")],
        [*stateful("kafka", "abc", owner="kafka"), shut()],
        [
            *stateful("kafka", "abc"),
            shut(metadata={"name": "k", "labels": {"app.kubernetes.io/managed-by": "operator"}}),
        ],
        [
            *stateful("pg", "a", labels={"role": "lead"})[1:],
            pod("pg-1", "b", app="pg", owner="StatefulSet"),
            floor("pg", 1, 1, role="lead"),
        ],
        agent("a", "example.test", guarded=True),
        [*replicas("kafka", "abc"), owned(shut(), "App", "kafka")],
    ],
    ids=[
        "custom owner",
        "not controlled",
        "StatefulSet",
        "operator's pods",
        "label",
        "one role",
        "agent",
        "no members",
    ],
)
def test_an_unknown_operators_budget_is_neither_counted_on_nor_to_be_loosened(objects):
    (refusal,) = rehearsed(objects).staying.values()
    assert refusal.code == "DisruptionBudget" and "manages it, and may" in refusal.detail
    assert refusal.remedy == ("if it is your own, change it" if "probably" in refusal.detail else "")


@pytest.mark.parametrize(
    "objects",
    [
        [*stateful("kafka", "abc"), shut()],
        [
            *stateful("kafka", "abc", "kafka"),
            shut(metadata={"name": "k", "labels": {"app.kubernetes.io/managed-by": "Helm"}}),
        ],
        [*replicas("kafka", "abc", owner="CloneSet"), shut()],
    ],
    ids=["no operator", "Helm", "stateless"],
)
def test_a_users_own_budget_is_theirs_to_loosen(objects):
    assert rehearsed(objects).staying["kafka-0"].remedy.startswith("loosen")


@pytest.mark.parametrize(
    ("on", "policy", "code"), [("a", "Always", "Downtime"), ("ab", "Always", "NoFit"), ("a", "Never", "BoundToNode")]
)
def test_a_host_path_alone_makes_no_agent(on, policy, code):
    logs = [{"name": "logs", "hostPath": {"path": "/var/log"}}]
    pods = replicas("it", on, 3000, owner="Store", volumes=logs, restartPolicy=policy)
    assert rehearsed(pods, nodes=NODES[:2]).codes == {"it-0": code}


def test_a_nodes_agent_outlasts_the_pods_that_are_stopping():
    stopping = pod("web", "a")
    stopping["metadata"]["deletionTimestamp"] = ago(-20)
    cluster = Cluster(snapshot_of(*NODES, *agent("a"), stopping))
    the_agent, web = cluster.pods
    assert NodeDrain(nodes=("a",)).goes_after(cluster, the_agent) == [web]


@pytest.mark.parametrize(("broken", "waves"), [(False, {"osd0-0": 1, "osd1-0": 2}), (True, {})])
def test_rook_frees_the_other_disks_of_a_host_unless_one_is_down_elsewhere(broken, waves):
    objects = daemons("osd", "aabc", "ceph", "ceph.rook.io", pinned=True)
    objects[-1]["status"]["conditions"][0]["status"] = str(not broken)
    result = rehearsed([*objects, floor("rook-ceph-osd", 4 - broken, 3, role="osd")], pending=True, downtime=True)
    assert result.waves == waves and not any(refusal.remedy for refusal in result.staying.values())


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("policy", ["Always", "Never"])
def test_a_nodes_agent_needs_no_flag_and_goes_last(guarded, policy):
    result = rehearsed([*agent("a", guarded=guarded, restartPolicy=policy), *stateful("web", "aab")])
    assert result.waves == {"web-0": 1, "web-1": 2, "instance-manager-7f": 3}
    assert not any(move.downtime for move in result.moves.values())


def test_a_nodes_agent_stays_with_a_pod_that_stays():
    result = rehearsed([*agent("a"), *stateful("db", "a")], force=True)
    assert result.codes == {"db-0": "Downtime", "instance-manager-7f": "Pacing"}


def test_an_agent_that_tolerates_the_cordon_would_come_back():
    assert rehearsed(agent("a", tolerations=[{"operator": "Exists"}])).codes == {"instance-manager-7f": "BoundToNode"}


@pytest.mark.parametrize("force", [False, True])
def test_a_hot_plugged_disk_goes_after_its_machine(force):
    result = rehearsed([*machine("a"), *hot_plugged("a")], force=force)
    assert result.waves == {"vm": 1, "disk": 2} and not result.moves["vm"].downtime


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        (machine("a", "ReadWriteOnce"), "root is not ReadWriteMany"),
        (machine("a", "ReadOnlyMany"), "root is not ReadWriteMany"),
        ([*machine("a"), *hot_plugged("a", "ReadWriteOnce")], "extra is not ReadWriteMany"),
        (machine("a", container=GPU), "a device of its node"),
    ],
)
def test_a_machine_that_cannot_migrate_means_downtime(objects, why):
    result = rehearsed(objects, force=True)
    assert not result.moves and why in result.staying["vm"].detail
    assert rehearsed(objects, downtime=True, pending=True).moves["vm"].downtime


def test_a_machine_that_cannot_migrate_is_kept_by_its_budget():
    objects = [*machine("a", "ReadWriteOnce"), budget("vm", 0, 1, name="kubevirt-disruption-budget")]
    assert rehearsed(objects, downtime=True).codes == {"vm": "DisruptionBudget"}


@pytest.mark.parametrize(
    "more", [{"restartPolicy": "Never"}, {"volumes": [{"name": "time", "hostPath": {"path": "/etc"}}]}]
)
def test_an_operators_servers_with_disks_are_neither_tasks_nor_agents(more):
    objects, homes = [service_for("db")], "aab" if "restartPolicy" in more else "abc"
    for number, on in enumerate(homes):
        spec = more | {"volumes": [*more.get("volumes", ()), *mounts(f"db{number}")]}
        objects += [owned(pod(f"db{number}", on, app="db", **spec), "Store", "db"), *volume(f"db{number}")]
    moves = rehearsed(objects).moves.values()
    assert [(move.wave, move.is_move) for move in moves] == [(wave + 1, True) for wave in range(homes.count("a"))]


def test_force_takes_all_the_pods_that_run_once_in_one_wave():
    flink = [*deployment("flink", "b"), *tasks("flink", "aaa", "Deployment", "apps")]
    result = rehearsed([*tasks("ray", "aab"), *flink], force=True)
    assert list(result.waves.values()) == [1] * 5 and not result.staying


def test_task_managers_hide_no_only_replica_and_keep_it_from_surging():
    refusal = rehearsed([*deployment("flink", "a"), *tasks("flink", "bc", "Deployment", "apps")]).staying["flink-0"]
    assert refusal.code == "Downtime" and "pods that run once" in refusal.detail


@pytest.mark.parametrize(
    "objects",
    [
        [*tasks("ray", "a"), service_for("ray-task")],
        [*tasks("ray", "aa"), service_for("ray-task")],
        [*replicas("bare", "a", owner=None), service_for("bare")],
        stateful("model", "a", annotations={"pod-group-name": "model"}),
        [*agent("a"), selecting(service_for("nfs"), app="instance-manager-7f")],
    ],
    ids=["a head", "all the endpoints", "a bare pod", "a gang's only replica", "an agent"],
)
def test_force_allows_no_downtime(objects):
    (refusal,) = (result := rehearsed(objects, force=True)).staying.values()
    assert (refusal.code, refusal.remedy) == ("Downtime", "--allow-downtime")
    assert not any(move.downtime for move in result.moves.values())
    allowed = rehearsed(objects, force=True, downtime=True)
    assert not allowed.staying and sum(move.downtime for move in allowed.moves.values()) == 1
