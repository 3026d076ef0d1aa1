"""Where a support bundle and an OpenShift Insights archive keep the objects that planning reads."""

import re
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from descheduler.decoding import wire


class FolderLayout(Enum):
    PLAIN = "a directory"
    BUNDLE = "a support bundle"
    INSIGHTS = "an Insights archive"


class Role(Enum):
    """What a file is, going by its path."""

    UNKNOWN = "only its content can tell"
    UNRELATED = "not read"
    OBJECTS = "objects of one kind, which they need not name"
    ERRORS = "why the collector could not list a kind"
    VERSION = "the server's version"


class Entry(NamedTuple):
    layout: FolderLayout
    role: Role
    kind: str = ""
    namespace: str = ""  # of a bundle's list


_MARKERS = {
    FolderLayout.BUNDLE: re.compile(r"(?<![^/])cluster-resources/(nodes|namespaces|pods/[^/]+)\.json\Z"),
    FolderLayout.INSIGHTS: re.compile(
        r"(?<![^/])(insights-operator/gathers\.json|config/id|config/(node|pod/[^/]+)/[^/]+\.json)\Z"
    ),
}
_BUNDLE_FILE = re.compile(
    r"cluster-resources/(?P<resource>[^/]+?)(?:(?P<errors>-errors|-info)|/(?P<namespace>[^/]+))?\.json(\.gz)?"
)
_INSIGHTS_FILES = {
    "Node": re.compile(r"config/node/[^/]+\.json"),
    "Pod": re.compile(r"config/pod/[^/]+/[^/]+\.json|conditional/namespaces/[^/]+/pods/([^/]+)/\1\.json"),
    "PodDisruptionBudget": re.compile(r"config/pdbs/([^/]+/)?[^/]+\.json"),
    "PersistentVolume": re.compile(r"config/persistentvolumes/[^/]+\.json"),
    "StorageClass": re.compile(r"config/storage/storageclasses/[^/]+\.json"),
}
_SHORT_NAMES = {
    "budget": "PodDisruptionBudget",
    "pdb": "PodDisruptionBudget",
    "pv": "PersistentVolume",
    "pvc": "PersistentVolumeClaim",
    "ns": "Namespace",
    "rs": "ReplicaSet",
    "sts": "StatefulSet",
    "svc": "Service",
}
_KINDS_BY_NAME = {
    form: kind
    for name, kind in ({kind.lower(): kind for kind in wire.KINDS} | _SHORT_NAMES).items()
    for form in (name, f"{name}s", f"{name}es", f"{name.removesuffix('y')}ies")
}


def names_a_kind(name: str) -> bool:
    """Whether a file, or the folder that it lies in, is called after a kind that planning reads."""
    *folders, file = name.lower().split("/")
    words = [*re.findall("[a-z]+", file), file.partition(".")[0], *folders[-1:]]
    return any(word.replace("-", "") in _KINDS_BY_NAME for word in words)


class Layouts:
    """Finds the bundles and archives among the names of some files, at any depth."""

    def __init__(self, names: Iterable[str]) -> None:
        self._roots: dict[str, FolderLayout] = {}
        for name in names:
            for layout, marker in _MARKERS.items():
                if found := marker.search(name):
                    self._roots.setdefault(name[: found.start()], layout)

    def entry(self, name: str) -> Entry:
        # The outermost counts: a bundle may hold copies of any file on a host.
        for end in (0, *(slash.end() for slash in re.finditer("/", name))):
            if layout := self._roots.get(name[:end]):
                return _entry(layout, name[end:])
        return Entry(FolderLayout.PLAIN, Role.UNKNOWN)


def _entry(layout: FolderLayout, name: str) -> Entry:
    if "/" not in name and name != "analysis.json":  # where people put what the collector did not save
        return Entry(layout, Role.UNKNOWN)
    if layout is FolderLayout.INSIGHTS:
        kind = next((kind for kind, pattern in _INSIGHTS_FILES.items() if pattern.fullmatch(name)), "")
        return Entry(layout, Role.OBJECTS if kind else Role.UNRELATED, kind)
    if name == "cluster-info/cluster_version.json":
        return Entry(layout, Role.VERSION)
    found = _BUNDLE_FILE.fullmatch(name)
    if found and (kind := _KINDS_BY_NAME.get(found["resource"].replace("-", ""), "")):
        return Entry(layout, Role.ERRORS if found["errors"] else Role.OBJECTS, kind, found["namespace"] or "")
    return Entry(layout, Role.UNRELATED)
