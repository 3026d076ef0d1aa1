"""What `capacity` says of control planes, prices, GPUs and outages."""

import random

from descheduler.analysis.capacity.capacity import capacity_of
from descheduler.report import capacity as text
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import _snapshot, node, pod, replicas
from tests.specs import HOST, apart, ballast, beside, mounts, spread, thing, volume
from tests.unit.fleets import TYPE, Size, fleet, least_cost, sized_node, sized_pod

MASTER = {"labels": {"node-role.kubernetes.io/control-plane": ""}, "taints": ["node-role.kubernetes.io/control-plane"]}


def capacity(objects, sizes=None, prices=None):
    price_of = prices and (lambda machine: prices.get(machine.labels.get(TYPE)))
    return capacity_of(_snapshot(objects), Schedulers(), "", sizes or {}, price_of)


def homeless(tolerance):
    return {outage.name: outage.would_not_fit for outage in tolerance.cannot_lose}


def test_a_control_plane_counts_as_needed_and_is_not_multiplied():
    objects = [node("master", **MASTER), node("a", 8000), node("b", 8000), *replicas("web", "aaabbb", 1000)]
    merged = capacity(objects, {"tiny": {"cpu": 1000, "memory": 8 << 30}}).merged
    assert (merged.nodes_needed, merged.unremovable_nodes, merged.sizes[0].nodes_needed) == (2, 1, 7)


def test_repacking_needs_no_more_nodes_than_exhaustive_consolidation():
    for seed in range(20):
        start = fleet(random.Random(seed), 7, 4)
        assert capacity(start.objects()).merged.nodes_needed <= least_cost(start, priced=False), f"seed {seed}"


def test_prices_choose_the_nodes_and_give_the_saving():
    nodes = [node("a", 8000, labels={TYPE: "dear"}), *(node(name, labels={TYPE: "cheap"}) for name in "bc")]
    objects = nodes + replicas("web", "abc", 2000)
    assert (capacity(objects).merged.nodes_needed, capacity(objects).saving) == (1, None)
    report = capacity(objects, prices={"dear": 3, "cheap": 1})
    assert (report.merged.nodes_needed, report.saving.per_hour, report.saving.per_month) == (2, 3, 2190)
    assert "Repacking each pool saves 3.00 an hour, 2,190.00 a month." in text.findings(report)


def test_a_node_without_a_price_is_warned_of_and_adds_nothing():
    nodes = [node("a", labels={TYPE: "known"}), node("b", labels={TYPE: "known"}), node("c", 1000)]
    report = capacity(nodes + replicas("web", "abc", 1000), prices={"known": 1})
    assert (report.saving.nodes, report.saving.per_hour, report.saving.unpriced_nodes) == (2, 1, 1)
    assert "such as c, have no price" in report.warnings[0]


def test_gpus_behind_spent_cpu_are_stranded():
    gpus = [sized_node("gpu", Size(8000, 64, 4)), sized_pod("train", "gpu", Size(2000, 8, 1)), ballast("gpu", 3500)]
    (resource,) = capacity(gpus).merged.extended_resources
    assert (resource.allocatable, resource.before.requested, resource.before.stranded) == (4, 1, 2)


def test_attach_limits_count():
    drivers = {"drivers": [{"name": "disk", "allocatable": {"count": 1}}]}
    objects = [each for name in "ab" for each in (node(name), thing("CSINode", name, spec=drivers), *volume(name))]
    report = capacity(objects + [pod(f"db-{name}", name, volumes=mounts(name)) for name in "ab"])
    assert (report.merged.nodes_needed, report.node_outages.can_lose_any) == (2, False)


def test_a_pod_follows_the_neighbour_that_it_needs():
    objects = [*map(node, "abc"), pod("db", "a", 2000), pod("cache", "a", 2000, affinity=beside("db")), pod("x", "b")]
    report = capacity(objects)
    assert (report.merged.nodes_needed, report.node_outages.can_lose_any) == (2, True)


def test_any_one_node_can_be_lost_only_while_its_pods_fit_elsewhere():
    objects = [*map(node, "abc"), pod("large", "a", 3000), pod("small", "b", 1000), pod("other", "c", 2000)]
    assert capacity(objects).node_outages.can_lose_any
    objects.append(pod("last", "b", 100))
    assert homeless(capacity(objects).node_outages) == {"a": {"not enough room": ["default/large"]}}


def test_the_room_need_not_be_on_the_roomiest_nodes():
    crumbs = [node(f"crumb-{number}", 2900) for number in range(50)]
    objects = [*crumbs, node("a"), node("b", 3000, allocatable={"pods": "1"}), pod("large", "a", 3000)]
    assert capacity(objects + replicas("web", ["crumb-0"] * 3, 10)).node_outages.can_lose_any


def test_a_cordoned_or_dead_node_is_no_refuge():
    objects = [node("a"), node("b", cordoned=True), node("c", ready=False), pod("web", "a")]
    assert homeless(capacity(objects).node_outages) == {"a": {"cordoned": ["default/web"]}}


def test_rules_between_pods_hold_after_a_loss():
    objects = [*map(node, "ab"), *replicas("web", "ab", affinity=apart("web", HOST))]
    assert homeless(capacity(objects).node_outages)["a"] == {"pod anti-affinity not met": ["default/web-0"]}
    assert capacity([*objects, node("c")]).node_outages.can_lose_any


def test_a_lost_zone_strands_its_volumes_and_still_counts_in_a_hard_spread():
    objects = [node("a"), node("a2"), node("b", zone="b"), *volume("data", zone="a")]
    objects += [pod("db", "a", volumes=mounts("data")), pod("free", "a")]
    report = capacity(objects + replicas("web", "ab", topologySpreadConstraints=[spread("web")]))
    assert homeless(report.zone_outages)["a"] == {
        "topology spread over topology.kubernetes.io/zone not met": ["default/web-0"],
        "volume node affinity not matched": ["default/db"],
    }
    assert list(homeless(report.node_outages)) == ["b"]


def test_without_zones_or_pods():
    report = capacity([node("a", zone=None)], {"other": {"cpu": 1000, "memory": 1 << 30}})
    assert (report.merged.nodes_needed, report.node_outages.can_lose_any) == (0, True)
    assert "Can you lose any one zone? Unknown: no node has a zone label." in text.findings(report)


def test_a_dump_that_lacks_namespaces_gives_a_partial_answer():
    snapshot = _snapshot([node("a"), pod("web", "a")])
    snapshot.partial = "it holds pods of only the namespace default"
    report = capacity_of(snapshot, Schedulers(), "", {})
    assert text.headline(report).startswith("A partial answer") and snapshot.partial in report.warnings[0]


def test_other_pods_do_not_take_the_room_beside_a_wanted_neighbour():
    pair = [pod("db", "a", 2000), pod("cache", "a", 2000, affinity=beside("db"))]
    others = [pod(f"apart-{name}", name, 1000, affinity=apart("nothing")) for name in "bcde"]
    assert capacity([*map(node, "abcde"), *pair, *others]).merged.nodes_needed == 2
