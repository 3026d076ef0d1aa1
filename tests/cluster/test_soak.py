"""Cycle after cycle on the real control plane, while pods and nodes churn and things break. `make soak` runs 100."""

import json
import os
import random
import time
from collections import Counter

from descheduler.model.pod import SURGE
from descheduler.testing import node, policy
from tests.cluster.plane import wait_for
from tests.cluster.proxy import answer, cut_short, hang_up, lose_the_answer, refusal
from tests.cluster.statuses import CRASH, NO_IMAGE
from tests.specs import STEERING_KEY, apart, spread

CYCLES, SEED = int(os.environ.get("SOAK_CYCLES", 6)), int(os.environ.get("SOAK_SEED", 1))
WAVE_SECONDS, MOST_DOWN = 4, 1
SURGERS, LONERS = (
    ["front", "cart", "mail"],
    ["cache", "queue", "report"],
)  # single replicas, of which the first can surge
RULES = policy(
    {
        "placement": {"steer": True},
        "maxNoOfPodsToEvictTotal": 6,
        "pacing": {
            "waveTimeout": f"{WAVE_SECONDS}s",
            "cycleTimeout": "20s",
            "surge": "WhenNeeded",
            "maxWorkloadsDown": MOST_DOWN,
        },
    },
    RemovePodsViolatingNodeTaints={},
    RemovePodsViolatingTopologySpreadConstraint={},
    RemoveDuplicates={},
    LowNodeUtilization={"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 40}},
)
FAULTS = [
    ("POST .*/eviction", lose_the_answer),
    ("POST .*/eviction", hang_up),
    ("POST .*/eviction", answer(429, b"Too many requests", Retry_After=1)),
    ("pods\\?limit", cut_short),
    ("pods\\?watch", answer(200, {"type": "ERROR", "object": {"code": 410}})),
    ("poddisruptionbudgets", refusal(500, Retry_After=0)),
    ("PATCH", lose_the_answer),
    ("POST .*/events", hang_up),
]


def expiries(stage):
    return [
        int(t["value"])
        for n in stage.plane.items("/api/v1/nodes")
        for t in n["spec"].get("taints", [])
        if t["key"] == STEERING_KEY
    ]


def churn(stage, rng, nodes, apps):
    """Nothing here takes a Ready pod away, so every dip is the descheduler's doing."""
    in_use = {item["spec"].get("nodeName") for item in stage.plane.items(f"{stage.core}/pods")}
    for name in [name for name in nodes if name not in in_use][:1]:
        stage.plane.call("DELETE", f"/api/v1/nodes/{name}")
        nodes[nodes.index(name)] = fresh = f"n{rng.getrandbits(32)}"
        stage.nodes(node(fresh, 8000, zone="abc"[nodes.index(fresh) % 3]))
    tainted = rng.choice(nodes)
    for item in stage.plane.items("/api/v1/nodes"):
        name, kept = item["metadata"]["name"], [t for t in item["spec"].get("taints", []) if t["key"] == STEERING_KEY]
        stage.plane.call(
            "PATCH",
            f"/api/v1/nodes/{name}",
            {"spec": {"taints": kept + [{"key": "old", "effect": "NoSchedule"}] * (name == tainted)}},
        )
    app = rng.choice(list(apps))
    template = stage.pods(app)[0]["spec"] | {"nodeName": rng.choice(nodes)}
    stage.plane.call("DELETE", f"{stage.core}/pods?labelSelector=role=visitor", {"gracePeriodSeconds": 0})
    stage.plane.call(
        "POST",
        f"{stage.core}/pods",
        {"metadata": {"name": f"visitor{rng.getrandbits(32)}", "labels": {"role": "visitor"}}, "spec": template},
        may_fail=True,  # under a quota
    )


def mend(stage):
    stage.kubelets.fates.clear()
    stage.plane.call("DELETE", f"{stage.core}/resourcequotas")


def break_something(stage, rng, nodes, apps):
    """Only new pods suffer, so here too every dip is the descheduler's doing. Returns what it broke."""
    what = rng.choice(["node", "image", "quota"])
    if what == "node":
        stage.kubelets.fates[rng.choice(nodes)] = CRASH
    elif what == "image":
        stage.kubelets.fates |= dict.fromkeys(rng.sample(apps, 4), NO_IMAGE)
    else:
        path, most = f"{stage.core}/resourcequotas", len(stage.pods()) + rng.randint(-2, 1)
        stage.plane.call("POST", path, {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": str(most)}}})
        wait_for("the quota's status", lambda: stage.plane.items(path)[0]["status"].get("used"))
    return what


def let_hours_pass(stage):
    """Back-offs and rests would outlast the soak, and end its moves. Who is down is never forgotten."""
    if "data" in stage.plane.call("GET", f"{stage.core}/configmaps/state", may_fail=True):
        state = stage.state() | {"backoff": {}, "nodes": {}, "suspects": {}, "resting": {}}
        stage.plane.call("PATCH", f"{stage.core}/configmaps/state", {"data": {"state.json": json.dumps(state)}})


def test_soak(stage, proxy, more_controllers):
    rng, nodes = random.Random(SEED), [f"n{number}" for number in range(7)]
    stage.nodes(*(node(name, 8000, zone="abc"[number % 3]) for number, name in enumerate(nodes)))
    apps = {"web": 6, "api": 4, "pair": 2, "db": 3, "edge": 3}
    traits = {
        "web": {"topologySpreadConstraints": [spread("web")]},
        "api": {"budget": 1},
        "db": {"kind": "StatefulSet", "budget": 1},
        "edge": {"affinity": apart("edge")},
    }
    for app, size in apps.items():
        stage.app(
            app,
            rng.sample(nodes[:4], size) if app == "edge" else rng.choices(nodes[:4], k=size),
            700,
            **traits.get(app, {}),
        )
    for app in SURGERS:
        stage.deployment(app)
    for app in LONERS:
        stage.app(app, [rng.choice(nodes)], 100)
    stage.rolled_out()
    endings, broken = Counter(), Counter()
    for _ in range(CYCLES):
        if rng.random() < 0.6:
            mend(stage)
            let_hours_pass(stage)
            if rng.random() < 0.7:
                broken[break_something(stage, rng, nodes, [*apps, *SURGERS, *LONERS])] += 1
        churn(stage, rng, nodes, apps)
        proxy.faults.clear()
        for pattern, fault in rng.sample(FAULTS, rng.randint(0, 2)):
            proxy.inject(pattern, fault, times=rng.randint(1, 4), skip=rng.randint(0, 1))
        surging = sum(1 for line in stage.leftovers() if line.endswith(SURGE))  # an earlier run has counted these
        sent, began = len(stage.evictions()), time.time()
        run = stage.start(RULES, stage.state_flag, kubeconfig=proxy.kubeconfig)
        if rng.random() < 0.2:
            wait_for("the plan", lambda run=run: 'phase="plan"' in run.log or run.process.poll() is not None)
            time.sleep(rng.uniform(0, 3))
            rng.choice([run.process.kill, run.process.terminate])()
        endings[run.code] += 1
        assert run.code in (0, 1, -9, -15) and len(stage.evictions()) - sent <= 6 + surging
        assert (
            run.code
            or not run.output
            or "could not be removed" in run.log
            or all(expiry > began - 1 for expiry in expiries(stage))
        )
        assert all(
            (stage.fewest_ready(app) or 0) >= size - 1
            for app, size in apps.items()
            if stage.fewest_ready(app) is not None
        )
        assert stage.went_down().isdisjoint(apps) and stage.kubelets.most_down[stage.namespace] <= MOST_DOWN
    mend(stage)
    wait_for(
        "the last taints to expire", lambda: all(expiry < time.time() for expiry in expiries(stage)), WAVE_SECONDS + 10
    )
    stage.run(policy(RemoveFailedPods={}))
    wait_for("the last surges to end", lambda: not stage.leftovers() or not stage.run(policy(RemoveFailedPods={})), 120)
    surges = sum(1 for entry in stage.writes() if '"kind": "Deployment"' in json.dumps(entry.get("requestObject")))
    codes = Counter(code for _, code in stage.evictions())
    print(f"\n{CYCLES} cycles; exit codes {dict(endings)}; eviction answers {dict(codes)}")
    print(f"broken {dict(broken)}; {surges} surges; went down {sorted(stage.went_down())}")
    assert expiries(stage) == [] and codes[201] > CYCLES // 2 and codes[429] == 0
