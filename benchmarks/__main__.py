"""The benchmarks. They print figures and assert nothing. Run them with `make benchmark ARGS="..."`."""

import argparse

from benchmarks import aged, awake, drain, landing, moves, packing, planning, processes, traffic, webhook

BENCHMARKS = {
    "dry-run": "time and memory of a whole dry run",
    "bulk": "each command on a saved cluster with real bulk",
    "bulk-live": "memory of a live cycle on that cluster, and of a periodic process",
    "awake": "a periodic process with the guard on that cluster: reaction, idle cost, later cycles and churn",
    "shapes": "planning time on clusters that are hard to plan",
    "packing": "planning time of the packing strategies",
    "optimum": "how far ConsolidateNodes ends from the least cost",
    "start-up": "time of the commands that read no cluster",
    "cycles": "memory over many cycles",
    "webhook": "what the webhook adds to the creation of other pods",
    "directed": "live: how many directed moves land on the chosen node",
    "steered": "live: node writes and finished drains, packing by steering",
    "surged": "live: nodes reached and services down, packing by directed surges",
    "surge-rate": "live: how many surges a second one run makes",
    "moves": "live: how long a run takes to empty a tainted node, beside the waits that it cannot do without",
    "drain": "live: how long a drain of 100 single replicas takes, beside a rollout restart",
    "aged": "live: faults mended and evictions wasted on aged clusters",
    "traffic": "real nodes: failed requests while pods move, beside a rollout, plain evictions and drains",
}
LIVE_NODES = {"directed": 300, "steered": 280, "surged": 100}

parser = argparse.ArgumentParser(
    "benchmarks",
    description=__doc__,
    epilog="\n".join(f"{name:12}{what}" for name, what in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("which", nargs="?", default="dry-run", choices=BENCHMARKS, metavar="NAME", help="see below")
parser.add_argument("--nodes", type=int, help="default: 1,000, with 30 pods each; live benchmarks are smaller")
parser.add_argument("--runs", type=int, default=3, help="the median is shown")
parser.add_argument("--seconds", type=float, default=50, help="for each figure of webhook and awake")
parser.add_argument("--seeds", type=int, default=5, help="how many clusters aged takes")
parser.add_argument("--moves", type=int, default=40, help="for each mover of traffic, rounded up to forties")
parser.add_argument("--ways", nargs="+", choices=traffic.WAYS, default=[], help="the movers of traffic; default: all")
parser.add_argument("--peer", metavar="PATH", help="the Go descheduler's binary, to run beside ours")
parser.add_argument("--other", metavar="PATH", help="another version of this program, to run beside it")
flags = parser.parse_args()
nodes = flags.nodes or LIVE_NODES.get(flags.which, 1000)
match flags.which:
    case "dry-run":
        processes.dry_runs(nodes, flags.runs, flags.peer, flags.other)
    case "bulk":
        processes.bulk(nodes, flags.runs, flags.other)
    case "bulk-live":
        processes.bulk_live(nodes)
    case "awake":
        awake.main(nodes, flags.seconds)
    case "drain":
        drain.main(apps=100, runs=flags.runs)
    case "moves":
        moves.main(flags.other)
    case "shapes":
        planning.shapes(nodes, flags.runs)
    case "packing":
        planning.packing(nodes, flags.runs)
    case "optimum":
        packing.optimum(flags.runs)
    case "start-up":
        processes.start_up(flags.runs)
    case "cycles":
        processes.cycles(nodes)
    case "webhook":
        webhook.main(nodes, flags.seconds)
    case "directed":
        landing.directed(nodes)
    case "steered":
        landing.steered(nodes)
    case "surged":
        landing.surged(nodes)
    case "surge-rate":
        landing.surge_rate(apps=100)
    case "aged":
        aged.compare(flags.seeds, flags.peer)
    case "traffic":
        traffic.main(flags.moves, flags.ways)
