"""A pod's effective requests and QoS class, by kube-scheduler's arithmetic."""

from collections.abc import Callable

from descheduler.decoding import wire
from descheduler.model.pod import Amounts, Demand
from descheduler.model.quantity import amount

Requests = dict[str, int]
_SCORING_DEFAULTS = {"cpu": 100, "memory": 200 * 2**20}


def amounts(quantities: wire.Quantities | None) -> Requests:
    return {name: amount(name, quantity) for name, quantity in quantities.items()} if quantities else {}


def requests_of(container: wire.Container) -> Requests:
    """A limit without a request is the request too; the API server fills that in for pods, not for templates."""
    resources = container.resources
    return amounts(resources.limits) | amounts(resources.requests) if resources else {}


def peak(*requests: Requests) -> Requests:
    return {name: max(each.get(name, 0) for each in requests) for some in requests for name in some}


def _asked(resources: wire.Resources | None) -> wire.Quantities | None:
    return resources.requests if resources else None


def _add(total: Requests, more: Requests) -> Requests:
    return total | {name: total.get(name, 0) + value for name, value in more.items()}


def _effective(spec: wire.PodSpec, requests: Callable[[wire.Container], Requests]) -> Requests:
    sidecars: Requests = {}
    start_up: Requests = {}
    for container in spec.init_containers or ():
        together = _add(sidecars, requests(container))
        start_up = peak(start_up, together)
        if container.restart_policy == "Always":
            sidecars = together
    running = sidecars
    for container in spec.containers or ():
        running = _add(running, requests(container))
    return peak(running, start_up) if start_up else running


def demand_of(spec: wire.PodSpec, requests: Callable[[wire.Container], Requests] = requests_of) -> Demand:
    pod_level = amounts(_asked(spec.resources))
    overhead = amounts(spec.overhead)
    declared = _effective(spec, requests)
    defaulted = _effective(spec, lambda container: _SCORING_DEFAULTS | requests(container))
    real = _add(declared | pod_level, overhead)
    # With pod-level requests, a default applies only to a resource that nothing in the pod asks for.
    bound = _add(defaulted | declared | pod_level if pod_level else defaulted, overhead)
    incoming = _add(defaulted, overhead)
    return Demand(
        tuple(sorted(item for item in real.items() if item[1])),
        (bound.get("cpu", 0), bound.get("memory", 0)),
        (incoming.get("cpu", 0), incoming.get("memory", 0)),
    )


def limits_of(spec: wire.PodSpec) -> Amounts:
    """The pod's effective limits. Overhead adds only to a limit that is set."""
    limits = _effective(spec, lambda container: _limits(container.resources)) | _limits(spec.resources)
    overhead = amounts(spec.overhead)
    return tuple(sorted((name, value + overhead.get(name, 0)) for name, value in limits.items() if value))


def _limits(resources: wire.Resources | None) -> Requests:
    return amounts(resources.limits) if resources else {}


def granted(spec: wire.PodSpec, status: wire.PodStatus) -> Demand | None:
    """What a pod holds in mid-resize: the most of spec, running and allocated. None when they all agree."""
    statuses = [
        state
        for group in (status.container_statuses, status.init_container_statuses)
        for state in group or ()
        if state.resources or state.allocated_resources
    ]
    if not statuses:
        return None
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    asked = {container.name: _asked(container.resources) for container in containers}
    reported = {state.name: (_asked(state.resources), state.allocated_resources) for state in statuses}
    if all(seen in (None, asked.get(name)) for name, both in reported.items() for seen in both):
        return None
    refused = any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions or ())

    def held(container: wire.Container) -> Requests:
        if container.name not in reported:
            return requests_of(container)
        return peak(*map(amounts, reported[container.name]), {} if refused else requests_of(container))

    return demand_of(spec, held)


def qos_of(spec: wire.PodSpec) -> int:
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    pairs = []
    for resources in [spec.resources] if spec.resources else [container.resources for container in containers]:
        limits = amounts(resources.limits if resources else None)
        requests = limits | amounts(_asked(resources))
        pairs += [(requests.get(name, 0), limits.get(name, 0)) for name in ("cpu", "memory")]
    if not any(request or limit for request, limit in pairs):
        return 0
    return 2 if all(limit and request == limit for request, limit in pairs) else 1
