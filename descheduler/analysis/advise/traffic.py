"""The requests that no move can save, and that a server must therefore finish itself."""

from collections.abc import Iterator

from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.traffic import traffic_of, unsaved_traffic_warnings
from descheduler.simulation.cluster.services import services_of

_OPEN_CONNECTIONS = (
    "A move keeps new connections from the old pod, but cannot save those that are open. Keep-alive pools, gRPC, long "
    "requests and clients that cache DNS fail if the server exits at once on SIGTERM, as they do in a rollout. "
    "For how to shut a server down tidily, see docs/traffic.md#shutting-down-tidily in the manual."
)


def traffic_notes(planning: PlanningState) -> Iterator[str]:
    """Ask before planning, which changes the cluster."""
    cluster, seconds = planning.cluster, planning.settings.pacing.traffic_grace.seconds
    examples = (next((pod for pod in pods if pod.ready), None) for pods in cluster.index.workloads.values())
    served = [pod for pod in examples if pod and not pod.fixed and services_of(cluster, pod)]
    if served:
        yield _OPEN_CONNECTIONS
    unsaved = ((pod, traffic_of(cluster, pod, seconds=seconds, grace_period=None).unsaved) for pod in served)
    for warning in unsaved_traffic_warnings(cluster, unsaved):
        yield f"{warning[0].upper()}{warning[1:]}."
