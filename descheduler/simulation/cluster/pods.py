"""Indexes of pods by label, workload, claim, port and affinity term.

A replacement has its predecessor's labels and spec, so it takes over its slot: a move changes no index here, only
the slot's node in the Cluster.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from descheduler.model.owners import DEPLOYMENT, REPLICA_SET
from descheduler.model.pod import TEMPLATE_HASH, Pod, PodTerm, Shape
from descheduler.model.selectors import Selector, SelectorIndex
from descheduler.model.snapshot import Snapshot
from descheduler.simulation.cluster.nodes import Indexes, frozen

_ANY_NAMESPACE = "*"
_MOST_SELECTIONS_KEPT = 1024
_FEW = 64  # candidates that are cheaper to test than to narrow with one more index


class Workload(NamedTuple):
    """What an operator calls an app: a Deployment with all its ReplicaSets, a StatefulSet, a Job, or a bare pod."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "Workload":
        namespace, _, rest = text.partition("/")
        kind, _, name = rest.partition("/")
        return cls(namespace, kind, name)


class HeldTerm(NamedTuple):
    term: PodTerm
    attracts: bool
    holders: list[int]


def workload_of(snapshot: Snapshot, pod: Pod) -> Workload:
    owner = pod.owner
    if owner is None:
        return Workload(pod.namespace, "Pod", pod.name)
    if owner.type is REPLICA_SET:
        controller = snapshot.controllers.get((pod.namespace, owner.kind, owner.name))
        if controller and controller.parent:
            return Workload(pod.namespace, controller.parent.kind, controller.parent.name)
        name, _, suffix = owner.name.rpartition("-")
        if not controller and name and suffix == pod.labels.get(TEMPLATE_HASH):
            return Workload(pod.namespace, DEPLOYMENT.kind, name)
    return Workload(pod.namespace, owner.kind, owner.name)


