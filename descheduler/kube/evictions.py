"""The Eviction API. An answer is told apart by its body: a 429 has three unrelated senders, and a 404 two."""

from typing import Any

from descheduler.errors import ClusterError
from descheduler.kube.client import Client, Reply, Unanswered
from descheduler.kube.patches import annotations_of, controller_of
from descheduler.kube.readiness import is_ready
from descheduler.kube.resources import RESOURCES
from descheduler.model.answer import Answer, Result
from descheduler.model.owners import REPLICA_SET
from descheduler.model.pod import REQUESTED_BY, REQUESTER, SURGE, Pod

_SERVER_TIMEOUT = "10s"  # below the client's, so that the server has given up before the pod is looked up
_SERVING_AGAIN = Answer(Result.REPLACED, "it changed after its traffic was stopped", retry_after=0.25)


def classify(reply: Reply) -> Answer:
    message = reply.message
    if 200 <= reply.status < 300:
        return Answer(Result.ACCEPTED)
    if reply.status == 429 and "Eviction triggered evacuation" in message:
        return Answer(Result.IN_BACKGROUND, message)
    if message.startswith("admission webhook") or "ValidatingAdmissionPolicy" in message:
        return Answer(Result.DENIED, message, is_for_now=reply.status == 429)
    return _refusal_by_the_api_server(reply, message)


def _refusal_by_the_api_server(reply: Reply, message: str) -> Answer:
    details: dict[str, Any] = found if isinstance(found := reply.body.get("details"), dict) else {}
    causes = {cause.get("reason") for cause in details.get("causes") or () if isinstance(cause, dict)}
    pause = reply.retry_after if reply.retry_after is not None else details.get("retryAfterSeconds")
    pause = float(pause) if isinstance(pause, int | float) else None
    match reply.status:
        case 429 if "DisruptionBudget" in causes or "disruption budget" in message:
            return Answer(Result.BUDGET_SPENT if pause is None else Result.BUDGET_STALE, message, pause)
        case 429:
            return Answer(Result.THROTTLED, "the API server is throttling requests", 1 if pause is None else pause)
        case 404 if details.get("kind") in ("pods", "namespaces"):
            return Answer(Result.GONE, message)
        case 409:
            return Answer(Result.REPLACED, message)
        case 403 if "NamespaceTerminating" in causes:
            return Answer(Result.NAMESPACE_TERMINATING, message)
        case 403 if details.get("kind") == "poddisruptionbudget":
            return Answer(Result.BUDGET_BROKEN, message)
        case 401 | 403:
            return Answer(Result.FORBIDDEN, f"missing permission to create pods/eviction: {message}")
        case 500 if "more than one PodDisruptionBudget" in message:
            return Answer(Result.SEVERAL_BUDGETS, message)
        case 500 if "failed calling webhook" in message:
            return Answer(Result.WEBHOOK_DOWN, message)
    return Answer(Result.UNCERTAIN if reply.status >= 500 else Result.REJECTED, message)


def evict(
    client: Client,
    pod: Pod,
    grace_seconds: int | None,
    trigger: str,
    *,
    only_if_released: bool = False,
    only_if_unready: bool = False,
    avoids_conflict: bool = False,
) -> Answer:
    """Sends one request. The caller has waited for the rate limit, and then checked that it may still evict."""
    path = RESOURCES["Pod"].path(pod.namespace, pod.name)
    preconditions = {"uid": pod.uid}  # a StatefulSet reuses names
    if only_if_released or only_if_unready:
        version = _version_while(client, path, released=only_if_released, unready=only_if_unready)
        if isinstance(version, Answer):
            return version
        if not avoids_conflict:
            preconditions["resourceVersion"] = version
    options: dict[str, object] = {"preconditions": preconditions}
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    body = _eviction(pod, options, trigger)
    try:
        answer = classify(client.send("POST", f"{path}/eviction?timeout={_SERVER_TIMEOUT}", body, throttled=False))
    except Unanswered as error:
        answer = Answer(Result.UNCERTAIN, str(error))
    if answer.result == Result.REPLACED and only_if_unready:
        return _SERVING_AGAIN
    if answer.result != Result.UNCERTAIN:
        return answer
    try:  # it may have happened, so it is looked up and never sent again
        meta = client.get(path).get("metadata", {})
    except ClusterError as error:
        return Answer(Result.ACCEPTED) if error.status == 404 else answer
    return Answer(Result.ACCEPTED) if meta.get("uid") != pod.uid or meta.get("deletionTimestamp") else answer


def rehearse_eviction(client: Client, pod: Pod, trigger: str) -> Answer:
    """A dry run, which meets the webhooks and the budget, and changes nothing. So an error in it leaves no doubt."""
    path = RESOURCES["Eviction"].path(pod.namespace, pod.name)
    # Webhooks are told of a dry run only by the query, and some look only at the body.
    body = _eviction(pod, {"preconditions": {"uid": pod.uid}, "dryRun": ["All"]}, trigger)
    try:
        answer = classify(client.send("POST", f"{path}?dryRun=All&timeout={_SERVER_TIMEOUT}", body, throttled=False))
    except Unanswered as error:
        answer = Answer(Result.UNCERTAIN, str(error))
    return Answer(Result.REJECTED, answer.message, retry_after=1) if answer.result == Result.UNCERTAIN else answer


def _eviction(pod: Pod, options: dict[str, object], trigger: str) -> dict[str, object]:
    annotations = {REQUESTED_BY: REQUESTER, "reason": f"triggered by {trigger}: "}
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace, "annotations": annotations},
        "deleteOptions": options,
    }


def _version_while(client: Client, path: str, *, released: bool, unready: bool) -> str | Answer:
    """Another run may be undoing the surge, and then the workload would lose both pods. And the kubelet may have made
    the pod Ready again, so that proxies are about to send it requests.
    """
    try:
        reply = client.send("GET", path, throttled=False)
    except Unanswered as error:
        return Answer(Result.UNCERTAIN, str(error))
    if reply.status >= 300:
        return classify(reply)
    meta = reply.body.get("metadata", {})
    if meta.get("deletionTimestamp"):
        return Answer(Result.GONE, "it is terminating already")
    if released and (
        SURGE not in annotations_of(reply.body) or controller_of(reply.body).get("kind") == REPLICA_SET.kind
    ):
        return Answer(Result.REPLACED, "it is back in its ReplicaSet")
    return _SERVING_AGAIN if unready and is_ready(reply.body) else str(meta["resourceVersion"])
