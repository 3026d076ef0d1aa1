"""Short ways to plan with one strategy."""

from descheduler.testing import plan, policy
from tests.specs import (
    moves,
)


def run(objects, top=None, **strategies):
    return plan(policy(top, **strategies), objects)


def evicted(objects, top=None, **strategies):
    return list(moves(run(objects, top, **strategies)))
