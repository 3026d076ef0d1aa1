"""The command `history`."""

from argparse import Namespace
from typing import TYPE_CHECKING

from descheduler.analysis.explain.names import NODE, Name, UnknownSubject
from descheduler.analysis.explain.subjects import known_in
from descheduler.cli.flags import CHART_STATE
from descheduler.errors import ClusterError, InputError
from descheduler.execution.state.format import State
from descheduler.model.node import Node
from descheduler.model.pod import Pod
from descheduler.options import Options
from descheduler.report.forms import AnyReport
from descheduler.report.history import history_of
from descheduler.report.scope import Scope, recorded_names, scope_of
from descheduler.report.terminal import StatusLine
from descheduler.service.source import Source
from descheduler.simulation.cluster.pods import workload_of

if TYPE_CHECKING:
    from descheduler.kube.client import Client


def run_history(flags: Namespace, options: Options, progress: StatusLine) -> AnyReport:
    from descheduler.service.installed import Installed

    if options.state is None:
        raise InputError("--state-configmap takes NAMESPACE/NAME")
    scope, client = scope_of(flags.workload, options.namespace), Source(options, progress).client
    installed = Installed(client, None if flags.state_configmap == CHART_STATE else options.state)
    past = installed.past([meant.namespace for meant in scope.names] or [""])
    notes, missing = list[str](), list(past.missing)
    is_recorded = any(meant.matches(*known) for known in recorded_names(past.with_events) for meant in scope.names)
    if flags.workload is not None and not is_recorded:
        progress("looking for it in the cluster")
        try:
            scope, notes = _from_cluster(client, flags.workload, options.namespace, past.with_events)
        except ClusterError as error:
            if error.status != 403:
                raise
            missing.append(f"whether {flags.workload} exists: {error}")
    elif options.namespace and not is_recorded:
        if (exists := _exists(client, "Namespace", options.namespace)) is None:
            missing.append(f"whether the namespace {options.namespace} exists: no permission to list namespaces")
        elif not exists:
            raise InputError(f"there is no namespace {options.namespace}")
    history = history_of(
        past.state,
        scope,
        source=past.source,
        now=client.clock.now(),
        from_events=past.from_events,
        only_in_events=past.only_in_events,
    )
    history.notes, history.missing = notes, missing
    return history


def _from_cluster(client: "Client", text: str, namespace: str | None, state: State) -> tuple[Scope, list[str]]:
    """For a subject that no record names. Raises UnknownSubject, or ClusterError where the rights leave that open."""
    from descheduler.kube.namespaced import OWNER_KINDS, read_namespaces

    scope = scope_of(text, namespace)
    meant = scope.names[0]
    is_node = meant.matches("", NODE, meant.name) and _exists(client, NODE, meant.name)
    if is_node:
        return scope, []
    wanted = [each.namespace for each in scope.names]
    snapshot, readable = read_namespaces(client, [""] if "" in wanted else wanted, OWNER_KINDS)
    if not readable and "" in wanted:
        snapshot, readable = read_namespaces(client, filter(None, (*wanted, client.namespace)), OWNER_KINDS)
    for known in known_in(snapshot):
        if any(each.matches(known.namespace, known.kind, known.name) for each in scope.names):
            if isinstance(known.subject, Node):
                return scope, []
            if isinstance(known.subject, Pod):  # it may be a replacement: Events and earlier releases do not name those
                workload = workload_of(snapshot, known.subject)
                return scope, [f"No record names this pod. For the moves of its workload, run: history {workload}"]
            return Scope((*scope.names, Name(*known.subject))), []
    if meant.kind and is_node is None:
        raise ClusterError("no permission to list nodes", 403)
    if not readable:
        raise ClusterError("no permission to list pods", 403)
    unknown = UnknownSubject.among(text, namespace, (*recorded_names(state), *(e[:3] for e in known_in(snapshot))))
    if readable != [""] and "" in wanted:
        raise UnknownSubject(f"{unknown} (only the namespace {', '.join(readable)} could be read)")
    raise unknown


def _exists(client: "Client", kind: str, name: str) -> bool | None:
    """None if that may not be read."""
    from descheduler.kube.lookups import items_of

    if not name.replace("-", "").replace(".", "").isalnum():  # it goes into a field selector
        return False
    try:
        return any(items_of(client, kind, "", {"fieldSelector": f"metadata.name={name}"}))
    except ClusterError as error:
        if error.status != 403:
            raise
        return None
