"""`drain` works to the deadline of its node, with or without a --timeout."""

import pytest

from descheduler.execution.config import RunConfig
from descheduler.execution.drain_deadlines import DrainDeadlines
from descheduler.planning.drains.command import deadline_of
from descheduler.testing import node
from tests.unit.execution.guard.scenarios import SPOT, guarded


@pytest.mark.parametrize(
    ("timeout", "evict_by"), [(0, {"old": 80}), (600, {"old": 80, "new": 565}), (40, {"old": 20, "new": 20})], ids=str
)
def test_a_spot_notice_ends_a_drain_unless_its_timeout_is_sooner(timeout, evict_by):
    rig = guarded(nodes=[node("old", taints=[SPOT]), node("new")])
    policy, deadlines = rig._config.policy, DrainDeadlines()
    config = RunConfig(
        policy=policy,
        schedulers=rig._config.schedulers,
        only_nodes=frozenset({"old", "new"}),
        deadline=deadline_of(timeout, policy, now=0),
    )
    for now in (0, 10):
        found = deadlines.follow(config, rig.cache.snapshot.nodes, now)
        assert {name: each.evict_by for name, each in found.items()} == evict_by
