"""The process's clock is an hour off, and the API server's is right."""

import json
import os
import time
from datetime import datetime

import pytest

from descheduler.testing import policy
from tests.cluster.plane import wait_for
from tests.specs import taints

pytestmark = pytest.mark.parametrize("offset", [-3600, 3600], ids=["behind", "ahead"])


@pytest.fixture
def web(stage, offset, tmp_path, monkeypatch):
    """An only replica on the node `old`. Processes that start after it have the wrong clock."""
    stage.nodes("old")
    stage.deployment("web")
    stage.rolled_out()
    stage.nodes("new")
    stage.prove("new")
    (tmp_path / "sitecustomize.py").write_text(f"import time\nreal = time.time\ntime.time = lambda: real() + {offset}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return stage.names("web")


def age_of(timestamp):
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


def test_a_dry_run_and_a_snapshot_go_by_the_clusters_time(stage, web):
    wait_for("the pod to age", lambda: age_of(stage.pods("web")[0]["metadata"]["creationTimestamp"]) > 4)
    for lifetime, is_too_old in ((1, True), (1800, False)):
        run = stage.run(policy(PodLifeTime={"maxPodLifeTimeSeconds": lifetime}), "--dry-run")
        assert (web[0] in {*run.evicted, *run.held}) == is_too_old
    saved = stage.spawn(stage.command("snapshot"))
    assert saved.code == 0 and abs(age_of(json.loads(saved.output)["takenAt"])) < 300


def test_a_live_run_surges_and_records_the_clusters_time(stage, endpoints, web):
    stage.taint("old")
    pacing = {"surge": "WhenNeeded", "minReadySeconds": 1, "trafficGrace": "1s", "waveTimeout": "15s"}
    assert stage.run(taints({"pacing": pacing}), stage.state_flag).evicted == web
    stage.assert_tidy()
    [run] = stage.state()["runs"]
    ages = [time.time() - run["startedAt"], time.time() - run["finishedAt"]]
    ages += [age_of(event["eventTime"]) for event in stage.events()]
    assert max(map(abs, ages)) < 300


def test_a_drain_moves_an_only_replica(stage, endpoints, web):
    run = stage.spawn(stage.command("drain", "old", "--min-ready-seconds=1", "--traffic-grace=1s", "--timeout=20s"))
    assert (run.code, stage.placement("web"), stage.went_down()) == (0, ["new"], set())
    stage.assert_tidy()
