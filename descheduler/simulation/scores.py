"""kube-scheduler's score plugins.

Each takes the indexes of the feasible nodes and gives them 0 to 100, or None when all would score alike.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from descheduler.model.node import HOSTNAME, STEERING, tagged, tolerates
from descheduler.simulation.attempt import Attempt, spread_nodes, within
from descheduler.simulation.cluster import SCORED_CPU, SCORED_MEMORY, Cluster
from descheduler.simulation.nodes import Indexes, Values

_MIB = 2**20
_SMALL_IMAGE, _LARGE_IMAGE = 23 * _MIB, 1000 * _MIB
_SCORED_ROWS = {"cpu": SCORED_CPU, "memory": SCORED_MEMORY}


def taint_toleration(attempt: Attempt, among: Indexes) -> Values | None:
    tolerations = attempt.shape.rules.tolerations
    counts = attempt.nodes.soft_taints(tolerations)
    if np.count_nonzero(attempt.steered) and not tolerates(tolerations, STEERING):
        counts = attempt.steered + (0 if counts is None else counts)
    scaled = None if counts is None else _scaled(counts[among])
    return None if scaled is None else 100 - scaled


def node_affinity(attempt: Attempt, among: Indexes) -> Values | None:
    added = attempt.profile.added
    terms = attempt.shape.rules.preferred + (added.preferred if added else ())
    return _scaled(attempt.nodes.preference(terms)[among]) if terms else None


def node_resources_fit(attempt: Attempt, among: Indexes) -> Values | None:
    cluster, profile, demand = attempt.cluster, attempt.profile, attempt.shape.demand
    total: Values | None = None
    weights: Values | float = 0.0
    for name, weight in profile.resources:
        row = _SCORED_ROWS.get(name)
        asked = demand.of(name) if row is None else demand.scored_incoming[row - SCORED_CPU]
        row = _counted_row(cluster, name, asked) if row is None else row
        if row is None:
            continue
        room, offered = _room(cluster, row)
        score = np.minimum(attempt.used(row) + asked, room)  # worked in place from here on: this is the hottest loop
        if profile.scoring == "LeastAllocated":
            np.subtract(room, score, out=score)
        score *= 100
        score /= room
        np.floor(score, out=score)
        if profile.scoring == "RequestedToCapacityRatio":
            score = _ratio_table(profile.ratio_shape)[score.astype(np.intp)]
            offered = np.where(score > 0, offered, 0.0)
        score *= weight * offered
        total, weights = score if total is None else total + score, weights + weight * offered
    if total is None:
        return None
    total /= np.maximum(weights, 1)
    mean = total[among]
    result: Values = np.floor(mean + 0.5 if profile.scoring == "RequestedToCapacityRatio" else mean)
    return result


def balanced_allocation(attempt: Attempt, among: Indexes) -> Values | None:
    cluster, demand = attempt.cluster, attempt.shape.demand
    asked = [(_counted_row(cluster, name, demand.of(name)), demand.of(name)) for name in attempt.profile.balanced]
    rows = [(row, value, *_room(cluster, row)) for row, value in asked if row is not None]
    no_requests = not any(value for _, value in asked)
    if len(rows) < 2 or (no_requests and cluster.behaviour.skips_balance_without_requests):
        return None
    offered = [offers for _, _, _, offers in rows]
    after = _balance([(attempt.used(row) + value) / room for row, value, room, _ in rows], offered)[among]
    if not cluster.behaviour.scores_change_in_balance:
        return after
    before = _balance([attempt.used(row) / room for row, _, room, _ in rows], offered)[among]
    return 50 + np.floor((50 + after - before) / 2)


def _balance(shares: list[Values], offers: list[Values | float]) -> Values:
    """100 on a node whose resources are all equally full, less their standard deviation in percent."""
    shares = [np.minimum(share, 1) for share in shares]
    if len(shares) == 2:
        deviation = np.abs(shares[0] - shares[1]) * (offers[0] * offers[1] / 2)
    else:
        offered = np.array([np.broadcast_to(each, len(shares[0])) for each in offers])
        count = np.maximum(offered.sum(0), 1)
        deviation = np.sqrt((offered * (shares - (offered * shares).sum(0) / count) ** 2).sum(0) / count)
    result: Values = np.floor((1 - deviation) * 100)
    return result


def pod_topology_spread(attempt: Attempt, among: Indexes) -> Values | None:
    soft = [spread for spread in attempt.spread if not spread.hard]
    if not soft:
        return None
    cluster, nodes = attempt.cluster, attempt.nodes
    # Under the system defaults a node without a key merely skips that constraint; otherwise it scores 0.
    keys = [each.key for each in soft] if attempt.shape.spread or attempt.profile.default_spread is not None else []
    keyed = np.logical_and.reduce([nodes.domains(key).present[among] for key in keys]) if keys else slice(None)
    scored = among[keyed]
    if not len(scored):
        return None
    raw = np.zeros(len(scored))
    for spread in soft:
        domains = nodes.domains(spread.key)
        places = attempt.counted_by(spread)
        if spread.key == HOSTNAME:
            counts = np.bincount(places, minlength=len(nodes) + 1)[scored]
            raw += (counts * math.log(len(scored) + 2) + (spread.max_skew - 1)) * domains.present[scored]
        else:
            ids = domains.ids[scored]
            counts = domains.tally(within(places, spread_nodes(cluster, spread, attempt.shape.rules, keys)))
            by_domain = counts * math.log(np.count_nonzero(np.bincount(ids)) + 2) + (spread.max_skew - 1)
            by_domain[-1] = 0
            raw += by_domain[ids]
    raw = np.floor(raw + 0.5)
    most, result = raw.max(), np.zeros(len(among))
    result[keyed] = np.floor(100 * (most + raw.min() - raw) / most) if most else 100
    return result


def inter_pod_affinity(attempt: Attempt, among: Indexes) -> Values | None:
    profile, shape = attempt.profile, attempt.shape
    pulls = [
        (term.key, sign * term.weight, attempt.matching(term))
        for sign, terms in ((1, shape.affinity), (-1, shape.anti_affinity))
        for term in terms
        if term.weight
    ]
    if pulls or not profile.ignore_others_preferences:
        for term, attracts, holders in attempt.terms_about:
            if weight := (term.weight or profile.hard_affinity_weight) if attracts else -term.weight:
                pulls.append((term.key, weight, attempt.present(holders)))
    if not pulls:
        return None
    raw = np.zeros(len(among))
    for key, weight, places in pulls:
        domains = attempt.nodes.domains(key)
        raw += weight * domains.tally(places)[domains.ids[among]]
    raw -= raw.min()
    return np.floor(100 * (raw / raw.max())) if raw.any() else None


def image_locality(attempt: Attempt, among: Indexes) -> Values | None:
    cluster, images = attempt.cluster, attempt.shape.init_images + attempt.shape.images
    if not cluster.snapshot.images:
        return None
    mounted = attempt.shape.volume_images if cluster.behaviour.scores_image_volumes else ()
    scores = cluster.cached("image scores", lambda: lru_cache(16)(partial(_image_scores, cluster)))(images, mounted)
    return None if scores is None else scores[among]


SCORES: dict[str, Callable[[Attempt, Indexes], Values | None]] = {
    "TaintToleration": taint_toleration,
    "NodeAffinity": node_affinity,
    "NodeResourcesFit": node_resources_fit,
    "NodeResourcesBalancedAllocation": balanced_allocation,
    "PodTopologySpread": pod_topology_spread,
    "InterPodAffinity": inter_pod_affinity,
    "ImageLocality": image_locality,
}
ALL = frozenset(SCORES)
SEE_TERMINATING = frozenset({"NodeResourcesFit", "NodeResourcesBalancedAllocation", "InterPodAffinity"})


def weighted(attempt: Attempt, among: Indexes, plugins: frozenset[str] = ALL) -> dict[str, Values]:
    results = {}
    for name, weight in attempt.profile.weights.items():
        if name in plugins and (scores := SCORES[name](attempt, among)) is not None:
            results[name] = scores if weight == 1 else scores * weight
    return results


def _scaled(raw: Values | Indexes) -> Values | None:
    most = raw.max()
    return np.floor(100 * raw / most) if most else None


def _counted_row(cluster: Cluster, name: str, asked: int) -> int | None:
    """An extended resource is scored only for a pod that asks for it."""
    return (
        cluster.rows.get(name) if name != "pods" and (asked or name in ("cpu", "memory", "ephemeral-storage")) else None
    )


def _room(cluster: Cluster, row: int) -> tuple[Values, Values | float]:
    """Allocatable, made safe to divide by, and 1 where the node offers the resource at all."""

    def build() -> tuple[Values, Values | float]:
        offered = cluster.allocatable[row] > 0
        return np.maximum(cluster.allocatable[row], 1), 1.0 if offered.all() else offered.astype(float)

    return cluster.cached(("room", row), build)


@lru_cache(16)
def _ratio_table(shape: tuple[tuple[int, int], ...]) -> Values:
    def score(percent: int) -> int:
        for (left, low), (right, high) in zip(shape[:1] + shape, shape, strict=False):
            if percent <= right:
                return low + int((high - low) * (percent - left) / (right - left)) if right > left else high
        return shape[-1][1]

    return np.array([score(percent) for percent in range(101)], float)


def _image_scores(cluster: Cluster, images: tuple[str, ...], mounted: tuple[str, ...]) -> Values | None:
    held = filter(None, map(cluster.snapshot.images.get, map(tagged, images + mounted)))
    weights = [(int(size * (len(holders) / len(cluster.nodes))), holders) for size, holders in held]
    if sum(weight for weight, _ in weights) <= _SMALL_IMAGE:  # as for most images of a large cluster
        return None
    total = np.zeros(len(cluster.nodes))
    for weight, holders in weights:
        total[cluster.nodes.named(holders)] += weight
    most = _LARGE_IMAGE * max(len(images + mounted if cluster.behaviour.caps_image_volumes_alike else images), 1)
    return np.floor(100 * (np.clip(total, _SMALL_IMAGE, most) - _SMALL_IMAGE) / (most - _SMALL_IMAGE))
