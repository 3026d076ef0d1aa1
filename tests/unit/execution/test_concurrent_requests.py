"""How several requests share one executor."""

from descheduler.planning.request_rules import Priority
from descheduler.testing import deployment, node, policy
from tests.specs import ballast, taints
from tests.unit.execution.scenarios import deployments, taint
from tests.unit.rig import Rig
from tests.unit.toy_cluster import HEALTHY, app_of

OLD, NEW = node("old", 64000, taints=["old"]), [node("new", 64000), ballast("new", 100)]


def busy_with_slow_balancing(top=None):
    """Ten crowded workloads are being parted, slowly. Then the node `spot`, with two only replicas, is tainted."""
    nodes = [node("crowded", 64000), node("spot", 4000), *NEW]
    rig = Rig([*nodes, *deployments("slow", 10, ["crowded"] * 2), *deployments("urgent", 2, ["spot"])])
    rig.fate = lambda new: HEALTHY if app_of(new).startswith("urgent") else [(100, "Ready")]
    rig.misplace = lambda _: "new"
    rig.start(
        policy(
            {"pacing": {"surge": "WhenNeeded"}, **(top or {})}, RemovePodsViolatingNodeTaints={}, RemoveDuplicates={}
        )
    )
    first = rig.submit(supersedes=True)
    rig.step_for(5)
    taint(rig, "spot")
    rig.step_for(1)
    return rig, first


def test_a_newer_plan_moves_urgent_pods_while_an_older_ones_moves_are_still_starting():
    rig, first = busy_with_slow_balancing()
    rig.submit(supersedes=True, limits_of=first)
    rig.step_for(5)
    assert rig.evicted[:2] == ["slow0-0", "slow1-0"] and {"urgent0-0", "urgent1-0"} <= set(rig.evicted)
    assert {str(skip.refusal.code) for skip in first.record.dropped} == {"Deferred"} and not first.ended


def test_cycles_between_two_ticks_share_the_limits():
    rig, first = busy_with_slow_balancing({"maxNoOfPodsToEvictTotal": 3})
    rig.submit(supersedes=True, limits_of=first)
    rig.step_for(300)
    assert rig.evicted == ["slow0-0", "slow1-0", "urgent0-0"]


def test_an_urgent_request_from_outside_the_policy_goes_first_and_drops_nothing():
    rig = Rig([OLD, *NEW, *deployments("later", 2, ["old", "new"]), *deployment("first", ["new", "new"])])
    rig.start(taints())
    removal = policy(PodLifeTime={"maxPodLifeTimeSeconds": 1, "labelSelector": {"matchLabels": {"app": "first"}}})
    batches = [rig.submit(removal, priority=Priority.HARD_RULE), rig.submit(taints(), supersedes=True)]
    rig.step_until(lambda: all(batch.ended for batch in batches))
    assert rig.evicted[0] == "first-0" and len(rig.evicted) == 4


def test_a_replacement_moves_again_before_the_next_tick_only_for_a_hard_rule():
    rig = Rig([OLD, *NEW, node("spare", 64000), ballast("spare", 9000), *deployment("web", ["old", "spare"])])
    rig.misplace = lambda _: "spare" if rig.evicted[1:] else "new"
    rig.start(taints())
    first = rig.submit()
    rig.step_until(lambda: first.ended)
    (replacement,) = rig.live("web").keys() - {"web-1"}
    rig.pass_time(10)
    rig.submit(policy(PodLifeTime={"maxPodLifeTimeSeconds": 1}), limits_of=first).halt("only planned")
    assert {skip.pod.name: str(skip.refusal.code) for skip in rig.plan.skipped}[replacement] == "AlreadyEvicted"
    taint(rig, "new")
    rig.step_for(1)
    rig.submit(taints(), limits_of=first)
    assert [move.pod.name for move in rig.plan.evictions] == [replacement]


def test_a_strategy_still_knows_its_pods_by_identity_at_the_last_check():
    rig = Rig([OLD, *NEW, *deployment("web", ["old", "new"])])
    rig.start(taints())
    batch = rig.submit()
    rig.step_until(lambda: batch.ended)
    assert batch.record.evictions[0].pod is rig.plan.evictions[0].pod


def test_failures_that_come_after_their_own_requests_have_ended_stop_a_later_one():
    targets = [each for number in range(3) for each in (node(f"new{number}"), ballast(f"new{number}", 100))]
    rig = Rig([OLD, node("spot"), *NEW, *targets, *deployments("late", 3, ["old"]), *deployment("web", ["spot"] * 4)])
    rig.fate = lambda new: [(20, "Ready")] if app_of(new) == "web" else [(1, "Ready"), (25, "CrashLoopBackOff")]
    rig.misplace = lambda new: app_of(new).replace("late", "new").replace("web", "new")
    rig.start(taints())
    first = rig.submit()
    rig.step_until(lambda: first.ended)
    taint(rig, "spot")
    rig.step_for(1)
    second = rig.submit()
    rig.step_until(lambda: second.ended)
    assert [str(skip.refusal.code) for skip in second.record.dropped] == ["ClusterIncident"] * 2
