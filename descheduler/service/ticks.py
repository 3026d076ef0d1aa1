"""APScheduler as the clock. Its job only raises a flag: the main thread starts the cycles, so they cannot overlap."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import structlog
from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from descheduler.model.schedule import Schedule
from descheduler.options import Options
from descheduler.supervisor import WORK_SECONDS, Supervisor

log = structlog.get_logger()


class _CronTrigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        moment = self._schedule.next_after((previous_fire_time or now).timestamp())
        return datetime.fromtimestamp(moment, UTC) if moment < float("inf") else None


class _Scheduler(BackgroundScheduler):  # type: ignore[misc]
    """APScheduler starts its thread itself, so that shows by a pulse that it lives. It runs the job too."""

    def __init__(self, supervisor: Supervisor) -> None:
        defaults = {"misfire_grace_time": None, "coalesce": True}
        super().__init__(timezone=UTC, job_defaults=defaults, executors={"default": DebugExecutor()})
        self._supervisor = supervisor

    def _process_jobs(self) -> float:
        self._supervisor.pulse(WORK_SECONDS)
        pause: float | None = super()._process_jobs()
        return WORK_SECONDS / 4 if pause is None else min(pause, WORK_SECONDS / 4)


@contextmanager
def ticks(options: Options, supervisor: Supervisor, on_tick: Callable[[], None]) -> Iterator[None]:
    scheduler = _Scheduler(supervisor)
    if options.schedule and options.schedule.every:  # a CronJob counts from its creation, and first waits
        scheduler.add_job(on_tick, IntervalTrigger(seconds=options.schedule.every, timezone=UTC))
    elif options.schedule:
        if not options.schedule.fires:
            log.warning("The schedule never fires, so no cycle will run", schedule=str(options.schedule))
        scheduler.add_job(on_tick, _CronTrigger(options.schedule))
    else:
        scheduler.add_job(
            on_tick,
            IntervalTrigger(seconds=max(options.interval, 0.001), timezone=UTC),
            next_run_time=datetime.now(UTC),
        )
    scheduler.start()
    try:
        yield
    finally:
        if not supervisor.failure:  # it waits for the thread, which may be the one that has stalled
            scheduler.shutdown(wait=False)
