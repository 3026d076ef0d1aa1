"""Single runs push their metrics, and the counters rise from run to run."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.cluster.plane import free_port

DEMO = ("--policy-config-file=examples/policy.yaml", "--snapshot=examples/cluster.json", "--output=json")
ANOTHERS = 'descheduler_cycles_total{instance="other",job="descheduler",result="success"} 50\n'


class Gateway(BaseHTTPRequestHandler):
    """Like a Pushgateway, it keeps only the last push, and shows it with the group's labels."""

    def do_PUT(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.server.pushed = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        page = re.sub(r"^(\w+) ", r"\1{} ", self.server.pushed, flags=re.M).replace('.0"', '"')
        page = re.sub(r"^(\w+)\{", r'\1{instance="",job="descheduler",', page, flags=re.M).replace(",}", "}")
        self.send_response(200)
        self.end_headers()
        self.wfile.write((ANOTHERS + page).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.requests, server.pushed = [], ""
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def total(text, name):
    return sum(map(float, re.findall(rf"^descheduler_{re.escape(name)}\S* (\S+)$", text, re.M)))


def test_counters_go_on_from_the_last_push_and_gauges_do_not(cli, gateway):
    flag = f"--pushgateway=http://user:se%40cret@127.0.0.1:{gateway.server_port}/"
    cli(*DEMO, flag)
    plan = json.loads(cli(*DEMO, flag).stdout)
    assert gateway.requests == [("/metrics/job/descheduler", f"Basic {base64.b64encode(b'user:se@cret').decode()}")] * 2
    assert total(gateway.pushed, "cycles_total") == 2
    assert total(gateway.pushed, 'loop_duration_seconds_bucket{le="500.0"}') == 2
    assert total(gateway.pushed, "pods_evicted_total") == 2 * len(plan["evictions"]) > 0
    assert total(gateway.pushed, "faults_left") == len(plan["evictions"]) + len(plan["skipped"])


def test_a_gateway_that_is_down_fails_no_run_and_its_password_is_not_logged(cli):
    done = cli(*DEMO, f"--pushgateway=http://user:secret@127.0.0.1:{free_port()}")
    assert done.returncode == 0 and "could not be pushed" in done.stderr and "secret" not in done.stderr
