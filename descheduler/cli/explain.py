"""The command `explain`."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from descheduler.analysis.explain.names import NODE, POD, UnknownSubject, meanings_of
from descheduler.analysis.explain.overview import Overview, explain_node, explain_workload
from descheduler.analysis.explain.pod import Explanation, explain_pod
from descheduler.analysis.explain.subjects import Subject, find_subject
from descheduler.analysis.explain.trace import PlanInputs
from descheduler.analysis.explain.without_plan import explain_without_plan
from descheduler.cli.policies import demanding, given_policy
from descheduler.errors import ClusterError, MissingPermission
from descheduler.execution.state.format import PastMove
from descheduler.model.node import Node
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.config.settings import Settings
from descheduler.planning.policy import Policy
from descheduler.policy.plugins import Plugins
from descheduler.policy.scheduler import read_schedulers
from descheduler.report.forms import AnyReport
from descheduler.report.history import describe_entry
from descheduler.report.scope import entries_of, names_in
from descheduler.report.terminal import StatusLine
from descheduler.service.source import Source, time_of
from descheduler.service.state import SavedState
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.pods import Workload

if TYPE_CHECKING:
    from descheduler.service.installed import Installed

_NO_POLICY = "Without the policy, the default protections are assumed."
_NO_FLAGS = "The installation's flags, such as --namespace and --dry-run, and its schedule are not taken into account."


def run_explain(flags: Namespace, options: Options, progress: StatusLine) -> AnyReport:
    text = f"{flags.subject}/{flags.name}" if flags.name else flags.subject
    namespaces = [meant.namespace for meant in meanings_of(text, options.namespace)]
    policy, schedulers = given_policy(options), read_schedulers(options.scheduler_file)
    source, installed = Source(options, progress), None
    if not options.snapshot_files:
        from descheduler.service.installed import Installed

        installed = Installed(source.client, options.state)
        if policy is None and (policy := installed.policy()):
            schedulers = schedulers if options.scheduler_file else installed.schedulers()
            options = replace(options, state=installed.state)
    snapshot, lack = _read(source, policy, namespaces)
    snapshot.taken_at = options.at or snapshot.taken_at
    state = SavedState(options, source)
    cycle = state.new_counts(snapshot)
    find = partial(find_subject, snapshot, usual_namespace=source.client.namespace if installed else "default")
    subject: Subject | str
    try:
        subject, notes = find(text, namespace=options.namespace), list[str]()
    except UnknownSubject as unknown:
        if not (installed and (gone := _gone(installed, text, options.namespace))):
            raise UnknownSubject(f"as far as can be seen, {unknown} ({lack})" if lack else str(unknown)) from None
        subject, notes = gone
    progress("planning")
    inputs = PlanInputs(
        Cluster(snapshot),
        policy or Policy(Settings(), ()),
        schedulers,
        cycle,
        time_of(snapshot),
        has_policy=policy is not None,
    )
    found: Explanation | Overview
    if isinstance(subject, str):
        found = Overview(
            subject=subject,
            verdict="It is only in the history.",
            facts=[],
            pods=[],
            pods_cut=0,
            arrivals=[],
            warnings=[],
        )
    else:
        found = explain_without_plan(inputs, subject) if lack else _explain(inputs, subject)
    found.notes = [*notes, *([_NO_POLICY] if lack and not policy else [])]
    if installed:
        found.sources, found.missing = installed.sources, installed.missing
        found.notes += [_NO_FLAGS] if policy and not options.policy_file else []
        has_state = bool(state.store.state.last_run or state.store.state.runs)
        if options.state and has_state and not state.read_problem:
            found.sources.append(f"the back-offs in the ConfigMap {'/'.join(options.state)}")
        elif options.state and not state.read_problem:
            found.notes.append(f"No run is recorded in {'/'.join(options.state)}, so no back-off is known.")
        if lack:
            found.missing.append(f"nodes, volumes and other namespaces' pods, and so what each strategy wants: {lack}")
            found.missing += [] if options.state else ["back-offs: the state ConfigMap was not read"]
    return found


def _read(source: Source, policy: Policy | None, namespaces: list[str]) -> tuple[Snapshot, str]:
    """The cluster, or else the subject's namespace and why that is all."""
    try:
        # What a move would cost is part of the answer, so the objects that a surge needs are read under any policy.
        return source.read(policy and demanding(policy)), ""
    except ClusterError as error:
        if error.status != 403:
            raise
        why = error.why if isinstance(error, MissingPermission) else str(error)
    from descheduler.kube.namespaced import NAMESPACED_KINDS, read_namespaces

    wanted = [namespace or source.client.namespace for namespace in namespaces]
    snapshot, readable = read_namespaces(source.client, wanted, NAMESPACED_KINDS, policy.annotations if policy else ())
    if not readable:
        raise ClusterError("no permission to list pods, in the cluster or there; name your namespace with -n", 403)
    readable = sorted({pod.namespace for pod in snapshot.pods}) or readable
    return snapshot, f"only the namespace {', '.join(readable)} was read, {why}"


def _gone(installed: "Installed", text: str, namespace: str | None) -> tuple[Workload | str, list[str]] | None:
    """A pod that was evicted lives on in its workload. Of a node, only the name is left."""
    meanings = meanings_of(text, namespace)
    try:
        state = installed.past(meant.namespace for meant in meanings).with_events
    except ClusterError as error:
        if error.status != 403:
            raise
        return None
    # A pod's own eviction says more than the move that made it, and our move more than the hold that called for it.
    names = {meant.name for meant in meanings}
    for entry in sorted(entries_of(state), key=lambda e: (e.pod in names, isinstance(e, PastMove), e.at), reverse=True):
        for known in names_in(entry):
            if any(meant.matches(*known) for meant in meanings):
                shown = " What follows is about its workload." if known[1] == POD else ""
                subject = f"node/{known[2]}" if known[1] == NODE else Workload.parse(entry.workload)
                return subject, [f"{text} was not found, but is in the history. {describe_entry(entry)}{shown}"]
    return None


def _explain(inputs: PlanInputs, subject: Subject) -> Explanation | Overview:
    if isinstance(subject, Workload):
        return explain_workload(inputs, subject)
    if isinstance(subject, Node):
        return explain_node(inputs, subject)
    return explain_pod(inputs, subject, room_maker=Plugins()["MakeRoomForPendingPods"]())
