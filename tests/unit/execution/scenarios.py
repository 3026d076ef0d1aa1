"""Clusters, policies and steps that several tests of the executor share."""

from descheduler.execution import commands
from descheduler.testing import deployment
from tests.specs import taints


def apps(prefix, how_many, replicas, on="old", **more):
    return [item for n in range(how_many) for item in deployment(f"{prefix}{n}", [on] * replicas, **more)]


def pacing(**keys):
    return taints({"pacing": {"waveTimeout": "10s", **keys}})


def outcomes(record):
    return {log.pod.name: str(log.outcome) for log in record.results}


def dropped(record):
    return {skip.pod.name: str(skip.refusal.code) for skip in record.dropped}


def on_first(kind, action):
    seen = []

    def before(command):
        if isinstance(command, kind) and not seen:
            seen.append(command)
            action()

    return before


def rules(placement=None, **pacing):
    return taints({"pacing": {"waveTimeout": "10s", **pacing}, "placement": placement or {}})


SURGING, DIRECTING = rules(surge="WhenNeeded"), rules({"direct": True})


def held(rig):
    return {skip.pod.name: str(skip.refusal.code) for skip in rig.plan.skipped}


def killed_in_mid_surge(rig):
    rig.run(SURGING, until=lambda command: isinstance(command, commands.Release))
    rig.pass_time(3)
    return rig.pods["web-0"]["metadata"]


def deployments(prefix, how_many, on):
    return [item for number in range(how_many) for item in deployment(f"{prefix}{number}", on, 100)]


def change_node(rig, name, **spec):
    item = next(item for item in rig.objects if item["kind"] == "Node" and item["metadata"]["name"] == name)
    item["spec"] |= spec
    rig.on_change(item, False)


def taint(rig, name, key="spot"):
    change_node(rig, name, taints=[{"key": key, "effect": "NoSchedule"}])
