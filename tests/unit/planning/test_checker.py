"""Limits, budgets and pacing."""

from datetime import datetime

import pytest

from descheduler.testing import budget, node, plan, pod, policy, replicas
from tests.specs import EVICT, ballast, held, moves, taints, thing, too_old, waves, why

NODES = [node("a", 64000), node("b", 64000)]
DRAIN = [node("a", 64000, taints=["old"]), node("b", 64000)]


@pytest.mark.parametrize(
    ("key", "evicted", "code"),
    [
        ("Total", ["p1"], "TotalLimit"),
        ("PerNode", ["p1", "p3"], "NodeLimit"),
        ("PerNamespace", ["p1", "p2"], "NamespaceLimit"),
    ],
)
def test_limits(key, evicted, code):
    pods = [pod("p1", "a", age=300), pod("p2", "a", age=200, namespace="other"), pod("p3", "b", age=100)]
    report = plan(too_old({f"maxNoOfPodsToEvict{key}": 1}), NODES + pods)
    assert (list(moves(report)), set(held(report).values())) == (evicted, {code})
    assert moves(plan(too_old({f"maxNoOfPodsToEvict{key}": 0}), NODES + pods)) == {}


def test_a_pod_is_evicted_once_however_many_strategies_want_it():
    both = policy(PodLifeTime={"maxPodLifeTimeSeconds": 1}, RemovePodsViolatingNodeTaints={})
    assert [(row.pod, row.strategy) for row in plan(both, [*DRAIN, pod("web", "a")]).evictions] == [
        ("web", "PodLifeTime")
    ]


def test_a_budget_of_zero_blocks_and_a_budget_of_one_paces():
    lifted_pacing, pods = too_old({"pacing": {"maxUnavailablePerWorkload": "100%"}}), replicas("web", "aaa")
    assert "PodDisruptionBudget web allows no" in why(plan(lifted_pacing, [*NODES, *pods, budget("web", 0)]), "web-0")
    assert waves(plan(lifted_pacing, [*NODES, *pods, budget("web", 1)])) == {"web-0": 1, "web-1": 2, "web-2": 3}


def test_an_empty_selector_covers_every_workload_and_a_missing_one_none():
    everything, nothing = budget("x", 1), budget("x", 0)
    everything["spec"]["selector"], nothing["spec"]["selector"] = {}, None
    pods = [pod("p1", "a"), pod("p2", "a"), pod("elsewhere", "a", namespace="other")]
    assert waves(plan(too_old(), [*NODES, *pods, everything])) == {"p1": 1, "p2": 2, "elsewhere": 1}
    assert waves(plan(too_old(), [*NODES, *pods, nothing])) == {"p1": 1, "p2": 1, "elsewhere": 1}


def test_budget_that_no_replacement_gives_back_is_spent_for_good():
    pods = replicas("web", "aaa", owner=None, annotations={EVICT: "true"})
    assert list(moves(plan(too_old(), [*NODES, *pods, budget("web", 2)]))) == ["web-0", "web-1"]


def test_several_budgets_and_stale_status_block():
    stale = budget("web", 3)
    stale["metadata"]["generation"] = 2
    assert held(plan(too_old(), [*NODES, pod("web", "a"), stale])) == {"web": "StaleBudget"}
    twice = [budget("web", 3), budget("web", 3, name="again")]
    assert held(plan(too_old(), [*NODES, pod("web", "a", ready=False), *twice])) == {"web": "SeveralBudgets"}


@pytest.mark.parametrize(
    ("phase", "healthy", "rule", "goes"),
    [
        ("Running", 2, None, True),
        ("Running", 1, None, False),
        ("Running", 1, "AlwaysAllow", True),
        ("Pending", 0, None, True),
        ("Unknown", 1, None, False),
    ],
)
def test_unready_pods_under_an_empty_budget(phase, healthy, rule, goes):
    empty = budget("web", 0, 2)
    empty["status"]["currentHealthy"], empty["spec"]["unhealthyPodEvictionPolicy"] = healthy, rule
    assert bool(moves(plan(too_old(), [*NODES, pod("web", "a", ready=False, status={"phase": phase}), empty]))) == goes


@pytest.mark.parametrize(
    ("count", "share", "first_wave"), [(8, "25%", 2), (3, "25%", 1), (8, 3, 3), (4, "100%", 3), (1, "25%", 1)]
)
def test_a_wave_takes_its_share_and_never_the_last_ready_pod(count, share, first_wave):
    planned = waves(
        plan(too_old({"pacing": {"maxUnavailablePerWorkload": share}}), NODES + replicas("web", "a" * count))
    )
    assert len(planned) == count
    assert [name for name, wave in planned.items() if wave == 1] == [f"web-{i}" for i in range(first_wave)]


def test_min_replicas_is_a_floor_in_every_wave():
    rules = too_old({"pacing": {"maxUnavailablePerWorkload": "100%"}}, minReplicas=4)
    assert waves(plan(rules, NODES + replicas("web", "aaaa"))) == {"web-0": 1, "web-1": 2, "web-2": 3, "web-3": 4}


