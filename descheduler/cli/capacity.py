"""The command `capacity`."""

from argparse import Namespace

from descheduler.analysis.capacity.capacity import capacity_of
from descheduler.analysis.capacity.reach import reach_of
from descheduler.analysis.capacity.size_prices import SizePrices
from descheduler.cli.policies import demanding, given_policy
from descheduler.cli.settings import machine
from descheduler.errors import InputError
from descheduler.model.snapshot import AUTOSCALER
from descheduler.options import Options
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.forms import AnyReport
from descheduler.report.terminal import StatusLine
from descheduler.service.source import Source, time_of


def run_capacity(flags: Namespace, options: Options, progress: StatusLine) -> AnyReport:
    if flags.reserved and not flags.node_size:
        raise InputError("--reserved needs --node-size: the present nodes' allocatable already leaves it out")
    reserved = machine(flags.reserved) if flags.reserved else {}
    sizes = {
        text: {name: value - reserved.get(name, 0) for name, value in machine(text).items()} for text in flags.node_size
    }
    for text, size in sizes.items():
        if min(size.values()) <= 0 or not {"cpu", "memory"} <= size.keys():
            raise InputError(f"--node-size {text} must leave some of both cpu and memory, after --reserved")
        if machine(text)["memory"] < 2**20:
            raise InputError(f"--node-size {text} gives its memory in bytes; add a unit, as in 8x32Gi")
    policy, schedulers = given_policy(options), read_schedulers(options.scheduler_file)
    snapshot = Source(options, progress).read(policy and demanding(policy), extra_kinds=lambda _: {AUTOSCALER})
    if not snapshot.nodes:
        raise InputError("there are no nodes")
    prices, nodes = policy.settings.prices if policy else None, snapshot.nodes.values()
    size_prices = {text: SizePrices(prices, text, machine(text), nodes).in_place_of for text in sizes} if prices else {}
    progress("repacking")
    price_of = prices.of if prices else None
    report = capacity_of(
        snapshot, schedulers, flags.pool_label, sizes, price_of, size_prices=size_prices, headroom=flags.headroom
    )
    for number, rule in enumerate(prices.rules if prices and not sizes else ()):
        if not any(rule.matches(node.labels) for node in nodes):
            report.warnings.append(f"prices.rules[{number}] matches no node; labels are compared with their case")
    if policy:
        progress("planning until the policy comes to rest")
        try:
            report.policy = reach_of(snapshot, policy, schedulers, time_of(snapshot))
        except InputError as error:  # the other answers need only its prices
            report.warnings.append(f"what this policy can reach is unknown: {error}")
    return report
