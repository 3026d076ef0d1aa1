"""A CronJob's pod lands on the emptiest node, and ends with its run. It must not change what the run does."""

import json
import os

import pytest

from descheduler.testing import node, pod, policy, replicas
from tests.program.mock_api import MockApi

TARGETS = {"thresholds": {"cpu": 1}, "targetThresholds": {"cpu": 25}}
POLICY = policy({"placement": {"direct": True}}, RemoveDuplicates={}, LowNodeUtilization=TARGETS)


@pytest.mark.parametrize(
    ("owner", "pod_name", "moves"), [("Job", "own", 1), ("Job", "other", 0), ("ReplicaSet", "own", 0)]
)
def test_only_a_jobs_own_pod_counts_as_leaving(cli, saved, tmp_path, owner, pod_name, moves):
    own = pod("own", "b", 500, owner=owner, priority=2 * 10**9)
    objects = [node("a", 2000), node("b", 2000), *replicas("web", "aa", 100), own]
    environment = os.environ | {"POD_NAMESPACE": "default", "POD_NAME": pod_name}
    with MockApi(objects, tmp_path) as api:
        flags = ("--policy-config-file", saved(POLICY), f"--kubeconfig={api.kubeconfig}", "--dry-run", "--output=json")
        report = json.loads(cli(*flags, env=environment).stdout)
    assert [each["expectedNodes"] for each in report["evictions"]] == [["b"]] * moves
