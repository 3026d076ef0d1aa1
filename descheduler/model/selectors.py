"""Label selectors, in their structured and their string form."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec import Struct

Labels = Mapping[str, str]
T = TypeVar("T")

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_WORD = r"[^\s!=<>(),]+"
_CLAUSE = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD})|(?P<key>{_WORD})"
    rf"(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_WORD})?|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?P<end>,|\Z)"
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", "<": "Lt", ">": "Gt", "in": "In", "notin": "NotIn"}


def compares(operator: str, left: str, right: str) -> bool:
    """`Gt` and `Lt`, which fail on anything but integers."""
    if not (_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)):
        return False
    return int(left) > int(right) if operator == "Gt" else int(left) < int(right)


class Requirement(Struct, frozen=True, order=True, gc=False, omit_defaults=True):
    key: str
    operator: str
    values: tuple[str, ...] | None = ()

    def accepts(self, value: str | None) -> bool:
        """`value` is the label's, or None when it is absent. An unknown operator accepts nothing."""
        values = self.values or ()
        match self.operator:
            case "In":
                return value in values
            case "NotIn":
                return value not in values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                return value is not None and len(values) == 1 and compares(self.operator, value, values[0])
        return False

    def syntax_errors(self) -> Iterator[str]:
        if not _KEY.fullmatch(self.key):
            yield f"{self.key[:80]!r} is not a valid label key"
        for value in self.values or ():
            if not _VALUE.fullmatch(value):
                yield f"{value[:80]!r} is not a valid label value"


class Selector(Struct, frozen=True, gc=False, cache_hash=True):
    """All requirements must hold, so an empty selector matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:
            value = labels.get(requirement.key)
            # Nearly all are `In`, and a call would double the cost of this hot loop.
            if not (
                value in (requirement.values or ()) if requirement.operator == "In" else requirement.accepts(value)
            ):
                return False
        return True

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(tuple(sorted({*self.requirements, *other.requirements})))

    @property
    def anchors(self) -> list[Requirement]:
        """The requirements that an index by label value can answer."""
        return [requirement for requirement in self.requirements if requirement.operator == "In"]


def selector_of(labels: Labels, operator: str = "In") -> Selector:
    return Selector(tuple([Requirement(key, operator, (labels[key],)) for key in sorted(labels)]))


class SelectorIndex(Generic[T]):
    """Finds the selectors that match some labels without trying them all."""

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, ...], list[tuple[Selector, T]]] = {}
        self._scopes: set[str] = set()
        self._keys: set[str] = set()

    def add(self, scope: str, selector: Selector, item: T) -> None:
        # Filing under the emptiest bucket keeps a label that every selector shares from collecting them all.
        choices = [[(scope, a.key, value) for value in set(a.values or ())] for a in selector.anchors]
        keys = min(choices, key=lambda keys: sum(len(self._buckets.get(key, ())) for key in keys), default=[(scope,)])
        self._scopes.add(scope)
        for key in keys:
            self._buckets.setdefault(key, []).append((selector, item))
            self._keys.update(key[1:2])

    def matching(self, scope: str, labels: Labels) -> list[T]:
        if scope not in self._scopes:
            return []
        buckets = self._buckets
        candidates = list(buckets.get((scope,), ()))
        for key, value in labels.items():
            if key in self._keys:
                candidates += buckets.get((scope, key, value), ())
        return [item for selector, item in candidates if selector.matches(labels)] if candidates else []


class LabelSelector(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The structured form, as objects and policies write it."""

    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] | None = None

    def compiled(self) -> Selector:
        if not self.match_expressions:
            return selector_of(self.match_labels or {})
        expressions = (Requirement(r.key, r.operator, r.values or ()) for r in self.match_expressions)
        return selector_of(self.match_labels or {}) & Selector(tuple(expressions))

    def problems(self) -> Iterator[tuple[str, str]]:
        for requirement in selector_of(self.match_labels or {}).requirements:
            yield from (("matchLabels", error) for error in requirement.syntax_errors())
        for requirement in self.match_expressions or ():
            operator = requirement.operator
            yield from (("matchExpressions", error) for error in requirement.syntax_errors())
            if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
                yield "matchExpressions", f"operator {operator!r} is not one of In, NotIn, Exists, DoesNotExist"
            elif bool(requirement.values) != operator.endswith("In"):
                yield "matchExpressions", f"operator {operator} {'takes no' if requirement.values else 'needs'} values"


@lru_cache(maxsize=64)
def parse_selector(text: str) -> Selector:
    """The string form: `a=b,c in (d,e),!f`."""
    requirements: list[Requirement] = []
    position, more = 0, bool(text.strip())
    while more:
        clause = _CLAUSE.match(text, position)
        if not clause:
            raise ValueError(f"cannot read the selector at {text[position:][:60]!r}; write it like a=b,c in (d,e),!f")
        requirement = _requirement(clause)
        for error in requirement.syntax_errors():
            raise ValueError(error)
        requirements.append(requirement)
        position, more = clause.end(), bool(clause["end"])
    return Selector(tuple(requirements))


def _requirement(clause: re.Match[str]) -> Requirement:
    if clause["absent"]:
        return Requirement(clause["absent"], "DoesNotExist")
    if clause["set"]:
        values = tuple(value.strip() for value in clause["values"].split(","))
        return Requirement(clause["key"], _OPERATORS[clause["set"]], values)
    if not clause["sign"]:
        return Requirement(clause["key"], "Exists")
    value = clause["value"] or ""
    if clause["sign"] in "<>" and not _INTEGER.fullmatch(value):
        raise ValueError(f"{clause['key']} {clause['sign']} needs a whole number")
    return Requirement(clause["key"], _OPERATORS[clause["sign"]], (value,))


class SelectorText(str):
    """A selector in string form, checked when it is made."""

    selector: Selector

    def __init__(self, text: str) -> None:
        self.selector = parse_selector(text)
