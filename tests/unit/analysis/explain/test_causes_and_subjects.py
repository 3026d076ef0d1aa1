"""What `explain` names as the cause, and how it finds its subject."""

import json

import pytest

from descheduler.analysis.explain.overview import explain_node, explain_workload
from descheduler.analysis.explain.pod import explain_pod
from descheduler.analysis.explain.subjects import find_subject
from descheduler.analysis.explain.trace import PlanInputs
from descheduler.errors import InputError
from descheduler.planning.counts import CycleCounts
from descheduler.policy.loader import parse_policy
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, _snapshot, budget, deployment, node, pod, replicas
from tests.specs import ballast, taints

OLD_AND_NEW = [node("a", taints=["old"]), node("b")]
SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def subject(case, text, namespace=None):
    return find_subject(case.cluster.snapshot, text, namespace=namespace, usual_namespace="default")


def case_of(objects, rules=None):
    policy = parse_policy(json.dumps(rules or taints())).policy
    return PlanInputs(Cluster(_snapshot(objects)), policy, Schedulers(), CycleCounts(), NOW)


def explained(name, objects, rules=None):
    case = case_of(objects, rules)
    return explain_pod(case, subject(case, name), room_maker=None)


def codes(found):
    view = found.strategies[0]
    return [view.code, *(blocker.code for blocker in view.also)]


def test_a_protection_is_not_blamed_when_the_pod_has_nowhere_better_to_go():
    objects = [*OLD_AND_NEW, ballast("b", 4000), *replicas("web", "aa", volumes=SCRATCH)]
    found = explained("web-1", objects, taints({"maxNoOfPodsToEvictTotal": 0}))
    assert codes(found) == ["NoFit", "Protected", "TotalLimit"]


def test_a_limit_is_not_blamed_when_a_budget_would_hold_the_pod_anyway():
    objects = [*OLD_AND_NEW, *replicas("web", "aa"), budget("web", 0, 2)]
    found = explained("web-0", objects, taints({"maxNoOfPodsToEvictTotal": 0}))
    assert codes(found) == ["DisruptionBudget", "TotalLimit"] and found.grounds.startswith("DisruptionBudget")


def test_a_blocker_that_nothing_lifts_comes_before_those_with_a_remedy():
    objects = [*OLD_AND_NEW, pod("web", "a", volumes=SCRATCH, ready=False, age=1)]
    assert codes(explained("web", objects)) == ["Starting", "Protected"]


def test_a_protection_of_a_pod_that_nobody_asks_for_gets_no_remedy():
    found = explained("web", [*OLD_AND_NEW, pod("web", "b", volumes=SCRATCH)])
    assert found.grounds.startswith("No strategy wants to evict it")
    assert found.holds == ["protected: it has an emptyDir, hostPath or local volume (PodsWithLocalStorage)"]


def test_downtime_and_the_reason_against_a_surge_are_told():
    rules = taints({"pacing": {"surge": "WhenNeeded"}})
    found = explained("db", [*OLD_AND_NEW, pod("db", "a", owner="StatefulSet")], rules)
    assert (found.verdict, found.downtime, found.surge) == ("It would be evicted.", True, False)
    assert "means downtime. It cannot surge" in found.grounds and "StatefulSet" in found.cost


def test_a_profile_in_dry_run_is_named_as_the_cause():
    rules = taints()
    rules["profiles"][0]["dryRun"] = True
    assert codes(explained("web-0", [*OLD_AND_NEW, *replicas("web", "ab")], rules)) == ["ProfileInDryRun"]


def test_of_two_blockers_neither_remedy_is_shown_as_enough():
    objects = [*OLD_AND_NEW, *replicas("web", "ab", volumes=SCRATCH), budget("web", 0, 2)]
    (view,) = explained("web-0", objects).strategies
    assert (view.remedy, [blocker.remedy for blocker in view.also]) == ("", [""])
    assert [remedy.split()[:2] for remedy in view.remedies] == [
        ["add", "PodsWithLocalStorage"],
        ["loosen", "PodDisruptionBudget"],
    ]


