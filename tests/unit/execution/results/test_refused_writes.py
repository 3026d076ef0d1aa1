"""What follows when the API server refuses a release or an eviction."""

import pytest

from descheduler.testing import deployment, node
from tests.specs import ballast
from tests.unit.execution.scenarios import SURGING, held, outcomes, rules
from tests.unit.rig import Rig
from tests.unit.toy_api import DENIAL, LOST, SERVER_ERROR, THROTTLED

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
WEB = deployment("web", ["old"])


def once(verb, fault):
    faults = [fault]
    return lambda asked, *_: faults.pop() if faults and asked == verb else None


def test_a_surge_that_the_api_server_keeps_from_finishing_is_an_error():
    rig = Rig([*NODES, *WEB])
    rig.api.fault = lambda verb, *_: SERVER_ERROR if verb == "evict" else None
    assert "could not be finished" in rig.run(SURGING).failures[0]


def test_a_pod_that_may_not_be_evicted_is_not_released():
    rig = Rig([*NODES, *WEB, *deployment("api", ["old"])])
    rig.api.fault = lambda verb, name, _: DENIAL if "evict" in verb and name == "api-0" else None
    record = rig.run(SURGING)
    assert (outcomes(record), rig.live("api")) == ({"web-0": "AsExpected"}, {"api-0": "old"})


def test_a_denial_that_no_dry_run_showed_starts_a_back_off():
    rig = Rig([*NODES, *WEB])
    rig.api.fault = lambda verb, *_: DENIAL if verb == "evict" else None
    assert outcomes(rig.run(SURGING)) == {"web-0": "Undone"}
    rig.pass_time(60)
    rig.run(SURGING)
    assert held(rig) == {"web-0": "Backoff"}


@pytest.mark.parametrize("verb", ["patch", "dry evict", "dry patch"])
@pytest.mark.parametrize("fault", [SERVER_ERROR, THROTTLED, LOST], ids=["500", "429", "lost answer"])
def test_one_passing_error_costs_nothing(verb, fault):
    rig = Rig([*NODES, *WEB])
    rig.api.fault = once(verb, fault)
    record = rig.run(rules({"direct": True}, surge="WhenNeeded"))
    assert (outcomes(record), record.failures, rig.litter()) == ({"web-0": "AsExpected"}, [], [])
    assert record.results[0].planned.direct
