"""Reads a directory or an archive: which files count, which are skipped, and what is missing from it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain

import msgspec

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED
from descheduler.decoding.documents import MAX_FILE_BYTES
from descheduler.decoding.layouts import Entry, FolderLayout, Layouts, Role, names_a_kind
from descheduler.decoding.members import Member, blaming
from descheduler.decoding.partial import name_namespaces
from descheduler.decoding.streams import text_of
from descheduler.errors import InputError
from descheduler.model.snapshot import Snapshot

_SUFFIXES = (".json", ".yaml", ".yml", ".json.gz", ".yaml.gz", ".yml.gz")
_LOG_SUFFIXES = ("logs.txt", ".log")
_BUDGET = "PodDisruptionBudget"
# Traces of Kubernetes objects, of a kubectl that failed, or of binary damage that could hide either.
_SIGNS = re.compile(
    rb"""\b(metadata|items)["']?\s{0,9}:|\bapiVersion["']?\s{0,9}:\s{0,9}["']?v1\b"""
    rb"""|\bkind["']?\s{0,9}:\s{0,9}["']?(List|Snapshot|(%s)(List)?)\b"""
    rb"|Error from server|Unable to connect to the server|connection to the server|^error: |\x00"
    % "|".join(wire.KINDS).encode(),
    re.M,
)
_LONGEST_SIGN = 100


class NoKind(ValueError):
    """A document is well-formed, but does not say what it is."""


class _Version(wire.Wire):
    string: str = ""


