"""What a run shows in Prefect's UI: logs, tables, plots, progress and events.

It is all sent from another thread and may be lost, because the server's health must never hold up a run.
"""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from copy import copy
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID
from weakref import WeakKeyDictionary

from prefect import get_client
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler

from vocoderlib.audio.players import data_uri
from vocoderlib.errors import VocoderError
from vocoderlib.reports.curves import curves_picture
from vocoderlib.utils.background import BackgroundJobs, Job
from vocoderlib.utils.files import fingerprint
from vocoderlib.utils.progress import Progress, listening
from vocoderlib.utils.redaction import redacted
from vocoderlib.workdir import Workdir

_board: ContextVar["Board"] = ContextVar("board")
_PROGRESS_SECONDS = 3
_MOST_ROWS = 200
_MOST_WAITING = 200
_FINISH_SECONDS = 10


@dataclass
class _Bar:
    sent_at: float = 0.0
    artifact: UUID | None = None


class Board(APILogHandler):
    def __init__(self, workdir: Workdir) -> None:
        super().__init__()
        self._workdir = workdir
        self._jobs = BackgroundJobs(_MOST_WAITING)
        self._texts: dict[str, UUID] = {}
        self._bars: WeakKeyDictionary[Progress, _Bar] = WeakKeyDictionary()

    def _later(self, job: Job) -> None:
        context = copy_context()  # Prefect finds the task that an artifact belongs to there
        self._jobs.submit(lambda: context.run(job))

    def _key(self, title: str) -> str:
        return re.sub(r"[^a-z0-9]+", "-", f"{self._workdir.root.name} {title.partition('(')[0]}".lower()).strip("-")

    def emit(self, record: logging.LogRecord) -> None:
        if _board.get(None) is self:  # several flows may run in one process
            record = copy(record)
            record.name = "vocoderlib"  # the UI gives a long one the message's room
            record.msg, record.args = redacted(record.getMessage()), None
            super().emit(record)
            if table := getattr(record, "table", None):
                title, rows = table
                self._later(lambda: create_table_artifact(rows[:_MOST_ROWS], self._key(title), title))

    def markdown(self, title: str, text: str) -> None:
        """An artifact, which a later call with that title replaces."""

        def send() -> None:
            if title not in self._texts:
                self._texts[title] = cast(UUID, create_markdown_artifact(text, self._key(title), title))
                return
            with get_client(sync_client=True) as client:  # its `update_artifact` would copy the text into an event
                client.request("PATCH", "/artifacts/{id}", path_params={"id": self._texts[title]}, json={"data": text})

        self._later(send)

    def curves(self, charts: list[dict[str, Any]]) -> None:
        self.markdown("Curves", f"![Curves]({data_uri('image/svg+xml', curves_picture(charts))})")

    def progress(self, progress: Progress) -> None:
        if not progress.total or (progress not in self._bars and progress.seconds < 1):
            return
        bar = self._bars.setdefault(progress, _Bar())
        if not progress.closed and time.monotonic() - bar.sent_at <= _PROGRESS_SECONDS:
            return
        bar.sent_at = time.monotonic()
        percent = min(100 * progress.done / progress.total, 100)
        text = f"{progress.title}: {progress}"

        def send() -> None:
            if bar.artifact:
                update_progress_artifact(bar.artifact, percent, text)
            else:
                bar.artifact = cast(UUID, create_progress_artifact(percent, description=text))

        self._later(send)

    def event(self, name: str, **payload: object) -> None:
        root = self._workdir.root
        resource = {
            "prefect.resource.id": f"vocoderlib.workdir.{fingerprint(root)}",
            "prefect.resource.name": root.name,
        }
        self._later(lambda: emit_event(f"vocoderlib.{name}", resource, payload={"workdir": str(root), **payload}))

    def finish(self) -> None:
        self._jobs.close()
        self._jobs.wait(_FINISH_SECONDS)


def _adds_something(record: logging.LogRecord) -> bool:
    """A run's state tells of a user's mistake or a stop. Prefect would log it twice more, with tracebacks."""
    error = record.exc_info[1] if record.exc_info else None
    is_in_a_run = _board.get(None) is not None
    if isinstance(error, VocoderError | KeyboardInterrupt) or (is_in_a_run and isinstance(error, OSError)):
        return False
    is_a_tasks_end = record.name == "prefect.task_runs" and str(record.msg).startswith("Finished in state")
    return not (is_in_a_run and is_a_tasks_end and record.levelno == logging.ERROR)


def board() -> Board:
    return _board.get()


@contextmanager
def showing(workdir: Workdir) -> Iterator[Board]:
    own = Board(workdir)
    logger = logging.getLogger("vocoderlib")
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(own)
    for name in ("prefect.flow_runs", "prefect.task_runs"):  # for good: Prefect logs a flow's error after its end
        logging.getLogger(name).addFilter(_adds_something)
    token = _board.set(own)
    try:
        with listening(own.progress):
            yield own
    finally:
        own.finish()
        logger.removeHandler(own)
        _board.reset(token)
