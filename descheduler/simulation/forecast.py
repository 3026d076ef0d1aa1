"""Where a replacement will land. Filters are proof; scores are a forecast."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from descheduler.simulation import filters, scores, volumes
from descheduler.simulation.attempt import Attempt
from descheduler.simulation.nodes import Indexes, Mask, Values

Ranks = NDArray[np.int32]
LEAST_CHANCE = 0.9  # of an acceptable landing, when the scheduler scores only a sample of the nodes
_STEADY_FILTERS = filters.ALL - filters.SEE_TERMINATING
_STEADY_SCORES = scores.ALL - scores.SEE_TERMINATING - {"TaintToleration"}
_OTHER_SCORES = scores.ALL - _STEADY_SCORES


class Landing(NamedTuple):
    good: bool
    nodes: Indexes  # the acceptable winners if good, else those that spoil it; best first
    chance: float
    rivals: Mask | None = None  # if not good: the unacceptable nodes that can beat an acceptable one


class Forecast:
    """Nobody knows when a terminating pod will go, so a landing must be good both with them all and with none.

    That also means that no move counts on room that another frees.
    `candidates` are the nodes that the scheduler accepts, and `feasible` those of them where the pod can also start.
    """

    def __init__(self, attempt: Attempt) -> None:
        steady = list(filters.checks(attempt, _STEADY_FILTERS))
        self._steady = filters.passing(steady, attempt.nodes.all)
        mounts = list(volumes.missing_drivers(attempt))
        self._startable = filters.passing(mounts, attempt.nodes.all)
        rest = list(filters.checks(attempt, filters.SEE_TERMINATING))
        self.candidates = filters.passing(rest, self._steady)
        self.needs_own_room = attempt.own and not attempt.released and not np.count_nonzero(self.candidates)
        if self.needs_own_room:  # it stays Pending until the old pod has gone
            attempt = attempt.variant(own=False, others=True)
            rest = list(filters.checks(attempt, filters.SEE_TERMINATING))
            self.candidates = filters.passing(rest, self._steady)
        self.feasible = self.candidates & self._startable
        self.attempt, self._checks = attempt, steady + rest + mounts
        self._scored: dict[bytes, tuple[Indexes, Indexes, Values]] = {}  # by feasible set, which both views often share

    @cached_property
    def _later(self) -> tuple[Attempt, Mask]:
        attempt = self.attempt.variant(own=self.attempt.own, others=False)
        return attempt, self._steady & filters.feasible(attempt, filters.SEE_TERMINATING)

    @property
    def certain(self) -> Mask:
        """The nodes that pass the filters whenever the pod is scheduled."""
        return self.feasible & self._later[1] if self.attempt.cluster.ghosts else self.feasible

    @property
    def samples(self) -> bool:
        """The scheduler of a large cluster scores only some of the nodes."""
        count = len(self.attempt.nodes)
        return self.attempt.profile.sample_size(count) < count

    def rejections(self, among: Mask) -> dict[str, Mask]:
        return filters.rejections(self._checks, among)

    def landing(self, acceptable: Mask, steered: Mask | None = None, *, least_chance: float = LEAST_CHANCE) -> Landing:
        """Needs at least one acceptable node in `certain`."""
        acceptable = acceptable & self._startable
        now = self._pick(self.attempt, self.candidates, acceptable, steered, least_chance)
        if not now.good or not self.attempt.cluster.ghosts:
            return now
        later = self._pick(*self._later, acceptable, steered, least_chance)
        if not later.good:
            return later
        extra = self.candidates.copy()
        extra[now.nodes] = False
        return Landing(
            True, np.concatenate((now.nodes, later.nodes[extra[later.nodes]])), min(now.chance, later.chance)
        )

    def landing_later(self, acceptable: Mask) -> Landing:
        """Where it is sure to land once the other terminating pods have gone. It must have room before that."""
        return self._pick(*self._later, acceptable & self.certain, None, 1.0)

    def best(self, among: Mask) -> int:
        """The node of `among` that would score highest if every feasible node were scored; the first of equals.

        Needs at least one node of `among` in `feasible`.
        """
        _, scored, totals = self._totals(self.attempt, self.candidates, None)
        wanted = (among & self._startable)[scored]
        scored, totals = scored[wanted], totals[wanted]
        return int(scored[totals == totals.max()].min())

    def _totals(self, attempt: Attempt, feasible: Mask, steered: Mask | None) -> tuple[Indexes, Indexes, Values]:
        """The feasible nodes' positions in the scan order, their indexes, and their scores."""
        order, key = attempt.nodes.scan_order, feasible.tobytes()
        attempt.steered = attempt.cluster.steered if steered is None else steered
        if key not in self._scored:
            positions = feasible[order].nonzero()[0]
            among = order[positions]
            steady = sum(scores.weighted(attempt, among, _STEADY_SCORES).values(), np.zeros(len(among)))
            self._scored[key] = positions, among, steady
        positions, among, steady = self._scored[key]
        return positions, among, sum(scores.weighted(attempt, among, _OTHER_SCORES).values(), steady)

    def _pick(
        self, attempt: Attempt, feasible: Mask, acceptable: Mask, steered: Mask | None, least_chance: float
    ) -> Landing:
        order = attempt.nodes.scan_order
        positions, among, totals = self._totals(attempt, feasible, steered)
        # The lowest bit lets an unacceptable node win a tie, since the winner of a tie cannot be foreseen.
        ranks = totals.astype(np.int32) * 2 + ~acceptable[among]
        sample = attempt.profile.sample_size(len(order))
        winners = _window_maxima(ranks, sample) if len(among) > sample else ranks.max(keepdims=True)
        lost = (winners & 1).astype(bool)
        if len(winners) == 1 or not np.count_nonzero(lost):
            chance = float(not lost[0])
        else:  # a search that starts on an infeasible node runs on to the next feasible one
            previous = np.concatenate((positions[-1:] - len(order), positions[:-1]))
            chance = 1 - int((positions - previous)[lost].sum()) / len(order)
        good = chance > 0 and chance >= least_chance
        deciding = winners[lost != good]
        won = np.zeros(winners.max() + 1, bool)
        won[deciding] = True
        contenders = (ranks >= deciding.min()).nonzero()[0]
        chosen = contenders[won[ranks[contenders]]]
        # Best first, and equals by name. One key sorts many times faster than two.
        nodes = np.sort(among[chosen] - ranks[chosen].astype(np.intp) * len(order)) % len(order)
        if good:
            return Landing(True, nodes, chance)
        ours = np.where(ranks & 1, 0, ranks)
        bar = (_window_maxima(ours, sample)[lost] if len(among) > sample else ours.max(keepdims=True)).min()
        rivals = attempt.nodes.none.copy()
        rivals[among[ranks > bar]] = True
        return Landing(False, nodes, chance, rivals & ~acceptable)


def _window_maxima(values: Ranks, size: int) -> Ranks:
    """The maximum of each run of `size` values, wrapping round: the scheduler starts where its last search ended."""
    count, span = len(values), 1
    values = np.concatenate((values, values[: size - 1]))
    while span < size:
        step = min(span, size - span)
        values, span = np.maximum(values[:-step], values[step:]), span + step
    return values[:count]
