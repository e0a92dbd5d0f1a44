"""Sending to the trackers. Each has a thread of its own, so an outage holds up neither training nor the others."""

import logging
import time
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from vocoderlib.config.plugins import LOGGERS, check_options
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError, missing_extra
from vocoderlib.training.metrics_file import Row
from vocoderlib.training.trackers import PluginLogger, TensorBoard, Tracker, Wandb, has_wandb_key, wandb_mode
from vocoderlib.utils.background import BackgroundJobs
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_MOST_WAITING = 10_000
_CLOSE_SECONDS = 60
_CLOSE_SECONDS_AFTER_FAILURE = 10


def check_loggers(config: Config) -> None:
    """Before any work: do the plug-ins' options fit, is TensorBoard installed, and has W&B a key?"""
    settings = config.logging
    for name, options in settings.loggers.items():
        check_options(LOGGERS.get(name), options, f"logging.loggers.{name}")
    if settings.tensorboard and not find_spec("tensorboard"):
        raise ConfigError(missing_extra("`logging.tensorboard`", "tensorboard"))
    if settings.wandb and wandb_mode(settings.wandb) == "online" and not has_wandb_key():
        raise ConfigError(
            "W&B has no API key. Run `wandb login`, set WANDB_API_KEY, or set `logging.wandb.mode: offline`."
        )


def configured_trackers(workdir: Workdir, config: Config) -> list[Tracker]:
    trackers: list[Tracker] = [PluginLogger(name, config) for name in config.logging.loggers]
    if config.logging.tensorboard:
        trackers.append(TensorBoard(workdir))
    if config.logging.wandb:
        trackers.append(Wandb(workdir, config, config.logging.wandb))
    return trackers


class _TrackerThread:
    """Opens a tracker and works for it. Only its first failure is told."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._has_warned = False
        self._jobs = BackgroundJobs(_MOST_WAITING, self._warn)
        self._jobs.submit(tracker.open)

    def _warn(self, error: Exception) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        place = traceback.extract_tb(error.__traceback__)[-1]
        log.warning(  # not the error's text, in which a client may quote a key
            "%s failed (%s at %s:%s). Training goes on, and metrics.csv is complete.",
            self._tracker.name,
            type(error).__name__,
            place.filename,
            place.lineno,
        )

    def submit(self, job: Callable[[Tracker], None]) -> None:
        self._jobs.submit(lambda: job(self._tracker))

    def close(self, failed: bool) -> None:
        self._jobs.close(lambda: self._tracker.close(failed))

    def wait(self, deadline: float) -> None:
        self._jobs.wait(max(deadline - time.monotonic(), 0))


class Loggers:
    """Hands everything to every tracker, and returns at once."""

    def __init__(self, trackers: list[Tracker]) -> None:
        self._threads = [_TrackerThread(tracker) for tracker in trackers]

    def _submit(self, job: Callable[[Tracker], None]) -> None:
        for thread in self._threads:
            thread.submit(job)

    def metrics(self, step: int, row: Row) -> None:
        self._submit(lambda tracker: tracker.log_metrics(step, dict(row)))  # a copy, as some loggers add to it

    def sample(self, step: int, name: str, path: Path) -> None:
        self._submit(lambda tracker: tracker.log_sample(step, name, path))

    def artifact(self, kind: str, paths: list[Path]) -> None:
        self._submit(lambda tracker: tracker.log_artifact(kind, paths))

    def close(self, failed: bool = False) -> None:
        """Wait a limited time for what has yet to be sent."""
        deadline = time.monotonic() + (_CLOSE_SECONDS_AFTER_FAILURE if failed else _CLOSE_SECONDS)
        for thread in self._threads:
            thread.close(failed)
        for thread in self._threads:
            thread.wait(deadline)
