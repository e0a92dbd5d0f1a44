"""Random changes of speed, phase and level, so that a small corpus covers more voices."""

import numpy as np
import soxr
from numpy.typing import NDArray

from vocoderlib.audio.stream import Samples
from vocoderlib.config.recipe import Recipe


def augments(recipe: Recipe) -> bool:
    return recipe.speed_range != (1, 1) or recipe.gain_range_db != (0, 0) or recipe.rotate_phase


def augmented(audio: Samples, recipe: Recipe, chances: NDArray[np.float64]) -> Samples:
    """One segment from `audio`, which is long enough for the highest speed. `chances` are numbers in [0, 1)."""
    speed = np.interp(chances[0], (0, 1), recipe.speed_range)
    gain_db = np.interp(chances[1], (0, 1), recipe.gain_range_db)
    angle = chances[2]

    segment = audio[: recipe.segment_samples].copy()
    if speed != 1:
        played = soxr.resample(audio, round(100 * speed), 100, "MQ")[: len(segment)]
        segment[: len(played)] = played
    if recipe.rotate_phase:
        segment[:] = np.fft.irfft(np.fft.rfft(segment) * np.exp(2j * np.pi * angle), len(segment))
    to_full_scale = 1 / max(float(abs(segment).max()), 1e-9)
    segment *= min(10 ** (gain_db / 20), to_full_scale)
    return segment
