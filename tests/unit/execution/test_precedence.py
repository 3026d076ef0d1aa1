"""Where room is short, a drain lets the pod with the fewest places land first. Elsewhere nobody waits."""

import pytest

from descheduler.execution import commands
from descheduler.testing import budget, deployment, node, replicas
from tests.specs import service_for
from tests.unit.drainers import Drainer
from tests.unit.execution.guard.scenarios import SPOT, guarded

TIED = {"nodeSelector": {"pool": "a"}}


def nodes(in_pool=900, elsewhere=600, **labels):
    """The scheduler prefers the larger of `a` and `b`."""
    others = [node("full", allocatable={"pods": "1"}), node("a", in_pool, labels={"pool": "a"}), node("b", elsewhere)]
    return [node("old", labels=labels), *others]


def first_writes(*spare, nodes, taint=None, floor=0):
    """When each pod was released or evicted, in that order."""
    rig, times = guarded(*deployment("one", ["old"]), *spare, service_for("spare"), nodes=nodes, floor=floor), {}

    def note(command):
        if isinstance(command, commands.Release | commands.Evict):
            times.setdefault(command.pod.name, rig.now - drainer.began)

    rig.before, drainer = note, Drainer(rig, "old", taint=taint)
    rig.step_for(20)
    return times


def spare(cpu=500, **more):
    return deployment("spare", ["old", "full"], cpu, **more)


@pytest.mark.parametrize(
    ("pods", "room"), [(spare(**TIED), nodes()), (spare(900), nodes())], ids=["tied to a pool", "larger"]
)
def test_a_surge_waits_for_a_pod_that_has_only_the_place_which_it_would_take(pods, room):
    times = first_writes(*pods, nodes=room)
    assert list(times) == ["spare-0", "one-0"] and times["one-0"] < 4.5


def test_so_does_an_eviction_after_its_traffic_stop():
    free = [*deployment("free", ["old", "full"]), service_for("free")]
    assert next(iter(first_writes(*free, *spare(**TIED), nodes=nodes(elsewhere=700)))) == "spare-0"


@pytest.mark.parametrize(
    ("pods", "room"),
    [
        (spare(**TIED), nodes(in_pool=4000)),
        (spare(**TIED), nodes(elsewhere=4000)),
        (spare(**TIED), nodes(elsewhere=100)),
        (spare(), nodes()),
        (spare(900), nodes(in_pool=1000, elsewhere=100)),
    ],
    ids=["room for both", "it lands elsewhere", "one place for two", "equal pods", "the larger would leave it none"],
)
def test_it_does_not_wait_where_that_would_not_help(pods, room):
    assert first_writes(*pods, nodes=room)["one-0"] < 0.9


def test_it_waits_only_a_moment_for_a_pod_that_does_not_move():
    blocked = [*replicas("spare", ["old", "full"], **TIED), budget("spare", 0, 2)]
    assert 1 <= first_writes(*blocked, nodes=nodes())["one-0"] < 2


def test_nor_does_it_wait_when_its_node_is_about_to_be_lost():
    room = nodes(**{"cloud.google.com/gke-spot": "true"})
    assert first_writes(*spare(**TIED), nodes=room, taint=SPOT, floor=10)["one-0"] < 0.9


def test_it_waits_for_a_later_wave_too():
    tied = deployment("spare", ["old", "old", "full"], **TIED)
    assert list(first_writes(*tied, nodes=nodes(in_pool=1400), floor=5)) == ["spare-0", "spare-1", "one-0"]


def test_a_pod_that_waits_stays_in_its_services():
    free = [*deployment("free", ["old", "full"]), service_for("free")]
    pods = [*free, *deployment("spare", ["old", "old", "full"], **TIED), service_for("spare")]
    rig = guarded(*pods, nodes=nodes(in_pool=1400), floor=5)
    Drainer(rig, "old")
    rig.step_for(10)
    assert rig.cache.named("default", "free-0").ready
    rig.step_for(20)
    assert rig.cache.named("default", "free-0") is None
