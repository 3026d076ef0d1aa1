"""What the executor is asked to do, and under which settings."""

from dataclasses import dataclass, field

from descheduler.model.pace import Deadline
from descheduler.model.pod import Pod
from descheduler.planning.counts import CycleCounts
from descheduler.planning.plan import PlannedMove, Skip
from descheduler.planning.policy import Policy
from descheduler.planning.request_rules import Rules
from descheduler.simulation.scheduler.profile import Schedulers


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    policy: Policy
    schedulers: Schedulers
    stays_awake: bool = False  # the process outlives its cycles, and follows what they leave under way
    dry_run: bool = False  # the cache is kept, and nothing is written
    replan: bool = True  # False once someone has confirmed this very plan
    background: bool = False  # the feature gate EvictionsInBackground
    namespace: str = ""  # the only one in which the process may touch a pod, if there is such
    clean_up: bool = False  # undo every surge that can be undone, and remove taints that have not expired
    only_nodes: frozenset[str] = frozenset()  # on which the process clears up, if not on all
    deadline: Deadline | None = None  # of those nodes
    own_pod: str = ""  # the key of the pod that this process runs in

    @property
    def rules(self) -> Rules:
        return self.policy.rules

    @property
    def wave_seconds(self) -> float:
        return self.policy.settings.pacing.wave_timeout.seconds

    def covers(self, pod: Pod) -> bool:
        return self.namespace in ("", pod.namespace)

    def clears_up(self, pod: Pod) -> bool:
        return self.covers(pod) and (not self.only_nodes or pod.node in self.only_nodes)


@dataclass(frozen=True, kw_only=True)
class Request:
    """Moves to carry out, under `config.rules`. The executor does not ask who planned them."""

    moves: list[PlannedMove]
    config: RunConfig
    counts: CycleCounts  # the executor owns it from here on
    held_back: list[Skip] = field(default_factory=list)  # what its planner wanted to move as well
    planned_on: list[Pod] = field(default_factory=list)  # the pods of the copy of the cluster, if there was one
    supersedes: bool = False  # it plans the whole cluster, so what earlier such requests have not begun is dropped
