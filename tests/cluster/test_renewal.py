"""A renewal under cert-manager, which reaches the API server at once and each replica only a minute or so later."""

import base64
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from descheduler.model.pod import LANDING_GATE
from descheduler.options import Serving
from descheduler.service.webhook.port import serve_with_webhook
from descheduler.service.webhook.relay import RELAYED_PATH, Relay
from descheduler.supervisor import Supervisor
from tests.cluster.plane import free_port, wait_for
from tests.reviews import review

pytest_plugins = ["tests.cluster.charts"]
VALUES = {"kind": "Deployment", "webhook": {"enabled": True, "guard": True, "certManager": {"enabled": True}}}
LEAF, PEM = "descheduler-webhook", serialization.Encoding.PEM
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class CertManager:
    """Issues the chart's Certificates by cert-manager's rules for a self-signed Issuer and a CA Issuer."""

    def __init__(self, objects):
        self._objects, self._secrets = objects, {}
        self.certificates = [name for kind, name in objects if kind == "Certificate"]
        for name in sorted(self.certificates, key=LEAF.__eq__):
            self.issue(name)

    def issue(self, name, **changes):
        spec = self._objects["Certificate", name]["spec"] | changes
        issuer, old = self._objects["Issuer", spec["issuerRef"]["name"]]["spec"], self._secrets.get(spec["secretName"])
        keeps_key = old and spec.get("privateKey", {}).get("rotationPolicy") == "Never"
        key = old["key"] if keeps_key else ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, spec["commonName"])])
        signer = self._secrets[issuer["ca"]["secretName"]] if "ca" in issuer else None
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            signer["certificate"].subject if signer else subject, subject, key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - timedelta(hours=1)).not_valid_after(now + timedelta(days=1))
        builder = builder.add_extension(x509.BasicConstraints(spec.get("isCA", False), None), critical=True)
        if names := spec.get("dnsNames"):  # the API server calls a test's webhook by this name
            hosts = x509.SubjectAlternativeName(list(map(x509.DNSName, [*names, "localhost"])))
            builder = builder.add_extension(hosts, critical=False)
        made = builder.sign(signer["key"] if signer else key, hashes.SHA256())
        secret = {"key": key, "certificate": made, "ca": signer["certificate"] if signer else made}
        self._secrets[spec["secretName"]] = secret
        return secret

    def renew_all(self):
        return [self.issue(name) for name in sorted(self.certificates, key=LEAF.__eq__)][-1]


def mounted(secret, folder):
    folder.mkdir()
    key = secret["key"].private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.key").write_bytes(key)
    (folder / "tls.crt").write_bytes(secret["certificate"].public_bytes(PEM))
    (folder / "ca.crt").write_bytes(secret["ca"].public_bytes(PEM))
    return Serving("127.0.0.1", free_port(), cert_file=str(folder / "tls.crt"), key_file=str(folder / "tls.key"))


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda serving: stack.enter_context(serve_with_webhook(serving, Supervisor(), bytes))


def test_the_api_server_trusts_a_pod_that_still_has_the_old_certificate(stage, render, start, tmp_path):
    objects = render(VALUES)
    manager, configuration = CertManager(objects), objects["MutatingWebhookConfiguration", "descheduler"]
    for kind in ("Mutating", "Validating"):
        marks = objects[f"{kind}WebhookConfiguration", "descheduler"]["metadata"]["annotations"]
        assert marks == {"cert-manager.io/inject-ca-from": f"ops/{LEAF}"}
    serving = mounted(manager.issue(LEAF), tmp_path / "old")
    start(serving).expect("move", namespace=stage.namespace, owner_uid="web", name="", seconds=60)
    configuration["webhooks"][0]["clientConfig"] = {
        "url": f"https://localhost:{serving.port}/gate",
        "caBundle": base64.b64encode(manager.renew_all()["ca"].public_bytes(PEM)).decode(),
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    pod = {
        "metadata": {"generateName": "web-", "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "main", "image": "web"}]},
    }

    def gates():
        return stage.plane.call("POST", f"{stage.core}/pods?dryRun=All", pod)["spec"].get("schedulingGates")

    stage.plane.create(configuration)
    try:
        assert wait_for("the webhook to be called", gates, 10) == [{"name": LANDING_GATE}]
    finally:
        stage.plane.call("DELETE", f"{HOOKS}/descheduler")


def test_replicas_trust_each_other_in_mid_renewal_and_nobody_else_of_their_issuer(render, start, tmp_path):
    manager = CertManager(render(VALUES))
    old, new = mounted(manager.issue(LEAF), tmp_path / "old"), mounted(manager.renew_all(), tmp_path / "new")
    other = mounted(manager.issue(LEAF, dnsNames=["shop.ops.svc"]), tmp_path / "other")
    addresses = {serving.port: start(serving).address for serving in (old, new, other)}

    def is_answered(follower, leader):
        relay = Relay(follower.cert_file)
        relay.follow(addresses[leader.port])
        return relay.ask(RELAYED_PATH, review(), 5) is not None

    assert [is_answered(old, new), is_answered(new, old), is_answered(new, other)] == [True, True, False]
