"""The judge of test_drains.py, on made-up timelines of a system under several controllers."""

from tests.cluster.drains import promises
from tests.cluster.drains import scenario as s
from tests.cluster.drains.scenario import Luck, Scenario, System, Workload, make_scenario
from tests.cluster.drains.timeline import GUARDED, OWN, PLAIN, Sighting, Timeline

MEMBERS = tuple(Workload(f"member{n}", s.STATEFUL, (home,), 7) for n, home in enumerate(["old", "old", "b0"]))


def timeline(way, *evictions):
    """The first members are evicted at these moments."""
    seen = [Sighting(0, each.name, each.name, each.name, each.homes[0], ready=True) for each in MEMBERS]
    for at, each in zip(evictions, MEMBERS, strict=False):
        seen.append(Sighting(at, each.name, each.name, each.name, "old", stopping=True, evicted=True))
        seen.append(Sighting(at + 1, f"new {each.name}", each.name, each.name, "a0"))
        seen.append(Sighting(at + 1 + each.start, f"new {each.name}", each.name, each.name, "a0", ready=True))
    return Timeline(way, sorted(seen, key=lambda each: each.at), ended=max(evictions) + 1, succeeded=True)


def broken(ours, *luck, shares_budget=False):
    scenario = Scenario(MEMBERS, luck, system=System(MEMBERS, shares_budget=shares_budget))
    faults = promises.judge(scenario, timeline(PLAIN, 1, 1), ours)
    return {promises.PROMISES[fault.promise].__name__ for fault in faults}


def test_the_controllers_take_turns_and_get_the_time_for_that():
    assert broken(timeline(OWN, 1, 20)) == set()
    assert broken(timeline(OWN, 1, 8)) == {"benefit"}
    assert broken(timeline(OWN, 1, 30)) == {"ending"}


def test_only_a_deadline_or_a_second_process_of_ours_excuses_going_together():
    assert broken(timeline(OWN, 1, 1), Luck(s.SPOT)) == broken(timeline(OWN, 1, 1), Luck(s.SAME_NODE)) == set()
    assert broken(timeline(GUARDED, 1, 1), Luck(s.SAME_NODE)) == {"benefit"}


def test_nothing_excuses_exceeding_a_shared_budget():
    assert broken(timeline(OWN, 1, 1), Luck(s.SPOT), shares_budget=True) == {"availability"}


def test_sixty_seeds_have_every_shape_of_system():
    systems = [system for seed in range(60) if (system := make_scenario(seed).system)]
    shapes = {(each.shares_service, each.shares_budget) for each in systems}
    assert shapes == {(False, False), (True, False), (True, True)} and 15 <= len(systems) <= 25
