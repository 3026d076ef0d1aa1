"""Widens the wire struct of a pod to the annotations that a policy's strategies declare."""

from collections.abc import Iterable
from functools import lru_cache
from typing import cast

import msgspec

from descheduler.decoding import wire

_ALWAYS_KEPT = frozenset(field.encode_name for field in msgspec.structs.fields(wire.Annotations))


def kept_annotations(declared: Iterable[str]) -> frozenset[str]:
    return _ALWAYS_KEPT.union(declared)


@lru_cache(8)
def pod_struct(kept: frozenset[str]) -> type[wire.Pod]:
    """Each key becomes a field, so that decoding still skips all other annotations without building them."""
    # msgspec cannot name a field with a quote, a backslash or a control character, and no valid key has one.
    declared = sorted(key for key in kept - _ALWAYS_KEPT if key.isprintable() and not {'"', "\\"} & set(key))
    if not declared:
        return wire.Pod
    fields = [
        (f"declared_{number}", str | None, msgspec.field(name=key, default=None)) for number, key in enumerate(declared)
    ]
    annotations = msgspec.defstruct("Annotations", fields, bases=(wire.Annotations,))
    meta = msgspec.defstruct("Meta", [("annotations", annotations | None, None)], bases=(wire.Meta,))
    pod = msgspec.defstruct("Pod", [("metadata", meta, msgspec.field(default_factory=meta))], bases=(wire.Pod,))
    return cast("type[wire.Pod]", pod)
