"""Makes a cluster and some bad luck from a seed.

The plain way is random too, so a scenario leaves it as little luck as possible: all pods that need room are of one
size, and the room is either enough for the worst moment or too little for the best.
"""

import math
import random
from dataclasses import dataclass, replace

ZONES = {"old": "a", "old2": "b", "a0": "a", "b0": "b", "c0": "c"}
OPEN = ("a0", "b0", "c0")
ROLLING, RECREATE, STATEFUL = "Deployment", "Recreate Deployment", "StatefulSet"
SPREAD, APART = "a hard spread over zones", "anti-affinity over zones"
ONE, EACH = "a Service", "a Service for all and one for each"
AMPLE, EXACT, SHORT, FULL = "ample", "just enough", "too little, but an autoscaler", "none"
SAME_NODE, OTHER_NODE = "a second drainer on the same node", "a second drainer on old2"
SCALE_IN, SCALE_OUT, ROLLOUT, STUCK = "a scale-in", "a scale-out", "a rollout", "a stuck rollout"
SPOT, TIMEOUT, SIGTERM, SIGKILL, SLOW_API = "a spot notice", "--timeout", "SIGTERM", "SIGKILL", "a slow API server"
CHANGES = (SCALE_IN, SCALE_OUT, ROLLOUT, STUCK)
# A scenario has at most one of each group.
LUCK = ((SAME_NODE, OTHER_NODE), CHANGES, (SPOT, TIMEOUT), (SIGTERM, SIGKILL), (SLOW_API,))

# In seconds.
NOTICE, GIVE_UP = 30, 25  # of a spot node on AKS, and of a drainer with --timeout
SHORT_HOLD = 10  # the guard cannot see a drainer's --timeout, so its operator sets drains.holdFor below that
PURCHASE = 5  # for which a pod must find no room before the autoscaler adds a node
WRITE_DELAY = 0.7  # of a slow API server
# kubectl asks every 5 s, so a start of about that long would leave the length of its waves to chance.
FAST, SLOW = (1, 2), 7


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    homes: tuple[str, ...]  # each replica's node
    start: int = 1  # seconds from a pod's binding until it is Ready
    budget: tuple[str, int | str] | None = None  # such as ("minAvailable", "50%")
    rule: str | None = None  # such pods request nothing, so that the order of landings cannot decide whether they fit
    services: str | None = ONE

    @property
    def replicas(self):
        return len(self.homes)

    @property
    def leaving(self):
        return sum(home not in OPEN for home in self.homes)

    @property
    def allowed(self):
        """How many pods its budget lets go at once."""
        if not self.budget:
            return self.replicas
        field, value = self.budget
        count = value if isinstance(value, int) else math.ceil(int(value[:-1]) * self.replicas / 100)
        return count if field == "maxUnavailable" else self.replicas - count

    def __str__(self):
        budget = "{} {}".format(*self.budget) if self.budget else "no budget"
        traits = filter(None, [f"starts in {self.start} s", budget, self.rule, self.services])
        return f"{self.name}: {self.kind} on {' '.join(self.homes)}; {', '.join(traits)}"


@dataclass(frozen=True)
class System:
    """StatefulSets that serve as one, and share an owner of a custom kind."""

    members: tuple[Workload, ...]
    shares_service: bool = False
    shares_budget: bool = False  # of maxUnavailable 1

    def __str__(self):
        shared = ["an owner"] + ["a Service"] * self.shares_service + ["maxUnavailable 1"] * self.shares_budget
        return f"system: {', '.join(each.name for each in self.members)} share {', '.join(shared)}"


@dataclass(frozen=True)
class Luck:
    kind: str
    at: float = 0  # seconds after the cordon
    target: str | None = None  # a workload
    by: int = 0  # replicas

    def __str__(self):
        target, by = f" of {self.target}" if self.target else "", f" by {self.by}" if self.by else ""
        return f"{self.kind}{target}{by}" + (f" at {self.at} s" if self.at else "")


