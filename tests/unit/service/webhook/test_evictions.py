"""Which evictions the webhook's process refuses from its table, without asking the guard."""

from descheduler.service.webhook.evictions import HoldTable

REPEATS = {"shop/web-0": ("uid-0", "wait", 10.0)}


def test_only_the_held_pod_is_refused_and_the_guard_hears_of_it_once():
    table = HoldTable(lambda: 5.0)
    table.replace(REPEATS)
    assert [table.repeat("shop", "web-1", ""), table.repeat("shop", "web-0", "another")] == [None, None]
    assert table.replace(REPEATS) == []
    assert [table.repeat("shop", "web-0", uid) for uid in ("", "uid-0")] == [(429, "wait")] * 2
    assert [table.replace({}), table.replace({}), table.repeat("shop", "web-0", "")] == [["uid-0"], [], None]


def test_a_table_that_is_not_renewed_holds_no_pod_past_its_time():
    table = HoldTable(iter([100, 109.9, 110]).__next__)
    table.replace(REPEATS)
    assert [table.repeat("shop", "web-0", "") for _ in range(2)] == [(429, "wait"), None]
