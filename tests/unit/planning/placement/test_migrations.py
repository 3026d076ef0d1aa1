"""OpenShift's filter KubevirtMigrationAware: which machines it keeps, and for how long."""

import json

import pytest

from descheduler.errors import InputError
from descheduler.policy.loader import parse_policy
from descheduler.policy.namespace import narrowed
from descheduler.testing import node, plan, pod
from tests.specs import moves
from tests.unit.planning.workloads.test_owners import NOTE, owned

PLUGIN = "KubevirtMigrationAware"
HOSTS = [node("a", taints=["old"]), node("b")]


def rules(points=("filter", "preevictionfilter"), **args):
    plugins = {point: {"enabled": [PLUGIN], "disabled": None} for point in points}
    plugins["deschedule"] = {"enabled": ["RemovePodsViolatingNodeTaints"]}
    return {"profiles": [{"name": "p", "pluginConfig": [{"name": PLUGIN, "args": args}], "plugins": plugins}]}


def launcher(name, minutes, *, on="a", migrated=True, phase="Running", mark="request-evict-only"):
    notes = {NOTE + mark: ""} | ({"kubevirt.io/migrationJobName": name} if migrated else {})
    more = {"status": {"phase": phase}, "ready": phase == "Running", "restartPolicy": "Never"}
    made = pod(name, on, app="vm", annotations=notes, age=minutes * 60, **more)
    return owned(made, "kubevirt.io/v1", "VirtualMachineInstance")


def machine(latest, *earlier):
    """Each number is how many minutes ago a migration began."""
    return [launcher("vm", latest), *(launcher(f"old-{age}", age, phase="Succeeded") for age in earlier)]


@pytest.mark.parametrize(
    ("args", "earlier", "minutes"),
    [
        ({}, [], 15),
        ({"migrationCooldown": "0s"}, [], 15),
        ({"migrationCooldown": "1h0m0s"}, [], 60),
        ({}, [500], 30),
        ({}, [500, 600], 60),
        ({}, [500, 49 * 60], 30),
        ({"migrationHistoryWindow": "9h"}, [500, 600], 30),
        ({"maxMigrationCooldown": "40m"}, [500, 600], 40),
        ({}, range(500, 510), 360),
    ],
)
def test_a_machine_stays_until_its_cooldown_has_passed(args, earlier, minutes):
    report = plan(rules(**args), HOSTS + machine(minutes - 1, *earlier))
    assert moves(report) == {}
    assert any(PLUGIN in skip.detail for skip in report.skipped if skip.pod == "vm")
    assert moves(plan(rules(**args), HOSTS + machine(minutes + 1, *earlier)))["vm"] == "b"


def test_a_new_machine_has_no_cooldown_but_a_failed_migration_starts_one():
    first = launcher("vm", 10, migrated=False)
    assert moves(plan(rules(), [*HOSTS, first])) == {"vm": "b"}
    assert moves(plan(rules(), [*HOSTS, first, launcher("target", 5, on="b", phase="Failed")])) == {}


def test_a_migrating_machine_stays_despite_the_evict_annotation():
    pods = [launcher("vm", 900, migrated=False, mark="evict"), launcher("target", 60, on="b", mark="evict")]
    assert list(moves(plan(rules(()), HOSTS + pods))) == ["vm"]
    assert moves(plan(rules(["filter"]), HOSTS + pods)) == {}


def test_only_the_preevictionfilter_has_a_cooldown():
    report = plan(rules(["filter"]), HOSTS + machine(10))
    assert moves(report) == {"vm": "b"}
    assert any("sets no cooldown" in warning for warning in report.warnings)


def test_it_warns_of_what_differs_and_survives_narrowing():
    policy = parse_policy(json.dumps(rules(migrationCooldown="1h"))).policy
    (warning,) = policy.warnings
    assert "a cooldown can end sooner" in warning
    assert narrowed(policy, "team").steps[0].evictor.kubevirt_migration_aware.shortest == 3600


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"migrationCooldown": "7h"}, "6h is shorter than migrationCooldown"),
        ({"migrationCooldown": "-1m"}, "not a duration"),
        ({"migrationCooldwn": "1m"}, "did you mean migrationCooldown"),
    ],
)
def test_bad_arguments_are_refused(args, message):
    with pytest.raises(InputError, match=message):
        parse_policy(json.dumps(rules(**args)))
