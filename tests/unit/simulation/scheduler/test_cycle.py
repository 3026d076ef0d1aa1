"""How a scheduling cycle sees a released pod, which node it picks, and what it shares."""

import numpy as np
import pytest

from descheduler.model.pod import SURGE, TEMPLATE_HASH
from descheduler.model.selectors import selector_of
from descheduler.simulation.cluster.cluster import CPU, Cluster
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.profile import SchedulerProfile
from descheduler.testing import node, pod
from tests.specs import HOST, ZONE, apart, ballast, prefers, spread
from tests.unit.objects import released, snapshot_of

HASH = {TEMPLATE_HASH: "abc"}


def surge_fits(**spec):
    cluster = Cluster(snapshot_of(node("a"), node("b", zone="b"), pod("web", "a", labels=HASH, **spec)))
    forecast = Forecast(SchedulingCycle(cluster, cluster.pods[0], SchedulerProfile(), released=True))
    return cluster.nodes.names_of(forecast.feasible)


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        ({}, ["a", "b"]),
        ({"cpu": 3000}, ["b"]),
        ({"cpu": 3000, "nodeSelector": {HOST: "a"}}, []),
        ({"topologySpreadConstraints": [spread("web")]}, ["b"]),
        ({"topologySpreadConstraints": [spread("web", matchLabelKeys=[TEMPLATE_HASH])]}, ["b"]),
        ({"affinity": apart("web")}, ["b"]),
        ({"affinity": apart("web", matchLabelKeys=[TEMPLATE_HASH])}, ["b"]),
        ({"affinity": apart("web", mismatchLabelKeys=[TEMPLATE_HASH])}, ["a", "b"]),
        ({"affinity": apart("web", kind="podAffinity")}, ["a"]),
        ({"affinity": apart("web", kind="podAffinity", matchLabelKeys=[TEMPLATE_HASH])}, ["a"]),
    ],
)
def test_a_surge_leaves_the_old_pod_in_place_with_all_its_labels(spec, nodes):
    assert surge_fits(**spec) == nodes


def test_a_released_pod_holds_room_and_does_not_stay():
    pods = [released(pod("free", "a", app="web")), pod("copied", "a", 100, annotations={SURGE: "x"})]
    cluster = Cluster(snapshot_of(node("a"), *pods))
    assert (cluster.requested[CPU, 0], cluster.held[CPU, 0], cluster.terminating_count) == (100, 600, 1)


def test_the_best_node_is_the_highest_scoring_of_those_offered():
    cluster = Cluster(snapshot_of(*map(node, "abcd"), ballast("a", 2000), pod("web", None)))
    forecast = Forecast(SchedulingCycle(cluster, cluster.pods[-1], SchedulerProfile()))
    assert [cluster.nodes.names[forecast.best(cluster.nodes.named(among))] for among in ("a", "ad", "acd")] == [*"adc"]


def test_no_shared_array_can_be_written_to():
    web = pod("web", "a", affinity=prefers(ZONE, "a"))
    cluster = Cluster(snapshot_of(node("a", taints=["soft:PreferNoSchedule"]), web))
    nodes, rules = cluster.nodes, cluster.pods[0].shape.rules
    public = [value for owner in (cluster, nodes) for name, value in vars(owner).items() if not name.startswith("_")]
    given = [
        *(value for value in (*public, *nodes.domains(ZONE)) if isinstance(value, np.ndarray)),
        cluster.requested_of("cpu"),
        cluster.allocatable_of("cpu"),
        cluster.vector(cluster.pods[0].demand),
        cluster.index.selected("default", selector_of({"app": "web"})),
        nodes.scan_order,
        nodes.admitting(rules),
        nodes.preference(rules.preferred),
        nodes.soft_taints(()),
    ]
    assert len(given) > 20 and not any(array.flags.writeable for array in given)
