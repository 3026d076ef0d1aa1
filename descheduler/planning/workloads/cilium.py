"""Finds a Cilium under which a traffic stop does more harm than a plain eviction.

Before pull request 42170 (42708 in 1.18), Cilium dropped an endpoint that is neither serving nor terminating, and
sent the next packet of each of its connections to another pod, which resets it. A terminating pod keeps them.
"""

import re

from descheduler.model.owners import DAEMON_SET
from descheduler.model.pod import Pod
from descheduler.simulation.cluster.cluster import Cluster

_MENDED_IN = (1, 18, 5)
_AGENT_IMAGE = re.compile(r"(?:.*[/-])?cilium(?:-distroless)?(?:[:@][^/]*)?")
_TAG = re.compile(r":v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?[^/]*$", re.ASCII)


def why_cilium_resets(cluster: Cluster) -> str:
    """Empty if no agent is that old. A client's node decides, so one such agent is enough."""
    known = cluster.until_admission
    if "cilium" not in known:
        known["cilium"] = _why(cluster)
    why: str = known["cilium"]
    return why


def _why(cluster: Cluster) -> str:
    daemon_sets = (pods for workload, pods in cluster.index.workloads.items() if workload.kind == DAEMON_SET.kind)
    agents = (pod for pods in daemon_sets if _agent_image(pods[0]) for pod in pods if not pod.finished)
    one_for_each_image = {pod.shape.images: pod for pod in agents}.values()
    versions = {_version(_agent_image(pod)) for pod in one_for_each_image}
    if not versions or min(versions) >= _MENDED_IN:
        return ""
    found = _dotted(min(versions)) or "of unknown version"
    return f"Cilium {found} may then reset open connections, as versions before {_dotted(_MENDED_IN)} do"


def _agent_image(pod: Pod) -> str:
    """Empty for any other pod. Cilium finds its agents by their label, so the clouds' own builds have that too.

    Without the label, an image's name counts only beside a version.
    """
    named = [image for image in pod.shape.images if _AGENT_IMAGE.fullmatch(image)]
    is_labelled = pod.labels.get("k8s-app") == "cilium"
    return next(iter([*named, *pod.shape.images] if is_labelled else filter(_version, named)), "")


def _version(image: str) -> tuple[int, ...]:
    """Empty, and so lower than any, if the tag does not tell."""
    found = _TAG.search(image.partition("@")[0])
    return tuple(map(int, found.groups("0"))) if found else ()


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
