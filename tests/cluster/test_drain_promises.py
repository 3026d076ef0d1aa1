"""The judge of test_drains.py, on made-up timelines. Each promise passes what kubectl might do, and fails worse."""

from dataclasses import replace

from tests.cluster.drains import promises
from tests.cluster.drains import scenario as s
from tests.cluster.drains.scenario import Luck, Scenario, Workload, make_scenario
from tests.cluster.drains.timeline import GUARDED, OWN, PLAIN, Sighting, Timeline

WEB = Workload("web", s.ROLLING, ("old", "old", "b0", "c0"), budget=("maxUnavailable", 1))


def seen(at, name, node, **state):
    return Sighting(at, name, name, "web", node, **state)


def move(at, number, to="a0"):
    """Pod `number` is evicted, and its replacement is Ready a second later."""
    eviction = seen(at, f"web-{number}", "old", stopping=True, evicted=True)
    return [eviction, seen(at + 0.1, f"new-{number}", to), seen(at + 1, f"new-{number}", to, ready=True)]


def timeline(*changes, way=GUARDED, **more):
    first = [seen(0, f"web-{number}", home, ready=True) for number, home in enumerate(WEB.homes)]
    facts = {"ended": max(each.at for each in changes), "succeeded": True} | more
    return Timeline(way, first + sorted(changes, key=lambda each: each.at), **facts)


IN_TURN = (*move(1, 0), *move(6, 1))


def broken(ours, *luck, workload=WEB, plain=IN_TURN):
    faults = promises.judge(Scenario((workload,), luck), timeline(*plain, way=PLAIN), ours)
    return {promises.PROMISES[fault.promise].__name__ for fault in faults}


def test_doing_as_kubectl_did_breaks_nothing():
    assert broken(timeline(*IN_TURN)) == set()


def test_a_stopped_pod_counts_against_the_budget():
    early = timeline(*IN_TURN, seen(1.5, "web-1", "old"))
    assert broken(early) == {"availability"}
    assert broken(early, workload=replace(WEB, budget=None)) == set()  # although kubectl happened to go in turn


def test_a_replacement_that_is_thrown_away_is_a_restart_unless_we_were_stopped_before_it_ran():
    wasted = timeline(*IN_TURN, seen(3, "spare", "a0"), seen(4, "spare", "a0", stopping=True))
    assert broken(wasted) == {"restarts"}
    assert broken(wasted, Luck(s.SIGTERM, 4)) == set()


def test_an_interrupted_drain_may_undo_only_a_surge_that_is_far_from_its_end():
    def undone(ready):
        spare = [seen(2, "spare", "a0"), seen(ready, "spare", "a0", ready=True), seen(11, "spare", "a0", stopping=True)]
        return broken(timeline(*IN_TURN, *spare, way=OWN, luck={s.SIGTERM: 3}), Luck(s.SIGTERM, 3))

    assert (undone(ready=4), undone(ready=10)) == ({"restarts", "bystanders"}, set())


def test_a_spread_must_hold_at_the_end():
    spread = replace(WEB, rule=s.SPREAD)
    assert broken(timeline(*move(1, 0, "b0"), *move(6, 1, "c0")), workload=spread) == {"placement"}
    assert broken(timeline(*move(1, 0, "a0"), *move(6, 1, "c0")), workload=spread) == set()


def test_no_node_is_bought_or_lost_with_a_pod_that_kubectl_had_moved_in_good_time():
    assert broken(timeline(*IN_TURN, bought=5)) == {"nodes"}
    late = timeline(*move(1, 0), *move(s.NOTICE + 1, 1))
    assert "nodes" in broken(late, Luck(s.SPOT))
    assert broken(late, Luck(s.SPOT), plain=(*move(1, 0), *move(s.NOTICE - 1, 1))) == set()


def test_the_drain_ends_and_only_our_absence_excuses_a_long_one():
    assert broken(timeline(*move(1, 0), ended=None, succeeded=False)) == {"ending"}
    assert broken(timeline(*IN_TURN, succeeded=False)) == {"ending"}
    slow = timeline(*move(1, 0), *move(30, 1))
    assert broken(slow) == {"ending"}
    assert broken(replace(slow, absences=[(2, 12)]), Luck(s.SIGTERM, 2)) == set()


def test_a_scale_in_excuses_only_the_pod_that_its_controller_chose():
    luck, chosen = Luck(s.SCALE_IN, 8, "web", 1), seen(8.1, "web-2", "b0", stopping=True)
    assert broken(timeline(*IN_TURN, chosen, luck={s.SCALE_IN: 8}), luck) == set()
    another = seen(9, "web-3", "c0", stopping=True)
    assert broken(timeline(*IN_TURN, chosen, another, luck={s.SCALE_IN: 8}), luck) == {"bystanders"}


def test_a_pod_may_come_back_once():
    flaps = [seen(3 + step / 2, "web-1", "old", ready=bool(step % 2)) for step in range(4)]
    assert broken(timeline(*IN_TURN, *flaps[:2])) == set()
    assert broken(timeline(*IN_TURN, *flaps)) == {"flapping"}


def test_a_mark_or_a_traceback_is_a_fault():
    assert broken(timeline(*IN_TURN, leftovers=["web-0: released"])) == {"tidiness"}
    assert broken(timeline(*IN_TURN, tracebacks=["0-guard.log"])) == {"tidiness"}


def test_a_guard_that_does_nothing_fails():
    only = Workload("web", s.ROLLING, ("old",))
    plain = Timeline(PLAIN, [seen(0, "web-0", "old", ready=True), *move(1, 0)], ended=2, succeeded=True)
    (fault,) = promises.judge(Scenario((only,)), plain, replace(plain, way=GUARDED))
    assert promises.PROMISES[fault.promise] is promises.benefit


def test_sixty_seeds_have_every_kind_of_bad_luck_and_of_room():
    scenarios = [make_scenario(seed) for seed in range(60)]
    assert {luck.kind for each in scenarios for luck in each.luck} == {kind for group in s.LUCK for kind in group}
    assert {each.room for each in scenarios} == {s.AMPLE, s.EXACT, s.SHORT, s.FULL}
