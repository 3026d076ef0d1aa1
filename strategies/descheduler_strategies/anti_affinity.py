"""RemovePodsViolatingInterPodAntiAffinity: parts pods that must not, or would rather not, run together."""

import numpy as np

from descheduler import Context, Indexes, Mask, Pod, PodTerm, Rank, ScopedStrategy
from descheduler_strategies.reach import in_play


class RemovePodsViolatingInterPodAntiAffinity(ScopedStrategy, frozen=True, kw_only=True):
    include_preferred: bool = False

    def plan(self, ctx: Context) -> None:
        pods = in_play(ctx, {pod for pod in ctx.cluster.pods if pod.shape.anti_affinity and self._concerns(pod)})
        pods.sort(key=ctx.leaving_order)
        for pod in pods:
            if term := self._broken_term(ctx, pod):
                reason = f"shares a {term.key} with a pod that its anti-affinity forbids"
                ctx.move(pod, reason, onto=self._allowed_nodes, rank=Rank.HARD)
        if not self.include_preferred:
            return
        for pod in pods:
            if any(term.weight for term in pod.shape.anti_affinity) and self._calmer_nodes(ctx, pod).any():
                ctx.move(pod, "runs beside pods that it prefers to avoid", onto=self._calmer_nodes, rank=Rank.SOFT)

    def harm(self, ctx: Context, pod: Pod, rank: Rank) -> Mask | None:
        if not (self.include_preferred and rank <= Rank.SOFT and self.covers(pod)):
            return None  # the scheduler itself upholds required terms
        friction = self._friction(ctx, pod)
        worse: Mask = friction > friction[ctx.cluster.home(pod)]
        return worse

    def _concerns(self, pod: Pod) -> bool:
        has_terms = self.include_preferred or any(not term.weight for term in pod.shape.anti_affinity)
        return has_terms and pod.active and self.covers(pod)

    def _rivals(self, ctx: Context, pod: Pod, key: str, slots: Indexes) -> Indexes:
        """For each node, how many of those pods share its domain. Terminating ones are as good as gone."""
        cluster, domains = ctx.cluster, ctx.nodes.domains(key)
        slots = slots[slots != pod.slot]
        if self.namespaces or self.label_selector:  # as in the Go descheduler, these narrow both sides
            slots = slots[np.array([self.covers(cluster.pods[slot]) for slot in slots.tolist()], bool)]
        return domains.tally(cluster.where[slots])[domains.ids]

    def _conflicts(self, ctx: Context, pod: Pod) -> dict[PodTerm, Indexes]:
        required = (term for term in pod.shape.anti_affinity if not term.weight)
        return {term: self._rivals(ctx, pod, term.key, ctx.cluster.index.matched_by(term)) for term in required}

    def _broken_term(self, ctx: Context, pod: Pod) -> PodTerm | None:
        home = ctx.cluster.home(pod)
        for term in pod.shape.anti_affinity:
            if not term.weight and self._may_have_rival(ctx, pod, term) and self._conflicts(ctx, pod)[term][home]:
                return term
        return None

    def _may_have_rival(self, ctx: Context, pod: Pod, term: PodTerm) -> bool:
        """Most pods have none, and one count tells that for all replicas."""
        cluster, domains = ctx.cluster, ctx.nodes.domains(term.key)
        counts = ctx.until_moved(term, lambda: domains.tally(cluster.where[cluster.index.matched_by(term)]))
        home = cluster.home(pod)
        is_counted = cluster.where.item(pod.slot) == home and cluster.index.matches(term, pod)
        return bool(counts.item(domains.ids.item(home)) > is_counted)

    def _allowed_nodes(self, ctx: Context, pod: Pod) -> Mask:
        if not self._broken_term(ctx, pod):
            return ctx.nodes.none
        free: Mask = np.sum(list(self._conflicts(ctx, pod).values()), axis=0) == 0
        return free if not ctx.checked and (free & ctx.nodes.ready).any() else ctx.nodes.all

    def _friction(self, ctx: Context, pod: Pod) -> Indexes:
        """Both directions count, so that each move lowers one total for the whole cluster and none can loop."""
        index, total = ctx.cluster.index, np.zeros(len(ctx.nodes), np.intp)
        pushes = [(term, index.matched_by(term)) for term in pod.shape.anti_affinity if term.weight]
        pushes += [
            (t, np.array(holders)) for t, attracts, holders in index.terms_about(pod) if t.weight and not attracts
        ]
        for term, slots in pushes:
            total += term.weight * self._rivals(ctx, pod, term.key, slots)
        return total

    def _calmer_nodes(self, ctx: Context, pod: Pod) -> Mask:
        friction = self._friction(ctx, pod)
        calmer: Mask = friction < friction[ctx.cluster.home(pod)]
        return calmer
