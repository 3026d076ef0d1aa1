"""What a drain does to a cluster today, and how much of that the guard would prevent."""

from msgspec import Struct

from descheduler.analysis.advise.exposure import exposure_of
from descheduler.analysis.advise.rescue import Rescue
from descheduler.model.pod import Pod
from descheduler.planning.workloads.budgets import Budgets, is_managed
from descheduler.planning.workloads.health import health_of
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload
from descheduler.simulation.scheduler.profile import Schedulers


class Unsaved(Struct, kw_only=True, gc=False):
    workload: str
    reason: str


class AtRisk(Struct, kw_only=True):
    """Workloads, by what the guard would do for them. The lists are whole, and sorted by name."""

    count: int
    saved: list[str]
    unsaved: list[Unsaved]


class DrainRisks(Struct, rename="camel", kw_only=True, omit_defaults=True):
    down: AtRisk
    blocking: AtRisk
    needless_budgets: list[str]  # with the guard, all that they do is keep an autoscaler from removing a node
    unknown_pods: int = 0  # they were saved without their status, and count in none of the above


def drain_risks(cluster: Cluster, schedulers: Schedulers, now: float) -> DrainRisks:
    """Ask before planning, which changes the cluster."""
    exposure, rescue = exposure_of(cluster, now), Rescue(cluster, schedulers, now)
    down, blocking = (
        {workload: next(filter(None, map(rescue.obstacle, pods)), "") for workload, pods in exposed.items()}
        for exposed in (exposure.down, exposure.blocking)
    )
    needless = _needless_budgets(cluster, exposure.blocking, blocking)
    unknown = sum(pod.lacks_status for pod in cluster.pods)
    return DrainRisks(down=_at_risk(down), blocking=_at_risk(blocking), needless_budgets=needless, unknown_pods=unknown)


def _at_risk(obstacles: dict[Workload, str]) -> AtRisk:
    named = sorted((str(workload), why) for workload, why in obstacles.items())
    return AtRisk(
        count=len(named),
        saved=[name for name, why in named if not why],
        unsaved=[Unsaved(workload=name, reason=why) for name, why in named if why],
    )


def _needless_budgets(cluster: Cluster, kept: dict[Workload, list[Pod]], obstacles: dict[Workload, str]) -> list[str]:
    """Those that keep nothing but only replicas which the guard would surge."""
    needless: set[str] = set()
    needed: set[str] = set()
    for workload, pods in kept.items():
        is_covered = not obstacles[workload] and health_of(cluster, workload).replicas == 1
        own = (budget for pod in pods for budget in Budgets(cluster, pod) if not is_managed(cluster, budget))
        names = (f"{budget.namespace}/{budget.name}" for budget in own)
        (needless if is_covered else needed).update(names)
    return sorted(needless - needed)
