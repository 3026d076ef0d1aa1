"""RemovePodsViolatingNodeAffinity."""

import pytest

from descheduler.testing import node, pod
from tests.specs import (
    PREFERRED,
    REQUIRED,
    ZONE,
    ballast,
    moves,
    needs,
    prefers,
)
from tests.unit.strategies.plans import run

ABC = [node(name, 10000, zone=name) for name in "abc"]


def test_required_node_affinity():
    pods = [
        pod("lost", "a", affinity=needs(ZONE, "b")),
        pod("home", "a", affinity=needs(ZONE, "a")),
        pod("plain", "a", nodeSelector={ZONE: "b"}),
    ]
    assert moves(run(ABC + pods, RemovePodsViolatingNodeAffinity={"nodeAffinityType": [REQUIRED]})) == {"lost": "b"}


@pytest.mark.parametrize(("load", "expected"), [(5000, {"web": "c"}), (10000, {})])
def test_preferred_node_affinity_needs_room_on_the_better_node(load, expected):
    objects = [*ABC, ballast("c", load), pod("web", "a", affinity=prefers(ZONE, "c"))]
    assert moves(run(objects, RemovePodsViolatingNodeAffinity={"nodeAffinityType": [PREFERRED]})) == expected
