"""A coarse spectrogram whose frames and bands lie at the same times and frequencies at every sample rate."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.stream import Samples

FRAME_SECONDS = 0.04
"""From one frame to the next."""
WINDOW_SECONDS = 0.032
# In Hz. The first band is rumble, 58 more are evenly spaced in mel, and five wide ones hold the rest.
BAND_CENTRES = np.r_[20, np.geomspace(700 + 65, 700 + 7400, 58) - 700, 8300, 9600, 11500, 15000, 20000]

Powers = NDArray[np.float32]
"""(frames, bands). A frame's bands add up to its mean square."""


class _Filters(NamedTuple):
    """A few neighbouring bands. Each bin is shared between its two nearest bands, so most weights would be zero."""

    bins: slice
    bands: slice
    weights: NDArray[np.float32]


class Spectrogram:
    """Takes a clip block by block. The frames have small gaps between them, as `check` spends most of its time here."""

    def __init__(self, sample_rate: int, frame_seconds: float = FRAME_SECONDS) -> None:
        self.frames = 0
        self._window, self._filters = _analysis(sample_rate)
        self._hop = frame_seconds * sample_rate
        self._rest = np.empty(0, np.float32)
        self._position = 0  # of the rest, in the clip
        self._sums = np.zeros((2, len(self._window) // 2 + 1))  # of each bin's power, and of its square

    def add(self, mono: Samples) -> Powers:
        """The frames that this block completes."""
        window = self._window
        samples = np.concatenate([self._rest, mono]) if len(self._rest) else mono
        last_start = self._position + len(samples) - len(window)
        count = max(int(last_start // self._hop) + 1 - self.frames, 0)
        starts = (np.arange(self.frames, self.frames + count + 1) * self._hop).astype(np.int64) - self._position
        used = min(int(starts[-1]), len(samples))
        self._rest = samples[used:]
        self._position += used
        self.frames += count
        if not count:
            return np.empty((0, len(BAND_CENTRES)), np.float32)
        shape = (len(samples) - len(window) + 1, len(window))
        frames = np.ndarray(shape, np.float32, samples, strides=samples.strides * 2)[starts[:-1]]
        frames -= np.einsum("i->", samples) / len(samples)  # an offset is not sound
        return self._transform(frames)

    def _transform(self, frames: Samples) -> Powers:
        frames *= self._window
        bins = np.abs(np.fft.rfft(frames, norm="ortho"))  # with the default norm NumPy works in float64, 7x slower
        bins *= bins
        self._sums[0] += np.einsum("ij->j", bins)
        self._sums[1] += np.einsum("ij,ij->j", bins, bins)
        powers = np.empty((len(frames), len(BAND_CENTRES)), np.float32)
        for filters in self._filters:
            np.matmul(bins[:, filters.bins], filters.weights, out=powers[:, filters.bands])
        return powers

    def moments(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each bin's mean power, and its mean squared power. White noise has its mean square in every bin."""
        scale = len(self._window) / 2
        mean, mean_square = self._sums / max(self.frames, 1)
        return mean * scale, mean_square * scale**2


@lru_cache(16)
def _analysis(sample_rate: int) -> tuple[Samples, list[_Filters]]:
    size = choose_fft_size(WINDOW_SECONDS * sample_rate)
    # Tukey's window, flat over its middle half, sees twice as much of the sound as Hann's would.
    from_edge = np.minimum(np.arange(size), size - np.arange(size)) / size
    window = np.sin(2 * np.pi * np.minimum(from_edge, 0.25)) ** 2
    window *= np.sqrt(2 / (window @ window))
    frequencies = np.fft.rfftfreq(size, 1 / sample_rate)
    weights = np.stack([np.interp(frequencies, BAND_CENTRES, band) for band in np.eye(len(BAND_CENTRES))], axis=1)
    weights[0] /= 2  # it has no mirror image
    filters = []
    for bands in (slice(0, 32), slice(32, 48), slice(48, 64)):
        used = np.flatnonzero(weights[:, bands].any(axis=1))
        bins = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
        filters.append(_Filters(bins, bands, weights[bins, bands].astype(np.float32)))
    return window.astype(np.float32), filters


def choose_fft_size(target: float, minimum: int = 0) -> int:
    """Return the size nearest to `target`, and not below `minimum`, that has only small prime factors."""
    sizes = [factor << twos for twos in range(2, 16) for factor in (1, 3, 5, 9, 15, 45)]
    return min((size for size in sizes if size >= minimum), key=lambda size: abs(size - target))
