"""Judges a drain of ours against the plain one, from their timelines alone.

One plain drain shows only one of the things that kubectl might have done. So each promise compares us with the worse of
two: what kubectl did, and what the scenario lets it do when its luck is bad.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from tests.cluster.drains import scenario as s
from tests.cluster.drains.timeline import GUARDED, OWN

# Times are in seconds.
RETRY = 5  # kubectl's pause after a refusal
KUBECTL_QPS = 5  # its limit on requests
TICK = 10  # after which a kubelet makes a stopped pod Ready again
STEP = 2  # in each wave: a pod takes 0.6 s to stop, Ready's time is in whole seconds, and controllers must react
NOISE = 3  # in each drain, for a busy machine
READY_SOON, AVAILABLE_SOON = 6, 10  # after SIGTERM, for which `drain` waits for a surge's replacement
LAGS = 4  # in each wave: what delays a pod's stop and its start also delays our stop and our eviction
WRITES = 5  # of one move, one after another: a dry run, a release, a claim, a stop and the eviction


@dataclass(frozen=True)
class Fault:
    promise: str
    detail: str
    workload: s.Workload | s.System | None = None


def judge(scenario, plain, ours):
    return [Fault(promise, *found) for promise, check in PROMISES.items() for found in check(scenario, plain, ours)]


def availability(scenario, plain, ours):
    for each in scenario.workloads:
        # kubectl evicts all that the budget allows, and a scale-in consults no budget.
        scale_in = scenario.has(s.SCALE_IN, on=each)
        floor = each.replicas - min(each.leaving, each.allowed) - (scale_in.by if scale_in else 0)
        if not each.budget:  # a budget holds even if kubectl, by some race, has exceeded it
            floor = min(floor, plain.fewest_ready(each))
        if (fewest := ours.fewest_ready(each)) < floor:
            yield f"{each.name} fell to {fewest} Ready pods; kubectl keeps {floor}", each
    if scenario.system and scenario.system.shares_budget:  # each of its members is one pod
        yield from _away_together(scenario.system, ours, "although their budget allows one")


def _away_together(system, ours, although):
    if len(short := ours.most_short(system.members)) > 1:
        yield f"{' and '.join(short)} were short of a Ready pod together, {although}", system


def restarts(scenario, _plain, ours):
    """Each pod of the drained nodes is replaced once. kubectl can do no better than that."""
    for each in scenario.workloads:
        new = [life for life in ours.lives(each) if life[0].at > 0]
        if scenario.has(s.SIGTERM, s.TIMEOUT, s.SPOT):  # a surge may be given up, at the cost of a pod that never ran
            new = [life for life in new if any(seen.ready for seen in life) or not life[-1].stopping]
        new = [life for life in new if not _is_rightly_undone(scenario, ours, life)]
        most = each.leaving + sum(_is_kubectls_own_slip(scenario, ours, each, life) for life in new)
        if change := scenario.has(s.SCALE_OUT, s.ROLLOUT, s.STUCK, on=each):
            most += {s.SCALE_OUT: change.by, s.ROLLOUT: each.replicas, s.STUCK: 1}[change.kind]
        if len(new) > most:
            yield f"{each.name} got {len(new)} new pods, where {most} would do", each


def _is_rightly_undone(scenario, ours, life):
    """An interrupted `drain` must exit soon, so it finishes only the surges that are near their end."""
    if ours.way != OWN or s.SIGTERM not in ours.luck or not life[-1].stopping:
        return False
    ready = next((seen.at for seen in life if seen.ready), math.inf) - ours.luck[s.SIGTERM] + STEP
    return ready > READY_SOON or ready + scenario.pacing[1] > AVAILABLE_SOON


def _is_kubectls_own_slip(scenario, ours, workload, life):
    """kubectl evicts by name, and so can hit a StatefulSet's new pod when it asks again."""
    # The eviction of a pod that has no node yet looks like a deletion.
    evicted = next((seen.at for seen in life if seen.evicted or (seen.stopping and not seen.node)), None)
    if evicted is None or workload.kind != s.STATEFUL or ours.way != GUARDED:
        return False
    fails_open = any(since <= evicted <= until + 1 for since, until in ours.absences)
    # Two of them that a budget holds up do that without us too.
    system = scenario.system_of(workload)
    is_held_up = workload.allowed < workload.leaving or (system and system.shares_budget)
    return fails_open or bool(scenario.has(s.SAME_NODE) and is_held_up)


def placement(scenario, plain, ours):
    """The scheduler keeps anti-affinity by itself, but a spread only among the pods that it sees at that moment."""
    for each in scenario.workloads:
        if each.rule == s.SPREAD and _skew(ours, each) > max(_skew(plain, each), 1):
            yield f"{each.name} ends with a skew of {_skew(ours, each)} over zones", each


