"""What a released pod does to the budgets that cover it."""

import pytest

from descheduler.execution import commands
from descheduler.testing import budget, deployment, node
from tests.specs import ballast
from tests.unit.execution.scenarios import SURGING, killed_in_mid_surge
from tests.unit.objects import shared_budget
from tests.unit.rig import Rig
from tests.unit.toy_cluster import controller_of

NODES = [node("old", 64000, taints=["old"]), node("new", 64000), ballast("new", 100)]
WEB = deployment("web", ["old"])


@pytest.mark.parametrize("moment", [commands.Check, commands.AskServices])
def test_a_budget_that_is_made_during_the_run_holds_a_surging_pod(moment):
    rig, made = Rig([*NODES, *WEB]), [budget("web", 0, 1)]
    rig.before = lambda command: rig.objects.append(made.pop()) if made and isinstance(command, moment) else None
    rig.run(SURGING)
    rig.pass_time(5)
    assert (rig.evicted, rig.live("web"), rig.litter()) == ([], {"web-0": "old"}, [])


def test_a_released_pod_is_controlled_by_its_deployment_so_a_shared_budget_stays_as_tight():
    rig = Rig([*NODES, *WEB, *deployment("api", ["new"]), shared_budget(["web", "api"], "100%")])
    rig.refusal = "no new pods"
    assert controller_of({"metadata": killed_in_mid_surge(rig)})["kind"] == "Deployment"
    assert rig.budgets_of("api")[0]["status"]["disruptionsAllowed"] == 0


@pytest.mark.parametrize("min_available", ["100%", 2])
def test_a_pod_surges_under_a_budget_that_it_shares(min_available):
    rig = Rig([*NODES, *WEB, *deployment("api", ["new"]), shared_budget(["web", "api"], min_available)])
    rig.run(SURGING)
    assert (rig.evicted, rig.fewest["web"], rig.litter()) == (["web-0"], 1, [])
