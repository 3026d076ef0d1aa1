"""Which pods' traffic is stopped, by their hooks, their load balancers and the cluster's network."""

import io
from pathlib import Path

import pytest

from descheduler.analysis.advise.advice import advise
from descheduler.cli.proposal import propose
from descheduler.report.advice import write_advice
from descheduler.report.terminal import Terminal
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, deployment, node, plan, pod
from tests.specs import GENTLE, IP_TARGETS, READINESS_GATES, service_for, taints
from tests.unit.objects import snapshot_of
from tests.unit.rig import Rig

NEG = {"cloud.google.com/neg-status": '{"network_endpoint_groups": {"80": "k8s1-web"}}'}


def sleeps(seconds):
    return {"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}


def runs(*command):
    return {"lifecycle": {"preStop": {"exec": {"command": command}}}}


def planned(*others, services=None, top=None, **spec):
    objects = [node("a", taints=["old"]), node("b"), node("c"), *deployment("web", "ab", **spec), *others]
    report = plan(taints(GENTLE | (top or {})), objects + (services or [service_for("web")]))
    (row,) = report.evictions
    return row.stops_traffic, report.warnings


def containers(*hooks):
    return [{"name": f"c{number}", "image": "web:1", **hook} for number, hook in enumerate(hooks)]


@pytest.mark.parametrize(
    ("spec", "stops"),
    [
        ({"containers": containers(sleeps(3))}, False),
        ({"containers": containers(sleeps(5), sleeps(9))}, False),
        ({"containers": containers(sleeps(5)), "initContainers": [{"name": "s", "restartPolicy": "Always"}]}, False),
        ({"containers": containers(sleeps(2))}, True),
        ({"containers": containers({}, sleeps(5))}, True),
        ({"containers": containers(sleeps(5), {})}, True),
        ({"containers": containers(runs("nginx", "-s", "quit"))}, True),
        ({"containers": containers(runs("sleep", "30"))}, True),
        ({"containers": containers({"lifecycle": {"preStop": {"httpGet": {"port": 80}}}})}, True),
        ({"containers": containers(sleeps(5)), "terminationGracePeriodSeconds": 1}, True),
        ({"containers": containers(sleeps(5)), "top": {"gracePeriodSeconds": 2}}, True),
        ({"containers": containers(sleeps(5)), "top": {"gracePeriodSeconds": 3}}, False),
    ],
)
def test_only_a_sleep_of_the_whole_grace_in_every_container_stands_in_for_it(spec, stops):
    assert planned(**spec) == (stops, [])


def cilium(image, name="cilium", **more):
    agent = {"name": "cilium-agent", "image": image}
    return pod(name, "b", 0, app="cilium", owner="DaemonSet", namespace="kube-system", container=agent, **more)


@pytest.mark.parametrize(
    ("agents", "stops"),
    [
        ([cilium("example.test/cilium/cilium:v1.17.9@sha256:ab12")], False),
        ([cilium("example.test:5000/mirrored-cilium-cilium:v1.18.4")], False),
        ([cilium("example.test/network:v1.16.8-gke.3", labels={"k8s-app": "cilium"})], False),
        ([cilium("example.test/cilium/cilium@sha256:ab12", labels={"k8s-app": "cilium"})], False),
        ([cilium("example.test/cilium:v1.17")], False),
        ([cilium("example.test/tools/cilium:latest")], True),
        ([cilium("example.test/cilium:v1.19.1"), cilium("example.test/cilium:v1.17.2", "cilium-old")], False),
        ([cilium("example.test/cilium/cilium:v1.18.5")], True),
        ([cilium("example.test/cilium/cilium:1.18.10-ck0@sha256:ab12")], True),
        ([cilium("example.test/cilium/cilium:v1.19.0")], True),
        ([cilium("example.test/cilium/cilium-envoy:v1.12.0", labels={"k8s-app": "cilium-envoy"})], True),
        ([cilium("example.test/cilium/tetragon:v1.2.0")], True),
    ],
)
def test_it_is_not_stopped_under_a_cilium_that_may_reset_open_connections(agents, stops):
    stopped, warnings = planned(*agents)
    assert stopped == stops
    assert ["Cilium" in warning and "default/Deployment/web" in warning for warning in warnings] == [True] * (not stops)


@pytest.mark.parametrize(
    ("services", "spec", "stops"),
    [
        ([service_for("web", annotations=IP_TARGETS)], {}, False),
        ([service_for("web", annotations=NEG)], {}, False),
        ([service_for("web")], {"readinessGates": READINESS_GATES}, False),
        ([service_for("web", annotations=IP_TARGETS), service_for("web", name="internal")], {}, True),
        ([service_for("web"), service_for("web", name="internal")], {"readinessGates": READINESS_GATES}, True),
    ],
)
def test_it_is_not_promised_for_a_load_balancer_that_sends_straight_to_pods(services, spec, stops):
    stopped, (warning,) = planned(services=services, **spec)
    assert stopped == stops and "load balancer" in warning and "preStop" in warning


def test_a_pod_that_waits_by_itself_needs_no_warning():
    balanced = [service_for("web", annotations=IP_TARGETS)]
    assert planned(cilium("cilium:v1.16.0"), services=balanced, container=sleeps(20)) == (False, [])


def test_another_readiness_gate_says_nothing_of_a_load_balancer():
    assert planned(readinessGates=[{"conditionType": "example.test/warm"}]) == (True, [])


def test_advise_points_to_the_recipe_where_a_service_has_pods_and_names_what_no_stop_saves():
    def notes(*more):
        advice = advise(snapshot_of(node("a"), node("b"), *deployment("web", "ab"), *more), propose, Schedulers(), NOW)
        write_advice(advice, Terminal(out := io.StringIO()))
        assert all(note in " ".join(out.getvalue().split()) for note in advice.notes)
        return advice.notes

    assert notes() == []
    (recipe,) = notes(service_for("web"))
    assert "docs/traffic.md#shutting-down-tidily" in recipe
    assert "\n## Shutting down tidily\n" in Path("docs/traffic.md").read_text()
    assert "Cilium 1.17.0" in notes(service_for("web"), cilium("cilium:v1.17.0"))[1]


@pytest.mark.parametrize("surge", ["Never", "Always"])
def test_a_live_move_under_an_old_cilium_leaves_the_pod_ready(surge):
    def stopped(version):
        nodes = [node("a", taints=["old"]), node("b"), node("c")]
        rig = Rig([*nodes, *deployment("web", "ab"), service_for("web"), cilium(f"cilium:{version}")])
        record = rig.run(taints({"pacing": GENTLE["pacing"] | {"surge": surge}}))
        return [result.stopped_traffic for result in record.evictions]

    assert (stopped("v1.17.0"), stopped("v1.19.0")) == ([False], [True])
