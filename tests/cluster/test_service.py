"""The long-running process: cycles, reloads, the metrics port, tracing and leader election."""

import http.client
import json
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from descheduler.options import Serving
from descheduler.service.http.server import MOST_CLIENTS, serve
from descheduler.supervisor import Supervisor
from descheduler.testing import policy
from tests.cluster.plane import free_port, make_certificate, wait_for
from tests.cluster.proxy import refusal
from tests.specs import taints

WEB = ["web-0", "web-1", "web-2"]
PERIODIC = "--descheduling-interval=300ms"


def fetch(port, path, method="GET", trust=None):
    with suppress(ConnectionRefusedError):
        connection = http.client.HTTPSConnection(
            "127.0.0.1", port, context=trust or ssl._create_unverified_context(), timeout=5
        )
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def cycles(run):
    return run.log.count("Number of evictions/requests")


def test_periodic_mode_survives_a_failed_cycle_and_a_broken_edit_and_takes_a_good_one(drain, proxy):
    proxy.inject("poddisruptionbudgets\\?limit", refusal(403), times=1)
    port = free_port()
    run = drain.start(policy(RemoveFailedPods={}), PERIODIC, f"--secure-port={port}", kubeconfig=proxy.kubeconfig)
    wait_for("a cycle after the failed one", lambda: "Cycle failed" in run.log and cycles(run))
    drain.policy_file.write_text("profiles: [")
    wait_for("the complaint", lambda: "the last good one stays" in run.log)
    so_far = cycles(run)
    wait_for("another cycle", lambda: cycles(run) > so_far)
    assert drain.evictions() == []
    drain.policy_file.write_text(json.dumps(taints({"maxNoOfPodsToEvictTotal": 2})))
    wait_for(
        "all three",
        lambda: re.search(
            r'^descheduler_outcomes_total\{kind="ReplicaSet",outcome="AsExpected".* 3.0',
            fetch(port, "/metrics")[1],
            re.M,
        ),
    )

    metrics = fetch(port, "/metrics")[1]
    labels = (
        f'{{namespace="{drain.namespace}",node="old",profile="default",'
        'result="success",strategy="RemovePodsViolatingNodeTaints"} 3.0'
    )
    for line in (
        f"descheduler_pods_evicted_total{labels}",
        f"descheduler_pods_evicted{labels}",
        'result="maximum number of evicted pods per a descheduling cycle reached"',
        'descheduler_loop_duration_seconds_bucket{le="500"}',
        "descheduler_descheduler_strategy_duration_seconds_count{",
        'descheduler_refusals_total{code="TotalLimit"',
        'descheduler_placements_total{actual_node="new1",expected_node="new1"',
        'descheduler_cycles_total{result="error"} 1.0',
        "descheduler_build_info{",
    ):
        assert line in metrics
    run.process.terminate()
    assert run.code == 0 and drain.evictions() == [(name, 201) for name in WEB]


def test_the_first_interval_cycle_is_at_once_and_a_schedule_waits_for_its_time(drain):
    port = free_port()
    scheduled = drain.start(taints(), "--schedule=0 0 29 2 *", "--dry-run", f"--secure-port={port}")
    at_intervals = drain.start(None, "--descheduling-interval=24h", "--dry-run")
    wait_for("one cycle", lambda: cycles(at_intervals) and fetch(port, "/healthz"))
    scheduled.process.terminate()
    assert (scheduled.code, cycles(scheduled)) == (0, 0)


def test_the_port_answers_only_reads_outlasts_idlers_and_reports_a_stuck_loop():
    port, supervisor = free_port(), Supervisor()
    with serve(Serving("127.0.0.1", port), supervisor, lambda: b"figures"), ExitStack() as idlers:
        for _ in range(2 * MOST_CLIENTS):
            idlers.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert [fetch(port, path) for path in ("/metrics", "/healthz", "/healthz/Descheduler")] == [
            (200, "figures"),
            (200, "ok"),
            (200, "ok"),
        ]
        assert [fetch(port, "/metrics", "DELETE")[0], fetch(port, "/other")[0]] == [405, 404]
        supervisor.fail("a thread has stalled")
        assert fetch(port, "/healthz")[0] == 500


