"""Each remedy that a plan or `explain` offers is applied, and the pod must then be evicted."""

import copy
import json
import os
import random
import re
from collections import Counter

import pytest
import yaml

from descheduler import Code, Strategy, testing
from descheduler.analysis.explain.trace import PlanInputs, PlanTrace
from descheduler.planning.counts import CycleCounts
from descheduler.planning.planner import make_plan
from descheduler.planning.remedies import Remedy
from descheduler.policy.loader import parse_policy
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, _snapshot, budget, node, replicas
from tests.specs import EVICT, GENTLE, ballast, mounts, taints, volume
from tests.unit.worlds import random_objects, random_policy

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 16)))
# A remedy that names a key without a value leaves the value to the operator.
GENEROUS = {
    "maxNoOfPodsToEvictTotal": 1000,
    "maxNoOfPodsToEvictPerNode": 1000,
    "maxNoOfPodsToEvictPerNamespace": 1000,
    "pacing.maxNotReadyNodes": "100%",
    "pacing.windows": [],
    "DefaultEvictor minReplicas": 0,
    "DefaultEvictor minPodAge": "0s",
    "DefaultEvictor labelSelector": {},
    "DefaultEvictor priorityThreshold": {},
    "maxNodesPerCycle": 1000,
    "minNodes": 0,
    "pacing.maxUnavailablePerWorkload": "100%",
}


