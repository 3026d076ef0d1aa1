"""Which settings `diff` lists, and which way it says that they go."""

import json
import random
from copy import deepcopy
from pathlib import Path

import pytest
from msgspec import inspect

from descheduler import Arguments, Strategy
from descheduler.analysis.diff.settings import changed_settings
from descheduler.errors import InputError
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.config.settings import Settings
from descheduler.policy.loader import parse_policy
from descheduler.policy.plugins import Plugins
from descheduler.testing import policy
from tests.specs import CONSOLIDATE, GENTLE, LOW, REQUIRED, taints, too_old


class Colour:
    def __init__(self, text):
        self.text = text


class Extra(Arguments, frozen=True, kw_only=True):
    depth: int = 0


class Foreign(Strategy, frozen=True, kw_only=True):
    """Another's plugin, with arguments that are named like ours."""

    min_nodes: int = 1
    states: tuple[str, ...] = ()
    colour: Colour | None = None
    extra: Extra | None = None


PLUGINS = Plugins({"Foreign": Foreign})
NIGHT, NOON = ({"schedule": f"0 {hour} * * *", "duration": "1h"} for hour in (2, 12))
PROMETHEUS = {"source": "Prometheus", "prometheus": {"url": "http://prometheus.invalid"}}


def load(document):
    return parse_policy(document if isinstance(document, str) else json.dumps(document), plugins=PLUGINS).policy


def changes(old, new):
    return {each.key: (each.old, each.new, each.risk) for each in changed_settings(load(old), load(new))}


def pacing(**keys):
    return taints({"pacing": keys})


def low(**arguments):
    return policy(LowNodeUtilization=LOW | arguments)


def foreign(**arguments):
    return policy(plugins={"Foreign": Foreign}, Foreign=arguments)


def profiles(**documents):
    return taints() | {"profiles": [each["profiles"][0] | {"name": name} for name, each in documents.items()]}


def dry(document):
    return document | {"profiles": [document["profiles"][0] | {"dryRun": True}]}


def test_dropped_protections_are_listed_under_the_keys_that_were_written():
    key = "profiles[default].DefaultEvictor."
    old = taints(ignorePvcPods=True, minReplicas=2)
    assert changes(old, taints(evictLocalStoragePods=True)) == {
        key + "minReplicas": (2, 0, "Higher"),
        key + "evictLocalStoragePods": (False, True, "Higher"),
        key + "ignorePvcPods": (True, False, "Higher"),
    }
    new = taints(podProtections={"extraEnabled": ["PodsWithPVC"], "defaultDisabled": ["DaemonSetPods"]}, minReplicas=2)
    assert changes(old, new) == {key + "podProtections.defaultDisabled": ([], ["DaemonSetPods"], "Higher")}


def storage_classes(*names):
    config = {"PodsWithPVC": {"protectedStorageClasses": [{"name": name} for name in names]}}
    return taints(podProtections={"extraEnabled": ["PodsWithPVC"], "config": config})


SAFER_AND_RISKIER = [
    (taints({"maxNoOfPodsToEvictTotal": 0}), taints()),
    (taints({"nodeSelector": "pool=a,zone=b"}), taints({"nodeSelector": "pool=a"})),
    (taints({"gracePeriodSeconds": 30}), taints({"gracePeriodSeconds": 5})),
    (taints(), taints({"placement": {"check": "Disabled"}})),
    (taints(), taints({"placement": {"minChance": 40}})),
    (taints({"drains": {"guard": True}}), taints()),
    (pacing(allowDowntime=False), pacing(allowDowntime=True)),
    (pacing(allowLostWork="HardRules"), pacing()),
    (pacing(maxUnavailablePerWorkload="5%"), pacing()),
    (pacing(trafficGrace="1s"), pacing(trafficGrace="900ms")),
    (pacing(windows=[NIGHT]), pacing()),
    (pacing(windows=[NIGHT]), pacing(windows=[NOON, NIGHT])),
    (taints(minPodAge="1h"), taints()),
    (taints(priorityThreshold={"value": 0}), taints()),
    (taints(priorityThreshold={"name": "high"}), taints()),
    (taints(noEvictionPolicy="Mandatory"), taints()),
    (taints(labelSelector={"matchLabels": {"a": "b"}}), taints()),
    (storage_classes(), storage_classes("fast")),
    (storage_classes("fast", "slow"), storage_classes("fast")),
    (low(), low(targetThresholds={"cpu": 31})),
    (low(), low(thresholds={"cpu": 30})),
    (low(useDeviationThresholds=True), low(useDeviationThresholds=True, thresholds={"cpu": 5})),
    (low(evictableNamespaces={"exclude": ["shop"]}), low()),
    (policy(ConsolidateNodes=CONSOLIDATE), policy(ConsolidateNodes=CONSOLIDATE | {"targetThresholds": {}})),
    (policy(RemoveDuplicates={"namespaces": {"include": ["shop"]}}), policy(RemoveDuplicates={})),
    (policy(RemovePodsViolatingNodeTaints={"includedTaints": []}), taints()),
    (too_old(), policy(PodLifeTime={"maxPodLifeTimeSeconds": 59})),
    (taints(), policy(RemovePodsViolatingNodeTaints={}, RemoveDuplicates={})),
    (dry(taints()), taints()),
]


