"""Rehearses a drain of the node `a` at a fixed time."""

from typing import NamedTuple

from descheduler.model.duration import Duration
from descheduler.planning.drains.command import NodeDrain, drain_policy
from descheduler.planning.drains.rehearsal import rehearse
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, node
from tests.unit.objects import snapshot_of

NODES = [node(name) for name in "abcd"]


class Rehearsed(NamedTuple):
    moves: dict  # by the pod's name
    staying: dict  # the refusal of each
    notes: list

    @property
    def waves(self):
        return {name: move.wave for name, move in self.moves.items()}

    @property
    def codes(self):
        return {name: refusal.code for name, refusal in self.staying.items()}


def rehearsed(
    objects, *, nodes=NODES, downtime=False, pending=False, grace=None, schedulers=None, unawaited=(), **flags
):
    policy = drain_policy(
        NodeDrain(nodes=("a",), **flags),
        allow_downtime=downtime,
        allow_pending=pending,
        surge="WhenNeeded",
        traffic_grace=Duration("3s"),
        min_ready_seconds=10,
        grace_period_seconds=grace,
    ).with_rules(unawaited=frozenset(unawaited))
    _, plan, staying = rehearse(snapshot_of(*nodes, *objects), policy, schedulers or Schedulers(), NOW)
    moves = {move.pod.name: move for move in plan.evictions}
    return Rehearsed(moves, {skip.pod.name: skip.refusal for skip in staying}, plan.notes)
