"""A lander makes a replacement land where the plan wants it. Without one, the scheduler's own choice is trusted."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from descheduler.execution.commands import Command
from descheduler.execution.flight import Flight
from descheduler.execution.groups import GroupProgress


class Situation(NamedTuple):
    """What a lander gets to see at each step."""

    flights: Sequence[Flight]
    groups: Sequence[GroupProgress]  # those that have begun, and are not concluded
    steering_ahead: bool  # whether a move that has yet to start was planned with taints


class Lander(Protocol):
    def send_off(self, flight: Flight, now: float) -> list[Command]:
        """What must be done just before the flight's first write."""

    def follow(self, situation: Situation, now: float) -> list[Command]:
        """What must be done at this step."""

    def close(self) -> list[Command]:
        """Takes back all that it has put on the cluster."""
