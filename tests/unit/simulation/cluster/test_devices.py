"""Device claims, seen through the plan: a pod must leave the tainted node `old`, and needs devices where it lands."""

import subprocess
import sys

import pytest

from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.cycle import SchedulingCycle
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.profile import SchedulerProfile
from descheduler.testing import node, plan, pod, policy
from tests.specs import ballast, held, moves, taints, thing, why
from tests.unit.objects import snapshot_of, under

DRIVER = "gpu.example.test"
OWN = f'device.attributes["{DRIVER}"]'
LARGE = f'{OWN}.model == "large"'


def cel(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


GPU = thing("DeviceClass", "gpu", spec={"selectors": cel(f'device.driver == "{DRIVER}"')})
BASE = [node("old", taints=["old"]), node("b"), node("c"), ballast("c", 2000), GPU]


def devices(on, *models, generation=1, spec=None, **more):
    attributes = {"firmware": {"version": "2.0.0-rc.10"}, "cores": {"int": 4}}
    listed = [
        {
            "name": f"gpu-{number}",
            "attributes": attributes | {"model": {"string": model}},
            "capacity": {"memory": {"value": "16Gi"}},
            **more,
        }
        for number, model in enumerate(models)
    ]
    pool = {"name": on, "generation": generation, "resourceSliceCount": 1}
    described = {"driver": DRIVER, "nodeName": on, "pool": pool, "devices": listed, **(spec or {})}
    return thing("ResourceSlice", f"{on}-{generation}", spec=described)


def request(*selectors, **more):
    return {"exactly": {"deviceClassName": "gpu", "selectors": cel(*selectors), **more}}


def claim(name, on, taken, wishes=None, **result):
    results = [{"driver": DRIVER, "pool": on, "device": f"gpu-{number}", **result} for number in taken]
    status = {"allocation": {"devices": {"results": results}}} if on else {}
    return thing("ResourceClaim", name, spec={"devices": wishes or {"requests": [request(LARGE)]}}, status=status)


def user(name, on, *requests, taken=(0,), template=None, wishes=None, **more):
    """A pod, and the claim that was made for it."""
    uses = [{"name": "gpu", "resourceClaimTemplateName": template or name}]
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
    wishes = {"requests": list(requests or [request(LARGE)]), **(wishes or {})}
    return [pod(name, on, 100, resourceClaims=uses, status=status, **more), claim(name, on, taken, wishes)]


def leaving(*objects):
    return plan(taints(), [*BASE, devices("old", "large", "large"), *objects])


def test_it_goes_to_the_matching_device_though_another_node_is_emptier():
    assert moves(leaving(devices("b", "small"), devices("c", "large"), *user("infer", "old"))) == {"infer": "c"}


def test_a_free_device_is_promised_once():
    users = [*user("one", "old"), *user("two", "old", taken=[1]), *user("resident", "b")]
    report = leaving(devices("b", "large", "large"), *users)
    assert moves(report) == {"one": "b"} and "no free matching device" in why(report, "two")


def test_a_promise_takes_the_first_device_as_the_scheduler_does():
    users = [*user("any", "old", request()), *user("picky", "old", taken=[1])]
    assert moves(leaving(devices("b", "small", "large"), *users)) == {"any": "b", "picky": "b"}
    assert moves(leaving(devices("b", "large", "small"), *users)) == {"any": "b"}


def test_requests_of_one_pod_share_no_device():
    both = user("infer", "old", request(), request(LARGE))
    assert moves(leaving(devices("b", "large"), devices("c", "large", "small"), *both)) == {"infer": "c"}


def test_a_count_needs_that_many_on_one_node():
    report = leaving(devices("b", "large"), devices("c", "large"), *user("infer", "old", request(count=2)))
    assert held(report) == {"infer": "NoFit"}


def test_a_terminating_pod_and_a_claim_without_a_pod_keep_their_devices():
    going = user("going", "b")
    going[0]["metadata"]["deletionTimestamp"] = going[0]["metadata"]["creationTimestamp"]
    report = leaving(devices("b", "large"), devices("c", "large"), *going, claim("x", "c", [0]), *user("infer", "old"))
    assert held(report) == {"infer": "NoFit"}


def test_admin_access_takes_no_device():
    watcher = claim("monitor", "b", [0], adminAccess=True)
    assert moves(leaving(devices("b", "large"), watcher, *user("infer", "old"))) == {"infer": "b"}


def test_only_the_newest_generation_of_a_pool_counts():
    report = leaving(devices("b", "large"), devices("b", "small", generation=2), *user("infer", "old"))
    assert held(report) == {"infer": "NoFit"}


def test_a_pending_pod_gets_the_free_device_first():
    assert held(leaving(devices("b", "large"), *user("waiting", None), *user("infer", "old"))) == {"infer": "NoFit"}


def test_a_bound_pod_whose_claim_is_not_listed_yet_holds_what_its_template_asks():
    fresh, _ = user("fresh", "b", template="infer")
    assert held(leaving(devices("b", "large"), fresh, *user("infer", "old"))) == {"infer": "NoFit"}
    assert moves(leaving(devices("b", "large", "large"), fresh, *user("infer", "old"))) == {"infer": "b"}


def test_its_own_device_is_free_only_once_it_has_gone_and_an_undone_promise_is_free_again():
    cluster = Cluster(snapshot_of(node("a"), GPU, devices("a", "large"), *user("one", "a"), *user("two", None)))
    one, two = cluster.pods

    def fits(pod, **how):
        return Forecast(SchedulingCycle(cluster, pod, SchedulerProfile(), **how))

    assert fits(one, own=True).needs_own_room and not fits(one, released=True).feasible.any()
    cluster.vanish([one])
    with cluster.journal.trial():
        cluster.bind(one, 0)
        assert not fits(two).feasible.any()
    assert fits(two).feasible.all()


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        (f'device.capacity["{DRIVER}"].memory.compareTo(quantity("17G")) > 0', True),
        (f'device.capacity["{DRIVER}"].memory.isLessThan(quantity("16Gi"))', False),
        (f'device.capacity["{DRIVER}"].memory == quantity("16383Mi").add(1048576)', True),
        (f'{OWN}.firmware.isGreaterThan(semver("2.0.0-rc.9"))', True),
        (f'{OWN}.firmware.isGreaterThan(semver("2.0.0"))', False),
        (f"cel.bind(own, {OWN}, own.cores > 2 && own.firmware.major() == 2)", True),
        (f'{OWN}.?link.orValue("none") == "none" // replace(this)', True),
        ('has(device.attributes["other.example.test"].model)', False),
        ('"other.example.test" in device.attributes && device.attributes["other.example.test"].x', False),
        (f'["http://a", "LARGE"].exists(each, each == {OWN}.model.upperAscii())', True),
    ],
)
def test_selectors(selector, matches):
    report = leaving(devices("b", "large"), *user("infer", "old", request(selector)))
    assert (moves(report), held(report)) == (({"infer": "b"}, {}) if matches else ({}, {"infer": "NoFit"}))


