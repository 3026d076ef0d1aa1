"""HighNodeUtilization."""

from descheduler.testing import plan, pod, policy
from tests.specs import moves
from tests.unit.strategies.packings import SPARSE

HIGH = {"thresholds": {"cpu": 20}}


def test_high_utilization_assumes_a_packing_scheduler_and_says_so():
    report = plan(policy(HighNodeUtilization=HIGH), SPARSE)
    assert moves(report) == {"one": "full", "three": "full", "two": "full"}
    assert "MostAllocated" in report.warnings[0]
    assert (
        moves(
            plan(
                policy({"placement": {"scoringStrategy": "LeastAllocated"}}, HighNodeUtilization=HIGH),
                SPARSE[:2] + SPARSE[3:5],
            )
        )
        == {}
    )


def test_high_utilization_arguments():
    assert moves(plan(policy(HighNodeUtilization=HIGH | {"numberOfNodes": 2}), SPARSE)) == {}
    objects = [*SPARSE[:2], *SPARSE[3:5], pod("no-cpu", "q1", 0)]
    assert moves(
        plan(policy(HighNodeUtilization=HIGH | {"evictionModes": ["OnlyThresholdingResources"]}), objects)
    ) == {"one": "full"}
