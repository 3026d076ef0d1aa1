"""The nodes to which the scheduler would bind a pod, and on which it could not run."""

from collections.abc import Iterator

import numpy as np

from descheduler.model.node import ARCHITECTURE, OS
from descheduler.model.pod import NodeRules, Pod
from descheduler.model.selectors import Requirement
from descheduler.planning.workloads.health import STARTING_SECONDS
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Mask, NodeTable
from descheduler.simulation.scheduler.filters import Check


class Startable:
    """Most clusters have one platform and no new node, and there a pod costs next to nothing."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster, self._nodes = cluster, cluster.nodes
        created = cluster.cached("creation of nodes", lambda: np.array([node.created for node in cluster.nodes]))
        self._young: list[int] = np.flatnonzero(now - created < STARTING_SECONDS).tolist()
        self._settled_key = "settled nodes", frozenset(self._young)
        self._systems, self._architectures = (len(self._nodes.domains(key).values) for key in (OS, ARCHITECTURE))

    def checks(self, pod: Pod, *, allow_unknown: bool) -> list[Check]:
        """As a filter's: a reason, and the nodes that pass. The pod's own node passes them all."""
        found: list[Check] = []
        if self._systems > 1 or pod.shape.os:
            found += self._system(pod)
        if self._architectures > 1 and not allow_unknown:
            found += self._architecture(pod)
        if pod.shape.never_pulled:
            found += self._images(pod)
        if self._young:
            found += self._cluster.until_observed(self._settled_key, self._settled)
        if not found:
            return found
        home = self._nodes.named([pod.node])
        return [(reason, passing | home) for reason, passing in found if not passing.all()]

    def _system(self, pod: Pod) -> Iterator[Check]:
        system = pod.shape.os
        if not system and not _requires(self._cluster.replacement(pod).rules, OS):
            system = self._label_at_home(pod, OS)
        if system:
            yield f"its operating system is not {system}", _labelled(self._nodes, OS, {system})

    def _architecture(self, pod: Pod) -> Iterator[Check]:
        """Whether an image is built for several cannot be read, so it takes its owner's word or a replica's example."""
        own, rules = self._label_at_home(pod, ARCHITECTURE), self._cluster.replacement(pod).rules
        if not own or _requires(rules, ARCHITECTURE) or _welcomes(rules, ARCHITECTURE):
            return
        if not (self._nodes.admitting(rules) & _labelled(self._nodes, ARCHITECTURE, {own})).any():
            return  # its rules ask for nodes that all have another
        known = {own, *(self._label_at_home(other, ARCHITECTURE) for other in self._running_replicas(pod))}
        yield "it is not known to run on that CPU architecture", _labelled(self._nodes, ARCHITECTURE, known)

    def _images(self, pod: Pod) -> Iterator[Check]:
        # A node lists only its largest images, so a replica that runs there counts too.
        proven = self._nodes.named(other.node for other in self._running_replicas(pod))
        for image in pod.shape.never_pulled:
            holders = self._nodes.named(self._cluster.snapshot.preloaded.get(image, ()))
            yield f"the image {image} is never pulled, and not known to be there", holders | proven

    def _running_replicas(self, pod: Pod) -> list[Pod]:
        """The Ready pods of its workload that have the same images, one for each node."""
        images = pod.shape.images, pod.shape.init_images

        def build() -> list[Pod]:
            ready = (other for other in self._cluster.siblings(pod) if other.ready)
            return list({p.node: p for p in ready if (p.shape.images, p.shape.init_images) == images}.values())

        return self._cluster.until_observed(("running replicas", self._cluster.workload(pod), images), build)

    def _settled(self) -> list[Check]:
        """A young node fails if it has a DaemonSet pod which is not Ready, or is yet to be bound."""
        cluster, starting = self._cluster, self._nodes.none.copy()
        for node in self._young:
            starting[node] = any(pod.fixed and pod.active for pod in cluster.pods_on(node) if not pod.status.ready)
        for pod in cluster.waiting.values():
            if pod.fixed and pod.shape.rules.required:
                starting[self._young] |= self._nodes.admitting(pod.shape.rules)[self._young]
        return [("its DaemonSet pods are still starting", ~starting)] if starting.any() else []

    def _label_at_home(self, pod: Pod, key: str) -> str:
        node = self._cluster.snapshot.nodes.get(pod.node)
        return node.labels.get(key, "") if node else ""


def _requires(rules: NodeRules, key: str) -> bool:
    """Whether the pod's owner has listed the values of the label that will do."""
    terms = rules.required or ()
    return _lists(rules.selector.requirements, key) or (
        bool(terms) and all(_lists(t.match_expressions, key) for t in terms)
    )


def _welcomes(rules: NodeRules, key: str) -> bool:
    """Whether it prefers a value of the label, or tolerates the taint that some clouds give the same key."""
    prefers = any(_lists(term.preference.match_expressions, key) for term in rules.preferred)
    return prefers or any(toleration.key == key for toleration in rules.tolerations)


def _lists(requirements: tuple[Requirement, ...] | None, key: str) -> bool:
    return any(each.key == key and each.operator == "In" for each in requirements or ())


def _labelled(nodes: NodeTable, key: str, values: set[str]) -> Mask:
    """The nodes that have one of the values, or lack the label."""
    domains = nodes.domains(key)
    return np.array([*(value in values for value in domains.values), True])[domains.ids]
