"""One attempt to schedule a pod, or its replacement: what filters and scores get to see."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from msgspec.structs import replace

from descheduler.model.node import REGION, ZONE
from descheduler.model.pod import TEMPLATE_HASH, NodeRules, Pod, PodTerm, Spread
from descheduler.model.selectors import Selector, SelectorIndex, selector_of
from descheduler.simulation.cluster import Cluster
from descheduler.simulation.nodes import Indexes, Mask, Values
from descheduler.simulation.profile import SYSTEM_SPREAD, SchedulerProfile

_FEW_SERVICES = 16  # in a namespace: trying each costs less than an index
_SPREAD_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_PER_POD_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    ZONE,  # from 1.35, binding copies these two from the node
    REGION,
)


class Attempt:
    """`own`: the old pod still holds its room. `others`: so does every other terminating pod.

    `released`: a surge. The old pod runs on beside its replacement, without the label pod-template-hash.
    """

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        profile: SchedulerProfile,
        *,
        own: bool = False,
        others: bool = True,
        released: bool = False,
    ) -> None:
        self.cluster, self.nodes, self.pod, self.profile = cluster, cluster.nodes, pod, profile
        self.own, self.others, self.released = own or released, others, released
        self.shape = cluster.replacement(pod)
        self.steered = cluster.steered
        self.terms_about = cluster.index.terms_about(pod)
        self._spread: tuple[Spread, ...] | None = None

    def variant(self, *, own: bool, others: bool) -> "Attempt":
        twin = Attempt.__new__(Attempt)
        twin.__dict__.update(self.__dict__, own=own, others=others)
        return twin

    def used(self, row: int) -> Values:
        """One resource's requests on each node. Not to be changed in place."""
        cluster, slot = self.cluster, self.pod.slot
        used: Values = (cluster.held if self.others else cluster.requested)[row]
        if not self.own:
            for node in (cluster.where[slot], cluster.ghost[slot] if self.others else cluster.nowhere):
                if node != cluster.nowhere:
                    used = used.copy()
                    used[node] -= cluster.vector(cluster.holds(self.pod))[row]
        return used

    def staying(self, slots: Indexes) -> Indexes:
        """The nodes of those pods, leaving out terminating ones as topology spread does."""
        places: Indexes = self.cluster.where[slots[slots != self.pod.slot]]
        return places

    def counted_by(self, spread: Spread) -> Indexes:
        """The nodes of the pods that the constraint counts."""
        places = self.staying(spread_members(self.cluster, self.pod.namespace, spread))
        selector = spread.selector
        if self.released and selector and selector.requirements and selector.matches(self._released_labels()):
            return np.append(places, self.cluster.home(self.pod))
        return places

    def matching(self, *terms: PodTerm) -> Indexes:
        """The nodes of the pods that match every one of the terms."""
        index, pod = self.cluster.index, self.pod
        slots = reduce(np.intersect1d, map(index.matched_by, terms))
        if not self.released:
            return self.present(slots)
        places, labels = self.present(slots[slots != pod.slot]), self._released_labels()
        if all(index.selects(term, pod.namespace, labels) for term in terms):
            return np.append(places, self.cluster.home(pod))
        return places

    def _released_labels(self) -> dict[str, str]:
        return {key: value for key, value in self.pod.labels.items() if key != TEMPLATE_HASH}

    def present(self, slots: Indexes | Sequence[int]) -> Indexes:
        """The nodes of those pods, and in a second half those of their terminating predecessors."""
        cluster, slots = self.cluster, np.asarray(slots, np.intp)
        halves = (cluster.where[slots], cluster.ghost[slots]) if self.others else (cluster.where[slots],)
        if not self.own:
            mine = slots == self.pod.slot
            for half in halves:
                half[mine] = cluster.nowhere
        return np.concatenate(halves)

    @property
    def spread(self) -> tuple[Spread, ...]:
        if self._spread is None:
            self._spread = self.shape.spread or default_spread(self.cluster, self.pod, self.profile)
        return self._spread


def default_spread(cluster: Cluster, pod: Pod, profile: SchedulerProfile) -> tuple[Spread, ...]:
    """What a pod without constraints gets: the profile's, over the pods of its Services and its controller."""
    selectors = _service_selectors(cluster, pod)
    if (owner := pod.owner) and owner.kind in _SPREAD_OWNERS:
        controller = cluster.snapshot.controller_of(pod)
        selectors.append(
            (controller and controller.selector)
            or selector_of({key: value for key, value in pod.labels.items() if key not in _PER_POD_LABELS})
        )
    selector = selectors.pop() if selectors else Selector()
    for other in selectors:
        selector &= other
    defaults = SYSTEM_SPREAD if profile.default_spread is None else profile.default_spread
    return tuple([replace(spread, selector=selector) for spread in defaults]) if selector.requirements else ()


def spread_members(cluster: Cluster, namespace: str, spread: Spread) -> Indexes:
    # Unlike in affinity terms and budgets, an empty selector counts no pod here.
    selector = spread.selector if spread.selector and spread.selector.requirements else None
    return cluster.index.selected(namespace, selector)


def spread_nodes(cluster: Cluster, spread: Spread, rules: NodeRules, keys: Sequence[str]) -> Mask:
    """The nodes that a constraint counts: those with all `keys` that its inclusion policies admit."""
    nodes = cluster.nodes
    mask = nodes.admitting(rules) if spread.honor_affinity else nodes.all
    if spread.honor_taints:
        mask = mask & nodes.tolerated(rules.tolerations)
    for key in keys:
        mask = mask & nodes.domains(key).present
    return mask


def within(places: Indexes, mask: Mask) -> Indexes:
    places = places[places < len(mask)]
    return places[mask[places]]


def _service_selectors(cluster: Cluster, pod: Pod) -> list[Selector]:
    """Of the Services that select the pod."""
    services = cluster.snapshot.services.get(pod.namespace, [])
    if len(services) <= _FEW_SERVICES:
        return [service.selector for service in services if service.selector.matches(pod.labels)]

    def build() -> SelectorIndex[Selector]:
        index: SelectorIndex[Selector] = SelectorIndex()
        for service in services:
            index.add(pod.namespace, service.selector, service.selector)
        return index

    return cluster.cached(("services", pod.namespace), build).matching(pod.namespace, pod.labels)
