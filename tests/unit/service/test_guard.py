"""Which evictions wait for the executor's lock."""

from types import SimpleNamespace

import pytest

from descheduler.execution.guard.guard import GuardAnswer
from descheduler.planning.config.drains import Drains
from descheduler.service import guard
from descheduler.testing import deployment, node
from tests.specs import taints
from tests.unit.rig import Rig


@pytest.mark.parametrize(
    ("as_watched", "as_read", "known", "is_judged"),
    [
        ("open", "open", set(), False),
        ("cordoned", "cordoned", set(), True),
        ("open", "cordoned", set(), True),
        ("open", "open", {"default/web-0"}, True),
        ("unknown", "open", set(), True),
    ],
)
def test_a_pod_on_an_open_node_passes_unless_the_guard_knows_it(monkeypatch, as_watched, as_read, known, is_judged):
    rig = Rig([node("open"), node("cordoned", cordoned=True), *deployment("web", ["open"])])
    rig.start(taints())
    nodes = rig.cache.snapshot.nodes
    monkeypatch.setattr(guard, "read_node", lambda *_: nodes[as_read])
    live = SimpleNamespace(
        is_awake=True,
        look_up=lambda *name: (rig.cache.named(*name), nodes.get(as_watched)),
        exchange_holds=lambda _: ({}, known),
        answer_eviction=lambda *_: GuardAnswer(429, "held"),
    )
    calls = guard.GuardCalls(
        SimpleNamespace(live=live, source=SimpleNamespace(client=None)), lambda: Drains(guard=True)
    )
    calls.repeats([])
    assert calls.answer("default", "web-0", "", None) == ((429, "held") if is_judged else (0, ""))
