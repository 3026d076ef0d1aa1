"""The command `diff`."""

from argparse import Namespace
from functools import partial

from descheduler.analysis.diff.settings import changed_settings, changed_values
from descheduler.analysis.diff.times import Times, inside_windows
from descheduler.cli.policies import demanding
from descheduler.cli.side_by_side import side_by_side
from descheduler.decoding.documents import read_text
from descheduler.options import Options
from descheduler.planning.plan import Plan
from descheduler.planning.planner import Planner
from descheduler.planning.policy import Policy
from descheduler.policy.binding import Place
from descheduler.policy.loader import parse_policy
from descheduler.policy.namespace import narrowed
from descheduler.policy.scheduler import read_schedulers
from descheduler.policy.wrappers import find_policies, other_values
from descheduler.report.diff import diff_of, window_notes
from descheduler.report.forms import AnyReport
from descheduler.report.reporter import Reporter
from descheduler.report.rows import Report
from descheduler.report.terminal import StatusLine
from descheduler.service.source import Source, time_of
from descheduler.service.state import SavedState
from descheduler.simulation.cluster.cluster import Cluster

_MANY_PODS = 5000  # from here on, the two plans are made side by side


def run_diff(flags: Namespace, options: Options, progress: StatusLine) -> AnyReport:
    texts = [(read_text(path, "policy"), path) for path in (flags.old, flags.new)]
    old, new = (parse_policy(text, path).policy for text, path in texts)
    # A bare policy has no values around it, so there is nothing to hold the other file's against.
    is_bare = any(not found.place.path for text, _ in texts for found in find_policies(text, Place()))
    values = [] if is_bare else changed_values(*(other_values(text) for text, _ in texts))
    settings = [*changed_settings(old, new), *values]
    old, new = narrowed(old, options.namespace), narrowed(new, options.namespace)
    schedulers, source = read_schedulers(options.scheduler_file), Source(options, progress)
    snapshot = source.read(demanding(old, new))
    cycle, now = SavedState(options, source).new_counts(snapshot), time_of(snapshot)
    times = Times(now, now) if options.at else inside_windows(old, new, now)
    notes = window_notes(times, now)
    if values:
        notes.append("The plans do not reflect the Helm values that are listed beside the policy's settings.")
    if old.prometheus and new.prometheus and old.prometheus != new.prometheus and not options.snapshot_files:
        notes.append("Both plans use the load that the new policy's Prometheus reports.")
    progress("planning")

    def planned(policy: Policy, at: float) -> tuple[Plan, Report]:
        plan = Planner(Cluster(snapshot), policy, schedulers, at, cycle).run(advise=False)
        return plan, Reporter(plan, snapshot, policy, source.name).report()

    def plan_old() -> Report:
        return planned(old, times.old)[1]

    plan_new = partial(planned, new, times.new)
    is_large = len(snapshot.pods) >= _MANY_PODS
    old_report, newly_planned = side_by_side(plan_old, plan_new) if is_large else (plan_old(), plan_new())
    new_plan, new_report = newly_planned
    return diff_of(old_report, new_report, new_plan, settings=settings, times=times, notes=notes)