def doubling(comment=""):
    uses = "size(v20) > 0"
    for number in range(20, 0, -1):
        uses = f"cel.bind({comment}v{number}, {'+'.join([f'v{number - 1}'] * 8)}, {uses})"
    return f"cel.bind(v0, device.driver, {uses})"


MANY = str(list(range(40)))


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"constraints": [{"matchAttribute": "a/b"}]}, "constraints"),
        ({"requests": [{"firstAvailable": [{"deviceClassName": "gpu"}]}]}, "firstAvailable"),
        ({"requests": [request(allocationMode="All")]}, "allocationMode All"),
        ({"requests": [request(capacity={"requests": {"memory": "1Gi"}})]}, "consumable capacity"),
        ({"requests": [{"deviceClassName": "gpu"}]}, "older than resource.k8s.io/v1"),
        ({"requests": [request(deviceClassName="gone")]}, "DeviceClass gone does not exist"),
        ({"requests": [request(f"{OWN}.cores > {number}") for number in range(9)]}, "more than 8"),
        ({"requests": [request(f"{OWN}.colour == 1")]}, "colour"),
        ({"requests": [request("device.driver ==")]}, "cannot be evaluated"),
        ({"requests": [request("device.driver")]}, "neither true nor false"),
        ({"requests": [request('quantity("1").compareTo(semver("1.0.0")) == 0')]}, "cannot be evaluated"),
        ({"requests": [request("true || " * 2000 + "true")]}, "longer than"),
        ({"requests": [request(doubling())]}, "cost too much"),
        ({"requests": [request(doubling("// '\n"))]}, "cost too much"),
        ({"requests": [request(f"{MANY}.all(a, {MANY}.all(b, {MANY}.all(c, true)))")]}, "budget"),
        ({"requests": [request('device.driver.replace("", device.driver) != ""')]}, "replace()"),
    ],
)
def test_a_claim_outside_the_model_stays_and_says_why(wishes, words):
    report = leaving(devices("b", "large"), *user("infer", "old", wishes=wishes))
    assert held(report) == {"infer": "PlacementUnknown"} and words in why(report, "infer")


