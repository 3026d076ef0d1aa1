"""ResourceQuotas, as the API server's admission applies them to a replacement."""

from collections.abc import Iterator
from typing import NamedTuple

from descheduler.model.pod import Pod, Shape
from descheduler.model.quantity import format_amount
from descheduler.model.selectors import Requirement
from descheduler.model.snapshot import Quota
from descheduler.planning.ledger import QuotaKey
from descheduler.planning.scene import Scene

# A quota on one of these refuses every pod that does not state it.
_MUST_BE_STATED = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


class _Charge(NamedTuple):
    quota: Quota
    key: str
    old: int  # what the pod that leaves gives back
    new: int

    @property
    def account(self) -> QuotaKey:
        return QuotaKey(self.quota.namespace, self.quota.name, self.key)


def quota_obstacle(scene: Scene, pod: Pod, *, beside: bool) -> str | None:
    """Why a quota would refuse the pod's replacement. With `beside`, the old pod keeps its share."""
    for charge in _charges(scene, pod):
        quota, key = charge.quota, charge.key
        if not charge.new and key in _MUST_BE_STATED:
            return f"ResourceQuota {quota.name} admits only pods that state {key}"
        used = quota.used.get(key, 0) + scene.ledger.quota_growth.get(charge.account, 0)
        remaining = used if beside else max(used - charge.old, 0)
        if charge.new and remaining + charge.new > quota.hard[key]:
            resource = key.removeprefix("requests.").removeprefix("limits.")
            need, use, limit = (format_amount(resource, value) for value in (charge.new, used, quota.hard[key]))
            return f"ResourceQuota {quota.name} has no room for {need} more {key}: {use} of {limit} is used"
    return None


def book_growth(scene: Scene, pod: Pod) -> None:
    """A replacement that asks for more than the old pod leaves that much less for the next."""
    growth = scene.ledger.quota_growth
    for charge in _charges(scene, pod):
        if charge.new > charge.old:
            scene.cluster.journal.set(growth, charge.account, growth.get(charge.account, 0) + charge.new - charge.old)


def _charges(scene: Scene, pod: Pod) -> Iterator[_Charge]:
    for quota in scene.cluster.snapshot.quotas.get(pod.namespace, ()):
        if all(_in_scope(scope, pod) for scope in quota.scopes):
            old, new = _usage(pod.shape), _usage(scene.cluster.replacement(pod))
            for key in quota.hard:
                if key in new or key in _MUST_BE_STATED:
                    yield _Charge(quota, key, old=old.get(key, 0), new=new.get(key, 0))


def _usage(shape: Shape) -> dict[str, int]:
    usage = {"pods": 1, "count/pods": 1}
    for name, value in shape.demand.requests:
        usage[f"requests.{name}"] = value
        if "/" not in name:  # an extended resource has only the long form
            usage[name] = value
    return usage | {f"limits.{name}": value for name, value in shape.limits if "/" not in name}


def _in_scope(scope: Requirement, pod: Pod) -> bool:
    shape = pod.shape
    match scope.key:
        case "Terminating":
            return shape.has_deadline
        case "NotTerminating":
            return not shape.has_deadline
        case "BestEffort":
            return shape.qos == 0
        case "NotBestEffort":
            return shape.qos > 0
        case "PriorityClass":
            return scope.accepts(shape.priority_class or None)
        case "CrossNamespacePodAffinity":
            terms = shape.affinity + shape.anti_affinity
            return any(term.namespace_selector or term.namespaces != (pod.namespace,) for term in terms)
    return False  # a scope for other kinds than pods