class PodIndex:
    """Answers which pods a selector or a term means, as slots."""

    def __init__(self, snapshot: Snapshot, *, counts_sidecar_ports: bool = True) -> None:
        self._counts_sidecar_ports = counts_sidecar_ports
        self._snapshot, self._pods = snapshot, snapshot.pods
        self._by_namespace: dict[str, list[Pod]] = {}
        self._by_label: dict[str, dict[str, dict[str, list[Pod]]]] = {}
        self._members: dict[tuple[str, Selector], tuple[Indexes, int]] = {}
        self._namespaces: dict[Selector, set[str]] = {}
        self._held: dict[tuple[PodTerm, bool], HeldTerm] = {}
        self._held_index: SelectorIndex[HeldTerm] = SelectorIndex()
        self.workloads: dict[Workload, list[Pod]] = {}
        self._claim_users: dict[str, dict[str, list[int]]] = {}  # by namespace, once it has been asked about
        self.port_users: dict[tuple[str, int], dict[str, list[int]]] = {}
        self._workload_by_slot: list[Workload] = []
        for _, run in groupby(self._pods, _lineage):  # replicas are neighbours
            self._file(list(run))

    def workload(self, pod: Pod) -> Workload:
        """A pod from an earlier view of the cluster has a slot that is no longer its own."""
        slot = pod.slot
        if 0 <= slot < len(self._workload_by_slot) and self._pods[slot] is pod:
            return self._workload_by_slot[slot]
        return workload_of(self._snapshot, pod)

    def add(self, pod: Pod) -> None:
        if pod.namespace not in self._by_namespace:
            self._namespaces.clear()
        self._file([pod])
        if pod.claims:
            self._claim_users.pop(pod.namespace, None)
        for key, values in self._by_label.get(pod.namespace, {}).items():
            if key in pod.labels:
                values.setdefault(pod.labels[key], []).append(pod)

    def follow_owner(self, namespace: str, name: str) -> None:
        """After a ReplicaSet has come or gone, or has a new owner, its pods may belong to another workload."""
        for pod in self.in_namespace(namespace):
            if pod.owners and any(owner.name == name for owner in pod.owners):
                old, new = self._workload_by_slot[pod.slot], workload_of(self._snapshot, pod)
                if old != new:
                    self._workload_by_slot[pod.slot] = new
                    self.workloads.setdefault(new, []).append(pod)
                    self.workloads[old].remove(pod)
                    if not self.workloads[old]:
                        del self.workloads[old]

    def follow_namespaces(self) -> None:
        """After the labels of one have changed."""
        self._namespaces.clear()

    def in_namespace(self, namespace: str) -> list[Pod]:
        return self._by_namespace.get(namespace, [])

    def selected(self, namespace: str, selector: Selector | None) -> Indexes:
        """Slots of the namespace's pods that match."""
        pods = self._by_namespace.get(namespace)
        if not pods or selector is None:
            return np.empty(0, np.intp)
        known, seen = self._members.get((namespace, selector), (None, 0))
        if known is None or seen < len(pods):
            candidates = pods[seen:] if seen else self._candidates(namespace, selector)
            found = np.array(_matching(candidates, selector), np.intp)
            known = frozen(found if known is None else np.concatenate((known, found)))
            if len(self._members) > _MOST_SELECTIONS_KEPT:
                self._members.clear()
            self._members[namespace, selector] = (known, len(pods))
        return known

    def matched_by(self, term: PodTerm) -> Indexes:
        if term.namespace_selector is None and len(term.namespaces) == 1:
            return self.selected(term.namespaces[0], term.selector)
        spaces = [self.selected(namespace, term.selector) for namespace in self._reach(term)]
        return spaces[0] if len(spaces) == 1 else np.concatenate([np.empty(0, np.intp), *spaces])

    def matches(self, term: PodTerm, pod: Pod) -> bool:
        return term.selector is not None and term.selector.matches(pod.labels) and pod.namespace in self._reach(term)

    def users_of(self, namespace: str, claim: str) -> list[int]:
        if namespace not in self._claim_users:
            users = self._claim_users[namespace] = {}
            for pod in self._by_namespace.get(namespace, ()):
                for name in pod.claims:
                    users.setdefault(name, []).append(pod.slot)
        return self._claim_users[namespace].get(claim, [])

    def ports_of(self, shape: Shape) -> tuple[tuple[str, int, str], ...]:
        """The host ports that the scheduler sees."""
        if self._counts_sidecar_ports or not shape.sidecar_ports:
            return shape.host_ports
        return tuple(port for port in shape.host_ports if port not in shape.sidecar_ports)

    def terms_about(self, pod: Pod) -> list[HeldTerm]:
        """The terms, of any pod, that select this one."""
        own = self._held_index.matching(pod.namespace, pod.labels)
        wide = self._held_index.matching(_ANY_NAMESPACE, pod.labels)
        return own + [held for held in wide if pod.namespace in self._reach(held.term)]

    def _reach(self, term: PodTerm) -> tuple[str, ...] | set[str]:
        selector = term.namespace_selector
        if selector is None:
            return term.namespaces
        if selector not in self._namespaces:
            labels = self._snapshot.namespace_labels
            self._namespaces[selector] = {name for name in self._by_namespace if selector.matches(labels(name))}
        return self._namespaces[selector].union(term.namespaces)

    def _candidates(self, namespace: str, selector: Selector) -> list[Pod]:
        best = everyone = self._by_namespace[namespace]
        indexes = self._by_label.setdefault(namespace, {})
        for anchor in selector.anchors:
            if len(best) <= _FEW:
                break
            if anchor.key not in indexes:
                values = indexes[anchor.key] = {}
                for pod in everyone:
                    if (value := pod.labels.get(anchor.key)) is not None:
                        values.setdefault(value, []).append(pod)
            groups = [indexes[anchor.key].get(value, []) for value in set(anchor.values or ())]
            best = min(best, groups[0] if len(groups) == 1 else [pod for group in groups for pod in group], key=len)
        return best

    def _file(self, pods: list[Pod]) -> None:
        """They must be of one lineage."""
        first = pods[0]
        workload = workload_of(self._snapshot, first)
        self._workload_by_slot += [workload] * len(pods)
        if workload in self.workloads:
            self.workloads[workload] += pods
        else:
            self.workloads[workload] = pods[:]  # made to size: many workloads have only one
        self._by_namespace.setdefault(first.namespace, []).extend(pods)
        for pod in pods:
            if pod.shape.affinity or pod.shape.anti_affinity or pod.shape.host_ports:
                self._index_rules(pod)

    def _index_rules(self, pod: Pod) -> None:
        shape = pod.shape
        for term in shape.affinity:
            self._index_term(term, True, pod)
        for term in shape.anti_affinity:
            self._index_term(term, False, pod)
        for protocol, port, address in self.ports_of(shape):
            self.port_users.setdefault((protocol, port), {}).setdefault(address, []).append(pod.slot)

    def _index_term(self, term: PodTerm, attracts: bool, pod: Pod) -> None:
        if term.selector is None:
            return
        held = self._held.get((term, attracts))
        if held is None:
            held = self._held[term, attracts] = HeldTerm(term, attracts, [])
            for scope in {_ANY_NAMESPACE} if term.namespace_selector else set(term.namespaces):
                self._held_index.add(scope, term.selector, held)
        held.holders.append(pod.slot)


def _lineage(pod: Pod) -> tuple[str, object]:
    """Pods of one lineage belong to one workload."""
    return pod.namespace, pod.owners or pod


def _matching(pods: list[Pod], selector: Selector) -> list[int]:
    slots, labels, matched = [], None, False
    for pod in pods:
        if pod.labels is not labels:  # replicas are neighbours, and share their labels
            labels, matched = pod.labels, selector.matches(pod.labels)
        if matched:
            slots.append(pod.slot)
    return slots
