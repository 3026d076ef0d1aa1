"""What emptied nodes cost, and so what removing them saves."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from descheduler.model.node import Node

HOURS_IN_A_MONTH = 730  # a twelfth of a year, as cloud price lists count
PriceOf = Callable[[Node], float | None]


class Saving(Struct, rename="camel"):
    """In the currency of the policy's prices. Nodes without a price add nothing, so the true saving is then higher."""

    nodes: int
    per_hour: float
    per_month: float
    unpriced_nodes: int

    def __str__(self) -> str:
        if self.unpriced_nodes and self.unpriced_nodes == self.nodes:
            return "an unknown amount, for want of prices"
        amount = f"{self.per_hour:,.{2 if self.per_hour >= 1 else 3}f} an hour, {self.per_month:,.2f} a month"
        if self.unpriced_nodes:
            return f"at least {amount} ({self.unpriced_nodes} of the {self.nodes} nodes have no price)"
        return amount


def saving_of(removed: Iterable[Node], price_of: PriceOf) -> Saving:
    prices = [price_of(node) for node in removed]
    per_hour = sum(price for price in prices if price is not None)
    return Saving(
        nodes=len(prices),
        per_hour=round(per_hour, 4),
        per_month=round(per_hour * HOURS_IN_A_MONTH, 2),
        unpriced_nodes=prices.count(None),
    )
