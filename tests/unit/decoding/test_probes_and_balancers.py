"""Probes, hooks, readiness gates and load balancers are read alike from every source."""

import io
import json
from pathlib import Path

import pytest

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.decoding.documents import dump
from descheduler.decoding.saved import SnapshotWriter, read_snapshot
from descheduler.testing import pod, replicas
from tests.specs import IP_TARGETS, PRE_STOP, PROBE, READINESS_GATES, service_for
from tests.unit.decoding.messages import field, from_protobuf
from tests.unit.objects import snapshot_of

OLD_SNAPSHOT = "tests/data/snapshot-v1-20b40a6.json"
AWS_TYPE, NLB_TARGETS = IP_TARGETS
NEG, NEG_STATUS = "cloud.google.com/neg", "cloud.google.com/neg-status"
APP, PROXY, NATIVE = {"name": "app"}, {"name": "istio-proxy", **PROBE}, {"restartPolicy": "Always"}


def saved(*objects):
    writer, out = SnapshotWriter(), io.BytesIO()
    for item in objects:
        writer.add(item["kind"], writer.convert(item["kind"], item))
    writer.write(out)
    return out.getvalue().decode()


def as_list(*objects):
    return {"kind": "List", "items": list(objects)}


@pytest.fixture(params=["json", "yaml", "snapshot"])
def read(request, tmp_path):
    def through_a_file(*objects):
        write = {"json": json.dumps, "yaml": dump, "snapshot": lambda listed: saved(*listed["items"])}[request.param]
        (tmp_path / "file").write_text(write(as_list(*objects)))
        return read_snapshot(str(tmp_path / "file"))

    return through_a_file


def facts(found):
    names = ("readiness_probe", "startup_probe", "readiness_gate")
    assert found.shape.has_readiness_probe is not None
    flags = {name: getattr(found.shape, f"has_{name}") for name in names}
    flags |= {"pre_stop": found.shape.pre_stop_seconds == 5, "aws": found.shape.is_aws_target}
    return {name for name, is_set in flags.items() if is_set}.union(found.shape.volumes.data_dirs)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, set()),
        ({"container": PROBE}, {"readiness_probe"}),
        ({"container": {"startupProbe": {"tcpSocket": {"port": 80}}}}, {"startup_probe"}),
        ({"container": {"livenessProbe": {"tcpSocket": {"port": 80}}, "readinessProbe": None}}, set()),
        ({"container": PRE_STOP}, {"pre_stop"}),
        ({"container": {"lifecycle": {"postStart": {"sleep": {"seconds": 1}}}}}, set()),
        ({"initContainers": [{"name": "log", **NATIVE, **PRE_STOP}]}, set()),
        ({"readinessGates": READINESS_GATES}, {"readiness_gate", "aws"}),
        ({"container": PRE_STOP, "terminationGracePeriodSeconds": 1}, set()),
        ({"volumes": [{"name": "data", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]}, {"data"}),
        ({"readinessGates": []}, set()),
        ({"containers": [APP, {"name": "queue-proxy", **PROBE}]}, {"readiness_probe"}),
        ({"initContainers": [{"name": "health", **NATIVE, **PROBE}]}, {"readiness_probe"}),
        ({"containers": [APP, PROXY]}, set()),
        ({"initContainers": [PROXY | NATIVE]}, set()),
        ({"containers": [PROXY]}, {"readiness_probe"}),  # a gateway
    ],
)
def test_what_a_pod_has(read, spec, expected):
    first, second = read(*replicas("web", "ab", **spec)).pods
    assert facts(first) == expected and first.shape is second.shape


def test_protobuf_gives_the_same():
    def made(name, *container, gates=b""):
        return field(1, field(1, name)) + field(2, field(2, field(1, "app"), *container), gates)

    probe = field(1, field(2, field(1, "/ready")))
    pods = from_protobuf(
        SnapshotBuilder(),
        made("a", field(10, probe), field(12, field(1, probe))),  # a liveness probe and a postStart hook
        made("b", field(11, probe)),
        made("c", field(11, probe)),
        made("d", field(22, probe)),
        made("e", field(12, field(2, probe)), gates=field(28, field(1, "example.test/gate"))),
    )
    probed = {"readiness_probe"}
    assert list(map(facts, pods)) == [set(), probed, probed, {"startup_probe"}, {"readiness_gate"}]
    assert pods[1].shape is pods[2].shape


def test_a_snapshot_keeps_no_command_of_a_probe_or_a_hook():
    command = {"exec": {"command": ["login", "secret"]}}
    assert "secret" not in saved(
        pod("web", "a", container={"readinessProbe": command, "lifecycle": {"preStop": command}})
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("one_file", [True, False])
def test_only_the_pods_of_an_earlier_releases_snapshot_have_unknown_probes(tmp_path, order, one_file):
    texts = [Path(OLD_SNAPSHOT).read_text(), json.dumps(as_list(pod("dumped", "a")))][::order]
    for number, text in enumerate(["\n".join(texts)] if one_file else texts):
        (tmp_path / f"{number}.json").write_text(text)
    probes = {each.name: each.shape.has_readiness_probe for each in read_snapshot(str(tmp_path)).pods}
    assert probes.pop("dumped") is False and list(probes.values()) == [None] * 5


def test_replicas_with_unknown_probes_share_their_shape(tmp_path):
    (tmp_path / "old.json").write_text(saved(*replicas("web", "ab")).replace(',"keepsProbes":true', ""))
    first, second = read_snapshot(str(tmp_path)).pods
    assert first.shape is second.shape and first.shape.has_readiness_probe is None


def test_what_a_service_has(read):
    services = (
        service_for("db", publishNotReadyAddresses=True),
        service_for("shop", annotations={NEG_STATUS: '{"network_endpoint_groups":{"80":"k8s1-shop"},"zones":["a"]}'}),
        service_for("web", annotations={NLB_TARGETS: "ip"}, loadBalancerClass="service.k8s.aws/nlb"),
    )
    found = [(each.publishes_not_ready, each.cloud_balancer) for each in read(*services).services["default"]]
    assert found == [(True, ""), (False, "GKE"), (False, "AWS")]


@pytest.mark.parametrize(
    ("annotations", "balancer_class", "cloud"),
    [
        (None, None, ""),
        ({"metallb.io/address-pool": "lan"}, "metallb.io/metallb", ""),
        (IP_TARGETS, None, "AWS"),
        ({AWS_TYPE: "nlb-ip"}, None, "AWS"),
        ({"alb.ingress.kubernetes.io/target-type": "ip"}, None, "AWS"),
        ({AWS_TYPE: "external", NLB_TARGETS: "instance"}, None, ""),
        ({AWS_TYPE: "nlb", NLB_TARGETS: "ip"}, None, ""),
        (None, "service.k8s.aws/nlb", ""),
        (None, "eks.amazonaws.com/nlb", "AWS"),
        ({NLB_TARGETS: "instance"}, "eks.amazonaws.com/nlb", ""),
        ({NEG: '{"ingress":true}'}, None, ""),
        ({NEG_STATUS: '{"network_endpoint_groups":{"0":"k8s2-nodes"}}'}, None, ""),
        ({NEG_STATUS: "[not json"}, None, ""),
    ],
)
def test_only_a_balancer_that_sends_to_pods_counts(annotations, balancer_class, cloud):
    service = service_for("web", annotations=annotations, type="LoadBalancer", loadBalancerClass=balancer_class)
    assert snapshot_of(service).services["default"][0].cloud_balancer == cloud