@dataclass(frozen=True)
class Scenario:
    workloads: tuple[Workload, ...]
    luck: tuple[Luck, ...] = ()
    room: str = AMPLE
    free: tuple[int, ...] = ()  # for how many more pods each of OPEN has room
    system: System | None = None  # its members are among the workloads

    def system_of(self, workload):
        return self.system if self.system and workload in self.system.members else None

    @property
    def pacing(self):
        """trafficGrace and minReadySeconds. A deadline keeps the drain short, if we drop these defaults in time."""
        return (3, 10) if self.has(SPOT, TIMEOUT) else (1, 1)

    def has(self, *kinds, on=None):
        """The first bad luck of these kinds, if there is any. `on` is the workload that it must strike."""
        struck = (each for each in self.luck if on is None or each.target == on.name)
        return next((each for each in struck if each.kind in kinds), None)

    def __str__(self):
        free = ", ".join(f"{count} on {name}" for name, count in zip(OPEN, self.free, strict=False))
        luck = "; ".join(map(str, self.luck)) or "none"
        parts = filter(None, [*self.workloads, self.system])
        return "\n".join([*map(str, parts), f"room: {self.room} ({free})", f"bad luck: {luck}"])


def make_scenario(seed):
    rng = random.Random(seed)
    groups = rng.choices(LUCK, weights=[3, 5, 3, 3, 2], k=rng.choice([0, 1, 1, 1, 2, 2, 2]))
    kinds = [rng.choice(group) for group in LUCK if group in groups]
    drained = ["old", "old2"] if OTHER_NODE in kinds else ["old"]
    shapes = [rng.choice([_only, _few]), *rng.sample([_only, _few, _few, _wide, _ruled, _ruled], rng.randint(1, 3))]
    workloads = [shape(rng, f"{shape.__name__[1:]}{number}", drained) for number, shape in enumerate(shapes)]
    luck = []
    for kind in kinds:
        if kind in CHANGES:
            workloads[0] = _changing(rng, kind)
            by = rng.randint(1, 2) if kind == SCALE_OUT else int(kind == SCALE_IN)
            luck.append(Luck(kind, _moment(rng), workloads[0].name, by))
        else:
            luck.append(Luck(kind, 0 if kind in (SPOT, TIMEOUT, SLOW_API) else _moment(rng)))
    scenario = Scenario(tuple(workloads), tuple(luck))
    scenario = _with_room(rng, scenario)
    # kubectl might never end.
    if (scenario.room == FULL or not all(each.allowed for each in workloads)) and not scenario.has(TIMEOUT):
        others = (each for each in luck if each.kind != SPOT)
        scenario = replace(scenario, luck=(*others, Luck(TIMEOUT)))
    rng = random.Random(f"system {seed}")  # of its own, so that the rest of a scenario does not depend on the system
    chance = 0.25 if scenario.has(SPOT, TIMEOUT, SIGTERM, SIGKILL) else 0.45  # these excuse us from taking turns
    return _with_system(rng, scenario, drained) if rng.random() < chance else scenario


def _moment(rng):
    return round(rng.uniform(0.3, 5), 1)


def _homes(rng, replicas, leaving, drained):
    homes = [drained[number % len(drained)] for number in range(leaving)] + rng.choices(OPEN, k=replicas - leaving)
    return tuple(rng.sample(homes, replicas))


def _only(rng, name, _drained):
    kind = rng.choice([ROLLING, ROLLING, ROLLING, ROLLING, RECREATE, STATEFUL])
    budget = rng.choice([None] * 6 + [("maxUnavailable", 1), ("minAvailable", 1)])
    return Workload(name, kind, ("old",), rng.choice([*FAST, SLOW]), budget)


def _few(rng, name, drained):
    kind, replicas = rng.choice([ROLLING, RECREATE, STATEFUL, STATEFUL]), rng.randint(2, 5)
    leaving = rng.randint(1, min(replicas, 4))
    start = rng.choice([*FAST, SLOW] if leaving <= 2 else FAST)
    each = EACH if kind == STATEFUL else ONE
    services = rng.choice([ONE, each, None, each])
    homes = _homes(rng, replicas, leaving, drained)
    return Workload(name, kind, homes, start, _budget(rng, replicas), None, services)


def _wide(rng, name, drained):
    """Only a drain that moves its pods side by side ends in time."""
    budget = rng.choice([None, ("maxUnavailable", 6), ("maxUnavailable", "50%"), ("minAvailable", "50%")])
    return Workload(name, ROLLING, _homes(rng, 12, rng.randint(5, 6), drained), rng.choice([2, SLOW]), budget)


