"""What the log says at each level."""

import json
import logging

import structlog

from descheduler.logs import configure_logs, log_progress


def test_progress_is_logged_even_where_other_news_is_not(capsys):
    before = dict(structlog.get_config())
    try:
        configure_logs(logging.WARNING, as_json=True)
        structlog.get_logger().info("Evicted pod")
        log_progress("3 of 7 moved")
    finally:
        structlog.configure(**before)
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert [(line["msg"], line["progress"]) for line in lines] == [("Still working", "3 of 7 moved")]
