"""What training needs from the process that it runs in. `launch/heartbeat.py` provides it."""

from typing import Protocol, TypedDict, Unpack


class Rollback(TypedDict):
    from_step: int
    to_step: int
    reason: str


class Message(TypedDict, total=False):
    """One line of JSON from a rank to its supervisor. It holds the keys of one of these groups."""

    # Training has begun.
    resumed_at: int
    # Steps were taken. `total` is the step that the run is expected to end at.
    step: int
    total: int | None
    epoch: int
    # A checkpoint is on disk.
    saved: bool
    # Training went back to a checkpoint.
    rollback: Rollback
    # The rank is alive, and has stalled if it is silent for this many seconds.
    patience: float
    # A line for the user.
    log: str
    level: int
    # The rank is ending with an error of this class.
    error: str
    message: str


class Supervision(Protocol):
    @property
    def is_supervised(self) -> bool:
        """False under torchrun or srun."""

    def beat(self, patience: float | None = None) -> bool:
        """Put off the watchdog, for `patience` seconds from now on. Gives False once a stop has been asked for."""

    def send(self, **message: Unpack[Message]) -> None:
        """Tell the supervisor, if there is one."""

    def catch_stop_signals(self) -> None:
        """From now on, SIGTERM, SIGUSR1 and Ctrl-C ask for a stop and do not end the process."""
