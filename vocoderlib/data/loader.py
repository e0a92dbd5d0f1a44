"""Batches of training examples, for a training loop of the user's own."""

import os
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from vocoderlib.data.dataset import Dataset
from vocoderlib.data.sampler import training_sampler
from vocoderlib.errors import ConfigError
from vocoderlib.workdir import Workdir

if TYPE_CHECKING:
    from torch import Tensor

_DRAWN_AT_ONCE = 4096


class LabelledBatch(NamedTuple):
    audio: "Tensor"
    """float32, (examples, samples)."""
    corpus: list[str]
    """The corpus of each example."""


def training_batches(
    workdir: str | os.PathLike[str],
    batch_size: int | None = None,
    segment_samples: int | None = None,
    *,
    first_batch: int = 0,
    rank: int = 0,
    world_size: int = 1,
) -> Iterator[LabelledBatch]:
    """Endless weighted batches from a prepared work folder, for a training loop of your own.

    The sizes default to the config's. `first_batch` resumes; each `rank` of `world_size` gets examples of its own.
    """
    import torch

    folder = Workdir(workdir)
    config = folder.config()
    size = config.training.batch_size if batch_size is None else batch_size
    segment = config.model.segment_samples if segment_samples is None else segment_samples
    if min(size, segment) < 1 or first_batch < 0 or not 0 <= rank < world_size:
        raise ConfigError("batch_size and segment_samples must be positive, and rank from 0 to world_size - 1.")
    dataset = Dataset(folder, config)
    padded = config.audio.pad_short_clips or segment <= config.model.segment_samples
    sampler, names = training_sampler(dataset, segment, shortest=0 if padded else segment), list(dataset.rows("train"))
    stride = size * world_size
    batches_at_once = max(1, _DRAWN_AT_ONCE // stride)

    def batches() -> Iterator[LabelledBatch]:
        for number in count(first_batch, batches_at_once):
            draws = sampler.draw(number * stride, batches_at_once * stride)
            for first in range(rank * size, batches_at_once * stride, stride):
                corpus, rows, starts = draws.part(first, size)
                audio = torch.from_numpy(dataset.read(rows, starts, segment))
                yield LabelledBatch(audio, [names[index] for index in corpus.tolist()])

    return batches()
