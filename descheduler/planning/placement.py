"""The gate's last and dearest test: where the replacement will go, and whether that is better."""

import numpy as np
from msgspec.structs import replace

from descheduler.planning.disruptions import Disruption, Move, Origin, Removal
from descheduler.planning.health import health
from descheduler.planning.node_fit import plain_fit
from descheduler.planning.plan import Eviction, Verdict
from descheduler.planning.queueing import attempt_for, claimant_of_room, could_preempt
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.scene import Scene
from descheduler.simulation import filters, volumes
from descheduler.simulation.cluster import PODS
from descheduler.simulation.forecast import Forecast, Landing
from descheduler.simulation.nodes import Mask

MOST_EXPECTED = 100  # names kept for one eviction; a large cluster can have thousands of equal nodes
MOST_STEERED = 250  # new taints for one move; each is two writes to the API server
STEER = "placement.steer: true"
_STEERING_ROUNDS = 4
_NO_BETTER_NODE = Refusal(Code.NO_BETTER_NODE, "no other node would be better")
_NO_NODE_FIT = Refusal(Code.NO_FIT, "it fits no other node", "DefaultEvictor nodeFit: false")


class Placer:
    """Turns a disruption into an Eviction that names the replacement's node, or into the reason that there is none."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._cluster, self._nodes = scene, scene.cluster, scene.cluster.nodes
        self._options = scene.settings.placement
        self._usable = self._nodes.ready & ~self._nodes.named(scene.cluster.snapshot.doubted_nodes)
        self._steering_helps: dict[Origin, bool] = {}

    def checks(self, disruption: Disruption) -> bool:
        return self._options.checked and (isinstance(disruption, Removal) or disruption.check)

    def place(self, disruption: Disruption) -> Verdict:
        return self._move(disruption) if isinstance(disruption, Move) else self._removal(disruption)

    def _removal(self, removal: Removal) -> Verdict:
        pod, checked = removal.pod, self.checks(removal)
        if not self._scene.advocates[removal.step].persists(removal):
            return Refusal(Code.RECOVERED, "the fault has passed")
        if pod.finished:
            return Eviction(disruption=removal, node=pod.node)
        if self._fails_node_fit(removal):
            return _NO_NODE_FIT
        if not (checked and pod.ready):
            return Eviction(disruption=removal, node=pod.node, waits=not checked)
        return self._forecast(removal, self._usable)

    def _move(self, move: Move) -> Verdict:
        pod, checked = move.pod, self.checks(move)
        if pod.finished:
            return Eviction(disruption=move, node=pod.node)
        if not checked and self._fails_node_fit(move):
            return _NO_NODE_FIT
        wanted = self._destinations(move) & self._scene.advocates[move.step].goal(move)
        if not wanted.any():
            return _NO_BETTER_NODE
        return self._forecast(move, wanted) if checked else self._unchecked(move, wanted)

    def _fails_node_fit(self, disruption: Disruption) -> bool:
        if not disruption.step.evictor.node_fit:
            return False
        return not (plain_fit(self._cluster, disruption.pod) & self._destinations(disruption)).any()

    def _destinations(self, disruption: Disruption) -> Mask:
        evictor = disruption.step.evictor
        mask = self._usable.copy()
        if evictor.node_fit and evictor.node_selector:
            mask &= self._nodes.selected(evictor.node_selector.selector)
        mask[self._cluster.home(disruption.pod)] = False
        return mask

    def _unchecked(self, move: Move, wanted: Mask) -> Eviction:
        """Books the replacement on the emptiest wanted node all the same, so that the strategy sees progress."""
        cluster, likely = self._cluster, wanted & self._nodes.open_to(move.pod.shape.rules)
        load = (cluster.requested / np.maximum(cluster.allocatable, 1))[: PODS + 1].max(0)
        node = int(np.where(likely if likely.any() else wanted, load, np.inf).argmin())
        return Eviction(disruption=move, node=move.pod.node, booked=self._nodes.names[node], waits=True)

    def _forecast(self, disruption: Disruption, wanted: Mask) -> Verdict:
        pod = disruption.pod
        if (refusal := self._unforeseeable(disruption)) is not None:
            return refusal
        forecast = Forecast(attempt_for(self._scene, pod))
        if not (forecast.feasible & wanted).any() or not (forecast.certain & wanted).any():
            verdict = self._homeless(disruption, wanted, forecast)
        elif forecast.needs_own_room and could_preempt(self._scene, pod):
            detail = "its replacement fits only once the old pod has gone, and would preempt others meanwhile"
            verdict = Refusal(Code.WOULD_PREEMPT, detail)
        elif isinstance(disruption, Move):
            verdict = self._somewhere_better(disruption, wanted, forecast)
        else:
            verdict = self._anywhere(disruption, forecast)
        if isinstance(verdict, Refusal):
            return verdict
        return replace(verdict, needs_own_room=forecast.needs_own_room, helpful=np.packbits(wanted).tobytes())

    def _unforeseeable(self, disruption: Disruption) -> Refusal | None:
        pod = disruption.pod
        if not self._options.allow_unknown and (why := volumes.unjudgeable(self._cluster.snapshot, pod)):
            return Refusal(Code.UNKNOWN, why, "placement.allowUnknown: true")
        if pod.shape.scheduler not in self._scene.schedulers.profiles:
            message = f"the scheduler {pod.shape.scheduler!r} is unknown, so the default one's filters stand in for it"
            self._scene.warnings[f"{message}; describe it with --scheduler-config"] = None
        if isinstance(disruption, Move) and (claim := volumes.shares_single_node_claim(self._cluster, pod)):
            return Refusal(Code.NO_FIT, f"it shares the ReadWriteOnce claim {claim} with a pod on its node")
        return None

    def _anywhere(self, removal: Removal, forecast: Forecast) -> Verdict:
        only_at_home = np.flatnonzero(forecast.certain).tolist() == [self._cluster.home(removal.pod)]
        if only_at_home and (rival := claimant_of_room(self._scene, removal.pod)):
            detail = f"only its own room would hold it, and the Pending pod {rival.key} could take that"
            return Refusal(Code.NO_FIT, detail)
        return self._eviction(removal, forecast.landing(self._nodes.all))

    def _somewhere_better(self, move: Move, wanted: Mask, forecast: Forecast) -> Verdict:
        acceptable = self._harmless(move, wanted, forecast.certain)
        if isinstance(acceptable, Refusal):
            return acceptable
        landing = forecast.landing(acceptable)
        if landing.good:
            return self._eviction(move, landing)
        # With steering off, one example for each strategy is enough to say that it would help.
        if self._options.steer or not self._steering_helps.get(move.step):
            steered = self._steer(move, forecast, acceptable, landing)
            if steered and self._options.steer:
                return steered
            self._steering_helps[move.step] = steered is not None
        remedy = STEER if self._steering_helps[move.step] else "placement.check: Disabled"
        return Refusal(Code.FORECAST, self._unhelpful(move, landing), remedy)

    def _unhelpful(self, move: Move, landing: Landing) -> str:
        name = self._nodes.names[landing.nodes[0]]
        if landing.chance:
            return (
                f"the scheduler scores a sample of the nodes, and the chance of a helpful one is {landing.chance:.0%}"
            )
        if name == move.pod.node:
            return "the scheduler would put it back"
        return f"the scheduler would put it on {name}, which does not help"

    def _harmless(self, move: Move, wanted: Mask, fitting: Mask) -> Mask | Refusal:
        """The wanted nodes on which the pod makes work for no strategy."""
        scene = self._scene
        left = scene.ledger.left.get(self._cluster.workload(move.pod), ())
        if left or scene.ledger.closed:
            wanted = wanted & ~self._nodes.named((*left, *scene.ledger.closed))
            if not (wanted & fitting).any():
                return Refusal(Code.WOULD_LOOP, "the better nodes are being cleared, or its workload is leaving them")
        for step, advocate in scene.advocates.items():
            if not advocate.guards:
                continue
            try:
                harmed = advocate.harm(move.pod, move.rank)
                wanted = wanted if harmed is None else wanted & ~harmed
            except Exception as error:  # a broken plugin must not cost another strategy its moves
                scene.warnings[f"{step.name}: its check for loops failed and is skipped: {error!r}"] = None
                advocate.guards = False
                continue
            if harmed is not None and not (wanted & fitting).any():
                return Refusal(Code.WOULD_LOOP, f"on every better node it would make work for {step.name}")
        return wanted

    def _homeless(self, disruption: Disruption, wanted: Mask, forecast: Forecast) -> Verdict:
        pod, nowhere = disruption.pod, not forecast.feasible.any()
        if nowhere and self._options.allow_pending and disruption.group is None:
            if self._scene.ledger.waiting.get(self._cluster.workload(pod)) or health(self._cluster, pod).pending:
                return Refusal(Code.NO_FIT, "it fits nowhere, and one pod of its workload already waits for a new node")
            if could_preempt(self._scene, pod):
                return Refusal(Code.WOULD_PREEMPT, "it fits nowhere, and its replacement would preempt other pods")
            return Eviction(disruption=disruption, node=pod.node, waits=True)
        why = filters.summary(forecast.rejections(wanted)) or "it depends on a pod that is leaving"
        if nowhere:
            return Refusal(Code.NO_FIT, f"its replacement would stay Pending: {why}", "placement.allowPending: true")
        return Refusal(Code.NO_FIT, f"it fits no better node: {why}")

    def _steer(self, move: Move, forecast: Forecast, acceptable: Mask, landing: Landing) -> Eviction | None:
        """Taints the nodes that would win against the acceptable ones, until one of those wins."""
        tainted = self._nodes.none
        for _ in range(_STEERING_ROUNDS):
            if landing.rivals is None or not (landing.rivals & ~tainted).any():
                break
            tainted = tainted | landing.rivals
            if np.count_nonzero(tainted) > MOST_STEERED:
                return None
            landing = forecast.landing(acceptable, self._cluster.steered | tainted)
        if not landing.good:
            return None
        return replace(self._eviction(move, landing), steer=tuple(self._nodes.names_of(tainted)))

    def _eviction(self, disruption: Disruption, landing: Landing) -> Eviction:
        expected = tuple(map(self._nodes.names.__getitem__, landing.nodes[:MOST_EXPECTED].tolist()))
        return Eviction(
            disruption=disruption,
            node=disruption.pod.node,
            expected=expected,
            booked=expected[0],
            chance=landing.chance,
        )
