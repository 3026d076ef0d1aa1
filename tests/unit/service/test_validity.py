"""When a certificate's dates are worth a line in the log."""

import pytest
from structlog.testing import capture_logs

from descheduler.service.http.validity import Validity, ValidityLog

DAY = 86400


def logged(life, *days):
    log = ValidityLog()
    with capture_logs() as logs:
        for day in days:
            log.check([Validity("tls.crt", DAY, (1 + life) * DAY)], (1 + day) * DAY)
    return [f"{entry['log_level']}: {entry['event'].removeprefix('The certificate ')}" for entry in logs]


@pytest.mark.parametrize(
    ("life", "day", "lines"),
    [
        (90, -0.1, ["error: is not yet valid"]),
        (90, 61, []),  # cert-manager renews on day 60
        (1, 0.7, []),
        (90, 82, ["warning: expires soon"]),
        (3650, 3600, []),
        (3650, 3621, ["warning: expires soon"]),
        (90, 90.1, ["error: has expired"]),
    ],
)
def test_the_warning_comes_in_proportion_to_its_life(life, day, lines):
    assert logged(life, day) == lines


def test_a_warning_is_repeated_daily_and_an_error_at_once_and_every_ten_minutes():
    assert len(logged(90, 82, 82.5, 83.1)) == 2
    assert logged(90, 89.99, *(90 + minutes / 1440 for minutes in (1, 2, 9, 12)))[1:] == ["error: has expired"] * 2
