"""Carries out the state machine's commands, and turns what the cluster says into events."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder
from descheduler.errors import ClusterError
from descheduler.execution import commands, events
from descheduler.execution.announcer import Announcer
from descheduler.kube import lookups, pods
from descheduler.kube.client import Client
from descheduler.kube.evictions import evict
from descheduler.kube.updates import set_steering
from descheduler.model.pod import Pod
from descheduler.planning.plan import Eviction

_ADMISSION_SECONDS = 1.0  # for a pod that the webhook has just gated to reach etcd
_HAS_CONDITION = ("ReplicaSet", "ReplicationController")


class Webhook(Protocol):
    """Gates the new pods of an owner for as long as one is expected."""

    def expect(self, key: str, *, namespace: str, owner_uid: str, name: str, seconds: float) -> None: ...

    def forget(self, key: str) -> None: ...


@dataclass(kw_only=True)
class Effects:
    """Raises ClusterError where the run cannot go on. A question that will be asked again just goes unanswered."""

    client: Client
    builder: SnapshotBuilder
    announcer: Announcer
    webhook: Webhook | None
    grace_seconds: int | None
    stopping: Callable[[], str]  # why no more may be evicted, or ""
    remember: Callable[[], str]  # writes the state, and returns what went wrong
    _forgot_at: float = 0

    def carry_out(self, command: commands.Command) -> events.Reply | None:
        if isinstance(command, commands.Read):
            return self._read(command)
        if isinstance(command, commands.NodeWrite):
            return self._write_node(command)
        if isinstance(command, commands.Direction):
            return self._direct(command)
        match command:
            case commands.Evict(eviction):
                return self._evict(eviction)
            case commands.Release(pod, mark):
                answer = None if self.stopping() else pods.release(self.client, pod, mark)
                return events.Answered(pod, answer, to_release=True)
            case commands.GiveBack(pod, replacement):
                try:
                    pods.give_back(self.client, pod, replacement)
                except ClusterError as error:
                    return events.NotGivenBack(pod, str(error))
            case commands.Remember():
                return events.Trouble(problem) if (problem := self.remember()) else None
            case commands.Announce():
                self.announcer.announce(command)
            case commands.AnnounceRefusal(eviction, answer):
                self.announcer.refused(eviction, answer)
        return None

    def _evict(self, eviction: Eviction) -> events.Answered:
        if self.stopping():
            return events.Answered(eviction.pod, None)
        trigger = f"{eviction.step.profile}/{eviction.step.name}"
        answer = evict(self.client, eviction.pod, self.grace_seconds, trigger, only_if_released=eviction.surge)
        return events.Answered(eviction.pod, answer)

    def _read(self, command: commands.Read) -> events.Reply:
        match command:
            case commands.Check(pod, scopes, confirm):
                self.client.throttle("/api/v1")
                as_read = self._pod(pod) if confirm else None
                return events.Checked(pod, self._readings(scopes), as_read)
            case commands.Reread(scopes):
                return events.WasRead(self._readings(scopes))
            case commands.AskOwner():
                return self._ask_owner(command)
            case commands.AskServices():
                return self._ask_services(command)

    def _readings(self, scopes: Iterable[commands.Scope]) -> events.Readings:
        return {scope: lookups.read_again(self.client, *scope) for scope in scopes}

    def _pod(self, pod: Pod) -> wire.Pod | None:
        with suppress(*MALFORMED):
            body = lookups.read_object(self.client, "Pod", pod.namespace, pod.name)
            if body and isinstance(raw := self.builder.convert("Pod", body), wire.Pod):
                return raw
        return None

    def _ask_owner(self, question: commands.AskOwner) -> events.OwnerAnswered:
        pod, readings, refusal = question.pod, {}, ""
        with suppress(ClusterError):
            readings = self._readings(question.scopes)
            if question.owner.kind not in _HAS_CONDITION:
                refusal = lookups.creation_refusal(self.client, pod.namespace, question.owner, question.since)
        return events.OwnerAnswered(pod, readings, refusal)

    def _ask_services(self, question: commands.AskServices) -> events.ServicesAnswered:
        pod = question.pod
        try:
            if name := self._service_without(question):
                return events.ServicesAnswered(
                    pod, {}, waiting_for=f"the Service {name} to send traffic to the new pod"
                )
            return events.ServicesAnswered(pod, self._readings(question.scopes))
        except ClusterError as error:
            return events.ServicesAnswered(pod, {}, waiting_for=f"an answer ({error})")

    def _service_without(self, question: commands.AskServices) -> str:
        services = question.services
        if services is None:
            found = lookups.read_again(self.client, "Service", question.pod.namespace, "").services
            candidates = found.get(question.pod.namespace, ())
            services = tuple(service.name for service in candidates if service.selector.matches(question.pod.labels))
        return lookups.service_without(self.client, question.pod, question.replacement, services)

    def _write_node(self, command: commands.NodeWrite) -> events.Trouble | None:
        node, until = command.node, command.until
        if isinstance(command, commands.Taint):
            if not self.stopping():
                set_steering(self.client, node, lambda present: max(until, present or 0))
            return None
        try:
            if isinstance(command, commands.Hold):
                set_steering(self.client, node, lambda _: until)
            else:
                set_steering(self.client, node, lambda found: found if found and found > until else None, urgent=True)
        except ClusterError as error:
            if not error.status:
                raise
            left = "may refill" if isinstance(command, commands.Hold) else "stays tainted until a later run"
            return events.Trouble(f"the node {node} {left}: {error}")
        return None

    def _direct(self, command: commands.Direction) -> events.Trouble | None:
        try:
            match command:
                case commands.Expect(pod, owner, name, seconds) if self.webhook:
                    self.webhook.expect(
                        pod.uid, namespace=pod.namespace, owner_uid=owner.uid, name=name, seconds=seconds
                    )
                case commands.Forget(pod) if self.webhook:
                    self.webhook.forget(pod.uid)
                    self._forgot_at = time.monotonic()
                case commands.LetIn(pod, node):
                    self._let_in(pod, node)
                case commands.LiftAllGates(namespaces):
                    time.sleep(max(self._forgot_at + _ADMISSION_SECONDS - time.monotonic(), 0))
                    for pod in lookups.gated_pods(self.client, namespaces[0] if len(namespaces) == 1 else ""):
                        pods.lift_gate(self.client, pod)
                case commands.Reserve(pod, node):
                    pods.nominate(self.client, pod, node, marked=True)
                case commands.Unreserve(pod):
                    pods.withdraw_nomination(self.client, pod)
        except ClusterError as error:
            return events.Trouble(f"a direct landing failed: {error}")
        return None

    def _let_in(self, pod: Pod, node: str) -> None:
        try:
            if node:
                pods.nominate(self.client, pod, node)
        finally:  # whatever became of the nomination, the pod must run
            pods.lift_gate(self.client, pod)
