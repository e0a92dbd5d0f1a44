"""Keeping a deployment's schedule the same as its config's. Schedules that were added in the UI are left alone."""

import logging
import threading
import time
from contextvars import copy_context
from pathlib import Path
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule as PrefectCron

from vocoderlib.config.loading import plain, read_yaml, validated
from vocoderlib.config.training import CronSchedule
from vocoderlib.errors import VocoderError

log = logging.getLogger(__name__)
_SLUG = "from-the-config"
_OLD_PARAMETERS = {"corpora": None, "model": None, "max_epochs": None}  # of the one that version 0.1.0 stored
_WATCH_SECONDS = 10


def _is_ours(schedule: DeploymentSchedule) -> bool:
    return schedule.slug == _SLUG or (not schedule.slug and schedule.parameters == _OLD_PARAMETERS)


def set_schedule(deployment: UUID, wanted: CronSchedule | None) -> None:
    """One that is unchanged stays as it is, so it stays off if someone has turned it off."""
    cron = PrefectCron(cron=wanted.cron, timezone=wanted.timezone) if wanted else None
    with get_client(sync_client=True) as client:
        ours = list(filter(_is_ours, client.read_deployment_schedules(deployment)))
        if [(schedule.slug, schedule.schedule) for schedule in ours] == [(_SLUG, cron)]:
            return
        for schedule in ours:
            client.delete_deployment_schedule(deployment, schedule.id)
        if cron:
            client.create_deployment_schedules(deployment, [DeploymentScheduleCreate(schedule=cron, slug=_SLUG)])


def follow_config(deployment: UUID, path: Path, served: CronSchedule | None) -> None:
    """Set the schedule now, and again whenever the file gives another."""
    set_schedule(deployment, served)
    threading.Thread(target=copy_context().run, args=[_watch, deployment, path, served], daemon=True).start()


def _watch(deployment: UUID, path: Path, served: CronSchedule | None) -> None:
    last_complaint = ""
    while True:
        time.sleep(_WATCH_SECONDS)
        try:
            given = plain(read_yaml(path).get("schedule"))
            wanted = validated(CronSchedule, given, f"{path}: schedule") if given else None
            if wanted != served:
                set_schedule(deployment, wanted)
                log.info("The schedule of %s is now %s.", path, wanted.cron if wanted else "off")
                served = wanted
        except (VocoderError, OSError, HTTPError, ValueError) as error:
            if str(error) != last_complaint:
                log.warning("The schedule stays as it was. %s", error)
            last_complaint = str(error)
