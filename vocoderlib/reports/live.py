"""Keeping report.html up to date while a run goes on."""

import logging
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, Self

from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
# Often at first, while someone is watching. The page is megabytes, and a run can last a month.
_SHORTEST_PAUSE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300
_PAUSE_SHARE = 0.05
CurvesListener = Callable[[list[dict[str, Any]]], None]


def draw_report(workdir: Workdir, next_in: float | None = None, show_curves: CurvesListener | None = None) -> bool:
    """Gives whether it worked. A fault in drawing never ends a run, nor hides the fault that did."""
    try:
        from vocoderlib.reports.run import write_report  # the trainer seldom needs it

        curves = write_report(workdir, next_in)
        if curves and show_curves:
            show_curves(curves)
    except Exception as error:
        log.warning("%s could not be drawn: %s", workdir.report, error)
        return False
    return True


class LiveReport:
    """Draws from `start` on, in a thread, and once more when its `with` block ends, however that ends."""

    def __init__(self, workdir: Workdir, show_curves: CurvesListener | None = None) -> None:
        self._workdir = workdir
        self._show_curves = show_curves
        self._thread = threading.Thread(target=copy_context().run, args=[self._keep_drawing], daemon=True)
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        return self

    def start(self) -> None:
        self._thread.start()

    def _keep_drawing(self) -> None:
        began = time.monotonic()
        while not self._ended.is_set():
            pause = min(max(_PAUSE_SHARE * (time.monotonic() - began), _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            was_drawn = draw_report(self._workdir, pause, self._show_curves)
            self._ended.wait(pause if was_drawn else _LONGEST_PAUSE_SECONDS)

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()
        draw_report(self._workdir, show_curves=self._show_curves)
