"""The live cluster keeps a deleted pod's slot for a while. No count may take that for a pod."""

from descheduler.decoding import wire
from descheduler.decoding.builder import SnapshotBuilder
from descheduler.execution.cache import ClusterCache
from descheduler.planning.workloads.arrivals import arrivals_of
from descheduler.testing import NOW, node
from tests.operated import stateful


def test_a_statefulsets_next_pod_is_on_its_way_once_the_old_one_has_gone():
    builder = SnapshotBuilder()
    for item in [node("a"), node("b"), *stateful("db", "ab")]:
        builder.add(item["kind"], builder.convert(item["kind"], item))
    cache = ClusterCache(builder)
    cluster = cache.cluster()
    cache.delete_pod(wire.Meta(uid=cache.named("default", "db-0").uid))
    assert arrivals_of(cluster, cache.named("default", "db-1"), NOW, patience=120).total == 1
