"""The chart under surge and direct: the right to patch pods, what confines it, and the webhook's objects."""

import base64
import hashlib
import http.client
import json
import ssl

import pytest
from cryptography import x509

from tests.cluster.charts import CHART, account_token, grants
from tests.cluster.plane import wait_for
from tests.specs import taints

pytest_plugins = ["tests.cluster.charts"]
PLAIN = {"deschedulerPolicy": taints()}
SURGE = {"deschedulerPolicy": taints({"pacing": {"surge": "WhenNeeded"}})}
DIRECT = {"deschedulerPolicy": taints({"placement": {"direct": True}})}
GRACE = {"deschedulerPolicy": taints({"pacing": {"trafficGrace": "3s"}})}
PODS, STATUS, NODES = ("pods", "patch"), ("pods/status", "patch"), ("nodes", "patch")

OURS = "descheduler.alpha.kubernetes.io"
HASH, COST = "pod-template-hash", "controller.kubernetes.io/pod-deletion-cost"
CONTROLLER = {"apiVersion": "example.test/v1", "kind": "Set", "name": "web", "uid": "1", "controller": True}
DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "2"}
GATE, OTHER_GATE = {"name": f"{OURS}/landing"}, {"name": "example.test/quota"}


def kinds(objects):
    return {kind for kind, _ in objects}


def pod_of(objects):
    if ("Deployment", "descheduler") in objects:
        return objects["Deployment", "descheduler"]["spec"]["template"]
    return objects["CronJob", "descheduler"]["spec"]["jobTemplate"]["spec"]["template"]


