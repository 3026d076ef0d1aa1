"""What the releases at 20b40a6 and 2e7288e wrote on a real control plane. Every later one must open all of it."""

import json
from pathlib import Path

import msgspec
import pytest

from descheduler.decoding.saved import read_snapshot
from descheduler.execution.moves.undo import replacement_among
from descheduler.execution.state.format import KEY
from descheduler.execution.state.store import StateStore
from descheduler.model.pod import SURGE

SNAPSHOT = Path("tests/data/snapshot-v1-20b40a6.json")
each_release = pytest.mark.parametrize("release", ["20b40a6", "2e7288e"])


def holds(found, stored):
    """Whether all that was stored is there. A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def test_the_snapshot_opens_whole():
    snapshot = read_snapshot(str(SNAPSHOT))
    assert (snapshot.version, snapshot.warnings) == ("v1.34.3", [])
    assert snapshot.kinds == set(json.loads(SNAPSHOT.read_text())["kinds"])
    assert (sorted(snapshot.nodes), len(snapshot.pods), len(snapshot.controllers)) == (["new", "old"], 5, 1)
    ((space, _),) = snapshot.budgets
    assert snapshot.deployments[space, "web"].max_surge == 1
    assert [(quota.hard, quota.name) for quota in snapshot.quotas[space]] == [({"pods": 20}, "pods")]
    devices, storage = snapshot.devices, snapshot.storage
    assert (list(devices.classes), len(devices.slices)) == (["gpu"], 1) and devices.claims[space, "gpu"].taken
    assert storage.claims[space, "data"].volume in storage.volumes and storage.classes["disk"].waits_for_pod
    assert storage.attach_limits == {"disk.example.test": {"new": 8}}


def test_a_snapshot_that_kept_no_medium_and_no_sleep_is_read_on_the_safe_side():
    path = Path("tests/data/snapshot-v1-2e7288e.json")
    snapshot = read_snapshot(str(path))
    assert snapshot.kinds == set(json.loads(path.read_text())["kinds"]) and snapshot.warnings == []
    assert (len(snapshot.nodes), len(snapshot.pods), len(snapshot.deployments), len(snapshot.budgets)) == (2, 4, 3, 1)
    (web,) = (pod.shape for pod in snapshot.pods if pod.labels["app"] == "web")
    assert (web.volumes.data_dirs, web.pre_stop_seconds, web.has_readiness_probe) == (("data", "shm"), 0, True)
    assert {bearer.kind for bearer in snapshot.no_moves} == {"Deployment", "ReplicaSet"}


@each_release
def test_the_state_is_written_back_whole(release):
    text = Path(f"tests/data/state-v1-{release}.json").read_text()
    stored = json.loads(text)
    assert stored["backoff"] and stored["runs"]
    written = StateStore().stored_over({KEY: text}, stored["runs"][-1]["finishedAt"])
    assert list(written) == [KEY] and holds(json.loads(written[KEY]), stored)


@each_release
def test_a_pod_in_mid_surge_is_known_with_its_owners_and_its_replacement(release):
    sample = Path(f"tests/data/surge-v1-{release}.json")
    raw, raw_new, replica_set, deployment = (item["metadata"] for item in json.loads(sample.read_text())["items"])
    snapshot = read_snapshot(str(sample))
    pods = {pod.uid: pod for pod in snapshot.pods}
    old, new = pods[raw["uid"]], pods[raw_new["uid"]]
    mark = old.surge_mark
    assert holds(msgspec.to_builtins(mark), json.loads(raw["annotations"][SURGE]))
    assert (mark.replica_set_uid, mark.deployment_uid) == (replica_set["uid"], deployment["uid"])
    assert (old.released, old.ready, new.released, new.ready) == (True, True, False, False)
    assert replacement_among(snapshot.pods, mark) is new
    assert (len(snapshot.controllers), len(snapshot.deployments), snapshot.warnings) == (1, 1, [])
