"""What a released program has left in mid-surge is finished or given back, under today's chart."""

import json
import time
from pathlib import Path

import pytest

from descheduler.model.pod import SURGE
from descheduler.testing import policy
from tests.cluster.kubelets import pod_path
from tests.cluster.plane import wait_for
from tests.cluster.statuses import CRASH
from tests.cluster.test_surge import SURGING, assert_unharmed, in_mid_surge, singles

pytest_plugins = ["tests.cluster.charts"]


def release_as_before(stage, app, release, *, is_offered_back):
    """That program's patch: its sample's annotation and owner reference, with this cluster's names in them."""
    sample = json.loads(Path(f"tests/data/surge-v1-{release}.json").read_text())["items"][0]["metadata"]
    (pod,) = stage.pods(app)
    (replica_set,) = pod["metadata"]["ownerReferences"]
    uid = stage.plane.call("GET", f"{stage.apps}/deployments/{app}")["metadata"]["uid"]
    mark = json.loads(sample["annotations"][SURGE]) | {
        "hash": pod["metadata"]["labels"]["pod-template-hash"],
        "replicaSet": replica_set["name"],
        "replicaSetUid": replica_set["uid"],
        "deployment": app,
        "deploymentUid": uid,
        "since": int(time.time()),
        "until": int(time.time()) + 360,
    }
    mark |= {"podUid": pod["metadata"]["uid"]} if "podUid" in mark else {}
    deployment = sample["ownerReferences"][0] | {"name": app, "uid": uid}
    metadata = {
        "labels": {"pod-template-hash": None},
        "annotations": {SURGE: json.dumps(mark, separators=(",", ":"))},
        "ownerReferences": [deployment] if deployment.get("controller") else [replica_set, deployment],
    }
    stage.plane.call("PATCH", pod_path(pod), {"metadata": metadata})
    in_mid_surge(stage, app)
    if is_offered_back:  # it was killed in its undo, before it could remove the mark
        offer = {"labels": {"pod-template-hash": mark["hash"]}, "ownerReferences": [deployment | {"controller": False}]}
        stage.plane.call("PATCH", pod_path(pod), {"metadata": offer})
        wait_for("the adoption", lambda: len(stage.pods(app)) == 1)


@pytest.mark.parametrize("version", ["20b40a6", "2e7288e"])
def test_an_old_surge_is_finished_or_given_back_and_new_ones_work(stage, endpoints, current_account, version):
    kubeconfig, old = current_account, singles(stage, endpoints, "fine", "crashes", "offered")
    stage.kubelets.fates["crashes"] = CRASH
    stage.kubelets.never_start.add("offered")
    for app in old:
        release_as_before(stage, app, version, is_offered_back=app == "offered")
    run = stage.run(policy(RemoveFailedPods={}), kubeconfig=kubeconfig, code=1)
    assert (run.evicted, run.rows["crashes"]["outcome"]) == ([old["fine"]], "Failed")
    assert_unharmed(stage, endpoints)
    assert stage.names("crashes") + stage.names("offered") == [old["crashes"], old["offered"]]
    stage.kubelets.never_start.clear()

    assert stage.run(SURGING, kubeconfig=kubeconfig, code=1).rows["crashes"]["outcome"] == "Failed"
    assert_unharmed(stage, endpoints)
    stage.kubelets.fates.clear()
    wait_for(
        "the failed replacement to go",
        lambda: len(stage.plane.items(f"{stage.core}/pods?labelSelector=app=crashes")) == 1,
    )
    assert stage.run(SURGING, kubeconfig=kubeconfig).evicted == [old["crashes"]]
    assert_unharmed(stage, endpoints)
