"""Seeded runs in a cluster where everything else goes wrong as well. None of our writes may add to it."""

import json
import os
import random

import pytest

from descheduler.execution import events
from descheduler.model.pod import SURGE
from descheduler.testing import NOW, deployment, node, policy, replicas
from tests.specs import service_for
from tests.unit.objects import shared_budget
from tests.unit.rig import Rig
from tests.unit.toy_api import DENIAL, LOST, SERVER_ERROR, THROTTLED, Killed
from tests.unit.toy_cluster import CRASHES, HEALTHY, NEVER, app_of, controller_of, is_live

SEEDS = int(os.environ.get("PROGRESS_SEEDS", 60))
FATES = [HEALTHY] * 4 + [CRASHES, NEVER, [(25, "Ready")], [(1, "Ready"), (9, "CrashLoopBackOff")], [(1, "Succeeded")]]
IDLE = policy({"pacing": {"waveTimeout": "10s"}}, RemovePodsViolatingInterPodAntiAffinity={})


def forged_mark(rng, app):
    mark = {
        "hash": "1",
        "replicaSet": app,
        "replicaSetUid": f"default-{app}",
        "deployment": app,
        "deploymentUid": f"default-{app}-deployment",
        "since": int(NOW) - 1000,
        "until": int(NOW) - 100,
        "available": 0,
    }
    changes = rng.choice([{}, {"since": 10**400}, {"podUid": "another"}, {"until": -1}])
    return {SURGE: rng.choice([json.dumps(mark | changes), "{", "[]"])}


def random_world(rng):
    old, new = ["old0", "old1"], ["new0", "new1", "new2"]
    objects = [node(name, 16000, taints=["old"]) for name in old] + [node(name, 16000) for name in new]
    sizes = {f"app{number}": rng.choice([1, 1, 1, 2, 3]) for number in range(rng.randint(3, 6))}
    for app, size in sizes.items():
        marks = forged_mark(rng, app) if rng.random() < 0.2 else None
        objects += deployment(app, rng.choices([*old, *old, *new], k=size), 250, annotations=marks)
    objects += replicas("clone", rng.choices(old, k=8), 100, owner="CloneSet")
    objects += replicas("bystander", ["new2"], 100, owner="StatefulSet", annotations=forged_mark(rng, "app0"))
    shared = rng.sample(sorted(sizes), 2)
    objects.append(shared_budget(shared, rng.choice(["100%", sum(sizes[app] for app in shared), 1])))
    pacing = {"waveTimeout": "10s", "surge": rng.choice(["WhenNeeded", "Always"]), "allowDowntime": False}
    if rng.random() < 0.6:
        pacing |= {"trafficGrace": "3s", "minReadySeconds": rng.choice([0, 4])}
        objects += [service_for(app) for app in (*sizes, "clone")]
    top = {"placement": rng.choice([{}, {"direct": True}]), "pacing": pacing}
    return objects, sorted(sizes), policy(top, RemovePodsViolatingNodeTaints={})


def arrange_mishaps(rig, rng, apps):
    def drain_one(app):
        if (names := sorted(rig.live(app))) and all(b["status"]["disruptionsAllowed"] for b in rig.budgets_of(app)):
            rig.delete(rng.choice(names))

    def fail_one(app):
        if names := sorted(name for name, on in rig.live(app).items() if on):
            rig.report(rig.pods[rng.choice(names)], rng.choice(["Failed", "NotReady"]))

    mishaps = [
        lambda app: rig.roll_out(app, keep_history=rng.random() < 0.5),
        lambda app: rig.scale(app, rng.choice([0, 1, 3])),
        lambda _: rig.lose_node(rng.choice(["old0", "new0"])),
        lambda _: rig.tell(events.Stop("told to stop")),
        drain_one,
        fail_one,
    ]
    for mishap in rng.sample(mishaps, rng.randint(0, 3)):
        rig.after(rng.uniform(0, 12), lambda mishap=mishap: mishap(rng.choice(apps)))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_write_takes_a_needed_pod_and_no_pod_is_left_with_neither_a_controller_nor_a_mark(seed):
    rng = random.Random(seed)
    objects, apps, rules = random_world(rng)
    rig = Rig(objects, rng)
    fates = {app: rng.choice(FATES) for app in rig.wanted}
    rig.fate = lambda new: fates[app_of(new)] if rng.random() < 0.8 else HEALTHY
    rig.next_tick = lambda _: rng.choice([rng.uniform(0, 10), 10])
    controller_is_down = rng.random() < 0.5
    rig.idle_controllers = {"clone"} if controller_is_down else set()
    fault_rate, kill_rate = rng.choice([0, 0.1, 0.4]), rng.choice([0, 0.1])
    faults = [DENIAL, LOST, SERVER_ERROR, THROTTLED]
    rig.api.fault = lambda *_: rng.choice(faults) if rng.random() < fault_rate else None

    def may_die():
        if rng.random() < kill_rate:
            raise Killed

    rig.api.after_write = may_die
    for _ in range(4):
        arrange_mishaps(rig, rng, apps)
        rig.run(rules)
        rig.pass_time(rng.choice([15, 15, 3600]))

    fault_rate = kill_rate = 0
    rig.run(IDLE)
    rig.pass_time(100)
    last = rig.run(IDLE)
    rig.pass_time(5)
    assert [loss for loss in rig.losses if loss[1] == 0 or loss[2]] == []
    assert rig.api.orphaned == [] and "bystander-0" not in rig.evicted
    assert all(
        controller_of(pod) or SURGE in pod["metadata"]["annotations"] for pod in rig.pods.values() if is_live(pod)
    )
    assert not controller_is_down or len(rig.live("clone")) >= 6
    # A surge may stay open only where the report says so, since neither of its ends is harmless.
    still_surging = [log for log in last.results if log.still_surging]
    assert all("cannot be undone" in log.remark for log in still_surging)
    excused = {name for log in still_surging for name in (log.workload.name, *rig.live(log.workload.name))}
    assert set(rig.litter()) <= excused
