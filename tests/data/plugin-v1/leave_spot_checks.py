from descheduler.testing import node, plan, pod, policy


def test_only_the_important_pod_leaves_the_spot_node():
    cluster = [
        node("cheap", labels={"karpenter.sh/capacity-type": "spot"}),
        node("steady"),
        pod("api", "cheap", priority=1000),
        pod("batch", "cheap", priority=0),
    ]
    report = plan(policy(LeaveSpotNodes={"minPriority": 100}), cluster)
    assert [(e.pod, e.expected_nodes) for e in report.evictions] == [("api", ("steady",))]
