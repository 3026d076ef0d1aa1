"""The AdmissionReview that both webhooks get, and send back."""

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

import msgspec

T = TypeVar("T")
Name = Annotated[str, msgspec.Meta(max_length=253)]


class Request(msgspec.Struct, Generic[T], rename="camel"):
    uid: Name
    operation: str = ""
    namespace: Name = ""
    name: Name = ""
    dry_run: bool | None = None
    object: T | None = None


class Review(msgspec.Struct, Generic[T]):
    request: Request[T]


def answer(body: bytes, kind: type[Review[T]], decide: Callable[[Request[T], T], dict[str, object]]) -> bytes | None:
    """None if the body is no AdmissionReview. It is allowed, unless `decide` says otherwise of a new object."""
    try:
        request = msgspec.json.decode(body, type=kind).request
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None
    decision = decide(request, request.object) if request.operation == "CREATE" and request.object else {}
    response = {"uid": request.uid, "allowed": True, **decision}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
