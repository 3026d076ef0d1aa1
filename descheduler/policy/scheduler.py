"""Reads a KubeSchedulerConfiguration into the profiles that the simulation follows."""

from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from descheduler.decoding import wire
from descheduler.decoding.documents import read_text
from descheduler.decoding.pods import PodBuilder, spread_of
from descheduler.errors import InputError
from descheduler.planning.config.arguments import Arguments, Count, Problems
from descheduler.policy.binding import Findings, Place
from descheduler.policy.scheduler_wrappers import KIND, find_configurations
from descheduler.simulation.scheduler.filters import FILTERS
from descheduler.simulation.scheduler.profile import DEFAULT_SCHEDULER, DEFAULT_WEIGHTS, SchedulerProfile, Schedulers

T = TypeVar("T")
_Weight = Annotated[int, Meta(ge=0, le=10_000)]
_Percentage = Annotated[int, Meta(ge=0, le=100)]
# In-tree plugins that neither filter nor score the pods that are judged here.
_PREEMPTION = "DefaultPreemption"
_INERT = ("PrioritySort", "DefaultBinder", "DefaultPreemption", "SchedulingGates", "GangScheduling")


class _Weighted(Arguments, frozen=True, kw_only=True):
    name: str
    weight: _Weight = 0


class _Set(Arguments, frozen=True, kw_only=True):
    enabled: tuple[_Weighted, ...] = ()
    disabled: tuple[_Weighted, ...] = ()

    def applied_to(self, plugins: dict[str, int]) -> dict[str, int]:
        off = {plugin.name for plugin in self.disabled}
        kept = {name: weight for name, weight in plugins.items() if off.isdisjoint((name, "*"))}
        return kept | {plugin.name: plugin.weight or 1 for plugin in self.enabled}


class _Plugins(Arguments, frozen=True, kw_only=True):
    multi_point: _Set = _Set()
    filter: _Set = _Set()
    post_filter: _Set = _Set()
    score: _Set = _Set()


class _Point(Arguments, frozen=True, kw_only=True):
    utilization: _Percentage = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class _Ratio(Arguments, frozen=True, kw_only=True):
    shape: tuple[_Point, ...] = ()


class _Scoring(Arguments, frozen=True, kw_only=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[_Weighted, ...] = ()
    requested_to_capacity_ratio: _Ratio = _Ratio()

    def problems(self) -> Problems:
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio.shape:
            yield "type", "needs requestedToCapacityRatio.shape"


class _Fit(Arguments, frozen=True, kw_only=True):
    scoring_strategy: _Scoring = _Scoring()
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()


class _Balanced(Arguments, frozen=True, kw_only=True):
    resources: tuple[_Weighted, ...] = ()


class _Spread(Arguments, frozen=True, kw_only=True):
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[wire.Spread, ...] = ()


class _PodAffinity(Arguments, frozen=True, kw_only=True):
    hard_pod_affinity_weight: _Percentage = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _NodeAffinity(Arguments, frozen=True, kw_only=True):
    added_affinity: wire.NodeAffinity | None = None


class _Config(Arguments, frozen=True, kw_only=True):
    name: str
    args: Any = None


class _Profile(Arguments, frozen=True, kw_only=True):
    scheduler_name: str = DEFAULT_SCHEDULER
    percentage_of_nodes_to_score: _Percentage | None = None
    plugins: _Plugins = _Plugins()
    plugin_config: tuple[_Config, ...] = ()


class _Configuration(Arguments, frozen=True, kw_only=True):
    percentage_of_nodes_to_score: Count = 0
    profiles: tuple[_Profile, ...] = ()
    extenders: list[Any] | None = None


def read_schedulers(path: str | None) -> Schedulers:
    return parse_schedulers(read_text(path, "scheduler configuration"), path) if path else Schedulers()


def parse_schedulers(text: str, source: str = "the scheduler configuration") -> Schedulers:
    try:
        found = list(find_configurations(text))
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    if len(found) != 1:
        raise InputError(f"{source} must hold one {KIND}, and holds {len(found)}")
    findings, raw = Findings(source), found[0]
    configuration = findings.bind(_Configuration, raw, Place("", raw.line), unknown="ignore") or _Configuration()
    if configuration.extenders:
        findings.warn(Place().at(raw, "extenders"), "are not simulated, so the forecast may be wrong")
    profiles = {}
    for index, profile in enumerate(configuration.profiles or (_Profile(),)):
        place = Place().at(raw, "profiles").at(raw.get("profiles") or None, index)
        if profile.scheduler_name in profiles:
            findings.error(place, f"the schedulerName {profile.scheduler_name} is given twice")
        profiles[profile.scheduler_name] = _profile(
            profile, configuration.percentage_of_nodes_to_score, place, findings
        )
    findings.check()
    return Schedulers(profiles, [f"{source}: {warning}" for warning in findings.warnings])


def _profile(raw: _Profile, percentage: int, place: Place, findings: Findings) -> SchedulerProfile:
    def args(name: str, struct: type[T]) -> T:
        given = next((config.args for config in raw.plugin_config if config.name == name), None)
        return findings.bind(struct, given, Place(f"{place.path}({name})", place.line), unknown="ignore") or struct()

    everywhere = raw.plugins.multi_point.applied_to(dict.fromkeys(FILTERS, 1) | DEFAULT_WEIGHTS)
    filters, scores = raw.plugins.filter.applied_to(everywhere), raw.plugins.score.applied_to(everywhere)
    post_filters = raw.plugins.post_filter.applied_to(raw.plugins.multi_point.applied_to({_PREEMPTION: 1}))
    for name in sorted((filters | scores).keys() - {*FILTERS, *DEFAULT_WEIGHTS, *_INERT}):
        findings.warn(place, f"the plugin {name} is not simulated, so the forecast may be wrong")
    fit = args("NodeResourcesFit", _Fit)
    balanced = args("NodeResourcesBalancedAllocation", _Balanced)
    spread = args("PodTopologySpread", _Spread)
    affinity = args("InterPodAffinity", _PodAffinity)
    added = args("NodeAffinity", _NodeAffinity).added_affinity
    scoring, default = fit.scoring_strategy, SchedulerProfile()
    listed = spread.defaulting_type == "List" or spread.default_constraints
    return SchedulerProfile(
        disabled_filters=frozenset(FILTERS.keys() - filters),
        weights={name: weight for name, weight in scores.items() if name in DEFAULT_WEIGHTS},
        scoring=scoring.type,
        resources=tuple((each.name, each.weight or 1) for each in scoring.resources) or default.resources,
        ratio_shape=tuple(sorted((p.utilization, 10 * p.score) for p in scoring.requested_to_capacity_ratio.shape)),
        balanced=tuple(each.name for each in balanced.resources) or default.balanced,
        ignored_resources=frozenset(fit.ignored_resources + fit.ignored_resource_groups),
        default_spread=tuple(spread_of(each, {}) for each in spread.default_constraints) if listed else None,
        added=PodBuilder().rules(wire.PodSpec(affinity=wire.Affinity(added))) if added else None,
        hard_affinity_weight=affinity.hard_pod_affinity_weight,
        ignore_others_preferences=affinity.ignore_preferred_terms_of_existing_pods,
        percentage=percentage if raw.percentage_of_nodes_to_score is None else raw.percentage_of_nodes_to_score,
        preempts=_PREEMPTION in post_filters,
    )