@pytest.mark.parametrize(("safer", "riskier"), SAFER_AND_RISKIER)
def test_a_change_adds_risk_one_way_and_lowers_it_the_other(safer, riskier):
    assert [risk for *_, risk in changes(safer, riskier).values()] == ["Higher"]
    assert [risk for *_, risk in changes(riskier, safer).values()] == ["Lower"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pacing(maxUnavailablePerWorkload=25), pacing()),
        (pacing(windows=[NIGHT]), pacing(windows=[NOON])),
        (pacing(windows=[NIGHT]), pacing(windows=[NIGHT | {"timeZone": "Asia/Tokyo"}])),
        (taints({"nodeSelector": "pool=a"}), taints({"nodeSelector": "pool=b"})),
        (taints({"metricsProviders": [PROMETHEUS]}), taints()),
        (taints({"prices": {"perHour": {"large": 1}}}), taints()),
        (low(), low(useDeviationThresholds=True)),
        (low(), low(metricsUtilization={"metricsServer": True})),
        (policy(RemoveDuplicates={}, LowNodeUtilization=LOW), policy(LowNodeUtilization=LOW, RemoveDuplicates={})),
        (foreign(), foreign(minNodes=2)),
        (foreign(states=["a", "b"]), foreign(states=["b", "a"])),
        (foreign(colour="red"), foreign(colour="blue")),
        (foreign(), foreign(extra={})),
    ],
)
def test_a_change_of_unknown_direction_is_not_shown_as_safe(one, other):
    assert [risk for pair in ((one, other), (other, one)) for *_, risk in changes(*pair).values()] == ["Unknown"] * 2


def test_a_new_name_for_a_profile_hides_nothing():
    assert changes(profiles(a=taints(minReplicas=2)), profiles(b=taints())) == {
        "profiles[b].DefaultEvictor.minReplicas": (2, 0, "Higher"),
        "profiles": (["a"], ["b"], "Same"),
    }


def test_the_order_of_profiles_and_the_profile_of_a_strategy_count():
    old = profiles(a=taints(), b=too_old())
    assert changes(old, profiles(b=too_old(), a=taints())).keys() == {"profiles", "profiles (order of strategies)"}
    together = policy(RemovePodsViolatingNodeTaints={}, PodLifeTime={"maxPodLifeTimeSeconds": 60})
    assert changes(old, profiles(a=together, b=policy())) == {"profiles[a].PodLifeTime (profile)": ("b", "a", "Same")}


def test_a_new_profile_shows_its_protections_and_one_in_dry_run_adds_no_risk():
    bold = too_old(evictDaemonSetPods=True)
    found = changes(profiles(a=taints()), profiles(a=taints(), b=bold))
    assert found["profiles[b].PodLifeTime"] == (None, {"maxPodLifeTimeSeconds": 60}, "Higher")
    assert found["profiles[b].DefaultEvictor.evictDaemonSetPods"] == (False, True, "Higher")
    tried = changes(profiles(a=taints()), profiles(a=taints(), b=dry(bold)))
    assert tried.keys() == {*found, "profiles[b].dryRun"} and {risk for *_, risk in tried.values()} == {"Same"}


LEGACY = {
    "apiVersion": "descheduler/v1alpha1",
    "evictLocalStoragePods": True,
    "strategies": {
        "RemoveDuplicates": {"enabled": True},
        "PodLifeTime": {"enabled": True, "params": {"podLifeTime": {"maxPodLifeTimeSeconds": 60}}},
    },
}
NO_LOCAL_STORAGE = {"podProtections": {"defaultDisabled": ["PodsWithLocalStorage"]}}
IN_A = {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pacing(), pacing(surge="Never", allowLostWork=True, maxInFlight="50", waveTimeout="120s")),
        (taints(), taints({"placement": {"scoringStrategy": "LeastAllocated"}, "nodeSelector": ""})),
        (taints(), taints(noEvictionPolicy="Preferred", labelSelector={}, priorityThreshold={})),
        (taints(minPodAge="60s"), taints(minPodAge="1m")),
        (taints({"nodeSelector": "a=b,c"}), taints({"nodeSelector": "c, a in (b)"})),
        (taints(labelSelector=IN_A), taints(labelSelector={"matchLabels": {"a": "b"}})),
        (taints(evictLocalStoragePods=True), taints(**NO_LOCAL_STORAGE)),
        (pacing(windows=[NIGHT, NOON]), pacing(windows=[NOON | {"timeZone": "UTC"}, NIGHT | {"duration": "60m"}])),
        (
            pacing(windows=[NIGHT | {"schedule": "CRON_TZ=Europe/Berlin 0 9 * * mon-wed"}]),
            pacing(windows=[NIGHT | {"schedule": "0 9 * * 1,2,3", "timeZone": "Europe/Berlin"}]),
        ),
        (
            taints({"metricsCollector": {"enabled": True}}),
            taints({"metricsProviders": [{"source": "KubernetesMetrics"}]}),
        ),
        (low(metricsUtilization={"metricsServer": True}), low(metricsUtilization={"source": "KubernetesMetrics"})),
        (low(), low(thresholds={"cpu": "20%"}, evictableNamespaces={})),
        (low(evictableNamespaces={"exclude": ["a", "b"]}), low(evictableNamespaces={"exclude": ["b", "a"]})),
        (
            policy(RemovePodsViolatingTopologySpreadConstraint={}),
            policy(RemovePodsViolatingTopologySpreadConstraint={"constraints": ["DoNotSchedule"]}),
        ),
        (foreign(colour="red"), foreign(colour="red", minNodes=1)),
        (
            LEGACY,
            policy(
                GENTLE, DefaultEvictor=NO_LOCAL_STORAGE, RemoveDuplicates={}, PodLifeTime={"maxPodLifeTimeSeconds": 60}
            ),
        ),
        (taints(GENTLE), {"deschedulerPolicy": {"profiles": taints()["profiles"]}}),
        (Path("policies/default.yaml").read_text(), Path("charts/descheduler/values.yaml").read_text()),
    ],
)
def test_two_spellings_of_one_policy_are_no_change(one, other):
    assert changes(one, other) == changes(other, one) == {}


