"""Mel scales and triangular filters."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vocoderlib.config.mel import MelSpec

Floats = NDArray[np.float64]
Filters = NDArray[np.float32]
# Slaney's scale is linear up to its 15th mel, at 1 kHz, and logarithmic from there.
_SLANEY_STEP = np.log(6.4) / 27


def to_mels(hertz: ArrayLike, scale: str) -> Floats:
    hertz = np.asarray(hertz, np.float64)
    if scale == "htk":
        return np.asarray(2595 * np.log10(1 + hertz / 700))
    logarithmic = 15 + np.log(hertz.clip(min=1000) / 1000) / _SLANEY_STEP
    return np.asarray(np.where(hertz < 1000, hertz * 3 / 200, logarithmic))


def to_hertz(mels: Floats, scale: str) -> Floats:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * _SLANEY_STEP))


def band_edges(fmin: ArrayLike, fmax: ArrayLike, bands: int, scale: str) -> Floats:
    """(bands + 2, ...) in Hz. Each band peaks at one, and ends at its two neighbours."""
    return to_hertz(np.linspace(to_mels(fmin, scale), to_mels(fmax, scale), bands + 2), scale)


def triangles(frequencies: NDArray[np.floating], edges: Floats) -> Filters:
    """(bands, bins), each with a peak of 1."""
    place = np.interp(frequencies, edges, np.arange(len(edges)))
    below = place.astype(np.int64)
    weights = np.zeros((len(edges) + 1, len(frequencies)), np.float32)
    bins = np.arange(len(frequencies))
    weights[below, bins] = 1 - (place - below)
    weights[below + 1, bins] = place - below
    return weights[1:-2]


def of_equal_area(filters: Filters, edges: Floats) -> Filters:
    return filters * (2 / (edges[2:] - edges[:-2])).astype(np.float32)[:, None]


def mel_filters(spec: MelSpec) -> Filters:
    """(bands, bins)."""
    edges = band_edges(spec.fmin, spec.top_frequency, spec.bands, spec.scale)
    # As torchaudio has it, the last bin is at the Nyquist frequency even where the transform's size is odd.
    filters = triangles(np.linspace(0, spec.design_rate // 2, spec.n_fft // 2 + 1), edges)
    return of_equal_area(filters, edges) if spec.area_normalized else filters


def band_centres(spec: MelSpec) -> Floats:
    """In the audio's own Hz."""
    edges = band_edges(spec.fmin, spec.top_frequency, spec.bands, spec.scale)
    return edges[1:-1] * spec.sample_rate / spec.design_rate


def emphasis_gains(spec: MelSpec) -> Floats:
    """By how much pre-emphasis multiplies what the filters sum, in each bin."""
    turns = np.exp(-2j * np.pi * np.fft.rfftfreq(spec.n_fft))
    return np.asarray(np.abs(1 - spec.preemphasis * turns) ** spec.exponent)
