"""What stands beside a policy in Helm values must not pass for no change."""

import json

import pytest

from descheduler.cli.main import main
from descheduler.policy.loader import parse_policy
from descheduler.testing import node
from tests.specs import GENTLE, taints

VALUES = {"deschedulerPolicy": {"profiles": taints()["profiles"]}}
PARAMETERS = [{"name": "deschedulerPolicy.pacing.surge", "value": "Never"}]


def application(**helm):
    source = {"chart": "descheduler", "helm": {"valuesObject": VALUES, **helm}}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": {"source": source}}


def with_filter(name):
    rules = taints()
    rules["profiles"][0]["plugins"]["filter"] = {"enabled": ["DefaultEvictor", name]}
    return rules


@pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        (VALUES | {"dryRun": True}, VALUES | {"dryRun": False}, ["helm.dryRun"]),
        (application(), application(parameters=PARAMETERS), ["helm.parameters"]),
        (with_filter("KubevirtMigrationAware"), taints(), ["profiles[default].KubevirtMigrationAware"]),
        (taints(GENTLE), VALUES | {"schedule": "@daily"}, []),
        (VALUES, VALUES | {"webhook": {"guard": True}}, ["helm.webhook.guard"]),
        ({"kind": "Deployment"}, {"kind": "Deployment", "webhook": {"guard": True}}, ["helm.webhook.guard"]),
    ],
)
def test_diff_lists_it(saved, capsys, old, new, keys):
    cluster = saved({"kind": "List", "items": [node("a")]})
    files = [str(saved(old, "old.json")), str(saved(new, "new.json"))]
    code = main(["diff", *files, "--snapshot", str(cluster), "--exit-code", "-o", "json"])
    assert ([row["key"] for row in json.loads(capsys.readouterr().out)["settings"]], code) == (keys, 2 if keys else 0)


def test_parameters_that_set_keys_of_the_policy_are_warned_of():
    (warning,) = parse_policy(json.dumps(application(parameters=PARAMETERS))).policy.warnings
    assert "parameters sets keys of the policy" in warning
