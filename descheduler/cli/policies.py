"""The policies that commands read a cluster for."""

from descheduler.options import Options
from descheduler.planning.config.settings import Settings
from descheduler.planning.policy import Policy
from descheduler.policy.loader import read_policy


def given_policy(options: Options) -> Policy | None:
    return read_policy(options.policy_file).policy if options.policy_file else None


def demanding(*policies: Policy) -> Policy:
    """For reading a cluster: it needs all that any of these does, whatever their settings."""
    steps = tuple(step for policy in policies for step in policy.steps)
    prometheus = next((policy.prometheus for policy in reversed(policies) if policy.prometheus), None)
    return Policy(Settings(), steps, prometheus)
