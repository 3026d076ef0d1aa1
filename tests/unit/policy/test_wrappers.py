"""Scheduler configurations in each distribution's wrapper, and Helm values that leave the policy to the chart."""

import json
from pathlib import Path

import pytest
import yaml

from descheduler.errors import InputError
from descheduler.policy.loader import parse_policy
from descheduler.policy.scheduler import parse_schedulers
from descheduler.simulation.scheduler.profile import DEFAULT_SCHEDULER, DEFAULT_WEIGHTS

PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
BODY = {"profiles": [{"schedulerName": DEFAULT_SCHEDULER, "pluginConfig": [PACKING]}]}
CONFIGURATION = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", **BODY}
AKS = {"kind": "SchedulerConfiguration", "spec": {"rawConfig": yaml.safe_dump(CONFIGURATION)}}


def scheduler(*documents):
    return parse_schedulers(yaml.safe_dump_all(documents))[DEFAULT_SCHEDULER]


@pytest.mark.parametrize(
    "documents",
    [
        [{"cluster": {"scheduler": {"config": CONFIGURATION}}}],
        [
            {"version": "v1alpha1", "machine": {}, "cluster": {"scheduler": {"config": BODY}}},
            {"kind": "HostnameConfig"},
        ],
        [{"apiVersion": "v1alpha1", "kind": "KubeSchedulerConfig", "config": BODY}],
        [[{"op": "add", "path": "/cluster/scheduler/config", "value": CONFIGURATION}]],
        [AKS],
        [{"kind": "List", "items": [AKS | {"metadata": {"annotations": {"last-applied": json.dumps(AKS)}}}]}],
        [{"kind": "ConfigMap", "data": {"config.yaml": json.dumps(CONFIGURATION), "forceRedeploymentReason": ""}}],
        [{"kind": "Deployment", "schedulerConfig": BODY}],
    ],
    ids=["Talos patch", "Talos machine", "Talos document", "JSON patch", "AKS", "kubectl get", "ConfigMap", "values"],
)
def test_a_scheduler_configuration_means_the_same_in_each_wrapper(documents):
    assert scheduler(*documents) == scheduler(CONFIGURATION)
    assert scheduler(*documents).scoring == "MostAllocated"


def test_a_fault_inside_a_wrapper_is_named_with_the_files_line():
    text = "spec:\n  rawConfig: |\n    kind: KubeSchedulerConfiguration\n    percentageOfNodesToScore: many\n"
    with pytest.raises(InputError, match="line 4: percentageOfNodesToScore"):
        parse_schedulers(text)


def test_openshifts_profiles():
    def profile(**spec):
        return scheduler({"apiVersion": "config.openshift.io/v1", "kind": "Scheduler", "spec": spec})

    packing = profile(profile="HighNodeUtilization")
    assert (packing.scoring, packing.weights["NodeResourcesFit"]) == ("MostAllocated", 5)
    assert DEFAULT_WEIGHTS.keys() - packing.weights.keys() == {"NodeResourcesBalancedAllocation"}
    assert (profile(profile="NoScoring").weights, profile(profile="NoScoring").disabled_filters) == ({}, frozenset())
    assert profile(profile="") == profile(profile="LowNodeUtilization") == scheduler(CONFIGURATION | {"profiles": []})
    with pytest.raises(InputError, match="did you mean NoScoring"):
        profile(profile="NoScore")


def release(**spec):
    return json.dumps({"kind": "HelmRelease", "spec": {"chart": {"spec": {"chart": "descheduler"}}, **spec}})


def application(**helm):
    return json.dumps({"kind": "Application", "spec": {"source": {"chart": "descheduler", "helm": helm}}})


