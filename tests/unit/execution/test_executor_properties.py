"""Seeded runs of the state machine, with events that come late, twice and out of order."""

import os
import random
from collections import Counter

import pytest

from descheduler.execution import events
from descheduler.model.answer import Answer, Result
from descheduler.model.pod import SURGE
from descheduler.testing import budget, deployment, node, policy
from tests.specs import CONSOLIDATE, LOW
from tests.unit.rig import BLIND, WATCHING, Rig
from tests.unit.toy_cluster import CRASHES, HEALTHY, NEVER, app_of

SEEDS = int(os.environ.get("PROGRESS_SEEDS", 40))
PASSING_FAULTS = [Answer(Result.THROTTLED, "slow down", 1), Answer(Result.BUDGET_STALE, "stale", 1)]


def random_world(rng):
    old, new = ["old0", "old1"], [f"new{n}" for n in range(rng.randint(1, 4))]
    objects = [node(name, 16000, taints=["old"]) for name in old] + [node(name, 16000) for name in new]
    for number in range(rng.randint(3, 8)):
        on = rng.choices([*old, *old, *new], k=rng.choice([1, 1, 2, 3, 5]))
        objects += deployment(f"app{number}", on, 250)
        if rng.random() < 0.4:
            objects.append(budget(f"app{number}", rng.randint(0, 2), len(on)))
    top = {
        "maxNoOfPodsToEvictTotal": rng.choice([2, 5, 100]),
        "maxNoOfPodsToEvictPerNode": rng.choice([1, 3, 100]),
        "placement": rng.choice([{}, {"direct": True}, {"steer": True}]),
        "pacing": {
            "waveTimeout": "10s",
            "cycleTimeout": rng.choice(["8s", "5m", "5m"]),
            "surge": rng.choice(["Never", "WhenNeeded", "Always"]),
            "maxInFlight": rng.choice([1, 3, 50]),
            "maxWorkloadsDown": rng.choice([1, 2]),
            "maxUnavailablePerWorkload": rng.choice(["25%", "100%"]),
        },
    }
    also = rng.choice([{}, {"LowNodeUtilization": LOW}, {"ConsolidateNodes": CONSOLIDATE}, {"RemoveDuplicates": {}}])
    return objects, policy(top, RemovePodsViolatingNodeTaints={}, **also)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_budget_or_limit_is_exceeded_nothing_is_evicted_twice_and_every_run_ends_with_a_report(seed):
    rng = random.Random(seed)
    objects, rules = random_world(rng)
    rig, slow = Rig(objects, rng), [(25, "Ready")]
    fates = {app: rng.choice([HEALTHY] * 5 + [CRASHES, NEVER, slow]) for app in rig.wanted}
    bad_node = rng.choice(["new0", None, None])
    rig.fate = lambda new: CRASHES if new["spec"]["nodeName"] == bad_node else fates[app_of(new)]
    rig.answer = lambda _: rng.choice(PASSING_FAULTS) if rng.random() < 0.1 else None
    for _ in range(3):
        if rng.random() < 0.3:
            rig.after(rng.uniform(0, 8), lambda: rig.tell(events.Stop("told to stop")))
        if rng.random() < 0.3:
            rig.after(blind := rng.uniform(0, 8), lambda: rig.tell(BLIND))
            rig.after(blind + rng.uniform(0, 4), lambda: rig.tell(WATCHING))
        already, killed = len(rig.evicted), rng.random() < 0.2
        inherited = {name for name, pod in rig.pods.items() if SURGE in pod["metadata"]["annotations"]}
        nodes = {name: pod["spec"].get("nodeName") for name, pod in rig.pods.items()}
        record = rig.run(rules, until=lambda _, killed=killed: killed and rng.random() < 0.1)
        evicted = rig.evicted[already:]
        charged = [name for name in evicted if name not in inherited]
        assert len(charged) <= min(rules["maxNoOfPodsToEvictTotal"], len(rig.plan.evictions))
        assert max(Counter(nodes[name] for name in charged).values(), default=0) <= rules["maxNoOfPodsToEvictPerNode"]
        if record is None:
            rig.tainted.clear()  # they expire
        else:
            assert sorted(log.pod.name for log in record.evictions) == sorted(evicted)
            assert all(log.outcome for log in record.results) and all(record.groups.values())
            accounted = {entry.pod.uid for entry in (*record.results, *record.dropped)}
            assert accounted >= {eviction.pod.uid for eviction in rig.plan.evictions}
        rig.pass_time(15)

    assert rig.refused == [] and len(set(rig.evicted)) == len(rig.evicted)
    assert all(rig.fewest[app] > 0 for app, replicas in rig.wanted.items() if replicas > 1)
    assert rig.most_down <= (rules["pacing"]["maxWorkloadsDown"] if rules["pacing"]["surge"] == "Never" else 0)
    rig.pass_time(60)
    rig.answer = lambda _: None
    rig.run(policy(RemoveFailedPods={}))
    rig.pass_time(5)
    assert rig.litter() == []
