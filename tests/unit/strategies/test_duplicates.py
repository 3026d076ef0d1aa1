"""RemoveDuplicates."""

import pytest

from descheduler.testing import node, pod, replicas
from tests.specs import (
    ballast,
    held,
)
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
