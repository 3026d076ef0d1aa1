"""One pod on a node that is being drained, from the first eviction that is held until the pod has gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from descheduler.execution.batch import Batch
from descheduler.execution.moves.active_move import ActiveMove
from descheduler.execution.queue.move_queue import QueuedMove
from descheduler.execution.record import HoldEnd
from descheduler.execution.tries import Tries
from descheduler.model.owners import Owner
from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove
from descheduler.simulation.cluster.pods import Workload


class Attempt(NamedTuple):
    """A move that has been submitted."""

    batch: Batch
    queued: QueuedMove


@dataclass(eq=False, kw_only=True)
class Hold:
    pod: Pod
    workload: Workload
    owner: Owner | None
    since: float  # when its node's drain began
    opened_at: float
    asked_at: float | None = None  # of the latest eviction; None if only an urgent taint calls for the move
    held_since: float | None = None  # when an eviction was first held
    trusted_until: float = 0  # a read has shown its node as draining, and the watch has until then to agree
    waiting_for: str = "its move to start"
    tries: Tries = field(default_factory=Tries)
    planned: PlannedMove | None = None  # until it is submitted
    attempt: Attempt | None = None
    move: ActiveMove | None = None  # the pod's latest, whoever began it
    passes: HoldEnd | None = None  # why its evictions are let through
    why: str = ""  # the same, as a sentence
    was_unready: bool = False  # when it was last asked for, so that its eviction passed
    is_given_up: bool = False  # our own request was refused, and we make no further one
    unhelped_since: float | None = None  # nothing has been seen since then that would let it move
    is_recorded: bool = False

    @property
    def is_submitted(self) -> bool:
        return self.planned is not None or self.attempt is not None

    def let_through(self, end: HoldEnd, why: str) -> None:
        self.passes, self.why, self.planned = end, why, None
