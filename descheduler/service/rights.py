"""Holds a policy against the permissions that the run has."""

import structlog
from msgspec.structs import replace

from descheduler.errors import ClusterError, MissingPermission
from descheduler.kube.client import Client
from descheduler.kube.permissions import Feature, missing_rules, rules_for
from descheduler.model.duration import Duration
from descheduler.options import Options
from descheduler.planning.policy import Policy

log = structlog.get_logger()


def permitted(client: Client, policy: Policy, options: Options) -> Policy:
    """Names each missing permission, and returns the policy without the features that need it."""
    try:
        missing = list(missing_rules(client, rules_for(policy, options.election, options.state)))
    except ClusterError as error:
        if error.status in (401, 495):
            raise
        log.warning("Permissions could not be checked", err=str(error))
        return policy
    for rule in missing:
        log.warning(f"missing permission: {rule}", effect=rule.cost or "the run cannot go on")
    if needed := [str(rule) for rule in missing if not rule.cost]:
        raise MissingPermission(*needed)
    for feature in Feature:
        if lacking := [str(rule) for rule in missing if feature in rule.features]:
            policy = without(policy, feature, why=f"for lack of permission to {', '.join(lacking)}")
    return policy


def without(policy: Policy, feature: Feature, *, why: str) -> Policy:
    """The plan then says so."""
    warning = f"{feature} is off, {why}"
    match feature:
        case Feature.SURGE:
            policy = replace(policy, no_surge=warning)
        case Feature.DIRECT:
            policy = policy.with_placement(direct=False)
        case Feature.STEER:
            policy = policy.with_placement(steer=False)
        case Feature.TRAFFIC_GRACE:
            policy = policy.with_pacing(traffic_grace=Duration("0s"))
    return policy.with_warning(warning)
