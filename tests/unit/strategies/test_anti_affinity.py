"""RemovePodsViolatingInterPodAntiAffinity."""

from descheduler.testing import node, pod, replicas
from tests.specs import (
    apart,
    moves,
)
from tests.unit.strategies.plans import evicted, run

ABC = [node(name, 10000, zone=name) for name in "abc"]


def test_of_a_conflicting_pair_the_less_important_goes():
    pair = [pod(name, "a", app="web", priority=rank, affinity=apart("web")) for name, rank in (("high", 9), ("low", 1))]
    assert moves(run(ABC + pair, RemovePodsViolatingInterPodAntiAffinity={})) == {"low": "b c"}


def test_anti_affinity_is_read_as_the_scheduler_reads_it():
    args = {"RemovePodsViolatingInterPodAntiAffinity": {}}
    assert evicted(ABC + replicas("web", "aa", affinity=apart("web", "no-such-key")), **args) == []
    namesakes = [pod("web", "a", affinity=apart("web", namespaceSelector={})), pod("web", "a", namespace="other")]
    assert [row.namespace for row in run(ABC + namesakes, **args).evictions] == ["default"]
    pair = replicas("web", "aa", affinity=apart("web"))
    pair[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert evicted(ABC + pair, **args) == []


def test_preferred_anti_affinity_is_opt_in_and_stops_when_nothing_is_better():
    def outcome(on, **args):
        return evicted(
            ABC + replicas("web", on, affinity=apart("web", weight=50)), RemovePodsViolatingInterPodAntiAffinity=args
        )

    assert (outcome("aab"), outcome("aab", includePreferred=True), outcome("aabc", includePreferred=True)) == (
        [],
        ["web-0"],
        [],
    )