@pytest.mark.parametrize(
    ("values", "patched"),
    [
        (PLAIN, set()),
        ({"deschedulerPolicy": taints({"pacing": {"surge": "Never"}, "placement": {"direct": False}})}, set()),
        (SURGE, {PODS}),
        (GRACE, {STATUS}),
        ({"deschedulerPolicy": taints({"pacing": {"trafficGrace": "0s"}})}, set()),
        ({}, {PODS, STATUS}),
        (DIRECT, {PODS, STATUS, NODES}),
        (DIRECT | {"dryRun": True}, set()),
        (SURGE | {"rbac": {"patchPods": False}}, set()),
        (SURGE | {"rbac": {"create": False}}, set()),
        (PLAIN | {"rbac": {"patchPods": True}}, {PODS, STATUS}),
        ({"deschedulerPolicy": None}, {PODS, STATUS}),
        ({"deschedulerPolicy": {"profiles": taints()["profiles"]}}, {PODS, STATUS}),
        ({"deschedulerPolicy": {"strategies": {"RemoveDuplicates": {"enabled": True}}}}, {PODS, STATUS}),
        ({"deschedulerPolicy": taints() | {"pacing": {"surge": None, "trafficGrace": None}}}, {PODS, STATUS}),
        ({"deschedulerPolicy": taints() | {"pacing": {"trafficGrace": 0}}}, {PODS}),
        ({"deschedulerPolicy": None, "webhook": {"enabled": True}}, {PODS, STATUS, NODES}),
    ],
)
def test_patch_follows_the_policy_and_never_comes_unconfined(render, values, patched):
    objects = render(values)
    assert {grant for grant in grants(objects) if grant[1] == "patch"} == patched
    confinement = {"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}
    assert kinds(objects) & confinement == (confinement if patched else set())
    assert ("MutatingWebhookConfiguration" in kinds(objects)) == (NODES in patched)


def test_a_cluster_without_admission_policies_gets_no_patch(helm):
    text = helm("template", "descheduler", CHART, "--kube-version=1.29.9-eks-1", values=SURGE)
    assert "kind: CronJob" in text and "patch" not in text and "ValidatingAdmissionPolicy" not in text


def test_only_a_run_that_directs_is_retried_and_only_after_a_kill(render):
    surging, directing = (
        render(values)["CronJob", "descheduler"]["spec"]["jobTemplate"]["spec"] for values in (SURGE, DIRECT)
    )
    assert (surging["backoffLimit"], directing["backoffLimit"]) == (0, 2)
    (rule,) = directing["podFailurePolicy"]["rules"]
    assert (rule["action"], rule["onExitCodes"]["operator"], rule["onExitCodes"]["values"]) == ("FailJob", "In", [1, 2])


def test_the_webhook_raises_the_cpu_limit_unless_one_is_given(render):
    def limit(values):
        return pod_of(render(values))["spec"]["containers"][0]["resources"]["limits"].get("cpu")

    given = [DIRECT | {"resources": {"limits": {"cpu": cpu}}} for cpu in ("500m", None)]
    assert [limit(values) for values in (SURGE, DIRECT, *given)] == ["500m", "1500m", "500m", None]


def test_long_names_stay_within_kubernetes_limits(render):
    objects = render(DIRECT | {"kind": "CronJob", "fullnameOverride": "a" * 51 + "-" + "b" * 11})
    names = dict(objects.keys())
    assert (names["CronJob"], len(names["Service"])) == ("a" * 51, 63)


@pytest.mark.parametrize("kind", ["CronJob", "Deployment"])
def test_a_rendering_alone_holds_a_working_pair(render, tmp_path, kind):
    objects = render(DIRECT | {"kind": kind, "cmdOptions": {"secure-port": 8443}})
    pod = pod_of(objects)
    data = objects["Secret", pod["spec"]["volumes"][-1]["secret"]["secretName"]]["data"]
    for name, text in data.items():
        (tmp_path / name).write_bytes(base64.b64decode(text))
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    client = objects["MutatingWebhookConfiguration", "descheduler"]["webhooks"][0]["clientConfig"]
    assert client["caBundle"] == data["tls.crt"]
    assert (
        pod["metadata"]["annotations"]["checksum/certificate"] == hashlib.sha256(data["tls.crt"].encode()).hexdigest()
    )
    certificate = x509.load_pem_x509_certificate((tmp_path / "tls.crt").read_bytes())
    hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert hosts.get_values_for_type(x509.DNSName) == [f"{client['service']['name']}.ops.svc"]
    service = objects["Service", client["service"]["name"]]["spec"]
    assert [(port["port"], port["targetPort"]) for port in service["ports"]] == [(client["service"]["port"], 8443)]
    assert service["selector"].items() <= pod["metadata"]["labels"].items()


def test_cert_manager_issues_the_certificate_if_asked(render):
    values = DIRECT | {"webhook": {"certManager": {"enabled": True}}}
    objects = render(values)
    assert objects == render(values) and "Secret" not in kinds(objects)
    wanted = objects["Certificate", "descheduler-webhook"]["spec"]
    assert wanted["secretName"] == pod_of(objects)["spec"]["volumes"][-1]["secret"]["secretName"]
    assert (wanted["issuerRef"]["kind"], wanted["issuerRef"]["name"]) in objects
    annotations = objects["MutatingWebhookConfiguration", "descheduler"]["metadata"]["annotations"]
    assert annotations == {"cert-manager.io/inject-ca-from": "ops/descheduler-webhook"}


def test_an_upgrade_keeps_the_certificate_and_the_right_to_clear_up(stage, release):
    def patched():
        rules = stage.plane.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/descheduler")["rules"]
        return [resource for rule in rules if "patch" in rule["verbs"] for resource in rule["resources"]]

    def installed(plural):
        return stage.plane.items(f"/apis/admissionregistration.k8s.io/v1/{plural}")

    space = release(DIRECT | {"kind": "Deployment"})
    secret = f"/api/v1/namespaces/{space}/secrets/descheduler-webhook-tls"
    first = stage.plane.call("GET", secret)["data"]
    release(DIRECT | {"kind": "CronJob"})
    assert stage.plane.call("GET", secret)["data"] == first
    assert installed("mutatingwebhookconfigurations")[0]["webhooks"][0]["clientConfig"]["caBundle"] == first["tls.crt"]

    release(PLAIN)
    assert patched() == ["pods", "pods/status", "nodes"] and installed("validatingadmissionpolicybindings")
    assert installed("mutatingwebhookconfigurations") == []
    release(PLAIN | {"rbac": {"patchPods": False}})
    assert patched() == ["nodes"]
    assert [item["spec"]["policyName"] for item in installed("validatingadmissionpolicybindings")] == [
        "descheduler-nodes"
    ]
    release(PLAIN | {"rbac": {"patchNodes": False}})
    assert patched() == [] and installed("validatingadmissionpolicybindings") == []


def metadata(**fields):
    return {"metadata": fields}


def surge_note(recorded):
    return {f"{OURS}/surge": json.dumps({"hash": recorded, "expires": 1}, separators=(",", ":"))}


REFUSED = {
    "image": {"spec": {"containers": [{"name": "main", "image": "other"}]}},
    "toleration": {"spec": {"tolerations": [{"operator": "Exists"}, {"key": "k", "operator": "Exists"}]}},
    "deadline": {"spec": {"activeDeadlineSeconds": 1}},
    "node selector": {"spec": {"nodeSelector": {"pool": "x"}}},
    "another's gate": {"spec": {"schedulingGates": [GATE]}},
    "both gates": {"spec": {"schedulingGates": None}},
    "new label": metadata(labels={"role": "admin"}),
    "changed label": metadata(labels={"app": "other"}),
    "removed label": metadata(labels={"app": None}),
    "all labels": metadata(labels=None),
    "removed hash": metadata(labels={HASH: None}),
    "changed hash": metadata(labels={HASH: "other"}),
    "new annotation": metadata(annotations={f"{OURS}/other": "x"}),
    "removed annotation": metadata(annotations={"note": None}),
    "another pod's hash recorded": metadata(annotations=surge_note("other")),
    "other cost": metadata(annotations={COST: "1"}),
    "the owner's cost removed": metadata(annotations={COST: None}),
    "finalizer": metadata(finalizers=["example.test/hold"]),
    "no controller": metadata(ownerReferences=None),
    "other controller": metadata(ownerReferences=[DEPLOYMENT | {"controller": True}]),
    "other kind of owner": metadata(ownerReferences=[CONTROLLER, DEPLOYMENT | {"kind": "StatefulSet"}]),
    "blocking owner": metadata(ownerReferences=[CONTROLLER, DEPLOYMENT | {"blockOwnerDeletion": True}]),
    "two owners": metadata(ownerReferences=[CONTROLLER, DEPLOYMENT, DEPLOYMENT | {"uid": "3"}]),
}
REFUSED_THROUGH_STATUS = {
    "phase": {"status": {"phase": "Failed"}},
    "address": {"status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}},
    "condition": {"status": {"conditions": [{"type": "Ready", "status": "True"}]}},
    "label": REFUSED["new label"],
    "annotation": REFUSED["new annotation"],
    "finalizer": REFUSED["finalizer"],
}


def test_the_account_can_make_our_writes_to_a_pod_and_no_others(stage, release):
    token = account_token(stage, release(DIRECT))
    labels, annotations = {"app": "web", HASH: "abc"}, {"note": "x", COST: "5"}
    spec = {
        "containers": [{"name": "main", "image": "web"}],
        "schedulingGates": [OTHER_GATE, GATE, {"name": "example.test/last"}],
        "tolerations": [{"operator": "Exists"}],
    }
    web = metadata(name="web", labels=labels, annotations=annotations, ownerReferences=[CONTROLLER])
    stage.plane.call("POST", f"{stage.core}/pods", web | {"spec": spec})
    stage.plane.call("POST", f"{stage.core}/pods", metadata(name="bare") | {"spec": spec | {"schedulingGates": [GATE]}})

    def patch(target, change):
        connection = stage.plane.connect()
        headers = stage.plane.headers("PATCH") | {"Authorization": f"Bearer {token}"}
        connection.request("PATCH", f"{stage.core}/pods/{target}", json.dumps(change), headers)
        reply = connection.getresponse()
        message = json.load(reply).get("message", "")
        if reply.status == http.client.OK:
            return "allowed"
        return "refused" if reply.status == 403 and "denied request" in message and "may " in message else message

    wait_for("the policy to be loaded", lambda: patch("web?dryRun=All", REFUSED["image"]) == "refused")
    assert {name: patch("web", change) for name, change in REFUSED.items()} == dict.fromkeys(REFUSED, "refused")
    answers = {name: patch("web/status", change) for name, change in REFUSED_THROUGH_STATUS.items()}
    assert answers == dict.fromkeys(REFUSED_THROUGH_STATUS, "refused")

    nominated = metadata(annotations={f"{OURS}/nominated": "a"})
    for target, change, answer in [
        ("web", metadata(annotations={COST: "-2147483629"}), "allowed"),
        ("web", metadata(annotations={COST: None}), "allowed"),
        ("web", {"spec": {"schedulingGates": [OTHER_GATE, {"name": "example.test/last"}]}}, "allowed"),
        ("bare", metadata(labels={HASH: "abc"}), "refused"),
        ("bare", metadata(ownerReferences=[DEPLOYMENT]), "refused"),
        ("bare/status", nominated | {"status": {"nominatedNodeName": "a"}}, "allowed"),
        ("bare/status", {"status": {"nominatedNodeName": None}}, "allowed"),
        ("bare", metadata(annotations=None) | {"spec": {"schedulingGates": None}}, "allowed"),
    ]:
        assert patch(target, change) == answer, change
    assert (
        stage.plane.call("PATCH", f"{stage.core}/pods/web", REFUSED["image"])["kind"] == "Pod"
    )  # others are not bound
