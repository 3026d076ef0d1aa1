"""structlog, set up to write the Go descheduler's text and JSON formats, which people's parsers expect."""

import json
import logging
import os
import sys
import time
from collections.abc import MutableMapping
from datetime import UTC, datetime
from typing import Any

import structlog

from descheduler.model.pod import Pod
from descheduler.planning.plan import PlannedMove

_Entry = MutableMapping[str, Any]


def configure_logs(level: int, as_json: bool) -> None:
    structlog.configure(
        processors=[structlog.processors.format_exc_info, _json if as_json else _text],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    logging.getLogger().addHandler(logging.NullHandler())  # libraries would otherwise write lines in neither format


def log_eviction(planned: PlannedMove, message: str = "Evicted pod") -> None:
    """The message and its first five keys are the Go descheduler's, which people parse."""
    step = planned.step
    keys = {"pod": planned.pod, "reason": planned.reason, "strategy": step.name, "node": planned.node}
    structlog.get_logger().info(message, **keys, profile=step.profile, expectedNode=",".join(planned.expected[:3]))


def log_progress(text: str) -> None:
    """At any level: without a terminal, a long run would otherwise look hung."""
    always = structlog.wrap_logger(None, wrapper_class=structlog.make_filtering_bound_logger(logging.INFO))
    always.info("Still working", progress=text)


def _text(_: object, level: str, entry: _Entry) -> str:
    head = f"{level[0].upper().replace('D', 'I')}{datetime.now(UTC):%m%d %H:%M:%S.%f} {os.getpid():7} descheduler]"
    message = json.dumps(entry.pop("event"))
    pairs = (
        f"{key}={json.dumps(value.key if isinstance(value, Pod) else value, default=str)}"
        for key, value in entry.items()
    )
    return "\r\x1b[K" * (sys.stderr.isatty() and os.environ.get("TERM") != "dumb") + " ".join((head, message, *pairs))


def _json(_: object, level: str, entry: _Entry) -> str:
    def encode(value: object) -> object:
        return {"name": value.name, "namespace": value.namespace} if isinstance(value, Pod) else str(value)

    return json.dumps(
        {"ts": round(time.time() * 1000, 3), "level": level, "msg": entry.pop("event"), **entry}, default=encode
    )
