"""PodDisruptionBudgets, by the API server's own rules. Every question about one is answered here."""

from collections.abc import Iterator
from typing import NamedTuple

from descheduler.model.pod import Pod
from descheduler.model.selectors import SelectorIndex
from descheduler.model.snapshot import Budget
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.workloads.health import health
from descheduler.planning.workloads.machines import migrates_live
from descheduler.planning.workloads.operators import manager_of
from descheduler.simulation.cluster.cluster import Cluster

_UNREADABLE = Refusal(Code.STALE_BUDGET, "a PodDisruptionBudget that may select it could not be read")


class Stops(NamedTuple):
    """The traffic stops that are under way. A budget's status shows one only a moment later."""

    pods: frozenset[str] = frozenset()  # keys; these may still look Ready
    own: str = ""  # the one whose move is being judged. Its stop is no reason against it.


NO_STOPS = Stops()


class Budgets:
    """Those that select one pod. Each method whose name begins with `against` gives a reason, or ""."""

    def __init__(self, cluster: Cluster, pod: Pod, stops: Stops = NO_STOPS) -> None:
        self._cluster, self._pod, self._stops = cluster, pod, stops
        budgets, index = cluster.snapshot.budgets, cluster.from_kinds(("PodDisruptionBudget",), "", self._index)
        keys = [(pod.namespace, name) for name in sorted(index.matching(pod.namespace, pod.labels))]
        self._found = [budgets[key] for key in keys if key in budgets]

    def __iter__(self) -> Iterator[Budget]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def pods(self) -> Iterator[Pod]:
        """All that they select, the pod itself included."""
        return (pod for budget in self._found for pod in self._pods_under(budget))

    # An eviction

    def charged(self, *, any_one_will_do: bool = False) -> Budget | Refusal | None:
        """The budget that the pod's eviction draws on, or why the API server would not even look at it."""
        pod, found = self._pod, self._found
        if not pod.active or pod.status.phase == "Pending":
            return None
        if not self._cluster.snapshot.doubted_namespaces.isdisjoint((pod.namespace, "")):
            return _UNREADABLE
        if found and migrates_live(self._cluster, pod):
            found = [budget for budget in found if not _guards_one_machine(budget)]
        if len(found) > 1 and not any_one_will_do:
            detail = f"the API server evicts no pod that several budgets select: {', '.join(b.name for b in found)}"
            return Refusal(Code.SEVERAL_BUDGETS, detail, "leave one PodDisruptionBudget selecting it")
        budget = max(found, key=lambda each: each.allowed, default=None)
        if budget is None or not self.charges(budget):
            return None
        if budget.stale:
            return Refusal(Code.STALE_BUDGET, f"the status of PodDisruptionBudget {budget.name} is out of date")
        return budget

    def charges(self, budget: Budget) -> bool:
        """An unready pod goes for free under AlwaysAllow, or while the budget is met without it."""
        return self._pod.ready or not (budget.always_allow_unready or budget.healthy >= budget.desired > 0)

    def spare(self, budget: Budget) -> int:
        """How many Ready pods it can lose now."""
        allowed = budget.allowed + (self._stops.own == self._pod.key)
        return (
            max(min(allowed, self._healthy(budget) - budget.desired), 0) if self._has_stop(budget) else budget.allowed
        )

    def capacity(self, budget: Budget, *, away: int) -> int:
        """How many Ready pods it could lose at once, once `away` more are healthy."""
        return max(budget.healthy + away - budget.desired, 0)

    def is_met(self, budget: Budget) -> bool:
        """A surge needs no more to start, since its replacement adds the pod that its eviction takes."""
        return self._healthy(budget) >= budget.desired

    def spent(self, budget: Budget) -> Refusal:
        allows = "no further disruption" if self.spare(budget) > 0 else "no disruption"
        counts = f"{self._healthy(budget)} healthy, {budget.desired} needed"
        detail = f"PodDisruptionBudget {budget.name} allows {allows} ({counts})"
        if manager := manager_of(self._cluster, self._pod, budget):  # an edit would be undone, or would risk data
            return Refusal(Code.BUDGET, f"{detail}; {manager}", "if it is your own, change it" * manager.is_guess)
        return Refusal(Code.BUDGET, detail, f"loosen PodDisruptionBudget {budget.name}, or add a replica")

    def needs_an_extra_pod(self) -> bool:
        """Whether a minAvailable forbids the eviction, so that one more pod would allow it."""
        return any(budget.floor and not self.spare(budget) for budget in self._found)

    def against_any_eviction(self) -> str:
        """The API server would let a surge's old pod go all the same, but that is not what the author means."""
        return next(
            (f"PodDisruptionBudget {each.name} has maxUnavailable: 0" for each in self._found if each.never), ""
        )

    def against_losing_a_pod(self) -> str:
        """At either end of a surge. Its undo is a ReplicaSet's deletion, which no budget would refuse."""
        if self._pod.namespace in self._cluster.snapshot.doubted_namespaces:
            return _UNREADABLE.detail
        spent = (each for each in self._found if self.charges(each) and (each.stale or not self.spare(each)))
        return next((f"PodDisruptionBudget {each.name} has no Ready pod to spare" for each in spent), "")

    def against_anothers_eviction(self) -> str:
        """The extra pod of a surge has yet to prove itself, so that surge alone may spend what it lends.

        Nor does the API server know of a traffic stop before the budget's status shows it.
        """
        for budget in self._found:
            if self._pod.ready and self._has_stop(budget) and self._other_ready_pods(budget) < budget.desired:
                return f"PodDisruptionBudget {budget.name} can spare only the pods whose traffic is being stopped"
            released = [each for each in self._pods_under(budget) if each.active and each.released]
            healths = [health(self._cluster, each) for each in released if each.ready]
            extra = sum(state.ready >= state.replicas for state in healths)
            is_lent = released and self._other_ready_pods(budget) - extra < budget.desired
            if is_lent or (self._pod.released and self._pod.traffic_stopped):
                return f"PodDisruptionBudget {budget.name} can spare a pod only for a surge that is under way"
        return ""

    # A traffic stop. The API server checks no budget when a condition changes.

    def against_traffic_stop(self) -> str:
        spent = (each for each in self._found if self._other_ready_pods(each) < each.desired)
        return next((f"PodDisruptionBudget {each.name} has no Ready pod to spare" for each in spent), "")

    def lets_it_go_unready(self) -> bool:
        """A budget that needs no pod at all lets an unready pod go only while it has a Ready one."""
        return all(each.desired or each.always_allow_unready or self._other_ready_pods(each) for each in self._found)

    def behind_the_stop(self) -> str:
        """The name of one whose status still counts a pod that is not Ready, or "".

        The eviction of an unready pod takes nothing from a budget, so others could spend the same disruption again.
        """
        return next((each.name for each in self._found if each.healthy > len(self._ready_pods(each))), "")

    def unchecked_when_unready(self) -> tuple[str, ...]:
        """The names of those that let any unready pod be evicted, so that we must look at them ourselves."""
        return tuple(each.name for each in self._found if each.always_allow_unready)

    def _healthy(self, budget: Budget) -> int:
        """Its status, unless a stop may have got ahead of that."""
        if not self._has_stop(budget):
            return budget.healthy
        is_own = self._stops.own == self._pod.key
        serves = is_own or (self._pod.ready and self._pod.key not in self._stops.pods)
        return min(budget.healthy + is_own, self._other_ready_pods(budget) + serves)

    def _has_stop(self, budget: Budget) -> bool:
        return bool(self._stops.pods) and any(pod.key in self._stops.pods for pod in self._pods_under(budget))

    def _other_ready_pods(self, budget: Budget) -> int:
        ready = self._ready_pods(budget)
        return len(ready) - len(ready.intersection((self._pod.key, *self._stops.pods)))

    def _ready_pods(self, budget: Budget) -> frozenset[str]:
        return self._cluster.ready_pods(budget.namespace, budget.selector)

    def _pods_under(self, budget: Budget) -> Iterator[Pod]:
        return self._cluster.selected(budget.namespace, budget.selector)

    def _index(self) -> SelectorIndex[str]:
        index: SelectorIndex[str] = SelectorIndex()
        for budget in self._cluster.snapshot.budgets.values():
            if budget.selector is not None:
                index.add(budget.namespace, budget.selector, budget.name)
        return index


