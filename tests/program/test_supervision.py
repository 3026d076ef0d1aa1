"""Each thread of the real program, and the webhook's process, dies or stalls. The process winds down or recovers."""

import http.client
import json
import os
import re
import signal
import ssl
import sys
from contextlib import closing, suppress

import pytest

from descheduler.testing import deployment, node
from tests.cluster.plane import free_port, make_certificate, wait_for
from tests.cluster.stage import Run
from tests.program.mock_api import MockApi
from tests.specs import taints

PERIODIC = "--descheduling-interval=200ms"
ELECT = ("--leader-elect", "--leader-elect-retry-period=100ms")
EVICTION = "POST .*/eviction"
# Each thread takes its pulse, so that is where it is harmed, once the file `now` exists. Its limit is shortened.
HARM = """
import os, threading
from descheduler import supervisor
from descheduler.service import ticks
pulse, ticks.WORK_SECONDS = supervisor.Supervisor.pulse, 2

def harmed(self, seconds, **more):
    if threading.current_thread().name != {thread!r} or seconds == float("inf") or not os.path.exists("now"):
        return pulse(self, seconds, **more)
    pulse(self, seconds * 1e-9, **more)
    if {harm!r} == "stalls":
        threading.Event().wait()
    raise SystemExit("harmed")

supervisor.Supervisor.pulse = harmed
"""
IN_THE_PIPE = """
import os, threading
from multiprocessing.connection import Connection
from descheduler.service.webhook import port
recv, port._STALL_SECONDS = Connection.recv, 1

def harmed(self):
    if not os.path.exists("now"):
        return recv(self)
    if {harm!r} == "stalls":
        threading.Event().wait()
    raise SystemExit("harmed")

Connection.recv = harmed
"""
UNDER_THE_LOCK = """
import threading
from descheduler import supervisor
from descheduler.execution.executor import Executor
from descheduler.execution.io import loop
loop.WORK_SECONDS, supervisor._WIND_DOWN_SECONDS = 1, {wind_down}
Executor.step = lambda *_: threading.Event().wait()
"""
WITH_ITS_CHILD_KNOWN = """
from pathlib import Path
from descheduler.service.webhook import port
push, port._STALL_SECONDS = port.WebhookPort.push_holds, 1
port.WebhookPort.push_holds = lambda self: (Path("child").write_text(str(self.process.pid)), push(self))
"""


@pytest.fixture
def api(tmp_path):
    """No pod ever goes, so a run that has evicted one waits."""
    with MockApi([node("old", taints=["old"]), node("new"), *deployment("web", ["old"] * 2)], tmp_path) as api:
        yield api


@pytest.fixture
def start(api, tmp_path):
    runs = []

    def start(prelude, *flags):
        (tmp_path / "policy.json").write_text(json.dumps(taints({"pacing": {"cycleTimeout": "10m"}})))
        script = f"{prelude}\nimport runpy\nrunpy.run_module('descheduler', run_name='__main__')"
        policy = [] if "drain" in flags else ["--policy-config-file=policy.json", "-v=1", "--secure-port=0"]
        command = [sys.executable, "-c", script, *policy, *flags, f"--kubeconfig={api.kubeconfig}", "--output=json"]
        runs.append(Run(command, tmp_path, cwd=tmp_path))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def with_port(port):
    return "--bind-address=127.0.0.1", f"--secure-port={port}"


@pytest.fixture
def with_webhook(with_port, tmp_path):
    return *with_port, f"--tls-cert-file={make_certificate(tmp_path)}", "--tls-private-key-file=key.pem"


def health(port):
    trust = ssl._create_unverified_context()
    with suppress(OSError), closing(http.client.HTTPSConnection("127.0.0.1", port, context=trust, timeout=5)) as client:
        client.request("GET", "/healthz")
        return client.getresponse().status


def assert_wound_down(run, cause):
    """By the program's own message, which an exit by force lacks."""
    assert run.code == 1 and re.search(f"error: .*{cause}", run.log)


@pytest.mark.parametrize("harm", ["dies", "stalls"])
@pytest.mark.parametrize("thread", ["watch Pod", "lease", "server", "APScheduler"])
def test_a_periodic_process_reports_its_open_cycle_and_gives_the_lease_up(
    api, start, with_port, tmp_path, thread, harm
):
    run = start(HARM.format(thread=thread, harm=harm), PERIODIC, *ELECT, *with_port)
    wait_for("an eviction", lambda: "Evicted pod" in run.log)
    (tmp_path / "now").touch()
    api.renew_sessions()
    assert_wound_down(run, thread)
    assert (run.evicted, run.held, api.lease["spec"]["holderIdentity"]) == (["web-0"], {"web-1": "Deferred"}, "")


