"""The annotation on a released pod: all that any later run needs to finish its surge, or to undo it."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from descheduler.model.pod import SURGE, Owner, Pod

# A ReplicaSet with a pod too many deletes the one that costs least. Nobody else picks this number, so we know our own.
LOWEST_DELETION_COST = "-2147483629"
_CLOCK_SKEW = 60  # between the process that wrote a mark and the API server


class SurgeMark(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The chart's admission policy lets the hash label come back only with the value that stands here."""

    hash: str
    replica_set: str
    replica_set_uid: str
    deployment: str
    deployment_uid: str
    since: int
    until: int
    available: int  # pods of the workload before the release, this one included
    min_ready_seconds: int = 0
    profile: str = ""
    strategy: str = ""
    moves: bool = True  # false for a removal, whose replacement may land anywhere

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def controller(self) -> Owner:
        return Owner("ReplicaSet", self.replica_set, self.replica_set_uid, controller=True, api_version="apps/v1")

    @property
    def keeper(self) -> Owner:
        """Not a controller: it only has the released pod collected when the Deployment goes."""
        return Owner("Deployment", self.deployment, self.deployment_uid, api_version="apps/v1")

    def replacement_among(self, pods: Iterable[Pod]) -> Pod | None:
        """The ReplicaSet's newest pod, if that is younger than the surge."""
        made = (pod for pod in pods if pod.active and pod.owner and pod.owner.uid == self.replica_set_uid)
        young = (pod for pod in made if not pod.released and pod.created >= self.since - _CLOCK_SKEW)
        return max(young, key=lambda pod: (pod.created, not pod.ready), default=None)


def mark_of(pod: Pod) -> SurgeMark | None:
    return parse_mark(pod.annotations.get(SURGE, ""))


def parse_mark(text: str) -> SurgeMark | None:
    with suppress(msgspec.MsgspecError, RecursionError):
        return msgspec.json.decode(text, type=SurgeMark)
    return None
