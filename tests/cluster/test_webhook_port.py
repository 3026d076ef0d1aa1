"""The webhook on its port: its limits, renewed certificates, replicas, and the real API server as its caller."""

import base64
import http.client
import os
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress

import pytest
from structlog.testing import capture_logs

from descheduler.errors import InputError
from descheduler.kube.lease import ADDRESS
from descheduler.model.pod import LANDING_GATE
from descheduler.options import Serving
from descheduler.service.http import server
from descheduler.service.webhook.admission import WEBHOOK_PATH, Gatekeeper
from descheduler.service.webhook.port import serve_with_webhook
from descheduler.supervisor import Supervisor
from tests.cluster.plane import free_port, make_certificate, wait_for
from tests.reviews import GATING, patch_in, review
from tests.specs import taints

pytest_plugins = ["tests.cluster.charts"]
AWAITED = {"namespace": "shop", "owner_uid": "web", "name": "", "seconds": 60}


def serving_from(folder):
    folder.mkdir(exist_ok=True)
    certificate = make_certificate(folder, "IP:127.0.0.1,DNS:named.test")
    return Serving("127.0.0.1", free_port(), cert_file=str(certificate), key_file=str(folder / "key.pem"))


def connect(serving):
    trust = ssl.create_default_context(cafile=serving.cert_file)
    return closing(http.client.HTTPSConnection("127.0.0.1", serving.port, context=trust, timeout=5))


def send(connection, body, headers=None, method="POST", path=WEBHOOK_PATH):
    connection.request(method, path, body, headers or {})
    reply = connection.getresponse()
    return reply.status, reply.read()


def ask(serving):
    with connect(serving) as connection:
        return patch_in(send(connection, review())[1])


@pytest.fixture
def serving(tmp_path):
    return serving_from(tmp_path)


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda serving: stack.enter_context(serve_with_webhook(serving, Supervisor(), lambda: b"figures"))


def test_one_port_serves_reviews_metrics_and_health(serving, start):
    webhook = start(serving)
    with connect(serving) as connection:
        assert patch_in(send(connection, review())[1]) is None
        first = connection.sock
        webhook.expect("move", **AWAITED)
        assert patch_in(send(connection, review())[1]) == GATING
        webhook.forget("move")
        assert patch_in(send(connection, review())[1]) is None and connection.sock is first
        assert send(connection, None, method="GET", path="/metrics") == (200, b"figures")
        assert send(connection, None, method="GET", path="/healthz")[0] == 200
    with pytest.raises(InputError, match="cannot listen"):
        start(serving)


def test_size_and_time_are_limited(serving, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 0.5)
    with (
        server.serve(serving, Supervisor(), bytes, {WEBHOOK_PATH: Gatekeeper().review}),
        connect(serving) as connection,
    ):
        assert send(connection, b"{")[0] == 400
        assert send(connection, None, {"Content-Length": str(server.LONGEST_BODY + 1)})[0] == 413
        assert send(connection, None, {"Content-Length": "-1"})[0] == 411
        assert send(connection, review().ljust(server.LONGEST_BODY))[0] == 200
        with pytest.raises(OSError):
            send(connection, review(), {"Padding": "x" * server.LONGEST_HEAD})
        connection.close()
        connection.request("POST", WEBHOOK_PATH, None, {"Content-Length": "100"})
        with pytest.raises(OSError):
            for _ in range(40):
                connection.send(b" ")
                time.sleep(0.05)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_renewed_certificate_is_served_and_half_a_renewal_is_not(tmp_path, by_name):
    serving, renewed = serving_from(tmp_path / "old"), serving_from(tmp_path / "new")
    old, new = ((tmp_path / age / "ca.crt").read_text() for age in ("old", "new"))
    named = Serving("127.0.0.1", serving.port, sni=[f"{serving.cert_file},{serving.key_file}"])

    def served():
        plain = socket.create_connection(("127.0.0.1", serving.port))
        with ssl._create_unverified_context().wrap_socket(plain, server_hostname="named.test") as connection:
            return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))

    with server.serve(named if by_name else serving, Supervisor(), bytes):
        assert served() == old
        os.replace(renewed.cert_file, serving.cert_file)
        assert served() == old
        os.replace(renewed.key_file, serving.key_file)
        assert served() == new


def test_the_ports_process_logs_through_ours(serving, start, tmp_path):
    with capture_logs() as logs:
        start(serving)
        (tmp_path / "key.pem").write_text("no key")
        assert ask(serving) is None
        (entry,) = wait_for("the warning", lambda: logs)
    assert entry["log_level"] == "warning" and entry["event"].startswith("The changed certificate is not used")


