"""MakeRoomForPendingPods, also against exhaustive search."""

import random
from itertools import combinations

import pytest

from descheduler.testing import node, plan, pod, policy
from tests.specs import STEER, ZONE, apart, ballast, held, mounts, moves, volume, why
from tests.unit.strategies.packings import fit, layout


def make_room(objects, top=STEER, **args):
    return plan(policy(top, MakeRoomForPendingPods=args), objects)


FRAGMENTED = [node("a"), node("b"), *(pod(f"a{i}", "a") for i in range(5)), *(pod(f"b{i}", "b") for i in range(4))]


def test_one_move_opens_a_place_but_only_with_steering():
    objects = [*FRAGMENTED, pod("search", None, 2500)]
    report = make_room(objects)
    assert (moves(report), report.groups[0].pending_pod) == ({"b0": "a"}, "default/search")
    unsteered = make_room(objects, None)
    assert moves(unsteered) == {}
    assert any("placement.steer: true would help" in warning for warning in unsteered.warnings)


@pytest.mark.parametrize(
    ("traits", "args"),
    [
        ({"schedulingGates": [{"name": "wait"}]}, {}),
        ({"status": {"nominatedNodeName": "a"}}, {}),
        ({"status": {"conditions": []}}, {}),
        ({"age": 10}, {"minPendingSeconds": 60}),
        ({}, {"namespaces": {"include": ["other"]}}),
        ({}, {"labelSelector": {"matchLabels": {"app": "other"}}}),
        ({"priority": -1}, {}),
        ({"cpu": 3000}, {"maxEvictionsPerPod": 1}),
    ],
)
def test_when_no_room_is_made(traits, args):
    assert moves(make_room([*FRAGMENTED, pod("search", None, **{"cpu": 2500} | traits)], **args)) == {}


def test_many_small_pods_do_not_hide_the_large_ones_that_free_enough():
    small = [pod(f"small-{i}", "a", 50) for i in range(30)]
    large = {"largest": 1000} | {f"large-{i}": 500 for i in range(10)}
    objects = [node("a", 8000), node("b"), node("c"), *small, *(pod(name, "a", cpu) for name, cpu in large.items())]
    objects.append(pod("search", None, 6500))
    assert "11 would do" in why(make_room(objects), "search")
    assert moves(make_room(objects, maxEvictionsPerPod=11)).keys() == large.keys()


@pytest.mark.parametrize(("each", "said"), [(4, "would not free enough"), (40, "the search limit was reached")])
def test_the_report_says_whether_the_search_ended_or_gave_up(each, said):
    """Three pods of either sort must go, which is one more than may move."""

    def sized(name, cpu, mebibytes):
        requests = {"cpu": f"{cpu}m", "memory": f"{mebibytes}Mi"}
        return pod(name, "a", containers=[{"name": "main", "image": "app:1", "resources": {"requests": requests}}])

    pods = [sized(f"cpu-{i}", 400, 4) for i in range(each)] + [sized(f"memory-{i}", 1, 1600) for i in range(each)]
    report = make_room([node("a", 401 * each), node("b", 1000), *pods, pod("search", None, 1200)])
    assert moves(report) == {}
    assert f"{said} (1 node)" in why(report, "search")


def test_the_most_important_pending_pod_gets_the_room():
    report = make_room([*FRAGMENTED, pod("older", None, 2500, age=999_999), pod("urgent", None, 2500, priority=5)])
    assert [group.pending_pod for group in report.groups] == ["default/urgent"]
    assert held(report)["older"] == "NoRoomPossible"


def test_the_target_must_hold_the_volume():
    objects = [
        node("a", zone="z"),
        *FRAGMENTED[1:],
        *volume("data", zone="z"),
        pod("search", None, 2500, volumes=mounts("data")),
    ]
    assert moves(make_room(objects)) == {"a0": "b", "a1": "b"}


def test_a_pod_in_the_way_by_a_rule_is_the_one_that_moves():
    waiting = pod("search", None, 100, nodeSelector={ZONE: "z"}, affinity=apart("a3"))
    assert moves(make_room([node("a", zone="z"), *FRAGMENTED[1:], waiting])) == {"a3": "b"}


def test_the_report_says_what_blocks_each_kind_of_node():
    objects = [
        node("tiny", 1000),
        node("gpu", 8000, taints=["gpu"]),
        node("held"),
        ballast("held", 3000),
        pod("search", None, 2500),
    ]
    detail = why(make_room(objects), "search")
    assert all(
        part in detail
        for part in (
            "untolerated taint (1 node)",
            "too small even when empty (1 node)",
            "would not free enough, with others held back as Protected (1 node)",
        )
    )


def test_the_freed_room_is_kept_from_later_moves():
    rules = policy(
        STEER,
        MakeRoomForPendingPods={},
        LowNodeUtilization={"thresholds": {"cpu": 50}, "targetThresholds": {"cpu": 50}},
    )
    assert moves(plan(rules, [*FRAGMENTED, pod("search", None, 2500)])) == {"b0": "a"}


def fewest_moves(loads, needed):
    free = [4000 - sum(load) for load in loads]
    for count in range(6):
        for i, load in enumerate(loads):
            if any(
                free[i] + sum(some) >= needed and fit(some, (*free[:i], *free[i + 1 :]))
                for some in combinations(load, count)
            ):
                return count
    return None


def test_make_room_against_exhaustive_search():
    solvable = optimal = 0
    for seed in range(400):
        rng = random.Random(seed)
        loads, objects = layout(rng, rng.randint(2, 5), 2600, 4000)
        needed = rng.randrange(1600, 3600, 100)
        best, report = fewest_moves(loads, needed), make_room([*objects, pod("big", None, needed)])
        assert bool(report.evictions) == bool(best), f"seed {seed}"
        if best:
            solvable, optimal = solvable + 1, optimal + (len(report.evictions) == best)
            assert next(row.after.cpu for row in report.nodes if row.name == report.groups[0].node) <= 100
    print(f"{solvable} solvable, {optimal} with the fewest moves")
    assert solvable >= 200 and optimal >= 0.95 * solvable
