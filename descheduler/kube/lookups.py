"""Small reads in the middle of a cycle, of what is not watched."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import msgspec

from descheduler.decoding.builder import MALFORMED, SnapshotBuilder
from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.resources import RESOURCES
from descheduler.model.node import Node
from descheduler.model.owners import Owner
from descheduler.model.pod import LANDING_GATE, Pod
from descheduler.model.snapshot import Snapshot

Json = dict[str, Any]
_PAGE = 500
_CLOCK_SKEW = 5
_LONGEST_MESSAGE = 500


def read_object(client: Client, kind: str, namespace: str, name: str) -> Json | None:
    try:
        return client.get(RESOURCES[kind].path(namespace, name))
    except ClusterError as error:
        if error.status != 404:
            raise
        return None


def read_node(client: Client, name: str) -> Node | None:
    """One try, and a short one, since an eviction waits for it. The role may only list nodes."""
    query = urlencode({"fieldSelector": f"metadata.name={name}"})
    reply = client.send("GET", f"{RESOURCES['Node'].path()}?{query}", throttled=False, timeout=1)
    return _snapshot_of("Node", reply.body.get("items") or []).nodes.get(name)


def gated_pods(client: Client, namespace: str = "") -> list[Pod]:
    unbound = _snapshot_of("Pod", list(items_of(client, "Pod", namespace, {"fieldSelector": "spec.nodeName="})))
    return [pod for pod in unbound.pods if LANDING_GATE in pod.shape.gates]


def creation_refusal(client: Client, namespace: str, owner: Owner, since: float) -> str:
    """A StatefulSet or a Job says only in an Event that it could not create a pod."""
    query = {"fieldSelector": f"involvedObject.uid={owner.uid},reason=FailedCreate"}
    for event in items_of(client, "CoreEvent", namespace, query):
        with suppress(ValueError, TypeError):
            if datetime.fromisoformat(event.get("lastTimestamp", "")).timestamp() >= since - _CLOCK_SKEW:
                return f"FailedCreate: {event.get('message', '')}"[:_LONGEST_MESSAGE]
    return ""


def service_without(client: Client, old: Pod, new: Pod | None, names: Sequence[str]) -> str:
    """Of those Services, one that has the old pod as a ready endpoint, and not yet the new one, or else any other."""
    ready: dict[str, set[str]] = {}
    query = {"labelSelector": f"kubernetes.io/service-name in ({','.join(names)})"}
    for item in items_of(client, "EndpointSlice", old.namespace, query, throttled=False) if names else ():
        uids = ready.setdefault(item["metadata"]["labels"]["kubernetes.io/service-name"], set())
        for endpoint in item.get("endpoints") or ():
            if endpoint.get("conditions", {}).get("ready") is not False:
                uids.add(endpoint.get("targetRef", {}).get("uid", ""))
    for name, uids in ready.items():
        taken_over = new.uid in uids if new else len(uids) > 1
        if old.uid in uids and not taken_over:
            return name
    return ""


def words_about(client: Client, pod: Pod) -> str:
    """What the kubelet or the scheduler says is wrong. The model keeps no messages, since each pod has its own."""
    status = (read_object(client, "Pod", pod.namespace, pod.name) or {}).get("status", {})
    messages = [status.get("message")]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state, last = container.get("state", {}), container.get("lastState", {})
        messages.append(state.get("waiting", {}).get("message"))
        if (ended := state.get("terminated") or last.get("terminated")) and ended.get("exitCode"):
            messages.append(f"container {container['name']} exited with {ended['exitCode']} ({ended.get('reason')})")
    messages += [each.get("message") for each in status.get("conditions", ()) if each.get("status") == "False"]
    return str(next(filter(None, messages), ""))[:_LONGEST_MESSAGE]


def items_of(
    client: Client, kind: str, namespace: str, selectors: dict[str, str], *, throttled: bool = True
) -> Iterator[Json]:
    query = {**selectors, "limit": str(_PAGE)}
    while True:
        page = client.get(f"{RESOURCES[kind].path(namespace)}?{urlencode(query)}", throttled=throttled)
        if not str(page.get("kind")).endswith("List"):
            raise ClusterError(f"GET {RESOURCES[kind]}: the answer is not a list")
        yield from page.get("items") or ()
        more = page.get("metadata", {}).get("continue")
        if not more:
            return
        if more == query.get("continue"):
            raise ClusterError(f"the list of {RESOURCES[kind]} repeats a page")
        query["continue"] = more


def _snapshot_of(kind: str, items: list[Json]) -> Snapshot:
    builder = SnapshotBuilder()
    for item in items:
        try:
            builder.add(kind, builder.convert(kind, item))
        except MALFORMED as error:
            builder.doubt(kind, msgspec.json.encode(item), error)
    return builder.snapshot
