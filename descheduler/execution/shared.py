"""What all batches have in common."""

from typing import NamedTuple

from descheduler.execution.cache import ClusterCache
from descheduler.execution.moves.active_moves import ActiveMoves
from descheduler.execution.moves.traffic_stops import TrafficStops
from descheduler.execution.placement.taints import SteeringTaints
from descheduler.execution.precedence import Precedence
from descheduler.execution.state.store import StateStore


class Shared(NamedTuple):
    cache: ClusterCache
    store: StateStore
    moves: ActiveMoves
    taints: SteeringTaints
    stops: TrafficStops
    precedence: Precedence
