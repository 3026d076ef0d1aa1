"""Patches that name the version which they were made from. Such a patch can be sent again without doing harm."""

from collections.abc import Callable
from typing import Any

from descheduler.errors import ClusterError
from descheduler.kube.client import Client, Reply, Unanswered
from descheduler.kube.resources import RESOURCES
from descheduler.model.pod import Pod

Json = dict[str, Any]
Change = Callable[
    [Json], Json | None
]  # from the object as it is now to a merge patch, or None if there is nothing to do
TIMEOUT = 5.0
_MOST_CONFLICTS = 8
_PAUSES = (0.2, 1.0)  # before the second and the third try, after an error that may pass


def may_pass(status: int) -> bool:
    """Whether the same request may succeed a moment later. 0 stands for no answer."""
    return status in (0, 409, 429) or status >= 500


def patch_object(client: Client, path: str, change: Change, *, suffix: str = "") -> Reply | None:
    """The last answer, or None if there was nothing to do. Raises Unanswered.

    None of it waits for the rate limit, since a pod waits for it. `suffix` is a subresource or a query.
    """
    pauses, conflicts = list(_PAUSES), 0
    while True:
        try:
            reply = _read_and_patch(client, path, change, suffix)
        except Unanswered as error:
            if error.timed_out or not pauses:
                raise
        else:
            if reply and reply.status == 409 and (conflicts := conflicts + 1) < _MOST_CONFLICTS:
                continue
            if reply is None or not (may_pass(reply.status) and pauses):
                return reply
        client.pause(pauses.pop(0))


def patch_pod(client: Client, pod: Pod, change: Change, *, suffix: str = "") -> Reply | None:
    """A StatefulSet reuses names, so another pod of this name is left alone."""

    def of_this_pod(current: Json) -> Json | None:
        return change(current) if current.get("metadata", {}).get("uid") == pod.uid else None

    return patch_object(client, RESOURCES["Pod"].path(pod.namespace, pod.name), of_this_pod, suffix=suffix)


def write_pod(client: Client, pod: Pod, change: Change, *, suffix: str = "") -> bool:
    """False if there was nothing to do. Raises ClusterError."""
    reply = patch_pod(client, pod, change, suffix=suffix)
    if reply is None or reply.status == 404:
        return False
    if reply.status >= 300:
        raise ClusterError(f"patch pod {pod.key}: {reply.message}", reply.status)
    return True


def controller_of(current: Json) -> Json:
    return next((owner for owner in current["metadata"].get("ownerReferences") or () if owner.get("controller")), {})


def annotations_of(current: Json) -> Json:
    return current["metadata"].get("annotations") or {}


def _read_and_patch(client: Client, path: str, change: Change, suffix: str) -> Reply | None:
    reply = client.send("GET", path, throttled=False, timeout=TIMEOUT)
    if reply.status >= 300:
        return reply
    if "metadata" not in reply.body:
        raise Unanswered(f"GET {path}: the answer is not a Kubernetes object")
    if (patch := change(reply.body)) is None:
        return None
    patch.setdefault("metadata", {})["resourceVersion"] = reply.body["metadata"]["resourceVersion"]
    return client.send("PATCH", path + suffix, patch, throttled=False, timeout=TIMEOUT)
