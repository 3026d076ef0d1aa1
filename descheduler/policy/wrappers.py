"""Finds the policy inside what people keep in git: a ConfigMap, Helm values, a HelmRelease or an Application."""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import PurePosixPath
from typing import NamedTuple

from descheduler.decoding.documents import Block, Map, documents
from descheduler.policy.binding import Place
from descheduler.spelling import closest

_POLICY_TEXT = re.compile(r"""[dD]eschedulerPolicy|descheduler/v1alpha|^["']?(profiles|strategies)["']?\s*:""", re.M)
_MOST_NESTING = 3  # documents inside strings inside documents
_HELM_VALUES = ("values", "valuesContent", "valuesObject")  # in a HelmRelease, a HelmChart or an Application
# Keys that mark a file as this chart's values. Those that any chart has, such as `resources`, need a second one.
_OWN_VALUES = {"deschedulerPolicy", "deschedulerPolicyAPIVersion", "deschedulingInterval", "cmdOptions"}
_DECISIVE_VALUES = ("cmdOptions", "deschedulingInterval", "dryRun", "kind", "schedule", "schedulerConfig", "suspend")
_COMMON_VALUES = {
    *("affinity", "commonLabels", "cronJobApiVersion", "dryRun", "fullnameOverride", "image", "leaderElection"),
    *("nameOverride", "podAnnotations", "podLabels", "priorityClassName", "rbac", "replicas", "resources", "schedule"),
    *("schedulerConfig", "securityContext", "service", "serviceAccount", "serviceMonitor", "suspend", "tolerations"),
}


class Located(NamedTuple):
    """A policy, and where it was found."""

    policy: Map
    place: Place
    version: object  # its apiVersion, from wherever the wrapper keeps that


def find_policies(text: str, place: Place, nesting: int = 0) -> Iterator[Located]:
    first_line = text.line if isinstance(text, Block) else max(place.line - 1, 0)
    for document in documents(text, first_line):
        yield from _in_document(document, place, nesting)


def chart_default() -> Located:
    """default.yaml is a link to the chart's own file, which a wheel holds as a copy."""
    (located,) = find_policies(files("descheduler.policy").joinpath("default.yaml").read_text("utf-8"), Place())
    return located


def why_chart_default(text: str) -> str:
    """For text with no policy in it that installs the chart: why the chart's default applies. Otherwise empty.

    Raises ValueError where the policy is merely somewhere else, or misspelt: the default would be a wrong answer.
    """
    found = [document for document in documents(text) if isinstance(document, Map)]
    installing = [document for document in found if _installs_chart(document)]
    by_path = [(document, source) for document in found for source in _sources_by_path(document)]
    why = "these Helm values set no deschedulerPolicy, so the chart's default policy applies"
    for document in installing or [document for document, _ in by_path]:
        _check_no_policy_is_meant(document)
    if installing or not by_path:
        return why if installing else ""
    for _, source in by_path:
        where = f"line {source.lines['path']}: the directory {source['path'][:200]}"
        if not _is_the_chart(source):
            raise ValueError(f"{where} may hold the policy; give its values.yaml, or the file with the policy")
    return f"{why}, unless the values.yaml in {by_path[0][1]['path'][:200]} sets one"


def overrides(text: str) -> Iterator[str]:
    """For text that has a policy: what else in it may change that policy before the chart renders it."""
    for mapping in _mappings(list(documents(text))):
        for key, value in mapping.items():
            where = f"line {mapping.lines[key]}: {key[:80]}"
            if key in ("parameters", "fileParameters") and "deschedulerPolicy" in str(value):
                yield f"{where} sets keys of the policy, which are not read here; give the output of helm template"
            elif key in ("valuesFrom", "valueFiles") and value:
                yield f"{where} may add keys to the policy, which are not read here"


def other_values(text: str) -> dict[str, object]:
    """The Helm values beside the policy that change what is evicted, and Argo CD's parameters."""
    found: dict[str, object] = {}
    for mapping in _mappings(list(documents(text))):
        keys = ("parameters", "fileParameters", "valuesFrom", "valueFiles")
        found |= {key: mapping[key] for key in keys if mapping.get(key)}
        if "deschedulerPolicy" in mapping:
            found |= {key: mapping[key] for key in _DECISIVE_VALUES if mapping.get(key)}
        if isinstance(webhook := mapping.get("webhook"), Map) and webhook.get("guard") is not None:
            found["webhook.guard"] = webhook["guard"]
        for key in _HELM_VALUES:
            if isinstance(inner := mapping.get(key), str) and len(inner) < len(text) and _POLICY_TEXT.search(inner):
                found |= other_values(inner)
    return found