class _Text:
    """A file's text on its way to the parser. It notes whether the file may have held Kubernetes objects."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._has_signs = self._has_ended = False
        self._is_blank = True
        self.chunks = self._searched(chunks)

    def _searched(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        tail = b""
        for chunk in chunks:
            if not self._has_signs:
                self._has_signs, tail = bool(_SIGNS.search(tail + chunk)), chunk[-_LONGEST_SIGN:]
                self._is_blank = self._is_blank and not chunk.strip()
            yield chunk
        self._has_ended = True

    def is_unrelated(self) -> bool:
        """Searches what the parser left. A blank file is what a failed `kubectl get > file` leaves."""
        while not self._has_signs and next(self.chunks, None) is not None:
            pass
        return self._has_ended and not (self._has_signs or self._is_blank)


class _Tally:
    """A number of files, and the first of them."""

    def __init__(self) -> None:
        self.count, self._first = 0, ""

    def add(self, shown: str) -> None:
        self.count, self._first = self.count + 1, min(self._first or shown, shown)

    def __str__(self) -> str:
        return f"{self._first} and {self.count - 1} more" if self.count > 1 else self._first


class Folder:
    """`add` takes a file's text and the kind that it must hold, or "" for any, and puts its objects in `snapshot`."""

    def __init__(self, path: str, snapshot: Snapshot, add: Callable[[Iterator[bytes], str], None]) -> None:
        self._path, self._snapshot, self._add = path, snapshot, add
        self._left_out, self._unrelated, self._malformed = _Tally(), _Tally(), _Tally()
        self._layouts: set[FolderLayout] = set()
        self._listed: dict[str, set[str]] = {}  # by kind: the namespaces for which a bundle has a list
        self._failures: dict[str, str] = {}  # by kind: why a bundle's collector could not list it
        self._has_all_namespaces = self._found_any = False

    def read(self, members: Callable[[], Iterable[Member]]) -> None:
        """It goes through the files twice, since their names decide how each is read."""
        layouts, kinds_before = Layouts(member.name for member in members()), set(self._snapshot.kinds)
        for member in members():
            with blaming(member.shown):
                self._read_member(member, layouts.entry(member.name))
        if not (self._found_any or self._layouts - {FolderLayout.PLAIN}):
            raise InputError(f"snapshot {self._path}: the directory holds no .json or .yaml file")
        self._report_skipped()
        self._report_failures(kinds_before)
        if FolderLayout.BUNDLE in self._layouts:
            self._check_bundle()
        if FolderLayout.INSIGHTS in self._layouts:
            self._mark_partial(
                "an Insights archive holds only unhealthy pods and a few others, and no budgets but OpenShift's own"
            )

    def _read_member(self, member: Member, entry: Entry) -> None:
        self._layouts.add(entry.layout)
        if entry.role is Role.UNRELATED:
            self._unrelated.add(member.shown)
        elif entry.role is Role.UNKNOWN:
            self._read_unknown(member)
        elif member.read is None:
            raise ValueError("it is a link or a special file, so its content cannot be read")
        elif entry.role is Role.OBJECTS:
            self._read_objects(text_of(member.read()), entry)
        elif entry.role is Role.ERRORS:
            self._read_errors(_start_of(text_of(member.read())), entry.kind)
        else:
            with suppress(msgspec.MsgspecError):  # as for kubectl's output, the version is then unknown
                version = msgspec.json.decode(_start_of(text_of(member.read())), type=_Version).string
                self._snapshot.version = self._snapshot.version or version

    def _read_unknown(self, member: Member) -> None:
        if member.read is None or not member.name.lower().endswith(_SUFFIXES):
            if not member.name.endswith(_LOG_SUFFIXES):
                self._left_out.add(member.shown)
            return
        self._found_any = True
        text = _Text(text_of(member.read()))
        try:
            self._add(text.chunks, "")
        except MALFORMED as error:
            if names_a_kind(member.name) or not text.is_unrelated():
                raise
            (self._unrelated if isinstance(error, NoKind) else self._malformed).add(member.shown)

    def _read_objects(self, text: Iterator[bytes], entry: Entry) -> None:
        head = _start_of(text)
        if entry.layout is FolderLayout.BUNDLE:
            if not (head.strip() or entry.namespace or entry.kind in ("Node", "Pod", _BUDGET)):
                self._failures.setdefault(entry.kind, "its file is empty")  # as when the collector lacked the right
                return
            if head.strip() == b"null":  # Go writes an empty list so
                head = b"[]"
            self._listed.setdefault(entry.kind, set()).add(entry.namespace)
            # Namespaces that were chosen by name are saved as a bare list, or as one object.
            self._has_all_namespaces |= entry.kind == "Namespace" and b'"NamespaceList"' in head
        self._add(chain([head], text), entry.kind)

    def _read_errors(self, text: bytes, kind: str) -> None:
        errors: object = "its list of errors cannot be read"
        with suppress(*MALFORMED):
            errors = msgspec.json.decode(text.strip() or b"null")
        if not errors:
            return
        if isinstance(errors, dict):
            if kind == _BUDGET:
                self._snapshot.doubted_namespaces.update(errors)
            errors = [f"{namespace}: {error}" for namespace, error in errors.items()]
        self._failures[kind] = str(errors[0] if isinstance(errors, list) else errors)[:200]

    def _report_skipped(self) -> None:
        warn = self._snapshot.warnings.append
        if self._left_out.count:
            warn(f"only .json and .yaml files are read from a directory, which leaves out {self._left_out}")
        if self._unrelated.count:
            warn(f"skipped {self._unrelated.count} unrelated file(s): {self._unrelated}")
        if self._malformed.count:
            warn(
                f"skipped {self._malformed.count} file(s) that cannot be parsed and show no trace of "
                f"Kubernetes objects: {self._malformed}"
            )

    def _report_failures(self, kinds_before: set[str]) -> None:
        for kind, why in sorted(self._failures.items()):
            self._snapshot.warnings.append(f"the collector of {self._path} could not list all {kind} objects ({why})")
            if kind not in ("Node", "Pod", _BUDGET, *kinds_before):
                self._snapshot.kinds.discard(kind)

    def _check_bundle(self) -> None:
        """A bundle has a list for each namespace that it covers, even an empty one."""
        snapshot, with_pods = self._snapshot, self._listed.get("Pod", set())
        expected = {*snapshot.namespaces, *(() if self._has_all_namespaces else ("kube-system", "kube-public"))}
        if "" not in with_pods and (missing := expected - with_pods):
            self._mark_partial(f"the support bundle has no list of pods for {name_namespaces(missing)}")
        elif "Pod" in self._failures:
            self._mark_partial("the support bundle's collector could not list all pods")
        with_budgets = self._listed.get(_BUDGET, set())
        if (with_budgets or _BUDGET in self._failures) and "" not in with_budgets:
            snapshot.doubted_namespaces |= with_pods - with_budgets - {""}
            if doubted := snapshot.doubted_namespaces:
                snapshot.warnings.append(
                    f"the budgets of {name_namespaces(doubted)} are unknown, so nothing is evicted there"
                )

    def _mark_partial(self, why: str) -> None:
        self._snapshot.partial = why
        self._snapshot.warnings.append(f"{self._path} is partial: {why}; nodes look emptier than they are")


def _start_of(text: Iterator[bytes]) -> bytes:
    """All of a small file. The rest of a larger one stays in `text`."""
    start = b""
    while len(start) < MAX_FILE_BYTES and (chunk := next(text, None)) is not None:
        start += chunk
    return start