def test_pods_that_are_already_unavailable_count():
    short = thing("ReplicaSet", "web", spec={"replicas": 4})
    assert set(held(plan(too_old(), [*NODES, *replicas("web", "aaa"), short])).values()) == {"Pacing"}


def test_a_hard_rule_passes_a_long_broken_replica_but_not_one_that_is_starting():
    def outcome(age):
        return waves(
            plan(taints(), [*DRAIN, *replicas("web", "aab"), pod("web-x", "b", app="web", ready=False, age=age)])
        )

    assert (outcome(7200), outcome(30)) == ({"web-0": 1, "web-1": 2}, {})


def test_a_rollout_stops_balancing_but_not_hard_rules():
    def revision(name):
        made = [pod(f"web-{name}-{i}", "a", app=f"web-{name}", labels={"pod-template-hash": name}) for i in range(4)]
        return [*made, thing("ReplicaSet", f"web-{name}", metadata={"ownerReferences": [parent]}, spec={"replicas": 4})]

    parent = {"kind": "Deployment", "name": "web", "controller": True}
    pods = revision("old") + revision("new")
    assert set(held(plan(policy(RemoveDuplicates={}), NODES + pods)).values()) == {"Rollout"}
    assert sorted(waves(plan(taints(), DRAIN + pods)).values()) == list(range(1, 9))


@pytest.mark.parametrize(("update", "balanced"), [("RollingUpdate", False), ("OnDelete", True)])
def test_an_on_delete_stateful_set_is_never_in_a_rollout(update, balanced):
    owner = thing(
        "StatefulSet",
        "db",
        spec={"replicas": 2, "updateStrategy": {"type": update}},
        status={"currentRevision": "1", "updateRevision": "2"},
    )
    assert (
        bool(moves(plan(policy(RemoveDuplicates={}), [*NODES, owner, *replicas("db", "aa", owner="StatefulSet")])))
        == balanced
    )


IGNORES = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "moved"),
    [
        ({"backoffLimit": 0}, []),
        ({"backoffLimit": 1}, ["job-0"]),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORES}, ["job-0", "job-1"]),
    ],
)
def test_moves_do_not_fail_a_job(spec, moved):
    assert (
        list(moves(plan(taints(), [*DRAIN, thing("Job", "job", spec=spec), *replicas("job", "aa", owner="Job")])))
        == moved
    )


@pytest.mark.parametrize(
    ("key", "value", "stays"),
    [
        ("karpenter.sh/do-not-disrupt", "true", True),
        ("karpenter.sh/do-not-disrupt", "48h", True),
        ("karpenter.sh/do-not-disrupt", "1h", False),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", True),
    ],
)
def test_autoscaler_opt_outs_stop_moves_but_not_removals(key, value, stays):
    objects = [*DRAIN, pod("web", "a", annotations={key: value})]
    assert held(plan(taints(), objects)) == ({"web": "OptedOut"} if stays else {})
    assert list(moves(plan(too_old(), objects))) == ["web"]


def test_a_removal_needs_a_place_but_its_own_will_do():
    full = [node("a"), node("b"), ballast("b", 4000), pod("web", "a", 4000)]
    assert moves(plan(too_old(), full)) == {"web": "a"}
    assert held(plan(too_old(nodeFit=True), full))["web"] == "NoFit"
    assert "Pending pod default/rival" in why(plan(too_old(), [*full, pod("rival", None, 3000)]), "web")
    full[0] = node("a", cordoned=True)
    assert held(plan(too_old(), full))["web"] == "NoFit"


def test_moves_stop_in_an_incident_and_removals_go_on():
    objects = [*DRAIN, node("c", ready=False), node("d", ready=False), pod("web", "a")]
    assert held(plan(taints(), objects)) == {"web": "ClusterIncident"}
    assert list(moves(plan(too_old(), objects))) == ["web"]
    assert moves(plan(taints({"pacing": {"maxNotReadyNodes": "50%"}}), objects)) == {"web": "b"}


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("2026-01-10T01:45:00Z", None),
        ("2026-01-10T02:30:00Z", "2026-01-11T01:30:00Z"),
        ("2026-07-10T00:45:00Z", None),  # summer time
        ("2026-03-29T00:00:00Z", "2026-03-30T00:30:00Z"),  # 02:30 does not exist that day
        ("2026-10-25T01:45:00Z", None),  # it comes twice that day
    ],
)
def test_windows_follow_local_time(now, opens):
    rules = taints({"pacing": {"windows": [{"schedule": "30 2 * * *", "duration": "1h", "timeZone": "Europe/Berlin"}]}})
    report = plan(rules, [*DRAIN, pod("web", "a")], now=datetime.fromisoformat(now).timestamp())
    assert (moves(report), held(report)) == (({}, {"web": "OutsideWindow"}) if opens else ({"web": "b"}, {}))
    assert not opens or opens in report.warnings[-1]
