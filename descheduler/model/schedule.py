"""Cron schedules with a Kubernetes CronJob's meaning.

APScheduler's own parser numbers weekdays from Monday, needs both day fields to match, and rejects `@hourly`.
"""

import math
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from descheduler.model.duration import parse_duration

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_NUMBER = re.compile(r"\+?0*([0-9]{1,19})")
_ANY = ("*", "?")
_LONGEST_GAP_DAYS = 8 * 366  # between two leap days


def time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name[:60]!r} is not a time zone, such as Europe/Berlin") from None


class Schedule(str):
    """Five cron fields, a macro or `@every 90m`, optionally after `CRON_TZ=zone`; checked when it is made."""

    zone: tzinfo | None = None
    every: int | None = None  # seconds, for `@every`

    def __init__(self, text: str) -> None:
        words = text.split()
        if words and words[0].startswith(("TZ=", "CRON_TZ=")):
            self.zone = time_zone(words.pop(0).partition("=")[2])
        if len(words) == 2 and words[0] == "@every":
            self.every = _period(words[1])
            return
        fields = _MACROS.get(" ".join(words), " ".join(words)).lower().split()
        if len(fields) != len(_FIELDS):
            raise ValueError(
                f"{text[:60]!r} is not a cron schedule: five fields, such as '*/10 * * * *', @hourly or '@every 90m'"
            )
        minutes, hours, days, months, weekdays = (
            field.read(written) for field, written in zip(_FIELDS, fields, strict=True)
        )
        self._minutes, self._hours, self._months = minutes.values, hours.values, months.values
        self._days, self._weekdays = days.values, weekdays.values
        self._either_day = not (days.has_star or weekdays.has_star)

    @property
    def fires(self) -> bool:
        """False for such as `0 0 31 2 *`, with which people switch a CronJob off."""
        return self.next_after(0) < math.inf

    def next_after(self, moment: float, zone: tzinfo = UTC) -> float:
        """As in a CronJob, a time that daylight saving skips does not fire, and one that it repeats fires twice.

        `@every` counts from 1970 here, so that a window does not shift with each run.
        """
        if self.every:
            return (moment // self.every + 1) * self.every
        zone = self.zone or zone
        first = datetime.fromtimestamp(moment, zone).date()
        for day in filter(self._runs_on, (first + timedelta(days) for days in range(_LONGEST_GAP_DAYS))):
            local = (
                datetime.combine(day, time(hour, minute, fold=fold), zone)
                for hour in self._hours
                for minute in self._minutes
                for fold in (0, 1)
            )
            stamps = (each.timestamp() for each in local if _exists(each))
            if upcoming := [stamp for stamp in stamps if stamp > moment]:
                return min(upcoming)
        return math.inf

    def _runs_on(self, day: date) -> bool:
        if day.month not in self._months or not (self._minutes and self._hours):
            return False
        on_day, on_weekday = day.day in self._days, day.isoweekday() % 7 in self._weekdays
        return (on_day or on_weekday) if self._either_day else (on_day and on_weekday)


def _exists(local: datetime) -> bool:
    """False in the hour that daylight saving skips."""
    return datetime.fromtimestamp(local.timestamp(), local.tzinfo).time() == local.time()


def _period(duration: str) -> int:
    """A CronJob drops fractions of a second, and takes anything below one second, or negative, as one."""
    seconds = int(parse_duration(duration.removeprefix("-")))
    return 1 if duration.startswith("-") else max(seconds, 1)


class _Selection(NamedTuple):
    values: set[int]
    has_star: bool  # a `*` with no step above 1


class _Field(NamedTuple):
    """One of the five fields. `names` may stand for its values, from the lowest on."""

    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def read(self, written: str) -> _Selection:
        values: set[int] = set()
        has_star = False
        for part in filter(None, written.split(",")):
            try:
                chosen = self._range(part)
            except ValueError:
                raise ValueError(
                    f"{part[:20]!r} is not a valid {self.name} in a cron schedule ({self.low}-{self.high})"
                ) from None
            values.update(chosen)
            has_star = has_star or (part.startswith(_ANY) and chosen.step == 1)
        return _Selection(values, has_star)

    def _range(self, part: str) -> range:
        span, slash, step = part.partition("/")
        start, dash, end = span.partition("-")
        if start in _ANY:
            first, last = self.low, self.high
        elif dash:
            first, last = self._value(start), self._value(end)
        else:
            first = self._value(start)
            last = self.high if slash else first
        if not self.low <= first <= last <= self.high:
            raise ValueError
        return range(first, last + 1, _number(step) if slash else 1)  # which refuses a step of 0

    def _value(self, word: str) -> int:
        return self.low + self.names.index(word) if word in self.names else _number(word)


def _number(word: str) -> int:
    if not (match := _NUMBER.fullmatch(word)):
        raise ValueError
    return int(match[1])


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day", 1, 31),
    _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _Field("weekday", 0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)
