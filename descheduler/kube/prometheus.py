"""Measured use from Prometheus, by instant queries, with credentials from the cluster."""

import base64
import math
import ssl
from contextlib import suppress
from pathlib import Path

import msgspec
import urllib3

from descheduler.errors import ClusterError
from descheduler.kube.client import CONNECT_TIMEOUT, NETWORK_ERRORS, Client
from descheduler.kube.library import incluster_config
from descheduler.kube.resources import RESOURCES
from descheduler.kube.transport import verify_as_go_does
from descheduler.model.usage import Use
from descheduler.planning.config.settings import Prometheus

_TIMEOUT = 30.0
_LARGEST_ANSWER = 32 << 20
# Without a container, or with the name POD, a series is the pod's own total or its sandbox.
_CONTAINERS = '{container!="",container!="POD",pod!=""}'
_CPU, _MEMORY = (
    f"rate(container_cpu_usage_seconds_total{_CONTAINERS}[5m])",
    f"container_memory_working_set_bytes{_CONTAINERS}",
)
# A kubelet that is scraped twice, and a container that has restarted, give several series for one container.
_BY_POD = "sum by (namespace, pod) (max by (namespace, pod, container) ({}))"


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Sample]


class _Answer(msgspec.Struct):
    data: _Vector


class PrometheusClient:
    """Its methods raise ClusterError."""

    def __init__(self, client: Client, prometheus: Prometheus) -> None:
        self._url, self._token = f"{prometheus.url.rstrip('/')}/api/v1/query", _token(client, prometheus)
        self._trust = ssl.create_default_context()
        verify_as_go_does(self._trust)
        with suppress(OSError):
            self._trust.load_verify_locations(incluster_config.SERVICE_CERT_FILENAME)

    def by_node(self, query: str) -> dict[str, float]:
        """By the `instance` label, which must be the node's name."""
        return self._highest(query, "instance")

    def use_of_pods(self) -> dict[str, Use]:
        """By namespace/name. Empty where cAdvisor is not scraped."""
        cores, memory = (self._highest(_BY_POD.format(each), "namespace", "pod") for each in (_CPU, _MEMORY))
        return {pod: (round(1000 * cores[pod], 3), memory.get(pod, 0)) for pod in cores}

    def _highest(self, query: str, *labels: str) -> dict[str, float]:
        """By those labels' values, joined with a slash."""
        try:
            found = msgspec.json.decode(self._ask(query), type=_Answer).data.result
            samples = [(float(s.value[1]), "/".join(s.metric.get(label, "") for label in labels)) for s in found]
        except (msgspec.MsgspecError, ValueError):
            raise ClusterError("Prometheus did not answer with an instant vector") from None
        return {name: value for value, name in sorted(sample for sample in samples if math.isfinite(sample[0]))}

    def _ask(self, query: str) -> bytes:
        try:
            with urllib3.PoolManager(ssl_context=self._trust) as pool:
                response = pool.request(
                    "GET",
                    self._url,
                    fields={"query": query},
                    headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
                    timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=_TIMEOUT),
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
                data = response.read(_LARGEST_ANSWER)
        except NETWORK_ERRORS as error:
            raise ClusterError(f"Prometheus cannot be reached: {type(error).__name__}") from None
        if response.status != 200:
            raise ClusterError(f"Prometheus answered the query with HTTP {response.status}")
        return data


def _token(client: Client, prometheus: Prometheus) -> str:
    if prometheus.auth_token is None:
        # The service account's token opens the cluster, so it never travels in the clear.
        if prometheus.url.startswith("https:"):
            with suppress(OSError):
                return Path(incluster_config.SERVICE_TOKEN_FILENAME).read_text().strip()
        return ""
    reference = prometheus.auth_token.secret_reference
    secret = client.get(RESOURCES["Secret"].path(reference.namespace, reference.name))
    try:
        return base64.b64decode(secret["data"]["prometheusAuthToken"]).decode().strip()
    except (KeyError, TypeError, ValueError):
        raise ClusterError(f"the Secret {reference.name} has no usable key prometheusAuthToken") from None
