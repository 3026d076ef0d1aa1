"""Takes a pod out of its Services by its Ready condition, as the node controller does for a lost node.

The kubelet puts the condition back within ten seconds. So if this process dies, the pod serves again by itself.
"""

from collections.abc import Iterable

from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.patches import Json, write_pod
from descheduler.kube.resources import RESOURCES
from descheduler.model.duration import format_time
from descheduler.model.pod import STOP_INTENT, TRAFFIC_STOPPED, Pod, is_current_intent

_MESSAGE = "the descheduler is taking this pod out of its Services before it evicts it"


def intend_stop(client: Client, pod: Pod, intent: str) -> bool:
    """Gives the condition a reason, and leaves it True. False if it is not, or has another's. Raises ClusterError."""

    def change(current: Json) -> Json | None:
        reason = _reason(current)
        is_anothers = reason != intent and is_current_intent(reason, client.clock.now())
        return _with_ready(current, {"reason": intent}) if is_ready(current) and not is_anothers else None

    return write_pod(client, pod, change, suffix="/status")


def stop_traffic(client: Client, pod: Pod, intent: str) -> bool:
    """False if the pod has lost the intent, since others may then count on it. Raises ClusterError."""
    took_effect = False

    def change(current: Json) -> Json | None:
        nonlocal took_effect
        took_effect = _reason(current) == TRAFFIC_STOPPED  # an earlier try, whose answer was lost
        if not is_ready(current) or _reason(current) != intent:
            return None
        stopped = {"status": "False", "reason": TRAFFIC_STOPPED, "message": _MESSAGE}
        return _with_ready(current, stopped | {"lastTransitionTime": format_time(client.clock.now())})

    return write_pod(client, pod, change, suffix="/status") or took_effect


def resume_traffic(client: Client, pod: Pod) -> None:
    """Does nothing unless we have set the condition, and the kubelet finds the pod well. Raises ClusterError."""

    def change(current: Json) -> Json | None:
        if is_ready(current) and _reason(current).startswith(STOP_INTENT):
            return _with_ready(current, {})
        if _reason(current) != TRAFFIC_STOPPED or is_terminating(current):
            return None
        gates = [gate["conditionType"] for gate in current["spec"].get("readinessGates") or ()]
        containers, passed = _condition(current, "ContainersReady"), [_condition(current, kind) for kind in gates]
        if containers.get("status") == "False" or any(gate.get("status") != "True" for gate in passed):
            return None
        # With a new time, the pod would have to wait out its minReadySeconds again.
        since = max(condition.get("lastTransitionTime") or "" for condition in (containers, *passed))
        return _with_ready(current, {"status": "True", "lastTransitionTime": since or None})

    write_pod(client, pod, change, suffix="/status")


def why_still_needed(client: Client, pod: Pod, budgets: Iterable[str], replacement: Pod | None) -> str:
    """A last look before a stopped pod is evicted. "" if it can go."""
    try:
        for name in budgets:
            budget = client.get(RESOURCES["PodDisruptionBudget"].path(pod.namespace, name), throttled=False)
            if (status := budget.get("status", {})).get("currentHealthy", 0) < status.get("desiredHealthy", 0):
                return f"PodDisruptionBudget {name} needs the pod again"
        if replacement and not is_ready(
            client.get(RESOURCES["Pod"].path(pod.namespace, replacement.name), throttled=False)
        ):
            return f"its replacement {replacement.name} is no longer Ready"
    except ClusterError as error:
        return str(error)
    return ""


def is_ready(current: Json) -> bool:
    return _condition(current, "Ready").get("status") == "True" and not is_terminating(current)


def is_terminating(current: Json) -> bool:
    return bool(current["metadata"].get("deletionTimestamp"))


def _reason(current: Json) -> str:
    return _condition(current, "Ready").get("reason") or ""


def _condition(current: Json, kind: str) -> Json:
    return next((each for each in current.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def _with_ready(current: Json, fields: Json) -> Json:
    """A merge patch replaces the whole list."""
    kept = {key: value for key, value in _condition(current, "Ready").items() if key not in ("reason", "message")}
    conditions = [kept | fields if each["type"] == "Ready" else each for each in current["status"]["conditions"]]
    return {"status": {"conditions": conditions}}
