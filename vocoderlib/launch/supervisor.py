"""One attempt at training: start a process for each rank, pass on what they say, and leave none behind."""

import json
import logging
import os
import re
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from vocoderlib import errors
from vocoderlib.config.metrics import promotion_metrics, usable_metrics
from vocoderlib.config.plugins import origins_of
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError, KilledForMemoryError, TransientError, VocoderError
from vocoderlib.launch.heartbeat import CHANNEL_VARIABLE, STOP_GRACE_SECONDS
from vocoderlib.training.loggers import check_loggers
from vocoderlib.training.supervision import Message
from vocoderlib.utils.processes import end_child, start_child, usable_cores
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_LAUNCHERS_VARIABLES = ("TORCHELASTIC_RUN_ID", "GROUP_RANK", "NODE_RANK")
_SECONDS_TO_ARM_A_WATCHDOG = 10
_SECONDS_TO_DUMP_STACKS = 0.5
_SECONDS_TO_CLOSE_LOGGERS = 12
_OOM_POLLS = 100  # the last ten seconds or so: a large process takes some to die


def check_launchable(config: Config) -> None:
    """Find, before any work, what would stop training or its export."""
    check_loggers(config)
    usable_metrics([*(config.evaluation.metrics or ()), *promotion_metrics(config.refresh.promote_on)])
    config.model.generator.check_registered()
    origins_of(config.registered_names())
    if config.training.callbacks:  # only then is Lightning worth importing here
        from vocoderlib.training.callbacks import check_callbacks

        check_callbacks(config)