@pytest.mark.parametrize(
    "text",
    [
        "kind: Deployment\ndeschedulingInterval: 10m\n",
        "schedule: '*/5 * * * *'\n",
        "deschedulerPolicy: {}\n",
        "descheduler:\n  kind: CronJob\n",
        Path("charts/descheduler/values.yaml").read_text(),
        release(values={"replicas": 2}),
        release(),
        application(values="kind: Deployment\n"),
    ],
    ids=lambda _: "",
)
def test_helm_values_without_a_policy_mean_the_charts_default_and_say_so(text):
    loaded, chart = parse_policy(text), parse_policy(Path("charts/descheduler/files/default-policy.yaml").read_text())
    assert loaded.document == chart.document and loaded.policy.steps
    (warning,) = loaded.policy.warnings
    assert "the chart's default policy applies" in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "kind: Deployment\ndeschedularPolicy:\n  maxNoOfPodsToEvictTotal: 1\n",
            "line 2.*did you mean deschedulerPolicy",
        ),
        ("kind: Deployment\nprofiles: []\n", "line 2: profiles belongs under deschedulerPolicy"),
        ("kind: CronJob\ndeschedulerPolicy: null\n", "your own ConfigMap"),
        ("deschedulerPolicy: |\n  profiles: []\n", "must hold keys and values"),
        (release(valuesFrom=[{"kind": "ConfigMap", "name": "values"}]), "valuesFrom may hold the policy"),
        (application(valueFiles=["values.yaml"]), "valueFiles may hold the policy"),
        (application(parameters=[{"name": "deschedulerPolicy.nodeSelector", "value": "a=b"}]), "may hold the policy"),
        (release().replace("descheduler", "nginx"), "holds no policy"),
        ("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n", "holds no policy"),
        ("maxNoOfPodsToEvictTotal: 5\n", "holds no policy"),
    ],
    ids=lambda value: value if "\n" not in value and "{" not in value else "",
)
def test_the_default_never_stands_in_for_a_policy_that_is_misplaced_or_elsewhere(text, message):
    with pytest.raises(InputError, match=message):
        parse_policy(text)


def by_path(path, repository="platform", **more):
    source = {"repoURL": f"https://git.example.test/{repository}.git", "path": path, **more}
    return json.dumps({"kind": "Application", "spec": {"source": source}})


@pytest.mark.parametrize(
    "text",
    [
        by_path("charts/descheduler"),
        by_path("./charts/descheduler/", helm={"releaseName": "it"}),
        by_path("vendor/descheduler", helm={"values": "kind: Deployment\n"}),
        by_path(".", "descheduler-chart", helm={"valuesObject": {"replicas": 2}}),
        json.dumps({"kind": "Application", "spec": {"sources": [{"ref": "x"}, {"path": "charts/descheduler"}]}}),
    ],
    ids=lambda _: "",
)
def test_an_application_may_name_the_chart_by_path(text):
    loaded, chart = parse_policy(text), parse_policy(Path("charts/descheduler/files/default-policy.yaml").read_text())
    assert loaded.document == chart.document
    (warning,) = loaded.policy.warnings
    assert "default policy applies, unless the values.yaml in" in warning


def test_the_policy_in_an_application_by_path_counts():
    policy = {"profiles": [{"name": "p", "plugins": {"balance": {"enabled": ["RemoveDuplicates"]}}}]}
    loaded = parse_policy(by_path("apps/it", helm={"valuesObject": {"deschedulerPolicy": policy}})).policy
    assert ([step.name for step in loaded.steps], loaded.warnings) == (["RemoveDuplicates"], ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (by_path("apps/descheduler"), "apps/descheduler may hold the policy"),
        (by_path("charts/descheduler", kustomize={"namePrefix": "a"}), "may hold the policy"),
        (by_path("charts/descheduler", helm={"valueFiles": ["prod.yaml"]}), "valueFiles may hold the policy"),
        (by_path("charts/descheduler", helm={"fileParameters": [{"name": "deschedulerPolicy"}]}), "may hold"),
        (by_path("charts/nginx", helm={"values": "replicas: 2"}), "holds no policy"),
        (by_path(["charts/descheduler"]), "holds no policy"),
    ],
    ids=lambda _: "",
)
def test_a_path_that_may_hold_a_policy_of_its_own_never_means_the_default(text, message):
    with pytest.raises(InputError, match=message):
        parse_policy(text)
