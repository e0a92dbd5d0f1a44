"""Links from a run's page in Prefect to its report and its samples."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from prefect.settings import get_current_settings

from vocoderlib.config.settings import Config
from vocoderlib.tasks.board import board
from vocoderlib.utils.files import fingerprint
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
HOST_VARIABLE = "VOCODER_REPORT_HOST"
"""`serve` sets it to the address of its own server, for the runs that it starts."""


def hosted_folders() -> Path:
    """A symbolic link for each work folder that `serve` hosts. A run adds its own, as the form may have changed it."""
    return get_current_settings().home / "vocoderlib-reports"


def address_of(config: Config) -> str | None:
    """Where the work folder can be seen: under `report_url`, or else on the server that `serve` started."""
    if config.report_url:
        return f"{config.report_url.rstrip('/')}/{quote(config.workdir.name)}"
    return hosted_address(Workdir(config.workdir))


def hosted_address(workdir: Workdir) -> str | None:
    if not (host := os.environ.get(HOST_VARIABLE)):
        return None
    link = hosted_folders() / fingerprint(workdir.root)
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(workdir.root)
    return f"{host}/reports/{link.name}"


def show_links(config: Config) -> None:
    if not (address := address_of(config)):
        return
    report, samples = (f"{address}/{name}" for name in ("report.html", "samples/"))
    log.info("See and hear this run at %s", report)
    links = [f"[Report](<{report}>): curves, scores and findings.", f"[Samples](<{samples}>): every epoch's audio."]
    board().markdown("Report", "\n\n".join(links))
