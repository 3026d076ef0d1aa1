"""The gate's last and dearest test: where the replacement will go, and whether that is better."""

from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from descheduler.model.pod import Pod
from descheduler.planning import pacing
from descheduler.planning.plan import Code, Eviction, Refusal, Request, Verdict
from descheduler.planning.strategy import Rank, Strategy
from descheduler.simulation import filters, volumes
from descheduler.simulation.attempt import Attempt
from descheduler.simulation.cluster import PODS
from descheduler.simulation.forecast import Forecast, Landing
from descheduler.simulation.nodes import Mask, Values

if TYPE_CHECKING:
    from descheduler.planning.gate import Gate

MOST_EXPECTED = 100  # names kept for one eviction; a large cluster can have thousands of equal nodes
MOST_STEERED = 250  # taints for one move; each is two writes to the API server
STEER = "placement.steer: true"
_STEERING_ROUNDS = 4
_NO_BETTER_NODE = Refusal(Code.NO_BETTER_NODE, "no other node would be better")


class Placer:
    def __init__(self, gate: "Gate") -> None:
        self._gate, self._cluster, self._nodes = gate, gate.cluster, gate.cluster.nodes
        self._options = gate.settings.placement
        self._guards = {
            step: ctx for step, ctx in gate.contexts.items() if type(step.strategy).harm is not Strategy.harm
        }
        self._usable = self._nodes.ready & ~self._nodes.named(gate.cluster.snapshot.doubted_nodes)
        self._steering_helps: dict[object, bool] = {}

    def attempt(self, pod: Pod) -> Attempt:
        lingers = pacing.replaced_at_once(pod) and self._gate.settings.grace_period_seconds != 0 and not pod.terminating
        return Attempt(self._cluster, pod, self._gate.schedulers[pod.shape.scheduler], own=lingers and bool(pod.node))

    def book_pending(self) -> None:
        """Pods that wait for a node and fit one will take that room before any replacement does."""
        cluster, hopeless = self._cluster, set()
        for pod in sorted(cluster.waiting.values(), key=lambda pod: (-pod.priority, pod.created, pod.key)):
            kind = (pod.shape, id(pod.labels), pod.claims)
            if (
                pod.shape.gated
                or pod.status.nominated
                or kind in hopeless
                or volumes.unjudgeable(cluster.snapshot, pod)
            ):
                continue
            forecast = Forecast(self.attempt(pod))
            if forecast.certain.any():
                cluster.bind(pod, int(forecast.landing(self._nodes.all).nodes[0]))
            else:
                hopeless.add(kind)

    def place(self, request: Request) -> Verdict:
        pod = request.pod
        if request.when and not request.when(self._gate.contexts[request.step], pod):
            return Refusal(Code.RECOVERED, "the fault has passed")
        if pod.finished:
            return Eviction(request, pod.node)
        checked = request.check and self._options.check == "Enforce"
        node_fit = request.step.evictor.node_fit and not (checked and request.rank)
        if node_fit and not (self.plain_fit(pod) & self._destinations(request)).any():
            return Refusal(Code.NO_FIT, "it fits no other node", "DefaultEvictor nodeFit: false")
        if request.rank is None and not (checked and pod.ready):
            return Eviction(request, pod.node, waits=not checked)
        wanted = self._goal(request)
        if request.rank and not wanted.any():
            return _NO_BETTER_NODE
        if not checked:
            return self._unchecked(request, wanted)
        if not self._options.allow_unknown and (why := volumes.unjudgeable(self._cluster.snapshot, pod)):
            return Refusal(Code.UNKNOWN, why, "placement.allowUnknown: true")
        if pod.shape.scheduler not in self._gate.schedulers.profiles:
            message = f"the scheduler {pod.shape.scheduler!r} is unknown, so the default one's filters stand in for it"
            self._gate.warnings[f"{message}; describe it with --scheduler-config"] = None
        if request.rank and (claim := volumes.shares_single_node_claim(self._cluster, pod)):
            return Refusal(Code.NO_FIT, f"it shares the ReadWriteOnce claim {claim} with a pod on its node")
        forecast = Forecast(self.attempt(pod))
        verdict = self._checked(request, wanted, forecast)
        if isinstance(verdict, Refusal):
            return verdict
        return replace(verdict, needs_own_room=forecast.needs_own_room, helpful=np.packbits(wanted).tobytes())

    def plain_fit(self, pod: Pod) -> Mask:
        """Cordons, taints, node affinity, anti-affinity on the node itself, and requests as they were at the start."""
        cluster = self._cluster
        free = cluster.cached("free at start", lambda: cluster.allocatable - cluster.held_at_start)
        mask: Mask = self._nodes.open_to(pod.shape.rules) & self._nodes.ready & (free[PODS] >= 1)
        for name, value in pod.shape.demand.requests:
            mask &= free[cluster.rows[name]] >= value if name in cluster.rows else False
        for term in pod.shape.anti_affinity:
            if not term.weight:
                rivals = (cluster.pods[slot] for slot in cluster.index.matched_by(term).tolist())
                mask &= ~(
                    self._nodes.named(p.node for p in rivals if not p.finished) & self._nodes.domains(term.key).present
                )
        return mask

    def _destinations(self, request: Request) -> Mask:
        evictor = request.step.evictor
        narrowed = evictor.node_selector.selector if evictor.node_fit and evictor.node_selector else None
        mask = self._usable & self._nodes.selected(narrowed) if narrowed else self._usable.copy()
        mask[self._cluster.home(request.pod)] = False
        return mask

    def _goal(self, request: Request) -> Mask:
        if request.rank is None:
            return self._usable
        mask, onto = self._destinations(request), request.onto
        if onto is not None:
            mask &= onto(self._gate.contexts[request.step], request.pod) if callable(onto) else self._nodes.named(onto)
        return mask

    def _unchecked(self, request: Request, wanted: Mask) -> Eviction:
        """Books the replacement on the emptiest wanted node all the same, so that the strategy sees progress."""
        cluster, likely = self._cluster, wanted & self._nodes.open_to(request.pod.shape.rules)
        load = (cluster.requested / np.maximum(cluster.allocatable, 1))[: PODS + 1].max(0)
        node = int(np.where(likely if likely.any() else wanted, load, np.inf).argmin())
        return Eviction(request, request.pod.node, booked=self._nodes.names[node], waits=True)

    def _checked(self, request: Request, wanted: Mask, forecast: Forecast) -> Verdict:
        pod, fitting = request.pod, forecast.feasible
        if not (fitting & wanted).any() or not ((fitting := forecast.certain) & wanted).any():
            return self._homeless(request, wanted, forecast)
        if forecast.needs_own_room and self._could_preempt(pod):
            detail = "its replacement fits only once the old pod has gone, and would preempt others meanwhile"
            return Refusal(Code.WOULD_PREEMPT, detail)
        if request.rank is None:
            if np.flatnonzero(fitting).tolist() == [self._cluster.home(pod)] and (rival := self._claimant(pod)):
                return Refusal(
                    Code.NO_FIT, f"only its own room would hold it, and the Pending pod {rival.key} could take that"
                )
            return self._eviction(request, forecast.landing(self._nodes.all))
        acceptable = self._harmless(request, request.rank, wanted, fitting)
        if isinstance(acceptable, Refusal):
            return acceptable
        landing = forecast.landing(acceptable)
        if landing.good:
            return self._eviction(request, landing)
        # With steering off, one example for each strategy is enough to say that it would help.
        if self._options.steer or not self._steering_helps.get(request.step):
            steered = self._steer(request, forecast, acceptable, landing)
            if steered and self._options.steer:
                return steered
            self._steering_helps[request.step] = steered is not None
        name = self._nodes.names[landing.nodes[0]]
        detail = (
            "the scheduler would put it back"
            if name == pod.node
            else f"the scheduler would put it on {name}, which does not help"
        )
        if landing.chance:
            detail = (
                f"the scheduler scores a sample of the nodes, and the chance of a helpful one is {landing.chance:.0%}"
            )
        helps = self._steering_helps[request.step]
        return Refusal(Code.FORECAST, detail, STEER if helps else "placement.check: Disabled")

    def _harmless(self, request: Request, rank: Rank, wanted: Mask, fitting: Mask) -> Mask | Refusal:
        gate, pod = self._gate, request.pod
        left = gate.ledger.left.get(self._cluster.workload(pod), ())
        if left or gate.ledger.closed:
            wanted = wanted & ~self._nodes.named((*left, *gate.ledger.closed))
            if not (wanted & fitting).any():
                return Refusal(Code.WOULD_LOOP, "the better nodes are being cleared, or its workload is leaving them")
        for step, ctx in list(self._guards.items()):
            try:
                harmed = step.strategy.harm(ctx, pod, rank)
                wanted = wanted if harmed is None else wanted & ~harmed
            except Exception as error:  # a broken plugin must not cost another strategy its moves
                ctx.warn(f"its check for loops failed and is skipped: {error!r}")
                del self._guards[step]
                continue
            if harmed is not None and not (wanted & fitting).any():
                return Refusal(Code.WOULD_LOOP, f"on every better node it would make work for {step.name}")
        return wanted

    def _homeless(self, request: Request, wanted: Mask, forecast: Forecast) -> Verdict:
        pod, nowhere = request.pod, not forecast.feasible.any()
        if nowhere and self._options.allow_pending and request.group is None:
            waiting = self._gate.ledger.count("waiting", self._cluster.workload(pod))
            if waiting or pacing.health(self._cluster, pod).pending:
                return Refusal(Code.NO_FIT, "it fits nowhere, and one pod of its workload already waits for a new node")
            if self._could_preempt(pod):
                return Refusal(Code.WOULD_PREEMPT, "it fits nowhere, and its replacement would preempt other pods")
            return Eviction(request, pod.node, waits=True)
        why = filters.summary(forecast.rejections(wanted)) or "it depends on a pod that is leaving"
        if nowhere:
            return Refusal(Code.NO_FIT, f"its replacement would stay Pending: {why}", "placement.allowPending: true")
        return Refusal(Code.NO_FIT, f"it fits no better node: {why}")

    def _steer(self, request: Request, forecast: Forecast, acceptable: Mask, landing: Landing) -> Eviction | None:
        """Taints the nodes that would win against the acceptable ones, until one of those wins."""
        tainted = self._nodes.none
        for _ in range(_STEERING_ROUNDS):
            if landing.rivals is None or not (landing.rivals & ~tainted).any():
                break
            tainted = tainted | landing.rivals
            if np.count_nonzero(tainted) > MOST_STEERED:
                return None
            landing = forecast.landing(acceptable, self._cluster.steered | tainted)
        return self._eviction(request, landing, tuple(self._nodes.names_of(tainted))) if landing.good else None

    def _eviction(self, request: Request, landing: Landing, steer: tuple[str, ...] = ()) -> Eviction:
        expected = tuple(map(self._nodes.names.__getitem__, landing.nodes[:MOST_EXPECTED].tolist()))
        return Eviction(request, request.pod.node, 1, expected, expected[0], landing.chance, steer)

    def _could_preempt(self, pod: Pod) -> bool:
        cluster = self._cluster

        def lowest() -> Values:
            on_nodes = map(cluster.pods_on, range(len(self._nodes)))
            return np.array([min((p.priority for p in pods if p.active), default=np.inf) for pods in on_nodes])

        weaker = cluster.cached("lowest priority", lowest) < pod.priority
        return (
            pod.shape.preempts
            and bool(weaker.any())
            and bool((weaker & filters.feasible(self.attempt(pod), filters.IGNORE_PODS)).any())
        )

    def _claimant(self, pod: Pod) -> Pod | None:
        """A Pending pod that is ahead in the scheduler's queue, and fits where this one is once it has gone."""
        cluster = self._cluster
        ahead = {
            other.shape: other
            for other in cluster.waiting.values()
            if cluster.where[other.slot] == cluster.nowhere and other.priority >= pod.priority and not other.shape.gated
        }
        with cluster.journal.trial():
            cluster.vanish([pod])
            return next((o for o in ahead.values() if filters.feasible(self.attempt(o))[cluster.home(pod)]), None)
