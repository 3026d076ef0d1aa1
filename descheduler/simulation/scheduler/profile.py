"""How kube-scheduler is configured, and which of its profiles schedules a pod."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from descheduler.model.node import HOSTNAME, ZONE
from descheduler.model.pod import NodeRules, Spread

DEFAULT_SCHEDULER = "default-scheduler"
GKE_PACKING_SCHEDULER = "gke.io/optimize-utilization-scheduler"
DEFAULT_WEIGHTS = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "NodeResourcesFit": 1,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
}
SYSTEM_SPREAD = (Spread(HOSTNAME, 3, False, None), Spread(ZONE, 5, False, None))
_ALWAYS_SCORED = 100


class SchedulerProfile(Struct, frozen=True):
    disabled_filters: frozenset[str] = frozenset()
    weights: Mapping[str, int] = field(default_factory=DEFAULT_WEIGHTS.copy)
    scoring: str = "LeastAllocated"
    resources: tuple[tuple[str, int], ...] = (("cpu", 1), ("memory", 1))
    ratio_shape: tuple[tuple[int, int], ...] = ()  # utilization and score, both 0 to 100
    balanced: tuple[str, ...] = ("cpu", "memory")
    ignored_resources: frozenset[str] = frozenset()  # names, and the groups before their slash
    default_spread: tuple[Spread, ...] | None = None  # None: SYSTEM_SPREAD
    added: NodeRules | None = None
    hard_affinity_weight: int = 1
    ignore_others_preferences: bool = False
    percentage: int = 0  # 0: adaptive
    preempts: bool = True  # as DefaultPreemption does

    @property
    def most_points(self) -> int:
        return 100 * sum(self.weights.values())

    def sample_size(self, nodes: int) -> int:
        """The search for feasible nodes stops at this many."""
        return max(_ALWAYS_SCORED, nodes * (self.percentage or max(5, 50 - nodes // 125)) // 100)


class Schedulers:
    """`stated` is false when the operator has said nothing about scoring."""

    def __init__(self, profiles: Mapping[str, SchedulerProfile] | None = None, warnings: Sequence[str] = ()) -> None:
        self.stated, self.warnings = profiles is not None, warnings
        default = (profiles or {}).get(DEFAULT_SCHEDULER, SchedulerProfile())
        packing = replace(default, scoring="MostAllocated")
        self.profiles = {DEFAULT_SCHEDULER: default, GKE_PACKING_SCHEDULER: packing, **(profiles or {})}
        self._unknown = replace(default, disabled_filters=frozenset(), added=None, preempts=False)

    def __getitem__(self, name: str) -> SchedulerProfile:
        return self.profiles.get(name, self._unknown)
