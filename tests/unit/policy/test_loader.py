import json
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from descheduler.decoding.documents import dump
from descheduler.errors import InputError
from descheduler.policy.loader import parse_policy, read_policy
from descheduler.testing import policy
from tests.specs import LOW
from tests.unit.mutations import with_odd_bytes, with_odd_values

READY = sorted(Path("policies").glob("*.yaml"))
CLEAN = """\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictTotal: 5
profiles:
  - name: default
    pluginConfig:
      - name: DefaultEvictor
        args:
          nodeFit: true
      - name: LowNodeUtilization
        args:
          thresholds: {cpu: 20, memory: 20}
          targetThresholds: {cpu: 50, memory: 50}
    plugins:
      balance:
        enabled: [LowNodeUtilization]
"""
BODY = CLEAN.split("\n", 2)[2]
LEGACY = """\
maxNoOfPodsToEvictPerNode: 2
evictLocalStoragePods: true
strategies:
  RemoveDuplicates: {enabled: false}
  PodLifeTime:
    enabled: true
    params:
      thresholdPriority: 100
      podLifeTime: {maxPodLifeTimeSeconds: 60, states: [Pending], podStatusPhases: [Running]}
  LowNodeUtilization:
    enabled: true
    params:
      nodeFit: true
      namespaces: {exclude: [kube-system]}
      nodeResourceUtilizationThresholds: {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}}
  RemovePodsViolatingTopologySpreadConstraint:
    enabled: true
    params: {includeSoftConstraints: true}
"""


def under(head, text):
    return head + "\n" + textwrap.indent(text, " " * (head.count("\n") * 2 + 4))


def meaning(loaded):
    policy = loaded.policy
    return (
        policy.settings.max_no_of_pods_to_evict_total,
        [(s.profile, s.strategy, s.evictor) for s in policy.steps],
        policy.warnings,
    )


def errors(text):
    with pytest.raises(InputError) as caught:
        parse_policy(text if isinstance(text, str) else json.dumps(text))
    return str(caught.value)


@pytest.mark.parametrize("path", READY, ids=str)
def test_each_ready_policy_loads_without_a_warning(path):
    assert read_policy(str(path), strict=True).policy.steps


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        f"---\n{CLEAN}---\n",
        CLEAN.replace("cpu: 20", 'cpu: "20"').replace("cpu: 50", "cpu: 50%").replace(": 5\n", ': "5"\n'),
        CLEAN.replace("{cpu: 20, memory: 20}", "&low {cpu: &n 20, memory: *n}").replace(
            "{cpu: 50,", "{<<: *low, cpu: 50,"
        ),
        CLEAN + "      deschedule:\n        enabled:\n      filter: null\n"
        "      preEvictionFilter: {enabled: [DefaultEvictor]}\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        BODY,
        under("kind: ConfigMap\ndata:\n  policy.yaml: |", CLEAN),
        json.dumps({"kind": "List", "items": [{"kind": "ConfigMap", "data": {"policy": CLEAN}}]}),
        under("kind: Deployment\ndeschedulerPolicy:", BODY),
        under("some-chart:\n  deschedulerPolicy:", BODY),
        under("kind: HelmRelease\nspec:\n  values:\n    deschedulerPolicy:", BODY),
        under("kind: Application\nspec:\n  source:\n    helm:\n      values: |", under("deschedulerPolicy:", BODY)),
        under("kind: Application\nspec:\n  sources:\n  - helm:\n      valuesObject:\n        deschedulerPolicy:", BODY),
        f"kind: ServiceAccount\n---\n{CLEAN}---\nkind: CronJob\n",
    ],
    ids=lambda _: "",
)
def test_every_way_of_keeping_a_policy_means_the_same(data, tmp_path):
    path = tmp_path / "policy"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    assert meaning(read_policy(str(path))) == meaning(parse_policy(CLEAN))


@pytest.mark.parametrize(
    ("data", "message"),
    [(f"{CLEAN}# café\n".encode("cp1252"), "line 17"), (CLEAN.encode("utf-16-le"), "without a byte order mark")],
)
def test_another_encoding_is_refused_with_the_remedy(data, message, tmp_path):
    (tmp_path / "policy").write_bytes(data)
    with pytest.raises(InputError, match=f"{message}.*save it as UTF-8"):
        read_policy(str(tmp_path / "policy"))


def test_json_may_escape_any_character():
    name = "👩\u200d🔬 \\ud83d\\udc69 é/"
    document = yaml.safe_load(CLEAN)
    document["profiles"][0]["name"] = name
    assert parse_policy(json.dumps(document)).policy.steps[0].profile == name


def test_two_policies_are_both_named_and_none_is_an_error():
    assert "line 1 and line 18" in errors(f"{CLEAN}---\n{CLEAN}")
    assert "holds no policy" in errors("") and "holds no policy" in errors("kind: Pod")


