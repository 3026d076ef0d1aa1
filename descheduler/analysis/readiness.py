"""Where a move takes Ready for "serving", and nothing makes the one follow from the other."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct

from descheduler.model.pod import Pod
from descheduler.model.selectors import SelectorIndex
from descheduler.model.snapshot import Service, Snapshot
from descheduler.planning.plan import PlannedMove
from descheduler.planning.workloads.costs import Cost, runs_to_completion
from descheduler.simulation.cluster.pods import Workload
from descheduler.simulation.cluster.services import index_of

MOST_SUBJECTS = 100  # names kept for one caveat


class Lack(StrEnum):
    """The names are stable: the JSON of a plan and of `advise` carries them."""

    PROBE = "NoReadinessProbe"
    GATE = "NoReadinessGate"
    KNOWLEDGE = "ProbesUnknown"


class Caveat(Struct, rename="camel", kw_only=True):
    code: Lack
    count: int
    subjects: list[str]  # the first MOST_SUBJECTS: Services that lack a gate, and otherwise workloads
    clouds: list[str]  # of those Services' load balancers


class Caveats:
    """Collects them from the pods whose replacements would be trusted once they are Ready."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._services = snapshot.services
        self._indexes: dict[str, SelectorIndex[Service]] = {}
        self._balanced = {space for space, found in self._services.items() if any(s.cloud_balancer for s in found)}
        self._subjects: dict[Lack, set[str]] = {lack: set() for lack in Lack}
        self._clouds: set[str] = set()

    def add(self, workload: Workload, pod: Pod, *, awaited: bool) -> None:
        """`awaited`: an eviction waits for the replacement to be Ready, so that matters even without a Service."""
        if not pod.owners or runs_to_completion(pod) or pod.is_machine:
            return  # no new pod takes over its requests
        if not is_probed(pod) and (awaited or not all(each.publishes_not_ready for each in self._services_of(pod))):
            self._subjects[Lack.KNOWLEDGE if pod.shape.has_readiness_probe is None else Lack.PROBE].add(str(workload))
        gates_known = pod.shape.has_readiness_probe is not None
        if pod.namespace in self._balanced and gates_known and not pod.shape.has_readiness_gate:
            for service in self._services_of(pod):
                if service.cloud_balancer:
                    self._subjects[Lack.GATE].add(f"{pod.namespace}/Service/{service.name}")
                    self._clouds.add(service.cloud_balancer)

    def found(self) -> list[Caveat]:
        return [
            Caveat(
                code=lack,
                count=len(subjects),
                subjects=sorted(subjects)[:MOST_SUBJECTS],
                clouds=sorted(self._clouds) if lack == Lack.GATE else [],
            )
            for lack, subjects in self._subjects.items()
            if subjects
        ]

    def _services_of(self, pod: Pod) -> list[Service]:
        namespace = pod.namespace
        if namespace not in self._indexes:
            self._indexes[namespace] = index_of(namespace, self._services.get(namespace, []))
        return self._indexes[namespace].matching(namespace, pod.labels)


def is_probed(pod: Pod) -> bool:
    """A startup probe also keeps a new pod from being Ready until it answers."""
    return bool(pod.shape.has_readiness_probe) or pod.shape.has_startup_probe


def caveats_of_moves(snapshot: Snapshot, moves: Sequence[tuple[Workload, PlannedMove]]) -> list[Caveat]:
    # The cost says whether the pod was serving. The pod itself no longer does after a live run.
    serving = [(workload, move) for workload, move in moves if move.surge or move.cost != Cost.NOTHING]
    caveats, in_turns = Caveats(snapshot), _in_several_waves(serving)
    for workload, move in serving:
        caveats.add(workload, move.pod, awaited=move.surge or workload in in_turns)
    return caveats.found()


def _in_several_waves(moves: Iterable[tuple[Workload, PlannedMove]]) -> set[Workload]:
    first_wave: dict[Workload, int] = {}
    return {workload for workload, move in moves if first_wave.setdefault(workload, move.wave) != move.wave}
