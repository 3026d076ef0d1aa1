"""Snapshot files in each form, whole and damaged."""

import gzip
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from descheduler.decoding.saved import read_snapshot
from descheduler.errors import InputError
from descheduler.policy.loader import read_policy
from descheduler.testing import NOW, node, pod, replicas
from tests.specs import apart, mounts, needs, spread, thing, volume
from tests.unit.decoding.samples import LIST, NODES, OBJECTS, PODS, TYPED, load, planned, typed
from tests.unit.mutations import with_odd_bytes, with_odd_values

FORMS = {
    "List": json.dumps(LIST, indent=4, ensure_ascii=False),
    "array": json.dumps(OBJECTS),
    "objects": "\n".join(map(json.dumps, OBJECTS)),
    "typed lists": "".join(map(json.dumps, TYPED)),
    "a List of typed lists": json.dumps({"kind": "List", "items": TYPED}),
    "YAML": yaml.safe_dump(LIST) + "---\n",
    "YAML array": yaml.safe_dump(OBJECTS),
    "YAML documents": yaml.safe_dump_all(OBJECTS),
    "YAML typed lists": yaml.safe_dump_all(TYPED),
    "JSON documents between dashes": "\n---\n".join(map(json.dumps, OBJECTS)),
}


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda t: t.encode("utf-8-sig"),
        lambda t: t.replace("\n", "\r\n").encode("utf-16"),
        lambda t: gzip.compress(t.encode()),
    ],
)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_plan(form, encode):
    plan = planned(load(encode(FORMS[form])))
    assert [(e.pod.name, e.expected) for e in plan.evictions] == [("wéb", ("b",))]
    assert [(skip.pod.name, skip.refusal.code) for skip in plan.skipped] == [("db", "DisruptionBudget")]


def test_a_missing_kind_is_reported_and_planning_goes_on():
    plan = planned(load(json.dumps(NODES + PODS)))
    assert len(plan.evictions) == 2
    assert any("PodDisruptionBudget objects are unknown" in warning for warning in plan.warnings)


def test_fields_and_values_from_a_newer_kubernetes_are_tolerated():
    odd = pod(
        "odd",
        "a",
        future={"x": [1]},
        tolerations=[{"key": "old", "operator": "Resembles"}],
        status={"phase": "Hibernating"},
    )
    plan = planned(load(json.dumps([*NODES, node("c", taints=["k:NoSuchEffect"]), odd, {"kind": "Gadget", "spec": 1}])))
    assert [(e.pod.name, e.expected) for e in plan.evictions] == [("odd", ("b", "c"))]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FORMS["List"][:-900], "cut off after item"),
        (gzip.compress(FORMS["List"].encode())[:-30], "damaged or cut off"),
        (FORMS["List"].replace('"500m"', '"half"', 1), "item 3, Pod default/wéb: cpu: 'half' is not a quantity"),
        (FORMS["YAML"][: FORMS["YAML"].index("kind: PodDisruptionBudget")], "has no kind"),
        (json.dumps(typed("Pod", PODS) | {"metadata": {"continue": "x"}}), "only one page"),
        ('{"kind": "Snapshot", "version": 2, "items": []}', "format version 2"),
        (FORMS["YAML"].replace("kind: PodDisr", "kind: podDisr"), "item 5.*did you mean PodDisruptionBudget"),
        (f"```json\n{FORMS['List']}\n```", "Markdown fence"),
        (f"Warning: v1 Endpoints is deprecated\n{FORMS['List']}", "a message from kubectl"),
        (f"\x1b[1;39m{FORMS['List']}", "colour codes"),
        ("", "holds no Kubernetes objects"),
        ("NAME READY STATUS\nweb 1/1 Running", "kubectl get"),
        (b"\xff\x00\x01", "snapshot"),
    ],
    ids=lambda value: value if len(value) < 60 and isinstance(value, str) else "",
)
def test_a_damaged_snapshot_is_refused_naming_the_place(data, message):
    with pytest.raises(InputError, match=message):
        load(data)


def test_format_version_1_still_opens_whole():
    snapshot = read_snapshot("tests/data/snapshot-v1.json")
    assert (
        len(snapshot.nodes),
        len(snapshot.pods),
        len(snapshot.budgets),
        len(snapshot.storage.volumes),
        snapshot.taken_at,
    ) == (6, 26, 2, 1, NOW)
    assert len(planned(snapshot, read_policy("examples/policy.yaml").policy).evictions) >= 4


RICH = [
    *OBJECTS,
    *volume("data", zone="a"),
    *replicas(
        "x",
        "aa",
        volumes=mounts("data"),
        topologySpreadConstraints=[spread("x")],
        affinity=apart("db") | needs("k", "v"),
    ),
    thing("ReplicaSet", "x", spec={"replicas": 2, "selector": {"matchLabels": {"app": "x"}}}),
]
EVERYTHING = read_policy("policies/default.yaml").policy


@given(
    st.one_of(
        with_odd_values(RICH).map(json.dumps),
        *(with_odd_bytes(FORMS[form].encode()) for form in ("array", "YAML", "typed lists")),
    )
)
def test_any_damage_is_refused_or_planned_on(data):
    try:
        snapshot = load(data)
    except InputError as error:
        assert "snapshot" in str(error)
    else:
        assert planned(snapshot, EVERYTHING).failures == []
