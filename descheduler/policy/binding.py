"""Fills typed arguments from parsed YAML. Unlike a decoder it goes on after a fault, and gives each its line."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from descheduler.decoding.documents import Map, Seq
from descheduler.errors import InputError
from descheduler.spelling import closest, suggestion

T = TypeVar("T")
_MOST_SHOWN = 50
_NUMBER = re.compile(r"\s*(?P<number>[-+]?[0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?P<percent>%?)\s*")
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class Place(NamedTuple):
    """Where a value stands in a file, for messages."""

    path: str = ""
    line: int = 0

    def at(self, parent: object, key: str | int) -> "Place":
        if isinstance(key, int):
            return Place(f"{self.path}[{key}]", parent.lines[key] if isinstance(parent, Seq) else self.line)
        line = parent.lines.get(key, self.line) if isinstance(parent, Map) else self.line
        return Place(f"{self.path}.{key[:80]}".strip("."), line)


class _Invalid(Exception):
    """Already recorded in the findings."""


def keys_of(struct: type) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(struct)]


class Findings:
    """The errors and warnings of one file. `homes` says where a key belongs that turns up in the wrong place."""

    def __init__(self, source: str, homes: Mapping[str, str] | None = None) -> None:
        self._source, self._homes = source, homes or {}
        self._errors: dict[tuple[Place, str], None] = {}
        self._warnings: dict[tuple[Place, str], None] = {}

    def error(self, place: Place, message: str) -> None:
        self._errors[place, message] = None
        if len(self._errors) > 10 * _MOST_SHOWN:
            self.check()

    def warn(self, place: Place, message: str) -> None:
        self._warnings[place, message] = None

    @property
    def warnings(self) -> list[str]:
        return self._lines(self._warnings)

    def check(self, *, strict: bool = False) -> None:
        if self._errors or (strict and self._warnings):
            lines = self._lines(self._errors) + [line if strict else f"warning: {line}" for line in self.warnings]
            raise InputError("\n  ".join([f"{self._source} is not valid:", *lines]))

    def unknown(self, place: Place, key: str, known: Iterable[str], *, fatal: bool) -> None:
        is_flooded = len(self._errors) + len(self._warnings) >= 10 * _MOST_SHOWN  # finding similar names is slow
        advice = "unknown" if is_flooded else self._advice(key, list(known))
        if fatal:
            self.error(place, f"unknown key; {advice}")
        else:
            self.warn(place, f"this key is ignored here; {advice}")

    def _advice(self, key: str, known: list[str]) -> str:
        differs_in_case = any(name.lower() == key.lower() for name in known)
        if key in self._homes and not differs_in_case:
            return f"it belongs {self._homes[key]}"
        if not closest(key, known) and (meant := closest(key, self._homes)):
            return f"did you mean {meant}, which belongs {self._homes[meant]}?"
        return suggestion(key, known)

    def bind(self, struct: type[T], value: object, place: Place, *, unknown: str = "warn") -> T | None:
        """None if there were errors. `unknown` says what a stray key is: an "error", a "warn"ing, or to "ignore"."""
        try:
            bound: T = self._bind(_type_info(struct), Map(place.line) if value is None else value, place, unknown)
        except _Invalid:
            return None
        return bound

    def repeats(self, value: object, place: Place) -> None:
        for key, line in value.repeated if isinstance(value, Map) else ():
            self.warn(Place(place.at(value, key).path, line), "this key is given twice; the last one counts")

    def _lines(self, found: Iterable[tuple[Place, str]]) -> list[str]:
        ordered = sorted(found, key=lambda finding: finding[0].line)
        lines = []
        for place, message in ordered[:_MOST_SHOWN]:
            line = f"line {place.line}" if place.line else ""
            lines.append(": ".join(filter(None, (line, place.path, message))))
        if len(ordered) > _MOST_SHOWN:
            lines.append(f"and {len(ordered) - _MOST_SHOWN} more")
        return lines

    def _fail(self, place: Place, message: str) -> _Invalid:
        self.error(place, message)
        return _Invalid()

    def _bind(self, kind: inspect.Type, value: Any, place: Place, unknown: str) -> Any:
        match kind:
            case inspect.UnionType() if not _words_beside_bool(kind):
                given = next(each for each in kind.types if not isinstance(each, inspect.NoneType))
                return self._bind(given, value, place, unknown)
            case inspect.Metadata():
                return self._bind(kind.type, value, place, unknown)
            case inspect.StructType() if isinstance(value, dict):
                return self._struct(kind, value, place, unknown)
            case inspect.DictType() if isinstance(value, dict):
                self.repeats(value, place)
                return dict(zip(value, self._each(kind, kind.value_type, value, place, unknown), strict=True))
            case inspect.VarTupleType() | inspect.ListType() if isinstance(value, list):
                items = self._each(kind, kind.item_type, value, place, unknown)
                return items if isinstance(kind, inspect.ListType) else tuple(items)
            case inspect.StructType() | inspect.DictType():
                raise self._fail(place, f"expected keys and values, found {_describe(value)}")
            case inspect.VarTupleType() | inspect.ListType():
                advice = "write [a, b], or start each entry with -"
                raise self._fail(place, f"expected a list, found {_describe(value)}; {advice}")
            case inspect.AnyType():
                return value
        try:
            return _switch_or_word(kind, value) if isinstance(kind, inspect.UnionType) else _scalar(kind, value)
        except ValueError as error:
            raise self._fail(place, str(error)) from None

    def _each(self, kind: Any, item: inspect.Type, values: Any, place: Place, unknown: str) -> list[Any]:
        if len(values) < (kind.min_length or 0):
            raise self._fail(place, "cannot be empty")
        bound = []
        for key in values if isinstance(values, dict) else range(len(values)):
            try:
                bound.append(self._bind(item, values[key], place.at(values, key), unknown))
            except _Invalid:
                continue
        if len(bound) < len(values):
            raise _Invalid
        return bound

    def _struct(self, kind: inspect.StructType, value: dict[str, Any], place: Place, unknown: str) -> Any:
        fields, bound, valid = {field.encode_name: field for field in kind.fields}, {}, True
        self.repeats(value, place)
        for key in value:
            if key not in fields and unknown != "ignore":
                self.unknown(place.at(value, key), key, fields, fatal=unknown == "error")
        for key, field in fields.items():
            try:
                if value.get(key) is not None:
                    bound[field.name] = self._bind(field.type, value[key], place.at(value, key), unknown)
                elif field.required:
                    raise self._fail(place, f"{key} is required; add it")
            except _Invalid:
                valid = False
        if not valid:
            raise _Invalid
        made = kind.cls(**bound)
        for method, report in (("problems", self.error), ("cautions", self.warn)):
            for key, message in getattr(made, method, tuple)():
                report(place.at(value, key), message)
        return made


def _words_beside_bool(kind: inspect.UnionType) -> list[str]:
    """For a switch that also takes words, such as `true`, `false` or `HardRules`."""
    if not any(isinstance(each, inspect.BoolType) for each in kind.types):
        return []
    return [str(word) for each in kind.types if isinstance(each, inspect.LiteralType) for word in each.values]


def _switch_or_word(kind: inspect.UnionType, value: object) -> bool | str:
    if str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    if value in (words := _words_beside_bool(kind)):
        return str(value)
    raise ValueError(f"expected true, false or {' or '.join(words)}, found {_describe(value)}")


def _describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else msgspec.json.encode(value, enc_hook=str).decode()[:60]


def _scalar(kind: inspect.Type, value: Any) -> Any:
    match kind:
        case inspect.BoolType() if isinstance(value, bool) or str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        case inspect.BoolType():
            raise ValueError(f"expected true or false, found {_describe(value)}")
        case inspect.IntType() | inspect.FloatType():
            return _number(kind, value)
        case inspect.LiteralType() if value in kind.values:
            return str(value) if isinstance(value, str) else value
        case inspect.LiteralType():
            raise ValueError(f"{_describe(value)} is not allowed; {suggestion(str(value), map(str, kind.values))}")
        case inspect.StrType() if isinstance(value, str):
            if len(value) < (kind.min_length or 0):
                raise ValueError("cannot be empty")
            return str(value)
        case inspect.CustomType() if isinstance(value, str | int | float):
            return kind.cls(str(value))
        case inspect.StrType() | inspect.CustomType():
            hint = "" if isinstance(value, dict | list) else "; put it in quotes"
            raise ValueError(f"expected text, found {_describe(value)}{hint}")
    raise ValueError(f"arguments of type {type(kind).__name__} are not supported")


def _number(kind: inspect.IntType | inspect.FloatType, value: object) -> float:
    whole = isinstance(kind, inspect.IntType)
    written = _NUMBER.fullmatch(value) if isinstance(value, str) else None
    is_percentage = kind.le == 100
    if written and (is_percentage or not written["percent"]):
        value = float(written["number"])
    expected = "a whole number" if whole else "a number"
    if type(value) is bool or not isinstance(value, int | float) or not math.isfinite(value) or (whole and value % 1):
        raise ValueError(f"expected {expected}, found {_describe(value)}")
    if kind.ge is not None and value < kind.ge:
        raise ValueError(f"{value:g} is too small; the least is {kind.ge}")
    if kind.le is not None and value > kind.le:
        raise ValueError(f"{value:g} is too large; the most is {kind.le}")
    if (kind.gt is not None and value <= kind.gt) or (kind.lt is not None and value >= kind.lt) or abs(value) >= 2**63:
        raise ValueError(f"{value:g} is out of range")
    return int(value) if whole else float(value)
