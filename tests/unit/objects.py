"""Snapshots from plain objects, for tests that look below the plan."""

from descheduler.decoding import wire
from descheduler.decoding.builder import SnapshotBuilder


def snapshot_of(*objects, annotations=()):
    builder = SnapshotBuilder(annotations)
    builder.snapshot.kinds.update(wire.KINDS)
    for item in objects:
        builder.add(item["kind"], builder.convert(item["kind"], item))
    return builder.finish()


def under(version, *objects):
    """The objects, with that version on each kubelet."""
    info = {"nodeInfo": {"kubeletVersion": version}}
    return [item | {"status": item["status"] | info} if item["kind"] == "Node" else item for item in objects]
