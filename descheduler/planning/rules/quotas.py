"""ResourceQuotas, as the API server's admission applies them to a replacement."""

from collections.abc import Iterator
from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.model.quantity import format_amount
from descheduler.model.selectors import Requirement
from descheduler.model.snapshot import Quota
from descheduler.planning.counts import QuotaKey
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.quota_usage import claim_usage, is_unknown, pod_usage


class _Charge(NamedTuple):
    quota: Quota
    key: str
    old: int  # what the pod that leaves gives back
    new: int

    @property
    def account(self) -> QuotaKey:
        return QuotaKey(self.quota.namespace, self.quota.name, self.key)


def quota_obstacle(planning: PlanningState, pod: Pod, *, beside: bool) -> str | None:
    """Why a quota would refuse the pod's replacement. With `beside`, the old pod keeps its share."""
    for quota in _quotas_on(planning, pod):
        for key in quota.hard:
            if key in pod.shape.unstated:
                return f"ResourceQuota {quota.name} admits only pods that state {key}, in each container"
            if beside and is_unknown(planning.cluster.snapshot, pod, key):
                return f"ResourceQuota {quota.name} limits {key}, and how much its claims need could not be read"
        for charge in _charges(planning, pod, quota):
            if why := _lack_of_room(planning, charge, beside=beside):
                return why
    return None


def _lack_of_room(planning: PlanningState, charge: _Charge, *, beside: bool) -> str | None:
    quota, key = charge.quota, charge.key
    used = quota.used.get(key, 0) + planning.cycle.quota_growth.get(charge.account, 0)
    remaining = used if beside else max(used - charge.old, 0)
    if not charge.new or remaining + charge.new <= quota.hard[key]:
        return None
    resource = key.removeprefix("requests.").removeprefix("limits.")
    need, use, limit = (format_amount(resource, value) for value in (charge.new, used, quota.hard[key]))
    return f"ResourceQuota {quota.name} has no room for {need} more {key}: {use} of {limit} is used"


def charge_growth(planning: PlanningState, pod: Pod) -> None:
    """A replacement that asks for more than the old pod leaves that much less for the next."""
    growth = planning.cycle.quota_growth
    for quota in _quotas_on(planning, pod):
        for charge in _charges(planning, pod, quota):
            if (more := charge.new - charge.old) > 0:
                planning.cluster.journal.set(growth, charge.account, growth.get(charge.account, 0) + more)


def _quotas_on(planning: PlanningState, pod: Pod) -> list[Quota]:
    quotas = planning.cluster.snapshot.quotas.get(pod.namespace, ())
    return [quota for quota in quotas if all(_in_scope(scope, pod) for scope in quota.scopes)]


def _charges(planning: PlanningState, pod: Pod, quota: Quota) -> Iterator[_Charge]:
    old, new = pod_usage(pod.shape), pod_usage(planning.cluster.replacement(pod))
    if (pod.shape.volumes.ephemeral or pod.device_uses) and not quota.scopes:  # one with a pod's scope counts no claim
        claims = claim_usage(planning.cluster.snapshot, pod)
        old, new = old | claims, new | claims
    for key in quota.hard:
        if key in new:
            yield _Charge(quota, key, old=old.get(key, 0), new=new[key])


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