# No two of a type's values mean the same.
TEXTS = {
    "Duration": ["3s", "7s"],
    "Share": ["7", "7%", "9%"],
    "Schedule": ["0 1 * * *", "0 1 * * sun", "@every 1h"],
    "SelectorText": ["a=b", "a!=b", "a"],
    "Colour": ["red", "blue"],
    "timeZone": ["Asia/Tokyo", "Europe/Berlin"],
    "operator": ["In", "NotIn"],
    "nodeAffinityType": [REQUIRED, REQUIRED.replace("required", "preferred")],
}


def values_of(kind, key):
    """Groups of values for a key of this type. Those of a group differ in one place, however deep that is."""
    match kind:
        case inspect.Metadata():
            yield from values_of(kind.type, key)
        case inspect.UnionType():
            for each in kind.types:
                yield from values_of(each, key)
        case inspect.StructType():
            needed = {field.encode_name: field for field in kind.fields if field.required or field.name == "values"}
            base = {name: next(values_of(field.type, name))[0] for name, field in needed.items()}
            for field in kind.fields:
                for group in values_of(field.type, field.encode_name):
                    yield [base | {field.encode_name: value} for value in group]
        case inspect.VarTupleType() | inspect.ListType():
            groups = values_of(kind.item_type, key)
            yield from ([[value] for value in group] if len(group) > 1 else [[], group] for group in groups)
        case inspect.DictType():
            yield from ([{"cpu": value} for value in group] for group in values_of(kind.value_type, key))
        case _:
            yield from scalars_of(kind, key)


def scalars_of(kind, key):
    match kind:
        case inspect.BoolType():
            yield [False, True]
        case inspect.IntType() | inspect.FloatType():
            yield [21, 22, 23]
        case inspect.LiteralType():
            yield [each for each in kind.values if each]
        case inspect.StrType():
            yield TEXTS.get(key, ["a", "b"])
        case inspect.CustomType():
            yield TEXTS[kind.cls.__name__]


NEEDED = {
    "LowNodeUtilization": LOW,
    "HighNodeUtilization": {"thresholds": {"cpu": 20}},
    "ConsolidateNodes": CONSOLIDATE,
    "PodLifeTime": {"maxPodLifeTimeSeconds": 60},
    "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5},
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED]},
}
BLOCKS = {"": Settings, "DefaultEvictor": DefaultEvictor, **PLUGINS}
GROUPS = [
    (block, field.encode_name, group)
    for block, struct in BLOCKS.items()
    for field in inspect.type_info(struct).fields
    for group in values_of(field.type, field.encode_name)
    if len(group) > 1
]


def with_values(values):
    configs = {"": {}, "RemoveDuplicates": {}}
    for block, key, value in values:
        configs.setdefault(block, deepcopy(NEEDED.get(block, {})))[key] = value
    return policy(configs.pop(""), {"Foreign": Foreign}, **configs)


def test_two_policies_that_differ_in_any_setting_are_never_the_same():
    """Every key that the types declare, so also those of later releases, among other settings that are drawn."""
    chance, compared = random.Random(28), set()
    for block, key, group in GROUPS:
        values = chance.sample(group, 2)
        others = [(each[0], each[1], chance.choice(each[2])) for each in chance.sample(GROUPS, 4)]
        for shared in (others, []):
            try:
                old, new = (load(with_values([*shared, (block, key, value)])) for value in values)
            except InputError:
                continue
            found = [change.key for change in changed_settings(old, new)]
            assert any(key in each.split(".") and block in each for each in found), (block, key, values, shared)
            assert changed_settings(old, load(with_values([*shared, (block, key, values[0])]))) == []
            compared.add((block, key))
            break
    assert {(block, key) for block, key, _ in GROUPS} - compared == set()
