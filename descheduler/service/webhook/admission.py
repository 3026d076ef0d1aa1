"""The admission webhook that gates an awaited replacement, so that its node can be nominated before it is scheduled.

Anyone who reaches the port can call it. So a call only reads memory: it uses no expectation up and causes no write.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from descheduler.model.pod import LANDING_GATE
from descheduler.service.webhook.reviews import Request, Review, answer

WEBHOOK_PATH = "/gate"


class _Owner(msgspec.Struct):
    uid: str = ""
    controller: bool | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""  # still empty here for a pod with generateName
    owner_references: list[_Owner] | None = None


class _Gate(msgspec.Struct):
    name: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    scheduling_gates: list[_Gate] | None = None


class _Object(msgspec.Struct):
    kind: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Expectation(NamedTuple):
    """The new pods of a controller."""

    namespace: str
    owner_uid: str
    name: str  # empty for any


class Gatekeeper:
    """Knows which replacements are awaited, and answers AdmissionReviews from that. It admits every pod."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._expected: dict[str, tuple[Expectation, float]] = {}  # one thread replaces it, while others read it

    def expect(self, key: str, expectation: Expectation, seconds: float) -> None:
        now = self._clock()
        running = {other: each for other, each in self._expected.items() if each[1] > now}
        self._expected = running | {key: (expectation, now + seconds)}

    def forget(self, key: str) -> None:
        self._expected = {other: each for other, each in self._expected.items() if other != key}

    def review(self, body: bytes) -> bytes | None:
        return answer(body, Review[_Object], self._decide)

    def _decide(self, request: Request[_Object], pod: _Object) -> dict[str, object]:
        gates = _can_be_gated(pod) and self._awaits(request.namespace, pod)
        return {"patchType": "JSONPatch", "patch": _gating_patch(pod)} if gates else {}  # bytes are written as base64

    def _awaits(self, namespace: str, pod: _Object) -> bool:
        controllers = [owner.uid for owner in pod.metadata.owner_references or () if owner.controller]
        now = self._clock()
        return any(
            each.owner_uid in controllers and each.namespace == namespace and each.name in ("", pod.metadata.name)
            for each, until in self._expected.values()
            if until > now
        )


def _can_be_gated(pod: _Object) -> bool:
    """The API server would refuse a pod that has a gate and a node, or the same gate twice."""
    has_our_gate = any(gate.name == LANDING_GATE for gate in pod.spec.scheduling_gates or ())
    return pod.kind == "Pod" and not pod.spec.node_name and not has_our_gate


def _gating_patch(pod: _Object) -> bytes:
    gate = {"name": LANDING_GATE}
    if pod.spec.scheduling_gates:
        return msgspec.json.encode([{"op": "add", "path": "/spec/schedulingGates/-", "value": gate}])
    return msgspec.json.encode([{"op": "add", "path": "/spec/schedulingGates", "value": [gate]}])
