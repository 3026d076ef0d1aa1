"""Lists a kind as a stream of objects. A list that is cut off or has expired is an error, never a shorter list."""

import time
from collections.abc import Callable

import msgspec

from descheduler.decoding import wire
from descheduler.decoding.builder import MALFORMED, SnapshotBuilder
from descheduler.decoding.jsonlist import Envelope, split
from descheduler.errors import ClusterError
from descheduler.kube.client import ATTEMPTS, READ_TIMEOUT, Client
from descheduler.kube.resources import RESOURCES

PAGE = 1000
LIST_SECONDS = 600.0
_FIRST_BYTE_FROM_CACHE = 60.0  # before 1.33 the server encodes the whole list first
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_PACKED = {"Accept-Encoding": "gzip"}  # as client-go asks; unpacking costs less than TLS on the plain bytes


class BrokenList(ClusterError):
    """Worth starting again, without what was read so far."""


class _ListMeta(wire.Wire):
    resource_version: str = ""
    more: str = msgspec.field(name="continue", default="")


class _List(wire.Wire):
    kind: str
    metadata: _ListMeta
    items: list[int] | None


def list_objects(
    client: Client,
    kind: str,
    builder: SnapshotBuilder,
    take: Callable[[str, wire.Object], object],
    *,
    cached: bool = False,
    namespace: str = "",
    doubt: Callable[[str, bytes, Exception], None] | None = None,
    patience: float = 0,
) -> str:
    """Hands each object to `take`, and returns the list's resourceVersion.

    `cached` asks for one response from the API server's watch cache, which spares etcd but may lag a little.
    With `patience`, there is one attempt, which ends after about so many seconds.
    """
    path, deadline = RESOURCES[kind].path(namespace), time.monotonic() + (patience or LIST_SECONDS)
    query: dict[str, object] = {"resourceVersion": 0} if cached else {"limit": PAGE}
    timeout, wishes = (_FIRST_BYTE_FROM_CACHE, _PACKED) if cached else (READ_TIMEOUT, None)
    timeout, attempts = (patience, 1) if patience else (timeout, ATTEMPTS)
    page: _List | None = None
    while page is None or page.metadata.more:
        try:
            response = client.read(path, query, timeout=timeout, wishes=wishes, attempts=attempts)
        except ClusterError as error:
            if error.status == 410:
                raise BrokenList(f"the list of {RESOURCES[kind]} expired between pages") from None
            raise
        page = None
        try:
            for raw in split(client.chunks(response, path, deadline, is_strict=bool(patience))):
                if isinstance(raw, Envelope):
                    page = msgspec.json.decode(raw, type=_List)
                    continue
                try:
                    take(kind, builder.decode(kind, raw))
                except MALFORMED as error:
                    (doubt or builder.doubt)(kind, bytes(raw), error)
            if page is None or page.kind != f"{kind}List":
                raise ValueError("the answer is not such a list")
        except (ClusterError, *MALFORMED) as error:
            raise BrokenList(f"the list of {RESOURCES[kind]} did not arrive whole: {error}") from None
        if page.metadata.more == query.get("continue"):
            raise BrokenList(f"the list of {RESOURCES[kind]} repeats a page")
        query = {"limit": PAGE, "continue": page.metadata.more}
    return page.metadata.resource_version


def list_pods_quickly(client: Client, builder: SnapshotBuilder) -> str:
    """Like `list_objects` from the cache, in protobuf, which costs the API server and this process far less."""
    from descheduler.decoding.protobuf import UnusualEncoding, read_pods

    path, deadline = RESOURCES["Pod"].path(), time.monotonic() + LIST_SECONDS
    wishes = _PACKED | {"Accept": f"{_PROTOBUF}, application/json"}
    response = client.read(path, {"resourceVersion": 0}, timeout=_FIRST_BYTE_FROM_CACHE, wishes=wishes)
    try:
        if response.headers.get("Content-Type", "").startswith(_PROTOBUF):  # a proxy may speak only JSON
            return read_pods(client.chunks(response, path, deadline), builder)
    except UnusualEncoding:
        builder.snapshot.pods.clear()
    except (ClusterError, ValueError) as error:
        raise BrokenList(f"the list of pods did not arrive whole: {error}") from None
    response.close()
    return list_objects(client, "Pod", builder, builder.add, cached=True)