def _sources_by_path(document: Map) -> Iterator[Map]:
    """The sources of an Application that take the descheduler from a directory in git."""
    spec = document.get("spec")
    if document.get("kind") != "Application" or not isinstance(spec, Map):
        return
    sources = spec.get("sources") or [spec.get("source")]  # Argo CD ignores `source` beside `sources`
    for source in sources if isinstance(sources, list) else ():
        if isinstance(source, Map) and isinstance(path := source.get("path"), str):
            repository = PurePosixPath(str(source.get("repoURL"))).name
            if "descheduler" in path or ("descheduler" in repository and PurePosixPath(path).name in ("", "chart")):
                yield source


def _is_the_chart(source: Map) -> bool:
    """A directory of that name may as well hold manifests, or a chart that wraps this one and sets the policy."""
    if any(source.get(key) for key in ("kustomize", "directory", "plugin")):
        return False
    helm = source.get("helm")
    has_values = isinstance(helm, Map) and any(helm.get(key) for key in (*_HELM_VALUES, "parameters"))
    return has_values or PurePosixPath(source["path"]).parts[-2:] == ("charts", "descheduler")


def _installs_chart(document: Map) -> bool:
    if document.get("kind") in ("HelmRelease", "HelmChart", "Application") and "spec" in document:
        charts = (str(each.get("chart", "")) for each in _mappings(document["spec"]) if "chart" in each)
        names = (str(each["chartRef"]) for each in _mappings(document["spec"]) if "chartRef" in each)
        return any("descheduler" in name for name in (*charts, *names))
    if "apiVersion" in document or "metadata" in document:
        return False
    if isinstance(document.get("descheduler"), Map):  # as a subchart
        return True
    names_the_form = document.get("kind") in ("CronJob", "Deployment")
    is_scheduled = isinstance(document.get("schedule"), str)
    return names_the_form or is_scheduled or bool(_OWN_VALUES & {*document}) or len(_COMMON_VALUES & {*document}) > 1


def _check_no_policy_is_meant(document: object) -> None:
    for mapping in _mappings(document):
        for key, value in mapping.items():
            where = f"line {mapping.lines[key]}: {key[:80]}"
            if key == "deschedulerPolicy" and value is None:
                raise ValueError(f"{where} is null, so the chart makes no policy; give your own ConfigMap")
            if key == "deschedulerPolicy" and value != {}:
                raise ValueError(f"{where} must hold keys and values")
            is_known = key in (*_OWN_VALUES, "descheduler")
            if not is_known and closest(key, (*_OWN_VALUES, *_COMMON_VALUES)) == "deschedulerPolicy":
                raise ValueError(f"{where} is not read by the chart; did you mean deschedulerPolicy?")
            if key in ("profiles", "strategies"):
                raise ValueError(f"{where} belongs under deschedulerPolicy")
            sets_policy = key in ("parameters", "fileParameters") and "deschedulerPolicy" in str(value)
            if sets_policy or (key in ("valuesFrom", "valueFiles") and value):
                raise ValueError(f"{where} may hold the policy; give the file with those values")
            if key in _HELM_VALUES and isinstance(value, str):
                _check_no_policy_is_meant(documents(value, value.line if isinstance(value, Block) else 0))


def _mappings(value: object) -> Iterator[Map]:
    """Every mapping in it, however deep."""
    if isinstance(value, Map):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _mappings(item)


def _in_document(document: object, place: Place, nesting: int) -> Iterator[Located]:
    if not isinstance(document, Map):
        return
    kind, version = document.get("kind"), document.get("apiVersion")
    is_named = closest(str(kind), ["DeschedulerPolicy"]) or str(version).startswith("descheduler")
    is_bare_body = kind is None and ("profiles" in document or "strategies" in document)
    if is_named or is_bare_body:
        yield Located(document, Place(place.path, document.line), version)
    elif kind == "List" and isinstance(items := document.get("items"), list):
        for index, item in enumerate(items):
            yield from _in_document(item, place.at(document, "items").at(items, index), nesting)
    else:
        yield from _inside(document, Place(place.path, document.line), nesting, holds_text=kind == "ConfigMap")


def _inside(value: object, place: Place, nesting: int, *, holds_text: bool) -> Iterator[Located]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _inside(item, place.at(value, index), nesting, holds_text=holds_text)
    elif isinstance(value, Map):
        for key, item in value.items():
            inner = place.at(value, key)
            if key == "deschedulerPolicy" and isinstance(item, Map):
                if item:
                    yield Located(item, inner, item.get("apiVersion", value.get("deschedulerPolicyAPIVersion")))
            elif key != "annotations":  # kubectl keeps a second copy of the object there
                yield from _inside(item, inner, nesting, holds_text=holds_text or key in _HELM_VALUES)
    elif isinstance(value, str) and holds_text and nesting < _MOST_NESTING and _POLICY_TEXT.search(value):
        yield from find_policies(value, place, nesting + 1)
