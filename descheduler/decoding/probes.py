"""The pods whose probes are not known."""

from collections.abc import Iterable

from msgspec.structs import replace

from descheduler.model.pod import Pod, Shape


def mark_probes_unknown(pods: Iterable[Pod]) -> None:
    """For pods from a file that left probes out. Those that shared a Shape still do."""
    unknown: dict[int, tuple[Shape, Shape]] = {}  # holding the old Shape keeps its id from being used again
    for pod in pods:
        shape = pod.shape
        if id(shape) not in unknown:
            unknown[id(shape)] = shape, replace(shape, has_readiness_probe=None)
        pod.shape = unknown[id(shape)][1]
