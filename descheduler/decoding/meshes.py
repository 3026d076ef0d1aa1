"""What a service mesh adds to a pod, and so says nothing about the pod's own program."""

from descheduler.decoding import wire

_PROXIES = frozenset(("istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"))
_CONTAINERS = _PROXIES | {"istio-init", "istio-validation", "linkerd-init", "kuma-init", "consul-connect-inject-init"}
# Istio mounts some of these in the program's containers too.
_VOLUMES = ("istio-data", "istio-envoy", "workload-certs", "workload-socket", "credential-socket")


def own_containers(containers: list[wire.Container], sidecars: list[wire.Container]) -> list[wire.Container]:
    """All but a mesh's proxy. In a gateway, which runs nothing else, the proxy is the program."""
    own = [each for each in containers if each.name not in _PROXIES] or containers
    return own + [each for each in sidecars if each.name not in _PROXIES]


def is_mesh_volume(spec: wire.PodSpec, name: str) -> bool:
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    users = {each.name for each in containers if any(mount.name == name for mount in each.volume_mounts or ())}
    return name in _VOLUMES or (bool(users) and users <= _CONTAINERS)
