"""The changes to a policy's settings that a refusal can suggest, and that can be tried."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Self

from msgspec.structs import replace

from descheduler.planning.config.settings import Settings, Share

_Change = Callable[[Settings], Settings]


def _top(**values: object) -> _Change:
    return lambda settings: replace(settings, **values)


def _placement(**values: object) -> _Change:
    return lambda settings: replace(settings, placement=replace(settings.placement, **values))


def _pacing(**values: object) -> _Change:
    return lambda settings: replace(settings, pacing=replace(settings.pacing, **values))


class SettingChange(StrEnum):
    """As a `str` it is the text that reports show.

    Compare with `is`: a plugin's remedy is free text, and has no meaning here even if the words are the same.
    """

    applied_to: _Change

    def __new__(cls, text: str, change: _Change = lambda settings: settings) -> Self:
        remedy = str.__new__(cls, text)
        remedy._value_, remedy.applied_to = text, change
        return remedy


class Remedy(SettingChange):
    """One setting, and its new value."""

    DIRECT = "placement.direct: true", _placement(direct=True)
    STEER = "placement.steer: true", _placement(steer=True)
    DISABLE_CHECK = "placement.check: Disabled", _placement(check="Disabled")
    ALLOW_PENDING = "placement.allowPending: true", _placement(allow_pending=True)
    ALLOW_UNKNOWN = "placement.allowUnknown: true", _placement(allow_unknown=True)
    ALLOW_DOWNTIME = "pacing.allowDowntime: true", _pacing(allow_downtime=True)
    ALLOW_LOST_WORK = "pacing.allowLostWork: true", _pacing(allow_lost_work=True)
    ONE_WORKLOAD_DOWN = "pacing.maxWorkloadsDown: 1", _pacing(max_workloads_down=Share("1"))
    UNAVAILABLE_50 = "pacing.maxUnavailablePerWorkload: 50%", _pacing(max_unavailable_per_workload=Share("50%"))
    UNAVAILABLE_75 = "pacing.maxUnavailablePerWorkload: 75%", _pacing(max_unavailable_per_workload=Share("75%"))
    UNAVAILABLE_100 = "pacing.maxUnavailablePerWorkload: 100%", _pacing(max_unavailable_per_workload=Share("100%"))


class Limit(SettingChange):
    """Names a limit, and leaves its new value to the operator. A trial lifts it, if it is one that trials heed."""

    TOTAL = "maxNoOfPodsToEvictTotal", _top(max_no_of_pods_to_evict_total=None)
    PER_NODE = "maxNoOfPodsToEvictPerNode", _top(max_no_of_pods_to_evict_per_node=None)
    PER_NAMESPACE = "maxNoOfPodsToEvictPerNamespace", _top(max_no_of_pods_to_evict_per_namespace=None)
    UNAVAILABLE = "pacing.maxUnavailablePerWorkload", Remedy.UNAVAILABLE_100.applied_to
    NOT_READY_NODES = "pacing.maxNotReadyNodes", _pacing(max_not_ready_nodes=Share("100%"))
    IN_FLIGHT = "pacing.maxInFlight"
    WORKLOADS_DOWN = "pacing.maxWorkloadsDown"
    WINDOWS = "pacing.windows"


def with_remedies(settings: Settings, remedies: Iterable[str]) -> Settings:
    """Those that are no setting change nothing here."""
    for remedy in remedies:
        if isinstance(remedy, SettingChange):
            settings = remedy.applied_to(settings)
    return settings
