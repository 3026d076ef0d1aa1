"""The temporary PreferNoSchedule taints. Each carries its expiry, so one left by a kill is swept later."""

import math
import time
from collections.abc import Callable
from functools import partial

import structlog
from msgspec.structs import replace

from descheduler.errors import ClusterError
from descheduler.kube.client import Client
from descheduler.kube.updates import set_steering
from descheduler.model.snapshot import Snapshot

_MARGIN_SECONDS = 5
log = structlog.get_logger()


def sweep(client: Client, snapshot: Snapshot) -> None:
    """Removes expired taints, from the cluster and from the snapshot."""
    now = time.time()
    for name, node in snapshot.nodes.items():
        if node.steered_until is not None and node.steered_until <= now:
            try:
                set_steering(client, name, lambda expiry: expiry if expiry and expiry > now else None)
                snapshot.nodes[name] = replace(node, steered_until=None)
            except ClusterError as error:
                snapshot.warnings.append(f"an expired steering taint could not be removed: {error}")
                return


class Steering:
    def __init__(self, client: Client, wave_seconds: float) -> None:
        self._client, self._seconds = client, wave_seconds + _MARGIN_SECONDS
        self.ours: dict[str, int] = {}  # node, and the expiry that was set
        self.released: set[str] = set()  # the watch may still show these as tainted
        self.held: set[str] = set()

    def keep_only(self, wanted: set[str], stopping: Callable[[], object]) -> bool:
        """Makes `wanted` the tainted nodes. True if that changed any."""
        wanted, before = wanted - self.held, set(self.ours)
        for node in sorted(before - wanted):
            self._release(node)
        for node in sorted(wanted):
            if self.ours.get(node, 0) < time.time() + self._seconds / 2 and not stopping():
                # Noted first: a patch that times out may still have been applied.
                self.ours[node] = expiry = math.ceil(time.time() + self._seconds)
                self.released.discard(node)
                set_steering(self._client, node, partial(_later, expiry))
        return before != wanted

    def hold(self, node: str, seconds: float) -> None:
        """Leaves an emptied node tainted, or it would refill before an autoscaler removes it."""
        set_steering(self._client, node, lambda _: math.ceil(time.time() + seconds))
        self.ours.pop(node, None)
        self.held.add(node)

    def close(self) -> None:
        for node in sorted(self.ours):
            try:
                self._release(node, urgent=True)
            except ClusterError as error:
                log.warning("A steering taint stays until a later run sweeps it", node=node, err=str(error))
                if not error.status:
                    return

    def _release(self, node: str, *, urgent: bool = False) -> None:
        mine = self.ours[node]  # a later expiry is another run's, or a hold
        set_steering(self._client, node, lambda expiry: expiry if expiry and expiry > mine else None, urgent=urgent)
        del self.ours[node]
        self.released.add(node)


def _later(expiry: int, present: int | None) -> int:
    return max(expiry, present or 0)
