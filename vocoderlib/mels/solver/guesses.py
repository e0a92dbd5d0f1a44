"""First guesses at a mel's timing and range, near enough for least squares to finish."""

from dataclasses import replace

import numpy as np

from vocoderlib.audio.stream import Samples
from vocoderlib.mels.filters import Floats, band_edges, triangles
from vocoderlib.mels.solver.geometry import LONGEST_WINDOW, Geometry, Spectra
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.spectrogram import Frames, evenly_spaced

MOST_FRAMES = 800
_STEPS_A_HOP = 4
_ENVELOPE_BANDS = 16
_STEPS_A_BAND = 6
_BANDS_COMPARED = 48
_HIGHEST_FMIN = 700


def _standardised(values: Floats) -> Floats:
    """Along the last axis, to a mean of 0 and a norm of 1."""
    centred = values - values.mean(-1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-12))


def _ranks(values: Samples | Floats) -> Floats:
    """Within each band, where equal values rank equal. No compression or scaling changes these."""
    return _standardised(np.array([np.searchsorted(np.sort(band), band) for band in values], np.float64))


def guess_timing(pair: Pair) -> tuple[float, Geometry]:
    """The hop and the first frame's place at which the mel rises and falls with the audio, and how well it does."""
    count = pair.mel.shape[1]
    changing = np.flatnonzero((pair.mel != pair.mel[:, -1:]).any(0))
    unpadded = int(changing.max(initial=0)) + 1  # some systems fill a mel up to a fixed length
    counts = [count, unpadded] if unpadded + 2 < count else [count]
    return max((_timing_of(pair, frames) for frames in counts), key=lambda found: found[0])


def _timing_of(pair: Pair, count: int) -> tuple[float, Geometry]:
    samples = pair.seconds * pair.sample_rate
    rough = samples / count
    frames = min(count, MOST_FRAMES, int(len(pair.audio) / rough))
    period = float(np.clip(4 * rough, 0.02 * pair.sample_rate, min(0.06 * pair.sample_rate, LONGEST_WINDOW)))
    if frames < 8 or not 8 <= rough <= LONGEST_WINDOW / 2:
        return 0.0, Geometry(rough, 0, period)
    fine = Geometry(rough / _STEPS_A_HOP, 0, period)
    steps = np.arange((frames + 10) * _STEPS_A_HOP)
    power = Spectra(pair.audio, steps).power(fine)
    edges = band_edges(0, min(pair.recorded_rate / 2, 8000), _ENVELOPE_BANDS, "slaney")
    filters = triangles(np.arange(power.shape[1]) * (pair.sample_rate / fine.size), edges)
    envelope = _ranks(filters @ np.sqrt(power).T).mean(0)
    given = _standardised(np.diff(_ranks(pair.mel[:, :frames]).mean(0)))

    # Padding adds a frame or two. Without it, a mel lacks as many frames as fit into one transform.
    hops = samples / (count + np.arange(-2.5, 17, 0.25))
    centres = rough * np.arange(-0.5, 8.5, 0.25)
    times = centres[:, None] + hops[:, None, None] * np.arange(frames)
    scores = _standardised(np.diff(np.interp(times, steps * fine.hop, envelope))) @ given
    best_hop, best_centre = np.unravel_index(scores.argmax(), scores.shape)
    hop = float(hops[best_hop])
    return float(scores.max()), Geometry(hop, float(centres[best_centre]), max(period, 2 * hop))


def guess_range(pair: Pair, frames: Frames, shape: Geometry) -> Geometry:
    """`fmin` and `fmax` on the scale that `shape` has, for which each band follows the spectrum at its centre."""
    bands, rate = len(pair.mel), shape.filter_rate or pair.sample_rate
    magnitudes = np.sqrt(Spectra(pair.audio, frames).power(shape)).T
    frequencies = np.arange(len(magnitudes)) * (rate / shape.size)
    # Interleaved banks of filters about as wide as the mel's own.
    places = band_edges(0, rate / 2, (bands + 1) * _STEPS_A_BAND - 1, shape.scale)
    sums = np.zeros((len(places), len(frames)))
    for first in range(_STEPS_A_BAND):
        edges = places[first::_STEPS_A_BAND]
        sums[first::_STEPS_A_BAND][1:-1] = triangles(frequencies, edges) @ magnitudes
    likeness = _detail(pair.mel[:, frames], 3) @ _detail(sums, 3 * _STEPS_A_BAND).T

    lows = np.flatnonzero(places <= _HIGHEST_FMIN)[::2]
    highs = np.arange(len(places) // 4, len(places))
    some = evenly_spaced(0, bands, _BANDS_COMPARED)
    centres = lows[:, None, None] + (highs - lows[:, None])[..., None] * (some + 1) // (bands + 1)
    scores = likeness[some, centres].sum(-1)
    low, high = np.unravel_index(scores.argmax(), scores.shape)
    fmax = float(places[highs[high]])
    return replace(shape, fmin=min(float(places[lows[low]]), fmax / 2), fmax=fmax)


def _detail(values: Samples | Floats, reach: int) -> Floats:
    """What each band does that its neighbours within `reach` do not."""
    ranks = _ranks(values)
    distances = np.abs(np.subtract.outer(np.arange(len(ranks)), np.arange(len(ranks))))
    neighbours = (distances <= reach) / (distances <= reach).sum(1, keepdims=True)
    return _standardised(ranks - neighbours @ ranks)
