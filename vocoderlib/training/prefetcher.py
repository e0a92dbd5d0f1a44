"""Reads this rank's batches ahead of the training loop."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vocoderlib.data.batch import Batch, make_batch
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.examples import Examples
from vocoderlib.models.network import conditioning_signals

_STEPS_READY = 8
_READERS = 2


class Prefetched(NamedTuple):
    batch: Batch
    examples_by_corpus: dict[str, int]
    """How many of the step's examples each corpus gave, over all ranks."""


class Prefetcher:
    def __init__(self, dataset: Dataset, rank: int, device: torch.device) -> None:
        config = dataset.config
        self._dataset = dataset
        self._pinned = device.type == "cuda"
        self._signals = conditioning_signals(config.model)
        self._corpora = list(dataset.rows("train"))
        self._total_batch = config.total_batch
        self._rank_batch = config.training.batch_size * config.training.accumulate
        self._rank_offset = rank * self._rank_batch
        # A new thread is on GPU 0, where pinning memory would open a context for every rank.
        use_device = partial(torch.cuda.set_device, device) if self._pinned else None
        self._readers = ThreadPoolExecutor(_READERS, initializer=use_device)
        self._ready: deque[Future[Prefetched]] = deque()
        self._expected: tuple[int, int] | None = None

    def take(self, first_example: int, rollbacks: int) -> Prefetched:
        """The step that starts at this example. What was read ahead is dropped if another step was expected."""
        if (first_example, rollbacks) != self._expected:
            self.examples = Examples(self._dataset, rollbacks)
            self._ready.clear()
        while len(self._ready) < _STEPS_READY:
            first = first_example + len(self._ready) * self._total_batch
            self._ready.append(self._readers.submit(self._read, self.examples, first))
        self._expected = (first_example + self._total_batch, rollbacks)
        return self._ready.popleft().result()

    def _read(self, examples: Examples, first: int) -> Prefetched:
        draws = examples.sampler.draw(first, self._total_batch)
        own = draws.part(self._rank_offset, self._rank_batch)
        self._dataset.ask_for(own.row, own.start, examples.read_samples)  # slow storage fetches them side by side
        audio, paired_mels = examples.read(first + self._rank_offset, own)
        batch = make_batch(audio, paired_mels, self._signals, self._dataset.config.model.mel)
        if self._pinned:
            batch = batch.map(Tensor.pin_memory)
        counts = np.bincount(draws.corpus, minlength=len(self._corpora)).tolist()
        return Prefetched(batch, dict(zip(self._corpora, counts, strict=True)))
