"""What `advise` says a drain would do today, and what the guard would change."""

import io
import json

import msgspec
import pytest

from descheduler.analysis.advise.advice import advise
from descheduler.cli.proposal import propose
from descheduler.model.pod import REQUEST_EVICT_ONLY
from descheduler.report.advice import write_advice
from descheduler.report.terminal import Terminal
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, budget, deployment, node, pod, replicas
from tests.specs import service_for, volume
from tests.unit.objects import snapshot_of

NODES = [node(name, 64_000) for name in "abc"]
SAVED = ""
NOT_A_DEPLOYMENT = "it cannot surge: only a Deployment's pods can"
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
LEADER = service_for("web", name="leader", selector={"role": "leader"})


def floor(needed, healthy, *apps, name="floor"):
    """A budget with minAvailable, and the status that its controller would write."""
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": list(apps or ["web"])}]}
    made = budget(name, max(healthy - needed, 0), healthy)
    made["status"]["desiredHealthy"] = needed
    return made | {"spec": {"selector": selector, "minAvailable": needed}}


def stateful(on, app="web", **more):
    return replicas(app, on, owner="StatefulSet", **more)


def with_spec(objects, **spec):
    """Of the Deployment and its ReplicaSet."""
    for controller in objects[:2]:
        controller["spec"] |= spec
    return objects


def with_last_pod(objects, **more):
    """The last replica, made anew with these arguments."""
    return [*objects[:-1], deployment("web", [objects[-1]["spec"]["nodeName"]] * (len(objects) - 2), **more)[-1]]


def advised(*objects):
    return advise(snapshot_of(*NODES, *objects), propose, Schedulers(), NOW)


def text(*objects):
    write_advice(advised(*objects), Terminal(out := io.StringIO()))
    return out.getvalue().partition("If a node were drained today\n")[2].partition("\n\n")[0].splitlines()


def assert_verdicts(at_risk, expected):
    found = dict.fromkeys(at_risk.saved, SAVED) | {each.workload: each.reason for each in at_risk.unsaved}
    found = {name.rpartition("/")[2]: reason for name, reason in found.items()}
    assert found.keys() == expected.keys() and at_risk.count == len(expected)
    for name, reason in expected.items():
        assert reason in found[name] and bool(reason) == bool(found[name])


DOWN = {
    "an only replica": (deployment("web", "a"), SAVED),
    "two on one node": (deployment("web", "aa"), SAVED),
    "two on two nodes": (deployment("web", "ab"), None),
    "the other is not Ready": (with_last_pod(deployment("web", "ab"), ready=False), SAVED),
    "the other is not yet available": (
        with_last_pod(with_spec(deployment("web", "ab"), minReadySeconds=60), age=5),
        SAVED,
    ),
    "it is down already": (deployment("web", "a", ready=False), None),
    "an only replica that cannot surge": (stateful("a"), NOT_A_DEPLOYMENT),
    "two that cannot surge go one at a time": (stateful("aa"), SAVED),
    "Recreate": (with_spec(deployment("web", "a"), strategy={"type": "Recreate"}), "strategy is Recreate"),
    "it has a disk": ([*deployment("web", "a", **CLAIM), *volume("data")], "cannot hold its claim data"),
    "two share a disk": ([*deployment("web", "aa", **CLAIM), *volume("data")], "shares the ReadWriteOnce claim"),
    "it is pinned": (deployment("web", "a", nodeSelector={"kubernetes.io/hostname": "a"}), "admits no other node"),
    "only its pool has it": (deployment("web", "a", nodeSelector={"pool": "a"}), "no other node admits"),
    "it tolerates everything": (deployment("web", "a", tolerations=[{"operator": "Exists"}]), "tolerates a cordon"),
    "a bare pod": ([pod("web", "a", owner=None)], "it has no owner"),
    "a Job": (replicas("web", "a", owner="Job"), None),
    "a Job behind a Service": ([*replicas("web", "a", owner="Job"), service_for("web")], "runs to completion"),
    "a DaemonSet": ([*replicas("web", "a", owner="DaemonSet"), service_for("web")], None),
    "a machine that migrates": (
        replicas("web", "a", owner="VirtualMachineInstance", annotations={REQUEST_EVICT_ONLY: ""}),
        None,
    ),
    "a budget keeps one of two": ([*deployment("web", "aa"), floor(1, 2)], None),
    "a budget lets both go": ([*deployment("web", "aa"), budget("web", 2, 2)], SAVED),
    "a budget lets the only one go": ([*deployment("web", "a"), budget("web", 1, 1)], SAVED),
    "a budget waits for the other": ([*with_last_pod(deployment("web", "ab"), ready=False), floor(1, 1)], None),
    "a shared budget is met by others": (
        [*deployment("web", "a"), *deployment("api", "bc"), floor(2, 3, "web", "api")],
        SAVED,
    ),
    "a Service selects its leader": (
        [*with_last_pod(deployment("web", "ab"), labels={"role": "leader"}), LEADER],
        "the Service leader would be left with no ready endpoint",
    ),
    "a Service has another workload's endpoints too": (
        [
            *with_last_pod(deployment("web", "ab"), labels={"role": "leader"}),
            *deployment("api", "ac", labels={"role": "leader"}),
            LEADER,
        ],
        None,
    ),
}


