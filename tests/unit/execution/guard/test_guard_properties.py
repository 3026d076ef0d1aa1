"""Seeded drains, each run once with the guard and once without."""

import os
import random

import pytest

from descheduler.execution.state.store import StateStore
from descheduler.testing import deployment, node, policy, replicas
from tests.specs import service_for
from tests.unit.drainers import Drainer
from tests.unit.execution.guard.scenarios import SPOT
from tests.unit.objects import shared_budget
from tests.unit.rig import Rig
from tests.unit.toy_api import LOST, SERVER_ERROR, THROTTLED
from tests.unit.toy_cluster import CRASHES, HEALTHY, NEVER, app_of, apps_under

SEEDS = int(os.environ.get("PROGRESS_SEEDS", 40))
HOLD_SECONDS, FLOOR = 40, 10
FATES = [HEALTHY] * 4 + [CRASHES, NEVER, [(25, "Ready")], [(1, "Ready"), (7, "CrashLoopBackOff")]]
TAINTS = [None, None, "karpenter.sh/disrupted", SPOT]
RULES = policy(
    {
        "pacing": {"trafficGrace": "3s", "minReadySeconds": FLOOR, "waveTimeout": "20s"},
        "drains": {"guard": True, "holdFor": f"{HOLD_SECONDS}s"},
    },
    RemovePodsViolatingInterPodAntiAffinity={},
)


def random_world(rng):
    old, new = ["old0", "old1"], ["new0", "new1"]
    objects, sizes = [node(name, 32000) for name in (*old, *new)], {}
    for app in (f"app{number}" for number in range(rng.randint(3, 6))):
        on = rng.choices([*old, *old, *new], k=sizes.setdefault(app, rng.choice([1, 1, 2, 3])))
        objects += deployment(app, on, 100) if rng.random() < 0.7 else replicas(app, on, 100, owner="CloneSet")
        objects += [service_for(app)] * (rng.random() < 0.8)
    apps = rng.sample(sorted(sizes), len(sizes))
    for covered in (apps[:2], apps[2:3]):
        if rng.random() < 0.7:
            objects.append(shared_budget(covered, max(sum(map(sizes.get, covered)) - rng.choice([0, 1]), 1)))
    return objects


def drained(seed, *, with_guard):
    rng = random.Random(seed)
    rig = Rig(random_world(rng), random.Random(seed))
    fates = {app: rng.choice(FATES) for app in rig.wanted}
    rig.fate = lambda new: fates[app_of(new)]
    how = {"pause": rng.choice([0.5, 5, 20]), "taint": rng.choice(TAINTS)}
    nodes, fault_rate, restart_at = rng.choice([["old0"], ["old0", "old1"]]), rng.choice([0, 0.2]), rng.uniform(1, 80)
    rig.api.fault = lambda *_: rng.choice([LOST, SERVER_ERROR, THROTTLED]) if rng.random() < fault_rate else None
    if not with_guard:
        drainer = Drainer(rig, *nodes, **how)
        rig.pass_time(200)
        return rig, drainer
    rig.start(RULES)
    drainer = Drainer(rig, *nodes, **how)
    rig.step_for(restart_at)
    rig.store = StateStore()
    rig.store.absorb(rig.stored, rig.now)
    rig.start(RULES)
    rig.step_for(200 - restart_at)
    return rig, drainer


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_hold_ends_no_budget_is_exceeded_and_nothing_goes_down_that_would_have_stayed_up(seed):
    rig, drainer = drained(seed, with_guard=True)
    unguarded, unguarded_drainer = drained(seed, with_guard=False)
    assert [loss for loss in rig.losses if loss[2]] == []
    for app in (app for app, fewest in rig.fewest.items() if not fewest and unguarded.fewest[app]):
        if unguarded_drainer.taint == SPOT and unguarded.live(app).keys() & unguarded_drainer.pods:
            continue  # it would have been lost with its node
        # Which of its apps gets what a budget allows is a matter of luck.
        neighbours = [other for budget in rig.budgets_of(app) for other in apps_under(budget)]
        assert any(rig.fewest[other] and not unguarded.fewest[other] for other in neighbours)
    # Only a budget can still keep a pod, and only a surge under a budget can still hold its eviction.
    for name in set(drainer.pods) & rig.pods.keys():
        assert rig.budgets_of(app_of(rig.pods[name]))
    for name, at in drainer.evicted.items():
        has_budget = rig.budgets_of(name.rpartition("-")[0])
        assert has_budget or at <= drainer.began + HOLD_SECONDS + 21 + 2
