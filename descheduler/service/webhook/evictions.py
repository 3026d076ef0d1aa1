"""The admission webhook on pods/eviction. Whatever goes wrong, it lets the eviction through."""

import threading
import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Struct

from descheduler.model.pod import REQUESTED_BY, REQUESTER
from descheduler.service.webhook.reviews import Name, Request, Review, answer

GUARD_PATH = "/guard"
_LONGEST_REVIEW = 64 << 10
_REASONS = {404: "NotFound", 429: "TooManyRequests"}
# From the namespace, name, uid and grace period, to a status code or 0, and a message.
AskGuard = Callable[[str, str, str, int | None], tuple[int, str]]


class _Metadata(Struct):
    annotations: dict[str, str] | None = None


class _Preconditions(Struct):
    uid: Name | None = None


class _DeleteOptions(Struct, rename="camel"):
    dry_run: list[str] | None = None
    grace_period_seconds: Annotated[int, msgspec.Meta(lt=1 << 31)] | None = None
    preconditions: _Preconditions | None = None


class _Eviction(Struct, rename="camel"):
    kind: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    delete_options: _DeleteOptions | None = None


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

    def decide(request: Request[_Eviction], eviction: _Eviction) -> dict[str, object]:
        options = eviction.delete_options or _DeleteOptions()
        is_ours = (eviction.metadata.annotations or {}).get(REQUESTED_BY) == REQUESTER
        # `kubectl drain --dry-run=server` says so only in the Eviction's own options.
        if eviction.kind != "Eviction" or is_ours or request.dry_run or options.dry_run:
            return {}
        uid = (options.preconditions or _Preconditions()).uid or ""
        code, message = ask(request.namespace, request.name, uid, options.grace_period_seconds)
        # With retryAfterSeconds, client-go would repeat the call by itself, past kubectl's --timeout.
        return (
            {"allowed": False, "status": {"code": code, "reason": _REASONS[code], "message": message}} if code else {}
        )

    return answer(body, Review[_Eviction], decide) if len(body) <= _LONGEST_REVIEW else None
