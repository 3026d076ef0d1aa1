"""Decodes an object by the kind that it names, in one pass. Finding the kind first would take a second."""

from functools import lru_cache, reduce
from operator import or_
from typing import Any

import msgspec

from descheduler.decoding import wire


@lru_cache(8)
def tagged_decoder(pod_struct: type[wire.Pod]) -> msgspec.json.Decoder[Any]:
    """It gives a wire object with an `api_version`, whose class has the name of its kind.

    It raises a ValidationError for an object that names no kind, or one that planning does not read.
    """
    structs = [_tagged(kind, struct) for kind, struct in (wire.KINDS | {"Pod": pod_struct}).items()]
    return msgspec.json.Decoder(reduce(or_, structs))


def _tagged(kind: str, struct: type[wire.Object]) -> type[msgspec.Struct]:
    # No field may have the name of the tag, so `kind` gets one that no object has.
    fields = [("kind", str, msgspec.field(name="(kind)", default=kind)), ("api_version", str | None, None)]
    return msgspec.defstruct(kind, fields, bases=(struct,), tag=kind, tag_field="kind")
