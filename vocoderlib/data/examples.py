"""A run's training examples, checked and augmented as its recipe asks."""

import logging
import math
from typing import NamedTuple

import numpy as np

from vocoderlib.audio.stream import Samples
from vocoderlib.data.augmentation import augmented, augments
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.sampler import Draws, training_sampler
from vocoderlib.errors import DataError

log = logging.getLogger(__name__)
_MOST_PEAK_WARNINGS = 100


class Arrays(NamedTuple):
    audio: Samples
    mel: Samples | None


class Examples:
    def __init__(self, dataset: Dataset, rollbacks: int) -> None:
        self.dataset, self._recipe, self._warned = dataset, dataset.config.model, set[int]()
        self.read_samples = math.ceil(self._recipe.segment_samples * max(1, *self._recipe.speed_range))
        self.sampler = training_sampler(dataset, self.read_samples, rollbacks)

    def read(self, first: int, draws: Draws) -> Arrays:
        """`first` is the number of the first of these examples in the run."""
        audio = self.dataset.read(draws.row, draws.start, self.read_samples)
        self._check(audio, draws)
        mel = self.dataset.read_mels(draws.row, draws.start, self._recipe.segment_samples)
        return Arrays(self._augmented(audio, first, draws), mel)

    def _check(self, audio: Samples, draws: Draws) -> None:
        peaks, limit = np.maximum(audio.max(1), -audio.min(1)), self.dataset.config.checks.warn_peak
        for index in np.flatnonzero(~(peaks <= limit)):
            row, name = int(draws.row[index]), self.dataset.name(draws.row[index])
            if not np.isfinite(peaks[index]):
                raise DataError(f"{name} gave NaN or infinite samples. Remove it from its corpus.")
            if row not in self._warned and len(self._warned) < _MOST_PEAK_WARNINGS:
                self._warned.add(row)
                log.warning("%s reaches %.3g, where full scale is 1.", name, peaks[index])

    def _augmented(self, audio: Samples, first: int, draws: Draws) -> Samples:
        if not augments(self._recipe):
            return audio
        segments = audio[:, : self._recipe.segment_samples].copy()
        chances = self.sampler.uniform("augment", first, len(audio))
        is_unpaired = self.dataset.mel_starts[draws.row] < 0  # a paired mel would no longer fit
        for index in np.flatnonzero(is_unpaired):
            segments[index] = augmented(audio[index], self._recipe, chances[index])
        return segments

    def describe(self, first: int, count: int) -> list[dict[str, object]]:
        names = list(self.dataset.rows("train"))
        return [
            {
                "corpus": names[corpus],
                "clip": self.dataset.name(row),
                "offset": round(self.dataset.source_seconds(row, start), 4),
            }
            for corpus, row, start in zip(*self.sampler.draw(first, count), strict=True)
        ]
