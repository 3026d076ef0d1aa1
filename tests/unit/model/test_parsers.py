"""Quantities, selectors, durations and cron: known answers, and properties over any input."""

from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from descheduler.model.duration import format_duration, parse_duration
from descheduler.model.quantity import amount
from descheduler.model.schedule import Schedule
from descheduler.model.selectors import Requirement, Selector, SelectorIndex, parse_selector


def words(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


@pytest.mark.parametrize(
    ("resource", "text", "value"),
    [
        ("cpu", "0.05", 50),
        ("cpu", "1500u", 2),
        ("cpu", 2, 2000),
        ("memory", "1.5Gi", 1536 << 20),
        ("memory", "1e3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "1m", 1),
    ],
)
def test_quantities(resource, text, value):
    assert amount(resource, text) == value


@pytest.mark.parametrize("text", ["", "NaN", "Infinity", "1K", "1_0", " 1", "1\n", "-1", "1e999", "1Gb", "\u0661"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="cpu"):
        amount("cpu", text)


@given(st.integers(0, 10**9))
def test_equal_quantities_have_equal_amounts(number):
    assert amount("memory", f"{number}Ki") == amount("memory", str(number * 1024)) == number * 1024
    assert amount("cpu", f"{number}m") == amount("cpu", f"{number // 1000}.{number % 1000:03}") == number


@given(words(*"0123456789.+-eEmiKMG"))
def test_any_text_is_a_quantity_or_a_value_error(text):
    with suppress(ValueError):
        assert 0 <= amount("memory", text) < 2**63


@given(st.integers(0, 10**8))
def test_durations_survive_a_round_trip(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(words(*"0123456789.+-hmsn"))
def test_any_text_is_a_duration_or_a_value_error(text):
    with suppress(ValueError):
        assert 0 <= parse_duration(text) < 1e10


@pytest.mark.parametrize("text", ["5", "1d", "-1s", "1m 30s", "", "s"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("a=1,b", True),
        ("a == 1 , !c", True),
        ("a in (2, 1)", True),
        ("c notin (1)", True),
        ("c!=1", True),
        ("b=", True),
        ("a>0", True),
        ("c=", False),
        ("b<5", False),
        ("a!=1", False),
    ],
)
def test_selectors(text, matches):
    assert parse_selector(text).matches({"a": "1", "b": ""}) == matches


@pytest.mark.parametrize("text", ["a=b,", "a in b", "a=b c", "a>x", "${x}/a=b", "=b", "a=b=c", "a: b"])
def test_what_is_no_selector(text):
    with pytest.raises(ValueError):
        parse_selector(text)


@given(words("a", "b", " in ", " notin ", *"()=!,<>/ 1"))
def test_any_text_is_a_selector_or_a_value_error(text):
    try:
        selector = parse_selector(text)
    except ValueError:
        return
    assert bool(selector.requirements) == bool(text.strip())
    assert not any(error for requirement in selector.requirements for error in requirement.syntax_errors())


LETTER = st.sampled_from("abc")
REQUIREMENTS = st.builds(
    Requirement, LETTER, st.sampled_from(["In", "NotIn", "Exists", "Later"]), st.lists(LETTER, max_size=3).map(tuple)
)


@given(
    st.lists(st.lists(REQUIREMENTS, max_size=3).map(tuple).map(Selector), max_size=8), st.dictionaries(LETTER, LETTER)
)
def test_the_selector_index_finds_exactly_those_that_match(selectors, labels):
    index = SelectorIndex()
    for number, selector in enumerate(selectors):
        index.add("scope", selector, number)
    assert sorted(index.matching("scope", labels)) == [
        i for i, selector in enumerate(selectors) if selector.matches(labels)
    ]


@pytest.mark.parametrize(
    ("schedule", "after", "fires"),
    [
        ("0 0 * * 0", "2026-01-01T00:00Z", "2026-01-04T00:00Z"),  # 0 is Sunday
        ("0 0 13 * fri", "2026-01-03T00:00Z", "2026-01-09T00:00Z"),  # either day field will do
        ("0 0 */2 * fri", "2026-01-01T00:00Z", "2026-01-02T00:00Z"),
        ("@hourly", "2026-01-01T00:00Z", "2026-01-01T01:00Z"),
        ("*/60 9 ? * SUN-THU", "2026-01-01T10:00Z", "2026-01-04T09:00Z"),
        ("0 0 * * mon-fri/2", "2026-01-05T00:00Z", "2026-01-07T00:00Z"),
        ("10/20 * * * *", "2026-01-01T00:10Z", "2026-01-01T00:30Z"),
        ("0 0 29 2 *", "2026-01-01T00:00Z", "2028-02-29T00:00Z"),
        ("+5,,00007, 0 * * *", "2026-01-01T00:05Z", "2026-01-01T00:07Z"),
        ("0 0 */01 * fri", "2026-01-02T00:00Z", "2026-01-09T00:00Z"),
        ("@every 1h30m", "2026-01-01T00:00Z", "2026-01-01T01:30Z"),
        ("CRON_TZ=Asia/Kolkata 0 9 * * *", "2026-01-01T00:00Z", "2026-01-01T03:30Z"),
    ],
)
def test_cron_means_what_it_does_in_a_cronjob(schedule, after, fires):
    assert (
        Schedule(schedule).next_after(datetime.fromisoformat(after).timestamp())
        == datetime.fromisoformat(fires).timestamp()
    )


@pytest.mark.parametrize(
    "text", ["", "* * * *", "60 * * * *", "* * * * 7", "@every 1d", "*/0 * * * *", "5-1 * * * *", "TZ=Mars * * * * *"]
)
def test_what_is_no_schedule(text):
    with pytest.raises(ValueError):
        Schedule(text)


def test_every_counts_whole_seconds_and_an_impossible_date_never_fires():
    assert [Schedule(f"@every {each}").every for each in ("2.9s", "10ms", "0", "-5m")] == [2, 1, 1, 1]
    assert Schedule("0 0 29 2 *").fires and not Schedule("0 0 30 2 *").fires


@given(
    st.integers(0, 59),
    st.integers(0, 23),
    st.integers(1_700_000_000, 1_900_000_000),
    st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe"]),
)
def test_a_daily_schedule_fires_at_its_local_time(minute, hour, now, zone):
    fires = Schedule(f"{minute} {hour} * * *").next_after(now, ZoneInfo(zone))
    local = datetime.fromtimestamp(fires, ZoneInfo(zone))
    assert (local.hour, local.minute) == (hour, minute) and now < fires <= now + 2 * 86400


@given(st.lists(st.just("*") | words(*"0123456789*/,-?", "mon", "jan", "TZ="), min_size=4, max_size=6).map(" ".join))
def test_any_text_is_a_schedule_or_a_value_error(text):
    with suppress(ValueError):
        assert Schedule(text).next_after(1.8e9) > 1.8e9