@pytest.mark.parametrize(
    ("oddity", "words"),
    [
        ({"taints": [{"key": "broken", "effect": "NoSchedule"}]}, "is tainted"),
        ({"consumesCounters": [{"counterSet": "gpu"}]}, "shares counters"),
        ({"allowMultipleAllocations": True}, "several claims"),
        ({"bindingConditions": ["Attached"]}, "binding conditions"),
        ({"spec": {"nodeName": None, "allNodes": True}}, "one node"),
        ({"spec": {"pool": {"name": "b", "generation": 1, "resourceSliceCount": 2}}}, "slices missing"),
    ],
)
def test_a_device_outside_the_model_holds_back_only_the_pods_that_could_get_it(oddity, words):
    others = [devices("c", "large"), *user("infer", "old")]
    assert words in why(leaving(devices("b", "large", **oddity), *others), "infer")
    assert moves(leaving(devices("b", "small", **oddity), *others)) == {"infer": "c"}


def test_all_selectors_together_have_a_limit(monkeypatch):
    monkeypatch.setattr("descheduler.simulation.cluster.device_catalog.MAX_TOTAL_COST", 15_000)
    assert "cost too much" in why(leaving(devices("b", "large"), *user("infer", "old")), "infer")


def test_without_the_cel_library_a_pod_with_a_device_selector_stays_and_says_why(monkeypatch):
    monkeypatch.delitem(sys.modules, "descheduler.simulation.cluster.cel", raising=False)
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    report = plan(taints(), [*BASE, devices("old", "large"), devices("b", "large"), *user("train", "old")])
    assert held(report) == {"train": "PlacementUnknown"} and "cel-expr-python" in report.skipped[0].detail


def test_a_named_claim_stays():
    named = pod("infer", "old", resourceClaims=[{"name": "gpu", "resourceClaimName": "shared"}])
    assert "names the ResourceClaim shared" in why(leaving(devices("b", "large"), named), "infer")


def backed(name, on):
    """A pod that asks for an extended resource, which a device stands for."""
    container = {"name": "main", "resources": {"limits": {"example.test/gpu": "1"}}}
    status = {"extendedResourceClaimStatus": {"resourceClaimName": name}}
    return [pod(name, on, containers=[container], status=status), claim(name, on, [0])]


def test_an_extended_resource_is_met_by_a_device_or_by_the_node():
    backing = thing(
        "DeviceClass", "backing", spec={"selectors": cel(LARGE), "extendedResourceName": "example.test/gpu"}
    )
    common = [*BASE, backing, devices("old", "large"), *backed("infer", "old")]
    assert moves(plan(taints(), under("v1.36.0", *common, devices("c", "large")))) == {"infer": "c"}
    assert held(plan(taints(), under("v1.36.0", *common, devices("c", "large"), *backed("x", "c")))) == {
        "infer": "NoFit"
    }
    offering = node("d", allocatable={"example.test/gpu": "1"})
    assert moves(plan(taints(), under("v1.36.0", *common, offering))) == {"infer": "d"}


def test_a_device_behind_an_extended_resource_counts_as_a_claim():
    guard = {"podProtections": {"extraEnabled": ["PodsWithResourceClaims"]}}
    rules = policy({"placement": {"check": "Disabled"}}, DefaultEvictor=guard, RemovePodsViolatingNodeTaints={})
    assert list(moves(plan(rules, [*BASE, *backed("infer", "old"), pod("web", "old")]))) == ["web"]


def test_a_cluster_without_devices_does_not_load_the_cel_runtime():
    script = (
        "import sys; from descheduler.testing import *\n"
        "rules = policy(RemovePodsViolatingNodeTaints={})\n"
        "assert plan(rules, [node('a', taints=['old']), node('b'), pod('web', 'a')]).evictions\n"
        "assert 'cel_expr_python' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
