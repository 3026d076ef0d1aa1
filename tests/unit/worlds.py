"""Seeded random clusters and policies, for the property tests."""

from descheduler.testing import budget, deployment, node, pod, policy, replicas
from tests.specs import HOST, PREFERRED, REQUIRED, ZONE, apart, beside, needs, prefers, spread


def random_objects(rng):
    names = [f"n{i}" for i in range(rng.randint(3, 9))]
    objects = [
        node(
            name,
            rng.choice([4000, 8000]),
            zone=rng.choice("abc"),
            labels={"disk": rng.choice(["ssd", "hdd"])},
            taints=rng.choice([[]] * 6 + [["old"], ["soft:PreferNoSchedule"]]),
        )
        for name in names
    ]
    free = {each["metadata"]["name"]: int(each["status"]["allocatable"]["cpu"][:-1]) for each in objects}
    for number in range(rng.randint(3, 12)):
        app, cpu, on = f"app{number}", rng.choice([100, 250, 500, 1000]), []
        for name in rng.choices(names, [1 / (i + 1) for i in range(len(names))], k=rng.choice([1, 2, 3, 5, 8])):
            if free[name] >= cpu:
                free[name] -= cpu
                on.append(name)
        spec = rng.choice(
            [
                {},
                {},
                {"owner": "StatefulSet"},
                {
                    "topologySpreadConstraints": [
                        spread(app, key, hard=rng.random() < 0.5) for key in rng.sample([ZONE, HOST], rng.randint(1, 2))
                    ]
                },
                {"affinity": apart(rng.choice([app, "app0"]), weight=rng.choice([None, 50]))},
                {"affinity": rng.choice([needs, prefers])("disk", "ssd")},
                {"affinity": beside(f"app{rng.randint(0, 3)}", rng.choice([HOST, ZONE]))},
                {"affinity": apart(f"app{rng.randint(0, 3)}", kind="podAffinity", weight=rng.choice([20, 80]))},
            ]
        )
        can_surge = on and "owner" not in spec and rng.random() < 0.6
        objects += (deployment if can_surge else replicas)(app, on, cpu, **spec)
        if on and not can_surge and rng.random() < 0.15:  # one odd sibling
            objects[-1]["spec"]["nodeSelector"] = {"disk": rng.choice(["ssd", "retired"])}
        if on and rng.random() < 0.4:
            objects.append(budget(app, rng.randint(0, 2), len(on)))
    return objects + [pod("waiting", None, 3500)] * (rng.random() < 0.3)


def random_policy(rng, **top):
    low = rng.choice([10, 25, 40])
    strategies = {
        "RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": rng.random() < 0.5},
        "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED, PREFERRED]},
        "RemovePodsViolatingInterPodAntiAffinity": {"includePreferred": True},
        "RemovePodsViolatingInterPodAffinity": {"includePreferred": True},
        "RemoveDuplicates": {},
        "RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
        "LowNodeUtilization": {
            "thresholds": {"cpu": low},
            "targetThresholds": {"cpu": low + 20},
            "useDeviationThresholds": rng.random() < 0.2,
        },
        "HighNodeUtilization": {"thresholds": {"cpu": rng.choice([20, 50])}},
        "ConsolidateNodes": {
            "thresholds": {"cpu": 40},
            "targetThresholds": {"cpu": 90},
            "keepZones": rng.random() < 0.5,
        },
        "MakeRoomForPendingPods": {},
    }
    placement = {
        "steer": rng.random() < 0.5,
        "direct": rng.random() < 0.4,
        "scoringStrategy": rng.choice(["LeastAllocated", "MostAllocated"]),
    }
    pacing = {"surge": rng.choice(["Never", "WhenNeeded", "Always"]), **top.pop("pacing", {})}
    enabled = dict(rng.sample(list(strategies.items()), rng.randint(1, len(strategies))))
    return policy({"placement": placement, "pacing": pacing, **top}, **enabled)


def apply(report, objects):
    """The objects as the plan predicts them."""
    landings = {row.pod: row.expected_nodes[0] for row in report.evictions}
    landings |= {group.pending_pod.partition("/")[2]: group.node for group in report.groups if group.pending_pod}
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return [
        item | {"spec": item["spec"] | {"nodeName": landings[name]}, "status": item["status"] | running}
        if item["kind"] == "Pod" and (name := item["metadata"]["name"]) in landings
        else item
        for item in objects
    ]
