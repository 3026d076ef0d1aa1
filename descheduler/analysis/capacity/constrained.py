"""Places, one at a time and under the scheduler's filters, the pods whose rules the packer's sums cannot express."""

from collections.abc import Iterator

import numpy as np

from descheduler.analysis.capacity.movable import by_node
from descheduler.model.pod import Pod
from descheduler.simulation.binpack.assignment import NOWHERE
from descheduler.simulation.binpack.packing import Layout, Packing
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Indexes, Mask, Values
from descheduler.simulation.scheduler import filters
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.profile import Schedulers

BETWEEN_PODS = filters.ALL - filters.IGNORE_PODS - {"NodeResourcesFit", "NodeVolumeLimits"}


class ConstrainedPlacement:
    """Follows a draft by the packer as far as the filters let it, and binds each pod in `cluster`."""

    def __init__(self, cluster: Cluster, schedulers: Schedulers, packing: Packing, draft: Layout) -> None:
        self._cluster, self._schedulers, self._packing, self._kept = cluster, schedulers, packing, draft.kept
        self.nodes = draft.nodes.copy()
        # Beside the pods placed so far. Each resource's row is in one piece, which makes comparisons much quicker.
        self.free = np.maximum(packing.room, 0, order="C")
        self.used: Mask = np.zeros(len(draft.kept), bool)
        self._unpromised = self.free - by_node(packing.sizes, draft.nodes, len(draft.kept))
        self._scale = 1 / np.maximum(self.free[:2].mean(1), 1)  # of CPU and memory
        self.refusals: dict[int, list[str]] = {}

    @property
    def displaces(self) -> bool:
        """Whether a placed pod took room that the draft had promised to another."""
        return bool((self._unpromised < 0).any())

    def place(self, pods: dict[int, Pod], *, tightly: bool = False, excuse_affinity: bool = False) -> None:
        """`pods` is keyed by column. `tightly` touches as few nodes as it can, whatever the draft has on each.

        `excuse_affinity` places a pod whose wanted neighbours are all elsewhere, such as in another pool.
        """
        bulk = self._scale @ self._packing.sizes[:2]
        terms = {term for pod in pods.values() for term in pod.shape.affinity if not term.weight}
        sought = {slot for term in terms for slot in self._cluster.index.matched_by(term).tolist()}

        def turn(column: int) -> tuple[bool, bool, float]:
            """Sought neighbours go first, and those who need them next, while there is room beside them."""
            follows = _needs_neighbour(pods[column])
            return not (follows or pods[column].slot in sought), follows, -bulk[column]

        for column in sorted(pods, key=turn):
            pod, size = pods[column], self._packing.sizes[:, column]
            allowed = self._packing.allowed[self._packing.kinds[column]]
            attempt = SchedulingCycle(self._cluster, pod, self._schedulers[pod.shape.scheduler], others=False)
            checks = filters.checks(attempt, BETWEEN_PODS)
            passing = filters.passing(checks, allowed)
            if excuse_affinity and _needs_neighbour(pod) and not passing.any():
                passing = allowed
            if (drafted := int(self.nodes[column])) != NOWHERE:
                self._unpromised[:, drafted] += size
            node = self.nodes[column] = self._choose(size, passing, drafted, tightly=tightly)
            if node == NOWHERE:
                roomy = allowed & (size[:, None] <= self.free).all(0)
                self.refusals[column] = list(filters.rejections(checks, roomy))
                continue
            self._cluster.bind(pod, node)
            self.free[:, node] -= size
            self._unpromised[:, node] -= size
            self.used[node] = True

    def _choose(self, size: Values, passing: Mask, drafted: int, *, tightly: bool) -> int:
        if not tightly and drafted != NOWHERE and passing[drafted] and (size <= self.free[:, drafted]).all():
            return drafted
        fitting = passing & (size[:, None] <= self.free).all(0)
        for nodes in self._preferred(size, fitting, tightly=tightly):
            if len(nodes):
                return int(nodes[(self._scale @ self.free[:2, nodes]).argmin()])
        if not len(nodes := np.flatnonzero(fitting)):
            return NOWHERE
        prices = 1 if self._packing.prices is None else np.maximum(self._packing.known_prices()[nodes], 1e-9)
        return int(nodes[(self._scale @ self.free[:2, nodes] / prices).argmax()])

    def _preferred(self, size: Values, fitting: Mask, *, tightly: bool) -> Iterator[Indexes]:
        if tightly:
            yield np.flatnonzero(fitting & self.used)
        else:
            yield np.flatnonzero(fitting & (self._kept | self.used) & (size[:, None] <= self._unpromised).all(0))
        yield np.flatnonzero(fitting & (self._kept | self.used))


def _needs_neighbour(pod: Pod) -> bool:
    return any(not term.weight for term in pod.shape.affinity)
