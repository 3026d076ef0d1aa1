"""RemoveFailedPods: clears away pods in phase Failed."""

from descheduler import Context, Count, Pod, ScopedStrategy


class RemoveFailedPods(ScopedStrategy, frozen=True, kw_only=True):
    moves = False

    min_pod_lifetime_seconds: Count = 3600
    reasons: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    including_init_containers: bool = False
    exclude_owner_kinds: tuple[str, ...] = ()

    def plan(self, ctx: Context) -> None:
        for pod in (*ctx.pods(), *ctx.stranded_pods()):
            if not self._unmet(pod, ctx.now) and self.covers(pod):
                ctx.remove(pod, f"failed: {pod.status.reason}" if pod.status.reason else "failed")

    def opinion(self, ctx: Context, pod: Pod) -> str:
        return (self.covers(pod) and self._unmet(pod, ctx.now)) or super().opinion(ctx, pod)

    def _unmet(self, pod: Pod, now: float) -> str:
        status, init = pod.status, self.including_init_containers
        if status.phase != "Failed":
            return "it has not failed"
        if int(now - pod.created) < self.min_pod_lifetime_seconds:
            return f"it is younger than minPodLifetimeSeconds ({self.min_pod_lifetime_seconds})"
        if pod.owned_by(*self.exclude_owner_kinds):
            return "excludeOwnerKinds leaves it out"
        if self.reasons and status.reasons(init=init).isdisjoint(self.reasons):
            return "it failed for none of the reasons"
        if self.exit_codes and all(c.exit_code not in self.exit_codes for c in status.of_containers(init=init)):
            return "it has none of the exitCodes"
        return ""