def _ruled(rng, name, drained):
    rule = rng.choice([SPREAD, SPREAD, APART])
    replicas = rng.choice([3, 3, 4, 6] if rule == SPREAD else [2, 3])
    zones = [["old", "a0"], ["old2" if "old2" in drained else "b0", "b0"], ["c0"]]
    homes = tuple(rng.choice(zones[number % 3]) if number > 2 else zones[number][0] for number in range(replicas))
    kind = rng.choice([ROLLING, ROLLING, ROLLING, STATEFUL])
    return Workload(name, kind, homes, rng.choice(FAST), _budget(rng, replicas), rule)


def _budget(rng, replicas):
    if rng.random() < 0.06:
        return rng.choice([("minAvailable", replicas), ("minAvailable", "100%"), ("maxUnavailable", 0)])
    forms = [("maxUnavailable", 1), ("maxUnavailable", "34%"), ("minAvailable", replicas - 1), ("minAvailable", "50%")]
    return rng.choice([None, None, None, *forms])


def _changing(rng, kind):
    """The workload that is scaled or rolled out.

    It has no placement rule, since its own controller would break that. Its budget allows an eviction both before and
    after the change, or else the moment of the change would decide whether a drain can end.
    """
    replicas = rng.choice([2, 3, 3, 4] if kind == SCALE_IN else [1, 1, 2, 3])
    owner = ROLLING if kind in (ROLLOUT, STUCK) else rng.choice([ROLLING, ROLLING, STATEFUL])
    homes = _homes(rng, replicas, rng.randint(1, min(replicas, 2)), ["old"])
    start = rng.choice(FAST if kind == ROLLOUT and replicas > 1 else [*FAST, SLOW])
    return Workload("changing", owner, homes, start, rng.choice([None, None, ("maxUnavailable", 1)]))


def _roles(rng, drained):
    """As Redis has a StatefulSet of leaders and one of followers."""
    names = ["leader", "follower", "arbiter"][: rng.choice([2, 2, 3])]
    leaving = [rng.choice([1, 1, 2]), *[1] * (len(names) - 1)]
    start, members = _start_in_turns(rng, sum(leaving)), []
    for name, count in zip(names, leaving, strict=True):
        homes = _homes(rng, rng.randint(2, 3), count, rng.sample(drained, len(drained)))
        budget, services = rng.choice([None, ("maxUnavailable", 1)]), rng.choice([ONE, None])
        members.append(Workload(name, STATEFUL, homes, start, budget, None, services))
    return System(tuple(members))


def _singles(rng, drained):
    """As Valkey has a StatefulSet for each member."""
    size = rng.randint(3, 5)
    leaving = rng.randint(2, min(size - 1, 3))
    start, homes = _start_in_turns(rng, leaving), _homes(rng, size, leaving, drained)
    members = [Workload(f"member{n}", STATEFUL, (home,), start, services=None) for n, home in enumerate(homes)]
    return System(tuple(members), shares_service=True, shares_budget=rng.choice([False, True]))


def _start_in_turns(rng, turns):
    return rng.choice([*FAST, SLOW] if turns <= 2 else FAST)


def _with_system(rng, scenario, drained):
    system = rng.choice([_roles, _singles])(rng, drained)
    needed = sum(each.leaving for each in system.members)
    places = rng.choices(OPEN, k=needed if scenario.room in (AMPLE, EXACT) else 0)  # too little room stays so
    free = tuple(count + places.count(name) for name, count in zip(OPEN, scenario.free, strict=True))
    return replace(scenario, workloads=scenario.workloads + system.members, free=free, system=system)


def _with_room(rng, scenario):
    needed = sum(each.leaving for each in scenario.workloads if not each.rule)
    change = scenario.has(*CHANGES)
    # With no room, a change would free or take a place, and chance would decide whose pod gets it.
    room = rng.choice([AMPLE, AMPLE, AMPLE, EXACT, EXACT, EXACT, SHORT, SHORT] + ([] if change else [FULL]))
    if room == SHORT and needed < 2:
        room = EXACT
    most = needed + (max(change.by, 1) if change and change.kind != SCALE_IN else 0)  # a rollout has one extra pod
    total = {AMPLE: most + 12, EXACT: most, SHORT: rng.randint(0, max(needed - 2, 0)), FULL: 0}[room]
    places = rng.choices(OPEN, weights=[1, 3, 3], k=total)  # the scheduler should not favour the drained node's zone
    return replace(scenario, room=room, free=tuple(map(places.count, OPEN)))