def blocking_budgets(cluster: Cluster) -> set[str]:
    """Those that allow no disruption although every pod of theirs is Ready, and that are their user's to change."""
    spent = (budget for budget in cluster.snapshot.budgets.values() if not budget.allowed and budget.healthy)
    shut = {(budget.namespace, budget.name) for budget in spent if not is_managed(cluster, budget)}
    namespaces = {namespace for namespace, _ in shut}
    for pod in cluster.pods:
        if pod.namespace in namespaces and pod.active and not pod.ready:
            shut -= {(budget.namespace, budget.name) for budget in Budgets(cluster, pod)}
    return {f"{namespace}/{name}" for namespace, name in shut}


def is_managed(cluster: Cluster, budget: Budget) -> bool:
    pod = next((pod for pod in cluster.selected(budget.namespace, budget.selector) if pod.active), None)
    return pod is not None and manager_of(cluster, pod, budget) is not None


def stays_spent(cluster: Cluster, budget: Budget, pods: list[Pod]) -> bool:
    """Whether it would allow nothing even with every replica there and Ready."""
    states = {cluster.workload(pod): health(cluster, pod) for pod in pods}.values()
    whole = len(pods) + sum(max(state.replicas - sum(state.by_owner.values()), 0) for state in states if state.by_owner)
    is_whole = sum(pod.ready for pod in pods) == whole
    return budget.never or budget.desired >= whole or (is_whole and not budget.stale)


def _guards_one_machine(budget: Budget) -> bool:
    """KubeVirt gives each machine a budget that allows nothing, so that only a migration can end its pod.

    Its webhook takes the eviction before the API server looks at any budget. One over several machines is an
    operator's own, and we hold to it.
    """
    return budget.name.startswith("kubevirt-") or budget.healthy <= 1
