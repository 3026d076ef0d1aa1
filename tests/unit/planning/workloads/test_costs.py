"""Downtime, lost work, last endpoints, deletion costs and quotas: what a move costs, and when that is too much."""

import pytest

from descheduler.errors import InputError
from descheduler.model.pod import DELETION_COST
from descheduler.report.wording import headline, marks
from descheduler.testing import deployment, node, plan, pod, policy, replicas
from tests.specs import LOW, ballast, held, moves, taints, thing, too_old, why
from tests.unit.policy.test_shipped_policies import shipped

NODES = [node("old", taints=["old"]), node("new")]
BUSY = [node("a"), node("b"), ballast("a", 2000)]
HARD_RULES = {"pacing": {"allowDowntime": "HardRules"}}
SURGE = {"pacing": {"surge": "WhenNeeded"}}


def job(on):
    return [pod("etl", on, owner="Job", restartPolicy="Never"), thing("Job", "etl", spec={"backoffLimit": 6})]


def service(name, **selector):
    return thing("Service", name, spec={"selector": selector})


def quota(hard, used=None):
    return thing("ResourceQuota", "tight", spec={"hard": hard}, status={"hard": hard, "used": used or {}})


def test_hard_rules_allows_downtime_for_a_taint_and_a_removal_but_not_for_balance():
    assert held(plan(policy(HARD_RULES, LowNodeUtilization=LOW), [*BUSY, pod("db", "a")]))["db"] == "Downtime"
    for rules in (taints(HARD_RULES), too_old(HARD_RULES)):
        assert [(row.pod, row.downtime) for row in plan(rules, [*NODES, pod("db", "old")]).evictions] == [("db", True)]


def test_another_word_for_allow_downtime_is_refused():
    with pytest.raises(InputError, match="expected true, false or HardRules"):
        plan(taints({"pacing": {"allowDowntime": "Hard"}}), NODES)


@pytest.mark.parametrize("name", ["default", "balance-after-scale-up"])
def test_the_shipped_policies_stop_no_job_for_balance(name):
    assert held(plan(shipped(name), [*BUSY, *job("a")]))["etl"] == "LostWork"


def test_a_job_that_does_move_is_marked():
    unchanged_policy = plan(policy(LowNodeUtilization=LOW), [*BUSY, *job("a")])
    for report in (unchanged_policy, plan(shipped("default"), [*NODES, *job("old")])):
        assert [(row.pod, marks(row)) for row in report.evictions] == [("etl", ["LOST-WORK"])]
        assert "1 with lost work" in headline(report)


def test_the_last_endpoint_of_a_service_is_downtime_and_a_surge_does_not_help():
    objects = [*NODES, *deployment("db", ["old", "new"]), service("writes", role="primary")]
    objects[4]["metadata"]["labels"]["role"] = "primary"
    (row,) = plan(taints(SURGE), objects).evictions
    assert (row.pod, row.downtime) == ("db-0", True) and "would not select its replacement" in row.no_surge
    forbidden = plan(too_old({"pacing": {"allowDowntime": False}}), objects)
    assert why(forbidden, "db-0") == "the Service writes would be left with no ready endpoint"


def test_no_wave_takes_the_last_two_endpoints():
    front = [pod(f"{app}-front", "old", app=app, labels={"tier": "front"}) for app in ("blue", "green")]
    objects = [*NODES, *front, *replicas("blue", ["new"]), *replicas("green", ["new"]), service("web", tier="front")]
    rows = plan(taints(), objects).evictions
    assert [(row.pod, row.wave, row.downtime) for row in rows] == [("blue-front", 1, False), ("green-front", 2, False)]


@pytest.mark.parametrize(
    "strategy",
    [{"LowNodeUtilization": LOW}, {"RemoveDuplicates": {}}, {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}],
)
@pytest.mark.parametrize("costs", [("5", "-5", "0"), ("5", "junk", "1"), ("1", "99999999999", "1")])
def test_the_lowest_deletion_cost_goes_first(strategy, costs):
    pods = [pod(f"web-{i}", "a", 800, app="web", annotations={DELETION_COST: cost}) for i, cost in enumerate(costs)]
    assert next(iter(moves(plan(policy(**strategy), [node("a"), node("b"), *pods])))) == "web-1"


@pytest.mark.parametrize(
    ("spec", "moved"),
    [
        ({"initContainers": [{"name": "setup"}]}, False),
        ({"initContainers": [{"name": "setup", "resources": {"requests": {"cpu": "0"}}}]}, True),
        ({"initContainers": [{"name": "setup"}], "resources": {"limits": {"memory": "4Gi"}}}, True),
        ({"containers": [{"name": "main", "resources": {"requests": {"cpu": "0"}}}]}, True),
    ],
)
def test_each_container_must_state_what_a_quota_limits(spec, moved):
    report = plan(taints(), [*NODES, pod("web", "old", **spec), quota({"requests.cpu": "10"})])
    assert held(report) == ({} if moved else {"web": "ReplacementRefused"})


@pytest.mark.parametrize(
    ("key", "full"),
    [
        ("persistentvolumeclaims", "1"),
        ("requests.storage", "1Gi"),
        ("fast.storageclass.storage.k8s.io/requests.storage", "1Gi"),
    ],
)
def test_a_full_quota_on_claims_leaves_no_room_for_a_surge(key, full):
    template = {"spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}}}
    web = deployment("web", ["old"], volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}])
    objects = [*NODES, *web, thing("StorageClass", "fast", provisioner="disk"), quota({key: full}, {key: full})]
    (row,) = plan(taints(SURGE), objects).evictions
    assert not row.surge and f"more {key}" in row.no_surge


@pytest.mark.parametrize("key", ["gpu.deviceclass.resource.k8s.io/devices", "count/resourceclaims.resource.k8s.io"])
def test_a_full_quota_on_devices_leaves_no_room_for_a_surge(key):
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "own"}]}
    web = deployment("web", ["old"], resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}], status=status)
    claim = thing("ResourceClaim", "own", spec={"devices": {"requests": [{"exactly": {"deviceClassName": "gpu"}}]}})
    rules = taints(SURGE | {"placement": {"check": "Disabled"}})
    (row,) = plan(rules, [*NODES, *web, claim, quota({key: "1"}, {key: "1"})]).evictions
    assert not row.surge and f"no room for 1 more {key}" in row.no_surge
