"""The benchmarks. They print figures and assert nothing. Run them with `make benchmark ARGS="..."`."""

import argparse

from benchmarks import packing, planning, processes

parser = argparse.ArgumentParser("benchmarks", description=__doc__)
parser.add_argument(
    "which", nargs="?", default="dry-run", choices=["dry-run", "shapes", "packing", "optimum", "start-up", "cycles"]
)
parser.add_argument("--nodes", type=int, default=1000, help="30 pods come with each")
parser.add_argument("--runs", type=int, default=3, help="the median is shown")
parser.add_argument("--peer", metavar="PATH", help="the Go descheduler's binary, to run beside ours")
flags = parser.parse_args()
match flags.which:
    case "dry-run":
        processes.dry_runs(flags.nodes, flags.runs, flags.peer)
    case "shapes":
        planning.shapes(flags.nodes, flags.runs)
    case "packing":
        planning.packing(flags.nodes, flags.runs)
    case "optimum":
        packing.optimum(flags.runs)
    case "start-up":
        processes.start_up(flags.runs)
    case "cycles":
        processes.cycles(flags.nodes)
