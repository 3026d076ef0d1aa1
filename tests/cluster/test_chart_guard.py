"""What the chart installs for drains.guard."""

import base64
import json
import subprocess

import pytest
from cryptography import x509

from descheduler.policy.loader import parse_policy
from tests.cluster.charts import CHART, grants
from tests.program.loopback import Authority
from tests.specs import taints

pytest_plugins = ["tests.cluster.charts"]
GUARD = {"kind": "Deployment", "deschedulerPolicy": taints({"drains": {"guard": True}})}
DIRECT = {"kind": "Deployment", "deschedulerPolicy": taints({"placement": {"direct": True}})}
BOTH = {"kind": "Deployment", "deschedulerPolicy": taints({"drains": {"guard": True}, "placement": {"direct": True}})}
ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def test_the_guard_fails_open_and_listens_where_the_eks_control_plane_can_reach_it(render):
    objects = render(GUARD | {"service": {"enabled": True}})
    (hook,) = objects["ValidatingWebhookConfiguration", "descheduler"]["webhooks"]
    service = objects["Service", hook["clientConfig"]["service"]["name"]]["spec"]
    (container,) = objects["Deployment", "descheduler"]["spec"]["template"]["spec"]["containers"]
    ports = {
        service["ports"][0]["targetPort"],
        objects["Service", "descheduler"]["spec"]["ports"][0]["targetPort"],
        container["ports"][0]["containerPort"],
        *(container[probe]["httpGet"]["port"] for probe in ("livenessProbe", "readinessProbe")),
    }
    assert ports == {9443} and "--secure-port=9443" in container["args"]
    assert hook["failurePolicy"] == "Ignore" and "publishNotReadyAddresses" not in service
    assert {grant for grant in grants(objects) if grant[1] == "patch"} == {("pods", "patch")}


@pytest.mark.parametrize(
    ("given", "strategies"),
    [
        ({}, 7),
        (taints({"drains": {"guard": False, "holdFor": "1m"}}), 1),
        (taints() | {"drains": None}, 1),
        ({"strategies": {"RemoveDuplicates": {"enabled": True}}}, 1),
    ],
)
def test_one_switch_turns_it_on_and_keeps_the_policy(render, given, strategies):
    def rendered(**more):
        objects = render({"kind": "Deployment", "deschedulerPolicy": given, **more})
        return parse_policy(objects["ConfigMap", "descheduler"]["data"]["policy.yaml"], strict=True).policy

    guarding, plain = rendered(webhook={"guard": True}), rendered()
    assert guarding.settings.drains.guard and len(guarding.steps) == strategies
    assert guarding.without_guard().settings == plain.settings


def test_helm_claims_no_more_than_the_installation_does(helm):
    def notes(**more):
        values = {"kind": "Deployment", "webhook": {"guard": True}, **more}
        return helm("install", "descheduler", CHART, "--dry-run=client", values=values).partition("NOTES:")[2]

    assert "are held" in notes()
    own = notes(deschedulerPolicy=None)
    assert "are held" not in own and "does nothing until" in own
    assert "until the replacement serves" not in notes(rbac={"patchPods": False})
    assert "has no profiles" in notes(deschedulerPolicy={"pacing": {"surge": "Never"}})
    assert "has no profiles" not in notes(deschedulerPolicy={"drains": {"guard": True}})


def test_a_cron_job_cannot_have_it_and_a_dry_run_does_not(render):
    with pytest.raises(AssertionError, match="needs kind: Deployment"):
        render(GUARD | {"kind": "CronJob"})
    assert ("ValidatingWebhookConfiguration", "descheduler") not in render(GUARD | {"dryRun": True})


def test_turning_it_on_renews_the_certificate_once_and_aks_has_nothing_to_add(stage, release):
    def certificate():
        return stage.plane.call("GET", f"/api/v1/namespaces/{space}/secrets/descheduler-webhook-tls")["data"]["tls.crt"]

    space = release(DIRECT)
    release(BOTH)
    renewed = certificate()
    names = x509.load_pem_x509_certificate(base64.b64decode(renewed)).extensions
    hosts = names.get_extension_for_class(x509.SubjectAlternativeName).value.get_values_for_type(x509.DNSName)
    assert hosts == [f"descheduler-{service}.{space}.svc" for service in ("webhook", "guard")]
    added_by_aks = [
        {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
        {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
    ]
    for kind in ("mutating", "validating"):
        (hook,) = stage.plane.call("GET", f"{ADMISSION}/{kind}webhookconfigurations/descheduler")["webhooks"]
        assert hook["namespaceSelector"]["matchExpressions"][-2:] == added_by_aks
    release(BOTH | {"deschedulingInterval": "1h"})
    assert certificate() == renewed


def test_an_upgrade_renews_a_certificate_that_is_not_valid_for_another_year(stage, release, tool):
    path = f"/api/v1/namespaces/{release(GUARD)}/secrets/descheduler-webhook-tls"
    as_helm = [tool("kubectl"), f"--kubeconfig={stage.plane.admin_config}", f"--cache-dir={stage.folder}", "apply"]
    as_helm += ["--server-side", "--field-manager=helm", "--validate=false", "-f-"]
    for days, is_kept in (((-3650, -1), False), ((-3600, 50), False), ((1, 3650), False), ((-3000, 650), True)):
        pair = [base64.b64encode(text.encode()).decode() for text in Authority("ca").issue("old", days)]
        secret = stage.plane.call("GET", path) | {"data": {"tls.crt": pair[0], "tls.key": pair[1]}}
        del secret["metadata"]["managedFields"]
        subprocess.run(as_helm, input=json.dumps(secret), text=True, check=True)
        release(GUARD)
        served = stage.plane.call("GET", path)["data"]["tls.crt"]
        (hook,) = stage.plane.call("GET", f"{ADMISSION}/validatingwebhookconfigurations/descheduler")["webhooks"]
        assert (served == pair[0], hook["clientConfig"]["caBundle"]) == (is_kept, served), days
