"""A training process's ties to the outside: its watchdog, its stop signal, and its messages to the supervisor."""

import faulthandler
import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Unpack

from vocoderlib.training.supervision import Message
from vocoderlib.utils.processes import when_parent_dies

CHANNEL_VARIABLE = "VOCODER_SUPERVISOR_FD"
STOP_GRACE_SECONDS = 120
_BEAT_SECONDS = 0.5  # arming the watchdog starts a thread, so it is not done for every step


class Heartbeat(logging.Handler):
    """As a logging handler, it passes the trainer's log to the supervisor."""

    def __init__(self, startup_seconds: float) -> None:
        super().__init__()
        self._stop_requested = False
        self.is_orphaned = False
        self._patience = startup_seconds
        self._beat_at = 0.0
        self._sending = threading.Lock()
        self.stacks_go_to: IO[str] = sys.stderr
        channel = os.environ.pop(CHANNEL_VARIABLE, None)
        self._channel = None if channel is None else int(channel)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR2)
        self.beat()
        if self.is_supervised:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the parent's death is told by its pipe
            when_parent_dies(self._leave)

    @property
    def is_supervised(self) -> bool:
        return self._channel is not None

    def _leave(self) -> None:
        """With the supervisor gone, save and end."""
        self.is_orphaned = True
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(min(STOP_GRACE_SECONDS, self._patience))
        os._exit(1)

    def catch_stop_signals(self) -> None:
        """Until this is called there is nothing to save, and a signal just ends the process."""
        # Slurm signals every process of a job. SIGTERM would end W&B's before it has sent all, and SIGUSR1 does not.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            signal.signal(number, self._request_stop)

    def _request_stop(self, *_: object) -> None:
        self._stop_requested = True

    def beat(self, patience: float | None = None) -> bool:
        """Put off the watchdog, which runs outside the interpreter, dumps every thread's stack and ends the process."""
        if time.monotonic() - self._beat_at > _BEAT_SECONDS or patience not in (None, self._patience):
            self._patience = patience or self._patience
            self._beat_at = time.monotonic()
            faulthandler.dump_traceback_later(self._patience + _BEAT_SECONDS, exit=True, file=self.stacks_go_to)
            self.send(patience=self._patience)
        return not self._stop_requested

    def send(self, **message: Unpack[Message]) -> None:
        if self._channel is not None:
            with self._sending, suppress(BrokenPipeError):
                os.write(self._channel, json.dumps(message).encode() + b"\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.send(log=record.getMessage(), level=record.levelno)
