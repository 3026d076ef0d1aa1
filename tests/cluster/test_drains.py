"""A drain with us is never worse than one without: kubectl alone, with the guard, and `drain`, on seeded clusters."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

from tests.cluster.drains.promises import judge
from tests.cluster.drains.run import run_drain
from tests.cluster.drains.scenario import make_scenario
from tests.cluster.drains.timeline import GUARDED, OWN, PLAIN

pytest_plugins = ["tests.cluster.charts", "tests.cluster.drains.fixtures"]
# Short ones: two drainers and a scale-out; a stuck rollout, a wide budget and a system; a spot notice.
IN_CI = (10, 21, 44)
SIDE_BY_SIDE = int(os.environ.get("DRAIN_WORLDS", 12))  # they mostly wait


def seeds():
    if named := os.environ.get("DRAIN_SEEDS"):
        return [int(seed) for seed in named.split(",")]
    return range(int(os.environ.get("DRAIN_CLUSTERS", 0))) or IN_CI


def report(seed, scenario, plain, ours, faults, folder):
    lines = [f"Seed {seed}, {ours.way}. The output of its processes is in {folder / ours.way}", str(scenario)]
    lines += [f"BROKEN: {fault.promise}: {fault.detail}" for fault in faults]
    for subject in dict.fromkeys(fault.workload for fault in faults):
        for timeline in (ours, plain):
            lines += [f"{timeline.way}:", textwrap.indent(timeline.describe(subject), "  ")]
    return "\n".join(lines)


def test_a_drain_with_us_is_never_worse_than_one_without(plane, endpoint_slices, guard_chart, tmp_path):
    scenarios, failed = {seed: make_scenario(seed) for seed in seeds()}, []

    def drain(seed, way):
        return run_drain(plane, guard_chart, scenarios[seed], way, tmp_path / str(seed) / way)

    pool = ThreadPoolExecutor(SIDE_BY_SIDE)
    try:
        runs = {seed: [pool.submit(drain, seed, way) for way in (GUARDED, OWN, PLAIN)] for seed in scenarios}
        for seed, scenario in scenarios.items():
            *timelines, plain = (run.result() for run in runs[seed])
            times = ", ".join(f"{each.way} {each.ended or float('inf'):.0f} s" for each in (plain, *timelines))
            lag = max(each.lag(scenario.workloads) for each in timelines)
            print(f"\nSeed {seed}: {times}; the kubelets were {lag:.1f} s late", end="", flush=True)
            for ours in timelines:
                if faults := judge(scenario, plain, ours):
                    failed.append(f"seed {seed}, {ours.way}: {faults[0].detail}")
                    print("\n" + report(seed, scenario, plain, ours, faults, tmp_path / str(seed)), flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    assert not failed, "\n".join(failed)
