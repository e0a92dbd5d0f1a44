"""Level normalisation, the same in training and in synthesis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vocoderlib.config.recipe import Architecture

LOUDNESS_SECONDS = 300
"""The most audio by which one clip's loudness is judged."""
_MAX_GAIN = 1000.0
_QUIETEST = -70.0


def loudness(audio: NDArray[np.float32], sample_rate: int) -> float:
    """Integrated loudness in LUFS (ITU-R BS.1770). Audio shorter than the meter's block is repeated."""
    import pyloudnorm  # it imports SciPy, which is slow

    audio = np.resize(audio, max(len(audio), sample_rate // 2))
    return max(float(pyloudnorm.Meter(sample_rate).integrated_loudness(audio)), _QUIETEST)


def gain_for(model: Architecture, peak: ArrayLike, lufs: ArrayLike | None) -> NDArray[Any]:
    """Loudness normalisation stops short where the peak would pass full scale."""
    to_full_scale: NDArray[Any] = 1 / np.maximum(peak, 1e-9)
    if model.normalize == "none":
        return np.ones_like(to_full_scale)
    if model.normalize == "peak":
        return np.asarray(np.minimum(model.peak * to_full_scale, _MAX_GAIN))
    return np.asarray(np.minimum(10 ** ((model.loudness - np.asarray(lufs)) / 20), to_full_scale))
