"""A watch that is refused, throttled or renewed, and a periodic process whose rights come and go."""

import json
import re
import ssl
import sys
import threading
import urllib.request

import pytest

from descheduler.kube import watch as watch_module
from descheduler.kube.client import Client
from descheduler.kube.watch import Watch
from descheduler.supervisor import Supervisor
from descheduler.testing import deployment, node
from tests.cluster.plane import free_port, make_certificate, wait_for
from tests.cluster.stage import Run
from tests.program.mock_api import MockApi
from tests.specs import GENTLE, taints

REFUSED = 403, {"kind": "Status"}


@pytest.fixture
def api(tmp_path):
    with MockApi([node("a"), *deployment("web", ["a"])], tmp_path) as api:
        yield api


@pytest.fixture
def watch(api):
    watch = Watch(Client(str(api.kubeconfig)), "Deployment", "1", print, Supervisor())
    yield watch
    watch.close()


def follow(watch):
    thread = threading.Thread(target=watch.run, daemon=True)
    thread.start()
    return thread


def test_it_backs_off_honours_retry_after_names_the_permission_and_recovers(api, watch):
    answers, pauses = iter([REFUSED] * 5 + [(429, {}, ("Retry-After", "20")), (503, {})]), []
    api.overrule = lambda line: "watch=" in line and next(answers, None)
    watch._closed.wait = lambda seconds: pauses.append((seconds, watch.problem, watch.live))
    follow(watch)
    wait_for("the watch", lambda: watch.live)
    assert [seconds for seconds, *_ in pauses] == [0.5, 1, 2, 4, 4, 20, 4] and watch.problem == ""
    assert pauses[0][1:] == ("missing permission: watch deployments.apps", False)


def test_it_stays_live_while_its_session_is_renewed(api, watch, monkeypatch):
    monkeypatch.setattr(watch_module, "_SESSION_SECONDS", 1)
    seen = []
    api.overrule = lambda line: seen.append(watch.live) if "watch=" in line else None
    follow(watch)
    wait_for("two renewals", lambda: len(seen) > 2)
    assert seen[:3] == [False, True, True]


def test_it_is_not_live_once_its_thread_has_died(api, watch):
    supervisor = Supervisor()
    thread = supervisor.start("watch", watch.run)
    wait_for("the watch", lambda: watch.live)
    watch._follow = sys.exit
    api.renew_sessions()
    thread.join(30)
    assert supervisor.failure and not watch.live


@pytest.fixture
def start(api, tmp_path):
    """Starts a periodic process that has read the Deployments. For `patience` it takes a 403 to be passing."""
    runs = []

    def start(policy, *flags, patience):
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        flags += ("--policy-config-file=policy.json", f"--kubeconfig={api.kubeconfig}", "--output=json")
        setting = f"import descheduler.execution.io.loop as loop; loop.BLIND_SECONDS = {patience}"
        main = f"{setting}; import descheduler.__main__"
        runs.append(Run([sys.executable, "-c", main, *flags], tmp_path, cwd=tmp_path))
        wait_for("the watch", lambda: api.count("deployments\\?watch.*=60"))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()


@pytest.fixture
def run(start, request):
    flags = "--descheduling-interval=200ms", "--secure-port=0"
    return start(taints(GENTLE), *flags, patience=getattr(request, "param", 300))


def refuse(api, pattern, answer=REFUSED):
    api.overrule = lambda line: re.search(pattern, line) and answer
    api.renew_sessions()


@pytest.mark.parametrize("refused", ["deployments\\?watch", "deployments\\?"], ids=["its watch", "its list too"])
def test_a_kind_that_is_refused_for_a_while_fails_the_cycles_and_is_neither_listed_nor_dropped(api, run, refused):
    refuse(api, refused)
    wait_for("the complaint", lambda: re.search("Cycle failed.*missing permission: watch deployments", run.log))
    assert api.count("deployments\\?limit") == 1
    api.overrule, cycles = lambda line: None, run.log.count("Number of evictions")
    wait_for("a cycle", lambda: run.log.count("Number of evictions") > cycles)


@pytest.mark.parametrize("run", [1], indirect=True)
def test_a_right_to_list_that_is_revoked_for_good_or_granted_is_noticed_by_a_cycle(api, run):
    warning = "missing permission: list deployments"
    refuse(api, "deployments\\?")
    wait_for("the warning", lambda: warning in run.output)
    watches = api.count("deployments\\?watch")
    api.overrule = lambda line: None
    wait_for("a cycle without it", lambda: warning not in run.output.splitlines()[-1])
    wait_for("a new watch", lambda: api.count("deployments\\?watch") > watches)


@pytest.mark.parametrize(
    ("refused", "status", "interval"),
    [("resourcequotas\\?watch", 403, "200ms"), ("resourcequotas", 404, "1h")],
)
def test_the_guard_does_without_a_minor_kind_while_it_is_refused(api, start, tmp_path, refused, status, interval):
    certificate, port = make_certificate(tmp_path), free_port()
    serving = f"--secure-port={port}", f"--tls-cert-file={certificate}", "--tls-private-key-file=key.pem"
    flags = f"--descheduling-interval={interval}", "--bind-address=127.0.0.1", *serving
    run = start(taints({"drains": {"guard": True}}), *flags, patience=1)
    trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)

    def is_unavailable():
        with opener.open(f"https://127.0.0.1:{port}/metrics") as page:
            return float(re.search(rb"\ndescheduler_guard_unavailable (.*)", page.read())[1])

    wait_for("the guard", lambda: not is_unavailable())
    refuse(api, refused, (status, {"kind": "Status"}))
    wait_for("the guard to be unavailable", is_unavailable)
    wait_for("the guard again", lambda: "no quota is taken into account" in run.log and not is_unavailable())
    if interval != "1h":
        wait_for("cycles without it", lambda: run.output.count("missing permission: watch resourcequotas") > 1)
        assert not is_unavailable()
    api.overrule, lists = lambda line: None, api.count("resourcequotas\\?limit")
    wait_for("a new list", lambda: api.count("resourcequotas\\?limit") > lists)
