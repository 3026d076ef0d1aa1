"""The time that a drain has, and the steps that it leaves out for lack of time."""

import math
from typing import NamedTuple

from descheduler.model.pod import Shape

LAG_SECONDS = 5  # a drainer's pause between tries, and the kubelet's time to report that a pod has stopped


class Deadline(NamedTuple):
    """Of one node."""

    evict_by: float  # its last eviction is due then, so that the pod has time to stop
    is_lost: bool = False  # the node goes soon afterwards, with whatever still runs there
    ends_at: float = math.inf  # nobody evicts after that. Without an end, a drainer takes over at `evict_by`.
    began: float = 0
    stop_by: float = math.inf  # its pods must have stopped by then

    def for_pod(self, shape: Shape) -> "Deadline":
        """Sooner for one that says that it is slow to stop."""
        return self.leaving(shape.stop_seconds).leaving(shape.longest_sleep)

    def leaving(self, stop_seconds: int) -> "Deadline":
        """A --timeout that is too short for that anyway is no reason to leave out every step."""
        latest = self.stop_by - stop_seconds
        may_help = self.is_lost or self.ends_at == math.inf or latest >= self.began
        return self._replace(evict_by=latest) if may_help and latest < self.evict_by else self


class Pace(NamedTuple):
    """The steps that a workload's moves have time for."""

    floor: bool = True  # a replacement must stay Ready for minReadySeconds
    grace: bool = True  # traffic is stopped first
    turns: bool = True  # the parts of a system wait for one another
    waves: bool = True  # pods without a budget wait for one another's replacements
    surge: bool = True  # the last available pod waits for its replacement


UNHURRIED = Pace()
