"""Where each step's metrics go: metrics.csv, the loggers, the epoch history, the status file and the supervisor."""

import logging
import time
from dataclasses import replace

import numpy as np

from vocoderlib.config.settings import Config
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.loggers import Loggers
from vocoderlib.training.metrics_file import Means, MetricsFile, Row
from vocoderlib.training.schedule import Schedule
from vocoderlib.training.supervision import Supervision
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_MOST_HISTORY = 1000


class Journal:
    """Only the first rank's writes anything."""

    def __init__(
        self,
        workdir: Workdir,
        config: Config,
        schedule: Schedule,
        loggers: Loggers,
        heartbeat: Supervision,
        is_first_rank: bool,
    ) -> None:
        self._workdir = workdir
        self._every_steps = config.logging.every_steps
        self._schedule = schedule
        self._loggers = loggers
        self._heartbeat = heartbeat
        self._is_first_rank = is_first_rank
        self._file = MetricsFile(workdir.metrics)
        self._since_logged = Means()
        self._since_validated = Means()
        self._val_loss: float | None = None
        self._timed_from: tuple[int, float] | None = None  # a step, and when it was logged
        if is_first_rank:
            loggers.artifact("dataset", [workdir.dataset_file, workdir.validation_file])
            workdir.set_state("running")

    def rewind(self, step: int) -> None:
        self._val_loss = self._timed_from = None
        if self._is_first_rank:
            self._file.rewind(step)

    def pop_row(self, step: int) -> Row:
        return self._file.pop_row(step) if self._is_first_rank else {"step": step}

    def sync(self) -> None:
        if self._is_first_rank:
            self._file.sync()

    def write(self, state: TrainState, rows: list[Row], validation: Row | None) -> TrainState:
        """Log the steps that led to `state`. A validation joins the last row, and the history of the state returned."""
        if not (self._is_first_rank and rows):
            return state
        for row in rows:
            self._since_validated.add(row)
            self._since_logged.add(row)
            step = int(row["step"])
            is_validated = validation is not None and step == state.step
            if step % self._every_steps == 0 or is_validated:
                self._loggers.metrics(step, self._since_logged.take() | {"step": step})
        epoch = self._schedule.epoch(state)
        if validation is not None:
            self._val_loss = validation.get("val_loss")
            shares = {f"share/{name}": share for name, share in state.drawn_shares.items()}
            rows = [*rows[:-1], rows[-1] | validation | shares]
            self._loggers.metrics(state.step, validation | shares | {"skipped_updates": state.skipped_updates})
            summary = self._since_validated.take() | validation | {"step": state.step, "epoch": epoch}
            state = replace(state, history=[*thinned(state.history), summary])
            log.info(
                "Epoch %d, step %s%s.",
                epoch,
                f"{state.step:,}",
                _describe(validation, state.drawn_shares, self._schedule.shares),
            )
        self._file.append(rows)
        last_step = self._schedule.last_step(state)
        live = {
            "step": state.step,
            "examples": state.examples,
            "planned_shares": self._schedule.shares,
            "drawn_shares": state.drawn_shares,
            "last_step": last_step,
            "steps_per_second": self._speed(rows[-1]),
            "val_loss": self._val_loss,
        }
        self._workdir.set_state("running", durable=False, live=live)
        self._heartbeat.send(step=state.step, total=last_step, epoch=epoch)
        return state

    def _speed(self, row: Row) -> float | None:
        """Steps a second, with validations and saves counted, but not the slow first burst."""
        if "steps_per_second" not in row:
            return None
        step, now = int(row["step"]), time.monotonic()
        first_step, then = self._timed_from = self._timed_from or (step, now)
        return (step - first_step) / (now - then) if step > first_step else row["steps_per_second"]


def thinned(history: list[Row]) -> list[Row]:
    """Once it is full, half of it, spread evenly over the steps. Every second row would wear the early ones away."""
    if len(history) < _MOST_HISTORY:
        return history
    steps = [row["step"] for row in history]
    places = np.searchsorted(steps, np.linspace(steps[0], steps[-1], _MOST_HISTORY // 2))
    return [history[place] for place in np.unique(places)]


def _by_corpus(row: Row, prefix: str) -> Row:
    return {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix)}


def _describe(validation: Row, drawn: Row, planned: Row) -> str:
    """What the line at an epoch's end says after its step."""
    text = ""
    losses = _by_corpus(validation, "val_loss/")
    if losses:
        text += f": validation mel error {validation['val_loss']:.3f}"
    if len(losses) > 1:
        text += " (" + ", ".join(f"{corpus} {loss:.3f}" for corpus, loss in losses.items()) + ")"
    if "codebook_use" in validation:
        text += f"; {validation['codebook_use']:.0%} of codes used, {validation['bit_rate'] / 1000:.2f} kbit/s"
    if len(planned) > 1 and drawn:
        shares = [f"{corpus} {drawn.get(corpus, 0):.1%} (planned {share:.1%})" for corpus, share in planned.items()]
        text += "; drawn " + ", ".join(shares)
    return text
