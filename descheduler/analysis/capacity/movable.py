"""The pods that need a node, as the arrays that the packer takes."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from descheduler.model.pod import Demand, Pod, PodTerm, Spread
from descheduler.model.snapshot import Claim, Snapshot, Volume
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Indexes, Mask, Values
from descheduler.simulation.scheduler import filters
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.prefilter import spread_members
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.simulation.scheduler.volumes import missing_drivers


@dataclass
class MovablePods:
    """Running pods that do not belong to their node. `sizes` has the rows of `Resources`, and a column for each."""

    pods: list[Pod]
    homes: Indexes
    sizes: Values
    kinds: Indexes  # pods of one kind pass the same filters on an empty node
    has_pod_rules: Mask  # where such a pod may run depends on other pods, or the other way round

    def some(self, chosen: Indexes) -> "MovablePods":
        pods = [self.pods[index] for index in chosen.tolist()]
        return MovablePods(
            pods, self.homes[chosen], self.sizes[:, chosen], self.kinds[chosen], self.has_pod_rules[chosen]
        )


class Resources:
    """What adds up on a node: each resource that some pod requests, then the attachments of each volume driver."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._limits = cluster, cluster.snapshot.storage.attach_limits
        self.names = [name for name, row in cluster.rows.items() if row < 3 or cluster.requested[row].any()]
        self._rows = [cluster.rows[name] for name in self.names]
        attachments = [[limits.get(name, np.inf) for name in cluster.nodes.names] for limits in self._limits.values()]
        self.allocatable: Values = np.vstack((cluster.allocatable[self._rows], *attachments))

    def sizes(self, pods: list[Pod]) -> Values:
        numbers: dict[Demand, int] = {}
        demands = [numbers.setdefault(pod.demand, len(numbers)) for pod in pods]
        vectors = np.array([self._cluster.vector(demand)[self._rows] for demand in numbers])
        sizes = np.zeros((len(self.allocatable), len(pods)))
        sizes[: len(self.names)] = vectors.reshape(len(numbers), len(self.names)).T[:, demands]
        # A volume that several pods share counts for each, which errs on the safe side.
        rows = {driver: row for row, driver in enumerate(self._limits, len(self.names))}
        for column, pod in enumerate(pods):
            for volume in volumes_of(self._cluster.snapshot, pod) if pod.claims else ():
                if isinstance(volume, Volume) and volume.driver in rows:
                    sizes[rows[volume.driver], column] += 1
        return sizes

    def in_cluster_rows(self, amounts: Values) -> Values:
        matrix = np.zeros((len(self._cluster.allocatable), amounts.shape[1]))
        matrix[self._rows] = amounts[: len(self.names)]
        return matrix


class Census:
    """A cluster's pods, sorted out once for every question about its capacity."""

    def __init__(self, cluster: Cluster, schedulers: Schedulers, *, has_imagined_pods: bool = False) -> None:
        self.has_imagined_pods = has_imagined_pods  # those are booked on nodes that may have no room for them
        self.cluster, self.schedulers, self.resources = cluster, schedulers, Resources(cluster)
        running = [pod for pod in cluster.pods if cluster.where[pod.slot] != cluster.nowhere]
        running.sort(key=lambda pod: (pod.node, pod.namespace, pod.name))
        self.has_pod_rules = self._has_pod_rules(running)  # by slot
        fixed, pods = [pod for pod in running if pod.fixed], [pod for pod in running if not pod.fixed]
        slots, kinds = [pod.slot for pod in pods], dict[Hashable, int]()
        self.movable = MovablePods(
            pods=pods,
            homes=cluster.where[slots],
            sizes=self.resources.sizes(pods),
            kinds=np.array([kinds.setdefault(self._kind(pod), len(kinds)) for pod in pods], np.intp),
            has_pod_rules=self.has_pod_rules[slots],
        )
        # What DaemonSet and static pods take on each node.
        homes = cluster.where[[pod.slot for pod in fixed]]
        self.overhead = by_node(self.resources.sizes(fixed), homes, len(cluster.nodes))

    def _kind(self, pod: Pod) -> Hashable:
        snapshot, shape = self.cluster.snapshot, pod.shape
        controller = snapshot.controller_of(pod)
        template = (controller.rules, controller.node_name) if controller else None
        volumes = tuple(volumes_of(snapshot, pod)) if pod.claims else ()
        return shape.rules, shape.scheduler, shape.node_features, shape.volumes.ephemeral, template, volumes

    def _has_pod_rules(self, running: list[Pod]) -> Mask:
        cluster = self.cluster
        has_pod_rules = np.zeros(len(cluster.where), bool)
        terms: set[PodTerm] = set()
        spreads: set[tuple[str, Spread]] = set()
        for pod in running:
            shape = pod.shape
            required = [term for term in (*shape.affinity, *shape.anti_affinity) if not term.weight]
            constraints = shape.spread or self.schedulers[shape.scheduler].default_spread or ()
            hard = [(pod.namespace, spread) for spread in constraints if spread.hard]
            if required or hard or shape.host_ports or shape.device_claims:
                has_pod_rules[pod.slot] = True
                terms.update(required)
                spreads.update(hard)
        for term in terms:
            has_pod_rules[cluster.index.matched_by(term)] = True
        for namespace, spread in spreads:
            has_pod_rules[spread_members(cluster, namespace, spread)] = True
        return has_pod_rules


def by_node(sizes: Values, nodes: Indexes, count: int) -> Values:
    """Sums the pods' sizes for each node. A pod whose node is -1 counts nowhere."""
    return np.array([np.bincount(nodes + 1, row, count + 1)[1:] for row in sizes], float)


def open_nodes(cluster: Cluster, schedulers: Schedulers, pod: Pod) -> Mask:
    """The nodes that would take the pod if they were empty."""
    return filters.passing(node_checks(cluster, schedulers, pod), cluster.nodes.all)


def node_checks(cluster: Cluster, schedulers: Schedulers, pod: Pod) -> Iterator[filters.Check]:
    attempt = SchedulingCycle(cluster, pod, schedulers[pod.shape.scheduler])
    yield from filters.checks(attempt, filters.IGNORE_PODS)
    yield from missing_drivers(attempt)


def distinct(masks: Iterable[Mask], width: int) -> tuple[Mask, Indexes]:
    """Each different mask once, and for each given one its row among those."""
    rows: dict[bytes, int] = {}
    numbers = np.array([rows.setdefault(mask.tobytes(), len(rows)) for mask in masks], np.intp)
    return np.frombuffer(b"".join(rows), bool).reshape(len(rows), width), numbers


def volumes_of(snapshot: Snapshot, pod: Pod) -> Iterator[Volume | Claim | None]:
    """For each claim its volume, or the claim itself while it has none."""
    for name in pod.claims:
        claim = snapshot.storage.claims.get((pod.namespace, name))
        yield snapshot.storage.volumes.get(claim.volume, claim) if claim and claim.bound else claim
