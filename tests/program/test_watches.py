"""A watch that is refused, throttled or renewed, and a periodic process whose rights come and go."""

import json
import re
import sys
import threading

import pytest

from descheduler.kube import watch as watch_module
from descheduler.kube.client import Client
from descheduler.kube.watch import Watch
from descheduler.supervisor import Supervisor
from descheduler.testing import deployment, node
from tests.cluster.plane import wait_for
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
def run(api, tmp_path, request):
    """A periodic process that has read the Deployments. The parameter is for how long it takes a 403 to be passing."""
    (tmp_path / "policy.json").write_text(json.dumps(taints(GENTLE)))
    flags = ["--policy-config-file=policy.json", f"--kubeconfig={api.kubeconfig}", "--descheduling-interval=200ms"]
    patience = f"import descheduler.execution.io.loop as loop; loop.BLIND_SECONDS = {getattr(request, 'param', 300)}"
    main = f"{patience}; import descheduler.__main__"
    run = Run([sys.executable, "-c", main, *flags, "--secure-port=0", "--output=json"], tmp_path, cwd=tmp_path)
    try:
        wait_for("the watch", lambda: api.count("deployments\\?watch.*=60"))
        yield run
    finally:
        run.process.kill()
        run.process.wait()


def refuse(api, pattern):
    api.overrule = lambda line: re.search(pattern, line) and REFUSED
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
