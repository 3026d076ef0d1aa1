"""Which pods surge, and why the others cannot."""

import pytest

from descheduler.testing import budget, deployment, node, plan, policy, replicas
from tests.specs import (
    ZONE,
    apart,
    ballast,
    held,
    mounts,
    spread,
    taints,
    thing,
    volume,
    waves,
    why,
)
from tests.unit.planning.manners import changed, manners, quota

NODES = [node("old", taints=["old"]), node("new")]
SURGE = {"pacing": {"surge": "WhenNeeded"}}
HASH = "pod-template-hash"


def floor(app, at_least, healthy):
    made = budget(app, healthy - at_least, healthy)
    return made | {"spec": {"selector": made["spec"]["selector"], "minAvailable": at_least}}


def test_when_needed_surges_for_downtime_and_for_a_budgets_floor_and_always_wherever_it_can():
    pods = [*deployment("only", ["old"]), *deployment("spare", ["old", "new"]), *deployment("held", ["old"] * 2)]
    objects = [node("old", taints=["old"]), node("new", 8000), *pods, floor("held", 2, 2)]
    report = plan(taints(SURGE), objects)
    assert manners(report) == {"only-0": "surge", "spare-0": "spare", "held-0": "surge", "held-1": "surge"}
    assert waves(report)["held-1"] == 2
    assert set(manners(plan(taints({"pacing": {"surge": "Always"}}), objects)).values()) == {"surge"}
    assert manners(plan(taints(), objects)) == {"only-0": "downtime", "spare-0": "spare"}


WEB = deployment("web", ["old"])
BY_HASH = {"app": "web", HASH: "1"}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        (changed(WEB, "Deployment", strategy={"type": "Recreate"}), "Recreate"),
        (changed(WEB, "Deployment", strategy={"rollingUpdate": {"maxSurge": "0%"}}), "maxSurge is 0"),
        (changed(WEB, "Deployment", paused=True), "paused"),
        ([WEB[0] | {"status": {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 1}}, *WEB[1:]], "rollout"),
        (WEB[1:], "could not be read"),
        (replicas("web", ["old"], owner="StatefulSet"), "is a StatefulSet"),
        ([*deployment("web", ["old"], volumes=mounts("data")), *volume("data")], "claim data"),
        ([*WEB, quota({"pods": "1"}, {"pods": "1"})], "ResourceQuota tight has no room"),
        (deployment("web", ["old"], affinity=apart("web", ZONE)), "beside the old pod"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pod_that_cannot_surge_says_why_and_is_judged_as_downtime(objects, cause):
    (row,) = plan(taints(SURGE), [*NODES, *objects]).evictions
    assert (row.surge, row.downtime) == (False, True) and cause in row.no_surge
    careful = plan(taints({"pacing": {"surge": "WhenNeeded", "allowDowntime": False}}), [*NODES, *objects])
    assert held(careful) == {"web-0": "Downtime"} and cause in why(careful, "web-0")


@pytest.mark.parametrize(
    "other",
    [
        thing("Service", "front", spec={"selector": BY_HASH}),
        changed([budget("web", 1, 1)], "PodDisruptionBudget", selector={"matchLabels": BY_HASH})[0],
        thing("ReplicationController", "rc", spec={"selector": {"app": "web"}, "replicas": 1}),
    ],
    ids=lambda other: other["kind"],
)
def test_no_selector_keeps_a_pod_from_surging(other):
    assert manners(plan(taints(SURGE), [*NODES, *WEB, other])) == {"web-0": "surge"}


def test_a_budget_that_means_never_is_not_surged_past():
    report = plan(taints(SURGE), [*NODES, *WEB, budget("web", 0, 1)])
    assert held(report) == {"web-0": "DisruptionBudget"} and "maxUnavailable: 0" in why(report, "web-0")


def test_a_volume_that_many_may_only_read_does_not_stop_a_surge():
    objects = [*deployment("web", ["old"], volumes=mounts("data")), *volume("data", mode="ReadOnlyMany")]
    assert manners(plan(taints(SURGE), [*NODES, *objects])) == {"web-0": "surge"}


ZONES = [node("old", zone="a", taints=["old"]), *(node(f"{zone}0", zone=zone) for zone in "abc")]


@pytest.mark.parametrize("keys", [{}, {"matchLabelKeys": [HASH]}], ids=["all revisions", "its own revision"])
@pytest.mark.parametrize(("direct", "surges"), [(False, False), (True, True)], ids=["by the forecast", "directed"])
def test_a_hard_spread_holds_once_the_old_pod_has_gone(keys, direct, surges):
    """Beside the old pod, the scheduler would take any zone, and it prefers the emptiest node."""
    web = deployment("web", ["old", "b0", "c0"], topologySpreadConstraints=[spread("web", **keys)])
    rules = taints({"pacing": {"surge": "Always"}, "placement": {"direct": direct}})
    (row,) = plan(rules, [*ZONES, *web, ballast("a0", 3000)]).evictions
    assert (list(row.expected_nodes), row.surge) == (["a0"], surges)


def test_a_removal_does_not_surge_past_a_hard_spread():
    web = deployment("web", ["a0", "b0", "c0"], topologySpreadConstraints=[spread("web", matchLabelKeys=[HASH])])
    rules = policy(
        {"pacing": {"surge": "Always"}, "maxNoOfPodsToEvictTotal": 1}, PodLifeTime={"maxPodLifeTimeSeconds": 1}
    )
    (row,) = plan(rules, [*ZONES, *web]).evictions
    assert not row.surge and "topology spread" in row.no_surge
