"""Where a clip's content ends, though a codec's or a converter's noise may go on above it."""

import numpy as np
from numpy.typing import NDArray

_BINS_A_BAND = 4  # about 125 Hz
_CONTENT_DB = -50  # as HiFiTTS-2 has it
_FAINT_DB = -70
_ROUNDING_NOISE = 8 / 12 / 32768**2  # 9 dB above what 16-bit rounding leaves
_STEADY = 4  # the mean square of a bin's power over its squared mean. Steady noise has 2, and speech far more.
_CLIFF_BANDS = 6
_CLIFF_DB = 18
_LOWEST_CLIFF_BAND = 14  # voices fall steeply below it

Spectrum = NDArray[np.float64]


def bandwidth(mean: Spectrum, mean_square: Spectrum, sample_rate: int) -> float:
    """In Hz, from each bin's power and squared power over the frames.

    Content is what lies within 50 dB of the strongest bin, or within 70 dB if it comes and goes as speech does. It ends
    early at a cliff above which nothing is within 50 dB.
    """
    strongest = mean[2:].max()
    if strongest <= _ROUNDING_NOISE:
        return sample_rate / 2
    power = _banded(mean)
    levels = 10 * np.log10(power / strongest + 1e-12)
    varies = _banded(mean_square / (mean * mean + 1e-40)) > _STEADY
    is_content = (levels > _CONTENT_DB) | ((levels > _FAINT_DB) & varies)
    content = np.flatnonzero(is_content & (power > _ROUNDING_NOISE))
    bands = int(content[-1]) + 1 if len(content) else len(levels)
    return sample_rate / 2 * min(bands, _bands_before_cliff(levels)) / len(levels)


def _banded(bins: Spectrum) -> Spectrum:
    """The bin at 0 Hz is left out."""
    whole = (len(bins) - 1) // _BINS_A_BAND * _BINS_A_BAND
    bands: Spectrum = np.einsum("ij->i", bins[1 : whole + 1].reshape(-1, _BINS_A_BAND)) / _BINS_A_BAND
    return bands


def _bands_before_cliff(levels: Spectrum) -> int:
    """Compare each stretch of bands with the strongest band that lies a stretch or more above it."""
    starts = np.arange(_LOWEST_CLIFF_BAND, len(levels) - 3 * _CLIFF_BANDS)
    sums = np.cumsum(levels)
    below = (sums[starts + _CLIFF_BANDS] - sums[starts]) / _CLIFF_BANDS
    above = np.maximum.accumulate(levels[::-1])[::-1][starts + 2 * _CLIFF_BANDS]
    # A cliff that is twice as high as it need be may have louder noise above it.
    is_cliff = ((below - above > _CLIFF_DB) & (above < _CONTENT_DB)) | (below - above > 2 * _CLIFF_DB)
    if not is_cliff.any():
        return len(levels)
    first = is_cliff.argmax()
    steepest = first + (below - above)[first : first + 2 * _CLIFF_BANDS].argmax()
    half_way = (below[steepest] + above[steepest]) / 2
    return int(np.flatnonzero(levels > half_way)[-1]) + 1