@pytest.mark.parametrize(("objects", "reason"), DOWN.values(), ids=DOWN)
def test_what_goes_down(objects, reason):
    risks = advised(*objects).drains
    assert_verdicts(risks.down, {} if reason is None else {"web": reason})
    assert (risks.blocking.count, risks.needless_budgets) == (0, [])


BLOCKING = {
    "an only replica": ([*deployment("web", "a"), floor(1, 1)], {"web": SAVED}, ["default/floor"]),
    "it cannot surge": ([*stateful("a"), floor(1, 1)], {"web": NOT_A_DEPLOYMENT}, []),
    "it is not Ready": ([*deployment("web", "a", ready=False), floor(1, 0)], {"web": "it is not Ready"}, []),
    "both are needed": ([*deployment("web", "ab"), floor(2, 2)], {"web": SAVED}, []),
    "more are needed than exist": ([*deployment("web", "a"), floor(2, 1)], {"web": "1 healthy, 2 needed"}, []),
    "maxUnavailable is 0": ([*deployment("web", "a"), budget("web", 0, 1)], {"web": "has maxUnavailable: 0"}, []),
    "several budgets": ([*deployment("web", "ab"), floor(1, 2), budget("web", 1, 2)], {"web": "several budgets"}, []),
    "a replica is about to be made": ([*with_spec(deployment("web", "ab"), replicas=3), floor(2, 2)], {}, []),
    "a DaemonSet's budget": ([*replicas("web", "ab", owner="DaemonSet"), floor(2, 2)], {}, []),
    "a budget that selects nothing": ([*deployment("web", "ab"), floor(1, 0, "gone")], {}, []),
    "one budget over two only replicas": (
        [*deployment("web", "a"), *deployment("api", "b"), floor(2, 2, "web", "api")],
        {"web": SAVED, "api": SAVED},
        ["default/floor"],
    ),
    "it also keeps one that cannot surge": (
        [*deployment("web", "a"), *stateful("b", "db"), floor(2, 2, "web", "db")],
        {"web": SAVED, "db": NOT_A_DEPLOYMENT},
        [],
    ),
}


@pytest.mark.parametrize(("objects", "verdicts", "needless"), BLOCKING.values(), ids=BLOCKING)
def test_what_blocks(objects, verdicts, needless):
    risks = advised(*objects).drains
    assert_verdicts(risks.blocking, verdicts)
    assert (risks.down.count, risks.needless_budgets) == (0, needless)


def test_the_text_and_the_json_say_the_same():
    objects = [*deployment("web", "a"), floor(1, 1), *deployment("api", "b"), *stateful("c", "db")]
    reason = f"{NOT_A_DEPLOYMENT}, and its workload is a StatefulSet"
    down, unsaved, blocking, budgets, how = text(*objects)
    assert down == "2 workloads would go down. The guard would save 1: default/Deployment/api. It cannot save 1:"
    assert unsaved == f"   default/StatefulSet/db: {reason}"
    assert blocking == "1 workload would block the drain with a budget. The guard would move 1: default/Deployment/web."
    assert "only keep an autoscaler from its work: default/floor." in budgets
    assert "--set kind=Deployment --set webhook.guard=true" in how
    advice = json.loads(msgspec.json.encode(advised(*objects)))
    assert "guard" not in advice["policy"]
    assert advice["drains"] == {
        "down": {
            "count": 2,
            "saved": ["default/Deployment/api"],
            "unsaved": [{"workload": "default/StatefulSet/db", "reason": reason}],
        },
        "blocking": {"count": 1, "saved": ["default/Deployment/web"], "unsaved": []},
        "needlessBudgets": ["default/floor"],
    }


def test_the_text_stays_short():
    objects = [each for at in range(30) for each in (*deployment(f"web{at}", "a"), *stateful("b", f"db{at}"))]
    lines = text(*objects)
    assert len(lines) == 7 and "and 26 more. It cannot save 30:" in lines[0] and "and 26 more" in lines[5]


def test_a_cluster_without_risk_is_told_so():
    assert text(*deployment("web", "ab")) == [
        "No workload would go down, and no budget would block the drain for good."
    ]