@pytest.mark.parametrize("harm", ["dies", "stalls"])
@pytest.mark.parametrize(
    ("thread", "flags"),
    [
        ("cycle", [PERIODIC]),
        ("first read", ["--schedule=0 0 29 2 *"]),
        ("lease", [PERIODIC, *ELECT]),
        ("writer", []),
        ("watch Node", []),
    ],
)
def test_a_process_that_has_yet_to_evict_ends_without_doing_so(api, start, tmp_path, thread, flags, harm):
    (tmp_path / "now").touch()
    assert_wound_down(start(HARM.format(thread=thread, harm=harm), *flags), thread)
    assert not api.count(EVICTION)


@pytest.mark.parametrize("flags", [[], [PERIODIC]])
def test_without_its_executor_a_process_still_ends(start, tmp_path, flags):
    (tmp_path / "now").touch()
    assert_wound_down(start(HARM.format(thread="executor", harm="dies"), *flags), "executor")


@pytest.mark.parametrize("harm", ["dies", "stalls"])
def test_a_drain_ends_with_its_report(api, start, tmp_path, harm):
    api.objects[0]["spec"]["unschedulable"] = True
    (tmp_path / "now").touch()
    run = start(HARM.format(thread="watch Pod", harm=harm), "drain", "old", "--yes")
    assert run.code == 1 and "watch Pod" in json.dumps(run.report) and not api.count(EVICTION)


@pytest.mark.parametrize("flags", [[], [PERIODIC], ["drain", "old", "--yes"]])
def test_an_executor_that_stalls_under_its_lock_ends_the_process_by_force(start, flags):
    run = start(UNDER_THE_LOCK.format(wind_down=0.5), *flags)
    assert run.code == 1 and "'executor' has stalled" in run.log and "most recent call first" in run.log


def test_the_health_check_fails_until_then(start, with_webhook, port):
    run = start(UNDER_THE_LOCK.format(wind_down=600), PERIODIC, *with_webhook)
    wait_for("the stall", lambda: "has stalled" in run.log)
    assert health(port) == 500


@pytest.mark.parametrize("harm", ["dies", "stalls"])
@pytest.mark.parametrize("thread", ["webhook", "answer", "pipe"])
def test_the_threads_that_serve_the_webhooks_process(start, with_webhook, port, tmp_path, thread, harm):
    prelude = IN_THE_PIPE if thread == "pipe" else HARM
    run = start(prelude.format(thread=thread, harm=harm), PERIODIC, *with_webhook)
    wait_for("an eviction", lambda: "Evicted pod" in run.log)
    (tmp_path / "now").touch()
    wait_for("the health check to fail", lambda: health(port) != 200)
    assert_wound_down(run, "(webhook|answer|pipe)")


@pytest.mark.parametrize("harm", ["dies", "stalls"])
def test_the_server_in_the_webhooks_process(start, with_webhook, tmp_path, harm):
    (tmp_path / "sitecustomize.py").write_text(HARM.format(thread="server", harm=harm))
    run = start(f"import sys\nsys.path.insert(0, {str(tmp_path)!r})", PERIODIC, *with_webhook)  # the child inherits it
    wait_for("an eviction", lambda: "Evicted pod" in run.log)
    (tmp_path / "now").touch()
    assert_wound_down(run, "webhook")
    assert "the thread 'server' has" in run.log


@pytest.mark.parametrize("flags", [[], [PERIODIC]])
@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_the_webhooks_process(start, with_webhook, port, tmp_path, harm, flags):
    run = start(WITH_ITS_CHILD_KNOWN, *flags, *with_webhook)
    wait_for("an eviction", lambda: "Evicted pod" in run.log)
    assert health(port) == 200
    os.kill(int((tmp_path / "child").read_text()), harm)
    assert health(port) is None
    assert_wound_down(run, "webhook")
    assert (run.evicted, run.held) == (["web-0"], {"web-1": "Deferred"})


@pytest.mark.parametrize("body", [{"status": "ok"}, {"kind": "Lease", "metadata": {}, "spec": "none"}])
def test_the_election_outlasts_an_answer_that_is_no_lease(api, start, body):
    api.overrule = lambda line: "/leases/" in line and api.count("/leases/") < 3 and (200, body)
    run = start("", PERIODIC, *ELECT)
    wait_for("the election", lambda: "Started leading" in run.log, 20)
    assert "The lease could not be renewed or acquired" in run.log


def test_a_cycle_that_fails_leaves_the_next_to_run(start):
    run = start("from descheduler.planning.planner import Planner\nPlanner.run = lambda *_: 1 / 0", PERIODIC)
    wait_for("two cycles", lambda: run.log.count("Cycle failed") > 1)
    run.process.terminate()
    assert run.process.wait(30) == 0
