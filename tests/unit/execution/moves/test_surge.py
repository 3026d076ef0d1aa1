"""A surge from its release to its eviction or its undo, also across runs."""

import pytest

from descheduler.execution import commands, events
from descheduler.model.answer import Answer, Result
from descheduler.testing import budget, deployment, node
from tests.specs import ballast
from tests.unit.execution.scenarios import on_first, outcomes, pacing
from tests.unit.rig import Rig
from tests.unit.toy_cluster import CRASHES, HEALTHY, NEVER

OLD = node("old", 64000, taints=["old"])
PROVEN = [node("new", 64000), ballast("new", 100)]


def surging():
    return Rig([OLD, *PROVEN, *deployment("web", ["old"])])


SURGE = pacing(surge="WhenNeeded")


def test_a_surge_evicts_only_when_the_replacement_is_available_and_in_the_endpoints():
    guard = budget("web", 0, 1)
    guard["spec"] = {"selector": guard["spec"]["selector"], "minAvailable": 1}
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old"]), guard])
    rig.endpoints_follow = False
    rig.after(5, lambda: (setattr(rig, "endpoints_follow", True), setattr(rig, "evicted_before", list(rig.evicted))))
    record = rig.run(SURGE)
    assert (rig.evicted_before, rig.evicted, rig.refused, rig.fewest["web"]) == ([], ["web-0"], [], 1)
    assert outcomes(record) == {"web-0": "AsExpected"} and rig.litter() == []


@pytest.mark.parametrize(
    ("trouble", "outcome", "fails"),
    [
        (lambda rig: setattr(rig, "fate", lambda _: CRASHES), "Failed", True),
        (lambda rig: setattr(rig, "refusal", "exceeded quota"), "Failed", True),
        (lambda rig: setattr(rig, "misplace", lambda _: "old"), "DidNotHelp", False),
        (lambda rig: setattr(rig, "answer", lambda _: Answer(Result.DENIED, "no")), "Undone", False),
        (lambda rig: rig.after(0.7, lambda: rig.tell(events.Stop("told to stop"))), "Undone", False),
    ],
    ids=["crash", "refused creation", "useless landing", "denied eviction", "SIGTERM"],
)
def test_a_surge_that_goes_wrong_is_undone_and_the_old_pod_has_lost_nothing(trouble, outcome, fails):
    trouble(rig := surging())
    record = rig.run(SURGE)
    assert (outcomes(record), bool(record.failures), record.evictions) == ({"web-0": outcome}, fails, [])
    assert (rig.live("web"), rig.fewest["web"], rig.litter()) == ({"web-0": "old"}, 1, [])


@pytest.mark.parametrize("replicas", [0, 3])
def test_a_scale_in_mid_surge_leaves_nothing_behind(replicas):
    rig = surging()
    rig.fate = lambda _: [(3, "Ready")]
    rig.after(2, lambda: rig.scale("web", replicas))
    assert rig.run(SURGE).failures == []
    assert len(rig.live("web")) == replicas and "web-0" not in rig.live("web") and rig.litter() == []


@pytest.mark.parametrize(("fate", "survivor"), [(HEALTHY, "new"), (CRASHES, "old")])
def test_a_later_run_finishes_or_undoes_a_surge_even_with_surge_off(fate, survivor):
    rig = surging()
    rig.fate = lambda _: fate
    rig.run(SURGE, until=lambda command: isinstance(command, commands.Release))
    rig.pass_time(3600)
    rig.run(pacing())
    assert (list(rig.live("web").values()), rig.fewest["web"], rig.litter()) == ([survivor], 1, [])


def test_a_slow_surge_spans_runs_up_to_its_expiry():
    rig = surging()
    rig.fate = lambda _: NEVER
    seen = []
    for _ in range(3):
        seen.append(outcomes(rig.run(SURGE))["web-0"])
        rig.pass_time(1)
    assert seen == ["StillSurging", "StillSurging", "Undone"]
    assert (rig.live("web"), rig.litter()) == ({"web-0": "old"}, []) and rig.store.backoff()


def test_a_planned_surge_never_turns_into_downtime():
    rig = surging()
    rig.before = on_first(commands.Check, lambda: rig.objects[-2]["spec"].update(paused=True))
    (skip,) = rig.run(SURGE).dropped
    assert rig.evicted == [] and skip.refusal.detail.endswith("it cannot surge: its Deployment is paused")
