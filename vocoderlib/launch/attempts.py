"""Attempts at training, with retries counted since the last progress."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from vocoderlib.data.preparation import prepare_here
from vocoderlib.errors import (
    OUT_OF_MEMORY,
    KilledForMemoryError,
    StoreDamagedError,
    TransientError,
    VocoderError,
    explained,
)
from vocoderlib.launch.supervisor import run_attempt
from vocoderlib.training.saved_run import is_finished
from vocoderlib.training.supervision import Message
from vocoderlib.utils.progress import Progress
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_LONGEST_PAUSE_SECONDS = 300


class Attempts:
    """Call `next` until it returns, or raises anything but a TransientError."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self._retries = workdir.config().guards.retries
        self._furthest_step = workdir.train_state().step
        self._failures = 0
        self._store_is_damaged = False
        self._was_killed_for_memory = False

    def next(self, listener: Callable[[Message], None] = lambda _: None) -> int:
        """Make one attempt. Gives the last step, once that is on disk."""
        if self._failures > 1:
            time.sleep(min(4 ** (self._failures - 1) - 1, _LONGEST_PAUSE_SECONDS))
        try:
            return self._attempt(listener)
        except (VocoderError, OSError) as raw:
            error = explained(raw)
            if not isinstance(error, TransientError | StoreDamagedError):
                raise error or raw from None
            if isinstance(error, StoreDamagedError):
                self._store_is_damaged = True
            self._count_failure()
            is_killed_for_memory = isinstance(error, KilledForMemoryError)
            if is_killed_for_memory and self._was_killed_for_memory and self._failures > 1:
                raise VocoderError(OUT_OF_MEMORY) from None  # twice, with no progress between: it is our own need
            self._was_killed_for_memory = is_killed_for_memory
            if self._failures > self._retries:
                raise VocoderError(
                    f"{error} {self._failures} attempts in a row made no progress, so the run has stopped."
                ) from None
            raise TransientError(f"{error} Trying again from the last checkpoint.") from None

    def _attempt(self, listener: Callable[[Message], None]) -> int:
        workdir = self._workdir
        if self._store_is_damaged:
            prepare_here(workdir)
            self._store_is_damaged = False
        if not is_finished(workdir):
            self._run(listener)
            if not is_finished(workdir):
                raise TransientError("Training ended before its last step was saved.")
        elif not self._failures:
            step = f"{self._furthest_step:,}"
            log.info("Training is finished, at step %s. Raise `training.max_epochs` to go on.", step)
        return workdir.train_state().step

    def _count_failure(self) -> None:
        """An attempt that saved a further step starts the count again."""
        self._failures += 1
        with suppress(OSError):
            step = self._workdir.train_state().step
            if step > self._furthest_step:
                self._furthest_step = step
                self._failures = 1

    def _run(self, listener: Callable[[Message], None]) -> None:
        with ExitStack() as stack:
            progress = None

            def listen(message: Message) -> None:
                nonlocal progress
                # After a model was held back, training resumes from before the furthest step.
                if "resumed_at" in message and not self._failures:
                    self._furthest_step = message["resumed_at"]
                if message.get("step"):  # the rate counts from the first step, which can take a minute
                    progress = progress or stack.enter_context(Progress("Training", "steps", done=message["step"]))
                    progress.total = message["total"]
                    progress.note = f"epoch {message['epoch']}"
                    progress.advance(message["step"] - progress.done)
                listener(message)

            run_attempt(self._workdir, listen)
