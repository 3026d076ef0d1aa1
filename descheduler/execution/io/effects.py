"""Carries out the executor's commands, and turns what the cluster says into events."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder, put_in_order
from descheduler.errors import ClusterError
from descheduler.execution import commands, events
from descheduler.kube import gates, lookups, readiness, surges
from descheduler.kube.client import Client
from descheduler.kube.evictions import evict, rehearse_eviction
from descheduler.kube.updates import set_steering
from descheduler.model.answer import Answer, Result
from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove
from descheduler.planning.planner import Planner
from descheduler.simulation.cluster.cluster import Cluster

_ADMISSION_SECONDS = 1.0  # for a pod that the webhook has just gated to reach etcd
# The replacement will add the healthy pod that these lack.
_LETS_A_SURGE_START = (Result.ACCEPTED, Result.BUDGET_SPENT, Result.BUDGET_STALE)


class Webhook(Protocol):
    """Gates the new pods of an owner for as long as one is expected."""

    def expect(self, key: str, *, namespace: str, owner_uid: str, name: str, seconds: float) -> None: ...

    def forget(self, key: str) -> None: ...


@dataclass(kw_only=True)
class Effects:
    """Several threads call it at once. Whatever the API server does, the result is an event and no exception."""

    client: Client
    builder: SnapshotBuilder
    announce: Callable[[commands.Announcing], None]
    webhook: Webhook | None
    stopping: Callable[[], str]  # why no more may be evicted, or ""
    save_state: Callable[[], str]  # writes the state, and returns what went wrong
    _forgot_at: float = 0

    def carry_out(self, command: commands.Command) -> events.Reply | None:
        if isinstance(command, commands.Read):
            return self._read(command)
        if isinstance(command, commands.Placing):
            return self._place(command)
        if isinstance(command, commands.CleanupWrite):
            return self._write_cleanup(command)
        if isinstance(command, commands.Disrupting):
            return self._move_pod(command)
        if isinstance(command, commands.Replan):
            return _replan(command)
        if isinstance(command, commands.Announcing):
            self.announce(command)
        elif isinstance(command, commands.SaveState) and (problem := self.save_state()):
            return events.Trouble(problem)
        return None

    def _move_pod(self, command: commands.Disrupting) -> events.Reply:
        match command:
            case commands.Evict() | commands.Release():
                return events.Answered(command.pod, self._disrupt(command))
            case commands.IntendStop() | commands.StopTraffic():
                return self._stop_traffic(command)
            case commands.GiveBack():
                return self._give_back(command)

    def _disrupt(self, command: commands.Evict | commands.Release) -> Answer | None:
        if self.stopping() and not (isinstance(command, commands.Evict) and command.despite_stop):
            return None
        pod, trigger = command.pod, _trigger(command.planned)
        try:
            if isinstance(command, commands.Evict):
                if why := readiness.why_still_needed(self.client, pod, command.budgets, command.replacement):
                    return Answer(Result.BUDGET_STALE, why, retry_after=1)
                return evict(
                    self.client,
                    pod,
                    command.grace_seconds,
                    trigger,
                    only_if_released=command.planned.surge,
                    only_if_unready=command.only_if_unready,
                    avoids_conflict=command.avoids_conflict,
                )
            rehearsal = rehearse_eviction(self.client, pod, trigger)
            if rehearsal.result not in _LETS_A_SURGE_START:
                return rehearsal
            return surges.release(self.client, pod, command.mark)
        except ClusterError as error:  # the credentials or the certificate, so nothing was sent
            return Answer(Result.REJECTED, str(error))

    def _stop_traffic(self, command: commands.IntendStop | commands.StopTraffic) -> events.TrafficStopAnswered:
        pod, intent = command.pod, command.intent
        try:
            if isinstance(command, commands.StopTraffic):
                return events.TrafficStopAnswered(pod, intent, readiness.stop_traffic(self.client, pod, intent))
            rehearsal = command.rehearse and rehearse_eviction(self.client, pod, _trigger(command.rehearse))
            if rehearsal and rehearsal.result != Result.ACCEPTED:
                return events.TrafficStopAnswered(pod, intent, refusal=rehearsal)
            return events.TrafficStopAnswered(pod, intent, readiness.intend_stop(self.client, pod, intent))
        except ClusterError as error:
            return events.TrafficStopAnswered(pod, intent, problem=str(error))

    def _give_back(self, undo: commands.GiveBack) -> events.GivenBack:
        pod, mark, surplus = undo.pod, undo.mark, undo.surplus
        try:
            if not (undo.must_go or surges.has_replica_set(self.client, pod, mark)):
                return events.GivenBack(pod, done=False)
            if surplus and not surges.make_cheapest(self.client, surplus, may_be_ready=undo.surplus_was_ready):
                return events.GivenBack(pod, done=False)
            done = surges.give_back(self.client, pod, mark, only_if_ready=pod.ready)
            if surplus and not done:
                surges.restore_deletion_cost(self.client, surplus)
        except ClusterError as error:
            return events.GivenBack(pod, done=False, problem=str(error))
        return events.GivenBack(pod, done=done)

    def _write_cleanup(self, command: commands.CleanupWrite) -> events.CleanupAnswered:
        try:
            match command:
                case commands.Unmark(pod, mark):
                    surges.give_back(self.client, pod, mark)
                case commands.RestoreCost(pod):
                    surges.restore_deletion_cost(self.client, pod)
                case commands.ResumeTraffic(pod):
                    readiness.resume_traffic(self.client, pod)
                case commands.Unreserve(pod, node):
                    gates.withdraw_nomination(self.client, pod, node)
                case commands.Untaint(node, until):
                    set_steering(
                        self.client, node, lambda found: found if found and found > until else None, urgent=True
                    )
        except ClusterError as error:
            return events.CleanupAnswered(command, str(error))
        return events.CleanupAnswered(command)

    def _read(self, command: commands.Read) -> events.Reply:
        match command:
            case commands.Check():
                return self._check(command)
            case commands.AskOwner(pod, owner, since):
                with suppress(ClusterError):  # the report then lacks the reason
                    return events.OwnerAnswered(pod, lookups.creation_refusal(self.client, pod.namespace, owner, since))
                return events.OwnerAnswered(pod)
            case commands.AskServices(pod, replacement, names):
                try:
                    return events.ServicesAnswered(pod, lookups.service_without(self.client, pod, replacement, names))
                except ClusterError as error:  # that holds up the eviction, and no undo
                    return events.ServicesAnswered(pod, f"(not known: {error})")

    def _check(self, check: commands.Check) -> events.Checked | events.BrokenOff:
        if check.saves_state:
            self.save_state()  # the last write of the cycle reports it, if the state cannot be written
        self.client.throttle("/api/v1")
        try:
            as_read = self._pod(check.pod) if check.confirm else None
        except ClusterError as error:
            return events.BrokenOff(str(error))
        return events.Checked(
            check.pod, as_read, gates.rehearse_lifting(self.client, check.pod) if check.rehearse_gate else ""
        )

    def _pod(self, pod: Pod) -> wire.Pod | None:
        with suppress(*MALFORMED):
            body = lookups.read_object(self.client, "Pod", pod.namespace, pod.name)
            if body and isinstance(raw := self.builder.convert("Pod", body), wire.Pod):
                return raw
        return None

    def _place(self, command: commands.Placing) -> events.Reply | None:
        try:
            match command:
                case commands.Expect(pod, owner, name, seconds) if self.webhook:
                    self.webhook.expect(
                        pod.uid, namespace=pod.namespace, owner_uid=owner.uid, name=name, seconds=seconds
                    )
                case commands.Forget(pod) if self.webhook:
                    self.webhook.forget(pod.uid)
                    self._forgot_at = time.monotonic()
                case commands.Ungate(pod, node):
                    return self._ungate(pod, node)
                case commands.LiftAllGates(namespaces):
                    self.client.pause(max(self._forgot_at + _ADMISSION_SECONDS - time.monotonic(), 0))
                    gated = lookups.gated_pods(self.client, namespaces[0] if len(namespaces) == 1 else "")
                    answers = [self._ungate(pod, "") for pod in gated if pod.namespace in namespaces]
                    return next((each for each in answers if each.problem and not each.evicted), None)
                case commands.Reserve(pod, node):
                    gates.nominate(self.client, pod, node)
                case commands.Taint() | commands.KeepTainted():
                    return self._taint(command)
        except ClusterError as error:
            return events.Trouble(f"a direct landing failed: {error}")
        return None

    def _taint(self, write: commands.Taint | commands.KeepTainted) -> events.NodeWritten:
        try:
            if isinstance(write, commands.KeepTainted):
                set_steering(self.client, write.node, lambda _: write.until)
            elif not self.stopping():
                set_steering(self.client, write.node, lambda present: max(write.until, present or 0))
        except ClusterError as error:
            return events.NodeWritten(write, str(error))
        return events.NodeWritten(write)

    def _ungate(self, pod: Pod, node: str) -> events.Ungated:
        try:
            refusal = gates.ungate(self.client, pod, node)
        except ClusterError as error:
            return events.Ungated(pod, str(error))
        return events.Ungated(pod, refusal, evicted=bool(refusal))


def _trigger(planned: PlannedMove) -> str:
    return f"{planned.step.profile}/{planned.step.name}"


def _replan(command: commands.Replan) -> events.Replanned:
    cluster = Cluster(put_in_order(command.snapshot))
    cluster.steered = cluster.nodes.named(command.tainted)
    plan = Planner(cluster, command.policy, command.schedulers, command.now, command.counts).run(advise=False)
    return events.Replanned(command.batch, plan.evictions, command.snapshot.pods)