@pytest.mark.parametrize("order", [("api", "web"), ("web", "api")])
def test_of_one_strategy_in_two_profiles_the_one_that_selects_the_pod_is_blamed(order):
    def profile(app):
        evictor = {"name": "DefaultEvictor", "args": {"labelSelector": {"matchLabels": {"app": app}}}}
        return taints()["profiles"][0] | {"name": app, "pluginConfig": [evictor]}

    rules = taints() | {"profiles": list(map(profile, order))}
    young = pod("web-0", "a", app="web", ready=False, age=1)
    found = explained("web-0", [*OLD_AND_NEW, young], rules)
    assert found.grounds.startswith("Starting") and found.grounds.endswith("in the profile web)")
    assert found.holds == ["protected in the profile api: it does not match the DefaultEvictor's labelSelector"]
    moved = explained("web-0", [*OLD_AND_NEW, *replicas("web", "ab")], rules)
    assert moved.grounds.startswith("RemovePodsViolatingNodeTaints in the profile web evicts it")


def test_a_workload_and_a_node_show_the_fate_of_each_pod():
    objects = [*OLD_AND_NEW, *replicas("db", "baa", owner="StatefulSet"), pod("bare", "a", owner=None)]
    case = case_of(objects, taints({"maxNoOfPodsToEvictTotal": 1}))
    workload = explain_workload(case, subject(case, "sts/db"))
    assert [(fate.pod, fate.evicted, fate.strategies[0].code) for fate in workload.pods] == [
        ("db-1", True, ""),
        ("db-2", False, "TotalLimit"),
        ("db-0", False, ""),
    ]
    case = case_of(objects)
    assert [each.pod for each in explain_node(case, subject(case, "node/b")).arrivals] == ["db-1", "db-2"]
    case = case_of(objects)
    tainted = explain_node(case, subject(case, "no/a"))
    assert tainted.verdict == "2 of its 3 pods would be evicted, and 1 held back."


NAMESAKES = [
    *OLD_AND_NEW,
    *(pod("db-0", "b", app="db", owner="StatefulSet", namespace=name) for name in ("shop", "pay")),
    pod("queue-0", "b", app="queue", owner="StatefulSet", namespace="jobs"),
    pod("checkout-0", "b", app="checkout", owner="Rollout", namespace="shop"),
    *deployment("idle", "", namespace="pay"),
    *deployment("api", "b", namespace="pay"),
]


@pytest.mark.parametrize(
    ("text", "namespace", "meant"),
    [
        ("db-0", "shop", "shop/db-0"),
        ("queue-0", None, "jobs/queue-0"),
        ("rollout/checkout", None, "shop/Rollout/checkout"),
        ("rollouts.argoproj.io/checkout", "shop", "shop/Rollout/checkout"),
        ("shop/checkout", None, "shop/Rollout/checkout"),
        ("deploy/idle", None, "pay/Deployment/idle"),
        ("rs/api", None, "pay/Deployment/api"),
        ("pay/Pod/db-0", None, "pay/db-0"),
        ("pod/db-0", "pay", "pay/db-0"),
        ("jobs/queue-0", None, "jobs/queue-0"),
        ("statefulsets.apps/db", "pay", "pay/StatefulSet/db"),
        ("shop/StatefulSet/db", None, "shop/StatefulSet/db"),
        ("statefulset/queue", None, "jobs/StatefulSet/queue"),
    ],
)
def test_names_are_taken_as_kubectl_takes_them(text, namespace, meant):
    found = subject(case_of(NAMESAKES), text, namespace)
    assert getattr(found, "key", str(found)) == meant


@pytest.mark.parametrize(
    ("text", "namespace", "message"),
    [
        ("sts/db", None, "several namespaces; choose with -n: pay, shop"),
        ("sts/queue", "shop", "did you mean jobs/StatefulSet/queue"),
        ("node/bb", None, "there is no node bb; did you mean b"),
        ("shop/db-0", "pay", "there is no pod, workload or node shop/db-0 in the namespace pay"),
        ("a/b/c/d", None, "names nothing"),
        ("", None, "names nothing"),
    ],
)
def test_a_name_that_is_unclear_gets_a_message(text, namespace, message):
    with pytest.raises(InputError, match=message):
        subject(case_of(NAMESAKES), text, namespace)
