"""The port when a handler or the certificate fails, and what the webhook's process asks about an eviction."""

import http.client
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from descheduler.options import Serving
from descheduler.service.http.server import serve
from descheduler.service.webhook.evictions import GUARD_PATH
from descheduler.service.webhook.port import serve_with_webhook
from descheduler.supervisor import Supervisor
from tests.cluster.plane import free_port, make_certificate, wait_for
from tests.program.loopback import Authority


@pytest.fixture
def serving(tmp_path):
    certificate = make_certificate(tmp_path)
    return Serving("127.0.0.1", free_port(), cert_file=str(certificate), key_file=str(tmp_path / "key.pem"))


def send(serving, method, path, body=None):
    trust = ssl.create_default_context(cafile=serving.cert_file)
    with closing(http.client.HTTPSConnection("127.0.0.1", serving.port, context=trust, timeout=30)) as connection:
        connection.request(method, path, body)
        return connection.getresponse().read()


def refusal_of(serving, name):
    request = {"uid": "7", "operation": "CREATE", "namespace": "shop", "name": name, "object": {"kind": "Eviction"}}
    response = json.loads(send(serving, "POST", GUARD_PATH, json.dumps({"request": request})))["response"]
    return None if response["allowed"] else response["status"]["message"]


@pytest.mark.parametrize("open_port", [serve, serve_with_webhook])
def test_a_handler_that_fails_is_logged_and_the_port_goes_on(serving, open_port):
    with capture_logs() as logs, open_port(serving, Supervisor(), lambda: 1 / 0):
        with pytest.raises(OSError):
            send(serving, "GET", "/metrics")
        (entry,) = wait_for("the log", lambda: logs)
        assert entry["event"] == "A request to the port failed" and send(serving, "GET", "/healthz") == b"ok"


@pytest.mark.parametrize("is_named", [False, True], ids=["the default", "by SNI"])
def test_an_expired_certificate_is_logged_and_noted_although_nobody_connects(serving, tmp_path, is_named):
    path, noted = tmp_path / "served.pem", []
    path.write_text("".join(Authority("ca").issue("good")))
    changes = {"sni": (f"{path},{path}",)} if is_named else {"cert_file": str(path), "key_file": str(path)}
    with (
        capture_logs() as logs,
        serve_with_webhook(replace(serving, **changes), Supervisor(), bytes, note_validities=noted.extend),
    ):
        path.write_text("".join(Authority("ca").issue("old", days=(-90, -1))))
        (entry,) = wait_for("the log", lambda: [each for each in logs if each["log_level"] == "error"], 10)
        assert "expired" in entry["event"] and entry["file"] == str(path) and "helm upgrade" in entry["remedy"]
        wait_for("the dates", lambda: any(each.end < time.time() for each in noted), 10)


def test_a_client_that_rejects_the_certificate_is_logged_once(serving, tmp_path):
    (tmp_path / "other.pem").write_text(Authority("other").certificate)
    with capture_logs() as logs, serve(serving, Supervisor(), bytes, {GUARD_PATH: bytes}):
        for _ in range(3):
            with pytest.raises(ssl.SSLError):
                send(replace(serving, cert_file=str(tmp_path / "other.pem")), "GET", "/healthz")
        assert send(serving, "GET", "/healthz") == b"ok"
        (entry,) = wait_for("the log", lambda: logs, 10)
        assert "rejected the certificate" in entry["event"]


def test_a_held_pod_is_refused_from_the_table_and_the_guard_hears_of_it(serving):
    asked = []

    def repeats(uids):
        asked.extend(uids)
        return {"shop/web-0": ("uid-0", "from the table", 600)}

    with serve_with_webhook(serving, Supervisor(), bytes) as port:
        port.guard = SimpleNamespace(repeats=repeats, answer=lambda *_: (429, "from the guard"))
        wait_for("the table", lambda: refusal_of(serving, "web-0") == "from the table")
        assert refusal_of(serving, "web-1") == "from the guard"
        assert wait_for("the guard to hear", lambda: asked) == ["uid-0"]


def test_no_answer_waits_behind_a_slow_one_and_a_fault_lets_the_eviction_through(serving):
    begun, may_end, supervisor = threading.Event(), threading.Event(), Supervisor()

    def answer(namespace, name, uid, grace_seconds):
        if name == "slow":
            begun.set()
            may_end.wait(30)
        return 429, {"slow": "late", "quick": "at once"}[name]

    with serve_with_webhook(serving, supervisor, bytes) as port, ThreadPoolExecutor() as pool:
        port.guard = SimpleNamespace(repeats=lambda _: {}, answer=answer)
        slow = pool.submit(refusal_of, serving, "slow")
        assert begun.wait(30)
        assert [refusal_of(serving, "quick"), refusal_of(serving, "odd")] == ["at once", None]
        may_end.set()
        assert (slow.result(), supervisor.failure) == ("late", "")
