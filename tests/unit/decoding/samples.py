"""A small cluster in the forms that a snapshot file may have."""

import json
import tempfile

from descheduler.decoding.saved import read_snapshot
from descheduler.planning.planner import make_plan
from descheduler.policy.loader import parse_policy
from descheduler.simulation.scheduler.profile import Schedulers
from descheduler.testing import NOW, budget, node, pod
from tests.specs import taints

NODES = [node("a", taints=["old"]), node("b")]
PODS = [pod("wéb", "a", annotations={"note": 'a "quoted" \\ {brace'}), pod("db", "a")]
OBJECTS = [*NODES, *PODS, budget("db", 0)]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}


def typed(kind, items):
    return {
        "items": [{key: value for key, value in item.items() if key != "kind"} for item in items],
        "kind": f"{kind}List",
    }


def load(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data if isinstance(data, bytes) else data.encode())
        file.flush()
        return read_snapshot(file.name)


def planned(snapshot, policy=None):
    return make_plan(snapshot, policy or parse_policy(json.dumps(taints())).policy, Schedulers(), NOW)


TYPED = [typed("Node", NODES), typed("Pod", PODS), typed("PodDisruptionBudget", OBJECTS[-1:])]
