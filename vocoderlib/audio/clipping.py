"""Clipping at any level, seen as a pile of samples near the top of their histogram.

Unclipped speech has ever fewer samples towards its peak. Turning a clipped sound down moves the pile, and resampling or
a lossy codec spreads it, but it stays.
"""

import math

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.stream import Samples

_BINS_A_NEPER = 100  # so that each bin is 1% wide
_FULL_SCALE_BIN = 1200
_BINS = 1700
_SEARCHED = 104  # bins from the peak down: a codec's overshoot can put the pile at half the peak
_BASELINE = 16  # bins under a pile, with which it is compared
_WIDTHS = (1, 3, 6, 12)

# Every pile that is tried, as bins counted down from the peak.
_TOPS = np.concatenate([np.arange(0, 72, max(width // 3, 1)) for width in _WIDTHS])
_WIDTH = np.concatenate([np.full(len(range(0, 72, max(width // 3, 1))), width) for width in _WIDTHS])
_EDGES = np.stack([_TOPS, _TOPS + _WIDTH, _TOPS + _WIDTH + _WIDTH // 3, _TOPS + _WIDTH + _WIDTH // 3 + _BASELINE])
_BIN_SIZES = np.exp(-np.arange(_SEARCHED) / _BINS_A_NEPER)
_LEAST_RATIO = np.where(_WIDTH == 1, 2, 1.15)  # one bin may hold two steps of 8-bit audio, and the next only one
_LEAST_RATIO_WITHOUT_SPEECH = 8  # a pure tone lingers at its peaks, and has a ratio of 5


class Amplitudes:
    """A histogram of a clip's loudest samples, the positive and the negative apart."""

    def __init__(self) -> None:
        self._counts = np.zeros((_BINS, 2), np.int64)
        self._samples = 0

    def add(self, block: Samples, peak: float) -> None:
        """`peak` is the clip's, so far."""
        samples = block.ravel()
        self._samples += len(samples)
        loud = samples[np.flatnonzero(np.abs(samples) > peak * _BIN_SIZES[-1].item())]
        bins = (np.log(np.abs(loud)) * _BINS_A_NEPER + _FULL_SCALE_BIN).astype(np.int64)
        bins = np.minimum(np.maximum(bins, 0), _BINS - 1)
        self._counts += np.bincount(2 * bins + (loud < 0), minlength=2 * _BINS).reshape(-1, 2)

    def clipped_share(self, peak: float, seconds: float, is_speech: bool) -> float:
        """The share of the samples that lie in a pile or above it; 0 if there is no pile."""
        top = int(math.log(peak + 1e-30) * _BINS_A_NEPER + _FULL_SCALE_BIN) + 1
        if not _SEARCHED <= top < _BINS:
            return 0.0
        positive, negative = self._counts[top : top - _SEARCHED : -1].T
        counts = np.array([positive, negative, positive + negative], np.float64)
        sums = _sums_to_edges(np.array([counts, counts / _BIN_SIZES, counts > 0]))
        (above, to_foot, _, _), densities, filled = sums.transpose(0, 2, 1, 3)

        pile = (densities[1] - densities[0]) / _WIDTH
        # Coarsely quantised audio, such as mu-law, leaves bins empty.
        baseline = (densities[3] - densities[2]) / np.maximum(filled[3] - filled[2], 1)
        deviation = np.sqrt((pile + 1) / _WIDTH + (baseline + 1) / _BASELINE)
        # Above 16 kHz, and across channels, more samples are not more evidence.
        evidence = (pile - baseline) / deviation / math.sqrt(max(self._samples / seconds / 16000, 1))
        is_pile = pile > baseline * (_LEAST_RATIO if is_speech else _LEAST_RATIO_WITHOUT_SPEECH)
        evidence *= is_pile & (2 * above < to_foot)
        best = evidence.argmax()
        # One steady vowel makes a small pile, which in a single word nothing evens out.
        needed = 3.6 if seconds > 1.5 else 5.2
        return float(to_foot.flat[best] / self._samples) if evidence.flat[best] > needed else 0.0


def _sums_to_edges(histograms: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each pile, the sums down to its top and its foot, and to its baseline's."""
    sums = np.zeros((*histograms.shape[:-1], _SEARCHED + 1))
    np.cumsum(histograms, axis=-1, out=sums[..., 1:])
    at_edges: NDArray[np.float64] = sums.take(_EDGES, axis=-1)
    return at_edges
