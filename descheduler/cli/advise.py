"""The command `advise`."""

from argparse import Namespace

from descheduler.analysis.advise.advice import advise
from descheduler.cli.proposal import propose
from descheduler.errors import InputError
from descheduler.options import Options
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.forms import AnyReport
from descheduler.report.terminal import StatusLine
from descheduler.service.source import Source, time_of


def run_advise(_: Namespace, options: Options, progress: StatusLine) -> AnyReport:
    schedulers, snapshot = read_schedulers(options.scheduler_file), Source(options, progress).read(None)
    if not snapshot.nodes:
        raise InputError("there are no nodes")
    progress("trying policies")
    return advise(snapshot, propose, schedulers, time_of(snapshot))
