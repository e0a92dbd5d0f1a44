"""Messages and progress on standard error, which leaves standard output for results."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vocoderlib.utils.progress import Progress, listening
from vocoderlib.utils.redaction import printable

_QUIET_SECONDS = 0.5
_LINE_SECONDS = 10


class _Console(logging.Handler):
    """Bars on a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: Any = None
        self._shown: dict[Progress, Any] = {}
        self._drawing = threading.RLock()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)

    def show(self, progress: Progress) -> None:
        if progress not in self._shown and (progress.closed or progress.seconds < _QUIET_SECONDS):
            return
        with self._drawing:
            if self._bars or sys.stderr.isatty():
                self._draw(progress)
            else:
                self._print(progress)
            if progress.closed:
                del self._shown[progress]

    def _print(self, progress: Progress) -> None:
        if progress.closed or time.monotonic() - self._shown.get(progress, -_LINE_SECONDS) >= _LINE_SECONDS:
            self._shown[progress] = time.monotonic()
            print(f"{printable(progress.title)}: {progress}", file=sys.stderr, flush=True)

    def _draw(self, progress: Progress) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, TextColumn
        from rich.progress import Progress as Bars

        if not self._bars:
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(24),
                TextColumn("{task.fields[text]}", markup=False),
            )
            self._bars = Bars(
                *columns, console=Console(stderr=True, soft_wrap=True), refresh_per_second=4, redirect_stdout=False
            )
            self._bars.start()
        if progress not in self._shown:
            self._shown[progress] = self._bars.add_task(printable(progress.title), text="")
        self._bars.update(self._shown[progress], total=progress.total, completed=progress.done, text=str(progress))
        if progress.closed and len(self._shown) == 1:
            self._bars.stop()
            self._bars = None


def say(text: str) -> None:
    """A result, on standard output. A file's name must not be able to drive the terminal."""
    print(printable(text))


@contextmanager
def console() -> Iterator[None]:
    """Send the library's log and progress to standard error."""
    logger = logging.getLogger("vocoderlib")
    handler = _Console()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    with listening(handler.show):
        yield
