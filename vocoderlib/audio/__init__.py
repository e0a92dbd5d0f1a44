"""Decode, measure and resample audio. Nothing here imports torch."""

import math

MISSING = "there is no such file. Check the path, `audio_dir` and `remap`"


def to_samples(seconds: float, sample_rate: int) -> int:
    """The one rounding of time to samples: to the nearest, and halves up, as Lhotse does."""
    return math.floor(round(seconds * sample_rate, 8) + 0.5)
