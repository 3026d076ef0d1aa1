"""An autoscaler adds and deletes nodes while pods move. A node that no pod can use makes no difference to any move."""

import random

import pytest

from descheduler.execution import commands
from descheduler.testing import deployment, node, policy
from tests.specs import service_for
from tests.unit.drainers import Drainer
from tests.unit.execution.guard.scenarios import guarded
from tests.unit.execution.scenarios import apps
from tests.unit.rig import Rig
from tests.unit.toy_cluster import CRASHES

SEEDS = range(20)
IDLE, LATER = ["0-first", "middle"], ["0-second", "z-last"]  # nodes are numbered in name order
POOL = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]}
IN_POOL = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [POOL]}}}
TAINTS_THEN_AFFINITY = policy(
    {"pacing": {"waveTimeout": "10s"}},
    RemovePodsViolatingNodeTaints={},
    RemovePodsViolatingNodeAffinity={"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]},
)


def idle_node(name, **allocatable):
    return node(name, taints=["reserved"], allocatable=allocatable)


def let_nodes_come_and_go(rig, rng, *, seconds):
    """A node with a new resource makes the cache build its cluster anew. Other changes are followed in place."""
    present = set(IDLE)

    def change():
        if (name := rng.choice(IDLE + LATER)) in present:
            rig.delete_node(name)
        else:
            rig.add_node(idle_node(name, **rng.choice([{}, {}, {"example.com/gpu": "1"}])))
        present.symmetric_difference_update({name})

    for _ in range(3 * seconds):
        rig.after(rng.uniform(0, seconds), change)


def first_writes(rig):
    """The pods in the order of their release or eviction."""
    writes = (each for each in rig.commands if isinstance(each, commands.Release | commands.Evict))
    return list(dict.fromkeys(each.pod.name for each in writes))


def drain_with_little_room(rng):
    pool = [node("a", 1400, labels={"pool": "a"}), node("b", 600), node("full", allocatable={"pods": "1"})]
    tied = deployment("tied", ["old", "old", "full"], nodeSelector={"pool": "a"})
    pods = [*deployment("one", ["old"]), *tied, service_for("tied")]
    rig = guarded(*pods, nodes=[node("old"), *pool, *map(idle_node, IDLE)], floor=5)
    let_nodes_come_and_go(rig, rng, seconds=20)
    drainer = Drainer(rig, "old")
    rig.step_for(30)
    return first_writes(rig), drainer.is_done


def cycle_onto_a_bad_node(rng):
    """The plan has the only replica first, since its strategy comes first."""
    bad, full = node("bad", labels={"pool": "a"}), node("full", allocatable={"pods": "4"})
    spare = apps("spare", 2, 2, on="full", affinity=IN_POOL)
    rig = Rig([node("old", taints=["old"]), bad, full, *map(idle_node, IDLE), *deployment("only", ["old"]), *spare])
    rig.fate = lambda _: CRASHES
    rig.start(TAINTS_THEN_AFFINITY, stays_awake=False)
    let_nodes_come_and_go(rig, rng, seconds=5)
    rig.submit(while_planning=lambda: rig.pass_time(1))
    rig.step_until(lambda: rig.executor.ended)
    return first_writes(rig)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_pod_with_the_fewest_places_still_lands_first(seed):
    assert drain_with_little_room(random.Random(seed)) == (["tied-0", "tied-1", "one-0"], True)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_only_replica_is_the_first_to_try_an_unproven_node(seed):
    assert cycle_onto_a_bad_node(random.Random(seed)) == ["spare0-0", "spare1-0"]
