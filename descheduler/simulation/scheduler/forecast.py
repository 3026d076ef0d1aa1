"""Where a replacement will land. Filters are proof; scores are a forecast."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from descheduler.simulation.cluster.nodes import Mask, NodeTable, some
from descheduler.simulation.scheduler import filters, scores, volumes
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.feasible import Points, Scan
from descheduler.simulation.scheduler.landing import Landing
from descheduler.simulation.scheduler.resource_scores import resource_scores_of

LEAST_CHANCE = 0.9  # of an acceptable landing, when the scheduler scores only a sample of the nodes
_SCANS_KEPT = 16  # each takes about 40 bytes for each node
_STEADY_FILTERS = filters.ALL - filters.SEE_TERMINATING
_STEADY_SCORES = frozenset({"NodeAffinity", "PodTopologySpread", "ImageLocality"})
_CHANGING_SCORES = frozenset({"TaintToleration", "InterPodAffinity"})  # with steering, and as terminating pods go


class Forecast:
    """Nobody knows when a terminating pod will go, so a landing must be good both with them all and with none.

    That also means that no move counts on room that another frees.
    `candidates` are the nodes that the scheduler accepts, and `feasible` those of them where the pod can also start.
    """

    def __init__(self, attempt: SchedulingCycle) -> None:
        steady = filters.checks(attempt, _STEADY_FILTERS)
        self._steady = filters.passing(steady, attempt.nodes.all)
        rest = self._changing_checks(attempt)
        self.candidates = filters.passing(rest, self._steady)
        self.needs_own_room = attempt.own and not attempt.released and not some(self.candidates)
        if self.needs_own_room:  # it stays Pending until the old pod has gone
            attempt = attempt.variant(own=False, others=True)
            rest = self._changing_checks(attempt)
            self.candidates = filters.passing(rest, self._steady)
        self._start_checks = [*attempt.startable, *(() if attempt.is_plain else volumes.missing_drivers(attempt))]
        self.feasible = self._startable(self.candidates)
        self.attempt, self._checks = attempt, steady + rest + self._start_checks
        self._later_view: tuple[SchedulingCycle, Mask] | None = None
        self._steady_points: dict[Scan, list[Points]] = {}  # both views often share their feasible nodes

    @property
    def certain(self) -> Mask:
        """The nodes that pass the filters whenever the pod is scheduled."""
        if not self.attempt.cluster.terminating_count or filters.departures_only_help(self.attempt):
            return self.feasible
        return self.feasible & self._later()[1]

    @property
    def samples(self) -> bool:
        """The scheduler of a large cluster scores only some of the nodes."""
        count = len(self.attempt.nodes)
        return self.attempt.profile.sample_size(count) < count

    def rejections(self, among: Mask) -> dict[str, Mask]:
        return filters.rejections(self._checks, among)

    def landing(self, acceptable: Mask, steered: Mask | None = None, *, least_chance: float = LEAST_CHANCE) -> Landing:
        """Needs at least one acceptable node in `certain`."""
        acceptable = self._startable(acceptable)
        now = self._pick(self._totals(self.attempt, self.candidates, steered), acceptable, least_chance)
        if not now.good or not self.attempt.cluster.terminating_count:
            return now
        scored_later = self._totals(*self._later(), steered)
        if now.is_the_same_with(*scored_later):
            return now
        later = self._pick(scored_later, acceptable, least_chance)
        if not later.good:
            return later
        now.add_later(later, self.candidates)
        return now

    def dead_end(self) -> tuple[int, str] | None:
        """A node that the scheduler may well pick although the pod cannot run there, and why it cannot."""
        if not (self._start_checks and some(self.candidates & ~self.feasible)):
            return None
        if (landing := self.landing(self.attempt.nodes.all)).good:
            return None
        node = int(landing.nodes()[0])
        return node, next(reason for reason, passing in self._start_checks if not passing[node])

    def landing_later(self, acceptable: Mask) -> Landing:
        """Where it is sure to land once the other terminating pods have gone. It must have room before that."""
        return self._pick(self._totals(*self._later(), None), acceptable & self.certain, 1.0)

    def best(self, among: Mask) -> int:
        """The node of `among` that would score highest if every feasible node were scored; the first of equals.

        Needs at least one node of `among` in `feasible`.
        """
        scan, totals = self._totals(self.attempt, self.candidates, None)
        wanted = self._startable(among)[scan.indexes]
        scored, totals = scan.indexes[wanted], totals[wanted]
        return int(scored[totals == totals.max()].min())

    def _changing_checks(self, attempt: SchedulingCycle) -> list[filters.Check]:
        """A node is refused for its first reason, so these add nothing once every node has one."""
        return filters.checks(attempt, filters.SEE_TERMINATING) if some(self._steady) else []

    def _startable(self, among: Mask) -> Mask:
        return filters.passing(self._start_checks, among) if self._start_checks else among

    def _later(self) -> tuple[SchedulingCycle, Mask]:
        if self._later_view is None:
            attempt = self.attempt.variant(own=self.attempt.own, others=False)
            self._later_view = attempt, filters.passing(self._changing_checks(attempt), self._steady)
        return self._later_view

    def _totals(self, attempt: SchedulingCycle, feasible: Mask, steered: Mask | None) -> tuple[Scan, Points]:
        cluster = attempt.cluster
        scan = cluster.cached("scans", lambda: _scans_of(cluster.nodes))(feasible.tobytes())
        attempt.steered = cluster.steered if steered is None else steered
        if scan not in self._steady_points:
            self._steady_points[scan] = list(scores.weighted(attempt, scan, _STEADY_SCORES).values())
        totals = resource_scores_of(attempt).totals(attempt).take(scan.indexes)
        for points in (*self._steady_points[scan], *scores.weighted(attempt, scan, _CHANGING_SCORES).values()):
            totals += points
        return scan, totals

    def _pick(self, scored: tuple[Scan, Points], acceptable: Mask, least_chance: float) -> Landing:
        scan, totals = scored
        unacceptable, sample = ~acceptable.take(scan.indexes), self.attempt.profile.sample_size(len(acceptable))
        return Landing(scan, totals, unacceptable=unacceptable, sample=sample, least_chance=least_chance)


def _scans_of(nodes: NodeTable) -> Callable[[bytes], Scan]:
    """From the bytes of a mask of feasible nodes."""
    return lru_cache(_SCANS_KEPT)(lambda feasible: Scan(nodes, np.frombuffer(feasible, bool)))
