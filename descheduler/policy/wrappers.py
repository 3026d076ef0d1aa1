"""Finds the policy inside what people keep in git: a ConfigMap, Helm values, a HelmRelease or an Application."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from descheduler.decoding.documents import Block, Map, documents
from descheduler.policy.binding import Place
from descheduler.spelling import closest

_POLICY_TEXT = re.compile(r"""[dD]eschedulerPolicy|descheduler/v1alpha|^["']?(profiles|strategies)["']?\s*:""", re.M)
_MOST_NESTING = 3  # documents inside strings inside documents


class Located(NamedTuple):
    policy: Map
    place: Place
    version: object  # its apiVersion, from wherever the wrapper keeps that


def find_policies(text: str, place: Place, nesting: int = 0) -> Iterator[Located]:
    for document in documents(text, text.line if isinstance(text, Block) else max(place.line - 1, 0)):
        yield from _in_document(document, place, nesting)


def _in_document(document: object, place: Place, nesting: int) -> Iterator[Located]:
    if not isinstance(document, Map):
        return
    kind, version = document.get("kind"), document.get("apiVersion")
    named = closest(str(kind), ["DeschedulerPolicy"]) or str(version).startswith("descheduler")
    if named or (kind is None and ("profiles" in document or "strategies" in document)):
        yield Located(document, Place(place.path, document.line), version)
    elif kind == "List" and isinstance(items := document.get("items"), list):
        for index, item in enumerate(items):
            yield from _in_document(item, place.at(document, "items").at(items, index), nesting)
    else:
        yield from _inside(document, Place(place.path, document.line), nesting, kind == "ConfigMap")


def _inside(value: object, place: Place, nesting: int, holds_text: bool) -> Iterator[Located]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _inside(item, place.at(value, index), nesting, holds_text)
    elif isinstance(value, Map):
        for key, item in value.items():
            inner = place.at(value, key)
            if key == "deschedulerPolicy" and isinstance(item, Map):
                if item:
                    yield Located(item, inner, item.get("apiVersion", value.get("deschedulerPolicyAPIVersion")))
            elif key != "annotations":  # kubectl keeps a second copy of the object there
                yield from _inside(item, inner, nesting, holds_text or key in ("values", "valuesContent"))
    elif isinstance(value, str) and holds_text and nesting < _MOST_NESTING and _POLICY_TEXT.search(value):
        yield from find_policies(value, place, nesting + 1)
