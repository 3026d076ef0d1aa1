"""kube-scheduler's filter plugins. Each yields a reason, and the nodes that pass on that count."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache

import numpy as np

from descheduler.model.pod import Pod
from descheduler.simulation.cluster.cluster import PODS
from descheduler.simulation.cluster.device_catalog import NotSimulated
from descheduler.simulation.cluster.nodes import Mask, some
from descheduler.simulation.scheduler import volumes
from descheduler.simulation.scheduler.cycle import SchedulingCycle

Check = tuple[str, Mask]
Checks = Iterator[Check]
Filter = Callable[[SchedulingCycle], Iterable[Check]]
Filters = tuple[Filter, ...]


def node_unschedulable(attempt: SchedulingCycle) -> Checks:
    yield "cordoned", attempt.nodes.schedulable(attempt.shape.rules.tolerations)


def node_name(attempt: SchedulingCycle) -> Checks:
    controller = attempt.cluster.snapshot.controller_of(attempt.pod)
    if controller and controller.node_name:
        yield "not the node that the template names", attempt.nodes.named([controller.node_name])
    if attempt.pod.node and attempt.pod.is_machine:  # KubeVirt gives the target pod anti-affinity to the source
        yield "a migration leaves its node", ~attempt.nodes.named([attempt.pod.node])


def node_declared_features(attempt: SchedulingCycle) -> Checks:
    if attempt.cluster.behaviour.checks_declared_features:
        for feature in attempt.shape.node_features:
            yield f"feature {feature} not declared", attempt.nodes.declaring(feature)


def taint_toleration(attempt: SchedulingCycle) -> Checks:
    yield "untolerated taint", attempt.nodes.tolerated(attempt.shape.rules.tolerations)


def node_affinity(attempt: SchedulingCycle) -> Checks:
    yield "node affinity or selector not matched", attempt.nodes.admitting(attempt.shape.rules)
    if attempt.profile.added:
        yield "the scheduler's added affinity not matched", attempt.nodes.admitting(attempt.profile.added)


def node_ports(attempt: SchedulingCycle) -> Checks:
    for protocol, port, address in attempt.cluster.index.ports_of(attempt.shape):
        users = attempt.cluster.index.port_users.get((protocol, port), {})
        rivals = [slot for other, slots in users.items() if not address or other in ("", address) for slot in slots]
        taken = np.bincount(attempt.present(rivals), minlength=len(attempt.nodes) + 1)[:-1]
        yield f"host port {port} taken", taken == 0


def node_resources_fit(attempt: SchedulingCycle) -> Iterable[Check]:
    if attempt.cluster.has_devices or attempt.freed():
        return _room(attempt)
    key = ("room", attempt.shape.demand, attempt.others, attempt.profile.ignored_resources)
    return attempt.cluster.until_moved(key, lambda: list(_room(attempt)))


def _room(attempt: SchedulingCycle) -> Checks:
    cluster, ignored = attempt.cluster, attempt.profile.ignored_resources
    if cluster.least_free.item(PODS) <= 0:
        yield "too many pods", attempt.used(PODS) < cluster.allocatable[PODS]
    for name, value in attempt.shape.demand.requests:
        if "/" in name and (name in ignored or name.partition("/")[0] in ignored):
            continue
        row = cluster.rows.get(name)
        if row is not None and value <= cluster.least_free.item(row):
            continue
        fits = attempt.nodes.none if row is None else attempt.used(row) + value <= cluster.allocatable[row]
        if cluster.has_devices and cluster.devices.catalog.backs(attempt.pod, name):
            fits = fits | ~attempt.nodes.offering(name)  # there, devices decide
        yield f"insufficient {name}", fits


def dynamic_resources(attempt: SchedulingCycle) -> Checks:
    cluster = attempt.cluster
    if not cluster.has_devices:
        return
    try:
        fits = cluster.devices.room_for(attempt.pod, cluster.places, own=attempt.own, others=attempt.others)
    except NotSimulated:  # such a pod gets this far only under placement.allowUnknown
        return
    if fits is not None:
        yield "no free matching device", fits


def pod_topology_spread(attempt: SchedulingCycle) -> Checks:
    for constraint in attempt.prefilter.hard_spread:
        spread = constraint.spread
        counted = attempt.nodes.counted(spread, attempt.shape.rules, attempt.prefilter.hard_spread_keys)
        counts = attempt.tally(constraint, counted)
        eligible = counts.take(counted.inhabited)
        least = eligible.item(eligible.argmin()) if len(eligible) >= max(spread.min_domains, 1) else 0
        passes = counts <= least + spread.max_skew - constraint.selects_itself
        passes[-1] = False
        yield f"topology spread over {spread.key} not met", passes.take(attempt.nodes.domains(spread.key).ids)


def inter_pod_affinity(attempt: SchedulingCycle) -> Checks:
    if not attempt.prefilter.has_required_terms:
        return
    index, nodes = attempt.cluster.index, attempt.nodes
    if wanted := [term for term in attempt.shape.affinity if not term.weight]:
        # Only a pod that matches every term counts.
        places = attempt.matching(*wanted)
        tallies = [(domains, domains.tally(places)) for domains in (nodes.domains(term.key) for term in wanted)]
        first = not any(counts.any() for _, counts in tallies) and all(index.matches(t, attempt.pod) for t in wanted)
        for domains, counts in tallies:
            yield "pod affinity not met", domains.present if first else (counts > 0)[domains.ids]
    for term in attempt.shape.anti_affinity:
        if not term.weight:
            domains = nodes.domains(term.key)
            yield "pod anti-affinity not met", (domains.tally(attempt.matching(term)) == 0)[domains.ids]
    for term, attracts, holders in attempt.prefilter.terms_about:
        if not attracts and not term.weight:
            domains = nodes.domains(term.key)
            yield "another pod's anti-affinity", (domains.tally(attempt.present(holders)) == 0)[domains.ids]


FILTERS: dict[str, Filter] = {
    "NodeUnschedulable": node_unschedulable,
    "NodeName": node_name,
    "TaintToleration": taint_toleration,
    "NodeAffinity": node_affinity,
    "NodePorts": node_ports,
    "NodeResourcesFit": node_resources_fit,
    "VolumeRestrictions": volumes.restrictions,
    "NodeVolumeLimits": volumes.attach_limits,
    "VolumeBinding": volumes.binding,
    "VolumeZone": volumes.zone,
    "PodTopologySpread": pod_topology_spread,
    "InterPodAffinity": inter_pod_affinity,
    "DynamicResources": dynamic_resources,
    "NodeDeclaredFeatures": node_declared_features,
}
# Those whose answer changes when a terminating pod goes, and those whose answer no pod affects.
SEE_TERMINATING = frozenset(
    {"NodePorts", "NodeResourcesFit", "VolumeRestrictions", "NodeVolumeLimits", "InterPodAffinity", "DynamicResources"}
)
IGNORE_PODS = frozenset(FILTERS) - SEE_TERMINATING - {"PodTopologySpread"}
_SEE_OTHER_NODES = frozenset({"VolumeRestrictions", "PodTopologySpread", "InterPodAffinity"})
ALL = frozenset(FILTERS)
_BY_RULES = frozenset({"NodeUnschedulable", "TaintToleration", "NodeAffinity"})
_FOR_PLAIN_PODS = _BY_RULES | {"NodeResourcesFit", "PodTopologySpread", "InterPodAffinity"}
_MOST_RULES_KEPT = 128


def checks(attempt: SchedulingCycle, plugins: frozenset[str] = ALL) -> list[Check]:
    results = _run(attempt, plugins)
    if attempt.cluster.nominated:
        results += _reservations(attempt, plugins)
    return results


def departures_only_help(attempt: SchedulingCycle) -> bool:
    """Whether a node that passes beside the terminating pods is sure to pass once they have gone."""
    return attempt.is_plain and not (attempt.shape.affinity or attempt.cluster.nominated)


def _run(attempt: SchedulingCycle, plugins: frozenset[str]) -> list[Check]:
    by_rules, others = _applying(plugins, attempt.profile.disabled_filters, attempt.is_plain)
    results = _checks_by_rules(attempt, by_rules).copy() if by_rules else []
    for plugin in others:
        results += plugin(attempt)
    return results


@lru_cache(256)
def _applying(plugins: frozenset[str], disabled: frozenset[str], is_plain: bool) -> tuple[Filters, Filters]:
    """Those that need only the pod's NodeRules, if they come first; and the others."""
    wanted = (plugins & _FOR_PLAIN_PODS if is_plain else plugins) - disabled
    by_rules = wanted & _BY_RULES if is_plain else frozenset()
    return _in_order(by_rules), _in_order(wanted - by_rules)


