"""The loop between the watches and the evictions: it keeps up, knows when it is behind, and always clears up."""

import json
import re
import sys
import time

from descheduler.testing import node, policy
from tests.specs import CONSOLIDATE, STEER, taints

# The program, with a bug in the recording of Events, which follows each eviction or surge.
WITH_A_BUG = """
import runpy
from descheduler.kube.events import Events
Events.emit = lambda *_, **__: 1 / 0
runpy.run_module("descheduler", run_name="__main__")
"""


def test_a_stream_of_changes_does_not_starve_evictions(stage, proxy):
    stage.nodes(node("old", taints=["old"]), "new")
    stage.app("web", ["old"])
    # Each change takes the program longer to decode than to receive.
    containers = [{"name": f"c{number}", "image": "x"} for number in range(100)]
    stage.app("noisy", ["new"], kind=None, containers=containers)

    def with_a_pod_that_never_rests(exchange):
        """Every change comes through, and the noisy pod's comes many times."""
        seconds = int(re.search(r"timeoutSeconds=(\d+)", exchange.path)[1])
        reply, began = exchange.upstream(), time.monotonic()
        exchange.head(reply.status, {})
        while time.monotonic() < began + seconds:
            mark = time.monotonic_ns()
            stage.plane.call("PATCH", f"{stage.core}/pods/noisy-0", {"metadata": {"annotations": {"beat": f"{mark}"}}})
            for line in iter(reply.readline, b""):
                is_the_beat = f'"{mark}"'.encode() in line
                exchange.wfile.write(line * 300 if is_the_beat else line)
                if is_the_beat:
                    break

    proxy.inject("pods\\?watch", with_a_pod_that_never_rests)
    run = stage.start(taints(), kubeconfig=proxy.kubeconfig)
    assert run.process.wait(60) == 0 and run.evicted == ["web-0"]


def test_a_watch_is_not_live_before_its_backlog_has_come(drain, proxy):
    def someone_else_evicts_and_the_news_is_late(exchange):
        drain.kubelets.never_start.add("web")
        eviction = {"metadata": {"name": "web-2"}, "apiVersion": "policy/v1", "kind": "Eviction"}
        drain.plane.call("POST", f"{drain.core}/pods/web-2/eviction", eviction)
        reply = exchange.upstream()
        exchange.head(reply.status, {})
        time.sleep(3)
        while chunk := reply.read1(1 << 16):
            exchange.wfile.write(chunk)

    proxy.inject("pods\\?watch", someone_else_evicts_and_the_news_is_late, times=1)
    run = drain.run(taints(), kubeconfig=proxy.kubeconfig)
    assert (run.evicted, run.held["web-0"], drain.fewest_ready("web")) == ([], "Pacing", 2)


def run_with_a_bug(stage, rules):
    stage.policy_file.write_text(json.dumps(rules))
    _, _, _, *arguments = stage.command("--policy-config-file", stage.policy_file, "--output=json")
    return stage.spawn([sys.executable, "-c", WITH_A_BUG, *arguments])


def test_an_unexpected_exception_still_gives_the_report_and_lifts_the_taints(stage):
    stage.nodes("full", "quiet")
    stage.app("base", ["full"], 2000, kind=None)
    stage.app("web", ["quiet"] * 2, 300)
    run = run_with_a_bug(stage, policy(STEER, ConsolidateNodes=CONSOLIDATE))
    assert (run.code, run.evicted, stage.taints()) == (1, ["web-0"], {})
    assert "ZeroDivisionError" in run.warnings and run.held == {"web-1": "Deferred"}
