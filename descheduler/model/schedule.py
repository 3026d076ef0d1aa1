"""Cron schedules with a Kubernetes CronJob's meaning.

APScheduler's own parser numbers weekdays from Monday, needs both day fields to match, and rejects `@hourly`.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 6, _DAYS),
)
_RANGE = re.compile(r"(?:[*?]|(?P<first>\w{1,4})(?:-(?P<last>\w{1,4}))?)(?:/(?P<step>[0-9]{1,4}))?", re.A)
_LONGEST_GAP_DAYS = 8 * 366  # between two leap days


def time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name[:60]!r} is not a time zone, such as Europe/Berlin") from None


class Schedule(str):
    """Five cron fields or a macro, optionally after `CRON_TZ=zone`; checked when it is made."""

    def __init__(self, text: str) -> None:
        words = text.split()
        self.zone = time_zone(words.pop(0).partition("=")[2]) if words and re.match("(CRON_)?TZ=", words[0]) else None
        fields = _MACROS.get(" ".join(words), " ".join(words)).lower().split()
        if len(fields) != 5:
            raise ValueError(f"{text[:60]!r} is not a cron schedule: five fields, such as '*/10 * * * *', or @hourly")
        self._minutes, self._hours, self._days, self._months, self._weekdays = (
            _values(written, *limits) for written, limits in zip(fields, _FIELDS, strict=True)
        )
        self._either_day = not any({"*", "?", "*/1", "?/1"} & set(fields[index].split(",")) for index in (2, 4))
        if not any(self._runs_on(date(2024, 1, 1) + timedelta(days)) for days in range(366)):
            raise ValueError(f"the schedule {text[:60]!r} never fires")

    def next_after(self, moment: float, zone: tzinfo = UTC) -> float:
        """As in a CronJob, a time that daylight saving skips does not fire, and one that it repeats fires twice."""
        zone = self.zone or zone
        first = datetime.fromtimestamp(moment, zone).date()
        for day in filter(self._runs_on, (first + timedelta(days) for days in range(_LONGEST_GAP_DAYS))):
            local = (
                datetime.combine(day, time(hour, minute, fold=fold), zone)
                for hour in self._hours
                for minute in self._minutes
                for fold in (0, 1)
            )
            real = (t.timestamp() for t in local if datetime.fromtimestamp(t.timestamp(), zone).time() == t.time())
            if upcoming := [stamp for stamp in real if stamp > moment]:
                return min(upcoming)
        return float("inf")

    def _runs_on(self, day: date) -> bool:
        matches = (day.day in self._days, day.isoweekday() % 7 in self._weekdays)
        return day.month in self._months and (any(matches) if self._either_day else all(matches))


def _values(written: str, field: str, low: int, high: int, names: tuple[str, ...]) -> set[int]:
    def number(word: str) -> int:
        return names.index(word) + low if word in names else int(word) if word.isdigit() else -1

    values: set[int] = set()
    for part in written.split(","):
        match = _RANGE.fullmatch(part)
        if match:
            first, step = number(match["first"]) if match["first"] else low, int(match["step"] or 1)
            last = number(match["last"]) if match["last"] else first if match["first"] and not match["step"] else high
        if not match or not low <= first <= last <= high or not step:
            raise ValueError(f"{part[:20]!r} is not a valid {field} in a cron schedule ({low}-{high})")
        values.update(range(first, last + 1, step))
    return values
