"""The admission webhook on pods/eviction. Whatever goes wrong, it lets the eviction through."""

import threading
import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from descheduler.model.pod import REQUESTED_BY, REQUESTER

GUARD_PATH = "/guard"
_LONGEST_REVIEW = 64 << 10
_REASONS = {404: "NotFound", 429: "TooManyRequests"}
_Name = Annotated[str, Meta(max_length=253)]
AskGuard = Callable[[str, str, str], tuple[int, str]]  # namespace, name and uid; a status code or 0, and a message


class _Metadata(Struct):
    annotations: dict[str, str] | None = None


class _Preconditions(Struct):
    uid: _Name | None = None


class _DeleteOptions(Struct, rename="camel"):
    dry_run: list[str] | None = None
    preconditions: _Preconditions | None = None


class _Eviction(Struct, rename="camel"):
    kind: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    delete_options: _DeleteOptions | None = None


class _Request(Struct, rename="camel"):
    uid: _Name
    operation: str = ""
    namespace: _Name = ""
    name: _Name = ""
    dry_run: bool | None = None
    object: _Eviction | None = None


class _Review(Struct):
    request: _Request


class HoldTable:
    """A drainer asks for each held pod every few seconds. The guard pushes its refusals, and they are repeated here."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._repeats: dict[str, tuple[str, str, float]] = {}
        self._asked: set[str] = set()
        self._pushed_at = 0.0

    def replace(self, repeats: dict[str, tuple[str, str, float]]) -> list[str]:
        """Takes `Guard.repeats`, and returns the uids of the pods that were refused from the table before."""
        with self._lock:
            asked, self._asked, self._repeats, self._pushed_at = self._asked, set(), repeats, self._clock()
        return list(asked)

    def repeat(self, namespace: str, name: str, uid: str) -> tuple[int, str] | None:
        """None if only the guard can tell."""
        with self._lock:
            held_uid, message, seconds = self._repeats.get(f"{namespace}/{name}", ("", "", 0))
            if uid not in ("", held_uid) or self._clock() >= self._pushed_at + seconds:
                return None
            self._asked.add(held_uid)
        return 429, message


def review_eviction(body: bytes, ask: AskGuard) -> bytes | None:
    """None if the body is no AdmissionReview."""
    try:
        request = msgspec.json.decode(body, type=_Review).request if len(body) <= _LONGEST_REVIEW else None
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None
    if request is None:
        return None
    options = request.object.delete_options if request.object else None
    uid = (options.preconditions.uid or "") if options and options.preconditions else ""
    code, message = ask(request.namespace, request.name, uid) if _is_for_the_guard(request) else (0, "")
    response: dict[str, Any] = {"uid": request.uid, "allowed": not code}
    if code:  # with retryAfterSeconds, client-go would repeat the call by itself, past kubectl's --timeout
        response["status"] = {"code": code, "reason": _REASONS[code], "message": message}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _is_for_the_guard(request: _Request) -> bool:
    eviction = request.object
    if request.operation != "CREATE" or eviction is None or eviction.kind != "Eviction":
        return False
    # `kubectl drain --dry-run=server` says so only in the Eviction's own options.
    is_dry_run = request.dry_run or (eviction.delete_options and eviction.delete_options.dry_run)
    return not is_dry_run and (eviction.metadata.annotations or {}).get(REQUESTED_BY) != REQUESTER
