"""What a saved file lacks. It does not say what was asked for, so this goes by signs."""

from collections.abc import Collection, Iterator

from descheduler.model.snapshot import Snapshot

_ALWAYS_EMPTY = {"kube-public", "kube-node-lease"}
_MOST_NAMED = 5


def why_partial(snapshot: Snapshot, pod_lists: list[int]) -> str:
    """Empty if nothing seems to be missing. `pod_lists` has the length of each PodList that was read."""
    if pod_lists.count(0) >= len(_ALWAYS_EMPTY):
        return ""  # `cluster-info dump` prints a PodList for each namespace, and for these two only if asked for all
    with_pods = {pod.namespace for pod in snapshot.pods}
    if not with_pods:
        return "it holds no pods"

    running = {each.namespace for each in snapshot.controllers.values() if each.replicas}
    running |= {budget.namespace for budget in snapshot.budgets.values() if budget.healthy}
    if running - with_pods:
        return f"it holds workloads but no pods of {name_namespaces(running - with_pods)}"

    only = f"it holds pods of only {name_namespaces(with_pods)}"
    is_one_namespace = len(with_pods - {"kube-system"}) <= 1
    lacks_system_pods = not any(name == "kube-system" or name.startswith("openshift-") for name in with_pods)
    looks_narrow = is_one_namespace or lacks_system_pods or len(pod_lists) > 1
    if not snapshot.namespaces:
        return only if looks_narrow else ""
    # Most clusters have some namespace without pods, so that alone is no sign.
    without_pods = snapshot.namespaces.keys() - with_pods - _ALWAYS_EMPTY - {"default"}
    if without_pods and (looks_narrow or len(without_pods) > len(with_pods)):
        return f"it holds no pods of {name_namespaces(without_pods)}"
    return ""


def missing_statuses(snapshot: Snapshot) -> Iterator[str]:
    """Backups and manifests keep no status."""
    if pods := [pod.key for pod in snapshot.pods if not pod.status.phase and pod.lacks_status]:
        yield (
            f"{len(pods):,} pod(s) have no status, so it is not known whether they serve, and none of them is evicted; "
            f"the first is {min(pods)}"
        )
    if nodes := [name for name, node in snapshot.nodes.items() if not node.allocatable]:
        yield f"{len(nodes):,} node(s) have no status that says what fits there; the first is {min(nodes)}"


def name_namespaces(names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED} more"
    return f"the namespace {listed}" if len(names) == 1 else f"the namespaces {listed}"
