"""Drains one world in one way, deals out the bad luck, and returns the timeline."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from tests.cluster.drains import scenario as s
from tests.cluster.drains.drainers import Drainers
from tests.cluster.drains.timeline import GUARDED, OWN, PLAIN, Timeline
from tests.cluster.drains.world import SPOT_TAINT, World
from tests.cluster.plane import wait_for

PATIENCE = 120  # seconds; longer than any drain is allowed, and shorter than the default holdFor
TIDYING = 15  # seconds; longer than a kubelet's tick
_STARTS = threading.Semaphore(2)  # a start keeps a core busy, and many at once would slow the drains that are timed


def run_drain(plane, chart, scenario, way, folder):
    folder.mkdir(parents=True)
    with World(plane, scenario) as world, Drainers(world, chart, folder) as drainers:
        timeline = _Drain(world, drainers, way).run()
    (folder / "timeline.txt").write_text(f"{scenario}\n\n{timeline.describe()}\n")
    return timeline


class _Drain:
    def __init__(self, world, drainers, way):
        self._world, self._drainers, self._scenario = world, drainers, world.scenario
        self._timeline, self._way = Timeline(way, []), way
        self._start = drainers.drain if way == OWN else drainers.kubectl
        self._guard, self._running = None, []

    def _now(self):
        return time.monotonic() - self._world.cordoned

    def run(self):
        world, timeline = self._world, self._timeline
        world.build()
        world.watch()
        with _STARTS:
            if self._way == GUARDED:
                self._drainers.install_guard()
                self._guard = self._drainers.guard()
            self._running.append(self._start("old"))
            # The clock starts at the cordon, so that the time which Python takes to start decides nothing.
            wait_for("the cordon", lambda: world.cordoned, 90)
        with ThreadPoolExecutor() as pool:
            strikes = [pool.submit(self._strike, each) for each in self._scenario.luck]
            if self._wait(lambda: all(each.done() for each in strikes) and self._have_exited(), PATIENCE):
                timeline.ended, timeline.succeeded = self._now(), not any(each.poll() for each in self._running)
            for each in strikes:
                each.result()
        self._wait(self._is_settled, TIDYING if timeline.succeeded else 0)
        self._take_sightings()
        if not timeline.succeeded:  # the guard may rightly go on with its moves until the drain is called off
            for name in world.drained:
                world.patch_node(name, unschedulable=False, taints=None)
            with suppress(TimeoutError):
                wait_for("our marks to go", lambda: not world.leftovers(), TIDYING)
        timeline.leftovers, timeline.tracebacks = world.leftovers(), self._drainers.tracebacks()
        assert world.has_seen_everything(), "a watch of the test's own has ended"
        return timeline

    def _wait(self, done, seconds):
        """Plays the autoscaler meanwhile."""
        deadline = self._now() + seconds
        while not done() and self._now() < deadline:
            if self._timeline.bought is None and self._world.buy_node_if_needed():
                self._timeline.bought = self._now()
            time.sleep(0.1)
        return done()

    def _have_exited(self):
        return all(each.poll() is not None for each in self._running)

    def _is_settled(self):
        sightings = list(self._world.sightings)
        pods = [seen for seen in {seen.uid: seen for seen in sightings}.values() if not seen.gone]
        placed = self._scenario.room == s.FULL or all(seen.node for seen in pods)
        return placed and not self._world.leftovers() and time.monotonic() - sightings[-1].at > 1

    def _take_sightings(self):
        # The two watches can pass each other, so only the first list counts as the time before the drain.
        first = sum(each.replicas for each in self._scenario.workloads)
        self._timeline.sightings = [
            replace(seen, at=0 if number < first else max(seen.at - self._world.cordoned, 0.001))
            for number, seen in enumerate(list(self._world.sightings))
        ]

    def _start_drainer(self, node):
        process = self._start(node)
        if self._way == OWN:
            wait_for("the drain", lambda: self._drainers.has_started(process), 90)
        return process

    def _strike(self, luck):
        time.sleep(max(luck.at - self._now(), 0))
        is_restart = luck.kind in (s.SIGTERM, s.SIGKILL)
        if is_restart and (self._way == PLAIN or self._running[0].poll() is not None):
            return
        since = self._timeline.luck[luck.kind] = self._now()
        if luck.kind in s.CHANGES:
            self._world.change(luck)
        elif luck.kind == s.SPOT:
            self._world.patch_node("old", taints=[SPOT_TAINT])
        elif is_restart:
            self._restart(getattr(signal, luck.kind))
            self._timeline.absences.append((since, self._now()))
        elif luck.kind in (s.SAME_NODE, s.OTHER_NODE):
            self._running.append(self._start_drainer(self._world.drained[-1]))
            if self._way == OWN:
                self._timeline.absences.append((since, self._now()))

    def _restart(self, number):
        """As a kubelet would restart the guard, or an operator the command."""
        process = self._guard or self._running[0]
        process.send_signal(number)
        process.wait(30)  # a pod's grace period
        if self._guard:
            self._guard = self._drainers.guard()
        else:
            self._running[0] = self._start_drainer("old")
