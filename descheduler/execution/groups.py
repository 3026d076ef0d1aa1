"""Follows groups of moves to their end: a node emptied, or a Pending pod bound."""

from dataclasses import dataclass, field

from descheduler.execution.flights import Flight, Outcome
from descheduler.execution.mirror import Mirror
from descheduler.planning.disruptions import Group, Room

EMPTIED = "Emptied"


@dataclass
class Progress:
    group: Group
    size: int
    flights: list[Flight] = field(default_factory=list)
    broken: bool = False
    result: str = ""

    def conclude(self, mirror: Mirror, *, final: bool) -> str:
        """The result, or "" while it is still open."""
        beneficiary = mirror.latest(self.group.beneficiary) if isinstance(self.group, Room) else None
        moved = sum(flight.outcome is not Outcome.NO_HELP for flight in self.flights)
        done = moved == self.size and all(flight.outcome for flight in self.flights)
        if beneficiary and beneficiary.node:
            return f"Bound on {beneficiary.node}"
        if self.broken or (final and moved < self.size):
            return f"Partial: {moved} of {self.size} pods moved" if self.flights else "Not started"
        if beneficiary:
            return "Still Pending" if final or (done and all(flight.overdue for flight in self.flights)) else ""
        return EMPTIED if done or final else ""
