"""Which node wins, given the scores. The scheduler of a large cluster compares only a sample, so that is a chance."""

import numpy as np

from descheduler.simulation.cluster.nodes import Indexes, Mask, some
from descheduler.simulation.scheduler.feasible import Points, Scan


class Landing:
    """`good` and `chance` decide a move. Who wins costs as much again to find, and is worked out only when asked."""

    def __init__(self, scan: Scan, totals: Points, *, unacceptable: Mask, sample: int, least_chance: float) -> None:
        self._scan, self._totals, self._sample = scan, totals, sample
        # The lowest bit lets an unacceptable node win a tie, since the winner of a tie cannot be foreseen.
        self._ranks = totals + totals
        self._ranks += unacceptable
        self._winners = self._winners_of(self._ranks)
        self._lost = self._winners & 1
        if len(self._winners) == 1:
            self.chance = float(not self._lost[0])
        else:
            self.chance = 1 - scan.searches_starting(self._lost) / len(scan.nodes)
        self.good = self.chance > 0 and self.chance >= least_chance
        self._later: tuple[Landing, Mask] | None = None

    def is_the_same_with(self, scan: Scan, totals: Points) -> bool:
        """Whether other totals differ only on nodes that win no sample, with them or without."""
        if scan is not self._scan:
            return False
        can_win = np.maximum(totals, self._totals) >= self._winners.item(self._winners.argmin()) >> 1
        can_win &= totals != self._totals
        return not some(can_win)

    def add_later(self, later: "Landing", candidates: Mask) -> None:
        """Takes in another good landing, whose winners among `candidates` come after its own."""
        self._later, self.chance = (later, candidates), min(self.chance, later.chance)

    def nodes(self, most: int | None = None) -> Indexes:
        """The acceptable winners if good, else those that spoil it; best first."""
        nodes = self._deciding_nodes()
        if self._later and (most is None or len(nodes) < most):
            later, candidates = self._later
            extra, theirs = candidates.copy(), later.nodes()
            extra[nodes] = False
            nodes = np.concatenate((nodes, theirs[extra[theirs]]))
        return nodes[:most]

    def rivals(self) -> Mask:
        """Of a landing that is not good: the unacceptable nodes that can beat an acceptable one."""
        unacceptable = (self._ranks & 1).astype(bool)
        bar = self._winners_of(np.where(unacceptable, 0, self._ranks))[self._lost > 0].min()
        rivals = self._scan.nodes.none.copy()
        rivals[self._scan.indexes[unacceptable & (self._ranks > bar)]] = True
        return rivals

    def _deciding_nodes(self) -> Indexes:
        ranks, winners, count = self._ranks, self._winners, len(self._scan.nodes)
        # Neighbouring samples mostly have one winner, so it is enough to look where that changes.
        distinct = {*winners.compress(winners[:-1] != winners[1:]).tolist(), winners.item(-1)}
        deciding = [rank for rank in distinct if rank & 1 != self.good]
        if len(deciding) == 1:
            equals = self._scan.indexes.compress(ranks == deciding[0])
            equals.sort()
            return equals
        won = np.zeros(max(distinct) + 1, bool)
        won.put(deciding, True)
        contenders = (ranks >= min(deciding)).nonzero()[0]
        their_ranks = ranks.take(contenders).astype(np.intp)
        # Best first, and equals by name. One key sorts many times faster than two.
        keys: Indexes = (self._scan.indexes.take(contenders) - their_ranks * count).compress(won.take(their_ranks))
        keys.sort()
        return keys % count

    def _winners_of(self, ranks: Points) -> Points:
        """The best rank of each sample that the scheduler may take."""
        if len(ranks) > self._sample:
            return _window_maxima(ranks, self._sample)
        return ranks.take([ranks.argmax()])


def _window_maxima(values: Points, size: int) -> Points:
    """The maximum of each run of `size` values, wrapping round: the scheduler starts where its last search ended."""
    values, span = np.concatenate((values, values[: size - 1])), 1
    while 2 * span < size:
        values, span = np.maximum(values[:-span], values[span:]), 2 * span
    return np.maximum(values[: span - size], values[size - span :])
