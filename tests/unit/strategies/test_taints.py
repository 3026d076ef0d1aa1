"""RemovePodsViolatingNodeTaints."""

import pytest

from descheduler.testing import node, pod
from tests.unit.strategies.plans import evicted


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["hard"]),
        ({"includePreferNoSchedule": True}, ["hard", "soft"]),
        ({"excludedTaints": ["k=v"]}, []),
        ({"excludedTaints": ["k=other"]}, ["hard"]),
        ({"includedTaints": ["k"]}, ["hard"]),
        ({"includedTaints": []}, []),
        ({"labelSelector": {"matchLabels": {"app": "x"}}}, []),
    ],
)
def test_taints(args, expected):
    nodes = [
        node("a", taints=["k=v"]),
        node("b", taints=["s:PreferNoSchedule"]),
        node("c", taints=["e:NoExecute"]),
        node("d"),
    ]
    pods = [
        pod("hard", "a"),
        pod("tolerant", "a", tolerations=[{"key": "k", "operator": "Exists"}]),
        pod("soft", "b"),
        pod("late", "c"),
    ]
    assert evicted(nodes + pods, RemovePodsViolatingNodeTaints=args) == expected


def test_no_strategy_acts_on_the_steering_taint():
    steered = node("a", taints=["descheduler.alpha.kubernetes.io/avoid-until=99:PreferNoSchedule"])
    assert (
        evicted([steered, node("b"), pod("web", "a")], RemovePodsViolatingNodeTaints={"includePreferNoSchedule": True})
        == []
    )
