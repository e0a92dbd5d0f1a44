"""Progress of long work, sent to whoever listens: the console, or a Prefect artifact."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

Listener = Callable[["Progress"], None]
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@dataclass(eq=False)
class Progress:
    """One piece of work. It may be advanced from any thread."""

    title: str
    unit: str
    total: int | None = None
    done: int = 0
    note: str = ""
    closed: bool = False
    _listeners: tuple[Listener, ...] = field(default_factory=_listeners.get)

    def __enter__(self) -> Self:
        self._started_at = time.monotonic()
        self._started_from = self.done
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self.advance(0)

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        for listener in self._listeners:
            listener(self)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started_at

    def __str__(self) -> str:
        rate = (self.done - self._started_from) / max(self.seconds, 1e-6)
        count = f"{self.done:,}/{self.total:,}" if self.total else f"{self.done:,}"
        speed = f"{rate:,.0f}" if rate >= 100 else f"{rate:.2f}"
        parts = [f"{count} {self.unit}", f"{speed}/s"]
        if self.total and rate > 0 and not self.closed:
            seconds_left = max(0, self.total - self.done) / rate
            parts.append(f"{timedelta(seconds=round(seconds_left))} left")
        if self.note:
            parts.append(self.note)
        return ", ".join(parts)
