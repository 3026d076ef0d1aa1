"""What the budgets of one pod answer, with and without traffic stops."""

import pytest

from descheduler.model.pod import TRAFFIC_STOPPED
from descheduler.planning.workloads.budgets import Budgets, Stops
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.testing import budget, node, replicas
from tests.unit.objects import snapshot_of


def cluster_of(*budgets, stopped=()):
    pods = replicas("web", ["a"] * 3)
    for number in stopped:
        pods[number]["status"]["conditions"] = [{"type": "Ready", "status": "False", "reason": TRAFFIC_STOPPED}]
    return Cluster(snapshot_of(node("a"), *pods, *budgets))


def stops(*numbers, own=""):
    return Stops(frozenset(f"default/web-{number}" for number in numbers), own)


def answers(cluster, under_way):
    """About web-0: whether a plain eviction, either end of a surge and a traffic stop may take a Ready pod."""
    budgets = Budgets(cluster, cluster.pods[0], under_way)
    return budgets.spare(budgets.charged()) > 0, not budgets.against_losing_a_pod(), not budgets.against_traffic_stop()


@pytest.mark.parametrize(
    ("status", "seen", "under_way", "may_go"),
    [
        pytest.param((1, 3), [], stops(), True, id="no stop"),
        pytest.param((1, 3), [], stops(1), False, id="a stop that only we know of"),
        pytest.param((1, 3), [1], stops(1), False, id="one that the watch shows"),
        pytest.param((0, 2), [1], stops(1), False, id="one that the status shows"),
        pytest.param((2, 3), [], stops(1), True, id="one of two that are allowed"),
        pytest.param((0, 2), [], stops(0, own="default/web-0"), True, id="its own"),
        pytest.param((0, 2), [], stops(0, 1, own="default/web-0"), False, id="its own and another"),
    ],
)
def test_every_question_counts_a_stopped_pod_alike(status, seen, under_way, may_go):
    cluster = cluster_of(budget("web", *status), stopped=seen)
    before = dict(cluster.snapshot.budgets)
    assert answers(cluster, under_way) == (may_go,) * 3 and cluster.snapshot.budgets == before


def test_a_budget_that_cannot_be_read_holds_an_eviction_and_both_ends_of_a_surge():
    cluster = cluster_of()
    cluster.snapshot.doubted_namespaces.add("default")
    budgets = Budgets(cluster, cluster.pods[0])
    assert budgets.charged().detail == budgets.against_losing_a_pod() != ""


def test_a_status_that_still_counts_a_stopped_pod_is_behind():
    clusters = (cluster_of(budget("web", *status), stopped=[0]) for status in ((1, 3), (0, 2)))
    assert [Budgets(cluster, cluster.pods[0]).behind_the_stop() for cluster in clusters] == ["web", ""]
