"""RemoveDuplicates."""

import json
import tracemalloc

import pytest

from descheduler.planning.planner import Planner
from descheduler.policy.loader import parse_policy
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, node, pod, policy, replicas
from tests.specs import HOST, ballast, held, needs
from tests.unit.objects import snapshot_of
from tests.unit.strategies.plans import evicted, run

ABC = [node(name, 10000, zone=name) for name in "abc"]


@pytest.mark.parametrize(
    ("on", "expected"), [("aaa", ["web-0", "web-1"]), ("aaaa", ["web-0", "web-1"]), ("aabb", []), ("abc", [])]
)
def test_duplicates_leave_each_node_its_share(on, expected):
    assert evicted(ABC + replicas("web", on), RemoveDuplicates={}) == expected


def test_duplicates_stay_when_they_are_as_even_as_room_allows():
    assert held(run([*ABC, ballast("c", 10000), *replicas("web", "aab")], RemoveDuplicates={})) == {
        "web-0": "NoFit",
        "web-1": "NoFit",
    }


@pytest.mark.parametrize(
    "args",
    [
        {"excludeOwnerKinds": ["ReplicaSet"]},
        {"namespaces": {"exclude": ["default"]}},
        {"namespaces": {"include": ["x"]}},
    ],
)
def test_duplicates_arguments(args):
    assert evicted(ABC + replicas("web", "aa"), RemoveDuplicates=args) == []


def test_pods_with_other_images_are_no_duplicates():
    assert (
        evicted(
            [*ABC, pod("one", "a", app="web"), pod("two", "a", app="web", containers=[{"image": "other"}])],
            RemoveDuplicates={},
        )
        == []
    )


def test_counting_pods_that_are_each_pinned_to_a_node_takes_no_count_of_all_nodes_for_each():
    names = [f"n{number}" for number in range(600)]
    agents = [pod(f"agent-{name}", name, app="agent", owner="DaemonSet", affinity=needs(HOST, name)) for name in names]
    rules = parse_policy(json.dumps(policy(RemoveDuplicates={}))).policy
    planner = Planner(Cluster(snapshot_of(*map(node, names), *agents)), rules, Schedulers(), NOW)
    ((step, ctx),) = planner.contexts.items()
    tracemalloc.start()
    try:
        opinion = step.strategy.opinion(ctx, ctx.cluster.pods[0])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert opinion == "its node runs 1 of its replicas, and may keep 1" and peak < 8 * len(names) ** 2