def _skew(timeline, workload):
    pods = [seen for seen in timeline.pods_at() if seen.app == workload.name and seen.node]
    if len(pods) != workload.replicas:  # the drain was cut short in mid-move
        return 0
    zones = Counter(s.ZONES.get(seen.node, "a") for seen in pods)
    return max(zones.values()) - min(zones[zone] for zone in "abc")


def nodes(scenario, plain, ours):
    if ours.bought is not None and plain.bought is None and scenario.room != s.SHORT:
        yield ("a node was bought, although there was room",)
    if scenario.has(s.SPOT):
        yield from _compare_at_deadline(scenario, plain, ours, s.NOTICE, "the node was lost")


def _compare_at_deadline(scenario, plain, ours, deadline, what):
    # What kubectl achieved in its last round was luck, and the time that bad luck took from us alone is not ours.
    moment = deadline - RETRY - _time_lost(scenario, ours)
    if scenario.has(s.TIMEOUT) and ours.way == GUARDED:
        moment -= s.SHORT_HOLD + RETRY  # the guard knows only holdFor, and kubectl must then ask again
    left, by_kubectl = ours.left_at(deadline if scenario.has(s.SPOT) else math.inf), plain.left_at(moment)
    if scenario.has(s.SPOT):  # the second drainer's node has no notice
        left, by_kubectl = ([seen for seen in pods if seen.node == "old"] for pods in (left, by_kubectl))
    if len(left) > len(by_kubectl):
        names = ", ".join(seen.name for seen in left)
        yield (f"{what} with {names} on it; kubectl had {len(by_kubectl)} left after {moment:.0f} s",)


def ending(scenario, plain, ours):
    if scenario.has(s.TIMEOUT):
        yield from _compare_at_deadline(scenario, plain, ours, s.GIVE_UP, "the drainer gave the node up")
    if not plain.succeeded:
        return
    extra = max(_extra_time(scenario, each) for each in scenario.workloads)
    # kubectl asks for a pod that the guard lets through only in its next round.
    limit = plain.emptied + extra + _time_lost(scenario, ours) + NOISE + (RETRY if ours.way == GUARDED else 0)
    # kubectl must ask for each pod once more and see it gone. `drain` waits for the last replacements.
    leaving = sum(each.leaving for each in scenario.workloads)
    last = RETRY + 2 * leaving / KUBECTL_QPS if ours.way == GUARDED else _longest_wave(scenario)
    exit_limit = max(limit, plain.ended) + last + STEP
    if scenario.has(s.TIMEOUT) and exit_limit > s.GIVE_UP:
        if ours.ended is None:
            yield ("the drain outlasted its --timeout",)
    elif ours.emptied is None:
        yield (f"{', '.join(seen.name for seen in ours.left_at())} stayed; kubectl emptied the node",)
    elif ours.emptied > limit:
        yield (f"it took {ours.emptied:.1f} s; kubectl took {plain.emptied:.1f}, which allows us {limit:.1f}",)
    elif not ours.succeeded:
        yield (f"the node is empty, but the drainer {'failed' if ours.ended else 'never exited'}",)
    elif ours.ended > exit_limit:
        yield (f"the drainer exited after {ours.ended:.1f} s, and {exit_limit:.1f} were allowed",)


def _wave(scenario, workload):
    return sum(scenario.pacing) + STEP + workload.start


def _longest_wave(scenario):
    return max(_wave(scenario, each) for each in scenario.workloads)


def _width(workload):
    """Without a budget it goes by maxUnavailablePerWorkload, and under any budget one pod keeps serving."""
    return min(workload.allowed, workload.replicas - 1) if workload.budget else workload.replicas // 4


def _waves(scenario, workload):
    """The controllers of a system take turns, so any of them may have to wait for the waves of all."""
    system = scenario.system_of(workload)
    return sum(math.ceil(each.leaving / max(_width(each), 1)) for each in (system.members if system else [workload]))


