"""Reads YAML or JSON text as Kubernetes tools do, within limits, keeping the line of every key."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import webencodings
import yaml

from descheduler.errors import InputError

STANDARD_INPUT = "-"
MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 100
MAX_ALIAS_VALUES = 100_000
MAX_OBJECT_VALUES = 150_000
_ALIAS_VALUES_EARNED = 100

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **{form: True for word in ("y", "yes", "true", "on") for form in (word, word.title(), word.upper())},
    **{form: False for word in ("n", "no", "false", "off") for form in (word, word.title(), word.upper())},
}
_PASTED = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence",
    r"^ *//": "a comment starts with #, also in JSON here",
    r"\xa0": "a non-breaking space stands here or just above; type an ordinary one",
    r"[{][{]|[$%][{]": "this looks like a template; render it first",
}
# The parser takes these for the start of a document, and fails only some lines on.
_FIRST_LINES = {
    "Warning: |Error from server|[EW][0-9]{4} ": "a message from kubectl got into the file; remove the first line",
    "//": "line 1 is no comment here; start it with #",
}
_CONTROL_CHARACTERS: dict[object, str] = {
    0x00: "; it is binary, or UTF-16 without a byte order mark: save it as UTF-8",
    0x1B: "; save it without a terminal's colour codes",
}
_JSON_ESCAPE = re.compile(r"(?P<pair>\\ud[89ab]..\\ud[c-f]..)|\\.", re.I)
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,22}|0b[01]{1,64}|[0-9]{1,20})")
_FLOAT = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?")


class Map(dict[str, Any]):
    """A mapping that knows where it was written."""

    def __init__(self, line: int = 0) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        self.repeated: list[tuple[str, int]] = []

    def put(self, key: str, value: object, line: int) -> None:
        self[key], self.lines[key] = value, line


class Seq(list[Any]):
    """A list that knows the line of each element."""

    def __init__(self) -> None:
        self.lines: list[int] = []


class Block(str):
    """A literal block, which may hold a document of its own. `line` is the one before its first."""

    line = 0


class Item(NamedTuple):
    """One element of a document's `items`, handed out before the document has ended."""

    value: Any


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def open_input(path: str | Path) -> IO[bytes]:
    return open(0, "rb", closefd=False) if path == STANDARD_INPUT else open(path, "rb")


def read_text(path: str | Path, what: str) -> str:
    try:
        with open_input(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path}: the {what} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: the {what} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    return text


def documents(text: str, first_line: int = 0) -> list[Any]:
    """Every document that is not empty. Raises ValueError, naming the line."""
    with suppress(ValueError, RecursionError):
        json.loads(text)
        text = _as_yaml(text)
    return [document for document in Reader(str(text), first_line).read() if document is not None]


def _as_yaml(json_text: str) -> str:
    """JSON is YAML, but for tabs as indentation and for an escaped character that takes two UTF-16 units."""

    def joined(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape["pair"]}"')) if escape["pair"] else escape[0]

    return _JSON_ESCAPE.sub(joined, json_text.replace("\t", " "))


def dump(value: object) -> str:
    """YAML that Kubernetes tools read back the same: PyYAML alone leaves `y` and `1e3` unquoted."""

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.ScalarNode:
            return self.represent_scalar("tag:yaml.org,2002:str", text, None if _plain(text) is text else '"')

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump(value, Dumper=Dumper, sort_keys=False)


