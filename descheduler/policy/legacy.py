"""Rewrites a `descheduler/v1alpha1` policy as v1alpha2. Keys keep their lines, so messages point at the source."""

from collections.abc import Mapping
from typing import Any

from descheduler.decoding.documents import Map
from descheduler.planning.strategy import Strategy
from descheduler.policy.binding import Findings, Place, keys_of
from descheduler.spelling import suggestion

_SWITCHES = (
    "evictLocalStoragePods",
    "evictSystemCriticalPods",
    "evictDaemonSetPods",
    "evictFailedBarePods",
    "ignorePvcPods",
)
# The block under `params` that holds a strategy's own arguments.
_BLOCKS = {
    "LowNodeUtilization": "nodeResourceUtilizationThresholds",
    "HighNodeUtilization": "nodeResourceUtilizationThresholds",
    "RemovePodsHavingTooManyRestarts": "podsHavingTooManyRestarts",
    "PodLifeTime": "podLifeTime",
    "RemoveFailedPods": "failedPods",
    "RemoveDuplicates": "removeDuplicates",
}
_EVICTOR_PARAMS = {"thresholdPriority": "value", "thresholdPriorityClassName": "name"}


def convert(policy: Map, place: Place, findings: Findings, plugins: Mapping[str, type[Strategy]]) -> Map:
    """Each enabled strategy becomes a profile of its own, as in the Go descheduler."""
    converted = Map(policy.line)
    converted.repeated = policy.repeated
    for key in policy:
        if key not in ("strategies", "apiVersion", *_SWITCHES):
            converted.put(key, policy[key], policy.lines[key])
    place = place.at(policy, "strategies")
    strategies, profiles = _mapping(policy.get("strategies"), place, findings), []
    for name, value in strategies.items():
        here = place.at(strategies, name)
        if name not in plugins:
            findings.error(here, f"unknown strategy; {suggestion(name, plugins)}")
            continue
        entry, known = _mapping(value, here, findings), keys_of(plugins[name])
        for key in entry.keys() - {"enabled", "weight", "params"}:
            _stray(findings, here.at(entry, key), key, name, known, ("enabled", "weight", "params"))
        if "enabled" not in entry:
            findings.warn(here, "does not run; add enabled: true")
        if entry.get("enabled") is None or not findings.bind(bool, entry["enabled"], here.at(entry, "enabled")):
            continue
        evictor = Map(here.line)
        for key in (key for key in _SWITCHES if key in policy):
            evictor.put(key, policy[key], policy.lines[key])
        params = _mapping(entry.get("params"), here.at(entry, "params"), findings)
        args = _arguments(name, known, params, evictor, here.at(entry, "params"), findings)
        config = [_of(here.line, name="DefaultEvictor", args=evictor), _of(here.line, name=name, args=args)]
        points = _of(here.line, **{plugins[name].point: _of(here.line, enabled=[name])})
        profiles.append(_of(here.line, name=f"strategy-{name}-profile", pluginConfig=config, plugins=points))
    converted.put("profiles", profiles, place.line)
    return converted


def _arguments(name: str, known: list[str], params: Map, evictor: Map, place: Place, findings: Findings) -> Map:
    args, block = Map(place.line), _BLOCKS.get(name)
    direct = [key for key in known if block is None or key in ("namespaces", "labelSelector")]
    for key, value in params.items():
        line, here = params.lines[key], place.at(params, key)
        if value is None:
            continue
        if key in _EVICTOR_PARAMS:
            evictor.setdefault("priorityThreshold", Map(line)).put(_EVICTOR_PARAMS[key], value, line)
        elif key == "nodeFit":
            evictor.put(key, value, line)
        elif key == "namespaces" and "evictableNamespaces" in known:
            args.put("evictableNamespaces", value, line)
        elif key == "includeSoftConstraints" and "constraints" in known:
            soft = findings.bind(bool, value, here)
            args.put("constraints", ["DoNotSchedule", "ScheduleAnyway"] if soft else ["DoNotSchedule"], line)
        elif key == block:
            _lift(_mapping(value, here, findings), known, args, here, findings)
        elif key in direct:
            args.put(key, value, line)
        else:
            _stray(findings, here, key, name, known, (*direct, *_EVICTOR_PARAMS, "nodeFit", *filter(None, [block])))
    return args


def _lift(block: Map, known: list[str], args: Map, place: Place, findings: Findings) -> None:
    """Moves the keys of a strategy's own block into `args`. podStatusPhases joins `states`."""
    for key, value in block.items():
        target = "states" if key == "podStatusPhases" and "states" in known else key
        if target not in known:
            findings.unknown(place.at(block, key), key, known, fatal=False)
        elif isinstance(value, list) and isinstance(args.get(target), list):
            args.put(target, [*args[target], *value], block.lines[key])
        elif value is not None:
            args.put(target, value, block.lines[key])


def _stray(findings: Findings, place: Place, key: str, name: str, known: list[str], valid: tuple[str, ...]) -> None:
    argument = next((each for each in (*known, "nodeFit") if each.lower() == key.lower()), None)
    inner = name in _BLOCKS and argument not in ("namespaces", "labelSelector", "nodeFit")
    home = f"params.{_BLOCKS[name]}" if inner else "params"
    advice = f"{argument} belongs under {home}" if argument else suggestion(key, valid)
    findings.warn(place, f"this key is ignored here; {advice}")


def _mapping(value: object, place: Place, findings: Findings) -> Map:
    if isinstance(value, Map):
        findings.repeats(value, place)
        return value
    if value is not None:
        findings.error(place, "expected keys and values")
    return Map(place.line)


def _of(line: int, **entries: Any) -> Map:
    made = Map(line)
    for key, value in entries.items():
        made.put(key, value, line)
    return made
