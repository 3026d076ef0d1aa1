"""Puts pods on a given set of nodes: a greedy pass, then exchanges for the pods that it leaves over."""

from copy import copy

import numpy as np

from descheduler.simulation.cluster.nodes import Indexes, Mask, Values

NOWHERE = -1
_PODS_PER_EXCHANGE = 300  # about as many are considered for displacement in each step
_MOST_IDLE_STEPS = 50  # steps without progress, after which exchanging stops
_TIGHTNESS = 0.05  # how much a full node is preferred, beside one whose room has the pod's proportions


class Assignment:
    """Where each pod is, while nodes are kept and given up. A pod whose home is kept is there, and takes no room.

    `room` and `sizes` have a row for each resource. `weights` makes those comparable, a scarce one counting for more.
    """

    def __init__(
        self, *, room: Values, sizes: Values, allowed: Mask, kinds: Indexes, homes: Indexes, weights: Values
    ) -> None:
        self._room, self._sizes, self._allowed, self._kinds, self._homes = room, sizes, allowed, kinds, homes
        self._weights = weights[:, None]
        self._bulk: Values = weights @ sizes + 1e-9
        self._alike = _number_alike(np.vstack((kinds, sizes, -self._bulk)))
        self._random = np.random.default_rng(0)  # seeded: the same cluster gives the same answer
        self.kept: Mask = np.zeros(room.shape[1], bool)
        self.where: Indexes = np.full(len(kinds), NOWHERE)
        self._free = room.copy()
        self._wanted = np.ones(len(kinds), bool)

    @property
    def left_over(self) -> Indexes:
        return np.flatnonzero((self.where == NOWHERE) & self._wanted)

    def fork(self) -> "Assignment":
        other = copy(self)
        other.kept, other.where, other._free = self.kept.copy(), self.where.copy(), self._free.copy()
        return other

    def keep_only(self, kept: Mask) -> None:
        """Pods go back to a home that is kept again. Those on a node that is given up are left over."""
        opened, closed = np.append(kept & ~self.kept, False), np.append(self.kept & ~kept, False)
        returning = np.flatnonzero(opened[self._homes])
        self._unassign(returning[self.where[returning] != NOWHERE])
        self.where[returning] = self._homes[returning]
        self.where[closed[self.where]] = NOWHERE
        self._free[:, closed[:-1]] = self._room[:, closed[:-1]]
        self.kept = kept.copy()

    def give_up_on(self, pods: Indexes) -> None:
        """They stay without a place, and no longer count as left over."""
        self._wanted = self._wanted.copy()
        self._wanted[pods] = False

    def fill(self) -> None:
        """Places the left-over pods that fit, largest first."""
        for pods in self.batches(self.left_over):
            nodes = np.flatnonzero(self.kept & self._allowed[self._kinds[pods[0]]])
            size = self._sizes[:, pods[0], None]
            while len(pods) and len(nodes := nodes[(size <= self._free.take(nodes, 1)).all(0)]):
                # Equal pods go to several nodes at once, which keeps the work in proportion to the cluster.
                count = min(len(pods), 1 + len(nodes) // 4)
                chosen = nodes[np.argsort(self._misfit(size, nodes), kind="stable")[:count]]
                self.where[pods[:count]] = chosen
                self._free[:, chosen] -= size
                pods = pods[count:]

    def batches(self, pods: Indexes) -> list[Indexes]:
        """Pods of one size and kind together, the largest first."""
        pods = pods[np.argsort(self._alike[pods], kind="stable")]
        return np.split(pods, np.flatnonzero(np.diff(self._alike[pods])) + 1) if len(pods) else []

    def hosts(self, pod: int) -> Mask:
        """The nodes that would take the pod if no other pod had been moved to them."""
        mask: Mask = self._allowed[self._kinds[pod]] & (self._sizes[:, pod, None] <= self._room).all(0)
        return mask

    def exchange(self, most_steps: int) -> int:
        """Makes way for left-over pods by displacing easier ones, and returns the steps that it took.

        A pod counts as harder each time that it finds no room, which keeps the search from going in circles. If some
        pods are left over in the end, the state is the best that was seen.
        """
        hardness, waiting = self._bulk.copy(), self.left_over.tolist()
        least_left, best = self._bulk[waiting].sum(), self.fork()
        steps, best_step, hostless = 0, 0, 0.0
        while waiting and steps < min(most_steps, best_step + max(_MOST_IDLE_STEPS, most_steps // 5)):
            steps += 1
            pod = max(waiting, key=hardness.__getitem__)
            waiting.remove(pod)
            size, hosts = self._sizes[:, pod, None], np.flatnonzero(self.kept & self.hosts(pod))
            if not len(hosts):
                hostless += self._bulk[pod]
                continue
            if len(roomy := hosts[(size <= self._free[:, hosts]).all(0)]):
                node = int(roomy[self._misfit(size, roomy).argmin()])
            else:
                hardness[pod] += self._bulk[pod]
                node, leaving = self._way_for(pod, hosts, hardness)
                self._unassign(leaving)
                waiting += leaving.tolist()
            self.where[pod] = node
            self._free[:, node] -= size[:, 0]
            if (left := hostless + self._bulk[waiting].sum()) < least_left:
                least_left, best, best_step = left, self.fork(), steps
        self.where, self._free = best.where, best._free
        return steps

    def _way_for(self, pod: int, hosts: Indexes, hardness: Values) -> tuple[int, Indexes]:
        """The node where the pods that are easiest to place again make way for this one, and those pods."""
        among = np.zeros(len(self.kept) + 1, bool)
        count = 2 + _PODS_PER_EXCHANGE * np.count_nonzero(self.kept) // len(self.where)
        among[self._random.permutation(hosts)[:count]] = True
        moved = np.flatnonzero(among[self.where] & (self.where != self._homes))
        noisy = hardness[moved] * self._random.uniform(1, 1.3, len(moved))
        noisy[self._alike[moved] == self._alike[pod]] += 100 * hardness[pod]  # displacing an equal pod gains nothing
        order = np.lexsort((noisy, self.where[moved]))
        moved, noisy = moved[order], noisy[order]
        nodes, sizes = self.where[moved], self._sizes[:, moved]
        short = self._sizes[:, pod, None] - self._free[:, nodes]

        # Two ways to displace each pod: alone, or with all the easier pods that were moved to its node.
        first = np.searchsorted(nodes, nodes)
        freed, summed = sizes.cumsum(1), noisy.cumsum()
        freed, summed = freed - (freed - sizes)[:, first], summed - (summed - noisy)[first]
        alone = np.where((sizes >= short).all(0), noisy, np.inf)
        together = np.where((freed >= short).all(0), summed, np.inf)
        if alone.min() <= together.min():
            last = int(alone.argmin())
            return int(nodes[last]), moved[last : last + 1]
        last = int(together.argmin())
        return int(nodes[last]), moved[first[last] : last + 1]

    def _misfit(self, size: Values, nodes: Indexes) -> Values:
        """Low where the room has the pod's proportions, so that no resource is spent long before the others."""
        free, wanted = self._weights * self._free[:, nodes], (self._weights * size)[:, 0]
        length = np.sqrt((free * free).sum(0)) + 1e-12
        misfit: Values = _TIGHTNESS * length - wanted @ free / (length * (np.linalg.norm(wanted) + 1e-12))
        return misfit

    def _unassign(self, moved: Indexes) -> None:
        np.add.at(self._free.T, self.where[moved], self._sizes[:, moved].T)
        self.where[moved] = NOWHERE


def _number_alike(table: Values) -> Indexes:
    """Equal columns get one number. The numbers rise with the last row."""
    order = np.lexsort(table)
    numbers = np.zeros(len(order), np.intp)
    numbers[order[1:]] = np.diff(table[:, order]).any(0).cumsum()
    return numbers
