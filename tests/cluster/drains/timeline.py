"""What was seen of one drain. Times are seconds after the drainer's cordon."""

from dataclasses import dataclass, field

from tests.cluster.drains.scenario import OPEN
from tests.cluster.kubelets import STOP_SECONDS

PLAIN, GUARDED, OWN = "kubectl", "guard", "drain"
BOUGHT = "bought"  # the autoscaler's node


@dataclass(frozen=True)
class Sighting:
    """One version of a pod."""

    at: float
    uid: str
    name: str
    app: str
    node: str | None
    ready: bool = False  # and not stopping
    stopping: bool = False
    gone: bool = False
    evicted: bool = False
    marks: tuple[str, ...] = ()  # what only we would have written

    @property
    def on_drained_node(self):
        return self.node not in (*OPEN, BOUGHT, None)

    @property
    def state(self):
        end = "gone" if self.gone else "evicted" if self.evicted else "deleted"
        phase = end if self.stopping else "Ready" if self.ready else "not Ready"
        return f"{self.name} on {self.node or 'no node'}: {', '.join([phase, *self.marks])}"


@dataclass
class Timeline:
    way: str
    sightings: list[Sighting]  # in the API server's order, beginning with each pod as it was at time 0
    luck: dict[str, float] = field(default_factory=dict)  # when each kind struck; it may have come too late to
    absences: list[tuple[float, float]] = field(default_factory=list)  # a process of ours was stopping or starting
    ended: float | None = None  # when the last drainer exited, unless we gave up on it
    succeeded: bool = False  # every drainer exited with 0
    bought: float | None = None
    leftovers: list[str] = field(default_factory=list)  # marks that stayed after the nodes were opened again
    tracebacks: list[str] = field(default_factory=list)  # the logs that have one

    def of(self, workload):
        return [seen for seen in self.sightings if seen.app == workload.name]

    def pods_at(self, moment=float("inf")):
        """Those that exist and are not stopping."""
        latest = {seen.uid: seen for seen in self.sightings if seen.at <= max(moment, 0)}
        return [seen for seen in latest.values() if not seen.stopping]

    def left_at(self, moment=float("inf")):
        return [seen for seen in self.pods_at(moment) if seen.on_drained_node]

    @property
    def emptied(self):
        """When the last pod of the drained nodes began to stop, if it did."""
        if self.left_at():
            return None
        stops = [seen for seen in reversed(self.sightings) if seen.on_drained_node and seen.stopping]
        return max({seen.uid: seen.at for seen in stops}.values())

    def fewest_ready(self, workload):
        ready = {seen.uid for seen in self.of(workload) if seen.at <= 0 and seen.ready}
        fewest = len(ready)
        for seen in self.of(workload):
            (ready.add if seen.ready else ready.discard)(seen.uid)
            fewest = min(fewest, len(ready))
        return fewest

    def most_short(self, workloads):
        """The most of these workloads that were short of a Ready pod at one moment, by name."""
        ready = {each.name: {seen.uid for seen in self.of(each) if seen.at <= 0 and seen.ready} for each in workloads}
        most = []
        for seen in (seen for seen in self.sightings if seen.app in ready):
            (ready[seen.app].add if seen.ready else ready[seen.app].discard)(seen.uid)
            most = max(most, [each.name for each in workloads if len(ready[each.name]) < each.replicas], key=len)
        return most

    def lives(self, workload):
        """The sightings of each of its pods."""
        found = {}
        for seen in self.of(workload):
            found.setdefault(seen.uid, []).append(seen)
        return list(found.values())

    def lag(self, workloads):
        """By how much pods started and stopped late on average, which shows how busy the machine was."""
        late = []
        for each in workloads:
            for life in self.lives(each):
                bound, ready, stopping, gone = (
                    next((seen.at for seen in life if getattr(seen, state)), None)
                    for state in ("node", "ready", "stopping", "gone")
                )
                late += [ready - bound - each.start] if ready else []
                late += [gone - stopping - STOP_SECONDS] if gone else []
        return max(sum(late), 0) / max(len(late), 1)

    def describe(self, subject=None):
        """Of one workload, of one system, or else of all."""
        apps = subject and [each.name for each in getattr(subject, "members", [subject])]
        lines = [(at, f"* {kind}") for kind, at in self.luck.items()]
        lines += [(until, f"* our process is up, after {until - since:.1f} s") for since, until in self.absences]
        lines += [(self.bought, "* a node is bought"), (self.ended, f"* the drain ends; success: {self.succeeded}")]
        states = {}
        for seen in (seen for seen in self.sightings if not apps or seen.app in apps):
            if states.get(seen.uid) != seen.state and seen.at > 0:
                lines.append((seen.at, seen.state))
            states[seen.uid] = seen.state
        timed = sorted((line for line in lines if line[0] is not None), key=lambda line: line[0])
        return "\n".join(f"{at:6.1f}  {text}" for at, text in timed)
