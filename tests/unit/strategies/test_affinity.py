"""RemovePodsViolatingInterPodAffinity."""

from descheduler.testing import node, plan, pod, policy, replicas
from tests.specs import LOW, REQUIRED, ZONE, apart, ballast, beside, held, moves

ABC = [node("a"), node("b"), node("c", zone="c")]
PREFERRED_TOO = {"includePreferred": True}


def run(objects, args=None, **others):
    return plan(policy(RemovePodsViolatingInterPodAffinity=args or {}, **others), objects)


def likes(app, weight=100):
    return apart(app, kind="podAffinity", weight=weight)


def test_a_pod_follows_the_one_that_it_requires():
    assert moves(run([*ABC, pod("cache", "b"), pod("web", "a", affinity=beside("cache"))])) == {"web": "b"}


def test_the_domain_decides_and_not_the_node():
    follower = pod("web", "a", affinity=beside("cache", ZONE))
    assert moves(run([*ABC, pod("cache", "b"), follower])) == {}
    assert moves(run([*ABC, pod("cache", "c"), follower])) == {"web": "c"}


def test_it_stays_without_a_partner_or_without_room_beside_one():
    follower = pod("web", "a", affinity=beside("cache"))
    for absent in (pod("cache", None, 9000), pod("cache", "b", namespace="other")):
        report = run([*ABC, absent, follower])
        assert (moves(report), held(report)) == ({}, {})
    assert held(run([*ABC, pod("cache", "b", 3800), follower])) == {"web": "NoFit"}


def test_one_partner_must_match_all_the_terms():
    both = beside("cache")
    both["podAffinity"][REQUIRED].append({"labelSelector": {"matchLabels": {"tier": "fast"}}, "topologyKey": ZONE})
    halves = [pod("cache", "a"), pod("disk", "a", labels={"tier": "fast"})]
    whole = pod("fast-cache", "c", app="cache", labels={"tier": "fast"})
    assert moves(run([*ABC, *halves, whole, pod("web", "a", affinity=both)])) == {"web": "c"}


def test_of_two_that_need_each_other_one_moves():
    assert moves(run(ABC + replicas("web", "ab", owner="StatefulSet", affinity=beside("web")))) == {"web-0": "b"}
    assert moves(run(ABC + replicas("web", "aabb", affinity=beside("web")))) == {}


def test_a_ring_of_affinities_does_not_chase_itself():
    ring = [
        pod("x", "a", affinity=beside("y")),
        pod("y", "b", affinity=beside("z")),
        pod("z", "a", affinity=beside("x")),
    ]
    assert moves(run(ABC + ring)) == {"y": "a"}


def test_balancing_does_not_part_a_pair_but_a_taint_does():
    pair = [pod("cache", "a", 1500), pod("web", "a", 1000, affinity=beside("cache"))]
    assert held(run(ABC + pair, LowNodeUtilization=LOW))["cache"] == "WouldLoop"
    retired = [node("a", taints=["old"]), node("b")]
    assert moves(run(retired + pair, RemovePodsViolatingNodeTaints={}))["cache"] == "b"


def test_preferred_terms_are_opt_in_and_one_partner_is_enough():
    apart_now = [*ABC, pod("cache", "b"), pod("web", "a", affinity=likes("cache"))]
    assert moves(run(apart_now)) == {}
    assert moves(run(apart_now, PREFERRED_TOO)) == {"web": "b"}
    assert moves(run([*apart_now, *replicas("cache", "ab")], PREFERRED_TOO)) == {}
    assert moves(run([*apart_now, ballast("b", 3400)], PREFERRED_TOO)) == {}


def test_a_preference_does_not_outweigh_a_followers_stronger_one():
    pods = [pod("db", "b"), pod("cache", "a", affinity=likes("db", 10)), pod("web", "a", affinity=likes("cache"))]
    assert moves(run(ABC + pods, PREFERRED_TOO)) == {}
