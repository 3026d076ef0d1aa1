"""Moves that race with scaling, deletions, late watches and uncertain answers."""

import pytest

from descheduler.execution import commands
from descheduler.model.answer import Answer, Result
from descheduler.testing import budget, deployment, node, pod, policy
from tests.specs import CONSOLIDATE, LOW, ballast, taints
from tests.unit.execution.scenarios import apps, dropped, on_first, outcomes, pacing
from tests.unit.rig import BLIND, Rig
from tests.unit.toy_cluster import CRASHES, HEALTHY

OLD = node("old", 64000, taints=["old"])
PROVEN = [node("new", 64000), ballast("new", 100)]
DIRECT = {"placement": {"direct": True}}


def test_a_pod_from_a_scale_up_is_not_taken_for_the_replacement():
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old", "new"])])
    rig.before = on_first(commands.Evict, lambda: rig.scale("web", 3))
    rig.fate = lambda new: HEALTHY if new["metadata"]["name"] == min(rig.live("web").keys() - {"web-1"}) else CRASHES
    (log,) = rig.run(pacing()).evictions
    scaled_up, replacement = sorted(rig.live("web").keys() - {"web-1"})
    assert (log.replacement.name, log.cause) == (replacement, "CrashLoopBackOff") and scaled_up != replacement


def test_every_budget_of_a_group_is_read_again():
    objects = [node("full"), ballast("full", 2000), node("quiet")]
    for app in "ab":
        objects += [*deployment(app, ["quiet", "full"], 300), budget(app, 1, 2)]
    rig = Rig(objects)
    tighten = lambda: next(o for o in reversed(rig.objects) if "Budget" in o["kind"])["status"].update(desiredHealthy=2)  # noqa: E731
    rig.before = on_first(commands.Check, tighten)
    record = rig.run(policy(DIRECT, ConsolidateNodes=CONSOLIDATE))
    assert rig.evicted == [] and list(record.groups.values()) == ["Not started"]


def test_a_node_is_called_emptied_only_after_a_look_at_it():
    objects = [node("full"), ballast("full", 2000), node("quiet"), *deployment("web", ["quiet"] * 2, 300)]
    rig = Rig(objects)
    assert list(rig.run(policy(DIRECT, ConsolidateNodes=CONSOLIDATE)).groups.values()) == ["Emptied"]
    assert [hold.node for hold in rig.sent(commands.KeepTainted)] == ["quiet"] and not rig.sent(commands.Taint)
    rig = Rig(objects)
    rig.before = on_first(commands.Evict, lambda: rig.add(pod("squatter", "quiet", 10, owner=None)))
    record = rig.run(policy(DIRECT, ConsolidateNodes=CONSOLIDATE))
    assert list(record.groups.values()) == ["Not empty: it still runs default/squatter"]
    assert not rig.sent(commands.KeepTainted)


def test_nothing_starts_or_is_judged_while_the_watch_is_behind():
    rig = Rig([OLD, *PROVEN, *apps("web", 2, 2)])
    rig.before = on_first(commands.Check, lambda: rig.tell(BLIND))
    record = rig.run(pacing(cycleTimeout="30s"))
    assert rig.evicted == [] and set(dropped(record).values()) == {"Deferred"}


def test_a_replacement_that_someone_deletes_is_followed_into_its_successor():
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old", "new"])])
    rig.fate = lambda _: [(3, "Ready")]
    rig.after(2, lambda: rig.delete(max(rig.live("web"))))
    (log,) = rig.run(pacing()).evictions
    assert log.available and log.replacement.name in rig.live("web")


def test_a_scale_down_at_the_same_moment_is_no_failure():
    rig = Rig([OLD, *PROVEN, *deployment("web", ["old", "new"])])
    rig.before = on_first(commands.Evict, lambda: rig.wanted.update(web=-1))
    record = rig.run(pacing())
    assert (outcomes(record), record.failures) == ({"web-0": "NotReplaced"}, [])


def test_an_uncertain_eviction_is_not_sent_again_and_counts_against_the_limit():
    rig = Rig([OLD, *PROVEN, *apps("web", 2, 2)])
    rig.answer = lambda name: Answer(Result.UNCERTAIN, "timed out") if name == "web0-0" else None
    record = rig.run(taints({"maxNoOfPodsToEvictTotal": 2}))
    assert [command.planned.pod.name for command in rig.sent(commands.Evict)] == ["web0-0", "web1-0"]
    assert record.failures == ["evicting default/web0-0 failed: timed out"]


@pytest.mark.parametrize("check", ["Disabled", "Enforce"])
def test_a_useless_landing_is_called_useless(check):
    objects = [node("a"), ballast("a", 2000), node("b"), node("c"), ballast("c", 2000)]
    rig = Rig([*objects, *deployment("web", ["a"], 500)])
    rig.misplace = lambda _: "c"
    record = rig.run(policy({"placement": {"check": check}}, LowNodeUtilization=LOW))
    assert outcomes(record) == {"web-0": "DidNotHelp"} and rig.store.backoff()


def test_a_miss_within_the_stated_odds_starts_no_back_off():
    names = [f"n{number:03}" for number in range(300)]
    busy = [ballast(name, 1900 if name == "n299" else 2000) for name in names if name not in ("n100", "n150")]
    rig = Rig([*map(node, names), *busy, *deployment("web", ["n001", "n299"], 100)])
    rig.misplace = lambda _: "n002"
    (log,) = rig.run(policy(LowNodeUtilization=LOW)).evictions
    assert (log.outcome, rig.store.backoff()) == ("Missed", {}) and 0.5 <= log.planned.chance < 0.9
