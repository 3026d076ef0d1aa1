"""Each filter, seen through the plan: a pod must leave the tainted node `old`, and only some nodes will do."""

import pytest

from descheduler.testing import node, plan, pod, replicas
from tests.specs import (
    HOST,
    ZONE,
    apart,
    ballast,
    beside,
    held,
    mounts,
    moves,
    needs,
    spread,
    taints,
    thing,
    volume,
    why,
)

OLD = node("old", taints=["old"])


def container(cpu, **more):
    return {"name": f"c{cpu}", "resources": {"requests": {"cpu": f"{cpu}m"}}, **more}


def port(**more):
    return [container(100, ports=[{"containerPort": 80, "hostPort": 80, **more}])]


@pytest.mark.parametrize(
    ("spec", "needed"),
    [
        ({"initContainers": [container(1000)]}, 1000),
        ({"initContainers": [container(300, restartPolicy="Always"), container(1000)]}, 1300),
        ({"initContainers": [container(1000), container(300, restartPolicy="Always")]}, 1000),
        ({"overhead": {"cpu": "250m"}}, 750),
        ({"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "100m"}}, 2100),
    ],
)
def test_the_effective_request_must_fit_exactly(spec, needed):
    room = {"memory": "8Gi"}
    nodes = [OLD, node("tight", needed, allocatable=room), node("short", needed - 1, allocatable=room)]
    assert moves(plan(taints(), [*nodes, pod("web", "old", 500, **spec)])) == {"web": "tight"}


def test_a_resized_neighbour_holds_the_most_that_it_was_granted():
    status = {"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "3800m"}}]}
    report = plan(taints(), [OLD, node("b"), ballast("b", 100, status=status), pod("web", "old")])
    assert "insufficient cpu" in why(report, "web")


def test_the_replacement_is_as_large_as_its_template():
    owner = thing("ReplicaSet", "web", spec={"replicas": 1, "template": {"spec": {"containers": [container(3000)]}}})
    assert held(plan(taints(), [OLD, node("b"), ballast("b", 2000), pod("web", "old", 100), owner])) == {"web": "NoFit"}


def test_a_template_that_names_its_node_cannot_move():
    owner = thing("ReplicaSet", "web", spec={"replicas": 1, "template": {"spec": {"nodeName": "old"}}})
    assert "template" in why(plan(taints(), [OLD, node("b"), pod("web", "old"), owner]), "web")


def test_a_terminating_pod_keeps_its_room_and_a_finished_one_does_not():
    leaving = ballast("b", 4000)
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    done = ballast("c", 4000, status={"phase": "Succeeded"})
    assert moves(plan(taints(), [OLD, node("b"), node("c"), leaving, done, pod("web", "old")])) == {"web": "c"}


def test_room_is_promised_once():
    report = plan(taints(), [OLD, node("b"), ballast("b", 3400), pod("first", "old"), pod("second", "old")])
    assert (moves(report), held(report)) == ({"first": "b"}, {"second": "NoFit"})


def test_a_pending_pod_takes_the_room_first():
    assert held(plan(taints(), [OLD, node("b"), pod("waiting", None, 3800), pod("web", "old")])) == {"web": "NoFit"}


@pytest.mark.parametrize(("priority", "expected"), [(0, {}), (10, {"web": "b"})])
def test_a_nominated_pod_keeps_room_from_all_but_its_betters(priority, expected):
    nominated = pod("waiting", None, 3800, status={"nominatedNodeName": "b"})
    assert moves(plan(taints(), [OLD, node("b"), nominated, pod("web", "old", priority=priority)])) == expected


def test_a_pod_nominated_for_one_node_does_not_close_another():
    rival = pod("rival", None, 3800, status={"nominatedNodeName": "b"})
    other = pod("other", None, status={"nominatedNodeName": "c"})
    cluster = [OLD, node("b"), node("c"), rival, other, pod("web", "old", affinity=apart("rival", ZONE))]
    assert moves(plan(taints(), cluster)) == {"web": "c"}


def test_cordons_taints_and_selectors():
    ssd = {"disk": "ssd"}
    nodes = [OLD, node("cordoned", labels=ssd, cordoned=True), node("tainted", labels=ssd, taints=["gpu"]), node("hdd")]
    assert held(plan(taints(), [*nodes, pod("web", "old", nodeSelector=ssd)])) == {"web": "NoFit"}
    lenient = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    assert moves(plan(taints(), [*nodes, pod("web", "old", affinity=needs("disk", "ssd"), tolerations=lenient)])) == {
        "web": "cordoned"
    }


@pytest.mark.parametrize(
    ("ours", "theirs", "clash"),
    [
        ({}, {}, True),
        ({"hostIP": "10.0.0.1"}, {}, True),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, False),
        ({"protocol": "UDP"}, {}, False),
    ],
)
def test_host_ports(ours, theirs, clash):
    pods = [pod("web", "old", containers=port(**ours)), ballast("b", 0, containers=port(**theirs))]
    assert moves(plan(taints(), [OLD, node("b"), *pods])) == ({} if clash else {"web": "b"})


def test_anti_affinity_holds_in_both_directions_and_across_a_zone():
    nodes = [OLD, node("b1", zone="b"), node("b2", zone="b"), node("c", 1000, zone="c")]
    ours = [pod("web", "old", affinity=apart("db", ZONE)), pod("db", "b1")]
    theirs = [pod("web", "old"), pod("db", "b1", namespace="other", affinity=apart("web", ZONE, namespaceSelector={}))]
    assert moves(plan(taints(), nodes + ours)) == moves(plan(taints(), nodes + theirs)) == {"web": "c"}


def test_pod_affinity_follows_the_partner():
    assert moves(
        plan(taints(), [OLD, node("b"), node("c"), pod("db", "c", 2000), pod("web", "old", affinity=beside("db"))])
    ) == {"web": "c"}


def test_a_replacement_blocked_by_its_predecessor_waits_for_it_unless_it_would_preempt():
    web = {"affinity": apart("web", ZONE)}
    assert moves(plan(taints(), [OLD, node("b"), pod("web", "old", **web)])) == {"web": "b"}
    assert held(plan(taints(), [OLD, node("b"), ballast("b", 100), pod("web", "old", priority=5, **web)])) == {
        "web": "WouldPreempt"
    }


def test_a_tainted_empty_domain_holds_the_spread_minimum_at_zero():
    def outcome(**more):
        return moves(
            plan(
                taints(),
                [
                    OLD,
                    node("b"),
                    *replicas("web", ["old", "b"], topologySpreadConstraints=[spread("web", HOST, **more)]),
                ],
            )
        )

    assert (outcome(), outcome(nodeTaintsPolicy="Honor")) == ({}, {"web-0": "b"})


@pytest.mark.parametrize("placed", [{"zone": "a"}, {"labels": {"failure-domain.beta.kubernetes.io/zone": "a__z"}}])
def test_a_volume_keeps_its_pod_in_its_zone(placed):
    objects = [
        OLD,
        node("near", 1000),
        node("far", zone="b"),
        *volume("data", **placed),
        pod("db", "old", volumes=mounts("data")),
    ]
    assert moves(plan(taints(), objects)) == {"db": "near"}


def test_a_read_write_once_pod_claim_is_free_only_without_its_predecessor():
    objects = [OLD, node("b"), *volume("data", mode="ReadWriteOncePod"), pod("db", "old", volumes=mounts("data"))]
    assert moves(plan(taints(), objects)) == {"db": "b"}
    assert "ReadWriteOncePod" in why(plan(taints(), [*objects, ballast("b", 0, volumes=mounts("data"))]), "db")


def test_pods_that_share_a_read_write_once_claim_are_not_parted():
    report = plan(taints(), [OLD, node("b"), *volume("data"), *replicas("web", ["old"] * 2, volumes=mounts("data"))])
    assert held(report) == {"web-0": "NoFit", "web-1": "NoFit"}


def test_attach_limits_count_attachments_without_a_pod():
    limits = [
        thing("CSINode", name, spec={"drivers": [{"name": "disk", "allocatable": {"count": 1}}]}) for name in "bc"
    ]
    stray = thing("VolumeAttachment", "x", spec={"nodeName": "b", "source": {"persistentVolumeName": "other"}})
    pods = [pod(name, "old", volumes=mounts(name)) for name in ("db1", "db2")]
    report = plan(
        taints(), [OLD, node("b"), node("c"), *limits, stray, *volume("other"), *volume("db1"), *volume("db2"), *pods]
    )
    assert moves(report) == {"db1": "c"}
    assert "attach limit" in why(report, "db2")


def test_an_ephemeral_volume_follows_its_storage_class():
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["c"]}]}]
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "fast"}}}}]
    fast = thing("StorageClass", "fast", provisioner="disk", allowedTopologies=allowed)
    assert moves(
        plan(taints(), [OLD, node("b"), node("c", 1000, zone="c"), fast, pod("web", "old", volumes=scratch)])
    ) == {"web": "c"}


@pytest.mark.parametrize("spec", [{"resourceClaims": [{"name": "gpu"}]}, {"volumes": mounts("data")}])
def test_a_pod_that_cannot_be_judged_stays_unless_allowed(spec):
    objects = [OLD, node("b"), volume("data")[0], pod("web", "old", **spec)]
    assert held(plan(taints(), objects)) == {"web": "PlacementUnknown"}
    assert moves(plan(taints({"placement": {"allowUnknown": True}}), objects)) == {"web": "b"}
