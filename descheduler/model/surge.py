"""The annotation on a released pod: all that any later run needs to finish its surge, or to undo it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta

from descheduler.model.owners import DEPLOYMENT, REPLICA_SET, Owner

# A ReplicaSet with a pod too many deletes the one that costs least. Nobody else picks this number, so we know our own.
LOWEST_DELETION_COST = "-2147483629"
CLOCK_SKEW = 60  # seconds, between the process that wrote a mark and the API server
_LONGEST_MARK = 8192
# A mark from 0.1.0 does not state its rules, but its strategy tells them.
_RULES_OF_EARLIER_MARKS: dict[str, dict[str, object]] = {
    "Drain": {"while_draining": True, "reserved_for": 120},
    "DrainGuard": {"while_draining": True, "inevitable": True},
}
_Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=253)]
_Moment = Annotated[int, Meta(ge=0, le=10**11)]  # Unix seconds
_Int32 = Annotated[int, Meta(ge=0, lt=2**31)]


class SurgeMark(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The chart's admission policy lets the pod go back only to the ReplicaSet that stands here."""

    hash: _Name
    replica_set: _Name
    replica_set_uid: _Name
    deployment: _Name
    deployment_uid: _Name
    since: _Moment
    until: _Moment
    available: _Int32  # pods of the workload before the release, this one included
    min_ready_seconds: _Int32 = 0
    profile: str = ""
    strategy: str = ""
    moves: bool = True  # false for a removal, whose replacement may land anywhere
    pod_uid: str = ""  # of the pod that it was written to; empty in the marks of earlier releases
    while_draining: bool | None = None  # it is undone once its node is no longer being drained
    reserved_for: _Int32 = 0  # seconds for which a periodic process leaves it to the process that began it
    inevitable: bool = False  # someone else is evicting the pod, so the surge outlives the process that began it
    annotations: dict[str, str] = {}  # those that its release added

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def replica_set_owner(self) -> Owner:
        kind, api_version = REPLICA_SET.kind, REPLICA_SET.api_version
        return Owner(kind, self.replica_set, self.replica_set_uid, controller=True, api_version=api_version)

    @property
    def deployment_owner(self) -> Owner:
        return Owner(DEPLOYMENT.kind, self.deployment, self.deployment_uid, api_version=DEPLOYMENT.api_version)


def believed_mark(text: str, *, pod_uid: str, owners: Sequence[Owner], created: float) -> SurgeMark | None:
    """Anyone who can write a pod can write our annotation, and people copy annotations along with templates.

    So it counts only on the pod that it names, if that is older than the surge and has a released pod's owners.
    """
    mark = _parsed(text) if len(text) <= _LONGEST_MARK else None
    if mark is None or mark.pod_uid not in ("", pod_uid) or not created - CLOCK_SKEW <= mark.since <= mark.until:
        return None
    deployment = DEPLOYMENT, mark.deployment, mark.deployment_uid
    replica_set = REPLICA_SET, mark.replica_set, mark.replica_set_uid
    named = {(owner.type, owner.name, owner.uid): owner for owner in owners}
    controllers = {identity for identity, owner in named.items() if owner.controller}
    is_back = bool(mark.pod_uid) and controllers == {replica_set}  # by hand, so that the mark is still to be removed
    return mark if is_back or (deployment in named and controllers <= {deployment, replica_set}) else None


@lru_cache(256)
def _parsed(text: str) -> SurgeMark | None:
    try:
        mark = msgspec.json.decode(text, type=SurgeMark)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return None
    rules = _RULES_OF_EARLIER_MARKS.get(mark.strategy, {}) if mark.while_draining is None else {}
    return msgspec.structs.replace(mark, **rules)
