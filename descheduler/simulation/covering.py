"""Chooses nodes by sums alone: the cheapest set whose supply of each thing meets the need for it."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from descheduler.simulation.nodes import Indexes, Mask, Values

_PRICING_ROUNDS = 60
_ROUNDING = 1e-9


class Covering:
    """`supply` has a row for each need and a column for each node. A need that all nodes cannot meet takes them all."""

    def __init__(self, supply: Values, need: Values, costs: Values) -> None:
        need = np.minimum(need, supply.sum(1))
        shares = np.minimum(supply[need > 0] / need[need > 0, None], 1)
        distinct = list({row.tobytes(): row for row in shares}.values())
        self._shares: Values = np.array(distinct).reshape(len(distinct), len(costs))
        self._costs = costs
        self.worth: Values = self._shares.sum(0)  # of each node's supply, at the prices that `cheapest` finds

    def cheapest(self, given: Mask) -> Mask:
        """The given nodes and a cheap choice of others.

        Each need gets a price, which rises while the nodes that are the best buys leave it unmet.
        """
        short = 1 - _ROUNDING - self._shares[:, given].sum(1)
        if not (short > 0).any():
            return given.copy()
        optional = np.flatnonzero(~given)
        shares, costs, short = self._shares[short > 0], self._costs[optional], short[short > 0, None]
        offers = np.minimum(shares[:, optional], short + _ROUNDING) / short
        prices, best, least = np.ones(len(short)), optional, np.inf
        for turn in range(_PRICING_ROUNDS):
            order = np.argsort(-(prices @ offers) / costs, kind="stable")
            met = offers[:, order].cumsum(1)
            enough = order[: np.count_nonzero((met < 1).any(0)) + 1]
            if costs[enough].sum() < least:
                best, least, self.worth = optional[enough], costs[enough].sum(), prices @ (shares / short)
            paid_for = min(int(np.count_nonzero(prices @ met < prices.sum())), len(order) - 1)
            prices = prices * np.exp(np.clip(8 * (1 - met[:, paid_for]), -1, 1) / np.sqrt(1 + turn))
            prices /= prices.sum()
        return self._without_surplus(given, best)

    def cheaper(self, kept: Mask, in_play: Indexes) -> Iterator[Mask]:
        """Each choice that differs from `kept` in those nodes alone, meets the needs and costs less; cheapest first."""
        changes = _combinations(len(in_play)) - kept[in_play]
        costs = changes @ self._costs[in_play]
        changes, costs = changes[costs < -_ROUNDING], costs[costs < -_ROUNDING]
        meets = (self._shares @ kept + changes @ self._shares[:, in_play].T >= 1 - _ROUNDING).all(1)
        for change in changes[meets][np.argsort(costs[meets], kind="stable")]:
            choice = kept.copy()
            choice[in_play] ^= change != 0
            yield choice

    def _without_surplus(self, given: Mask, added: Indexes) -> Mask:
        chosen = given.copy()
        chosen[added] = True
        surplus = self._shares @ chosen - 1 + _ROUNDING
        for node in added[::-1].tolist():
            if (self._shares[:, node] <= surplus).all():
                chosen[node], surplus = False, surplus - self._shares[:, node]
        return chosen


@cache
def _combinations(count: int) -> Values:
    """A row of ones and zeros for each subset of that many things."""
    bits: Values = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(float)
    return bits