class Reader:
    """Builds values from parser events itself: PyYAML's constructor has no limits and other scalar rules than Go.

    `head` is the start of a source that streams. It is searched for the likely cause of a fault.
    """

    def __init__(self, source: str | Readable, first_line: int = 0, *, head: str = "") -> None:
        self._source = source
        self._text = source if isinstance(source, str) else head
        self._first_line = first_line + 1
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, how many values it holds, how deep they go
        self._values = self._aliased = self._deepest = self._most_values = 0

    def read(self, *, unpack: bool = False) -> Iterator[Any]:
        """With `unpack`, the elements of a top-level `items` come one by one, each as an Item, before the rest."""
        try:
            self._parser = _Parser(self._source)  # type: ignore[arg-type]
            while self._parser.check_event():
                if not isinstance(self._parser.get_event(), yaml.DocumentStartEvent):
                    continue
                self._anchors.clear()
                self._start_object()
                if unpack and self._parser.check_event(yaml.MappingStartEvent):
                    document = Map(self._line(self._parser.get_event()))
                    yield from self._entries(document, 1, unpack=True)
                    yield document
                elif unpack and self._parser.check_event(yaml.SequenceStartEvent):
                    yield from self._items(1)
                else:
                    yield self._value(0)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = mark.line + self._first_line if mark else self._first_line
            problem = f"{error.problem} {error.context or ''}".strip()
            hint = _likely_cause(self._text, mark.line) if mark else ""
            raise ValueError(f"line {line}: not valid YAML: {problem}{hint}") from None
        except yaml.YAMLError as error:
            hint = _CONTROL_CHARACTERS.get(getattr(error, "character", None), "")
            raise ValueError(f"not valid YAML: {str(error).splitlines()[0]}{hint}") from None

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _value(self, depth: int) -> Any:
        event = self._parser.get_event()
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._reach(event, depth)
        values_before, deepest_before, self._deepest = self._values, self._deepest, depth
        self._values += 1
        if self._values > self._most_values:
            raise ValueError(f"line {self._line(event)}: one object is larger than {MAX_OBJECT_VALUES:,} values")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Seq()
            while not self._parser.check_event(yaml.SequenceEndEvent):
                value.lines.append(self._line(self._parser.peek_event()))
                value.append(self._value(depth + 1))
            self._parser.get_event()
        else:
            value = Map(self._line(event))
            list(self._entries(value, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"line {self._line(event)}: nested more than {MAX_DEPTH} levels deep")
        self._deepest = max(self._deepest, depth)

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise ValueError(f"line {self._line(event)}: alias *{event.anchor} has no finished anchor before it")
        value, size, height = self._anchors[event.anchor]
        self._reach(event, depth + height)
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIAS_VALUES:
            raise ValueError(f"line {self._line(event)}: aliases expand to more than {MAX_ALIAS_VALUES:,} values")
        return value

    def _items(self, depth: int) -> Iterator[Item]:
        self._parser.get_event()
        while not self._parser.check_event(yaml.SequenceEndEvent):
            self._start_object()
            yield Item(self._value(depth))
        self._parser.get_event()

    def _start_object(self) -> None:
        """Each object of a long list earns its share of aliases, which YAML writers use for repeated parts."""
        self._aliased = max(self._aliased - _ALIAS_VALUES_EARNED, 0)
        self._most_values = self._values + MAX_OBJECT_VALUES

    def _entries(self, result: Map, depth: int, *, unpack: bool = False) -> Iterator[Item]:
        written = set()
        while not self._parser.check_event(yaml.MappingEndEvent):
            event = self._parser.peek_event()
            line, key = self._line(event), self._value(depth)
            key = event.value if isinstance(event, yaml.ScalarEvent) else key
            if not isinstance(key, str):
                raise ValueError(f"line {line}: a key must be plain text; is this a template that was not rendered?")
            if unpack and key == "items" and self._parser.check_event(yaml.SequenceStartEvent):
                yield from self._items(depth + 1)
                continue
            value = self._value(depth)
            if key == "<<":
                _merge(result, value, line)
                continue
            if key in written:
                result.repeated.append((key, line))
            written.add(key)
            result.put(key, value, line)
        self._parser.get_event()

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        text = event.value
        self._values += len(text) >> 6  # long text weighs more when an alias repeats it
        if event.style == "|":
            block = Block(text)
            block.line = self._line(event)
            return block
        if event.style or event.tag == "tag:yaml.org,2002:str":
            return text
        return _plain(text)


def _plain(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        if re.fullmatch("[-+]?0[0-7]+", digits):
            return int(digits, 8)
        has_prefix = not digits.lstrip("+-").isdigit()
        return int(digits, 0) if has_prefix else int(digits)
    return float(digits) if _FLOAT.fullmatch(digits) else text


def _merge(result: Map, sources: object, line: int) -> None:
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, Map):
            raise ValueError(f"line {line}: << needs a mapping")
        for key in source:
            if key not in result:
                result.put(key, source[key], source.lines[key])


def _likely_cause(text: str, line: int) -> str:
    """For faults that are hard to see. The parser often notices one only on the next line."""
    for sign, advice in _FIRST_LINES.items():
        if re.match(sign, text):
            return f"; {advice}"
    near = "\n".join(text.splitlines()[max(line - 1, 0) : line + 1])
    return next((f"; {advice}" for sign, advice in _PASTED.items() if re.search(sign, near, re.M)), "")
