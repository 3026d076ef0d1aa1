"""Drains beside stand-in operators, by kubectl under the guard and by `descheduler drain` with no allowance."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import pytest

from tests.cluster.drains.drainers import Drainers
from tests.cluster.drains.scenario import Scenario
from tests.cluster.drains.timeline import GUARDED, OWN, PLAIN, Timeline
from tests.cluster.drains.world import World
from tests.cluster.operators.base import Operator
from tests.cluster.operators.stand_ins import (
    Brokers,
    BrokersWithOneToSpare,
    Database,
    ModelGroups,
    StorageAgents,
    UnmarkedBrokers,
    VirtualMachine,
)

pytest_plugins = ["tests.cluster.charts", "tests.cluster.drains.fixtures"]
trial = pytest.mark.trial
PATIENCE = 50  # seconds; far more than any of these needs, and less than `drain` asks again after a refusal


@dataclass
class Outcome:
    operator: Operator
    timeline: Timeline
    code: int | None  # unless the drainer never exited
    left: list[str]  # the pods on the node by then

    def first_loss(self):
        """The first sighting of the operator's pod on the drained node in which it is not Ready."""
        return next(seen for seen in self.timeline.sightings if seen.name == self.operator.leaver and not seen.ready)

    def was_spared_until_the_operator_acted(self):
        return self.first_loss().at >= self.operator.acted - self.operator.world.cordoned

    def taken_down_elsewhere(self):
        lives = {}
        for seen in self.timeline.sightings:
            lives.setdefault(seen.uid, []).append(seen)
        steps = (step for life in lives.values() for step in pairwise(life))
        return [after.name for before, after in steps if before.ready and not after.ready and after.node != "old"]


def drain_once(plane, chart, stand_in, way, folder):
    folder.mkdir()
    with World(plane, Scenario(stand_in.workloads, free=(3, 3, 3))) as world:
        world.build()
        with stand_in(world) as operator, Drainers(world, chart, folder) as drainers:
            world.watch()
            if way == GUARDED:
                drainers.install_guard()
                drainers.guard()
            process = drainers.drain("old", allowances=stand_in.flags) if way == OWN else drainers.kubectl("old")
            with suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE)
            left = world.pods_on("old")
            assert world.cordoned and world.has_seen_everything()
            sightings = [replace(seen, at=seen.at - world.cordoned) for seen in list(world.sightings)]
            timeline = Timeline(way, sightings, tracebacks=drainers.tracebacks())
            return Outcome(operator, timeline, process.poll(), left)


@pytest.fixture
def drain_beside(plane, endpoint_slices, guard_chart, tmp_path):
    """Drains a world in each way, side by side to save time. Each must end well, and its outcome is returned."""

    def drain(stand_in, *ways):
        with ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(lambda way: drain_once(plane, guard_chart, stand_in, way, tmp_path / way), ways))
        for each in outcomes:
            print(f"=== {each.timeline.way}\n{each.timeline.describe()}")
            for log in sorted((tmp_path / each.timeline.way).glob("*.log")):
                print(f"--- {log}\n{log.read_text()[-3000:]}")
        ends = {each.timeline.way: (each.code, each.left, each.timeline.tracebacks) for each in outcomes}
        assert ends == dict.fromkeys(ways, (0, [], []))
        return outcomes

    return drain


@pytest.mark.parametrize("stand_in", [Database, pytest.param(StorageAgents, marks=trial)])
def test_a_budget_that_an_operator_lifts_after_the_cordon_is_waited_for(drain_beside, stand_in):
    for each in drain_beside(stand_in, GUARDED, OWN):
        assert each.was_spared_until_the_operator_acted(), each.timeline.way
        assert each.taken_down_elsewhere() == [], each.timeline.way


@pytest.mark.parametrize(
    "stand_in", [Brokers, pytest.param(BrokersWithOneToSpare, marks=trial), pytest.param(UnmarkedBrokers, marks=trial)]
)
def test_a_pod_that_an_operator_moves_after_refusing_its_eviction_serves_until_then(drain_beside, stand_in):
    for each in drain_beside(stand_in, GUARDED, OWN):
        assert each.was_spared_until_the_operator_acted() and each.first_loss().stopping, each.timeline.way
        assert each.taken_down_elsewhere() == [], each.timeline.way


@trial
def test_a_machine_migrates_and_keeps_its_hot_plugged_disk_meanwhile(drain_beside):
    (outcome,) = drain_beside(VirtualMachine, OWN)
    assert outcome.operator.early_requests == 0
    assert outcome.was_spared_until_the_operator_acted() and outcome.taken_down_elsewhere() == []


@trial
def test_groups_that_restart_as_a_whole_take_turns(drain_beside):
    for each in drain_beside(ModelGroups, GUARDED, OWN):
        assert len(each.timeline.most_short(ModelGroups.groups)) == 1, each.timeline.way
        # Each group restarts once.
        assert sorted(each.taken_down_elsewhere()) == ["llm-0", "llm-0-2", "llm-1", "llm-1-1"], each.timeline.way


@trial
@pytest.mark.parametrize(
    "stand_in", [Database, StorageAgents, Brokers, BrokersWithOneToSpare, VirtualMachine, ModelGroups]
)
def test_kubectl_alone_ends_beside_each_stand_in(drain_beside, stand_in):
    """Otherwise the tests above would ask more of us than the plain way does."""
    drain_beside(stand_in, PLAIN)