def _environment(config: Config, rank: int, channel: int) -> dict[str, str]:
    devices = config.training.devices
    defaults = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo" if sys.platform == "linux" else "lo0")
    if devices > 1:
        defaults["OMP_NUM_THREADS"] = str(max(1, usable_cores() // devices))
    inherited = {name: value for name, value in os.environ.items() if name not in _LAUNCHERS_VARIABLES}
    return defaults | inherited | {"RANK": str(rank), "LOCAL_RANK": str(rank), CHANNEL_VARIABLE: str(channel)}


def _kernel_oom_kills() -> int:
    """On the whole machine, so of other jobs too."""
    with suppress(OSError):
        return sum(map(int, re.findall(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())))
    return 0


class _Attempt:
    def __init__(self, workdir: Workdir, config: Config, listener: Callable[[Message], None]) -> None:
        self._workdir = workdir
        self._config = config
        self._listener = listener
        self._ranks: list[subprocess.Popen[bytes]] = []
        self._logs: list[tuple[Path, int]] = []  # each rank's, and where this attempt begins in it
        self._channels = selectors.DefaultSelector()
        self._partial_lines: dict[int, bytes] = {}
        self._errors: list[VocoderError] = []
        self._deadline = time.monotonic() + config.guards.startup_seconds + _SECONDS_TO_ARM_A_WATCHDOG
        self._oom_kills = deque([_kernel_oom_kills()], _OOM_POLLS)

    def start(self, scratch: str) -> None:
        config = self._config
        arguments = [str(self._workdir.root)]
        if config.training.devices > 1:
            arguments += ["--rendezvous", f"{scratch}/rendezvous"]
        if origins := origins_of(config.registered_names()):
            arguments += ["--origins", json.dumps(asdict(origins))]
        self._workdir.logs.mkdir(exist_ok=True)
        for rank in range(config.training.devices):
            self._start_rank(rank, arguments)

    def _start_rank(self, rank: int, arguments: list[str]) -> None:
        ours, theirs = os.pipe()
        self._channels.register(ours, selectors.EVENT_READ)
        path = self._workdir.logs / f"rank{rank}.log"
        environment = _environment(self._config, rank, theirs)
        with path.open("ab") as output:
            self._logs.append((path, output.tell()))
            process = start_child(
                "vocoderlib.training", *arguments, pass_fds=[theirs], stdout=output, stderr=output, env=environment
            )
            self._ranks.append(process)
        os.close(theirs)

    def _listen(self, seconds: float) -> None:
        for channel, _ in self._channels.select(seconds):
            data = os.read(channel.fd, 2**16)
            if not data:  # the rank has ended
                self._channels.unregister(channel.fd)
                os.close(channel.fd)
                continue
            lines = (self._partial_lines.get(channel.fd, b"") + data).split(b"\n")
            self._partial_lines[channel.fd] = lines.pop()
            for line in lines:
                self._handle(json.loads(line))

    def _handle(self, message: Message) -> None:
        if "patience" in message:  # the ranks' own watchdogs come first; this one is for a frozen process
            self._deadline = time.monotonic() + message["patience"] + 2
        elif "log" in message:
            log.log(message["level"], "%s", message["log"])
        elif "error" in message:
            error_class = getattr(errors, message["error"], errors.DataError)
            self._errors.append(error_class(message["message"]))
        else:
            self._listener(message)

    def _lasting_error(self) -> VocoderError | None:
        """The first that a rank has told of and that a retry would not mend."""
        return next((error for error in self._errors if not isinstance(error, TransientError)), None)

    def _statuses(self) -> list[int | None]:
        return [rank.poll() for rank in self._ranks]

    def _signal(self, *numbers: int) -> None:
        for rank in self._ranks:
            for number in numbers:
                rank.send_signal(number)

    def watch(self) -> None:
        """Return once every rank has ended well. Raise as soon as one fails or stalls."""
        while None in (statuses := self._statuses()) and not any(statuses):
            self._oom_kills.append(_kernel_oom_kills())
            self._listen(0.1)
            if time.monotonic() > self._deadline:
                break
        self._listen(0)
        if all(status == 0 for status in statuses):
            return
        if not self._lasting_error():
            self._signal(signal.SIGUSR2, signal.SIGCONT)  # whoever is left dumps its stack
        was_stopped = any(isinstance(error, errors.StoppedError) for error in self._errors)
        self._wait(_SECONDS_TO_CLOSE_LOGGERS if was_stopped else _SECONDS_TO_DUMP_STACKS)
        raise self._diagnosis(statuses)

    def _wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while None in self._statuses() and time.monotonic() < end:
            self._listen(0.05)
        self._listen(0)

    def _diagnosis(self, statuses: list[int | None]) -> VocoderError:
        if error := self._lasting_error():
            return error
        if -signal.SIGKILL in statuses and _kernel_oom_kills() > self._oom_kills[0]:
            return KilledForMemoryError("Training was killed while the machine was out of memory.")
        where = f"See {self._workdir.logs}/rank*.log"
        if not any(statuses) or any(b"Timeout (" in _read_from(*place) for place in self._logs):
            return TransientError(f"Training stalled. {where} for every rank's stack.")
        for rank, status in enumerate(statuses):
            if status and status < 0:
                return TransientError(f"Rank {rank} was killed by {signal.Signals(-status).name}. {where}.")
        cause = f" with {self._errors[0]}" if self._errors else ""
        return TransientError(f"Training crashed{cause}. {where}.")

    def stop(self) -> None:
        """Let the ranks save. A second Ctrl-C cuts this short."""
        log.warning("Stopping: saving a checkpoint first.")
        self._signal(signal.SIGTERM, signal.SIGCONT)
        self._wait(STOP_GRACE_SECONDS)

    def close(self) -> None:
        for rank in self._ranks:
            end_child(rank)
        for key in list(self._channels.get_map().values()):
            os.close(key.fd)
        self._channels.close()


def _read_from(path: Path, position: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(position, path.stat().st_size - 2**20))
        return file.read()


def run_attempt(workdir: Workdir, listener: Callable[[Message], None]) -> None:
    """Raises TransientError where another attempt may do better."""
    config = workdir.config()
    if config.training.num_nodes > 1:
        raise ConfigError(
            f"With several nodes, start `torchrun ... -m vocoderlib.training {workdir.root}` on each. "
            "When that has finished, this command exports the model."
        )
    attempt = _Attempt(workdir, config, listener)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            attempt.start(scratch)
            attempt.watch()
        except BaseException as error:
            if not isinstance(error, Exception):
                attempt.stop()
            raise
        finally:
            attempt.close()