def _extra_time(scenario, workload):
    """What we may add to kubectl's time for this workload. Workloads go side by side."""
    waves = _waves(scenario, workload)
    # kubectl's time includes the starts only if it went in the same waves.
    same_waves = _width(workload) == workload.allowed and not scenario.system_of(workload)
    seconds = waves * (_wave(scenario, workload) - (workload.start if same_waves else 0))
    if scenario.has(s.ROLLOUT, on=workload):  # it takes its own turns, and may delete a replacement of the old kind
        seconds += (workload.replicas + 1) * _wave(scenario, workload)
    # Each of these costs a wave: new pods count as unavailable, two drainers cannot fill each other's waves, a
    # successor begins its move again, and a new node gets one pod until it has proven itself.
    more = [scenario.has(s.SCALE_OUT, s.SCALE_IN, on=workload), scenario.has(s.SAME_NODE, s.OTHER_NODE)]
    more += [scenario.has(s.SIGTERM, s.SIGKILL), scenario.room == s.SHORT]
    seconds += sum(map(bool, more)) * _wave(scenario, workload)
    if scenario.room == s.SHORT:  # kubectl's pods are all pending at once, and ours may find the room gone only later
        seconds += s.PURCHASE + _longest_wave(scenario)
    if scenario.room == s.FULL:  # a surge waits for a node for as long as it may
        seconds += s.GIVE_UP
    return seconds + (waves * WRITES * s.WRITE_DELAY if scenario.has(s.SLOW_API) else 0)


def _time_lost(scenario, ours):
    """To the starts and stops of our processes, and to a busy machine."""
    lost = sum(until - since for since, until in ours.absences)
    lost += LAGS * ours.lag(scenario.workloads) * max(_waves(scenario, each) for each in scenario.workloads)
    lost += TICK if s.SIGKILL in ours.luck else 0  # a pod whose traffic was stopped stays so until then
    return lost + (WRITES * s.WRITE_DELAY if scenario.has(s.SLOW_API) else 0)


def bystanders(scenario, _plain, ours):
    for each in scenario.workloads:
        if scenario.has(s.ROLLOUT, on=each):  # it replaces every pod, and `restarts` counts them
            continue
        excused = _scaled_away(scenario, ours, each)
        for life in ours.lives(each):
            lost = any(before.ready and not after.ready for before, after in pairwise(life))
            innocent = life[0].uid in excused or _is_kubectls_own_slip(scenario, ours, each, life)
            if lost and not (life[-1].on_drained_node or innocent or _is_rightly_undone(scenario, ours, life)):
                yield f"{life[0].name} was Ready on the open node {life[-1].node}, and was taken down", each


def _scaled_away(scenario, ours, workload):
    """The first pods to be deleted after a scale-in are its controller's choice."""
    if not (scale_in := scenario.has(s.SCALE_IN, on=workload)) or s.SCALE_IN not in ours.luck:
        return []
    stopping = {}
    for seen in ours.of(workload):
        if seen.stopping:
            stopping.setdefault(seen.uid, seen)
    deleted = [seen.uid for seen in stopping.values() if seen.at >= ours.luck[s.SCALE_IN] and not seen.evicted]
    return deleted[: scale_in.by]


def flapping(scenario, _plain, ours):
    # A kubelet's tick may fall into the grace, and each piece of bad luck may call one stop off.
    most = 1 + len(scenario.luck)
    for each in scenario.workloads:
        for life in ours.lives(each):
            returns = sum(after.ready and not before.ready for before, after in pairwise(life)) - (not life[0].ready)
            if returns > most:
                yield f"{life[0].name} was made unready and Ready again {returns} times", each


def tidiness(_scenario, _plain, ours):
    yield from ((f"left behind: {mark}",) for mark in ours.leftovers)
    yield from ((f"a traceback in {log}",) for log in ours.tracebacks)


def benefit(scenario, _plain, ours):
    """Doing nothing would keep every other promise. So, where nothing prevents it, each workload must stay up."""
    if scenario.has(s.SPOT, s.TIMEOUT) or (ours.way == GUARDED and ours.absences):  # we yield, or fail open
        return
    two_processes = ours.way == OWN and scenario.has(s.SAME_NODE, s.OTHER_NODE)  # only a budget coordinates them
    for each in scenario.workloads:
        can_stay_up = each.replicas > 1 or each.kind == s.ROLLING
        raced = two_processes or scenario.has(s.SCALE_IN, s.STUCK, on=each)  # its controller may take its last pod
        if can_stay_up and not raced and not ours.fewest_ready(each):
            yield f"{each.name} went down, as it would have without us", each
    # A quarter of a system's controllers may be away, and at these sizes that is one.
    if scenario.system and not (scenario.system.shares_budget or two_processes or ours.absences):
        yield from _away_together(scenario.system, ours, "although they could have taken turns")


PROMISES = {
    "No workload has fewer available pods, and no budget is exceeded": availability,
    "No pod restarts more often": restarts,
    "No hard placement rule is broken afterwards": placement,
    "No node is bought, and none is lost with more pods on it": nodes,
    "The drain ends if the plain one would, and not much later": ending,
    "A Ready pod on an open node is left alone": bystanders,
    "No pod leaves its Services again and again": flapping,
    "Nothing of ours is left behind, and nothing crashes": tidiness,
    "A workload that can stay up does": benefit,
}
