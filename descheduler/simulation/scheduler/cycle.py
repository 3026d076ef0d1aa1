"""One attempt to schedule a pod, or its replacement: what filters and scores get to see."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from descheduler.model.pod import Pod, PodTerm
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.cluster.nodes import Domains, Indexes, Mask, Values
from descheduler.simulation.scheduler.prefilter import Constraint, blueprint_of
from descheduler.simulation.scheduler.profile import SchedulerProfile


class SchedulingCycle:
    """`own`: the old pod still takes up room. `others`: so does every other terminating pod.

    `released`: a surge. The old pod runs on beside its replacement, and counts for every rule.
    `startable`: what the scheduler does not check, each as a reason and the nodes where the pod could run.
    """

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        profile: SchedulerProfile,
        *,
        own: bool = False,
        others: bool = True,
        released: bool = False,
        startable: Sequence[tuple[str, Mask]] = (),
    ) -> None:
        self.cluster, self.nodes, self.pod, self.profile = cluster, cluster.nodes, pod, profile
        self.own, self.others, self.released = own or released, others, released
        self.prefilter = blueprint_of(cluster, pod, profile)
        self.shape = self.prefilter.shape
        self.is_plain = self.prefilter.is_plain and not (pod.claims or pod.is_machine)
        self.steered, self.startable = cluster.steered, startable

    def variant(self, *, own: bool, others: bool) -> "SchedulingCycle":
        other = SchedulingCycle.__new__(SchedulingCycle)
        other.__dict__.update(self.__dict__, own=own, others=others)
        return other

    def freed(self) -> list[int]:
        """The nodes on which the cluster counts the pod, and this attempt must not."""
        if self.own:
            return []
        cluster, slot = self.cluster, self.pod.slot
        places = (cluster.where.item(slot), cluster.terminating_on.item(slot) if self.others else cluster.nowhere)
        return [node for node in places if node != cluster.nowhere]

    def used(self, row: int) -> Values:
        """One resource's requests on each node. Not to be changed in place."""
        cluster = self.cluster
        used: Values = (cluster.held if self.others else cluster.requested)[row]
        for node in self.freed():
            used = used.copy()
            used[node] -= cluster.vector(cluster.holds(self.pod))[row]
        return used

    def used_on(self, nodes: Indexes) -> Values:
        """Every resource's requests, with a column for each of those nodes."""
        cluster = self.cluster
        used: Values = (cluster.held if self.others else cluster.requested).take(nodes, axis=1)
        for node in self.freed():
            used[:, nodes == node] -= cluster.vector(cluster.holds(self.pod))[:, None]
        return used

    def counted_by(self, constraint: Constraint) -> Indexes:
        """The nodes of the other pods that the constraint counts. Topology spread ignores terminating ones."""
        members = constraint.members
        return self.cluster.where.take(members if self.released else members[members != self.pod.slot])

    def tally(self, constraint: Constraint, domains: Domains) -> Indexes:
        """How many of `counted_by` lie in each domain. The replicas of a large workload share the counting."""
        cluster, pod = self.cluster, self.pod
        counts = cluster.tally(constraint.members, domains.padded, len(domains.values))
        if constraint.selects_itself and len(constraint.members) and not self.released:
            counts[domains.padded.item(cluster.where.item(pod.slot))] -= 1
        counts[-1] = 0
        return counts

    def matching(self, *terms: PodTerm) -> Indexes:
        """The nodes of the pods that match every one of the terms."""
        return self.present(reduce(np.intersect1d, map(self.cluster.index.matched_by, terms)))

    def present(self, slots: Indexes | Sequence[int]) -> Indexes:
        """The nodes of those pods, and in a second half those of their terminating predecessors."""
        cluster, slots = self.cluster, np.asarray(slots, np.intp)
        halves = (cluster.where[slots], cluster.terminating_on[slots]) if self.others else (cluster.where[slots],)
        if not self.own:
            mine = slots == self.pod.slot
            for half in halves:
                half[mine] = cluster.nowhere
        return np.concatenate(halves)
