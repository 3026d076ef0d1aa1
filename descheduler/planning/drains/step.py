"""What all the moves of a drain have in common."""

import math

from descheduler.model.pod import Pod
from descheduler.planning.config.drains import Drains
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.context import Context
from descheduler.planning.policy import Step
from descheduler.planning.request_rules import Priority, Rules
from descheduler.planning.strategy import Strategy
from descheduler.simulation.cluster.nodes import Mask

COMMAND, GUARD = "Drain", "DrainGuard"  # they stand where a strategy's name does
REASON, REOPENED = "its node is being drained", "its node is no longer being drained"
CAME_BACK = "it has come to the node during the drain, as its own replacement would"
DRAIN_RULES = Rules(
    priority=Priority.AWAITED,
    heeds_protections=False,
    must_leave=True,
    starts_slowly=False,
    while_draining=True,
    most_tries=math.inf,
)


class Draining(Strategy, frozen=True, kw_only=True):
    marks_of_a_drain: Drains = Drains()

    def staying_nodes(self, ctx: Context, _: Pod) -> Mask:
        """A pod that tolerates the cordon must not land on another node that is being drained."""
        return ctx.cached("staying", lambda: ~ctx.nodes.where(self.marks_of_a_drain.is_draining))


def drain_step(name: str, strategy: Draining) -> Step:
    return Step("drains", name, DefaultEvictor(), strategy)
