"""Series that name nodes stay bounded."""

from prometheus_client import Counter

from descheduler.service.telemetry.series import MOST_SERIES, OTHER, QUIET_SECONDS, NodeCounter

LABELS = ("expected", "actual", "strategy")


def pairs():
    counter = Counter("pairs", "", LABELS, registry=None)

    def counts():
        totals = [sample for sample in counter.collect()[0].samples if sample.name == "pairs_total"]
        return {(sample.labels["expected"], sample.labels["actual"]): sample.value for sample in totals}

    return NodeCounter(counter, LABELS, node_labels=LABELS[:2]), counts


def test_the_series_of_a_node_go_with_it():
    counter, counts = pairs()
    for expected, actual in (("a", "a"), ("a", "gone"), ("gone", "a"), ("a", "")):
        counter.add(1, 0, expected=expected, actual=actual, strategy="s")
    counter.keep_only({"a"})
    assert counts() == {("a", "a"): 1, ("a", ""): 1}


def test_past_the_cap_the_sum_stays_right_until_a_quiet_series_makes_way():
    counter, counts = pairs()
    for number in range(MOST_SERIES + 5):
        counter.add(1, 0, expected="a", actual=str(number), strategy="s")
    assert (len(counts()), counts()[OTHER, OTHER]) == (MOST_SERIES + 1, 5)
    counter.add(1, 1, expected="a", actual="0", strategy="s")
    counter.add(1, QUIET_SECONDS, expected="a", actual="new", strategy="s")
    assert [counts().get(("a", actual)) for actual in ("0", "1", "new")] == [2, None, 1]
