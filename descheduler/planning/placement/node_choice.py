"""How a replacement gets onto an acceptable node: directed there, by the scheduler's own choice, or steered."""

from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from descheduler.model.duration import format_time
from descheduler.model.pod import REQUEST_EVICT_ONLY, Pod
from descheduler.planning.disruptions import Disruption, Emptying, Move, Origin, Rank, Removal
from descheduler.planning.placement.heat import coolest_choices
from descheduler.planning.placement.preferences import keeping_preferences
from descheduler.planning.plan import PlannedMove, Verdict
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.remedies import Remedy
from descheduler.planning.state import PlanningState
from descheduler.simulation.cluster.nodes import Mask, NodeList, some
from descheduler.simulation.scheduler.forecast import Forecast
from descheduler.simulation.scheduler.landing import Landing

MOST_EXPECTED = 100  # names kept for one eviction; a large cluster can have thousands of equal nodes
MOST_STEERED = 250  # new taints for one move; each is two writes to the API server
_SURE = 0.9
_STEERING_ROUNDS = 4
_AGAINST_PREFERENCES = Refusal(
    Code.WISHES, "each better node is worse for its soft spread, preferred affinities or soft taints, or will go"
)


def can_be_directed(planning: PlanningState, pod: Pod) -> bool:
    """The webhook knows a replacement by its controller and skips kube-system; only kube-scheduler heeds a nominee."""
    owner = pod.owner
    return (
        owner is not None
        and bool(owner.controller)
        and pod.namespace != "kube-system"
        and pod.shape.scheduler in planning.schedulers.profiles
        and REQUEST_EVICT_ONLY not in pod.annotations
    )


