"""RemovePodsViolatingTopologySpreadConstraint."""

import pytest

from descheduler.testing import node, pod, replicas
from tests.specs import (
    HOST,
    ZONE,
    held,
    moves,
    needs,
    spread,
)
from tests.unit.strategies.plans import run

ABC = [node(name, 10000, zone=name) for name in "abc"]


def spreading(objects, **args):
    return run(objects, RemovePodsViolatingTopologySpreadConstraint=args)


def web(on, *rules, **more):
    return replicas("web", on, topologySpreadConstraints=list(rules or [spread("web")]), **more)


@pytest.mark.parametrize(
    ("on", "skew", "sources"),
    [
        ("aa", 1, "a"),
        ("aaaa", 1, "aa"),
        ("aaaaaa", 1, "aaaa"),
        ("aaabbb", 1, "ab"),
        ("aaaaaa", 2, "aaa"),
        ("aabc", 1, ""),
    ],
)
def test_spread_takes_the_fewest_moves(on, skew, sources):
    assert "".join(row.node for row in spreading(ABC + web(on, spread("web", maxSkew=skew))).evictions) == sources


def test_spread_finishes_what_a_single_sweep_would_leave():
    assert sorted(row.node for row in spreading([*ABC, node("d", zone="d"), *web("bcccddd")]).evictions) == ["c", "d"]


def test_spread_moves_the_least_important_pod():
    pods = [
        pod(name, "a", app="web", priority=rank, topologySpreadConstraints=[spread("web")])
        for name, rank in (("high", 1000), ("low", 0))
    ]
    assert moves(spreading(ABC[:2] + pods)) == {"low": "b"}


def test_protected_pods_still_count_in_their_zone():
    pods = web("aaabbb")
    for protected in pods[3:]:
        protected["spec"]["volumes"] = [{"name": "tmp", "emptyDir": {}}]
    assert moves(spreading(ABC[:2] + pods)) == {}


def test_soft_constraints_are_opt_in():
    objects = ABC[:2] + web("aa", spread("web", hard=False))
    assert (moves(spreading(objects)), moves(spreading(objects, constraints=["ScheduleAnyway"]))) == (
        {},
        {"web-0": "b"},
    )


def test_constraints_are_judged_together():
    nodes, rules = [*map(node, "abc"), node("d", zone="b")], [spread("web", key, hard=False) for key in (ZONE, HOST)]
    assert moves(spreading(nodes + web("abcddd", *rules), constraints=["ScheduleAnyway"])) == {}
    both = spreading([node("a"), node("b"), node("c", zone="z"), *web("aab", spread("web"), spread("web", HOST))])
    assert moves(both) == {"web-0": "c"}


def test_below_min_domains_only_one_pod_fits_each_zone():
    assert moves(spreading(ABC[:2] + web("aaaa", spread("web", minDomains=3)))) == {"web-0": "b"}


def test_match_label_keys_count_each_revision_apart():
    rule = {"topologySpreadConstraints": [spread("web", matchLabelKeys=["rev"])]}
    pods = [pod(f"web-{rev}", "a", app="web", labels={"rev": rev}, **rule) for rev in "12"]
    assert moves(spreading(ABC + pods)) == {}


def test_inclusion_policies_decide_which_zones_count():
    nodes = [*ABC[:2], node("c", zone="c", taints=["x"])]
    assert set(held(spreading(nodes + web("aabb"))).values()) == {"NoFit"}
    assert held(spreading(nodes + web("aabb", spread("web", nodeTaintsPolicy="Honor")))) == {}
    assert held(spreading(ABC + web("aabb", affinity=needs(ZONE, "a", "b")))) == {}
    assert held(
        spreading(ABC + web("aabb", spread("web", nodeAffinityPolicy="Ignore"), affinity=needs(ZONE, "a", "b")))
    )


def test_a_cordoned_zone_stops_spreading_unless_the_check_is_waived():
    objects = [node("a"), node("a2"), node("b", zone="b", cordoned=True), *web("aa")]
    assert (moves(spreading(objects)), moves(spreading(objects, topologyBalanceNodeFit=False))) == ({}, {"web-0": ""})