def test_the_tls_flags(tmp_path):
    port, cert, key = (
        free_port(),
        str(make_certificate(tmp_path, "IP:127.0.0.1,DNS:metrics.test")),
        str(tmp_path / "key.pem"),
    )
    trust = ssl.create_default_context(cafile=cert)
    trust.maximum_version = ssl.TLSVersion.TLSv1_2

    def handshake(name, **more):
        with (
            serve(Serving("127.0.0.1", port, **more), Supervisor(), bytes),
            suppress(ssl.SSLError),
            trust.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname=name) as connection,
        ):
            return connection.cipher()[0]

    suite = ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"]
    assert (
        handshake("127.0.0.1", cert_file=cert, key_file=key, ciphers=suite, curves=["24"])
        == "ECDHE-RSA-AES128-GCM-SHA256"
    )
    assert not handshake("127.0.0.1", cert_file=cert, key_file=key, min_version="VersionTLS13")
    assert handshake("metrics.test", sni=[f"{cert},{key}"]) and not handshake("metrics.test")


def test_the_rate_limit_spaces_requests(drain, proxy):
    drain.run(
        taints(), "--dry-run", "--client-connection-qps=4", "--client-connection-burst=1", kubeconfig=proxy.kubeconfig
    )
    times = proxy.times_of("GET")
    assert times[-1] - times[1] > (len(times) - 2) / 4 * 0.8 > 0


def test_spans_reach_a_collector(drain):
    names = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            names.extend(
                span.name for each in request.resource_spans for scope in each.scope_spans for span in scope.spans
            )
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        drain.run(taints(), "--dry-run", f"--otel-collector-endpoint=127.0.0.1:{port}")
    finally:
        server.stop(0)
    assert sorted(names) == ["cycle", "plan", "read"]


def candidate(stage, rules, kubeconfig=None):
    timings = (
        "--leader-elect-lease-duration=3s",
        "--leader-elect-renew-deadline=2s",
        "--leader-elect-retry-period=300ms",
    )
    return stage.start(
        rules,
        PERIODIC,
        "--leader-elect",
        *timings,
        f"--leader-elect-resource-namespace={stage.namespace}",
        kubeconfig=kubeconfig,
    )


def lease(stage):
    return stage.plane.call("GET", f"/apis/coordination.k8s.io/v1/namespaces/{stage.namespace}/leases/descheduler")[
        "spec"
    ]


def test_one_leader_a_takeover_after_a_kill_and_no_double_eviction(drain):
    pair = [candidate(drain, taints()), candidate(drain, None)]
    leader = wait_for("the first eviction", lambda: next((run for run in pair if '"Evicted pod"' in run.log), None))
    standby = next(run for run in pair if run is not leader)
    leader.process.kill()
    assert "Started leading" not in standby.log and "Phase finished" not in standby.log
    wait_for("the takeover", lambda: "old" not in drain.placement("web"))
    assert lease(drain)["leaseTransitions"] == 1 and lease(drain)["holderIdentity"] in standby.log
    standby.process.terminate()
    assert standby.code == 0 and not lease(drain).get("holderIdentity")
    assert sorted(drain.evictions()) == [(name, 201) for name in WEB]


def test_no_eviction_is_sent_once_the_lease_is_lost(drain, proxy):
    def outlast_the_lease(exchange):
        proxy.inject("leases", refusal(500))
        wait_for("the loss of the lease", lambda: "Leader lost" in run.log)
        exchange.forward()

    proxy.inject("POST .*/web-0/eviction", outlast_the_lease, times=1)
    run = candidate(drain, taints(), proxy.kubeconfig)
    assert run.code == 0 and "Leader lost" in run.log
    assert drain.evictions() == [("web-0", 201)] and run.held == {"web-1": "Deferred", "web-2": "Deferred"}
