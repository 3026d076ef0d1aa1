"""LowNodeUtilization on real load: a real Prometheus, and a stand-in for the metrics API."""

import base64
import json
import urllib.request
from contextlib import suppress

import pytest

from descheduler.testing import policy
from tests.cluster.plane import free_port, wait_for
from tests.cluster.proxy import answer
from tests.specs import LOW

QUERY = "node_busy"
BY_QUERY = {
    "thresholds": {"MetricResource": 30},
    "targetThresholds": {"MetricResource": 70},
    "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": QUERY}},
}


@pytest.fixture
def busy(stage):
    stage.nodes("hot", "cold", "silent")
    stage.app("base", ["silent"], 3000, kind=None)
    for name in ("quiet", "noisy"):
        stage.app(name, ["hot"], 300)
    return stage


def test_the_metrics_api(busy, proxy):
    rules = policy(LowNodeUtilization=LOW | {"metricsUtilization": {"source": "KubernetesMetrics"}})
    assert "needs usage from the metrics API" in busy.run(rules, code=1).log  # it is not installed

    nodes = [
        {"metadata": {"name": name}, "window": "20s", "usage": {"cpu": cpu, "memory": "1Ki"}}
        for name, cpu in (("hot", "2900000000n"), ("cold", "10m"))
    ]
    pods = [
        {"metadata": {"name": name, "namespace": busy.namespace}, "containers": [{"usage": {"cpu": cpu}}]}
        for name, cpu in (("quiet-0", "2m"), ("noisy-0", "1500m"))
    ]
    for plural, kind, items in (("nodes", "NodeMetricsList", nodes), ("pods", "PodMetricsList", pods)):
        proxy.inject(f"metrics.k8s.io/v1beta1/{plural}", answer(200, {"kind": kind, "metadata": {}, "items": items}))
    run = busy.run(rules, kubeconfig=proxy.kubeconfig)
    assert (run.evicted, busy.placement("noisy")) == (["noisy-0"], ["cold"])
    assert "by usage from the metrics API" in run.report["notes"][0] and "silent" in run.report["warnings"][0]


@pytest.fixture
def prometheus(busy, tool):
    tool("prometheus")
    rules = [
        {"record": QUERY, "expr": f"vector({value})", "labels": {"instance": name}}
        for name, value in (("hot", 0.9), ("cold", 0.1))
    ]
    (busy.folder / "rules.json").write_text(
        json.dumps({"groups": [{"name": "load", "interval": "200ms", "rules": rules}]})
    )
    (busy.folder / "prometheus.json").write_text(json.dumps({"rule_files": ["rules.json"]}))
    address = f"127.0.0.1:{free_port()}"
    busy.plane.spawn(
        "prometheus",
        f"--config.file={busy.folder}/prometheus.json",
        f"--storage.tsdb.path={busy.folder}/data",
        f"--web.listen-address={address}",
    )

    def has_data():
        with (
            suppress(OSError),
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{address}/api/v1/query?query={QUERY}"
            ) as reply,
        ):
            return len(json.load(reply)["data"]["result"]) == 2

    try:
        wait_for("Prometheus", has_data)
        yield f"http://{address}"
    finally:
        busy.plane.stop("prometheus")


def test_a_real_prometheus(busy, prometheus):
    rules = policy(
        {"metricsProviders": [{"source": "Prometheus", "prometheus": {"url": prometheus}}]}, LowNodeUtilization=BY_QUERY
    )
    run = busy.run(rules)
    assert (run.evicted, busy.placement("noisy")) == (["noisy-0"], ["cold"])
    assert "by usage from Prometheus" in run.report["notes"][0] and "silent" in run.report["warnings"][0]


def test_the_token_for_prometheus_comes_from_the_secret(busy, proxy):
    data = {"prometheusAuthToken": base64.b64encode(b"open-sesame").decode()}
    busy.plane.call("POST", f"{busy.core}/secrets", {"metadata": {"name": "token"}, "data": data})
    provider = {"url": proxy.url, "authToken": {"secretReference": {"namespace": busy.namespace, "name": "token"}}}
    proxy.inject("query", answer(503, b"open-sesame"))
    run = busy.run(
        policy({"metricsProviders": [{"source": "Prometheus", "prometheus": provider}]}, LowNodeUtilization=BY_QUERY),
        code=1,
    )
    assert proxy.requests[0][2]["Authorization"] == "Bearer open-sesame"
    assert "HTTP 503" in run.log and "open-sesame" not in run.log + run.output and busy.evictions() == []
