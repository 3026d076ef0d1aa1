"""Systems: pods that serve together although they have several controllers.

A system has parts. A part is a workload, or a group of pods that restarts as a whole.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

from msgspec import Struct

from descheduler.model.owners import DEPLOYMENT, STATEFUL_SET
from descheduler.model.pod import Pod
from descheduler.model.selectors import Selector, selector_of
from descheduler.planning.workloads.members import custom_owner, is_member
from descheduler.planning.workloads.products import GroupLabels, group_labels
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload
from descheduler.simulation.cluster.services import services_of


class SystemName(Struct, frozen=True, gc=False):
    """Of what its parts have in common: an owner or a Service."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


class System(Struct, frozen=True, eq=False):
    """As observed: planned evictions do not change it."""

    name: SystemName
    parts: dict[Hashable, list[Pod]]
    labels: GroupLabels | None = None  # if its parts are groups
    whole: frozenset[Hashable] = frozenset()  # the groups that have all their pods, and all of them Ready
    missing: tuple[str, ...] = ()  # the groups that are between their old pods and their new ones

    def part_of(self, cluster: Cluster, pod: Pod) -> Hashable:
        return pod.labels[self.labels.group] if self.labels else cluster.workload(pod)

    def has_all_groups_on_a_node(self) -> bool:
        """A pod of each whole one, so that the drain of that node restarts them all."""
        nodes = [{pod.node for pod in self.parts[group]} for group in self.whole]
        return bool(nodes and set.intersection(*nodes))


def systems_of(cluster: Cluster, pod: Pod) -> list[System]:
    """Its groups, or else the members under its custom owner and those behind each of its Services."""
    if groups := groups_of(cluster, pod):
        return [groups]
    if not is_member(cluster, pod):
        return []
    found = [
        _of_members(cluster, SystemName(pod.namespace, "Service", service.name), service.selector)
        for service in services_of(cluster, pod)
    ]
    if owner := custom_owner(cluster.snapshot, pod):
        found.insert(0, _of_members(cluster, SystemName(pod.namespace, owner.kind, owner.name), None))
    return [system for system in found if len(system.parts) > 1]


def groups_of(cluster: Cluster, pod: Pod) -> System | None:
    """If the pod is one of a group that restarts as a whole."""
    if (labels := group_labels(pod)) is None:
        return None
    name = SystemName(pod.namespace, labels.kind, pod.labels[labels.system])
    return cluster.until_observed(name, partial(_of_groups, cluster, name, labels))


def fellow_members(cluster: Cluster, pod: Pod) -> Iterator[Pod]:
    """The pods of the other parts of its systems."""
    for system in systems_of(cluster, pod):
        own = system.part_of(cluster, pod)
        yield from (other for part, pods in system.parts.items() if part != own for other in pods)


def _of_groups(cluster: Cluster, name: SystemName, labels: GroupLabels) -> System:
    groups: dict[Hashable, list[Pod]] = {}
    for pod in cluster.selected(name.namespace, selector_of({labels.system: name.name})):
        if labels.group in pod.labels and not pod.finished:
            groups.setdefault(pod.labels[labels.group], []).append(pod)
    size = max((sum(pod.active for pod in pods) for pods in groups.values()), default=0)
    whole = (group for group, pods in groups.items() if len(pods) == size and all(pod.ready for pod in pods))
    leaders = cluster.snapshot.controllers.get((name.namespace, STATEFUL_SET.kind, name.name))  # one for each group
    wanted = map(str, range(min(leaders.wanted_pods, len(groups) + 1) if leaders else 0))
    return System(name, groups, labels, frozenset(whole), tuple(group for group in wanted if group not in groups))


def _of_members(cluster: Cluster, name: SystemName, selector: Selector | None) -> System:
    """Without a selector, those under the owner of that name."""

    def find() -> System:
        workloads: Iterable[Workload]
        if selector:
            workloads = dict.fromkeys(map(cluster.workload, cluster.selected(name.namespace, selector)))
        else:
            owned = cluster.from_kinds((STATEFUL_SET.kind, DEPLOYMENT.kind), "by owner", partial(_by_owner, cluster))
            workloads = (Workload(name.namespace, name.kind, name.name), *owned.get(name, ()))
        parts: dict[Hashable, list[Pod]] = {}
        for workload in workloads:
            pods = cluster.index.workloads.get(workload)
            if pods and is_member(cluster, pods[-1]) and _is_wanted(cluster, pods):
                parts[workload] = pods
        return System(name, parts)

    return cluster.until_observed(name, find)


def _is_wanted(cluster: Cluster, pods: list[Pod]) -> bool:
    """A live cluster remembers deleted pods for a while, also those of a workload that has been deleted."""
    controller = cluster.snapshot.controller_of(pods[-1])
    return bool(controller and controller.wanted_pods) or not all(pod.finished for pod in pods)


def _by_owner(cluster: Cluster) -> dict[SystemName, list[Workload]]:
    snapshot, found = cluster.snapshot, dict[SystemName, list[Workload]]()
    owned = [(Workload(*key), each.parent) for key, each in snapshot.controllers.items() if each.type is STATEFUL_SET]
    owned += [
        (Workload(each.namespace, DEPLOYMENT.kind, each.name), each.parent) for each in snapshot.deployments.values()
    ]
    for workload, parent in owned:
        if parent:
            found.setdefault(SystemName(workload.namespace, parent.kind, parent.name), []).append(workload)
    return found