def obstruct(item, objects, rng):
    """Gives some pods a reason to stay."""
    name, twist = item["metadata"]["name"], rng.randrange(16)
    if twist == 0:
        item["spec"]["volumes"] = [{"name": "cache", "emptyDir": {}}]
    elif twist == 1:
        item["spec"]["volumes"] = [*mounts(name), {"name": "logs", "hostPath": {"path": "/var/log"}}]
        objects += volume(name) if rng.random() < 0.7 else []
    elif twist == 2:
        item["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] = "true"
    elif twist == 3:
        item["status"]["conditions"][0]["status"] = "False"
    elif twist == 4:
        item["spec"]["priority"] = rng.choice([1000, 2_000_000_000])
    elif twist == 5:
        item["metadata"]["ownerReferences"] = []


def obstructed_world(seed):
    """A random cluster and policy, with several reasons at once for pods to stay."""
    rng = random.Random(seed)
    objects, rules = random_objects(rng), random_policy(rng)
    for item in list(objects):
        if item["kind"] == "Node" and rng.random() < 0.08:
            item["status"]["conditions"][0]["status"] = "False"
        if item["kind"] == "Pod":
            obstruct(item, objects, rng)
    evictor = rng.choice(
        [
            {},
            {"ignorePvcPods": True, "nodeFit": True},
            {"podProtections": {"extraEnabled": ["PodsWithPVC", "SingleReplicaPods", "StatefulSetPods"]}},
            {"minReplicas": 3, "priorityThreshold": {"value": 500}},
            {"minPodAge": "48h", "labelSelector": {"matchLabels": {"app": "app1"}}},
        ]
    )
    rules["profiles"][0]["pluginConfig"].append({"name": "DefaultEvictor", "args": evictor})
    if rng.random() < 0.4:
        rules[rng.choice(list(GENEROUS)[:3])] = rng.randint(0, 2)
    windows = {"windows": [{"schedule": "0 5 * * *", "duration": "1h"}]}
    rules["pacing"] = testing.policy()["pacing"] | rng.choice([{}, GENTLE["pacing"], {"allowDowntime": False}, windows])
    return objects, rules


def offered(objects, rules):
    """The pod, the strategy, and the changes that are said to move the pod: by `explain`, and then by the plan."""
    policy, cluster = parse_policy(json.dumps(rules)).policy, Cluster(_snapshot(objects))
    trace = PlanTrace(PlanInputs(cluster, policy, Schedulers(), CycleCounts(), NOW), watched=set(cluster.pods))
    for pod in filter(trace.is_held, cluster.pods):
        yield from ((pod.name, view.strategy, tuple(view.remedies)) for view in trace.views(pod) if view.remedies)
    window = ("pacing.windows",) * ("windows" in rules["pacing"])
    for skip in make_plan(_snapshot(objects), policy, Schedulers(), NOW).skipped:
        if skip.refusal.remedy and skip.pod.node:
            yield skip.pod.name, skip.step.name, (str(skip.refusal.remedy), *window)


def remedied(objects, rules, remedy, pod_name, strategy):
    objects, rules = copy.deepcopy((objects, rules))
    configs = {config["name"]: config["args"] for config in rules["profiles"][0]["pluginConfig"]}
    metadata = next(item["metadata"] for item in objects if item["metadata"]["name"] == pod_name)
    if match := re.fullmatch(r"add (\w+) to podProtections.defaultDisabled", remedy):
        configs["DefaultEvictor"].setdefault("podProtections", {}).setdefault("defaultDisabled", []).append(match[1])
    elif match := re.fullmatch(r"take (\w+) out of podProtections.extraEnabled", remedy):
        configs["DefaultEvictor"]["podProtections"]["extraEnabled"].remove(match[1])
    elif match := re.match(r"loosen PodDisruptionBudget (\w+)", remedy):
        budget = next(o for o in objects if o["kind"] == "PodDisruptionBudget" and o["metadata"]["name"] == match[1])
        budget["status"] |= {"disruptionsAllowed": 100, "desiredHealthy": 0}
    elif remedy == "remove the annotation":
        metadata["annotations"] = {}
    elif match := re.search(r'annotate it (\S+): "true"', remedy):
        metadata["annotations"][match[1]] = "true"
    elif remedy == f"annotate it with {EVICT}":
        metadata["annotations"][EVICT] = "true"
    else:
        key, _, written = remedy.partition(": ")
        value = written or GENEROUS[key]
        if re.fullmatch(r"true|false|\d+", written):
            value = json.loads(written)
        if key.startswith("DefaultEvictor "):
            configs["DefaultEvictor"][key.split()[1]] = value
        elif "." in key:
            rules[key.split(".")[0]][key.split(".")[1]] = value
        else:
            (rules if key.startswith("maxNoOf") else configs[strategy])[key] = value
    return objects, rules


def test_every_remedy_that_is_offered_moves_the_pod():
    tried, wrong = Counter(), []
    for seed in SEEDS:
        world, evicted = obstructed_world(seed), {}
        for pod, strategy, remedies in offered(*world):
            attempt = (remedies, pod if "annotat" in "".join(remedies) else None)
            if attempt not in evicted:
                objects, rules = world
                for remedy in remedies:
                    objects, rules = remedied(objects, rules, remedy, pod, strategy)
                evicted[attempt] = {row.pod for row in testing.plan(rules, objects).evictions}
            tried.update(remedies)
            if pod not in evicted[attempt]:
                wrong.append(f"seed {seed}: {pod} under {strategy} stays after {remedies}")
    assert not wrong, "\n".join(wrong)
    assert len(tried) >= 8


SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
UNPROTECT = "add PodsWithLocalStorage to podProtections.defaultDisabled"


@pytest.mark.parametrize("most_pods", [5000, 0], ids=["planned again", "too large for that"])
@pytest.mark.parametrize(("more", "remedy"), [([], UNPROTECT), ([budget("web", 0, 2)], ""), ([ballast("b", 3500)], "")])
def test_a_plan_offers_no_remedy_that_lifts_one_of_two_blockers(monkeypatch, most_pods, more, remedy):
    monkeypatch.setattr("descheduler.planning.planner.MOST_PODS_PLANNED_TWICE", most_pods)
    objects = [node("a", taints=["old"]), node("b"), *replicas("web", "ab", **SCRATCH), *more]
    report = testing.plan(taints(), objects)
    assert [(row.pod, row.code, row.remedy) for row in report.skipped] == [("web-0", "Protected", remedy)]


@pytest.mark.parametrize("spec", [{}, SCRATCH, {"priority": 2_000_000_000}])
def test_nobody_is_told_to_unprotect_a_daemon_set(spec):
    objects = [node("a", taints=["old"]), node("b"), *replicas("agent", "ab", owner="DaemonSet", **spec)]
    for rules in (taints(), testing.policy(PodLifeTime={"maxPodLifeTimeSeconds": 1})):
        assert {row.code for row in testing.plan(rules, objects).skipped} == {"Protected"}
        assert list(offered(objects, rules | {"pacing": {}})) == []


@pytest.mark.parametrize("remedy", Remedy)
def test_a_remedy_does_what_its_text_says(remedy):
    def settings(top):
        return parse_policy(json.dumps(testing.policy(top, RemoveDuplicates={})), "policy").policy.settings

    strict = {"placement": {}, "pacing": {"allowDowntime": False, "allowLostWork": False}}
    ((name, value),) = yaml.safe_load(str(remedy)).items()
    section, key = name.split(".")
    written = settings(strict | {section: strict[section] | {key: value}})
    assert remedy.applied_to(settings(strict)) == written != settings(strict)


def test_a_plugins_remedy_is_shown_and_not_interpreted():
    class Skipper(Strategy, frozen=True, kw_only=True):
        point = "balance"

        def plan(self, ctx):
            for each in ctx.pods():
                ctx.skip(each, Code.FORECAST, "it stays", "placement.steer: true")

    plugins, objects = {"Skipper": Skipper}, [testing.node("a"), testing.node("b"), testing.pod("web", "a")]
    report = testing.plan(testing.policy(plugins=plugins, Skipper={}), objects, plugins=plugins)
    assert [row.remedy for row in report.held_back] == ["placement.steer: true"]
    assert not any("placement.steer" in line for line in (*report.notes, *report.warnings))