def _in_order(plugins: frozenset[str]) -> Filters:
    return tuple(plugin for name, plugin in FILTERS.items() if name in plugins)


def _checks_by_rules(attempt: SchedulingCycle, plugins: Filters) -> list[Check]:
    """Those that some node fails. Most workloads have the same rules, and most nodes pass."""
    known: dict[Hashable, list[Check]] = attempt.cluster.cached("checks by rules", dict)
    key = (attempt.shape.rules, attempt.profile.added, plugins)
    if (found := known.get(key)) is None:
        if len(known) >= _MOST_RULES_KEPT:
            known.clear()
        found = known[key] = [check for plugin in plugins for check in plugin(attempt) if not check[1].all()]
    return found


def _reservations(attempt: SchedulingCycle, plugins: frozenset[str]) -> Checks:
    """A node must also pass with the pods that are nominated for it, and with no other node's."""
    cluster, pod, nodes = attempt.cluster, attempt.pod, attempt.nodes
    rivals: dict[int, list[Pod]] = {}
    for other in cluster.nominated.values():
        ahead = other is not pod and other.priority >= pod.priority and cluster.where[other.slot] == cluster.nowhere
        if ahead and other.status.nominated in nodes.index:
            rivals.setdefault(nodes.index[other.status.nominated], []).append(other)
    if not rivals:
        return
    plugins -= {"DynamicResources"}  # a nomination reserves no device
    # Most filters look at one node alone, so one trial serves all nodes. The rest seldom apply.
    far = plugins & _SEE_OTHER_NODES
    applies = bool(pod.claims) or bool(_run(attempt, far))
    trials = [(list(rivals), plugins - far), *(([node], far) for node in rivals if applies)]
    passes = nodes.all.copy()
    for tried, chosen in trials:
        with cluster.journal.trial():
            for node in tried:
                for other in rivals[node]:
                    cluster.bind(other, node)
            passes[tried] &= passing(_run(attempt, chosen), nodes.all)[tried]
    yield "reserved for a nominated pod", passes


def feasible(attempt: SchedulingCycle, plugins: frozenset[str] = ALL) -> Mask:
    return passing(checks(attempt, plugins), attempt.nodes.all)


def passing(results: Iterable[Check], among: Mask) -> Mask:
    mask = among.copy()
    for _, passes in results:
        mask &= passes
    return mask


def rejections(results: Iterable[Check], among: Mask) -> dict[str, Mask]:
    """The nodes that fail, each under the first reason, as the scheduler's own message groups them."""
    grouped: dict[str, Mask] = {}
    for reason, passes in results:
        if some(failing := among & ~passes):
            grouped[reason] = grouped[reason] | failing if reason in grouped else failing
            among = among & passes
    return grouped


def summary(grouped: dict[str, Mask]) -> str:
    counts = {reason: int(np.count_nonzero(mask)) for reason, mask in grouped.items()}
    return ", ".join(f"{reason} ({count} {'node' if count == 1 else 'nodes'})" for reason, count in counts.items())
