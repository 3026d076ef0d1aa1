"""The RBAC rules that a run needs, and which of them the API server says are missing."""

from collections.abc import Iterator
from typing import NamedTuple

from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.resources import RESOURCES
from descheduler.model.snapshot import METRICS_API
from descheduler.options import Election
from descheduler.planning.kinds import ASSUMPTIONS
from descheduler.planning.policy import Policy

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
NO_STEERING = "steering is off"


class Rule(NamedTuple):
    verb: str
    kind: str
    cost: str = ""  # what happens without it; empty if the run cannot go on
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" {self.name}" * bool(self.name) + f" in {self.namespace}" * bool(self.namespace)
        return f"{self.verb} {RESOURCES[self.kind]}{where}"


def rules_for(policy: Policy, election: Election | None, state: tuple[str, str] | None) -> Iterator[Rule]:
    yield from (Rule(verb, kind) for kind in ("Node", "Pod") for verb in ("list", "watch"))
    yield from (Rule("get", "Pod"), Rule("list", "PodDisruptionBudget"), Rule("get", "PodDisruptionBudget"))
    # It may be granted namespace by namespace, so only a refused eviction fails the run.
    yield Rule("create", "Eviction", "evictions fail in every namespace that does not grant it")
    yield Rule("create", "Event", "no Events are recorded")
    yield from (Rule("list", kind, cost) for kind, cost in ASSUMPTIONS.items() if kind != "PodDisruptionBudget")
    if any(step.evictor.priority_threshold and step.evictor.priority_threshold.name for step in policy.steps):
        yield Rule("list", "PriorityClass")
    if policy.settings.placement.steer:
        yield from (Rule(verb, "Node", NO_STEERING) for verb in ("get", "patch"))
    if METRICS_API in policy.usage_sources:
        yield from (Rule("list", kind, "measured load is not known") for kind in ("NodeMetrics", "PodMetrics"))
    if policy.prometheus and policy.prometheus.auth_token:
        secret = policy.prometheus.auth_token.secret_reference
        yield Rule("get", "Secret", "Prometheus cannot be queried", secret.namespace, secret.name)
    if election:
        yield Rule("create", "Lease", "the Lease must exist already", election.namespace)
        yield from (Rule(verb, "Lease", "", election.namespace, election.name) for verb in ("get", "update"))
    if state:
        yield from (Rule(verb, "ConfigMap", "back-off is forgotten at exit", *state) for verb in ("get", "update"))


def is_missing(client: Client, rule: Rule) -> bool:
    """Raises ClusterError if the server will not say."""
    resource = RESOURCES[rule.kind]
    plural, _, subresource = resource.plural.partition("/")
    attributes = {
        "verb": rule.verb,
        "group": resource.group,
        "resource": plural,
        "subresource": subresource,
        "namespace": rule.namespace,
        "name": rule.name,
    }
    reply = client.send("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}}, throttled=False)
    if reply.status >= 300 or not isinstance(status := reply.body.get("status"), dict):
        raise ClusterError(reply.message, reply.status)
    return not status.get("allowed")
