"""Which answers of a server on loopback set the client's clock."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from descheduler.kube.client import Client

DATE, MOMENT = "Thu, 01 Jan 2026 00:00:00 GMT", 1_767_225_600


@pytest.mark.parametrize(
    ("status", "date", "is_believed"),
    [
        (200, DATE, True),
        (403, DATE, True),
        (502, DATE, False),
        (200, None, False),
        (200, "yesterday", False),
        (200, "Thu, 01 Jan 99999999999999999999 00:00:00 GMT", False),
        (200, "Thu, 99999999999 Jan 2026 00:00:00 GMT", False),
    ],
)
def test_only_a_sound_date_sets_the_clock(tmp_path, monkeypatch, status, date, is_believed):
    class Answering(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status)
            if date:
                self.send_header("Date", date)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Answering) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        client = Client(str(tmp_path / "kubeconfig"))
        assert client.send("GET", "/version").status == status
    assert client.clock.now() == pytest.approx(MOMENT if is_believed else time.time(), abs=60)
