"""Systems under several controllers, and members that are down already. A policy and a drain judge them alike."""

import pytest

from descheduler.testing import deployment, node, plan
from tests.operated import daemons, floor, model_groups, selecting, stateful, unready
from tests.specs import GENTLE, service_for, taints, waves
from tests.unit.planning.drains.rehearsals import NODES, rehearsed

OURS = {"labels": {"store": "s"}}


def by_policy(objects):
    rules = taints({"pacing": GENTLE["pacing"] | {"allowDowntime": False}}, evictLocalStoragePods=True)
    return waves(plan(rules, [node("a", taints=["old"]), *NODES[1:], *objects]))


@pytest.fixture(params=[by_policy, lambda objects: rehearsed(objects).waves], ids=["policy", "drain"])
def waves_of(request):
    return request.param


def shards(owner=None, **more):
    return [*stateful("leader", "abc", owner, **more), *stateful("follower", "abc", owner, **more)]


def behind_a_service():
    return selecting(service_for("store"), store="s")


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (shards("redis"), [1, 2]),
        ([*shards(**OURS), behind_a_service()], [1, 2]),
        ([*shards("redis", **OURS), floor("all", 6, 4, store="s")], [1, 1]),
        (shards(), [1, 1]),
        ([*deployment("blue", "ab", **OURS), *deployment("green", "ab", **OURS), behind_a_service()], [1, 1]),
        ([each for number in range(8) for each in stateful(f"part{number}", "abc", "big")], list(range(1, 9))),
    ],
    ids=["one owner", "one Service", "one budget", "unrelated", "no members", "many parts"],
)
def test_the_parts_of_a_system_take_turns(waves_of, objects, expected):
    assert sorted(waves_of(objects).values()) == expected


LOOPING = {"restartCount": 40, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}


@pytest.mark.parametrize(("seconds", "moves"), [(20, 0), (400, 0), (700, 1)])
@pytest.mark.parametrize("of_another_part", [False, True])
def test_no_member_goes_while_another_may_be_recovering(waves_of, seconds, moves, of_another_part):
    objects = [*stateful("store", "abc", "s"), *(stateful("other", "bcd", "s") if of_another_part else ())]
    unready(objects[-1], seconds)
    assert len(waves_of(objects)) == moves


@pytest.mark.parametrize("container", [LOOPING, {"state": {"waiting": {"reason": "ImagePullBackOff"}}}])
def test_a_drain_does_not_wait_for_a_member_that_will_not_recover(container):
    objects = stateful("store", "abc")
    unready(objects[-1], 20, **container)
    assert rehearsed(objects).waves == {"store-0": 1}


def test_a_rollout_is_no_reason_to_take_a_second_member(waves_of):
    top, *pods = stateful("store", "abc")
    top["status"] = {"currentRevision": "1", "updateRevision": "2"}
    unready(pods[-1], 20)
    assert not waves_of([top, *pods])


def test_a_drain_names_the_member_that_it_waits_for_and_can_give_it_up():
    objects = stateful("store", "abc")
    flapping = unready(objects[-1], 20)
    assert "store-2 gets up to 10m" in rehearsed(objects).staying["store-0"].detail
    assert rehearsed(objects, unawaited={flapping["metadata"]["uid"]}).waves == {"store-0": 1}


def one_each(owner=None):
    return [each for number, on in enumerate("abc") for each in stateful(f"m{number}", on, owner, **OURS)]


def addresses(*apps):
    return list(map(service_for, apps))


@pytest.mark.parametrize(
    ("objects", "moves"),
    [
        ([*one_each(), floor("all", 3, 2, store="s")], 1),
        ([*one_each("s"), behind_a_service()], 1),
        ([*daemons("mon", "abc", "s"), floor("mon", 3, 2, role="mon"), *addresses("mon0", "mon1", "mon2")], 1),
        ([*stateful("mailer", "a", **OURS), *stateful("indexer", "b", **OURS), floor("all", 2, 1, store="s")], 0),
        ([*stateful("db", "a", "s", **OURS), *stateful("cache", "b", "s", **OURS), behind_a_service()], 0),
        (one_each("s"), 0),
        ([*one_each(), behind_a_service()], 0),
        ([*one_each(), floor("namespace", 3, 2)], 0),
        ([*one_each(), floor("all", 3, 2, store="s"), *addresses("m0", "m1", "m2")], 0),
        ([*daemons("mon", "ab", "s"), floor("mon", 2, 1, role="mon"), *addresses("mon0", "mon1")], 0),
    ],
    ids=[
        *("budget", "owner and Service", "an address each"),
        *(
            "unlike under a budget",
            "unlike behind a Service",
            "owner alone",
            "Service alone",
            "a namespace's budget",
            "unlike programs",
            "two roles",
        ),
    ],
)
def test_a_member_with_its_own_controller_is_no_only_replica_where_others_stand_in(waves_of, objects, moves):
    assert len(waves_of(objects)) == moves


def test_groups_restart_one_after_another_and_each_only_once():
    result = rehearsed(model_groups("baa", "cab"))
    assert result.waves == {"llm-0-1": 1, "llm-0-2": 1, "llm-1-1": 2}
    assert not any(move.downtime for move in result.moves.values())


def test_the_restart_of_the_last_whole_group_is_downtime():
    assert rehearsed(model_groups("bac"), force=True).codes == {"llm-0-1": "Downtime"}
    objects = model_groups("bac", "cdb")
    unready(objects[-1], 3600)
    assert rehearsed(objects).codes == {"llm-0-1": "Downtime"}
    assert rehearsed(objects, downtime=True).moves["llm-0-1"].downtime


def test_a_group_waits_for_one_that_is_restarting():
    objects = model_groups("bac", "cdb", "bcd")
    assert rehearsed(objects[:-3]).codes == {"llm-0-1": "Pacing"}
    unready(objects[-1], 20)
    assert rehearsed(objects).codes == {"llm-0-1": "Pacing"}
