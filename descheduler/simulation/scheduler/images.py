"""ImageLocality: a node scores for the images that it has, the more so the more nodes have them."""

from functools import lru_cache, partial

import numpy as np

from descheduler.model.node import tagged
from descheduler.model.pod import Shape
from descheduler.simulation.cluster.cluster import Cluster
from descheduler.simulation.scheduler.feasible import Points

_MIB = 2**20
_SMALL_IMAGE, _LARGE_IMAGE = 23 * _MIB, 1000 * _MIB


def can_score(cluster: Cluster, shape: Shape) -> bool:
    """False for most images of a large cluster, which too few nodes hold."""
    images = shape.init_images + shape.images + _mounted(cluster, shape)
    return sum(weight for weight, _ in _held(cluster, images)) > _SMALL_IMAGE


def image_points(cluster: Cluster, shape: Shape) -> Points:
    """For every node."""
    points_of = cluster.cached("image points", lambda: lru_cache(64)(partial(_points, cluster)))
    return points_of(shape.init_images + shape.images, _mounted(cluster, shape))


def _mounted(cluster: Cluster, shape: Shape) -> tuple[str, ...]:
    return shape.volumes.images if cluster.behaviour.scores_image_volumes else ()


def _held(cluster: Cluster, images: tuple[str, ...]) -> list[tuple[int, list[str]]]:
    """For each that some node has: its size times the share of nodes that do, and those nodes."""
    held = filter(None, map(cluster.snapshot.images.get, map(tagged, images)))
    return [(int(size * (len(holders) / len(cluster.nodes))), holders) for size, holders in held]


def _points(cluster: Cluster, images: tuple[str, ...], mounted: tuple[str, ...]) -> Points:
    total = np.zeros(len(cluster.nodes))
    for weight, holders in _held(cluster, images + mounted):
        total[cluster.nodes.named(holders)] += weight
    most = _LARGE_IMAGE * max(len(images + mounted if cluster.behaviour.caps_image_volumes_alike else images), 1)
    return (100 * (np.clip(total, _SMALL_IMAGE, most) - _SMALL_IMAGE) / (most - _SMALL_IMAGE)).astype(np.int16)