class NodeChooser:
    """Picks the surest way that the policy allows."""

    def __init__(self, planning: PlanningState) -> None:
        self._planning, self._nodes, self._options = planning, planning.cluster.nodes, planning.settings.placement
        self._steering_helps: dict[Origin, bool] = {}

    def land(self, move: Move, forecast: Forecast, acceptable: Mask, *, downtime: bool) -> Verdict:
        # A nomination is spent on the first attempt, which fails while the old pod is in the way.
        directable = can_be_directed(self._planning, move.pod) and not forecast.needs_own_room
        if self._options.direct and directable and (choices := self._choices(move, forecast, acceptable)).any():
            name = self._nodes.names[forecast.best(coolest_choices(self._planning, move, choices))]
            return PlannedMove(disruption=move, node=move.pod.node, expected=(name,), assumed_node=name, direct=True)
        least = self._options.least_chance(downtime=downtime)
        if self._options.steer and isinstance(move.group, Emptying) and self._options.min_chance is None:
            least = 1.0  # a miss goes to the emptiest node, and so undoes an earlier drain
        landing = forecast.landing(acceptable, least_chance=least)
        good_enough = landing.good and (landing.chance >= _SURE or self._against_a_miss(forecast) is None)
        if good_enough and (landing.chance >= _SURE or not self._options.steer):
            return self._eviction(move, landing)
        # With steering off, one example for each strategy is enough to say that it would help.
        if self._options.steer or not self._steering_helps.get(move.step):
            steered = self._steer(move, forecast, acceptable, least)
            if steered and self._options.steer:
                return steered
            self._steering_helps[move.step] = steered is not None
        if good_enough:
            return self._eviction(move, landing)
        if not downtime and (later := self._after_departures(move, forecast, acceptable)):
            return later
        return self._refusal(move, forecast, acceptable, landing, directable=directable)

    def land_anywhere(self, removal: Removal, forecast: Forecast) -> Verdict:
        if (refusal := self._against_a_miss(forecast, Code.NO_FIT)) is not None:
            return refusal
        return self._eviction(removal, forecast.landing(self._nodes.all))

    def against_avoided(self, node: int) -> Refusal:
        name = self._nodes.names[node]
        until = format_time(self._planning.cycle.avoided[name])
        return Refusal(Code.BACKOFF, f"it would land on {name}, which gets no pod until {until}: others failed there")

    def _choices(self, move: Move, forecast: Forecast, acceptable: Mask) -> Mask:
        """The nodes that we may send the pod to. A fault of a higher rank than its preferences may override those."""
        possible = acceptable & forecast.certain & ~self._nodes.doomed
        keeping = possible & keeping_preferences(self._planning, move.pod)
        return possible if move.rank > Rank.SOFT and not keeping.any() else keeping

    def _against_a_miss(self, forecast: Forecast, code: Code = Code.FORECAST) -> Refusal | None:
        """Why the choice cannot be left to the scheduler, even where any node would do."""
        if (node := self._avoided_winner(forecast)) is not None:
            return self.against_avoided(node)
        if dead_end := forecast.dead_end():
            name, why = self._nodes.names[dead_end[0]], dead_end[1]
            return Refusal(code, f"the scheduler may put it on {name}, where it cannot run: {why}")
        return None

    def _avoided_winner(self, forecast: Forecast) -> int | None:
        """A node on which replacements have failed, and which the scheduler may well pick."""
        if not (self._planning.cycle.avoided and some(avoided := self._planning.avoided & forecast.feasible)):
            return None
        if (forecast.certain & ~avoided).any() and forecast.landing(~avoided, least_chance=_SURE).good:
            return None
        return forecast.best(avoided)

    def _after_departures(self, move: Move, forecast: Forecast, acceptable: Mask) -> PlannedMove | None:
        """The scheduler counts a terminating pod, so a node that this cycle relieves wins only once those have gone."""
        evicted_from = self._planning.cycle.evicted_by_node
        if move.group or not evicted_from or forecast.samples:
            return None
        relieved = acceptable & forecast.certain & self._nodes.named(evicted_from) & ~self._planning.avoided
        if not relieved.any() or not (landing := forecast.landing_later(relieved)).good:
            return None
        return replace(self._eviction(move, landing), after_departures=True)

    def _steer(self, move: Move, forecast: Forecast, acceptable: Mask, least: float) -> PlannedMove | None:
        """Taints the nodes that would win against the acceptable ones, until one of those wins."""
        # Nobody waits for a migration's target, so the taints would be gone before it is scheduled.
        if move.pod.is_machine or not some(choices := self._choices(move, forecast, acceptable)):
            return None
        least = max(least, _SURE)
        landing, tainted = forecast.landing(choices, least_chance=least), self._nodes.none
        for _ in range(_STEERING_ROUNDS):
            if landing.good or not some((rivals := landing.rivals()) & ~tainted):
                break
            tainted = tainted | rivals
            if np.count_nonzero(tainted & ~self._planning.cluster.steered & ~self._planning.tainted) > MOST_STEERED:
                return None
            landing = forecast.landing(choices, self._planning.cluster.steered | tainted, least_chance=least)
        if not landing.good:
            return None
        return replace(self._eviction(move, landing), steer=tuple(self._nodes.names_of(tainted)))

    def _refusal(
        self, move: Move, forecast: Forecast, acceptable: Mask, landing: Landing, *, directable: bool
    ) -> Refusal:
        miss = self._against_a_miss(forecast)
        if miss is not None and miss.code == Code.BACKOFF:
            return miss
        if self._options.direct and directable:
            return _AGAINST_PREFERENCES
        if self._options.steer and not some(self._choices(move, forecast, acceptable)):
            return _AGAINST_PREFERENCES
        if miss is not None:
            detail = miss.detail
        elif landing.chance:
            chance = f"{landing.chance:.0%}"
            detail = f"the scheduler scores a sample of the nodes, and the chance of a helpful one is {chance}"
        elif (name := self._nodes.names[landing.nodes()[0]]) == move.pod.node:
            detail = "the scheduler would put it back"
        elif (load := self._planning.load) and load.heated_by(move.pod)[landing.nodes()[0]]:
            detail = f"the scheduler may put it on {name}, which would be hot with it"
        else:
            detail = f"the scheduler would put it on {name}, which does not help"
        if self._steering_helps[move.step] and not self._options.steer:
            return _unhelpful(detail, Remedy.STEER)
        direct_helps = directable and self._choices(move, forecast, acceptable).any()
        last_resort = Remedy.DISABLE_CHECK if miss is None else ""
        return _unhelpful(detail, Remedy.DIRECT if direct_helps else last_resort)

    def _eviction(self, disruption: Disruption, landing: Landing) -> PlannedMove:
        expected = NodeList(self._nodes.names, landing.nodes(MOST_EXPECTED))
        return PlannedMove(
            disruption=disruption,
            node=disruption.pod.node,
            expected=expected,
            assumed_node=expected[0],
            chance=landing.chance,
        )


@lru_cache(256)
def _unhelpful(detail: str, remedy: str) -> Refusal:
    """Thousands of pods are told the same few things."""
    return Refusal(Code.FORECAST, detail, remedy)