def test_v1alpha1_is_converted_and_its_printed_form_means_the_same():
    loaded = parse_policy(LEGACY, strict=True)
    lifetime, low, spread = loaded.policy.steps
    assert (lifetime.profile, lifetime.strategy.states) == ("strategy-PodLifeTime-profile", ("Pending", "Running"))
    assert lifetime.evictor.priority_threshold.value == 100 and lifetime.evictor.evict_local_storage_pods
    assert low.evictor.node_fit and low.strategy.evictable_namespaces.exclude == ("kube-system",)
    assert spread.strategy.constraints == ("DoNotSchedule", "ScheduleAnyway")
    assert meaning(parse_policy(dump(json.loads(json.dumps(loaded.document))))) == meaning(loaded)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEAN + "maxNoOfPodsToEvictPerNod: 1\n", ("line 17", "did you mean maxNoOfPodsToEvictPerNode?")),
        (CLEAN + "namespaces: {exclude: [a]}\n", ("line 17", "in a strategy's args")),
        (CLEAN + "maxNoOfPodsToEvictTotal: 6\n", ("line 17", "given twice")),
        (CLEAN + "placement: {ster: true}\n", ("line 17", "did you mean steer?")),
        (CLEAN.replace("        args:\n          nodeFit", "        nodeFit"), ("line 8", "indent it under args")),
        (CLEAN.replace("    plugins:", "      - name: RemoveDuplicates\n    plugins:"), ("line 14", "does not run")),
        (CLEAN + "        disabled: [LowNodeUtilization]\n", ("also listed as disabled",)),
        (
            json.dumps(policy(LowNodeUtilization=LOW, HighNodeUtilization={"thresholds": {"cpu": 5}})),
            ("packs the same nodes",),
        ),
        (json.dumps(policy(HighNodeUtilization={"thresholds": {"CPU": 5}})), ("no node has a resource named 'CPU'",)),
        (under("kind: ConfigMap\ndata:\n  policy.yaml: |", CLEAN + "nodeFit: true\n"), ("line 20", "DefaultEvictor")),
        (
            LEGACY + "  RemovePodsHavingTooManyRestarts: {podRestartThreshold: 5}\n",
            ("line 19", "params.podsHavingTooManyRestarts"),
        ),
    ],
    ids=lambda value: value[-1] if isinstance(value, tuple) else "",
)
def test_no_key_is_ignored_in_silence(text, expected):
    warnings = "\n".join(parse_policy(text).policy.warnings)
    assert all(part in warnings for part in expected), warnings
    with pytest.raises(InputError, match="not valid"):
        parse_policy(text, strict=True)


def test_errors_come_all_at_once_with_line_path_and_suggestion():
    message = errors(
        CLEAN.replace(": 5\n", ": -1\n")
        .replace("nodeFit", "nodefit")
        .replace("cpu: 50", "cpu: 500")
        .replace("[Low", "[RemoveDuplicate, Low")
    )
    for part in (
        "line 3: maxNoOfPodsToEvictTotal",
        "line 9",
        "did you mean nodeFit?",
        "line 13",
        "targetThresholds.cpu",
        "did you mean RemoveDuplicates?",
    ):
        assert part in message


@pytest.mark.parametrize(
    ("bad", "expected"),
    [
        (CLEAN.replace("v1alpha2", "v1beta1"), "unknown apiVersion"),
        (CLEAN.replace("balance:", "deschedule:"), "move it to plugins.balance"),
        (policy({"nodeSelector": "a in b"}), "cannot read the selector"),
        (
            policy({"pacing": {"windows": [{"schedule": "@daily", "duration": "1h", "timeZone": "Mars"}]}}),
            "not a time zone",
        ),
        (policy({"pacing": {"windows": [{"schedule": "0 0 30 2 *", "duration": "1h"}]}}), "never fires"),
        (policy({"metricsProviders": [{"source": "Prometheus"}]}), "needs prometheus.url"),
        (policy(DefaultEvictor={"minPodAge": "1d"}), "not a duration"),
        (policy(DefaultEvictor={"priorityThreshold": {"name": "a", "value": 1}}), "cannot both be set"),
        (
            policy(DefaultEvictor={"ignorePvcPods": True, "podProtections": {"extraEnabled": ["PodsWithPVC"]}}),
            "cannot be mixed",
        ),
        (
            policy(DefaultEvictor={"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}),
            "needs values",
        ),
        (policy(LowNodeUtilization=LOW | {"thresholds": {"cpu": 60}}), "above its target"),
        (policy(LowNodeUtilization=LOW | {"thresholds": {"pods": 1}}), "same resources"),
        (policy(PodLifeTime={}), "at least one of"),
        (policy(PodLifeTime={"states": ["Runing"]}), "did you mean Running?"),
        (policy(RemoveDuplicates={"namespaces": {"include": ["a"], "exclude": ["b"]}}), "cannot both be set"),
        ("profiles:\n- a\n b: c", "line 3: not valid YAML"),
        ('// saved\n{\n"profiles": []\n}', "start it with #"),
        ("profiles:\n\t- name: a", "spaces, not tabs"),
        ("```yaml\nprofiles: []\n```", "Markdown fence"),
        ("kind:\xa0DeschedulerPolicy\nprofiles: []", "non-breaking space"),
        ("profiles:\n%{ for x in y }\n", "render it first"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_refused(bad, expected):
    assert expected in errors(bad)


def loads_or_is_refused(text):
    try:
        loaded = parse_policy(text)
    except InputError as error:
        assert "the policy" in str(error)
    else:
        assert meaning(parse_policy(json.dumps(loaded.document)))[:2] == meaning(loaded)[:2]


SAMPLES = [
    LEGACY,
    CLEAN + "pacing: {waveTimeout: 1m, windows: [{schedule: '@daily', duration: 1h}]}\n",
    *(path.read_text() for path in READY),
]


@given(st.one_of([with_odd_values(yaml.safe_load(text)) for text in SAMPLES]))
def test_a_policy_with_odd_values_loads_or_is_refused(document):
    loads_or_is_refused(json.dumps(document))


@given(st.one_of([with_odd_bytes(text.encode()) for text in SAMPLES]))
def test_a_policy_with_odd_bytes_loads_or_is_refused(data):
    loads_or_is_refused(data.decode(errors="replace"))
