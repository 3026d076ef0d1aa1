"""Budgets, Deployments and quotas: the objects that say how a workload may be disrupted."""

import math
from sys import intern

from descheduler.decoding import wire
from descheduler.model.quantity import amount
from descheduler.model.selectors import Requirement
from descheduler.model.snapshot import Budget, Deployment, Quota

_DEFAULT_SURGE = "25%"
_JOB_ENDS = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget")


def budget_of(raw: wire.Budget) -> Budget:
    status = raw.status or wire.BudgetStatus()
    tool = (raw.metadata.labels or {}).get("app.kubernetes.io/managed-by", "")
    owners = (f"the operator of {owner.kind} {owner.name}" for owner in raw.metadata.owner_references or ())
    manager = next(owners, tool if "operator" in tool.lower() else "")
    return Budget(
        intern(raw.metadata.namespace or "default"),
        raw.metadata.name,
        raw.spec.selector.compiled() if raw.spec.selector else None,
        status.disruptions_allowed,
        status.current_healthy,
        status.desired_healthy,
        stale=raw.status is None or status.observed_generation < raw.metadata.generation,
        always_allow_unready=raw.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        never=raw.spec.max_unavailable in (0, "0", "0%"),
        floor=raw.spec.min_available is not None,
        manager=manager,
        is_applied=bool(tool and not manager),
    )


def deployment_of(raw: wire.Deployment) -> Deployment:
    meta, spec, status = raw.metadata, raw.spec, raw.status
    strategy = spec.strategy or wire.DeploymentStrategy()
    replicas = 1 if spec.replicas is None else spec.replicas
    recreate = strategy.type == "Recreate"
    surge = (strategy.rolling_update or wire.RollingUpdate()).max_surge
    unseen_change = status is not None and status.observed_generation < meta.generation
    old_pods = status is not None and status.updated_replicas < status.replicas
    conditions = (status and status.conditions) or ()
    return Deployment(
        intern(meta.namespace or "default"),
        meta.name,
        meta.uid,
        replicas,
        recreate=recreate,
        max_surge=0 if recreate else _pods(_DEFAULT_SURGE if surge is None else surge, of=replicas),
        paused=spec.paused,
        rolling=unseen_change or old_pods,
        stalled=not unseen_change and any(each.reason == "ProgressDeadlineExceeded" for each in conditions),
        min_ready_seconds=spec.min_ready_seconds,
        parent=next((owner for owner in meta.owner_references or () if owner.controller), None),
    )


def quota_of(raw: wire.Quota) -> Quota:
    spec, status = raw.spec, raw.status or wire.QuotaStatus()
    expressions = (spec.scope_selector or wire.ScopeSelector()).match_expressions or ()
    scopes = [Requirement(scope, "Exists") for scope in spec.scopes or ()]
    scopes += [Requirement(each.scope_name, each.operator, each.values or ()) for each in expressions]
    return Quota(
        intern(raw.metadata.namespace or "default"),
        raw.metadata.name,
        hard=_quota_amounts(status.hard or spec.hard),
        used=_quota_amounts(status.used),
        scopes=tuple(scopes),
    )


def creation_failure(status: wire.ControllerStatus) -> str:
    for condition in status.conditions or ():
        if condition.type == "ReplicaFailure" and condition.status == "True":
            return ": ".join(filter(None, (condition.reason or condition.type, condition.message)))
    return ""


def failures_left(spec: wire.ControllerSpec, status: wire.ControllerStatus) -> int | None:
    """How many evictions a Job survives; None when they do not count."""
    for rule in (spec.pod_failure_policy and spec.pod_failure_policy.rules) or ():
        on_eviction = any(c.type == "DisruptionTarget" and c.status == "True" for c in rule.on_pod_conditions or ())
        # The first matching rule decides, and one on exit codes may match the killed container.
        if rule.action.startswith("Fail") and (on_eviction or not rule.on_pod_conditions):
            return 0
        if on_eviction:
            if rule.action == "Ignore":
                return None
            break
    limits = [limit for limit in (spec.backoff_limit, spec.backoff_limit_per_index) if limit is not None]
    return min(limits, default=6) - status.failed


def job_pods(spec: wire.ControllerSpec, status: wire.ControllerStatus) -> int:
    """How many pods the Job controller wants to be running."""
    if spec.suspend or any(c.type in _JOB_ENDS and c.status == "True" for c in status.conditions or ()):
        return 0
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    if spec.completions is None:  # a work queue, which starts no more pods after the first success
        return 0 if status.succeeded else parallelism
    return max(min(parallelism, spec.completions - status.succeeded), 0)


def _pods(count: int | str, *, of: int) -> int:
    """A number of pods, or a percentage rounded up."""
    if isinstance(count, int):
        return count
    if not (count.endswith("%") and count[:-1].isdecimal()):
        raise ValueError(f"maxSurge: {count[:40]!r} is neither a number nor a percentage")
    return math.ceil(int(count[:-1]) * of / 100)


def _quota_amounts(quantities: wire.Quantities | None) -> dict[str, int]:
    return {
        key: amount(key.removeprefix("requests.").removeprefix("limits."), quantity)
        for key, quantity in (quantities or {}).items()
    }
