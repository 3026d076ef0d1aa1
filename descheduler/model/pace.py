"""The time that a drain has, and the steps that it leaves out for lack of time."""

import math
from typing import NamedTuple


class Deadline(NamedTuple):
    """Of one node."""

    evict_by: float  # its last eviction is due then, so that the pod has time to stop
    is_lost: bool = False  # the node goes soon afterwards, with whatever still runs there
    ends_at: float = math.inf  # nobody evicts after that. Without an end, a drainer takes over at `evict_by`.


class Pace(NamedTuple):
    """The steps that a workload's moves have time for."""

    floor: bool = True  # a replacement must stay Ready for minReadySeconds
    grace: bool = True  # traffic is stopped first
    waves: bool = True  # pods without a budget wait for one another's replacements
    surge: bool = True  # the last available pod waits for its replacement


UNHURRIED = Pace()
