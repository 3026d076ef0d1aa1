"""Tells from a Service or a pod whether a cloud load balancer sends requests straight to pods.

The type LoadBalancer does not show that. Most such balancers, and MetalLB, send to nodes, whose proxies follow Ready.
"""

import msgspec

from descheduler.decoding import wire

_AWS_CLASS = "service.k8s.aws/nlb"
_AUTO_MODE_CLASS = "eks.amazonaws.com/nlb"  # its targets are pods unless the Service says otherwise
_NODES_PORT = "0"  # under which GKE lists a group of nodes
_AWS_GATES = ("target-health.elbv2.k8s.aws/", "target-health.alb.ingress.k8s.aws/")


class _NegStatus(msgspec.Struct):
    network_endpoint_groups: dict[str, str] = {}  # by port


def cloud_balancer(service: wire.Service) -> str:
    """The cloud's name, or "" if the Service shows no such load balancer."""
    marks, balancer_class = service.metadata.annotations or wire.ServiceAnnotations(), service.spec.load_balancer_class
    if marks.alb_targets == "ip" or _has_nlb_for_pods(marks, balancer_class):
        return "AWS"
    return "GKE" if marks.neg_status and _has_group_of_pods(marks.neg_status) else ""


def is_aws_target(spec: wire.PodSpec) -> bool:
    """Also where an Ingress chooses IP targets. GKE's gate proves nothing: pods get it without any load balancer."""
    return any(gate.condition_type.startswith(_AWS_GATES) for gate in spec.readiness_gates or ())


def _has_nlb_for_pods(marks: wire.ServiceAnnotations, balancer_class: str | None) -> bool:
    if marks.aws_type == "nlb-ip":
        return True
    if balancer_class == _AUTO_MODE_CLASS:
        return marks.nlb_targets != "instance"
    # The older controller, which serves all other Services, ignores the target type.
    return marks.nlb_targets == "ip" and (marks.aws_type == "external" or balancer_class == _AWS_CLASS)


def _has_group_of_pods(status: str) -> bool:
    """The annotation cloud.google.com/neg proves nothing: GKE also puts it on Services that no Ingress uses."""
    try:
        groups = msgspec.json.decode(status, type=_NegStatus).network_endpoint_groups
    except (msgspec.MsgspecError, RecursionError):
        return False
    return any(port != _NODES_PORT for port in groups)
