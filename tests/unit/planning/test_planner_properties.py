"""What must hold for any cluster and any mix of strategies."""

import os
import random
from collections import Counter
from itertools import islice

import pytest

from descheduler import Strategy
from descheduler.testing import plan
from tests.unit.worlds import apply, random_objects, random_policy

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 120)))


def worlds(**top):
    for seed in SEEDS:
        rng = random.Random(seed)
        yield seed, random_objects(rng), random_policy(rng, **top)


def app_of(row):
    return row.pod.partition("-")[0]


def test_no_wave_exceeds_a_budget_and_no_plan_a_limit_or_a_nodes_room():
    evicted = 0
    for seed, objects, rules in worlds(
        maxNoOfPodsToEvictTotal=9, maxNoOfPodsToEvictPerNode=4, pacing={"maxUnavailablePerWorkload": "50%"}
    ):
        report = plan(rules, objects)
        evicted += len(report.evictions)
        allowed = {
            o["metadata"]["name"]: o["status"]["disruptionsAllowed"]
            for o in objects
            if o["kind"] == "PodDisruptionBudget"
        }
        size = Counter(o["metadata"]["labels"]["app"] for o in objects if o["kind"] == "Pod")
        surges = Counter((app_of(row), row.wave) for row in report.evictions if row.surge)
        assert max(surges.values(), default=0) <= 1, f"seed {seed}"
        for (app, _), taken in Counter((app_of(row), row.wave) for row in report.evictions if not row.surge).items():
            assert taken <= min(allowed.get(app, taken), max(size[app] // 2, 1)), f"seed {seed}"
        assert (
            len(report.evictions) <= 9 and max(Counter(row.node for row in report.evictions).values(), default=0) <= 4
        )
        assert all(row.after.cpu <= 100 for row in report.nodes), f"seed {seed}"
        left, landed = (
            {(app_of(row), where(row)) for row in report.evictions}
            for where in (lambda r: r.node, lambda r: r.expected_nodes[0])
        )
        assert not left & landed, f"seed {seed}"
    assert evicted > 2 * len(SEEDS)


def test_without_downtime_an_only_replica_surges_or_stays_and_a_directed_move_has_one_node():
    seen = Counter()
    for seed, objects, rules in worlds(pacing={"allowDowntime": False}):
        size = Counter(o["metadata"]["labels"]["app"] for o in objects if o["kind"] == "Pod")
        deployments = {o["metadata"]["name"] for o in objects if o["kind"] == "Deployment"}
        for row in plan(rules, objects).evictions:
            assert not row.downtime and (row.surge or size[app_of(row)] > 1), f"seed {seed}"
            assert not row.surge or app_of(row) in deployments, f"seed {seed}"
            assert not row.direct or len(row.expected_nodes) == 1, f"seed {seed}"
            seen.update(surge=row.surge, direct=row.direct)
    assert min(seen["surge"], seen["direct"]) > len(SEEDS) // 5


def test_a_profile_in_dry_run_changes_nothing_that_the_others_do():
    rehearsed = 0
    for seed, objects, rules in islice(worlds(maxNoOfPodsToEvictTotal=12), len(SEEDS) // 2):
        trial = random_policy(random.Random(-seed))["profiles"][0] | {"name": "trial", "dryRun": True}
        alone, both = plan(rules, objects), plan(rules | {"profiles": [trial, *rules["profiles"]]}, objects)
        assert (both.evictions, both.nodes) == (alone.evictions, alone.nodes), f"seed {seed}"
        rehearsed += len(both.dry_run_evictions)
    assert rehearsed


def test_the_order_of_objects_does_not_change_a_plan():
    for seed, objects, rules in worlds():
        assert plan(rules, objects) == plan(rules, random.Random(seed).sample(objects, len(objects))), f"seed {seed}"


class Regretful(Strategy, frozen=True):
    """Moves all that it can off each node, and takes it all back."""

    crash: bool = False

    def plan(self, ctx):
        for node in range(len(ctx.nodes)):
            with ctx.group("a trial", node) as group:
                for pod in ctx.pods_on(node):
                    ctx.move(pod, "a trial") or ctx.remove(pod, "a trial")
                if self.crash:
                    group.keep()
        if self.crash:
            raise RuntimeError("a bug in a plugin")


@pytest.mark.parametrize("crash", [False, True])
def test_undoing_a_group_or_a_crashed_plugin_equals_never_running_it(crash):
    for seed, objects, rules in worlds(maxNoOfPodsToEvictTotal=12):
        expected, profile = plan(rules, objects), rules["profiles"][0]
        profile["pluginConfig"].append({"name": "Regretful", "args": {"crash": crash}})
        profile["plugins"].setdefault("deschedule", {"enabled": []})["enabled"].insert(0, "Regretful")
        actual = plan(rules, objects, plugins={"Regretful": Regretful}, check=False)
        assert (actual.evictions, actual.nodes) == (expected.evictions, expected.nodes), f"seed {seed}"
        assert crash == any("a bug in a plugin" in warning for warning in actual.warnings)


def test_planning_again_and_again_comes_to_rest():
    rounds = []
    for seed, objects, rules in worlds():
        for done in range(30):
            if not (report := plan(rules, objects)).evictions:
                rounds.append(done)
                break
            objects = apply(report, objects)
        else:
            pytest.fail(f"seed {seed} still evicts: {report.evictions}")
    assert max(rounds) > 1
