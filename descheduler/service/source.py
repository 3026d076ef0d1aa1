"""Where a snapshot comes from: a file, or the cluster. The `kubernetes` package is imported only for the latter."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from descheduler.decoding.builder import SnapshotBuilder
from descheduler.kube.clock import Clock
from descheduler.model.owners import JOB
from descheduler.model.snapshot import Snapshot
from descheduler.options import Options
from descheduler.planning.policy import Policy

if TYPE_CHECKING:
    from descheduler.kube.client import Client
    from descheduler.kube.reader import Reading


class Source:
    def __init__(self, options: Options, progress: Callable[[str], None]) -> None:
        self._options, self._progress = options, progress
        self.clock = Clock()  # the local time, until the client has had an answer

    @cached_property
    def client(self) -> "Client":
        from descheduler.kube.client import Client

        options = self._options
        return Client(options.kubeconfig, options.qps, options.burst, context=options.context, clock=self.clock)

    @property
    def name(self) -> str:
        return (
            f"snapshot {self._options.snapshot_file}"
            if self._options.snapshot_file
            else f"{self.client.name} ({self.client.host})"
        )

    def read_live(
        self, policy: Policy | None, *, extra_kinds: Callable[[Snapshot], set[str]] = lambda _: set()
    ) -> "Reading[SnapshotBuilder]":
        from descheduler.kube.reader import read_cluster

        new_builder = partial(
            SnapshotBuilder, policy.annotations if policy else (), keeps_images=self._options.periodic
        )
        reading = read_cluster(self.client, policy, new_builder, self._progress, extra_kinds=extra_kinds)
        self._with_version(reading.builder.snapshot)
        if not self._options.periodic:
            _count_as_terminating(reading.builder.snapshot, self._options.own_pod)
        return reading

    def read(self, policy: Policy | None, *, extra_kinds: Callable[[Snapshot], set[str]] = lambda _: set()) -> Snapshot:
        if not self._options.snapshot_file:
            return self._at_its_time(self.read_live(policy, extra_kinds=extra_kinds).builder.snapshot)
        from descheduler.decoding.saved import read_snapshot

        self._progress("reading the snapshot")
        snapshot = read_snapshot(*self._options.snapshot_files, annotations=policy.annotations if policy else ())
        return self._at_its_time(self._with_version(snapshot))

    def _at_its_time(self, snapshot: Snapshot) -> Snapshot:
        snapshot.taken_at = self._options.at or snapshot.taken_at
        return snapshot

    def _with_version(self, snapshot: Snapshot) -> Snapshot:
        snapshot.version = self._options.kubernetes_version or snapshot.version
        return snapshot


def _count_as_terminating(snapshot: Snapshot, own_pod: str) -> None:
    """A Job's pod ends with this run. It takes up room meanwhile, but is no load, and keeps no node in use."""
    namespace, _, name = own_pod.partition("/")
    for pod in snapshot.pods if name else ():
        if pod.name == name and pod.namespace == namespace and pod.owned_by(JOB.kind):
            pod.terminating = True


def time_of(snapshot: Snapshot) -> float:
    """A saved snapshot is planned as of when it was taken, so that it gives the plan that the cluster gave."""
    return snapshot.taken_at or time.time()
