"""What filters and scores need to know of a replacement that no move changes. Replicas share it."""

from msgspec import Struct
from msgspec.structs import replace

from descheduler.model.node import REGION, ZONE
from descheduler.model.pod import Pod, Spread
from descheduler.model.selectors import Selector, selector_of
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Indexes
from descheduler.simulation.cluster.services import services_of
from descheduler.simulation.scheduler.images import can_score
from descheduler.simulation.scheduler.profile import SYSTEM_SPREAD, SchedulerProfile

_MOST_KEPT = 2048  # about a kilobyte each
_PER_POD_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    ZONE,  # from 1.35, binding copies these two from the node
    REGION,
)


class Constraint(Struct, frozen=True, gc=False):
    spread: Spread
    members: Indexes  # slots of the pods that it counts
    selects_itself: bool  # the pod; an empty selector does so, and yet counts none


class PreFilterState:
    def __init__(self, cluster: Cluster, pod: Pod, profile: SchedulerProfile) -> None:
        self._made_from = pod, profile  # while they live, no other objects take the ids that this is filed under
        self.shape = shape = cluster.replacement(pod)
        self.terms_about = tuple(cluster.index.terms_about(pod))
        constraints = [
            _constraint(cluster, pod, spread) for spread in shape.spread or default_spread(cluster, pod, profile)
        ]
        self.hard_spread = tuple([each for each in constraints if each.spread.hard])
        self.hard_spread_keys = tuple([each.spread.key for each in self.hard_spread])
        self.soft_spread = tuple([each for each in constraints if not each.spread.hard])
        terms = (*shape.affinity, *shape.anti_affinity, *[held.term for held in self.terms_about])
        self.has_required_terms = any(not term.weight for term in terms)
        self.has_scored_image = bool(cluster.snapshot.images) and can_score(cluster, shape)
        controller = cluster.snapshot.controller_of(pod)
        # Most pods need nothing of a node but room, labels and the right neighbours.
        self.is_plain = not (
            shape.host_ports
            or shape.volumes.ephemeral
            or shape.volumes.inline_drivers
            or shape.node_features
            or cluster.has_devices
            or (controller and controller.node_name)
        )


def blueprint_of(cluster: Cluster, pod: Pod, profile: SchedulerProfile) -> PreFilterState:
    key = (pod.namespace, id(pod.labels), id(pod.shape), id(pod.owners), not pod.node, id(profile))
    known = cluster.until_admission
    found: PreFilterState | None = known.get(key)
    if found is None:
        if len(known) >= _MOST_KEPT:
            known.clear()
        found = known[key] = PreFilterState(cluster, pod, profile)
    return found


def default_spread(cluster: Cluster, pod: Pod, profile: SchedulerProfile) -> tuple[Spread, ...]:
    """What a pod without constraints gets: the profile's, over the pods of its Services and its controller."""
    selectors = [service.selector for service in services_of(cluster, pod)]
    if (owner := pod.owner) and owner.type.has_replicas:
        controller = cluster.snapshot.controller_of(pod)
        selectors.append(
            (controller and controller.selector)
            or selector_of({key: value for key, value in pod.labels.items() if key not in _PER_POD_LABELS})
        )
    selector = selectors.pop() if selectors else Selector()
    for other in selectors:
        selector &= other
    defaults = SYSTEM_SPREAD if profile.default_spread is None else profile.default_spread
    return tuple([replace(spread, selector=selector) for spread in defaults]) if selector.requirements else ()


def spread_members(cluster: Cluster, namespace: str, spread: Spread) -> Indexes:
    # Unlike in affinity terms and budgets, an empty selector counts no pod here.
    selector = spread.selector if spread.selector and spread.selector.requirements else None
    return cluster.index.selected(namespace, selector)


def _constraint(cluster: Cluster, pod: Pod, spread: Spread) -> Constraint:
    members = spread_members(cluster, pod.namespace, spread)
    selects_itself = spread.selector is not None and spread.selector.matches(pod.labels)
    return Constraint(spread, members, selects_itself=selects_itself)
