"""Many inputs through a model. The next are read and the last are written while it works, in bounded memory."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vocoderlib.errors import DataError
from vocoderlib.utils.processes import usable_cores

_POOL_SAMPLES = 2**25  # of audio: 25 minutes at 22 kHz, among which clips find others of their length
_POOL_CLIPS = 4096
_POOL_SECONDS = 5
_LONG_SAMPLES = 2**21
_WRITERS = 4  # they mostly wait for the disk
Blocks = Iterable[NDArray[Any]]


class Input(NamedTuple):
    number: int
    way: "Way"
    samples: int
    """The length of its audio."""
    blocks: Callable[[], Blocks]
    gain: Any = 1.0
    """A float, or an array with one for each channel."""
    channel_count: int = 1

    def whole(self) -> NDArray[Any]:
        return np.concatenate(list(self.blocks()), -1)


class Way(NamedTuple):
    """What a model does to one kind of input."""

    together: Callable[[list[Input]], list[NDArray[Any]]]
    alone: Callable[[Input], Blocks]
    """In bounded memory."""


class Outcome(NamedTuple):
    number: int
    error: str | None = None


Read = Callable[[], list[Input | Outcome]]
"""Reads one source. An input that cannot be read is given as its outcome."""
Write = Callable[[Input, Blocks], None]


@contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """At an error, the jobs that have not begun are dropped."""
    threads = ThreadPoolExecutor(count)
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


def _in_order(reads: Iterable[Read], readers: ThreadPoolExecutor, most_ahead: int) -> Iterator[Input | Outcome]:
    """Long sources are read less far ahead, going by the last."""
    started, ahead = deque[Future[list[Input | Outcome]]](), 1
    for read in reads:
        started.append(readers.submit(read))
        while len(started) > ahead:
            items = started.popleft().result()
            ahead = min(_POOL_SAMPLES // max(_samples_of(items), 1) + 1, most_ahead)
            yield from items
    for future in started:
        yield from future.result()


def _samples_of(pool: list[Input | Outcome]) -> int:
    return sum(item.samples for item in pool if isinstance(item, Input))


def _pool(items: Iterator[Input | Outcome], most_samples: float) -> list[Input | Outcome]:
    pool, samples = [], 0
    for item in items:
        pool.append(item)
        samples += _samples_of([item])
        if samples >= most_samples or len(pool) >= _POOL_CLIPS:
            break
    return pool


def _alone(item: Input, write: Write) -> Outcome:
    try:
        write(item, item.way.alone(item))
    except DataError as error:
        return Outcome(item.number, str(error))
    return Outcome(item.number)


def run_overlapped(reads: Iterable[Read], write: Write, device: torch.device) -> Iterator[Outcome]:
    """One bad input never stops the rest. Outcomes come in no fixed order."""
    cores = usable_cores()
    # torch's threads wait for each other at every layer, so one that loses its core holds up all the rest.
    takes_turns = device.type == "cpu" and torch.get_num_threads() >= cores
    with _threads(cores) as readers, _threads(1) as gatherer, ThreadPoolExecutor(_WRITERS) as writers:
        items = _in_order(reads, readers, 2 * cores)
        most_samples = 1.0
        coming = gatherer.submit(_pool, items, most_samples)
        writing: dict[int, Future[None]] = {}
        while pool := coming.result():
            if takes_turns:
                wait(writing.values())
            else:
                coming = gatherer.submit(_pool, items, most_samples)
            began = time.monotonic()
            made = yield from _compute(pool, write)
            # A slow model gets small pools, so that progress shows and a stop loses little.
            speed = _samples_of(pool) / max(time.monotonic() - began, 1e-3)
            most_samples = min(max(_POOL_SECONDS * speed, 1), _POOL_SAMPLES)
            if takes_turns:
                coming = gatherer.submit(_pool, items, most_samples)
            earlier = writing
            writing = {item.number: writers.submit(write, item, [output]) for item, output in made}
            yield from _written(earlier)
        yield from _written(writing)


def _compute(pool: list[Input | Outcome], write: Write) -> Generator[Outcome, None, list[tuple[Input, NDArray[Any]]]]:
    """Yields the outcomes that are settled here, and returns what is left to write."""
    by_way = defaultdict(list)
    for item in pool:
        if isinstance(item, Outcome):
            yield item
        elif item.samples > _LONG_SAMPLES or item.channel_count > 1:
            yield _alone(item, write)
        else:
            by_way[item.way].append(item)
    made: list[tuple[Input, NDArray[Any]]] = []
    for way, inputs in by_way.items():
        try:
            made += zip(inputs, way.together(inputs), strict=True)
        except DataError:  # this finds whose fault it is
            yield from (_alone(item, write) for item in inputs)
    return made


def _written(writing: dict[int, Future[None]]) -> Iterator[Outcome]:
    for number, future in writing.items():
        future.result()
        yield Outcome(number)
