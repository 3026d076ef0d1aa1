import pytest

from descheduler.testing import ago, node, plan, pod, policy
from tests.specs import ballast, moves


def state(group="containerStatuses", restarts=0, **state):
    return {group: [{"name": "main", "restartCount": restarts, "state": state}]}


OOM, LOOP = {"reason": "OOMKilled", "exitCode": 137}, {"reason": "CrashLoopBackOff"}
PODS = [
    pod("young", "a", age=60),
    pod("old", "a", age=61, owner="StatefulSet"),
    pod("looping", "a", age=50, ready=False, status=state(restarts=9, waiting=LOOP)),
    pod(
        "init-looping",
        "a",
        age=40,
        ready=False,
        status={"phase": "Pending", **state("initContainerStatuses", 20, waiting=LOOP)},
    ),
    pod("debugged", "a", age=30, status=state("ephemeralContainerStatuses", terminated=OOM)),
    pod("recovered", "a", age=20, status=state(restarts=5, running={})),
]


def removed(objects, **strategy):
    return list(moves(plan(policy(**strategy), [node("a"), node("b"), *objects])))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"maxPodLifeTimeSeconds": 60}, ["old"]),
        ({"maxPodLifeTimeSeconds": 45}, ["old", "young", "looping"]),
        ({"maxPodLifeTimeSeconds": 55, "ownerKinds": {"exclude": ["StatefulSet"]}}, ["young"]),
        ({"maxPodLifeTimeSeconds": 0, "ownerKinds": {"include": ["StatefulSet"]}}, ["old"]),
        ({"maxPodLifeTimeSeconds": 0, "labelSelector": {"matchLabels": {"app": "young"}}}, ["young"]),
        ({"states": ["Pending"]}, ["init-looping"]),
        ({"states": ["CrashLoopBackOff"]}, ["looping"]),
        ({"states": ["CrashLoopBackOff"], "includingInitContainers": True}, ["looping", "init-looping"]),
        ({"states": ["OOMKilled"], "includingEphemeralContainers": True}, ["debugged"]),
        ({"exitCodes": [137], "includingEphemeralContainers": True}, []),
        ({"conditions": [{"type": "Ready", "status": "False", "minTimeSinceLastTransitionSeconds": 50}]}, ["looping"]),
    ],
)
def test_pod_lifetime(args, expected):
    assert removed(PODS, PodLifeTime=args) == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["looping", "recovered"]),
        ({"includingInitContainers": True}, ["init-looping", "looping", "recovered"]),
        ({"states": ["CrashLoopBackOff"]}, ["looping"]),
        ({"podRestartThreshold": 6}, ["looping"]),
        ({"namespaces": {"exclude": ["default"]}}, []),
    ],
)
def test_too_many_restarts(args, expected):
    assert removed(PODS, RemovePodsHavingTooManyRestarts={"podRestartThreshold": 5} | args) == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["evicted", "init", "job"]),
        ({"minPodLifetimeSeconds": 0}, ["evicted", "fresh", "init", "job"]),
        ({"excludeOwnerKinds": ["Job"]}, ["evicted", "init"]),
        ({"reasons": ["Evicted"]}, ["evicted"]),
        ({"reasons": ["OOMKilled"], "exitCodes": [1]}, []),
        ({"exitCodes": [137]}, ["job"]),
        ({"exitCodes": [137], "includingInitContainers": True}, ["init", "job"]),
    ],
)
def test_failed_pods(args, expected):
    failed = {"phase": "Failed"}
    pods = [
        pod("evicted", "a", age=3600, status=failed | {"reason": "Evicted"}),
        pod("fresh", "a", age=3599, status=failed),
        pod("init", "a", status=failed | state("initContainerStatuses", terminated=OOM)),
        pod("job", "a", owner="Job", status=failed | state(terminated=OOM)),
        pod("running", "a"),
    ]
    assert removed(pods, RemoveFailedPods=args) == expected


def test_a_full_cluster_does_not_block_clean_up():
    objects = [
        ballast("a", 4000),
        ballast("b", 4000),
        pod("dead", "a", status={"phase": "Failed", "startTime": ago(9000)}),
    ]
    assert removed(objects, DefaultEvictor={"nodeFit": True}, RemoveFailedPods={}) == ["dead"]