def test_a_follower_gives_the_leaders_answer_and_admits_without_one(serving, start, tmp_path):
    following = Serving("127.0.0.1", free_port(), cert_file=serving.cert_file, key_file=serving.key_file)
    leader, follower, stranger = start(serving), start(following), start(serving_from(tmp_path / "stranger"))
    leader.expect("move", **AWAITED)
    stranger.expect("move", **AWAITED)
    follower.follow(leader.address)
    leader.follow(follower.address)  # a stale view must not send the review in circles
    assert [ask(following), ask(following)] == [GATING, GATING]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address in (stranger.address, f"127.0.0.1:{silent.getsockname()[1]}", f"127.0.0.1:{free_port()}", "a:b"):
            follower.follow(address)
            assert ask(following) is None


def tls_flags(serving):
    flags = [f"--secure-port={serving.port}", "--bind-address=127.0.0.1"]
    return [*flags, f"--tls-cert-file={serving.cert_file}", f"--tls-private-key-file={serving.key_file}"]


def test_replicas_find_the_leader_in_the_lease_and_a_kill_frees_the_port(stage, serving, start):
    path = f"/apis/coordination.k8s.io/v1/namespaces/{stage.namespace}/leases"
    leading = Serving("127.0.0.1", free_port(), cert_file=serving.cert_file, key_file=serving.key_file)
    leader = start(leading)
    leader.expect("move", **AWAITED)
    metadata = {"name": "descheduler", "annotations": {ADDRESS: f"first {leader.address}"}}
    stage.plane.call(
        "POST", path, {"metadata": metadata, "spec": {"holderIdentity": "first", "leaseDurationSeconds": 600}}
    )
    election = ["--leader-elect", f"--leader-elect-resource-namespace={stage.namespace}"]
    run = stage.start(
        taints(), "--schedule=0 0 29 2 *", *election, "--leader-elect-retry-period=100ms", *tls_flags(serving)
    )
    wait_for("the election", lambda: "Waiting for the lease" in run.log)
    wait_for("the leader's answer", lambda: ask(serving) == GATING)

    stage.plane.call("PATCH", f"{path}/descheduler", {"spec": {"holderIdentity": "the Go descheduler"}})
    wait_for("the stale address to be dropped", lambda: ask(serving) is None)
    stage.plane.call("PATCH", f"{path}/descheduler", {"spec": {"holderIdentity": ""}})
    wait_for("the takeover", lambda: "Started leading" in run.log)
    lease = stage.plane.call("GET", f"{path}/descheduler")
    assert lease["metadata"]["annotations"][ADDRESS] == f"{lease['spec']['holderIdentity']} 127.0.0.1:{serving.port}"

    def is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", serving.port)):
            return True

    run.process.kill()
    wait_for("the port", is_free, 5)


def test_the_api_server_gates_only_the_awaited_pod_and_fails_open(stage, render, tmp_path):
    objects = render({"kind": "Deployment", "webhook": {"enabled": True}})
    serving, configuration = serving_from(tmp_path), objects["MutatingWebhookConfiguration", "descheduler"]
    hook = configuration["webhooks"][0]
    hook["clientConfig"] = {
        "url": f"https://127.0.0.1:{serving.port}{hook['clientConfig']['service']['path']}",
        "caBundle": base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode(),
    }

    def gates(namespace=stage.namespace, uid="web", labels=None, **spec):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": uid, "controller": True}
        pod = {
            "metadata": {"generateName": "web-", "ownerReferences": [owner], "labels": labels},
            "spec": {"containers": [{"name": "main", "image": "web"}], **spec},
        }
        made = stage.plane.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)
        return [gate["name"] for gate in made["spec"].get("schedulingGates", [])]

    stage.plane.create(configuration)
    try:
        with serve_with_webhook(serving, Supervisor(), bytes) as webhook:
            for namespace in (stage.namespace, "kube-system"):
                webhook.expect(namespace, **AWAITED | {"namespace": namespace})
            wait_for("the webhook to be called", lambda: gates() == [LANDING_GATE])
            assert gates(schedulingGates=[{"name": "example.test/quota"}]) == ["example.test/quota", LANDING_GATE]
            ours = objects["Deployment", "descheduler"]["spec"]["template"]["metadata"]["labels"]
            assert [gates(uid="api"), gates("kube-system"), gates(labels=ours), gates(nodeName="a")] == [[]] * 4
        assert gates() == []
    finally:
        stage.plane.call("DELETE", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/descheduler")
